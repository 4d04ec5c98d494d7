"""`python -m kernelviz`."""

import sys

from kernelviz.cli import main

if __name__ == "__main__":
    sys.exit(main())
