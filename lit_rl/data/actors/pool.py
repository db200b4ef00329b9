"""The processes of one rank's actors, and the calls that go to all of them."""

import atexit
import ctypes
import functools
import time
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from lit_rl.backend.workers import SECONDS_TO_EXIT, Worker, WorkerDiedError
from lit_rl.data.actors.blocks import Played
from lit_rl.data.actors.process import Assignment, Failure, serve
from lit_rl.data.actors.shared import unpacked
from lit_rl.errors import ActorError, DivergenceError, LitRLError

SECONDS_FOR_HARDWARE_TO_CLOSE = 60


class ActorPool:
    """Sends each call to all actors, and takes their answers in a fixed order.

    Attributes:
        failure: Why it can take no more calls, once an actor has raised or died.
        last_steps: Those that a real machine had made when it failed.
    """

    def __init__(self, assignments: Sequence[Assignment]) -> None:
        self.lock = torch.multiprocessing.Lock()
        self.is_halted = torch.multiprocessing.RawValue(ctypes.c_bool, False)
        self.failure: LitRLError | None = None
        self.last_steps: list[Played] = []
        self.has_played = False
        self.is_busy = False
        self.workers: list[Worker] = []
        self._is_hardware = assignments[0].envs.make_env.hardware
        atexit.register(self.close)  # or multiprocessing would wait for them at exit
        for assignment in assignments:
            self.workers.append(Worker(functools.partial(serve, assignment), self.lock, self.is_halted))

    def send(self, method: str, arguments: Iterable[tuple[object, ...]]) -> None:
        """Start a method of each actor, with its own arguments."""
        for worker, own in zip(self.workers, arguments, strict=True):
            worker.send((method, own))
        self.is_busy = True

    def has_answered(self) -> bool:
        return all(worker.has_answered() for worker in self.workers)

    def receive(self) -> list[Any] | None:
        """Wait for all results. None after a failure."""
        self.is_busy = False
        results = []
        for number, worker in enumerate(self.workers):
            try:
                answer = worker.receive()
            except WorkerDiedError as death:
                self.failure = ActorError(f"Actor {number} {death}. It may have run out of memory.")
                return None
            if isinstance(answer, Failure):
                self._fail(number, answer)
                return None
            for message, category in answer.warnings:
                warnings.warn(message, category, stacklevel=1)
            results.append(answer.result)
        return results

    def try_call(self, method: str, *arguments: object) -> list[Any] | None:
        """The results of a method with the same arguments for all. None after a failure."""
        if self.failure is not None:
            return None
        self.send(method, [arguments] * len(self.workers))
        return self.receive()

    def call(self, method: str, *arguments: object) -> list[Any]:
        """The same, but a failure is raised."""
        return self._unless_failed(self.try_call(method, *arguments))

    def call_each(self, method: str, arguments: Iterable[object]) -> list[Any]:
        """The same with one argument for each."""
        self.send(method, [(argument,) for argument in arguments])
        return self._unless_failed(self.receive())

    def close(self) -> None:
        atexit.unregister(self.close)
        for worker in self.workers:
            worker.send(("close", ()))
        deadline = time.monotonic() + (SECONDS_FOR_HARDWARE_TO_CLOSE if self._is_hardware else SECONDS_TO_EXIT)
        while self.workers:
            self.workers.pop().end(deadline)

    def _unless_failed(self, results: list[Any] | None) -> list[Any]:
        if results is None:
            assert self.failure is not None
            raise self.failure
        return results

    def _fail(self, number: int, failure: Failure) -> None:
        """Before the first step an error of ours is bad input, which needs no traceback."""
        self.last_steps = [played for part in failure.backlog for played in unpacked(part)]
        if isinstance(failure.error, DivergenceError) or (failure.error is not None and not self.has_played):
            self.failure = failure.error
        else:
            self.failure = ActorError(f"Actor {number} has failed. Its traceback:\n\n{failure.traceback.rstrip()}")
