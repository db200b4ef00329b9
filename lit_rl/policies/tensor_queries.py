"""Greedy actions from tensors to tensors, in the terms of the environment's spaces."""

import math
from collections.abc import Mapping, Sequence
from typing import cast

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from lit_rl.errors import ConfigError
from lit_rl.policies.actor import Actor, TensorState
from lit_rl.policies.queries import NO_MASKS
from lit_rl.spaces.description import AnySpace, follow, nested, walk
from lit_rl.spaces.observations import MASK_KEY
from lit_rl.spaces.values import choices_of
from lit_rl.types.protocols import LAST_REWARD

Tensors = Tensor | Mapping[str, "Tensors"] | Sequence["Tensors"]
"""A value of a space with tensors for its leaves."""


def greedy_actions(actor: Actor, obs: Tensors, mask: Tensor | None, state: TensorState | None) -> Tensors:
    spaces, layout = actor.of_one_group().spaces, actor.spaces.observations
    leaves = {name: _leaf(obs, name, path) for name, path in zip(layout.leaves, layout.paths, strict=True)}
    batched = any(leaves[name].shape != leaf.shape for name, leaf in layout.leaves.items())
    for name, leaf in layout.leaves.items():
        if leaves[name].shape[batched:] != leaf.shape:
            raise ConfigError(
                f"The observation {name} has shape {tuple(leaves[name].shape)}; expected {leaf.shape}, "
                "or that with a leading batch axis."
            )
    leaves = {name: tensor if batched else tensor.unsqueeze(0) for name, tensor in leaves.items()}
    rows = len(next(iter(leaves.values())))
    if mask is None and layout.holds_mask and isinstance(obs, Mapping) and MASK_KEY in obs:
        own = spaces.actions.mask_size - spaces.can_pass
        mask = cast(Tensor, obs[MASK_KEY]).reshape(rows, -1, own)[:, -1]  # under frame stacking, the newest
    if mask is not None:
        mask = mask.bool().reshape(rows, -1)
        if spaces.can_pass and mask.shape[1] < spaces.actions.mask_size:
            mask = torch.cat([mask, ~mask.any(1, keepdim=True)], 1)
    elif spaces.masked:
        raise ConfigError(NO_MASKS)
    initial = {name: torch.from_numpy(zeros).to(actor.device) for name, zeros in actor.initial_state(rows).items()}
    if state and LAST_REWARD in initial and (LAST_REWARD not in state or state[LAST_REWARD].isnan().any()):
        raise ConfigError(
            f'This agent was trained to see its last reward, so set state["{LAST_REWARD}"] to a tensor [B, 1] before '
            "each call but an episode's first."
        )
    with torch.no_grad():
        actions, after, *_ = actor.advance(layout.pack(leaves), mask, {**initial, **(state or {})}, exploring=False)
    if state is not None:
        state.update(after)
        if LAST_REWARD in initial:
            state[LAST_REWARD] = torch.full_like(initial[LAST_REWARD], math.nan)  # the caller has yet to set it
    parts = action_leaves(actions, spaces.action_space)
    chosen: Tensors = nested(spaces.action_space, iter(parts if batched else [part[0] for part in parts]))
    return chosen


def action_leaves(actions: Tensor, space: AnySpace) -> list[Tensor]:
    """Flat actions `[B, D]` as one tensor `[B, ...]` for each leaf of the space, in its dtype and bounds."""
    leaves = [leaf for _, leaf in walk(space)]
    parts = torch.split(actions, [math.prod(leaf.shape) for leaf in leaves], -1)
    decoded = []
    for part, leaf in zip(parts, leaves, strict=True):
        values, dtype = part.reshape(-1, *leaf.shape), torch.from_numpy(np.zeros(0, leaf.dtype)).dtype
        if isinstance(leaf, gym.spaces.Box):
            # ONNX Runtime has no minimum of small integers, and a cast before it would wrap around.
            wide = leaf.dtype if dtype.is_floating_point else np.float64 if part.is_cpu else np.float32
            low, high = (torch.tensor(bound.astype(wide), device=part.device) for bound in (leaf.low, leaf.high))
            values = (values if dtype.is_floating_point else values.round()).to(low.dtype)
            decoded.append(torch.minimum(torch.maximum(values, low), high).to(dtype))
        else:
            decoded.append((values + torch.tensor(choices_of(leaf)[0], device=part.device)).to(dtype))
    return decoded


def _leaf(obs: Tensors, name: str, path: tuple[str | int, ...]) -> Tensor:
    """Batches name a leaf by its dotted path, and environments nest it."""
    try:
        leaf = obs[name] if path and isinstance(obs, Mapping) and name in obs else follow(obs, path)
    except (LookupError, TypeError) as error:
        raise ConfigError(f"The observation has no leaf {name}.") from error
    if not isinstance(leaf, Tensor):
        raise ConfigError(f"Calling an agent needs tensors, not a {type(leaf).__name__}. For arrays, use predict.")
    return leaf
