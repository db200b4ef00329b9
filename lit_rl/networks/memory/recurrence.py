"""The `recurrence` option, and what all the memories that it can name have in common."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from lit_rl.errors import ConfigError, check_choice, check_count, check_number
from lit_rl.functional import rescale
from lit_rl.networks.layers import Layers
from lit_rl.networks.memory.base import Memory, TensorState
from lit_rl.networks.units import RewardScaler
from lit_rl.runs.options.recipes import Part
from lit_rl.spaces import ActionLayout
from lit_rl.types.needs import Needs
from lit_rl.types.protocols import LAST_ACTION, LAST_REWARD, STARTED, PolicyState

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class StateLayout:
    """The entries of a memory's state, with their shapes for one player, by how learning gets them back.

    Attributes:
        stored: Stored with the steps. A sequence begins with those of its first step.
        per_step: Small entries, which a rollout keeps for every step.
        cached: Never stored, but worked out again from the steps before.
        context: How many steps before a sequence that takes.
    """

    stored: Shapes = field(default_factory=dict)
    per_step: Shapes = field(default_factory=dict)
    cached: Shapes = field(default_factory=dict)
    context: int = 0


@dataclass(frozen=True)
class Recurrence(Part):
    """Gives an agent a memory, which it learns from sequences (Kapturowski et al., 2019).

    `stride`, `burn_in` and `max_error_share` apply only to a replay. Attention has no use for `burn_in` and
    `stored_state`, as each sequence is given all the earlier steps that it can read.

    Args:
        cell: `lstm`, `gru` or `attention`.
        hidden_size: The width of the memory.
        layers: Recurrent layers, or blocks of attention.
        last_action: Feed the previous action in too.
        last_reward: Feed the previous reward in too. `predict` then needs it as `reward`.
        sequence_length: Environment steps that are learned from in a sequence. None means whole episodes, or
            whole rollouts.
        stride: Environment steps between the starts of sequences; by default half their length.
        burn_in: Environment steps before a sequence that only bring the memory up to date, without gradient.
        stored_state: Start from the memory that the policy had at the time, not from zeros.
        max_error_share: A sequence's priority is this share of its largest error, and the rest of its mean error.
        window: Environment steps that each block of attention reads, including the present one.
        heads: Attention heads, which share `hidden_size` evenly.
    """

    pure = True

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
    window: int = 64
    heads: int = 4

    def __post_init__(self) -> None:
        check_choice("recurrence.cell", self.cell, Cell.by_name)
        for name in ("hidden_size", "layers", "sequence_length", "stride", "heads"):
            if getattr(self, name) is not None:
                check_count(f"recurrence.{name}", getattr(self, name))
        check_count("recurrence.burn_in", self.burn_in, minimum=0)
        check_count("recurrence.window", self.window, minimum=2)
        check_number("recurrence.max_error_share", self.max_error_share, "[0, 1]")
        if self.stride and self.sequence_length:  # a longer stride would leave steps out
            check_number("recurrence.stride", self.stride, f"[1, {self.sequence_length}]")
        self.layout()  # the cell checks its own options

    def make(
        self, features: int, actions: ActionLayout, activation: str, rewards: RewardScaler, *, normalize: bool = False
    ) -> "Cell":
        """The memory for an encoder that gives `features` numbers a row. `normalize` adds a LayerNorm to its input."""
        return Cell.by_name[self.cell](self, features, actions, activation, rewards, normalize=normalize)

    def layout(self) -> StateLayout:
        return Cell.by_name[self.cell].layout(self)

    def stride_or_default(self) -> int:
        return int(self.stride or max((self.sequence_length or 0) // 2, 1))

    def check_for_rollouts(self) -> None:
        """Refuse the options that only a replay can honour, unless they are 0 or at their defaults."""
        for name in ("stride", "burn_in", "max_error_share"):
            if getattr(self, name) not in (0, getattr(Recurrence, name)):
                raise ConfigError(
                    f"recurrence.{name} is for replayed sequences, and this agent has no replay. Drop it."
                )

    def needs(self) -> Needs:
        """The sequences that it asks of a replay."""
        if self.sequence_length is None:
            return Needs(sequences=True, sequence_length=None, stored_state=self._past())
        layout = self.layout()
        return Needs(
            sequences=True,
            sequence_length=int(self.sequence_length),
            context=layout.context or int(self.burn_in),
            stride=self.stride_or_default(),
            stored_state=self._past(),
            memory_shapes=layout.stored if self.stored_state else {},
        )

    def rollout_needs(self) -> Needs:
        """The sequences that it asks of rollouts."""
        layout = self.layout()
        return Needs(
            on_policy=True,
            sequence_length=self.needs().sequence_length,
            context=layout.context,
            stored_state=(*layout.stored, *layout.per_step, *self._past()),
            cached_state=tuple(layout.cached),
        )

    def _past(self) -> tuple[str, ...]:
        """The entries of the policy's state that tell of the step before."""
        names = []
        if self.last_action:
            names += [LAST_ACTION, STARTED]
        if self.last_reward:
            names.append(LAST_REWARD)
        return tuple(names)


