"""Steps the environments with a policy, and tells a recorder what happened."""

import warnings
from typing import Any, Protocol

import numpy as np

from lit_rl.core.contracts import Exploring, Leaves, Policy, PolicyState, rows_in
from lit_rl.envs.base import Envs, StepBatch
from lit_rl.envs.python.adapter import Episode
from lit_rl.evaluation.episodes import begin_episodes, keep_rows


class Recorder(Protocol):
    """It may keep the observations and masks that it is given, but must copy a state."""

    def begin(self, rows: list[int], obs: Leaves, mask: np.ndarray | None) -> None:
        """New episodes start in these rows."""

    def record(self, collector: "Collector", actions: np.ndarray, steps: StepBatch, state: PolicyState) -> None:
        """The collector's active environments took `actions` on its `obs`, which led to `steps` and `state`."""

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
        self.obs, self.mask, *_ = self._reset(self.active)
        self._state: PolicyState | None = None
        self._final_envs: Any = None

    def attach(self, recorder: Recorder) -> None:
        """Record from here on, starting with the present observations."""
        self.recorder = recorder
        recorder.begin(self.envs.rows(self.active), self.obs, self.mask)

    def step(self, policy: Policy, exploring: Exploring, restart: bool = True) -> None:
        """Take one step in every active environment. Without `restart`, one whose episode ends drops out."""
        state = policy.initial_state(rows_in(self.obs)) if self._state is None else self._state
        actions, state = policy.select_actions(self.obs, self.mask, state, exploring)
        steps = self.envs.step(self.active, actions)
        self.recorder.record(self, actions, steps, state)
        self.obs, self.mask, self._state = steps.obs, steps.mask, steps.carry(state)
        if not any(steps.episodes):
            return
        self.episodes += filter(None, steps.episodes)
        if restart:
            self._restart([index for index, episode in enumerate(steps.episodes) if episode])
            return
        keep = [place for place, episode in enumerate(steps.episodes) if not episode]
        self.active = [self.active[place] for place in keep]
        self.obs, self.mask, self._state = keep_rows(self.obs, self.mask, self._state, self.envs.rows(keep))

    def restart_all(self) -> None:
        self.active, self._state = list(range(self.envs.count)), None
        self.obs, self.mask, *_ = self._reset(self.active)
        self.attach(self.recorder)

    def finish(self) -> None:
        """Note where the environments are, so that the run can still be saved once they are closed."""
        self._final_envs = self.envs.state_dict()

    def state_dict(self) -> dict[str, Any]:
        return {
            "envs": self._final_envs or self.envs.state_dict(),
            "obs": self.obs,
            "mask": self.mask,
            "policy": self._state,
            "recorder": self.recorder.state_dict(),
            "seeds": self.seeds.bit_generator.state,
            "seats": list(self._seats),
        }

    def load_state_dict(self, saved: dict[str, Any], with_recorder: bool) -> None:
        """Play the saved episodes again. Where that leads elsewhere, they end as truncated."""
        shown = self.envs.restore(saved["envs"])
        self.seeds.bit_generator.state, self._seats = saved["seeds"], saved["seats"]
        self.obs, self.mask, self._state = saved["obs"], saved["mask"], saved["policy"]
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
        obs, mask, _ = keep_rows(self.obs, self.mask, {}, self.envs.rows([index]))
        same_mask = mask is None or steps.mask is None or np.array_equal(mask, steps.mask)
        return same_mask and all(np.array_equal(steps.obs[name], leaf) for name, leaf in obs.items())

    def _reset(self, indices: list[int]) -> StepBatch:
        seeds = self.seeds.integers(2**31, size=len(indices)).tolist()
        if self.envs.seats > 1:
            for place, index in enumerate(indices):
                seeds[place] = self.envs.seated(seeds[place], self._seats[index])
                self._seats[index] += 1
        return self.envs.reset(indices, seeds)

    def _restart(self, indices: list[int]) -> None:
        first, rows = self._reset(indices), self.envs.rows(indices)
        self.recorder.begin(rows, first.obs, first.mask)
        # Copies, as the recorder may hold the present arrays.
        self.obs = {name: leaf.copy() for name, leaf in self.obs.items()}
        self.mask = None if self.mask is None else self.mask.copy()
        begin_episodes(self.obs, self.mask, self._state or {}, rows, first)
