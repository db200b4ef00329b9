"""Where environments run: in this process, or each in a worker process."""

import atexit
import contextlib
import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.vector.utils import CloudpickleWrapper

from lit_rl.core.errors import EnvError, LitRLError, missing_extra
from lit_rl.envs.python.adapter import EnvAdapter

Calls = Iterable[tuple[int, Any]]
"""Pairs of an environment's index and the argument for it; None for no argument."""


@contextlib.contextmanager
def constructing(name: str, index: int = 0) -> Iterator[None]:
    try:
        yield
    except LitRLError:
        raise
    except Exception as error:
        raise _explain(error, name, index, "construction") from error


class LocalHost:
    """Runs environments one after another in this process."""

    def __init__(self, make: Callable[[], EnvAdapter], count: int, name: str) -> None:
        self._name = name
        self._adapters: list[EnvAdapter] = []
        for index in range(count):
            with constructing(name, index):
                self._adapters.append(make())

    def call(self, method: str, calls: Calls) -> list[Any]:
        function, results = getattr(type(self._adapters[0]), method), []
        for index, argument in calls:
            adapter = self._adapters[index]
            try:
                results.append(function(adapter) if argument is None else function(adapter, argument))
            except Exception as error:
                raise _explain(error, self._name, index, method) from error
        return results

    def close(self) -> None:
        while self._adapters:
            self._adapters.pop().close()


class WorkerHost:
    """Runs each environment in its own process. A worker that dies is an error, never a hang."""

    def __init__(self, make: Callable[[], EnvAdapter], count: int, name: str) -> None:
        self._name = name
        self._workers: list[tuple[multiprocessing.Process, Any]] = []
        # At exit multiprocessing sends its daemons SIGTERM, which these ignore, and then waits for them.
        atexit.register(self.close)
        for index in range(count):
            ours, theirs = multiprocessing.Pipe()
            arguments = (CloudpickleWrapper(make), theirs, name, index)  # type: ignore[type-var]
            process = multiprocessing.Process(target=_serve, args=arguments, daemon=True)
            process.start()
            theirs.close()
            self._workers.append((process, ours))
        try:
            for index in range(count):
                self._receive(index)
        except BaseException:
            self.close()
            raise

    def call(self, method: str, calls: Calls) -> list[Any]:
        calls = list(calls)
        for index, argument in calls:
            with contextlib.suppress(OSError):  # _receive reports the dead worker
                self._workers[index][1].send((method, argument))
        return [self._receive(index) for index, _ in calls]

    def close(self) -> None:
        atexit.unregister(self.close)
        for _, pipe in self._workers:
            with contextlib.suppress(OSError):
                pipe.send(("close", None))
        while self._workers:
            process, pipe = self._workers.pop()
            process.join(timeout=2)
            process.kill()
            pipe.close()

    def _receive(self, index: int) -> Any:
        process, pipe = self._workers[index]
        wait([pipe, process.sentinel])
        try:
            if not pipe.poll():
                raise EOFError
            result = pipe.recv()
        except (EOFError, OSError):
            process.join(timeout=2)
            raise EnvError(
                f"The worker of {self._name} (copy {index}) died with exit code {process.exitcode}. "
                "It may have run out of memory; vectorization=sync runs it in the main process."
            ) from None
        if isinstance(result, LitRLError):
            raise result
        return result


def _serve(make: Callable[[], EnvAdapter], pipe: Connection, name: str, index: int) -> None:
    # Terminals and schedulers signal the whole process group, and the trainer needs its workers to save.
    for signal_name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGHUP"):
        if hasattr(signal, signal_name):
            signal.signal(getattr(signal, signal_name), signal.SIG_IGN)
    parent, method = os.getppid(), "construction"
    try:
        adapter = make()
        adapter.owns_process = True
        pipe.send(None)
        while method != "close":
            # Forked siblings hold this pipe open, so a killed trainer gives no end of file.
            while not pipe.poll(0.5):
                if os.getppid() != parent:
                    return
            method, argument = pipe.recv()
            function = getattr(adapter, method)
            pipe.send(function() if argument is None else function(argument))
    except Exception as error:
        with contextlib.suppress(OSError):
            pipe.send(_explain(error, name, index, method))


def _explain(error: Exception, name: str, index: int, method: str) -> LitRLError:
    if isinstance(error, gym.error.DependencyNotInstalled):
        return missing_extra(f"Rendering {name}", "video")
    if isinstance(error, LitRLError):
        return type(error)(f"{name} (copy {index}): {error}")
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{Path(frame.filename).name}, line {frame.lineno}"
    return EnvError(f"{name} (copy {index}) failed in {method}: {type(error).__name__}: {error} ({where})")
