"""Child processes that answer messages."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any

import cloudpickle
import torch

from lit_rl.backend.processes import die_with_parent

SECONDS_TO_EXIT = 2


class WorkerDiedError(Exception):
    """A worker has ended without an answer."""

    def __init__(self, exit_code: int | None) -> None:
        super().__init__(f"died with exit code {exit_code}")


class _Portable:
    """A function for a child process. Where that is not forked, cloudpickle takes it there."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function

    def __getstate__(self) -> bytes:
        pickled: bytes = cloudpickle.dumps(self.function)
        return pickled

    def __setstate__(self, pickled: bytes) -> None:
        self.function = cloudpickle.loads(pickled)


class Worker:
    """A child process that answers messages. One that dies is an error, never a hang.

    Tensors in messages are shared, not copied.
    """

    def __init__(self, serve: Callable[..., None], *inherited: object) -> None:
        """`serve` runs in the child, with its end of the pipe and the `inherited` locks and flags."""
        self._pipe, theirs = torch.multiprocessing.Pipe()
        from_main_thread = threading.current_thread() is threading.main_thread()
        arguments = (_Portable(serve), theirs, from_main_thread, inherited)
        self._process = torch.multiprocessing.Process(target=_work, args=arguments)
        self._process.start()
        theirs.close()

    @property
    def pid(self) -> int | None:
        return self._process.pid

    def send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # `receive` reports a dead worker
            self._pipe.send(message)

    def has_answered(self) -> bool:
        """Whether `receive` would not wait."""
        return bool(wait([self._pipe, self._process.sentinel], timeout=0))

    def receive(self) -> Any:
        wait([self._pipe, self._process.sentinel])
        with contextlib.suppress(EOFError, OSError):
            if self._pipe.poll():
                return self._pipe.recv()
        self._process.join(timeout=SECONDS_TO_EXIT)
        raise WorkerDiedError(self._process.exitcode)

    def end(self, deadline: float) -> None:
        """Give it until a time of `time.monotonic` to exit, and then kill it."""
        self._process.join(timeout=max(deadline - time.monotonic(), 0.1))
        self._process.kill()
        self._process.join()
        self._pipe.close()


def _work(serve: _Portable, pipe: Connection, from_main_thread: bool, inherited: tuple[object, ...]) -> None:
    # Terminals and schedulers signal the whole process group, and the trainer needs its workers to save.
    for signal_name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGHUP"):
        if hasattr(signal, signal_name):
            signal.signal(getattr(signal, signal_name), signal.SIG_IGN)
    die_with_parent(from_main_thread=from_main_thread)
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork, and waiting for them would hang
    serve.function(pipe, *inherited)
