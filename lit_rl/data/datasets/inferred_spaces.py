"""The spaces of a data set that comes without an environment."""

import dataclasses
import itertools
import warnings
from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np
from gymnasium import spaces as gym_spaces

from lit_rl.data.datasets.blocks import Block, marked_blocks
from lit_rl.data.datasets.lazy import row_size
from lit_rl.data.datasets.tables import OpenDataset
from lit_rl.errors import DatasetError
from lit_rl.spaces import TASK, Spaces
from lit_rl.spaces.observations import MASK_KEY, picked


def infer_spaces(source: OpenDataset, observation_keys: Sequence[str] | None, tasks: Sequence[str] = ()) -> Spaces:
    """The spaces that a data set states, or else those that its arrays suggest.

    Actions that are all whole numbers are discrete, and others lie in the Box that they span.
    """
    blocks = marked_blocks(source)
    first = next(blocks, None)
    if first is None:
        raise DatasetError("The data set has no step to learn from.")
    obs = first.fields["observations"]
    actions = first.fields["actions"]
    masks = first.fields.get("action_masks")
    if masks is None and isinstance(obs, dict):
        masks = obs.get(MASK_KEY)
    observation_space = source.observation_space
    action_space = source.action_space
    if action_space is None and not isinstance(actions, np.ndarray):
        raise DatasetError("Nested actions need an environment, which tells their space. Set data.env.")

    action_ranges = []
    indices = [0]
    if observation_space is None or action_space is None:
        for block in itertools.chain([first], blocks):
            if action_space is None:
                action_ranges.append(_action_range(block, actions.shape[1:]))
            for field in ("observations", "next_observations"):
                seen = block.fields.get(field)
                if _is_index(seen):
                    indices += [int(seen.min()), int(seen.max())]

    if action_space is None:
        action_space = _action_space(action_ranges, actions.dtype, masks)
    if observation_space is None and _is_index(obs):
        observation_space = gym_spaces.Discrete(max(indices) - min(indices) + 1, start=min(indices))
    if observation_space is None:
        observation_space = _open_space(obs)
        if tasks and isinstance(obs, dict) and _is_index(obs.get(TASK)):
            observation_space[TASK] = gym_spaces.Discrete(len(tasks))
    return Spaces(picked(observation_space, observation_keys), action_space, masked=masks is not None)


def joined_spaces(first: Spaces, other: Spaces) -> Spaces | None:
    """Spaces that hold the steps of two data sets, or None if those differ in more than their ranges."""
    observation_space = _spanning(first.observation_space, other.observation_space)
    if observation_space is None and _are_alike_once_resized(first, other):
        observation_space = max(first.observation_space, other.observation_space, key=gym_spaces.flatdim)
    action_space = _spanning(first.action_space, other.action_space)
    if observation_space is None or action_space is None or first.masked != other.masked:
        return None
    return dataclasses.replace(first, observation_space=observation_space, action_space=action_space)


def _are_alike_once_resized(first: Spaces, other: Spaces) -> bool:
    return bool(first.seen.space == other.seen.space and first.framing.crop is None)


def _spanning(first: Any, other: Any) -> Any:
    if first == other:
        return first
    if isinstance(first, gym_spaces.Dict) and isinstance(other, gym_spaces.Dict) and first.keys() == other.keys():
        entries = [(key, _spanning(first[key], other[key])) for key in first]
        return None if any(entry is None for _, entry in entries) else gym_spaces.Dict(entries)
    if type(first) is not type(other) or first.shape != other.shape or first.dtype != other.dtype:
        return None
    if isinstance(first, gym_spaces.Box):
        return gym_spaces.Box(np.minimum(first.low, other.low), np.maximum(first.high, other.high), dtype=first.dtype)
    if isinstance(first, gym_spaces.Discrete):
        start = min(first.start, other.start)
        return gym_spaces.Discrete(max(first.start + first.n, other.start + other.n) - start, start=start)
    if isinstance(first, gym_spaces.MultiDiscrete):
        starts = np.minimum(first.start, other.start)
        ends = np.maximum(first.start + first.nvec, other.start + other.nvec)
        return gym_spaces.MultiDiscrete(ends - starts, start=starts)
    return None


def _action_range(block: Block, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, bool]:
    """A block's lowest and highest action, and whether all of its actions are whole."""
    taken = block.column("actions", block.fields["actions"], shape)
    taken = taken.reshape(len(taken), -1).astype(np.float64)
    return taken.min(0), taken.max(0), bool((taken % 1 == 0).all())


def _action_space(ranges: list[tuple[np.ndarray, np.ndarray, bool]], dtype: np.dtype, masks: Any) -> Any:
    """The space that spans the `_action_range` of every block."""
    lows, highs, whole = zip(*ranges, strict=True)
    low = np.min(lows, 0)
    high = np.max(highs, 0)
    if not all(whole):
        return gym_spaces.Box(low.astype(np.float32), high.astype(np.float32))
    if dtype.kind == "f":
        warnings.warn(
            "All actions are whole numbers, so they are taken as discrete. If not, set data.env.", stacklevel=1
        )
    start = np.minimum(low, 0).astype(np.int64)
    counts = high.astype(np.int64) + 1 - start
    if len(counts) > 1:
        return gym_spaces.MultiDiscrete(counts, start=start)
    if masks is not None:  # they also count the actions that were never taken
        return gym_spaces.Discrete(row_size(masks), start=start[0])
    return gym_spaces.Discrete(counts[0], start=start[0])


def _is_index(obs: Any) -> TypeGuard[np.ndarray]:
    return isinstance(obs, np.ndarray) and obs.dtype.kind in "iu" and obs.shape[1:] in ((), (1,))


def _open_space(obs: Any) -> Any:
    if isinstance(obs, dict):
        return gym_spaces.Dict({key: _open_space(value) for key, value in obs.items()})
    if isinstance(obs, tuple):
        return gym_spaces.Tuple(map(_open_space, obs))
    shape = obs.shape[1:] or (1,)
    if obs.dtype == np.uint8:
        return gym_spaces.Box(0, 255, shape, np.uint8)
    return gym_spaces.Box(-np.inf, np.inf, shape)
