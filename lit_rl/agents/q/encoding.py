"""A batch of transitions or of sequences as single steps with features, which is all that a Q loss needs."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lit_rl.core.batches import Observation, Sequences, Transition, fields_of, map_fields
from lit_rl.core.modules import EvaluationMode
from lit_rl.networks.inputs import Inputs
from lit_rl.networks.recurrence import RecurrentCore


class Encoders(NamedTuple):
    inputs: Inputs
    online: nn.Module
    target: nn.Module | None  # None where the target networks read the online encoder
    evaluation_mode: EvaluationMode  # for all that goes into a target


class Features(NamedTuple):
    """Each gives `[R, F]`, and does its work only if the target rule asks."""

    online: Callable[[], Tensor]
    target: Callable[[], Tensor]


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


def encode_transitions(batch: Transition, encoders: Encoders) -> EncodedSteps:
    features = _features(batch.obs, encoders, learning=True)
    with torch.no_grad():
        next_features = _features(batch.next_obs, encoders, learning=False)
    given = (batch.action, batch.reward, batch.discount, batch.mask, batch.next_mask, batch.weight, batch.demonstrated)
    return EncodedSteps(features, next_features, *given)


def encode_sequences(
    batch: Sequences, encoders: Encoders, core: RecurrentCore, target_core: RecurrentCore
) -> EncodedSteps:
    size, length = batch.reward.shape
    features = _features(map_fields(_by_time, fields_of(batch)["obs"]), encoders, learning=True)
    online = core.unroll_sequences(features.online(), batch)
    with torch.no_grad():
        target = target_core.unroll_sequences(features.target(), batch)
    columns = torch.arange(size, device=online.device)
    now, ahead = slice(size * length), (batch.ahead.T * size + columns).flatten()
    real = torch.arange(length, device=online.device).unsqueeze(1) < batch.length
    weight = real if batch.weight is None else real * batch.weight
    mask = None if batch.mask is None else _by_time(batch.mask)
    return EncodedSteps(
        Features(lambda: online[now], lambda: target[now]),
        Features(lambda: online.index_select(0, ahead), lambda: target.index_select(0, ahead)),
        _by_time(batch.action),
        _by_time(batch.reward),
        _by_time(batch.discount),
        None if mask is None else mask[now],
        None if mask is None else mask[ahead],
        weight.flatten() * (real.numel() / real.sum().clamp(min=1)),
        None if batch.demonstrated is None else batch.demonstrated.repeat(length),
        real,
    )


def _features(raw: Observation, encoders: Encoders, *, learning: bool) -> Features:
    inputs, online, target, evaluation_mode = encoders
    obs = inputs(raw)

    def evaluated() -> Tensor:
        with evaluation_mode:
            features: Tensor = online(obs)
        return features

    own = (lambda: online(obs)) if learning else evaluated
    if target is not None:
        return Features(own, lambda: target(obs))
    shared = own()
    return Features(lambda: shared, evaluated if learning and evaluation_mode.modules else lambda: shared)


def _by_time(tensor: Tensor) -> Tensor:
    return tensor.transpose(0, 1).flatten(0, 1)
