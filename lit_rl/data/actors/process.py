"""What runs in an actor's process: a `LocalCollector` with a copy of the policy, which answers the learner's calls."""

import contextlib
import ctypes
import gc
import pickle
import time
import traceback
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.synchronize import Lock
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor

from lit_rl.backend.arrays import HOST
from lit_rl.data.actors.blocks import BlockRecorder, Played
from lit_rl.data.actors.remote_envs import Description, describe
from lit_rl.data.actors.shared import Letter, Mailbox, SharedWeights, packed
from lit_rl.data.collection.collector import Behaviour
from lit_rl.data.collection.local import TrainingEnvs
from lit_rl.data.collection.stagger import Share
from lit_rl.errors import ConfigError, LitRLError
from lit_rl.metrics.summaries import RunningSummaries
from lit_rl.runs.generators import generator_states, restore_global_generators, seed_global_generators
from lit_rl.types.clock import Clock
from lit_rl.types.needs import Needs
from lit_rl.types.protocols import Observed

CPU = torch.device("cpu")
# A real machine waits for a learner that has not taken so many of its steps.
MAX_BACKLOG_STEPS = 10_000
MAX_BACKLOG_BYTES = 2**29


class Seeds(NamedTuple):
    """An actor's own randomness."""

    episodes: np.random.Generator
    exploration: np.random.Generator


class Assignment(NamedTuple):
    """What an actor is made from."""

    envs: TrainingEnvs
    first_copy: int  # among those of its rank
    needs: Needs
    ladder: np.ndarray
    seeds: Seeds


class Order(NamedTuple):
    """Asks for the next block."""

    length: int  # in steps of each copy; a real machine gives what it has, and at least one
    env_steps: int  # what the run's clock will show at the first of them
    steps_per_turn: int  # what each adds to it
    last_step: int  # at which a real machine stops
    warmup_steps: int
    penalty_weight: float | None
    changes: list[bytes]  # pickled functions of the environments


class Answer(NamedTuple):
    result: object
    warnings: list[tuple[str, type[Warning]]]


class Failure(NamedTuple):
    """An actor's last message."""

    error: LitRLError | None  # if it is one of ours
    traceback: str
    backlog: list[bytes]  # the steps that a real machine has made since its last answer


class _NoPolicyYet:
    @property
    def acting(self) -> NoReturn:
        raise AssertionError("An actor was asked to play before it had a policy.")


