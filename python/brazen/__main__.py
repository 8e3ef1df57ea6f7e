"""`python -m brazen` is the `brazen` command."""

import sys

from brazen.cli import main

if __name__ == "__main__":
    sys.exit(main())
