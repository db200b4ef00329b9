"""Signals that come while there is nothing to save."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable

from lit_rl.backend.processes import handling


def exiting_on_signals(pass_on: Callable[[int], object] = lambda _: None) -> contextlib.AbstractContextManager[None]:
    """End the process at SIGTERM or SIGINT. An exception could be swallowed by whatever is being imported."""

    def end(number: int, frame: object) -> None:
        with contextlib.suppress(Exception):
            print(f"Stopped by {signal.Signals(number).name}.", file=sys.stderr, flush=True)
        pass_on(number)
        os._exit(128 + number)

    return handling((signal.SIGTERM, signal.SIGINT), end)
