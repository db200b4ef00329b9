"""Signal handlers, and child processes that do not outlive their parent."""

import contextlib
import ctypes
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator

PR_SET_PDEATHSIG = 1


@contextlib.contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int, object], object]) -> Iterator[None]:
    """Within it, `handler` gets these signals. Outside the main thread, which alone may set one, it does nothing."""
    with contextlib.ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                before = signal.signal(number, handler)
                undo.callback(signal.signal, number, before or signal.SIG_DFL)
        yield


def die_with_parent(*, from_main_thread: bool) -> None:
    """End this process with its parent, even within a native call. `from_main_thread`: that thread started it."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        if parent is not None:
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    # That thread never runs while native code holds the GIL. Linux can do it, but watches the thread that forked.
    if sys.platform == "linux" and from_main_thread:
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
