"""Where environments run: in this process, or each in a worker process."""

import atexit
import contextlib
import functools
import re
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import gymnasium as gym

from lit_rl.backend.workers import SECONDS_TO_EXIT, Worker, WorkerDiedError
from lit_rl.envs.gym.adapter import EnvAdapter
from lit_rl.errors import EnvError, LitRLError, missing_extra
from lit_rl.spaces.values import OLD_API_FIX, MisfitError

ONE_INSTANCE_FIX = (
    "If a process can hold only one, set data.vectorization: async. If there can be only one at all, set "
    "data.num_envs: 1 and evaluation.share_env: true."
)
# Gymnasium's own wrappers fail in these ways before we see a value.
OLD_API_SIGNS = re.compile(
    r"step: not enough values to unpack \(expected 5, got 4|reset: .*(values to unpack \(expected 2|"
    r"reset\(\) got an unexpected keyword argument '(seed|options)')"
)

Calls = Iterable[tuple[int, Any]]
"""Pairs of an environment's index and the argument for it; None for no argument."""


@contextlib.contextmanager
def constructing(name: str, index: int = 0) -> Iterator[None]:
    """Turn a failure to make a copy into an error that names it."""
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
        try:
            for index in range(count):
                with constructing(name, index):
                    self._adapters.append(make())
        except BaseException:
            self.close()
            raise

    def call(self, method: str, calls: Calls) -> list[Any]:
        """Call a method of some adapters."""
        function = getattr(type(self._adapters[0]), method)
        results = []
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
        self._workers: list[Worker] = []
        atexit.register(self.close)  # or multiprocessing would wait for them at exit
        for index in range(count):
            self._workers.append(Worker(functools.partial(_serve, make, name, index)))
        try:
            for index in range(count):
                self._receive(index)
        except BaseException:
            self.close()
            raise

    def call(self, method: str, calls: Calls) -> list[Any]:
        """Call a method of some adapters, all at once."""
        calls = list(calls)
        for index, argument in calls:
            self._workers[index].send((method, argument))
        return [self._receive(index) for index, _ in calls]

    def close(self) -> None:
        atexit.unregister(self.close)
        for worker in self._workers:
            worker.send(("close", None))
        deadline = time.monotonic() + SECONDS_TO_EXIT
        while self._workers:
            self._workers.pop().end(deadline)

    def _receive(self, index: int) -> Any:
        try:
            result = self._workers[index].receive()
        except WorkerDiedError as death:
            raise EnvError(
                f"The worker of {self._name} (copy {index}) {death}. "
                "It may have run out of memory; vectorization=sync runs it in the main process."
            ) from None
        if isinstance(result, LitRLError):
            raise result
        return result


def _serve(make: Callable[[], EnvAdapter], name: str, index: int, pipe: Connection) -> None:
    """A worker: make one adapter, and answer calls until `close` or an error."""
    method = "construction"
    try:
        adapter = make()
        adapter.owns_process = True
        pipe.send(None)
        while method != "close":
            method, argument = pipe.recv()
            function = getattr(adapter, method)
            pipe.send(function() if argument is None else function(argument))
    except Exception as error:
        with contextlib.suppress(OSError):
            pipe.send(_explain(error, name, index, method))


def _explain(error: Exception, name: str, index: int, method: str) -> LitRLError:
    """Our own error for one that a copy raised in an adapter's method."""
    if isinstance(error, gym.error.DependencyNotInstalled):
        return missing_extra(f"Rendering {name}", "video")
    if isinstance(error, MisfitError):
        return EnvError(f"{name} (copy {index}) returned {error.found}. {error.fix}.")
    if isinstance(error, LitRLError):
        return type(error)(f"{name} (copy {index}): {error}")
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{Path(frame.filename).name}, line {frame.lineno}"
    advice = ""
    if method == "construction" and index:
        advice = f". {ONE_INSTANCE_FIX}"
    elif OLD_API_SIGNS.search(f"{method}: {error}"):
        advice = f". {OLD_API_FIX}."
    return EnvError(f"{name} (copy {index}) failed in {method}: {type(error).__name__}: {error} ({where}){advice}")
