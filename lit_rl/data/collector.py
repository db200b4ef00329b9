"""Steps the environments with a policy, and hands each arrival to the storage."""

import warnings
from typing import Any

import numpy as np

from lit_rl.data.storage import OBS, Columns, Storage
from lit_rl.envs.episodes import begin_episodes
from lit_rl.envs.slot import Episode, Outcome
from lit_rl.envs.vector import Steps, VectorEnv
from lit_rl.protocols import Exploring, Policy, PolicyState


class Collector:
    """Every episode gets its own seed, so that its seed and actions are enough to bring it back."""

    storage: Storage

    def __init__(self, envs: VectorEnv, seeds: np.random.Generator) -> None:
        self.envs, self.seeds = envs, seeds
        self.episodes: list[Episode] = []
        self._all = list(range(envs.count))
        self._obs, self._mask, *_ = self._reset(self._all)
        self._state: PolicyState | None = None
        self._newest = np.zeros(envs.count, np.int64)

    def attach(self, storage: Storage) -> None:
        """Store from here on, with the present observations as the first rows."""
        self.storage = storage
        self._newest = storage.append(self._rows(self._obs, self._mask))

    def step(self, policy: Policy, exploring: Exploring) -> None:
        """Take one step in every environment."""
        state = policy.initial_state(self.envs.count) if self._state is None else self._state
        actions, self._state = policy.select_actions(self._obs, self._mask, state, exploring)
        self._obs, self._mask, reward, terminated, episodes = self.envs.step(self._all, actions)
        rows: dict[str, Any] = self._rows(self._obs, self._mask)
        rows["action"], rows["reward"], rows["terminated"] = actions, reward, terminated
        self._newest = self.storage.append(rows, self._newest)
        if any(episodes):
            self.episodes += filter(None, episodes)
            self._restart([index for index, episode in enumerate(episodes) if episode])

    def restart_all(self) -> None:
        self._state = None
        self._restart(self._all)

    def state_dict(self) -> dict[str, Any]:
        slots = self.envs.call("state_dict", self._all)
        for slot in slots:
            if slot["actions"] is not None:
                slot["actions"] = np.array(slot["actions"], self.envs.spaces.actions.dtype)
        return {
            "slots": slots,
            "obs": self._obs,
            "mask": self._mask,
            "policy": self._state,
            "newest": self._newest,
            "seeds": self.seeds.bit_generator.state,
        }

    def load_state_dict(self, saved: dict[str, Any], rows_are_back: bool) -> None:
        """Play the saved episodes again. Where that leads elsewhere, they end as truncated."""
        slots = [
            {**slot, "actions": None if slot["actions"] is None else slot["actions"].tolist()}
            for slot in saved["slots"]
        ]
        outcomes = self.envs.call("restore", self._all, slots)
        self.seeds.bit_generator.state = saved["seeds"]
        self._obs, self._mask, self._state = saved["obs"], saved["mask"], saved["policy"]
        if rows_are_back:
            self._newest = saved["newest"]
        else:
            self.attach(self.storage)
        if lost := [index for index, outcome in enumerate(outcomes) if not self._is_current(index, outcome)]:
            warnings.warn(
                f"{len(lost)} of {self.envs.count} copies of {self.envs.name} did not return to the saved "
                "observation, so their episodes end as truncated and the resume is not exact. State that "
                "outlives a reset needs `state_dict` and `load_state_dict` on the environment or wrapper.",
                stacklevel=1,
            )
            self._restart(lost)

    def _is_current(self, index: int, outcome: Outcome | None) -> bool:
        if outcome is None:
            return False
        obs, mask, *_ = self.envs.stack([index], [outcome])
        same_mask = mask is None or self._mask is None or np.array_equal(mask[0], self._mask[index])
        return same_mask and all(np.array_equal(obs[name][0], leaf[index]) for name, leaf in self._obs.items())

    def _reset(self, indices: list[int]) -> Steps:
        return self.envs.reset(indices, self.seeds.integers(2**31, size=len(indices)).tolist())

    def _restart(self, indices: list[int]) -> None:
        first = self._reset(indices)
        begin_episodes(self._obs, self._mask, self._state or {}, indices, first)
        self._newest[indices] = self.storage.append(self._rows(first.obs, first.mask))

    def _rows(self, obs: Columns, mask: np.ndarray | None) -> Columns:
        stacked = self.envs.frame_stack > 1
        rows = {OBS + name: leaf[:, -1] if stacked else leaf for name, leaf in obs.items()}
        if mask is not None:
            rows["mask"] = mask
        return rows
