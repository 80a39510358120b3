"""`python -m lab`, the same as `run-lab`."""

import sys

from lab.util.python_path import drop_current_folder

if __name__ == "__main__":
    drop_current_folder()  # first, since `-m` lets that folder stand in for the standard library
    from lab.cli.main import main

    sys.exit(main())