class ActorProcess:
    """Plays blocks on order. With a real machine it goes on between orders, until it is paused."""

    def __init__(self, assignment: Assignment, lock: Lock, is_halted: ctypes.c_bool) -> None:
        """Once the shared `is_halted` is set, a real machine steps only when the learner needs it to."""
        self._is_halted = is_halted
        self._assignment = assignment
        self._lock = lock
        self._seed_libraries(assignment.seeds)
        self._behaviour = Behaviour(_NoPolicyYet(), Clock(), assignment.seeds.exploration, assignment.ladder)
        self.collector = assignment.envs.open_collector(assignment.needs, self._behaviour, assignment.seeds.episodes)
        self._recorder = BlockRecorder(assignment.needs)
        self.collector.attach(self._recorder, HOST)
        self._mailbox = Mailbox()
        self.backlog: list[bytes] = []
        self._backlog_bytes = 0
        self._is_running = False
        self._weights_from = 0
        self._last_step_at: float | None = None

    @property
    def runs_on(self) -> bool:
        """Whether it is to step though nobody has asked."""
        has_room = len(self.backlog) < MAX_BACKLOG_STEPS and self._backlog_bytes < MAX_BACKLOG_BYTES
        return self._is_running and has_room and self._has_steps_left and not self._is_halted.value

    @property
    def _has_steps_left(self) -> bool:
        return self._behaviour.clock.env_steps < self._order.last_step

    def step_freely(self) -> None:
        """One step of a real machine, with the newest weights that are there."""
        self._note_weights(self._shared.try_read_into(self._weights))
        played = self._step(with_observed=False)
        now = time.perf_counter()
        if self._last_step_at is not None and played.restarted is None and not played.ended:
            played = played._replace(period=now - self._last_step_at)
        self._last_step_at = now
        self.backlog.append(packed([played]))  # at once, so that no later answer holds the machine up
        self._backlog_bytes += len(self.backlog[-1])

    # What the learner calls.

    def describe(self) -> tuple[Description, Observed]:
        envs = self.collector.envs
        if envs.arrays is not HOST:
            raise ConfigError(f"{envs.name} steps on a device, where it needs no actors. Drop them.")
        return describe(envs), self.collector.observed

    def take_policy(self, pickled: bytes, memory: Tensor, total_steps: int) -> None:
        self._behaviour.source = pickle.loads(pickled)
        self._behaviour.clock.total = total_steps
        policy = self._behaviour.source.acting
        policy.begin_run(self._behaviour.clock, trained=policy.started_trained)
        self._weights = policy.weights()
        self._shared = SharedWeights(memory, self._weights, self._lock)
        gc.freeze()  # a walk through all of torch's objects would hold a real machine up for a tenth of a second

    def play(self, order: Order) -> Letter:
        self._order = order
        self._behaviour.warmup_steps = order.warmup_steps
        weight = order.penalty_weight
        self.collector.penalty_weight = None if weight is None else lambda: weight
        for change in order.changes:
            pickle.loads(change)(self.collector.envs)
        if not self._is_running:
            self._behaviour.clock.env_steps = order.env_steps
            self._note_weights(self._shared.read_into(self._weights))  # the learner awaits the answer
        if self.collector.envs.is_hardware:
            self._is_running = True
            if not self.backlog and self._has_steps_left:
                self.step_freely()
            return self.hand_over()
        block = [self._step(with_observed=number == 0) for number in range(order.length)]
        self.collector.report(RunningSummaries())  # a vector environment's checks, and the learner has the episodes
        return self._mailbox.post([packed(block)])

    def pause(self) -> Letter:
        """Stop a real machine, and give the steps that it has made."""
        self._is_running = False
        return self.hand_over()

    def hand_over(self) -> Letter:
        letter = self._mailbox.post(self.backlog)
        self.backlog = []
        self._backlog_bytes = 0
        self.collector.report(RunningSummaries())
        return letter

    def stagger_beyond(self, steps: int, all_copies: int) -> None:
        self.collector.stagger_beyond(steps, Share(self._assignment.first_copy, all_copies))

    def restart_all(self) -> None:
        self.collector.restart_all()

    def call_envs(self, method: str, *arguments: object) -> object:
        return getattr(self.collector.envs, method)(*arguments)

    def ask_envs(self, pickled: bytes) -> object:
        return pickle.loads(pickled)(self.collector.envs)

    def start_anew(self, seeds: Seeds) -> None:
        self._seed_libraries(seeds)
        self._behaviour.rng = seeds.exploration
        self.collector.start_anew(seeds.episodes)

    def state_dict(self) -> dict[str, Any]:
        return {
            "collector": self.collector.state_dict(),
            "exploration": self._behaviour.rng.bit_generator.state,
            "generators": generator_states(CPU),
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.collector.load_state_dict(saved["collector"], with_recorder=True)
        self._behaviour.rng.bit_generator.state = saved["exploration"]
        restore_global_generators(saved["generators"], CPU)

    def _step(self, *, with_observed: bool) -> Played:
        self.collector.step()
        self._behaviour.clock.env_steps += self._order.steps_per_turn
        played = self._recorder.latest
        ended = {}
        if played.step.ended is not None:
            first = self._assignment.first_copy
            ended = {first + copy: episode for copy, episode in self.collector.just_ended().items()}
        observed = played.observed if with_observed or played.restarted is not None else None
        return played._replace(observed=observed, ended=ended, weights_from=self._weights_from)

    def _note_weights(self, updates: int | None) -> None:
        if updates is not None:
            self._weights_from = updates

    @staticmethod
    def _seed_libraries(seeds: Seeds) -> None:
        """Forked actors would all draw the same global numbers."""
        seed_global_generators(int(seeds.exploration.integers(2**31)))


def serve(assignment: Assignment, pipe: Connection, lock: Lock, is_halted: ctypes.c_bool) -> None:
    """Answer the learner's calls, until `close` or an error."""
    actor = None
    with warnings.catch_warnings(record=True) as caught:

        def answer(result: object) -> None:
            pipe.send(Answer(result, [(str(warning.message), warning.category) for warning in caught]))
            caught.clear()

        try:
            actor = ActorProcess(assignment, lock, is_halted)
            with contextlib.closing(actor.collector.envs):
                _answer_calls(actor, pipe, answer)
        except Exception as error:
            ours = error if isinstance(error, LitRLError) else None
            with contextlib.suppress(OSError, EOFError):
                pipe.send(Failure(ours, traceback.format_exc(), [] if actor is None else actor.backlog))
                while pipe.recv()[0] != "close":  # an earlier answer's shared memory can be fetched only from here
                    pass


def _answer_calls(actor: ActorProcess, pipe: Connection, answer: Callable[[object], None]) -> None:
    while True:
        if actor.runs_on and not pipe.poll():
            actor.step_freely()
            continue
        method, arguments = pipe.recv()
        if method == "close":
            return
        answer(getattr(actor, method)(*arguments))
