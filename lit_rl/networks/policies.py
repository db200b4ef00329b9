"""Policy heads that can tell the probability of a given action: for on-policy agents, and for cloning."""

import math

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from torch import Tensor, nn

from lit_rl.backend.modules import Module
from lit_rl.functional import masked_log_softmax, pick
from lit_rl.metrics import probe
from lit_rl.spaces import ActionLayout
from lit_rl.spaces.codecs import Codec, GriddedBox, identity_codec

MIN_LOG_STD = -4.0  # in cloning: a dimension that never varies would otherwise drown the others' gradients
LOGIT_GAP = 4.0  # an action that far below the best is taken once for every 55 times that the best is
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
        self.codec = codec
        self.last = nearly_zero_linear(width, codec.dims * codec.bins)

    def choose(self, hidden: Tensor, mask: Tensor | None, *, exploring: bool) -> Tensor:
        """The raw choice `[B, D]`."""
        return draw_categorical(self.log_policy(hidden, mask), exploring=exploring)

    def to_action(self, choice: Tensor) -> Tensor:
        return self.codec.decode(choice)

    def to_choice(self, actions: Tensor) -> Tensor:
        return self.codec.encode(actions)

    def mismatch(self, hidden: Tensor, mask: Tensor | None, choice: Tensor) -> Tensor:
        """The cross-entropy `[B]` of a raw choice."""
        return -self.assess(hidden, mask, choice)[0]

    def assess(self, hidden: Tensor, mask: Tensor | None, choice: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability `[B]` of a raw choice, and the policy's entropy `[B]`."""
        log_policy = self.log_policy(hidden, mask)
        log_prob = pick(log_policy, choice.contiguous()).sum(-1)
        entropy = -(log_policy.exp() * log_policy).sum((-2, -1))
        return log_prob, entropy

    def saturation(self, hidden: Tensor, mask: Tensor | None) -> Tensor:
        """`[B]`, the squares of how much further than `LOGIT_GAP` the legal actions' logits lie below the best."""
        log_policy = self.log_policy(hidden, mask)
        excess = (log_policy.amax(-1, keepdim=True) - log_policy - LOGIT_GAP).relu()
        legal = self.codec.legal(mask)
        if legal is not None:
            excess = excess * legal
        return excess.square().sum((-2, -1))

    def log_policy(self, hidden: Tensor, mask: Tensor | None) -> Tensor:
        """`[B, D, K]`."""
        logits = self.last(hidden).float().view(-1, self.codec.dims, self.codec.bins)
        return masked_log_softmax(logits, self.codec.legal(mask))


class GaussianPolicy(Module):
    """A diagonal Gaussian for Box actions, whose σ does not depend on the state.

    A sample is multiplied by `scale`, clipped to [−1, 1] and mapped to the bounds. Learning sees it raw.
    A dimension without finite bounds is left open: it is multiplied, and kept to the bound that it has, if any.
    With `squashes`, the mean of each other dimension passes through tanh, and σ has a floor.
    """

    centre: Tensor
    radius: Tensor
    lowest: Tensor
    highest: Tensor
    bounded: Tensor

    def __init__(
        self, width: int, layout: ActionLayout, scale: float, initial_std: float, *, squashes: bool = False
    ) -> None:
        super().__init__()
        self.scale = scale
        self.last = nearly_zero_linear(width, layout.dims)
        self.log_std = nn.Parameter(torch.full((layout.dims,), math.log(initial_std)))
        bounded = np.isfinite(layout.low) & np.isfinite(layout.high)
        low = np.where(bounded, layout.low, -1)
        high = np.where(bounded, layout.high, 1)
        self.register_buffer("centre", torch.tensor(low / 2 + high / 2), persistent=False)
        self.register_buffer("radius", torch.tensor(high / 2 - low / 2), persistent=False)
        self.register_buffer("lowest", torch.tensor(np.where(bounded, -1, layout.low)), persistent=False)
        self.register_buffer("highest", torch.tensor(np.where(bounded, 1, layout.high)), persistent=False)
        self.register_buffer("bounded", torch.tensor(bounded), persistent=False)
        self._is_bounded = bool(bounded.all())
        self._squashes = squashes

    def fix_std(self) -> None:
        """Keep σ at its initial value, so that it is neither learned nor saved."""
        log_std = self.log_std.detach()
        del self.log_std
        self.register_buffer("log_std", log_std, persistent=False)

    def choose(self, hidden: Tensor, mask: Tensor | None, *, exploring: bool) -> Tensor:
        mean = self._mean(hidden)
        if not exploring:
            return mean
        return torch.addcmul(mean, self.log_std.exp(), torch.randn_like(mean))

    def to_action(self, choice: Tensor) -> Tensor:
        unit = self.scale * choice
        unit = unit.clamp(-1, 1) if self._is_bounded else unit.clamp(self.lowest, self.highest)
        return torch.addcmul(self.centre, self.radius, unit)

    def to_choice(self, actions: Tensor) -> Tensor:
        return (actions - self.centre) / torch.where(self.radius > 0, self.radius * self.scale, 1.0)

    def mismatch(self, hidden: Tensor, mask: Tensor | None, choice: Tensor) -> Tensor:
        """The squared distance `[B]` from the mean to a raw choice."""
        return (choice - self._mean(hidden)).square().sum(-1)

    def assess(self, hidden: Tensor, mask: Tensor | None, choice: Tensor) -> tuple[Tensor, Tensor]:
        rows, dims = choice.shape
        log_std = self.log_std.clamp(min=MIN_LOG_STD) if self._squashes else self.log_std
        probe.note("policy_std", log_std.exp)
        distance = (choice - self._mean(hidden)) / log_std.exp()
        log_prob = -dims * _LOG_ROOT_TAU - torch.addcmul(log_std, distance, distance, value=0.5).sum(-1)
        entropy = log_std.sum() + dims * (_LOG_ROOT_TAU + 0.5)
        return log_prob, entropy.expand(rows)

    def _mean(self, hidden: Tensor) -> Tensor:
        mean = self.last(hidden).float()
        return torch.where(self.bounded, mean.tanh(), mean) if self._squashes else mean


class MixedPolicy(Module):
    """Independent policies for the Box dimensions and the discrete ones. A raw choice has them in that order."""

    order: Tensor  # the action's dimension for each of a raw choice's
    inverse_order: Tensor

    def __init__(self, layout: ActionLayout, gaussian: GaussianPolicy, categorical: CategoricalPolicy) -> None:
        super().__init__()
        self.gaussian = gaussian
        self.categorical = categorical
        self._box_dims = layout.dims - categorical.codec.dims
        order = layout.is_choice.argsort(kind="stable")
        self.register_buffer("order", torch.tensor(order), persistent=False)
        self.register_buffer("inverse_order", torch.tensor(order.argsort()), persistent=False)

    def choose(self, hidden: Tensor, mask: Tensor | None, *, exploring: bool) -> Tensor:
        parts = [part.choose(hidden, None, exploring=exploring).float() for part in (self.gaussian, self.categorical)]
        return torch.cat(parts, -1)

    def to_action(self, choice: Tensor) -> Tensor:
        sample, indices = self._split(choice)
        return torch.cat([self.gaussian.to_action(sample), indices.float()], -1).index_select(-1, self.inverse_order)

    def to_choice(self, actions: Tensor) -> Tensor:
        box, indices = self._split(actions.index_select(-1, self.order))
        return torch.cat([self.gaussian.to_choice(box), indices.float()], -1)

    def mismatch(self, hidden: Tensor, mask: Tensor | None, choice: Tensor) -> Tensor:
        sample, indices = self._split(choice)
        return self.gaussian.mismatch(hidden, None, sample) + self.categorical.mismatch(hidden, None, indices)

    def assess(self, hidden: Tensor, mask: Tensor | None, choice: Tensor) -> tuple[Tensor, Tensor]:
        sample, indices = self._split(choice)
        box_log_prob, box_entropy = self.gaussian.assess(hidden, None, sample)
        discrete_log_prob, discrete_entropy = self.categorical.assess(hidden, None, indices)
        return box_log_prob + discrete_log_prob, box_entropy + discrete_entropy

    def _split(self, choice: Tensor) -> tuple[Tensor, Tensor]:
        return choice[..., : self._box_dims], choice[..., self._box_dims :].long()


PolicyHead = CategoricalPolicy | GaussianPolicy | MixedPolicy


def binary_policy(width: int, initial_rate: float) -> CategoricalPolicy:
    """A choice of 0 or 1, which starts out giving 1 at `initial_rate`."""
    layout = ActionLayout(Discrete(2))
    policy = CategoricalPolicy(width, identity_codec(layout))
    nn.init.constant_(policy.last.bias[1:], math.log(initial_rate / (1 - initial_rate)))
    return policy


def make_policy(
    width: int,
    layout: ActionLayout,
    grid: GriddedBox | None,
    scale: float,
    initial_std: float,
    *,
    squashes: bool = False,
) -> PolicyHead:
    """The last layer of a stochastic policy for any action space, on `width` hidden features."""
    if grid is not None:
        return CategoricalPolicy(width, grid.bind(layout))
    if layout.discrete:
        return CategoricalPolicy(width, identity_codec(layout))
    if not layout.mixed:
        return GaussianPolicy(width, layout, scale, initial_std, squashes=squashes)
    box = ActionLayout(Box(layout.low[~layout.is_choice], layout.high[~layout.is_choice]))
    choices = ActionLayout(MultiDiscrete(layout.counts_or(0)[layout.is_choice]))
    gaussian = GaussianPolicy(width, box, scale, initial_std, squashes=squashes)
    return MixedPolicy(layout, gaussian, CategoricalPolicy(width, identity_codec(choices)))
