"""How large a task's rewards and returns are, from which an agent takes its reward scale.

Two things limit a value. No return exceeds what one reward comes to if it is paid for ever, or once if it ends the
episode. That is exact for a steady reward, and far too much for a rare one. So the size is also at most `HEADROOM`
times the largest discounted sum that has been met, which leaves room for a better policy than the one that played.

Sizes are `[2, ...]`: that of the rewards, and that of the returns, in the environment's units.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_rl.backend.arrays import Array, Arrays, moved
from lit_rl.backend.transfers import download
from lit_rl.data.replay.storage import Storage
from lit_rl.envs.base import Step
from lit_rl.types.batches import Batch, Fields, Trajectory, Transition

HEADROOM = 3.0
MAX_DISCOUNT = 1 - 1e-6  # keeps a reward that is paid for ever finite


class ReturnSizes:
    """Follows the rewards of R rows of players, step by step.

    Values are bootstrapped through a time limit, so a discounted sum goes on through it too.
    """

    def __init__(self, rows: int, arrays: Arrays, gamma: float) -> None:
        self._arrays = arrays
        self._gamma = min(gamma, MAX_DISCOUNT)
        self._stops_at_time_limits = gamma == 1
        self._sums = arrays.zeros(rows, np.float64)  # already discounted for the next step
        self._largest_sums = arrays.zeros(rows, np.float64)
        self._largest_rewards = arrays.zeros(rows, np.float64)
        self._bounds = arrays.zeros(rows, np.float64)

    def add(self, step: Step) -> None:
        xp = self._arrays
        reward = step.reward if step.void is None else step.reward * ~step.void
        if step.turns is not None:  # any seat may be paid for a move
            reward = abs(step.turns.rewards).max(1)
        stops = step.terminated
        if self._stops_at_time_limits and step.ended is not None:
            stops = stops | step.ended
        discount = self._gamma * xp.cast(~stops, np.float64)
        sums = self._sums + reward
        self._largest_sums = xp.maximum(self._largest_sums, abs(sums))
        size = abs(reward)
        self._largest_rewards = xp.maximum(self._largest_rewards, size)
        self._bounds = xp.maximum(self._bounds, size / (1 - discount))
        self._sums = sums * discount

    def sizes(self) -> Array:
        """`[2, R]`."""
        returns = self._arrays.minimum(self._bounds, HEADROOM * self._largest_sums)
        return self._arrays.concatenate([self._largest_rewards, returns]).reshape(2, -1)

    def state_dict(self) -> dict[str, Any]:
        return download({"sums": self._sums, "largest": (self._largest_sums, self._largest_rewards, self._bounds)})

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        saved = moved(saved, self._arrays)
        self._sums = saved["sums"]
        self._largest_sums, self._largest_rewards, self._bounds = saved["largest"]


def size_of_episodes(rewards: np.ndarray, stops: np.ndarray, gamma: float) -> np.ndarray:
    """What `ReturnSizes` finds, `[2, P]`, for all steps `[T, P]` at once. A sum begins anew after each that `stops`."""
    discount = min(gamma, MAX_DISCOUNT) * ~stops
    bounds = np.abs(rewards) / (1 - discount)
    sums = rewards.astype(np.float64)
    carried = np.roll(discount, 1, 0)  # the weight, in each sum, of the one that is `reach` steps before it
    reach = 1
    while reach < len(sums):
        sums[reach:] += carried[reach:] * sums[:-reach]
        carried[reach:] *= carried[:-reach].copy()
        reach *= 2
    returns = np.minimum(bounds.max(0), HEADROOM * np.abs(sums).max(0))
    return np.stack([np.abs(rewards).max(0), returns])


def size_of_rollout(fields: Fields, gamma: float) -> np.ndarray:
    """`[2, P]`, for whole episodes `[B, T, P]`, after which nothing is bootstrapped."""
    players = fields["reward"].shape[-1]
    rewards = fields["reward"] * fields["valid"]
    stops = fields["ended"] | fields["terminated"]
    return size_of_episodes(rewards.reshape(-1, players), stops.reshape(-1, players), gamma)


def size_of_recorded(storage: Storage, gamma: float) -> np.ndarray:
    """`[2, 1]`, for a data set, whose rows lie in order."""
    names = ("reward", "terminated", "back")
    rewards, terminated, back = download(tuple(storage.columns[name][: int(storage.written)] for name in names))
    stops = terminated | (np.roll(back, -1) == 0) if gamma == 1 else terminated
    is_step = back > 0
    return size_of_episodes(rewards[is_step, None], stops[is_step, None], gamma)


def size_of_relabelled(batch: Batch) -> Tensor:
    """`[2, 1]`, the bounds for a batch with new goals, whose rewards no episode need have earned."""
    assert isinstance(batch, Transition | Trajectory)
    reward = batch.n_step_reward if isinstance(batch, Trajectory) else batch.reward
    discount = batch.discount * (batch.discount < MAX_DISCOUNT)
    return torch.stack([reward.abs().max(), (reward.abs() / (1 - discount)).max()]).unsqueeze(1)
