"""Many environments as arrays, checked as they arrive."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from lit_rl.envs.hosts import LocalHost, WorkerHost
from lit_rl.envs.slot import Episode, Outcome
from lit_rl.errors import EnvError
from lit_rl.protocols import Leaves
from lit_rl.spaces import Spaces
from lit_rl.spaces.observations import is_usable

HOSTS: dict[str, type[LocalHost | WorkerHost]] = {"sync": LocalHost, "async": WorkerHost}


class Steps(NamedTuple):
    """What R environments showed after a reset or a step. The arrays are the caller's to keep."""

    obs: Leaves  # [R, ...]; at the end of an episode, its true last observation
    mask: np.ndarray | None  # [R, mask_size]
    reward: Sequence[float]
    terminated: Sequence[bool]
    episodes: Sequence[Episode | None]


class VectorEnv:
    """Environments that are reset only on request, each time with a seed of the caller's choice.

    Nothing resets by itself, so there is no step that is not a transition.
    """

    def __init__(self, make: Callable[[], gym.Env], count: int, name: str, vectorization: str = "sync") -> None:
        self.count, self.name = count, name
        self._host = HOSTS[vectorization](make, count, name)
        observation_space, action_space, self.frame_stack = self.call("describe", [0])[0]
        self.spaces = Spaces(observation_space, action_space)
        self._masks_known = False

    def reset(self, indices: Sequence[int], seeds: Sequence[int]) -> Steps:
        """Start new episodes. The first call settles `spaces.masked`."""
        outcomes = self._host.call("reset", zip(indices, seeds, strict=True))
        if not self._masks_known:
            masked, self._masks_known = outcomes[0].mask is not None, True
            self.spaces = Spaces(self.spaces.observation_space, self.spaces.action_space, masked)
        return self.stack(indices, outcomes)

    def step(self, indices: Sequence[int], actions: np.ndarray) -> Steps:
        """Take flat actions `[R, D]` in the environments `indices`."""
        return self.stack(indices, self._host.call("step", zip(indices, actions.tolist(), strict=True)))

    def call(self, method: str, indices: Sequence[int], arguments: Sequence[Any] | None = None) -> list[Any]:
        """Call a method of `EnvSlot` on some of the environments."""
        return self._host.call(method, zip(indices, arguments or [None] * len(indices), strict=True))

    def close(self) -> None:
        self._host.close()

    def stack(self, indices: Sequence[int], outcomes: list[Outcome]) -> Steps:
        leaves, masks, rewards, terminated, episodes = zip(*outcomes, strict=True)
        obs = {}
        for position, (name, space) in enumerate(self.spaces.observations.leaves.items()):
            values = [row[position] for row in leaves]
            try:
                obs[name] = array = np.array(values, dtype=space.dtype)
                fits = array.shape[1:] == space.shape and is_usable(array, space)
            except (ValueError, TypeError, OverflowError):
                fits = False
            if not fits:
                raise self._bad_observation(indices, name, space, values)
        if not math.isfinite(sum(rewards)):
            row = int(np.isfinite(rewards).argmin())
            raise self._error(indices[row], f"the reward {rewards[row]}")
        mask = self._stack_masks(indices, masks, terminated, episodes) if self.spaces.masked else None
        if mask is None and masks[0] is not None:
            raise self._error(indices[0], "an action mask, though its first reset gave none")
        return Steps(obs, mask, rewards, terminated, episodes)

    def _stack_masks(
        self,
        indices: Sequence[int],
        masks: Sequence[Any],
        terminated: Sequence[bool],
        episodes: Sequence[Any],
    ) -> np.ndarray:
        actions = self.spaces.actions
        stacked = np.zeros((len(masks), actions.mask_size), dtype=bool)
        for row, mask in enumerate(masks):
            if mask is None and episodes[row] is None:
                raise self._error(indices[row], "no action mask, though its first reset gave one")
            stacked[row] = True if mask is None else mask
        for row in np.flatnonzero(~actions.has_legal_action(stacked)).tolist():
            if episodes[row] is None:
                raise self._error(indices[row], "a mask with no legal action, though the episode goes on")
            if not terminated[row]:
                stacked[row] = True  # a time limit's last state is still bootstrapped from
        return stacked

    def _bad_observation(self, indices: Sequence[int], name: str, space: Any, values: list[Any]) -> EnvError:
        what = f"observation {name}".strip()
        for index, value in zip(indices, values, strict=True):
            array = np.asarray(value)
            if array.shape != space.shape or array.dtype.kind not in "biuf":
                return self._error(index, f"an {what} of shape {array.shape}, {array.dtype}, for {space}")
            if not np.isfinite(array).all():
                return self._error(index, f"NaN or infinity in the {what}")
            if not space.contains(value):
                return self._error(index, f"the {what} {value}, which is outside {space}")
        return self._error(indices[0], f"an {what} that does not fit {space}")

    def _error(self, index: int, what: str) -> EnvError:
        step = self.call("unfinished_episode", [index])[0].length
        return EnvError(f"{self.name} (copy {index}) returned {what}, at step {step} of an episode.")
