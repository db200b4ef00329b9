"""Child processes that do not outlive their parent."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading

PR_SET_PDEATHSIG = 1


def die_with_parent(*, from_main_thread: bool) -> None:
    """Also in the middle of a call that never returns. `from_main_thread` is of the parent, when it started this."""

    def watch() -> None:
        if (parent := multiprocessing.parent_process()) is not None:
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    # That thread never runs while native code holds the GIL. Linux can do it, but watches the thread that forked.
    if sys.platform == "linux" and from_main_thread:
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
