"""The policy heads of on-policy agents."""

import math

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from lit_rl.acting.codecs import Codec, GriddedBox, identity_codec
from lit_rl.core.modules import Module
from lit_rl.functional import masked_log_softmax, pick
from lit_rl.spaces import ActionLayout

_LOG_ROOT_TAU = math.log(math.tau) / 2


def nearly_zero_linear(inputs: int, outputs: int) -> nn.Linear:
    """A policy's last layer, which starts out close to uniform."""
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, 0.01)
    nn.init.zeros_(layer.bias)
    return layer


def draw_categorical(log_policy: Tensor, *, exploring: bool) -> Tensor:
    """A sample `[...]` of `log_policy [..., K]` by the Gumbel-max trick, or else its mode."""
    if exploring:
        log_policy = log_policy - (-torch.rand_like(log_policy).clamp(min=1e-20).log()).log()
    return log_policy.argmax(-1)


class CategoricalPolicy(Module):
    """One masked categorical distribution for each dimension of a discrete space or a gridded Box."""

    def __init__(self, width: int, codec: Codec) -> None:
        super().__init__()
        self.codec, self.last = codec, nearly_zero_linear(width, codec.dims * codec.bins)

    def choose(self, hidden: Tensor, mask: Tensor | None, *, exploring: bool) -> Tensor:
        """The raw choice `[B, D]`."""
        return draw_categorical(self._log_policy(hidden, mask), exploring=exploring)

    def to_action(self, choice: Tensor) -> Tensor:
        return self.codec.decode(choice)

    def assess(self, hidden: Tensor, mask: Tensor | None, choice: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability `[B]` of a raw choice, and the policy's entropy `[B]`."""
        log_policy = self._log_policy(hidden, mask)
        return pick(log_policy, choice.contiguous()).sum(-1), -(log_policy.exp() * log_policy).sum((-2, -1))

    def _log_policy(self, hidden: Tensor, mask: Tensor | None) -> Tensor:
        logits = self.last(hidden).float().view(-1, self.codec.dims, self.codec.bins)
        return masked_log_softmax(logits, self.codec.legal(mask))


class GaussianPolicy(Module):
    """A sample is multiplied by `scale`, clipped to [−1, 1] and mapped to the bounds. Learning sees it raw.

    A dimension without finite bounds is left open: it is multiplied, and kept to the bound that it has, if any.
    """

    centre: Tensor
    radius: Tensor
    lowest: Tensor
    highest: Tensor

    def __init__(self, width: int, layout: ActionLayout, scale: float, initial_std: float) -> None:
        super().__init__()
        self.scale, self.last = scale, nearly_zero_linear(width, layout.dims)
        self.log_std = nn.Parameter(torch.full((layout.dims,), math.log(initial_std)))
        bounded = np.isfinite(layout.low) & np.isfinite(layout.high)
        low, high = np.where(bounded, layout.low, -1), np.where(bounded, layout.high, 1)
        self.register_buffer("centre", torch.tensor(low / 2 + high / 2), persistent=False)
        self.register_buffer("radius", torch.tensor(high / 2 - low / 2), persistent=False)
        for name, unit, own in (("lowest", -1, layout.low), ("highest", 1, layout.high)):
            self.register_buffer(name, torch.tensor(np.where(bounded, np.float32(unit), own)), persistent=False)
        self._is_bounded = bool(bounded.all())

    def choose(self, hidden: Tensor, mask: Tensor | None, *, exploring: bool) -> Tensor:
        mean = self.last(hidden).float()
        return torch.addcmul(mean, self.log_std.exp(), torch.randn_like(mean)) if exploring else mean

    def to_action(self, choice: Tensor) -> Tensor:
        unit = self.scale * choice
        unit = unit.clamp(-1, 1) if self._is_bounded else unit.clamp(self.lowest, self.highest)
        return torch.addcmul(self.centre, self.radius, unit)

    def assess(self, hidden: Tensor, mask: Tensor | None, choice: Tensor) -> tuple[Tensor, Tensor]:
        log_std, (rows, dims) = self.log_std, choice.shape
        distance = (choice - self.last(hidden).float()) / log_std.exp()
        log_prob = -dims * _LOG_ROOT_TAU - torch.addcmul(log_std, distance, distance, value=0.5).sum(-1)
        return log_prob, (log_std.sum() + dims * (_LOG_ROOT_TAU + 0.5)).expand(rows)


PolicyHead = CategoricalPolicy | GaussianPolicy


def binary_policy(width: int, initial_rate: float) -> CategoricalPolicy:
    """A choice of 0 or 1, which starts out giving 1 at `initial_rate`."""
    layout = ActionLayout(Discrete(2))
    policy = CategoricalPolicy(width, identity_codec(layout))
    nn.init.constant_(policy.last.bias[1:], math.log(initial_rate / (1 - initial_rate)))
    return policy


def make_policy(
    width: int, layout: ActionLayout, grid: GriddedBox | None, scale: float, initial_std: float
) -> PolicyHead:
    if grid is not None:
        return CategoricalPolicy(width, grid.bind(layout))
    if layout.discrete:
        return CategoricalPolicy(width, identity_codec(layout))
    return GaussianPolicy(width, layout, scale, initial_std)
