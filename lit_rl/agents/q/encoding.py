"""A batch of transitions or of sequences as single steps with features, which is all that a Q loss needs."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lit_rl.core.batches import Sequences, Transition, fields_of, map_fields
from lit_rl.core.contracts import LAST_ACTION, LAST_REWARD, STARTED
from lit_rl.networks.recurrence import RecurrentCore

Features = Callable[[bool], Tensor]
"""Gives `[R, F]` from the target networks if asked with True, else from the online ones."""


class EncodedSteps(NamedTuple):
    """R steps. Those of sequences are ordered by time first, so the players of a team stay side by side."""

    features: Features
    next_features: Features
    action: Tensor
    reward: Tensor
    discount: Tensor
    mask: Tensor | None
    next_mask: Tensor | None
    weight: Tensor | None
    demonstrated: Tensor | None
    real: Tensor | None = None  # [T, B] for sequences: False for padding


def of_transitions(batch: Transition, agent: Any) -> EncodedSteps:
    def encoding(raw: Any) -> Features:
        obs = agent.inputs.forward(raw, agent.augmentation)
        if agent.target_encoder is not None:
            return lambda targeted: (agent.target_encoder if targeted else agent.encoder)(obs)
        shared = agent.encoder(obs)
        return lambda targeted: shared

    features = encoding(batch.obs)
    with torch.no_grad():
        next_features = encoding(batch.next_obs)
    given = (batch.action, batch.reward, batch.discount, batch.mask, batch.next_mask, batch.weight, batch.demonstrated)
    return EncodedSteps(features, next_features, *given)


def of_sequences(batch: Sequences, agent: Any) -> EncodedSteps:
    fields = fields_of(batch)
    (size, length), stride = batch.reward.shape, agent.recurrence.needs().stride
    obs = agent.inputs.forward(map_fields(_by_time, fields["obs"]), agent.augmentation)
    past = {
        LAST_ACTION: batch.last_action.transpose(0, 1),
        LAST_REWARD: batch.last_reward.T.unsqueeze(-1),
        STARTED: batch.started.T.unsqueeze(-1),
    }

    def unroll(core: RecurrentCore, encoded: Tensor) -> Tensor:
        inputs, state = core.inputs(encoded.unflatten(0, (-1, size)), past), fields.get("state")
        burn_in = len(inputs) - length - 1
        with torch.no_grad():
            # A burn-in that its episode's start cuts short is a whole number of strides.
            for start, end in itertools.pairwise(sorted({0, *range(burn_in, 0, -stride)})):
                warm, used = core.unroll(inputs[start:end], state)[1], (batch.burn_in >= burn_in - start).view(-1, 1, 1)
                state = {name: torch.where(used, warm[name], state[name] if state else 0.0) for name in warm}
        return core.unroll(inputs[burn_in:], state)[0].flatten(0, 1)

    online = unroll(agent.core, encoded := agent.encoder(obs))
    with torch.no_grad():
        target = unroll(agent.target_core, encoded if agent.target_encoder is None else agent.target_encoder(obs))
    columns = torch.arange(size, device=online.device)
    now, ahead = slice(size * length), (batch.ahead.T * size + columns).flatten()
    real = torch.arange(length, device=online.device).unsqueeze(1) < batch.length
    weight = real if batch.weight is None else real * batch.weight
    mask = None if batch.mask is None else _by_time(batch.mask)
    return EncodedSteps(
        lambda targeted: (target if targeted else online)[now],
        lambda targeted: (target if targeted else online).index_select(0, ahead),
        _by_time(batch.action),
        _by_time(batch.reward),
        _by_time(batch.discount),
        None if mask is None else mask[now],
        None if mask is None else mask[ahead],
        weight.flatten() * (real.numel() / real.sum().clamp(min=1)),
        None if batch.demonstrated is None else batch.demonstrated.repeat(length),
        real,
    )


def sequence_errors(errors: Tensor, real: Tensor, max_share: float) -> Tensor:
    """One error `[B]` for each sequence, from those `[T × B]` of its steps."""
    errors = errors.view(real.shape) * real
    return torch.lerp(errors.sum(0) / real.sum(0).clamp(min=1), errors.amax(0), max_share)


def _by_time(tensor: Tensor) -> Tensor:
    return tensor.transpose(0, 1).flatten(0, 1)
