"""Collects from actors, which play ahead while the learner learns.

For simulators the lag is fixed, as in Cleanba (Huang et al., 2023). When the learner begins to record a block, it gives
out its weights and orders the next one. So the timing of the processes changes nothing.

A real machine never waits. An order only fetches the steps that it has made meanwhile.
"""

import collections
import dataclasses
import math
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import cloudpickle
import numpy as np

from lit_rl.backend.arrays import HOST, moved
from lit_rl.backend.distributed import gather
from lit_rl.backend.transfers import download
from lit_rl.data.actors.blocks import Played, concatenated, from_plain, joined, to_plain
from lit_rl.data.actors.lag import LagMeter
from lit_rl.data.actors.pool import ActorPool
from lit_rl.data.actors.process import CPU, Assignment, Order, Seeds
from lit_rl.data.actors.remote_envs import RemoteEnvs
from lit_rl.data.actors.shared import Letter, Mailbox, SharedWeights
from lit_rl.data.collection.collector import Behaviour, Collector
from lit_rl.data.collection.local import TrainingEnvs
from lit_rl.envs.base import Envs, Episode
from lit_rl.errors import ActorError
from lit_rl.types.protocols import Learns

T = TypeVar("T")


class ActorCollector(Collector):
    """Shares a rank's copies out among actors, and records their steps as if it had made them itself."""

    def __init__(
        self,
        actors: int,
        envs: TrainingEnvs,
        agent: Learns,
        behaviour: Behaviour,
        seeds: np.random.Generator,
        ranks: int,
    ) -> None:
        assignments = []
        shares = np.array_split(np.arange(envs.count), actors)
        for copies, own_seeds in zip(shares, _seeds_of_actors(seeds, behaviour, actors), strict=True):
            first = int(copies[0])
            share = dataclasses.replace(envs, count=len(copies), device=CPU, seed=(envs.seed + first) % 2**31)
            assignments.append(Assignment(share, first, agent.data_needs(), behaviour.ladder[copies], own_seeds))
        self.pool = ActorPool(assignments)
        try:
            descriptions, observed = zip(*self.pool.call("describe"), strict=True)
        except BaseException:
            self.pool.close()
            raise
        super().__init__(RemoteEnvs(envs.count, descriptions[0], self._call_envs, self.pool.close), behaviour)
        self.observed = concatenated(observed)
        self.runs_freely = self.envs.is_hardware
        self._agent = agent
        self._is_on_policy = agent.data_needs().on_policy
        self._first_seed = envs.seed
        self._steps_per_turn = envs.count * ranks
        self._mailboxes = [Mailbox() for _ in range(actors)]
        self._weights: SharedWeights | None = None
        self._changes: dict[str, Callable[[Envs], object]] = {}
        self._current: collections.deque[Played] = collections.deque()  # what is left of the block that is recorded
        self._arrived: list[Played] | None = None  # the next block, if it was fetched early
        self._just_ended: dict[int, Episode] = {}
        self._closed_states: list[object] | None = None
        self._lag = LagMeter(behaviour.clock)

    def stagger_beyond(self, steps: int) -> None:
        self.pool.call("stagger_beyond", steps, self.envs.count)

    def step(self) -> None:
        while not self._current:
            self._begin_next_block()
        played = self._current.popleft()
        self._lag.add(played)
        self._just_ended = played.ended
        self._finished += played.ended.values()
        is_all_new = played.restarted is not None and played.restarted.all()
        given = (played.observed, played.restarted, played.state, played.decision, played.step)
        observed, restarted, state, decision, step = given if self.arrays is HOST else moved(given, self.arrays)
        if observed is None:
            observed = self.observed
        if restarted is not None:
            self.recorder.begin(observed, None if is_all_new else restarted)
        self._record(observed, state, decision, step)

    def count_ready(self) -> int:
        if not self.runs_freely:
            return 0
        if not self.pool.is_busy or self.pool.has_answered():
            self._begin_next_block()
        return len(self._current)

    def pause(self) -> None:
        self._fetch()
        if self.runs_freely:
            self._add_to_arrived(self.pool.try_call("pause"))
        self._raise_any_failure()

    def halt(self) -> None:
        self.pool.is_halted.value = True

    def restart_all(self) -> None:
        self._fetch()
        self.pool.call("restart_all")

    def start_anew(self, seeds: np.random.Generator) -> None:
        self.pool.call_each("start_anew", _seeds_of_actors(seeds, self.behaviour, len(self._mailboxes)))

    def ask_envs(self, question: Callable[[Envs], T]) -> T:
        self._fetch()
        answer: T = self.pool.call("ask_envs", cloudpickle.dumps(question))[0]
        return answer

    def change_envs(self, topic: str, change: Callable[[Envs], object]) -> None:
        self._changes[topic] = change

    def just_ended(self) -> dict[int, Episode]:
        return self._just_ended

    def take_metrics(self) -> dict[str, float]:
        return self._lag.take()

    def finish(self) -> None:
        self.halt()
        self._closed_states = self._states_of_actors()
        if self.pool.failure is not None:
            warnings.warn(
                f"No step of the run was lost, but it would not resume exactly. {self.pool.failure}",
                stacklevel=1,
            )

    def state_dict(self) -> dict[str, Any]:
        """The actors are saved as they are after the steps that wait, so no older weights are needed."""
        states = self._states_of_actors() if self.pool.workers else self._closed_states
        return {
            **super().state_dict(),
            "actors": states,
            "current": to_plain(list(self._current)),
            "arrived": to_plain(self._arrived),
            "observed": to_plain(download(self.observed)),
            "lag": self._lag.state_dict(),
        }

    def load_state_dict(self, saved: dict[str, Any], *, with_recorder: bool) -> None:
        super().load_state_dict(saved, with_recorder=with_recorder)
        self._current = collections.deque(from_plain(saved["current"]))
        self._arrived = from_plain(saved["arrived"])
        self.observed = moved(from_plain(saved["observed"]), self.arrays)
        self._lag.load_state_dict(saved["lag"])
        if not with_recorder:
            self.recorder.begin(self.observed)
        if saved["actors"] is not None:
            self.pool.call_each("load_state_dict", saved["actors"])
            return
        self.start_anew(self._seeds_after_failure())
        if not self.runs_freely:
            warnings.warn(
                "An actor had failed when the run was saved. It goes on with new episodes, so the resume is not exact.",
                stacklevel=1,
            )

    def _begin_next_block(self) -> None:
        if self._arrived is None and not self.pool.is_busy:
            self._order_block()
        self._fetch()
        self._raise_any_failure()
        self._current.extend(self._arrived or ())
        self._arrived = None
        self._order_block()

    def _order_block(self) -> None:
        if self._weights is None:
            self._weights = self._give_out_policy()
        if self.pool.failure is not None:
            return
        clock = self.behaviour.clock
        self._weights.write(self._agent.acting.weights(), clock.updates)
        order = Order(
            length=self.block_length,
            env_steps=clock.env_steps + len(self._current) * self._steps_per_turn,
            steps_per_turn=self._steps_per_turn,
            last_step=self._last_step(),
            warmup_steps=self.behaviour.warmup_steps,
            penalty_weight=None if self.penalty_weight is None else self.penalty_weight(),
            changes=list(map(cloudpickle.dumps, self._changes.values())),
        )
        self._changes = {}
        self.pool.has_played = True
        self.pool.send("play", [(order,)] * len(self._mailboxes))

    def _last_step(self) -> int:
        """Where a real machine stops: at the run's length, or at the end of the rollout that reaches it."""
        total = self.behaviour.clock.total
        if not self._is_on_policy:
            return total
        start = self.behaviour.clock.rollout_start or 0
        return start + max(math.ceil((total - start) / self.block_length), 1) * self.block_length

    def _give_out_policy(self) -> SharedWeights:
        snapshot = self._agent.snapshot()
        snapshot.acting.started_trained = self._agent.acting.started_trained
        weights = snapshot.acting.weights()
        memory = SharedWeights.allocate(weights)
        self.pool.try_call("take_policy", cloudpickle.dumps(snapshot), memory, self.behaviour.clock.total)
        return SharedWeights(memory, weights, self.pool.lock)

    def _fetch(self) -> None:
        """Wait for the block that has been ordered, if one has."""
        if self.pool.is_busy:
            self._add_to_arrived(self.pool.receive())

    def _add_to_arrived(self, letters: list[Letter] | None) -> None:
        if letters is None:
            block = self.pool.last_steps
            self.pool.last_steps = []
        else:
            blocks = [mailbox.read(letter) for mailbox, letter in zip(self._mailboxes, letters, strict=True)]
            block = list(map(joined, zip(*blocks, strict=True)))
        self._arrived = [*(self._arrived or ()), *block]

    def _raise_any_failure(self) -> None:
        """All ranks must call this."""
        for failure in gather(self.pool.failure):
            if isinstance(failure, ActorError):
                failure.is_on_all_ranks = True
            if failure is not None:
                raise failure

    def _states_of_actors(self) -> list[object] | None:
        """None after a failure."""
        self._fetch()
        if self.runs_freely and self.pool.has_played:
            self._add_to_arrived(self.pool.try_call("hand_over"))
        states = self.pool.try_call("state_dict")
        if self.pool.last_steps:
            self._add_to_arrived(None)
        return states

    def _seeds_after_failure(self) -> np.random.Generator:
        """Other ones than those of the run's first episodes."""
        return np.random.default_rng([self._first_seed, self.behaviour.clock.env_steps])

    def _call_envs(self, method: str, *arguments: object) -> object:
        self._fetch()
        return self.pool.call("call_envs", method, *arguments)[0]


def _seeds_of_actors(seeds: np.random.Generator, behaviour: Behaviour, actors: int) -> list[Seeds]:
    return list(map(Seeds, seeds.spawn(actors), behaviour.rng.spawn(actors)))
