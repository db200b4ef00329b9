"""A batch of transitions or of sequences as single steps with features, which is all that a loss needs."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lit_rl.backend.modules import EvaluationMode
from lit_rl.networks.inputs import Inputs
from lit_rl.networks.memory.base import History, Memory
from lit_rl.types.batches import Observation, Remembered, Sequences, Transition, fields_of, from_fields, map_fields
from lit_rl.types.protocols import Loss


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
    critic_obs: Observation | None
    next_critic_obs: Observation | None
    real: Tensor | None = None  # [T, B] for sequences: False for padding


def encode_transitions(batch: Transition, encoders: Encoders) -> EncodedSteps:
    features = features_of(batch.obs, encoders, learning=True)
    with torch.no_grad():
        next_features = features_of(batch.next_obs, encoders, learning=False)
    given = (batch.action, batch.reward, batch.discount, batch.mask, batch.next_mask, batch.weight, batch.demonstrated)
    return EncodedSteps(features, next_features, *given, batch.critic_obs, batch.next_critic_obs)


def encode_sequences(
    batch: Sequences, encoders: Encoders, memory: Memory, target_memory: Memory | None
) -> EncodedSteps:
    size, length = batch.reward.shape
    features = features_of(map_fields(_by_time, fields_of(batch)["obs"]), encoders, learning=True)
    history = History.of(batch)

    def unroll(memory: Memory, encoded: Tensor) -> Tensor:
        return memory.unroll(encoded.unflatten(0, (-1, size)), history, time_first=True).flatten(0, 1)

    online = unroll(memory, features.online())
    with torch.no_grad():
        target = online.detach() if target_memory is None else unroll(target_memory, features.target())
    columns = torch.arange(size, device=online.device)
    now, ahead = slice(size * length), (batch.ahead.T * size + columns).flatten()
    real = torch.arange(length, device=online.device).unsqueeze(1) < batch.length
    weight = real if batch.weight is None else real * batch.weight
    mask = None if batch.mask is None else _by_time(batch.mask)
    hidden = None if batch.critic_obs is None else map_fields(_by_time, fields_of(batch)["critic_obs"])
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
        None if hidden is None else map_fields(lambda leaf: leaf[now], hidden),
        None if hidden is None else map_fields(lambda leaf: leaf[ahead], hidden),
        real,
    )


def loss_of_sequences(
    loss: Callable[[Transition], Loss], batch: Sequences, steps: EncodedSteps, max_error_share: float
) -> Loss:
    """Apply a loss that was written for transitions to all steps of some sequences."""
    assert steps.real is not None
    apart = ("features", "next_features", "real")
    fields: dict[str, object] = {name: value for name, value in steps._asdict().items() if name not in apart}
    for name, (online, target) in (("obs", steps.features), ("next_obs", steps.next_features)):
        fields[name] = Remembered(online=online(), target=target())
    fields["terminated"] = ~_by_time(batch.bootstrap)
    total, errors, stats = loss(from_fields(Transition, {k: v for k, v in fields.items() if v is not None}))
    stats = {
        name: of_first_steps(stat, steps.real) if isinstance(stat, Tensor) else stat for name, stat in stats.items()
    }
    return Loss(total, None if errors is None else sequence_errors(errors, steps.real, max_error_share), stats)


def of_first_steps(stat: Tensor, real: Tensor) -> Tensor:
    """A statistic's entries for the first step of each sequence, if it has an axis for all of `real [T, B]`.

    Only that step is never padding, and a graph's shapes cannot vary.
    """
    rows, count = real.numel(), real.shape[1]
    return stat.narrow(stat.shape.index(rows), 0, count) if rows in stat.shape[:2] else stat


def sequence_errors(errors: Tensor, real: Tensor, max_share: float) -> Tensor:
    """One error `[B]` for each sequence, from those `[T × B]` of its steps."""
    errors = errors.view(real.shape) * real
    return torch.lerp(errors.sum(0) / real.sum(0).clamp(min=1), errors.amax(0), max_share)


def features_of(raw: Observation, encoders: Encoders, *, learning: bool) -> Features:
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
