"""Finds the steps in which a demonstrator pauses.

Where a person stops to think, staying is the commonest action, and a policy that takes the commonest never leaves.
An idle step ends where it began, so the episode without it is still one that could have happened. An arm
also takes some steps to come to rest, which teach staying just as well. Leaving those out makes a small jump, so
they count as idle only for an agent that imitates.

A step is named by the row that it leads to.
"""

from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces as gym_spaces

from lit_rl.data.replay.storage import Storage
from lit_rl.spaces.images import height_axis, is_image, resized

# In half the range of the actions.
NEAR_ZERO = 0.05
UNCHANGED = 0.01
# In brisk steps, which are those at this quantile of all.
BRISK = 0.9
STILL = 0.2
MOVED = 0.5
FARTHEST_COAST = 5
# A share of the range of the rewards, and of a camera's values.
BETTER_PAID = 0.1
VISIBLE_CHANGE = 0.1

NOISE_CORRELATION = -0.25  # between one change and the next: a sensor's jitter has −0.5, and a motion at least 0
SWITCH_HELD_SHARE = 0.8  # a dimension that is unchanged in so many steps is a switch, such as a gripper
SWITCH_STEPS = 5  # how long its effect may take to begin
NUMBERS_AT_A_TIME = 2**19  # of the observations, which also limits the sample that statistics are taken from
FEWEST_ROWS = 200
THUMBNAIL = (16, 16)


class Idleness(NamedTuple):
    """Two flags for each row of a data set."""

    idle: np.ndarray  # the action rests, and nothing changes
    pauses: np.ndarray  # of those, the ones that serve no purpose


def find_idle_steps(storage: Storage, *, with_coasting: bool) -> Idleness:
    """For a storage on the host whose episodes lie one after another."""
    count = storage.written
    idle = np.zeros(count, bool)
    if storage.spaces.actions.discrete:
        return Idleness(idle, idle)
    steps = _Steps(storage)
    if not steps.shows_motion:
        return Idleness(idle, idle)
    stops = np.zeros(count, bool)
    for first in range(0, count, steps.rows_at_a_time):
        rows = first + np.flatnonzero(steps.is_step[first : first + steps.rows_at_a_time])
        stops[rows] = steps.action_stops(rows)
        rows = rows[steps.action_rests(rows)]
        rows = rows[steps.distance(rows - 1, rows) <= STILL]
        idle[rows] = [not steps.looks_different(row - 1, row) for row in rows]

    pauses = np.zeros(count, bool)
    waits = np.zeros(count, bool)
    for first, end in _runs(idle):
        if steps.moves_slowly(first, end):
            idle[first:end] = False
        elif steps.serves_a_purpose(first, end):
            waits[first:end] = True
        else:
            pauses[steps.without_progress(first, end)] = True
    for first, end in _runs(stops) if with_coasting else ():
        if not waits[first:end].any() and steps.coasts(first, end) and not steps.serves_a_purpose(first, end):
            idle[first:end] = True
            pauses[first:end] = True
    return Idleness(idle, pauses)


