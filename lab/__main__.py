"""`python -m lab`, the same as `run-lab`."""

import sys

from lab.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
