import sys

from benchmarks.features.command import main

sys.exit(main())
