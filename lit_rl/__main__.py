"""`python -m lit_rl`, the form that `torchrun -m` needs."""

import sys

from lit_rl.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
