"""Memory between the encoder and the critic."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_rl.backend.devices import in_float32
from lit_rl.backend.modules import Module
from lit_rl.backend.torch_internals import is_being_traced
from lit_rl.errors import ConfigError, check_choice, check_count, check_number
from lit_rl.functional import rescale
from lit_rl.networks.layers import Layers
from lit_rl.runs.options.recipes import Part
from lit_rl.spaces import ActionLayout
from lit_rl.types.batches import Sequences
from lit_rl.types.needs import SequenceNeeds
from lit_rl.types.protocols import LAST_ACTION, LAST_REWARD, STARTED, PolicyState

CELLS = {"lstm": ("hidden", "cell"), "gru": ("hidden",)}  # each with the entries of its state
MIN_FUSED_STEPS = 4  # for each call of the fused kernel on average, or setting it up costs more than it saves


@dataclass(frozen=True)
class Recurrence(Part):
    """Gives an agent a memory, which it learns from sequences (Kapturowski et al., 2019).

    `stride`, `burn_in` and `max_error_share` apply only to a replay.

    Args:
        cell: `lstm` or `gru`.
        hidden_size: The width of the memory.
        layers: Recurrent layers.
        last_action: Feed the previous action in too.
        last_reward: Feed the previous reward in too. `predict` then needs it as `reward`.
        sequence_length: Environment steps that are learned from in a sequence. None means whole episodes, or
            whole rollouts.
        stride: Environment steps between the starts of sequences; by default half their length.
        burn_in: Environment steps before a sequence that only bring the memory up to date, without gradient.
        stored_state: Start from the memory that the policy had at the time, not from zeros.
        max_error_share: A sequence's priority is this share of its largest error, and the rest of its mean error.
    """

    cell: str = "lstm"
    hidden_size: int = 64
    layers: int = 1
    last_action: bool = True
    last_reward: bool = False
    sequence_length: int | None = 20
    stride: int | None = None
    burn_in: int = 5
    stored_state: bool = True
    max_error_share: float = 0.9

    def __post_init__(self) -> None:
        check_choice("recurrence.cell", self.cell, CELLS)
        for name in ("hidden_size", "layers", "sequence_length", "stride"):
            if getattr(self, name) is not None:
                check_count(f"recurrence.{name}", getattr(self, name))
        check_count("recurrence.burn_in", self.burn_in, minimum=0)
        check_number("recurrence.max_error_share", self.max_error_share, "[0, 1]")
        if self.stride and self.sequence_length:  # a longer stride would leave steps out
            check_number("recurrence.stride", self.stride, f"[1, {self.sequence_length}]")

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(CELLS[self.cell], (int(self.layers), int(self.hidden_size)))

    def state_names(self) -> tuple[str, ...]:
        """All entries of the policy's state that the memory reads."""
        return CELLS[self.cell] + (LAST_ACTION, STARTED) * self.last_action + (LAST_REWARD,) * self.last_reward

    def check_for_rollouts(self) -> None:
        """Options that only a replay can honour pass at their defaults, and at 0."""
        for name in ("stride", "burn_in", "max_error_share"):
            if getattr(self, name) not in (0, getattr(Recurrence, name)):
                raise ConfigError(
                    f"recurrence.{name} is for replayed sequences, and this agent has no replay. Drop it."
                )

    def needs(self) -> SequenceNeeds:
        if self.sequence_length is None:
            return SequenceNeeds(None)
        length, stored = int(self.sequence_length), self.shapes() if self.stored_state else {}
        return SequenceNeeds(length, int(self.burn_in), int(self.stride or max(length // 2, 1)), stored)


class RecurrentCore(Module):
    """A dense layer, then the cell, whose output is added to that layer's. States are `[B, layers, size]`."""

    offsets: Tensor
    centre: Tensor
    radius: Tensor

    def __init__(
        self,
        options: Recurrence,
        features: int,
        actions: ActionLayout,
        activation: str,
        reward_scale: float,
        *,
        normalize: bool = False,
    ) -> None:
        super().__init__()
        self.options, self.actions, self.reward_scale = options, actions, reward_scale
        if actions.discrete:
            self.register_buffer("offsets", torch.tensor(actions.offsets), persistent=False)
        else:
            bounded = np.isfinite(actions.low) & np.isfinite(actions.high)  # any other is fed in as it is
            low, high = np.where(bounded, actions.low, -1), np.where(bounded, actions.high, 1)
            radius = high / 2 - low / 2
            self.register_buffer("centre", torch.tensor(low + radius), persistent=False)
            self.register_buffer("radius", torch.tensor(np.where(radius > 0, radius, 1)), persistent=False)
        self.size, self.names = int(options.hidden_size), CELLS[options.cell]
        self._action_width = actions.mask_size if actions.discrete else actions.dims
        inputs = features + options.last_action * self._action_width + options.last_reward
        self.embed, _ = Layers((self.size,), normalize, activation).trunk(inputs)
        kind = nn.LSTM if options.cell == "lstm" else nn.GRU
        self.rnn = kind(self.size, self.size, int(options.layers))

    def initial_state(self, batch_size: int) -> PolicyState:
        state = {name: np.zeros((batch_size, *shape), np.float32) for name, shape in self.options.shapes().items()}
        if self.options.last_action:
            state[LAST_ACTION] = np.zeros((batch_size, self.actions.dims), self.actions.dtype)
            state[STARTED] = np.zeros((batch_size, 1), np.float32)
        if self.options.last_reward:
            state[LAST_REWARD] = np.zeros((batch_size, 1), np.float32)
        return state

    def inputs(self, features: Tensor, past: dict[str, Tensor]) -> Tensor:
        """What the cell takes, `[..., size]`. `past` is laid out like the state, with the same leading axes."""
        parts = [features]
        if self.options.last_action:
            action = past[LAST_ACTION]
            if self.actions.discrete:
                blank = torch.zeros(*action.shape[:-1], self._action_width, device=action.device)
                parts.append(blank.scatter(-1, action + self.offsets, 1.0) * past[STARTED])
            else:
                parts.append((action - self.centre) / self.radius * past[STARTED])
        if self.options.last_reward:
            parts.append(rescale(past[LAST_REWARD] * self.reward_scale))
        return self.embed(torch.cat(parts, -1) if len(parts) > 1 else features).float()

    def remember(self, features: Tensor, state: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        """The memory's features `[B, size]` for the encoder's, and the state with the memory after this step."""
        features, memory = self.step(self.inputs(features, state), state)
        return features, {**state, **memory}

    def unroll(self, inputs: Tensor, state: Mapping[str, Tensor] | None) -> tuple[Tensor, dict[str, Tensor]]:
        """Features `[T, B, size]` for time-first `inputs`, by one fused kernel, and the last state."""
        start: Any = state and tuple(state[name].transpose(0, 1).contiguous() for name in self.names)
        with in_float32(inputs.device):
            outputs, end = self.rnn(inputs, start[0] if start and len(start) == 1 else start)
        end = end if isinstance(end, tuple) else (end,)
        return inputs + outputs, {name: last.transpose(0, 1) for name, last in zip(self.names, end, strict=True)}

    def unroll_sequences(self, features: Tensor, batch: Sequences) -> Tensor:
        """The memory's features `[(T + 1) × B, size]`, time first, after a burn-in without gradient.

        `features [(U + T + 1) × B, F]` are the encoder's for the batch's observations, time first too.
        """
        (size, length), stride = batch.reward.shape, self.options.needs().stride
        past = {
            LAST_ACTION: batch.last_action.transpose(0, 1),
            LAST_REWARD: batch.last_reward.T.unsqueeze(-1),
            STARTED: batch.started.T.unsqueeze(-1),
        }
        inputs = self.inputs(features.unflatten(0, (-1, size)), past)
        state = None if batch.state is None else dict(batch.state.items())
        burn_in = len(inputs) - length - 1
        with torch.no_grad():
            # A burn-in that its episode's start cuts short is a whole number of strides.
            for start, end in itertools.pairwise(sorted({0, *range(burn_in, 0, -stride)})):
                warm, used = self.unroll(inputs[start:end], state)[1], (batch.burn_in >= burn_in - start).view(-1, 1, 1)
                state = {name: torch.where(used, warm[name], state[name] if state else 0.0) for name in warm}
        return self.unroll(inputs[burn_in:], state)[0].flatten(0, 1)

    def unroll_episodes(self, features: Tensor, state: dict[str, Tensor], ended: Tensor) -> Tensor:
        """The memory's features `[B, T, size]` for the encoder's `[B, T, F]`. It is cleared after a step that `ended`.

        `state` has the memory `[B, layers, size]` before the first step, and its other entries for every step.
        """
        memory, outputs = {name: state[name] for name in self.names}, []
        inputs = self.inputs(features, state)
        if sizes := _unbroken_stretches(ended):
            for stretch, over in zip(inputs.transpose(0, 1).split(sizes), ended.split(sizes, 1), strict=True):
                output, memory = self.unroll(stretch, memory)
                memory = _cleared(memory, over[:, -1])
                outputs.append(output)
            return torch.cat(outputs).transpose(0, 1)
        for step, over in zip(inputs.unbind(1), ended.unbind(1), strict=True):
            output, memory = self.step(step, memory)
            memory = _cleared(memory, over)
            outputs.append(output)
        return torch.stack(outputs, 1)

    def step(self, inputs: Tensor, state: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        """`unroll` for one step `[B, size]`, where setting the fused kernel up would cost more than it saves."""
        x, states = inputs, []
        for layer, weights in enumerate(self.rnn.all_weights):
            own: Any = [state[name][:, layer] for name in self.names]
            with in_float32(inputs.device):
                states.append(
                    torch.lstm_cell(x, own, *weights) if len(own) == 2 else (torch.gru_cell(x, *own, *weights),)
                )
            x = states[-1][0]
        return inputs + x, {name: torch.stack(new, 1) for name, *new in zip(self.names, *states, strict=True)}


def _unbroken_stretches(ended: Tensor) -> list[int]:
    """The lengths between the times at which any row of `ended [B, T]` ends, or none if stepping is better.

    A device would have to wait for them, and a traced graph cannot depend on them.
    """
    if not ended.is_cpu or is_being_traced():
        return []
    cuts, length = (ended[:, :-1].any(0).nonzero()[:, 0] + 1).tolist(), ended.shape[1]
    sizes = [end - start for start, end in itertools.pairwise([0, *cuts, length])]
    return sizes if length >= MIN_FUSED_STEPS * len(sizes) else []


def _cleared(memory: dict[str, Tensor], rows: Tensor) -> dict[str, Tensor]:
    return {name: tensor.masked_fill(rows.view(-1, 1, 1), 0) for name, tensor in memory.items()}


def after_action(state: dict[str, Tensor], actions: Tensor) -> dict[str, Tensor]:
    """The state once `actions [B, D]` are taken, for a memory that is told its last action."""
    if LAST_ACTION not in state:
        return state
    return {**state, LAST_ACTION: actions.clone(), STARTED: torch.ones_like(state[STARTED])}
