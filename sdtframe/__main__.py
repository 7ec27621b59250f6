"""`python -m sdtframe` is `sdt`."""

import sys

from sdtframe.cli import main

if __name__ == "__main__":
    sys.exit(main())
