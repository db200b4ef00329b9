"""The stochastic policies of SAC."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lit_rl.functional import masked_log_softmax
from lit_rl.networks.layers import Layers
from lit_rl.networks.policies import draw_categorical
from lit_rl.spaces import ActionLayout

LOG_STD_RANGE = (-20.0, 2.0)


class SquashedGaussianActor(nn.Module):
    """A Gaussian passed through tanh. It works in unit actions, in [−1, 1], whatever the bounds are."""

    centre: Tensor
    radius: Tensor
    is_free: Tensor

    def __init__(self, features: int, layers: Layers, layout: ActionLayout) -> None:
        super().__init__()
        self.trunk, width = layers.trunk(features)
        self.last = layers.linear(width, 2 * layout.dims)
        self.register_buffer("centre", torch.tensor(layout.low / 2 + layout.high / 2), persistent=False)
        self.register_buffer("radius", torch.tensor(layout.high / 2 - layout.low / 2), persistent=False)
        self.register_buffer("is_free", torch.tensor(layout.low < layout.high), persistent=False)
        self.free_dims = int(self.is_free.sum())

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Sampled unit actions `[B, D]`, and their log-densities `[B]`."""
        raw, noise, log_std = self._sample(features)
        # log(1 − tanh²x) = 2·(log 2 − x − softplus(−2x)), which stays finite where tanh saturates.
        varying = 2 * (raw + F.softplus(-2 * raw)) - torch.addcmul(log_std, noise, noise, value=0.5)
        actions = raw.tanh()
        if self.free_dims < raw.shape[-1]:  # the critics have only ever seen 0 in a fixed dimension
            actions, varying = actions * self.is_free, varying * self.is_free
        return actions, varying.sum(-1) - self.free_dims * (2 * math.log(2) + math.log(2 * math.pi) / 2)

    def act(self, features: Tensor, exploring: bool) -> Tensor:
        """Actions `[B, D]` in the environment's units."""
        raw = self._sample(features)[0] if exploring else self._gaussian(features)[0]
        return torch.addcmul(self.centre, self.radius, raw.tanh())

    def to_unit(self, actions: Tensor) -> Tensor:
        return (actions - self.centre) / torch.where(self.is_free, self.radius, 1.0)

    def _gaussian(self, features: Tensor) -> tuple[Tensor, ...]:
        return self.last(self.trunk(features)).float().chunk(2, -1)

    def _sample(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mean, log_std = self._gaussian(features)
        log_std, noise = log_std.clamp(*LOG_STD_RANGE), torch.randn(mean.shape, device=mean.device)
        return torch.addcmul(mean, log_std.exp(), noise), noise, log_std


class CategoricalActor(nn.Module):
    """One masked categorical distribution for each dimension."""

    def __init__(self, features: int, layers: Layers, dims: int, bins: int) -> None:
        super().__init__()
        self.trunk, width = layers.trunk(features)
        self.last, self.shape = layers.linear(width, dims * bins), (dims, bins)

    def forward(self, features: Tensor, legal: Tensor | None) -> Tensor:
        """Log-probabilities `[B, D, K]`."""
        return masked_log_softmax(self.last(self.trunk(features)).float().view(-1, *self.shape), legal)

    def act(self, features: Tensor, legal: Tensor | None, exploring: bool) -> Tensor:
        return draw_categorical(self(features, legal), exploring)


class Temperature(nn.Module):
    """The reward for one nat of entropy."""

    def __init__(self, value: float, learned: bool, lr_scale: float) -> None:
        super().__init__()
        self.lr_scale = lr_scale
        self.log = nn.Parameter(torch.tensor(math.log(value)), requires_grad=learned)