def _runs(flags: np.ndarray) -> list[list[int]]:
    """The first row and the end of each stretch that is set."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()


class _Steps:
    """Measures how far the actions and the observations of a data set move."""

    def __init__(self, storage: Storage) -> None:
        count = storage.written
        self._storage = storage
        self._actions = storage.columns["action"]
        self._rewards = storage.columns["reward"][:count]
        self.is_step = np.append(storage.columns["back"][:count] > 0, False)
        self._reward_range = float(np.ptp(self._rewards[self.is_step[:-1]]))
        leaves = storage.spaces.seen.leaves
        self._cameras = {name: leaf for name, leaf in leaves.items() if is_image(leaf)}
        self._vectors = [name for name in leaves if name not in self._cameras and _is_real(leaves[name])]
        self._labels = [name for name in leaves if name not in self._cameras and name not in self._vectors]

        width = sum(int(np.prod(storage.leaves[name].shape[1:])) for name in self._vectors)
        self.rows_at_a_time = max(NUMBERS_AT_A_TIME // (width + self._actions.shape[1]), FEWEST_ROWS)
        sample = np.flatnonzero(self.is_step)
        sample = sample[:: -(-len(sample) // self.rows_at_a_time)]
        self._half_range = self._find_half_range(sample)
        self._scale = self._find_scale(sample)
        self._is_switch = self._find_switches(sample)
        self.shows_motion = bool(self._scale.any() or self._cameras or not self._vectors)

    def moves_slowly(self, first: int, end: int) -> bool:
        """Whether cameras, with no other sensor to go by, show a change over steps that each seem idle."""
        return not self._scale.any() and self.looks_different(first - 1, end - 1)

    def action_stops(self, rows: np.ndarray) -> np.ndarray:
        """Whether all dimensions but the switches are about 0, as when the demonstrator lets go of a joystick."""
        is_zero = abs(self._actions[rows]) <= NEAR_ZERO * self._half_range
        stops: np.ndarray = (is_zero | self._is_switch).all(1) & ~self._is_switch.all()
        return stops

    def coasts(self, first: int, end: int) -> bool:
        """Whether these steps only let an earlier motion die down, and do not wait for a switch to take effect."""
        rows = np.arange(first, end)
        speeds = self.distance(rows - 1, rows)
        if len(rows) < 3 or not self._scale.any() or not np.isfinite(speeds).all():
            return False
        if speeds[-1] > max(speeds[0] / 2, STILL) or (np.diff(speeds) > STILL).any():
            return False
        if self.distance(rows[:1] - 1, rows[-1:])[0] > FARTHEST_COAST:
            return False
        recent = np.arange(max(first - SWITCH_STEPS, 1), end)
        recent = recent[self.is_step[recent] & self.is_step[recent - 1]]
        return not (self._action_change(recent, recent - 1)[:, self._is_switch] > 2 * NEAR_ZERO).any()

    def action_rests(self, rows: np.ndarray) -> np.ndarray:
        """Whether each dimension is about 0, or held as a gripper or a target position is."""
        is_zero = abs(self._actions[rows]) <= NEAR_ZERO * self._half_range
        before = np.where(self.is_step[rows - 1], rows - 1, rows + 1)
        after = np.where(self.is_step[rows + 1], rows + 1, rows - 1)
        rests = np.zeros(len(rows), bool)
        for neighbours in (before, after):
            is_held = self._action_change(rows, neighbours) <= UNCHANGED
            rests |= (is_zero | (is_held & self.is_step[neighbours, None])).all(1)
        if not self._scale.any():  # a camera alone cannot tell a steady motion from none
            rests &= is_zero.mean(1) >= 0.5
        return rests

    def distance(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Between the observations without their cameras, in brisk steps."""
        distance = np.linalg.norm((self._joined(others) - self._joined(rows)) * self._scale, axis=1)
        for name in self._labels:
            column = self._storage.leaves[name]
            differs = column.take(rows, 0) != column.take(others, 0)
            distance[differs.any(tuple(range(1, differs.ndim)))] = np.inf
        return distance

    def looks_different(self, row: int, other: int) -> bool:
        """Whether a patch of any camera's picture has changed."""
        for name, leaf in self._cameras.items():
            frames = torch.from_numpy(self._storage.leaves[name].take(np.array([row, other]), 0))
            first, second = resized(frames, THUMBNAIL, height_axis(leaf.shape)).float()
            if (second - first).abs().max() > VISIBLE_CHANGE * first.abs().max():
                return True
        return False

    def serves_a_purpose(self, first: int, end: int) -> bool:
        """Whether the idle steps before the row `end` finish the episode, are paid for, or wait for something."""
        if not self.is_step[end]:
            return True
        if self._rewards[first:end].max() - self._rewards[end] > BETTER_PAID * self._reward_range:
            return True
        last = np.array([end - 1])
        if (self._action_change(last, last + 1) > 2 * NEAR_ZERO).any():
            return False
        return bool(self.distance(last, last + 1)[0] > MOVED) or self.looks_different(end - 1, end)

    def without_progress(self, first: int, end: int) -> list[int]:
        """The rows of a pause, but for enough of them to keep a slow creep from becoming a jump."""
        rows = []
        kept = first - 1
        for row in range(first, end):
            if self.distance(np.array([kept]), np.array([row]))[0] > MOVED or self.looks_different(kept, row):
                kept = row
            else:
                rows.append(row)
        return rows

    def _action_change(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        change: np.ndarray = abs(self._actions[rows] - self._actions.take(others, 0, mode="clip")) / self._half_range
        return change

    def _joined(self, rows: np.ndarray) -> np.ndarray:
        columns = [self._storage.leaves[name] for name in self._vectors]
        parts = [column.take(rows, 0).reshape(len(rows), int(np.prod(column.shape[1:]))) for column in columns]
        return np.concatenate([np.zeros((len(rows), 0)), *parts], 1)

    def _find_half_range(self, sample: np.ndarray) -> np.ndarray:
        """Of the actions that were taken, as a Box may be far wider."""
        half_range = np.ptp(self._actions[sample], axis=0) / 2
        return np.where(half_range > 0, half_range, 1)

    def _find_switches(self, sample: np.ndarray) -> np.ndarray:
        """The dimensions that are mostly held while others move."""
        rows = sample[self.is_step[sample - 1]]
        is_held = self._action_change(rows, rows - 1) <= UNCHANGED
        is_held = is_held[~is_held.all(1)]
        is_switch: np.ndarray = is_held.sum(0) > SWITCH_HELD_SHARE * len(is_held)
        return is_switch

    def _find_scale(self, sample: np.ndarray) -> np.ndarray:
        """A factor for each entry of the vectors, with which all count alike and a brisk step has the length 1."""
        changes = self._joined(sample) - self._joined(sample - 1)
        power = np.square(changes).mean(0)
        goes_on = self.is_step[sample + 1]
        following = self._joined(sample[goes_on] + 1) - self._joined(sample[goes_on])
        covariance = (changes[goes_on] * following).sum(0) / len(sample)
        moves = covariance > NOISE_CORRELATION * power
        scale = np.divide(1, np.sqrt(power), out=np.zeros_like(power), where=moves & (power > 0))
        brisk = np.quantile(np.linalg.norm(changes * scale, axis=1), BRISK)
        return scale / brisk if brisk else scale


def _is_real(leaf: gym_spaces.Space[object]) -> bool:
    return isinstance(leaf, gym_spaces.Box)
