"""Greedy actions from tensors to tensors, in the terms of the environment's spaces."""

import math
from collections.abc import Mapping, Sequence
from typing import cast

import gymnasium as gym
import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from lit_rl.errors import ConfigError
from lit_rl.policies.actor import Actor, TensorState
from lit_rl.policies.queries import NO_MASKS
from lit_rl.spaces import Spaces
from lit_rl.spaces.description import AnySpace, follow, nested, walk
from lit_rl.spaces.observations import MASK_KEY
from lit_rl.spaces.values import choices_of
from lit_rl.types.protocols import LAST_REWARD

Tensors = Tensor | Mapping[str, "Tensors"] | Sequence["Tensors"]
"""A value of a space with tensors for its leaves."""


def greedy_actions(actor: Actor, obs: Tensors, mask: Tensor | None, state: TensorState | None) -> Tensors:
    """What calling an agent or a policy returns. A given `state` is updated in place."""
    spaces = actor.of_one_group().spaces
    leaves, batched = _read_leaves(spaces, obs)
    rows = len(next(iter(leaves.values())))
    mask = _read_mask(spaces, obs, mask, rows)
    initial = {name: torch.from_numpy(zeros).to(actor.device) for name, zeros in actor.initial_state(rows).items()}
    if state and LAST_REWARD in initial and (LAST_REWARD not in state or state[LAST_REWARD].isnan().any()):
        raise ConfigError(
            f'This agent was trained to see its last reward, so set state["{LAST_REWARD}"] to a tensor [B, 1] before '
            "each call but an episode's first."
        )

    with torch.no_grad():
        sampled = actor.advance(spaces.observations.pack(leaves), mask, initial | (state or {}), exploring=False)
    if state is not None:
        state.update(sampled.state)
        if LAST_REWARD in initial:
            state[LAST_REWARD] = torch.full_like(initial[LAST_REWARD], math.nan)  # the caller has yet to set it
    parts = action_leaves(sampled.actions, spaces.action_space)
    if not batched:
        parts = [part[0] for part in parts]
    chosen: Tensors = nested(spaces.action_space, iter(parts))
    return chosen


def action_leaves(actions: Tensor, space: AnySpace) -> list[Tensor]:
    """Flat actions `[B, D]` as one tensor `[B, ...]` for each leaf of the space, in its dtype and bounds."""
    leaves = [leaf for _, leaf in walk(space)]
    parts = torch.split(actions, [math.prod(leaf.shape) for leaf in leaves], -1)
    decoded = []
    for part, leaf in zip(parts, leaves, strict=True):
        values = part.reshape(-1, *leaf.shape)
        if isinstance(leaf, gym.spaces.Box):
            values = _within_bounds(values, leaf)
        else:
            values = values + torch.tensor(choices_of(leaf)[0], device=part.device)
        decoded.append(values.to(torch.from_numpy(np.zeros(0, leaf.dtype)).dtype))
    return decoded


def _within_bounds(values: Tensor, box: gym.spaces.Box) -> Tensor:
    """Clip values to a Box, and round them if it is of integers."""
    dtype: DTypeLike = box.dtype
    if not np.issubdtype(dtype, np.floating):
        # Integers are clipped as floats: ONNX Runtime has no minimum of small ones, and a cast would wrap around.
        dtype = np.float64 if values.is_cpu else np.float32
        values = values.round()
    low = torch.tensor(box.low.astype(dtype), device=values.device)
    high = torch.tensor(box.high.astype(dtype), device=values.device)
    return torch.minimum(torch.maximum(values.to(low.dtype), low), high)


def _read_leaves(spaces: Spaces, obs: Tensors) -> tuple[dict[str, Tensor], bool]:
    """The leaves of an observation with a batch axis, and whether the caller gave one."""
    layout = spaces.observations
    leaves = {name: _leaf(obs, name, path) for name, path in zip(layout.leaves, layout.paths, strict=True)}
    batched = any(leaves[name].shape != leaf.shape for name, leaf in layout.leaves.items())
    if not batched:
        return {name: tensor.unsqueeze(0) for name, tensor in leaves.items()}, False
    for name, leaf in layout.leaves.items():
        if leaves[name].shape[1:] != leaf.shape:
            raise ConfigError(
                f"The observation {name} has shape {tuple(leaves[name].shape)}; expected {leaf.shape}, "
                "or that with a leading batch axis."
            )
    return leaves, True


def _read_mask(spaces: Spaces, obs: Tensors, mask: Tensor | None, rows: int) -> Tensor | None:
    """The flat mask `[B, choices]`, from the caller or from the observation."""
    if mask is None and spaces.observations.holds_mask and isinstance(obs, Mapping) and MASK_KEY in obs:
        choices = spaces.actions.mask_size - spaces.can_pass
        mask = cast(Tensor, obs[MASK_KEY]).reshape(rows, -1, choices)[:, -1]  # under frame stacking, the newest
    if mask is None:
        if spaces.masked:
            raise ConfigError(NO_MASKS)
        return None
    mask = mask.bool().reshape(rows, -1)
    if spaces.can_pass and mask.shape[1] < spaces.actions.mask_size:
        mask = torch.cat([mask, ~mask.any(1, keepdim=True)], 1)
    return mask


def _leaf(obs: Tensors, name: str, path: tuple[str | int, ...]) -> Tensor:
    """One leaf of an observation. Batches name it by its dotted path, and environments nest it."""
    try:
        leaf = obs[name] if path and isinstance(obs, Mapping) and name in obs else follow(obs, path)
    except (LookupError, TypeError) as error:
        raise ConfigError(f"The observation has no leaf {name}.") from error
    if not isinstance(leaf, Tensor):
        raise ConfigError(f"Calling an agent needs tensors, not a {type(leaf).__name__}. For arrays, use predict.")
    return leaf
