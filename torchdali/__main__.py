"""``python -m torchdali``."""

import sys

from torchdali._cli import main

if __name__ == "__main__":
    sys.exit(main())
