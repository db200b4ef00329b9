"""Steps the environments with a policy, and tells a recorder what happened."""

import warnings
from typing import Any, Protocol

import numpy as np

from lit_rl.core.contracts import Decision, Exploring, Observed, Policy, PolicyState
from lit_rl.envs.base import Envs, Episode, StepBatch, cleared, state_rows

STORED_ALIVE = "/alive"  # checkpoints keep who is present among the leaves


class Recorder(Protocol):
    """It may keep the observations and masks that it is given, but must copy a state."""

    def begin(self, rows: list[int], observed: Observed) -> None:
        """New episodes start in these rows."""

    def record(self, collector: "Collector", decision: Decision, steps: StepBatch) -> None:
        """The collector's active environments followed `decision` on what it `observed`, which led to `steps`."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, saved: dict[str, Any]) -> None: ...


class Collector:
    """Every episode gets its own seed, so that its seed and actions are enough to bring it back."""

    recorder: Recorder

    def __init__(self, envs: Envs, seeds: np.random.Generator) -> None:
        self.envs, self.seeds = envs, seeds
        self.episodes: list[Episode] = []
        self.active = list(range(envs.count))
        self._seats = list(self.active)  # for each environment's next game
        self.observed = self._reset(self.active).observed
        self._state: PolicyState | None = None
        self._final_envs: Any = None

    @property
    def policy_state(self) -> PolicyState:
        """The state with which the policy meets `observed`."""
        return self._state or {}

    def attach(self, recorder: Recorder) -> None:
        """Record from here on, starting with the present observations."""
        self.recorder = recorder
        recorder.begin(self.envs.rows(self.active), self.observed)

    def step(self, policy: Policy, exploring: Exploring, *, restart: bool = True) -> None:
        """Take one step in every active environment. Without `restart`, one whose episode ends drops out."""
        if self._state is None:
            self._state = policy.initial_state(self.observed.rows)
        decision = policy.decide(self.observed, self._state, exploring)
        steps = self.envs.step(self.active, decision.actions)
        self.recorder.record(self, decision, steps)
        self.observed, self._state = steps.observed, steps.carry(decision.state)
        if not any(steps.episodes):
            return
        self.episodes += filter(None, steps.episodes)
        if restart:
            self._restart([index for index, episode in enumerate(steps.episodes) if episode])
            return
        running = [position for position, episode in enumerate(steps.episodes) if not episode]
        self.active, rows = [self.active[position] for position in running], np.array(self.envs.rows(running), np.intp)
        self.observed, self._state = self.observed.take(rows), state_rows(self._state, rows)

    def restart_all(self) -> None:
        self.active, self._state = list(range(self.envs.count)), None
        self.observed = self._reset(self.active).observed
        self.attach(self.recorder)

    def finish(self) -> None:
        """Note where the environments are, so that the run can still be saved once they are closed."""
        self._final_envs = self.envs.state_dict()

    def state_dict(self) -> dict[str, Any]:
        obs, mask, alive = self.observed
        return {
            "envs": self._final_envs or self.envs.state_dict(),
            "obs": obs if alive is None else {**obs, STORED_ALIVE: alive},
            "mask": mask,
            "policy": self._state,
            "recorder": self.recorder.state_dict(),
            "seeds": self.seeds.bit_generator.state,
            "seats": list(self._seats),
        }

    def load_state_dict(self, saved: dict[str, Any], *, with_recorder: bool) -> None:
        """Play the saved episodes again. Where that leads elsewhere, they end as truncated."""
        shown = self.envs.restore(saved["envs"])
        self.seeds.bit_generator.state, self._seats = saved["seeds"], saved["seats"]
        alive = saved["obs"].pop(STORED_ALIVE, None)
        self.observed, self._state = Observed(saved["obs"], saved["mask"], alive), saved["policy"]
        if with_recorder:
            self.recorder.load_state_dict(saved["recorder"])
        else:
            self.attach(self.recorder)
        if lost := [index for index, steps in enumerate(shown) if not self._is_current(index, steps)]:
            warnings.warn(
                f"{len(lost)} of {self.envs.count} copies of {self.envs.name} did not return to the saved "
                "observation, so their episodes end as truncated and the resume is not exact. State that "
                "outlives a reset needs `state_dict` and `load_state_dict` on the environment or wrapper.",
                stacklevel=1,
            )
            self._restart(lost)

    def _is_current(self, index: int, steps: StepBatch | None) -> bool:
        if steps is None:
            return False
        (obs, mask, _), shown = self.observed.take(np.array(self.envs.rows([index]))), steps.observed
        same_mask = mask is None or shown.mask is None or np.array_equal(mask, shown.mask)
        return same_mask and all(np.array_equal(shown.obs[name], leaf) for name, leaf in obs.items())

    def _reset(self, indices: list[int]) -> StepBatch:
        seeds = self.seeds.integers(2**31, size=len(indices)).tolist()
        if self.envs.seats > 1:
            for position, index in enumerate(indices):
                seeds[position] = self.envs.seated(seeds[position], self._seats[index])
                self._seats[index] += 1
        return self.envs.reset(indices, seeds)

    def _restart(self, indices: list[int]) -> None:
        first, rows = self._reset(indices).observed, self.envs.rows(indices)
        self.recorder.begin(rows, first)
        self.observed = self.observed.with_rows(rows, first)
        cleared(self._state or {}, rows)
