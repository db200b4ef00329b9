"""Features for a loss: those of raw observations, and replayed sequences as transitions that a memory has read."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lit_rl.backend.modules import EvaluationMode
from lit_rl.networks.inputs import Inputs
from lit_rl.networks.memory.base import Memory, by_time
from lit_rl.types.batches import (
    Fields,
    Observation,
    Remembered,
    Trajectory,
    Transition,
    fields_of,
    from_fields,
    map_fields,
)
from lit_rl.types.protocols import Loss

TRANSITION_FIELDS = frozenset(vars(Transition)["__dataclass_fields__"])


class Encoders(NamedTuple):
    """What turns raw observations into the features of the online and the target networks."""

    inputs: Inputs
    online: nn.Module
    target: nn.Module | None  # None where the target networks read the online encoder
    evaluation_mode: EvaluationMode  # for all that goes into a target


class Features(NamedTuple):
    """The features `[R, F]` of the online and the target networks, each worked out only if it is asked for."""

    online: Callable[[], Tensor]
    target: Callable[[], Tensor]


class EncodedSteps(NamedTuple):
    """The steps of sequences, ordered by time, so that teams stay side by side."""

    transitions: Transition  # their observations are `Remembered`
    real: Tensor  # [T, B × P], False for padding


def encode_sequences(
    batch: Trajectory, encoders: Encoders, memory: Memory, target_memory: Memory | None
) -> EncodedSteps:
    """The steps of replayed sequences, with the features that the memories give for them."""
    fields = fields_of(batch)
    history = memory.history(batch)
    sequences = batch.reward.shape[0] * batch.reward.shape[2]

    def unroll(memory: Memory, encoded: Tensor) -> Tensor:
        return memory.unroll(encoded.unflatten(0, (-1, sequences)), history, time_first=True).flatten(0, 1)

    def of_steps(tensor: Tensor) -> Tensor:
        return by_time(tensor[:, history.context : -1])

    features = features_of(map_fields(by_time, fields["obs"]), encoders, learning=True)
    online = unroll(memory, features.online())
    with torch.no_grad():
        target = online.detach() if target_memory is None else unroll(target_memory, features.target())

    # Among the entries after the context, time first: each step's own, and that whose value it bootstraps from.
    real = of_steps(batch.valid).view(-1, sequences)
    now = slice(real.numel())
    ahead = (of_steps(batch.ahead).view_as(real) * sequences + torch.arange(sequences, device=real.device)).flatten()

    def entries(name: str, rows: slice | Tensor) -> Any:
        return map_fields(lambda tensor: by_time(tensor[:, history.context :])[rows], fields[name])

    steps: Fields = {
        "obs": Remembered(online=online[now], target=target[now]),
        "next_obs": Remembered(online=online.index_select(0, ahead), target=target.index_select(0, ahead)),
        "action": of_steps(batch.action),
        "reward": of_steps(batch.n_step_reward),
        "discount": of_steps(batch.discount),
        "terminated": ~of_steps(batch.bootstrap),
        "weight": of_steps(batch.weight) * (real.numel() / real.sum().clamp(min=1)),
    }
    for name in fields:
        if name not in steps and f"next_{name}" in TRANSITION_FIELDS:  # the mask, and further sets of observations
            steps[name] = entries(name, now)
            steps[f"next_{name}"] = entries(name, ahead)
    for name in ("extras", "emitted", "action_valid"):
        if name in fields:
            steps[name] = map_fields(of_steps, fields[name])
    if batch.demonstrated is not None:
        steps["demonstrated"] = batch.demonstrated.flatten().repeat(len(real))
    return EncodedSteps(from_fields(Transition, steps), real)


def loss_of_sequences(loss: Callable[[Transition], Loss], steps: EncodedSteps, max_error_share: float) -> Loss:
    """Apply a loss that was written for transitions to all steps of some sequences."""
    transitions, real = steps
    total, errors, stats = loss(transitions)
    if errors is not None and errors.numel() < real.numel():  # a loss that mixes a team's values gives one error a team
        real = real.view(len(real), errors.numel() // len(real), -1).any(-1)
    stats = {name: of_first_steps(stat, real) if isinstance(stat, Tensor) else stat for name, stat in stats.items()}
    return Loss(total, None if errors is None else sequence_errors(errors, real, max_error_share), stats)


def of_first_steps(stat: Tensor, real: Tensor) -> Tensor:
    """A statistic's entries for the first step of each sequence, if it has an axis for all of `real [T, B]`.

    Only that step is never padding, and a graph's shapes cannot vary.
    """
    rows = real.numel()
    if rows not in stat.shape[:2]:
        return stat
    return stat.narrow(stat.shape.index(rows), 0, real.shape[1])


def sequence_errors(errors: Tensor, real: Tensor, max_share: float) -> Tensor:
    """One error `[B]` for each sequence, from those `[T × B]` of its steps."""
    errors = errors.view(real.shape) * real
    return torch.lerp(errors.sum(0) / real.sum(0).clamp(min=1), errors.amax(0), max_share)


def features_of(raw: Observation, encoders: Encoders, *, learning: bool) -> Features:
    """The encoders' features for raw observations. Unless it is `learning`, the online one runs in evaluation mode."""
    if type(raw) is Remembered:
        return Features(lambda: raw["online"], lambda: raw["target"])
    inputs, online, target, evaluation_mode = encoders
    obs = inputs(raw)

    def evaluated() -> Tensor:
        with evaluation_mode:
            features: Tensor = online(obs)
        return features

    encode = (lambda: online(obs)) if learning else evaluated
    if target is not None:
        return Features(encode, lambda: target(obs))
    shared = encode()
    if learning and evaluation_mode.modules:
        return Features(lambda: shared, evaluated)
    return Features(lambda: shared, lambda: shared)
