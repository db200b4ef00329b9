"""The spaces of a data set that comes without an environment."""

import dataclasses
import itertools
import warnings
from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np
from gymnasium import spaces as gym_spaces

from lit_rl.core.errors import DatasetError
from lit_rl.data.datasets.blocks import blocks_of
from lit_rl.data.datasets.tables import Source
from lit_rl.spaces import Spaces
from lit_rl.spaces.observations import MASK_KEY, picked


def infer_spaces(source: Source, observation_keys: Sequence[str] | None) -> Spaces:
    """Those that it states. Otherwise whole actions are discrete, and others lie in the Box that they span."""
    blocks = blocks_of(source)
    if (first := next(blocks, None)) is None:
        raise DatasetError("The data set has no step to learn from.")
    obs, masks = first.fields["observations"], first.fields.get("action_masks")
    masked = masks is not None or (isinstance(obs, dict) and MASK_KEY in obs)
    if source.spaces is not None:
        return dataclasses.replace(
            source.spaces, observation_space=picked(source.spaces.observation_space, observation_keys), masked=masked
        )
    if not isinstance(first.fields["actions"], np.ndarray):
        raise DatasetError("Nested actions need an environment, which tells their space. Set data.env.")
    lows, highs, whole, indices = [], [], True, [0]
    for block in itertools.chain([first], blocks):
        actions = block.column("actions", block.fields["actions"], first.fields["actions"].shape[1:])
        actions = actions.reshape(len(actions), -1).astype(np.float64)
        lows.append(actions.min(0))
        highs.append(actions.max(0))
        whole &= bool((actions % 1 == 0).all())
        for seen in filter(_is_index, map(block.fields.get, ("observations", "next_observations"))):
            indices += [int(seen.min()), int(seen.max())]
    low, high = np.min(lows, 0), np.max(highs, 0)
    action_space: Any = gym_spaces.Box(low.astype(np.float32), high.astype(np.float32))
    if whole and first.fields["actions"].dtype.kind == "f":
        warnings.warn(
            "All actions are whole numbers, so they are taken as discrete. If not, set data.env.", stacklevel=1
        )
    if whole:
        start = np.minimum(low, 0).astype(np.int64)
        counts = high.astype(np.int64) + 1 - start
        masks = obs[MASK_KEY] if masked and masks is None else masks
        action_space = gym_spaces.MultiDiscrete(counts, start=start)
        if len(counts) == 1:
            action_space = gym_spaces.Discrete(counts[0] if masks is None else masks[0].size, start=start[0])
    states = gym_spaces.Discrete(max(indices) - min(indices) + 1, start=min(indices))
    return Spaces(picked(states if _is_index(obs) else _open_space(obs), observation_keys), action_space, masked)


def _is_index(obs: Any) -> TypeGuard[np.ndarray]:
    return isinstance(obs, np.ndarray) and obs.dtype.kind in "iu" and obs.shape[1:] in ((), (1,))


def _open_space(obs: Any) -> Any:
    if isinstance(obs, dict):
        return gym_spaces.Dict({key: _open_space(value) for key, value in obs.items()})
    if isinstance(obs, tuple):
        return gym_spaces.Tuple(map(_open_space, obs))
    shape = obs.shape[1:] or (1,)
    return gym_spaces.Box(0, 255, shape, np.uint8) if obs.dtype == np.uint8 else gym_spaces.Box(-np.inf, np.inf, shape)
