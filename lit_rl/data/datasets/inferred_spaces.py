"""The spaces of a data set that comes without an environment."""

import itertools
import warnings
from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np
from gymnasium import spaces as gym_spaces

from lit_rl.data.datasets.blocks import marked_blocks
from lit_rl.data.datasets.lazy import row_size
from lit_rl.data.datasets.tables import Recorded
from lit_rl.errors import DatasetError
from lit_rl.spaces import Spaces
from lit_rl.spaces.observations import MASK_KEY, picked


def infer_spaces(source: Recorded, observation_keys: Sequence[str] | None) -> Spaces:
    """Those that it states. Otherwise whole actions are discrete, and others lie in the Box that they span."""
    blocks = marked_blocks(source)
    if (first := next(blocks, None)) is None:
        raise DatasetError("The data set has no step to learn from.")
    obs, masks = first.fields["observations"], first.fields.get("action_masks")
    masked = masks is not None or (isinstance(obs, dict) and MASK_KEY in obs)
    if source.observation_space is not None and source.action_space is not None:
        return Spaces(picked(source.observation_space, observation_keys), source.action_space, masked)
    stated, actions, indices = source.action_space, [], [0]
    if stated is None and not isinstance(first.fields["actions"], np.ndarray):
        raise DatasetError("Nested actions need an environment, which tells their space. Set data.env.")
    for block in itertools.chain([first], blocks):
        if stated is None:
            taken = block.column("actions", block.fields["actions"], first.fields["actions"].shape[1:])
            taken = taken.reshape(len(taken), -1).astype(np.float64)
            actions.append((taken.min(0), taken.max(0), bool((taken % 1 == 0).all())))
        for seen in filter(_is_index, map(block.fields.get, ("observations", "next_observations"))):
            indices += [int(seen.min()), int(seen.max())]
    if stated is None:
        stated = _action_space(
            actions, first.fields["actions"].dtype, obs[MASK_KEY] if masked and masks is None else masks
        )
    states = gym_spaces.Discrete(max(indices) - min(indices) + 1, start=min(indices))
    observation_space = source.observation_space
    if observation_space is None:
        observation_space = states if _is_index(obs) else _open_space(obs)
    return Spaces(picked(observation_space, observation_keys), stated, masked)


def _action_space(ranges: list[tuple[np.ndarray, np.ndarray, bool]], dtype: np.dtype, masks: Any) -> Any:
    """From each block's lowest and highest action, and whether all of its actions are whole."""
    lows, highs, whole = zip(*ranges, strict=True)
    low, high = np.min(lows, 0), np.max(highs, 0)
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
    return gym_spaces.Discrete(counts[0] if masks is None else row_size(masks), start=start[0])


def _is_index(obs: Any) -> TypeGuard[np.ndarray]:
    return isinstance(obs, np.ndarray) and obs.dtype.kind in "iu" and obs.shape[1:] in ((), (1,))


def _open_space(obs: Any) -> Any:
    if isinstance(obs, dict):
        return gym_spaces.Dict({key: _open_space(value) for key, value in obs.items()})
    if isinstance(obs, tuple):
        return gym_spaces.Tuple(map(_open_space, obs))
    shape = obs.shape[1:] or (1,)
    return gym_spaces.Box(0, 255, shape, np.uint8) if obs.dtype == np.uint8 else gym_spaces.Box(-np.inf, np.inf, shape)
