"""`python -m sdtframe` is `sdt`."""

import sys

from sdtframe.cli import program

if __name__ == "__main__":
    sys.exit(program())
