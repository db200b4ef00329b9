"""Steps the environments with a policy, and hands each arrival to the storage."""

import operator
import warnings
from typing import Any

import numpy as np

from lit_rl.data.storage import OBS, Storage
from lit_rl.envs.episodes import begin_episodes
from lit_rl.envs.slot import Episode, Outcome
from lit_rl.envs.vector import Steps, VectorEnv
from lit_rl.protocols import Exploring, Leaves, Policy, PolicyState

Arrivals = tuple[Leaves, np.ndarray | None, np.ndarray, Any, Any]  # with actions, rewards and terminations
MAX_WAITING_ROWS = 64


class Collector:
    """Every episode gets its own seed, so that its seed and actions are enough to bring it back."""

    storage: Storage

    def __init__(self, envs: VectorEnv, seeds: np.random.Generator) -> None:
        self.envs, self.seeds = envs, seeds
        self.episodes: list[Episode] = []
        self._all = list(range(envs.count))
        self._obs, self._mask, *_ = self._reset(self._all)
        self._state: PolicyState | None = None
        self._newest = [0] * envs.count  # the id of each environment's latest row
        self._waiting: list[Arrivals] = []
        self._back: list[int] = []
        self._final_slots: list[dict[str, Any]] | None = None

    def attach(self, storage: Storage) -> None:
        """Store from here on, with the present observations as the first rows."""
        self.storage = storage
        self._begin(self._all, self._obs, self._mask)
        self.flush()

    def step(self, policy: Policy, exploring: Exploring) -> None:
        """Take one step in every environment. Its rows may wait for the next `flush`."""
        state = policy.initial_state(self.envs.count) if self._state is None else self._state
        actions, self._state = policy.select_actions(self._obs, self._mask, state, exploring)
        self._obs, self._mask, reward, terminated, episodes = self.envs.step(self._all, actions)
        self._waiting.append((self._obs, self._mask, actions, reward, terminated))
        first = self.storage.written + len(self._back)
        ids = list(range(first, first + self.envs.count))
        self._back += map(operator.sub, ids, self._newest)
        self._newest = ids
        if any(episodes):
            self.episodes += filter(None, episodes)
            self._restart([index for index, episode in enumerate(episodes) if episode])
        if len(self._back) >= min(MAX_WAITING_ROWS, self.storage.capacity // 4):
            self.flush()

    def flush(self) -> None:
        """Store the waiting rows. NumPy's cost is per call, so several steps are stored at once."""
        if not self._waiting:
            return
        obs, masks, actions, rewards, terminated = zip(*self._waiting, strict=True)
        join: Any = np.concatenate if len(obs) > 1 else operator.itemgetter(0)
        rows = {"action": join(actions), "reward": sum(rewards, ()), "terminated": sum(terminated, ())}
        for name in obs[0]:
            rows[OBS + name] = join([step[name][:, -1] if self.envs.frame_stack > 1 else step[name] for step in obs])
        self.storage.append({**rows, "back": self._back, "mask": None if masks[0] is None else join(masks)})
        self._waiting, self._back = [], []

    def restart_all(self) -> None:
        self._state = None
        self._restart(self._all)

    def finish(self) -> None:
        """Note where the environments are, so that the run can still be saved once they are closed."""
        self._final_slots = self.envs.call("state_dict", self._all)

    def state_dict(self) -> dict[str, Any]:
        self.flush()
        slots = [dict(slot) for slot in self._final_slots or self.envs.call("state_dict", self._all)]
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
        self._begin(indices, first.obs, first.mask)
        # Copies, as the present arrays may be waiting to be stored.
        self._obs = {name: leaf.copy() for name, leaf in self._obs.items()}
        self._mask = None if self._mask is None else self._mask.copy()
        begin_episodes(self._obs, self._mask, self._state or {}, indices, first)

    def _begin(self, indices: list[int], obs: Leaves, mask: np.ndarray | None) -> None:
        layout, zeros = self.envs.spaces.actions, (0,) * len(indices)
        self._waiting.append((obs, mask, np.zeros((len(indices), layout.dims), layout.dtype), zeros, zeros))
        for index in indices:
            self._newest[index] = self.storage.written + len(self._back)
            self._back.append(0)
