import sys

from benchmarks.tables.command import main

sys.exit(main())
