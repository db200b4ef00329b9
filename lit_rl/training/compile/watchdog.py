"""Shows how long a graph has been compiling, and ends that at a limit."""

import contextlib
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator

import psutil
from tqdm.auto import tqdm

from lit_rl.backend.processes import handling

MAX_SECONDS = 120.0
TICK_SECONDS = 0.5
REDRAW_SECONDS_IN_FILES = 30.0
COMPILER_PROGRAMS = ("cc1plus", "clang")  # what a compiler's driver starts, and leaves running when it is killed


class _Overdue(BaseException):
    """No Exception, so that it passes the compiler's own handlers."""


@contextlib.contextmanager
def watching_compiler(what: str) -> Iterator[None]:
    """Within it, a line counts the seconds. Past `MAX_SECONDS` it raises a TimeoutError."""
    started = time.monotonic()
    line = tqdm(
        desc=f"Compiling {what}",
        bar_format="{desc}: {elapsed}",
        mininterval=0 if sys.stderr.isatty() else REDRAW_SECONDS_IN_FILES,
        miniters=0,
        leave=False,
    )

    def tick() -> None:
        line.update()
        if time.monotonic() - started > MAX_SECONDS:
            _end_compilers()
            raise _Overdue

    try:
        with line, _ticking(tick):
            yield
    except _Overdue:
        raise TimeoutError(f"{what} took over {MAX_SECONDS:g} s") from None


@contextlib.contextmanager
def _ticking(tick: Callable[[], None]) -> Iterator[None]:
    """Interrupt the code within it to call `tick`. Only the main thread of a Unix process can be interrupted."""
    can_interrupt = hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
    if not can_interrupt:
        yield
        return
    earlier = signal.setitimer(signal.ITIMER_REAL, 0)
    try:
        with handling([signal.SIGALRM], lambda *_: tick()):
            signal.setitimer(signal.ITIMER_REAL, TICK_SECONDS, TICK_SECONDS)
            try:
                yield
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
    finally:
        signal.setitimer(signal.ITIMER_REAL, *earlier)


def _end_compilers() -> None:
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if child.name() in COMPILER_PROGRAMS:
                child.kill()
