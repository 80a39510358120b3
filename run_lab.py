"""The command line, from a checkout: `python run_lab.py --help`."""

import sys

from lab.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