class Cell(Memory):
    """A memory that `Recurrence` can name, as in `class LSTM(Cell, name="lstm")`.

    A subclass defines `layout`, `make_layers`, `step` and `unroll`. The last two begin with `inputs`.
    """

    pure = True
    ignores_mode = True
    by_name: ClassVar[dict[str, type["Cell"]]] = {}
    offsets: Tensor
    centre: Tensor
    radius: Tensor

    def __init_subclass__(cls, name: str | None = None) -> None:
        super().__init_subclass__()
        if name is not None:
            Cell.by_name[name] = cls

    def __init__(
        self,
        options: Recurrence,
        features: int,
        actions: ActionLayout,
        activation: str,
        rewards: RewardScaler,
        *,
        normalize: bool = False,
    ) -> None:
        super().__init__(int(options.hidden_size))
        self.options = options
        self.actions = actions
        self.stored = tuple(options.layout().stored)
        self.context = options.layout().context
        self.burn_in = options.needs().context
        if actions.discrete:
            self.register_buffer("offsets", torch.tensor(actions.offsets), persistent=False)
        else:
            bounded = np.isfinite(actions.low) & np.isfinite(actions.high)  # any other is fed in as it is
            low = np.where(bounded, actions.low, -1)
            high = np.where(bounded, actions.high, 1)
            radius = high / 2 - low / 2
            self.register_buffer("centre", torch.tensor(low + radius), persistent=False)
            self.register_buffer("radius", torch.tensor(np.where(radius > 0, radius, 1)), persistent=False)
        if options.last_action:
            features += actions.mask_size if actions.discrete else actions.dims
        if options.last_reward:
            features += 1
            self.reward_scaler = rewards
        self.embed, _ = Layers((self.size,), normalize, activation).trunk(features)
        self.make_layers()

    @classmethod
    def layout(cls, options: Recurrence) -> StateLayout:
        """The entries of its state. It raises a ConfigError for options that it cannot honour."""
        raise NotImplementedError

    def make_layers(self) -> None:
        """Make what follows the dense layer `embed`."""
        raise NotImplementedError

    def initial_state(self, batch_size: int) -> PolicyState:
        layout = self.options.layout()
        shapes = layout.stored | layout.per_step | layout.cached
        state = {name: np.zeros((batch_size, *shape), np.float32) for name, shape in shapes.items()}
        if self.options.last_action:
            state[LAST_ACTION] = np.zeros((batch_size, self.actions.dims), self.actions.dtype)
            state[STARTED] = np.zeros((batch_size, 1), np.float32)
        if self.options.last_reward:
            state[LAST_REWARD] = np.zeros((batch_size, 1), np.float32)
        return state

    def inputs(self, features: Tensor, state: TensorState, *, time_first: bool = False) -> Tensor:
        """The embedding `[..., size]` of `features [..., F]` with the last action and reward.

        `state` has the same leading axes, or with `time_first` the first two exchanged.
        """
        past = []
        if self.options.last_action:
            past.append(self._encoded(state[LAST_ACTION]) * state[STARTED])
        if self.options.last_reward:
            past.append(rescale(state[LAST_REWARD] * self.reward_scaler.factor))
        if time_first:
            past = [part.transpose(0, 1) for part in past]
        if past:
            features = torch.cat([features, *past], -1)
        return self.embed(features).float()

    def _encoded(self, action: Tensor) -> Tensor:
        """Discrete actions one-hot, and others in [−1, 1]."""
        if not self.actions.discrete:
            return (action - self.centre) / self.radius
        blank = torch.zeros(*action.shape[:-1], self.actions.mask_size, device=action.device)
        return blank.scatter(-1, action + self.offsets, 1.0)
