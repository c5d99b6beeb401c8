"""``python -m nbmlp``."""

import sys

from nbmlp.cli import main

if __name__ == "__main__":
    sys.exit(main())
