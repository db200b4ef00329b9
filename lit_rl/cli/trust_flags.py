"""`--trusted` and `--untrusted`, which every command that opens a run has."""

import argparse
from collections.abc import Sequence

from lit_rl.errors import ConfigError

TRUSTED = "--trusted"
UNTRUSTED = "--untrusted"
TRUST_FLAGS = {
    TRUSTED: "Import and build whatever another person's run names.",
    UNTRUSTED: "Look even your own run over, as another person's is.",
}


def add_trust_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags, which set `trusted` to True or False. Without either it is None."""
    either = parser.add_mutually_exclusive_group()
    either.add_argument(TRUSTED, dest="trusted", action="store_const", const=True, help=TRUST_FLAGS[TRUSTED])
    either.add_argument(UNTRUSTED, dest="trusted", action="store_const", const=False, help=TRUST_FLAGS[UNTRUSTED])


def split_trust_flags(argv: Sequence[str]) -> tuple[bool | None, list[str]]:
    """The value of `trusted`, and the other arguments."""
    others = [argument for argument in argv if argument not in TRUST_FLAGS]
    if TRUSTED in argv and UNTRUSTED in argv:
        raise ConfigError(f"Give {TRUSTED} or {UNTRUSTED}, not both.")
    if TRUSTED in argv:
        return True, others
    if UNTRUSTED in argv:
        return False, others
    return None, others
