"""Signals that come while there is nothing to save."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def exiting_on_signals(pass_on: Callable[[int], object] = lambda _: None) -> Iterator[None]:
    """An exception could be swallowed or reworded by whatever is being imported, so the process just ends."""

    def end(number: int, frame: object) -> None:
        with contextlib.suppress(Exception):
            print(f"Stopped by {signal.Signals(number).name}.", file=sys.stderr, flush=True)
        pass_on(number)
        os._exit(128 + number)

    with contextlib.ExitStack() as undo:
        for number in (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ():
            undo.callback(signal.signal, number, signal.signal(number, end) or signal.SIG_DFL)
        yield
