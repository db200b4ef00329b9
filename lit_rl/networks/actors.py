"""The policies of off-policy actor-critics."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lit_rl.backend.modules import Module
from lit_rl.errors import ConfigError
from lit_rl.functional import masked_log_softmax
from lit_rl.metrics import probe
from lit_rl.networks.layers import Layers
from lit_rl.networks.policies import draw_categorical
from lit_rl.networks.units import Amount
from lit_rl.spaces import ActionLayout
from lit_rl.spaces.codecs import check_bounded_box

LOG_STD_RANGE = (-20.0, 2.0)


class ActionScale(Module):
    """Between Box actions `[B, D]` in the environment's units and unit actions, which lie in [−1, 1]."""

    centre: Tensor
    radius: Tensor
    is_free: Tensor  # False in a dimension whose bounds are equal

    def __init__(self, layout: ActionLayout, user: str = "This agent") -> None:
        """It refuses discrete and mixed actions, and infinite bounds.

        Args:
            layout: An agent's `spaces.actions`.
            user: Who needs the bounds, for that message.
        """
        super().__init__()
        check_bounded_box(layout, user)
        if layout.mixed:
            raise ConfigError(
                f"{user} cannot mix Box and discrete actions, as {layout.space} does. Use CQN, PPO, IQL, BC, or a Q "
                "agent with codec=GriddedBox."
            )
        self.register_buffer("centre", torch.tensor(layout.low / 2 + layout.high / 2), persistent=False)
        self.register_buffer("radius", torch.tensor(layout.high / 2 - layout.low / 2), persistent=False)
        self.register_buffer("is_free", torch.tensor(layout.low < layout.high), persistent=False)
        self.dims = layout.dims
        self.free_dims = int(self.is_free.sum())

    def to_unit(self, actions: Tensor) -> Tensor:
        return (actions - self.centre) / torch.where(self.is_free, self.radius, 1.0)

    def from_unit(self, unit_actions: Tensor) -> Tensor:
        return torch.addcmul(self.centre, self.radius, unit_actions)

    def clip_unit(self, unit_actions: Tensor) -> Tensor:
        """Within [−1, 1], and 0 in a fixed dimension, where a critic has never seen anything else."""
        return unit_actions.clamp(-1, 1) * self.is_free


class ActionFeatures(Module):
    """Flat actions `[B, D]` of any space as a critic's input: bounded ones in [−1, 1], and discrete ones one-hot."""

    columns: Tensor
    centre: Tensor
    radius: Tensor
    is_choice: Tensor

    def __init__(self, layout: ActionLayout) -> None:
        super().__init__()
        widths = layout.counts if layout.discrete else layout.counts_or(1)
        columns = np.arange(layout.dims).repeat(widths)
        # The centre of a discrete dimension's column is the choice that it stands for.
        centre = np.concatenate([np.arange(width) for width in widths]).astype(np.float32)
        radius = np.ones(len(columns), np.float32)
        if not layout.discrete:
            low = layout.low[columns]
            high = layout.high[columns]
            scaled = ~layout.is_choice[columns] & np.isfinite(low) & np.isfinite(high) & (low < high)
            centre[scaled] = low[scaled] / 2 + high[scaled] / 2
            radius[scaled] = high[scaled] / 2 - low[scaled] / 2
        buffers = {"columns": columns, "centre": centre, "radius": radius, "is_choice": layout.is_choice[columns]}
        for name, array in buffers.items():
            self.register_buffer(name, torch.tensor(array), persistent=False)
        self.size = len(columns)

    def forward(self, actions: Tensor) -> Tensor:
        unit = (actions.index_select(-1, self.columns) - self.centre) / self.radius
        return torch.where(self.is_choice, (unit == 0).float(), unit)


class SquashedGaussianActor(Module):
    """A Gaussian passed through tanh. It works in unit actions, whatever the bounds are."""

    def __init__(self, features: int, layers: Layers, scale: ActionScale) -> None:
        super().__init__()
        self.trunk, width = layers.trunk(features)
        self.last = layers.linear(width, 2 * scale.dims)
        self.scale = scale

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Sample unit actions `a = tanh(u)`, `[B, D]`, with `u = μ + σ · ε`.

        Their log-densities `[B]` come with them: `Σ log N(u; μ, σ) − log(1 − tanh²u)`.
        """
        raw, noise, log_std = self._sample(features)
        probe.note("policy_std", log_std.exp)
        # log(1 − tanh²x) = 2·(log 2 − x − softplus(−2x)), which stays finite where tanh saturates.
        varying = 2 * (raw + F.softplus(-2 * raw)) - torch.addcmul(log_std, noise, noise, value=0.5)
        actions = raw.tanh()
        scale = self.scale
        if scale.free_dims < scale.dims:  # the critics have only ever seen 0 in a fixed dimension
            actions = actions * scale.is_free
            varying = varying * scale.is_free
        constant = 2 * math.log(2) + math.log(2 * math.pi) / 2
        return actions, varying.sum(-1) - scale.free_dims * constant

    def act(self, features: Tensor, *, exploring: bool) -> Tensor:
        """Actions `[B, D]` in the environment's units."""
        raw = self._sample(features)[0] if exploring else self._gaussian(features)[0]
        return self.scale.from_unit(raw.tanh())

    def _gaussian(self, features: Tensor) -> tuple[Tensor, ...]:
        return self.last(self.trunk(features)).float().chunk(2, -1)

    def _sample(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mean, log_std = self._gaussian(features)
        log_std = log_std.clamp(*LOG_STD_RANGE)
        noise = torch.randn(mean.shape, device=mean.device)
        return torch.addcmul(mean, log_std.exp(), noise), noise, log_std


class CategoricalActor(Module):
    """One masked categorical distribution for each dimension."""

    def __init__(self, features: int, layers: Layers, dims: int, bins: int) -> None:
        super().__init__()
        self.trunk, width = layers.trunk(features)
        self.last = layers.linear(width, dims * bins)
        self.shape = (dims, bins)

    def forward(self, features: Tensor, legal: Tensor | None) -> Tensor:
        """Log-probabilities `[B, D, K]`."""
        return masked_log_softmax(self.last(self.trunk(features)).float().view(-1, *self.shape), legal)

    def act(self, features: Tensor, legal: Tensor | None, *, exploring: bool) -> Tensor:
        return draw_categorical(self(features, legal), exploring=exploring)


class Temperature(Module):
    """The reward for one nat of entropy.

    One that the user gave stays in the units that it was given in. A default is in scaled rewards.
    """

    is_given: Tensor

    def __init__(self, value: float, *, learned: bool, is_given: bool, units_differ: bool) -> None:
        """Where those two `units_differ`, which one it has is saved with it."""
        super().__init__()
        self._initial = (math.log(value), is_given)
        self._is_learned = learned
        self.log = nn.Parameter(torch.tensor(math.log(value)), requires_grad=learned)
        self.register_buffer("is_given", torch.tensor(is_given), persistent=units_differ)

    def scaled(self, unit: Amount) -> Tensor:
        """Its value in scaled rewards, without a gradient. `unit` is what 1 in a user's option comes to there."""
        return self.log.detach().exp() * torch.where(self.is_given, unit, 1.0)

    def keep_if_fixed(self) -> None:
        """Undo what loaded weights have done to a temperature that is not learned, as that is an option."""
        if not self._is_learned:
            log, is_given = self._initial
            nn.init.constant_(self.log, log)
            self.is_given.fill_(is_given)
