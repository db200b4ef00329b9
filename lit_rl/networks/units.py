"""The units in which an agent learns rewards and values."""

import math
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from lit_rl import functional as maths
from lit_rl.backend.modules import Module
from lit_rl.errors import ConfigError, check_number

RewardScale = float | Literal["auto"]
Amount = Tensor | float  # a number that may follow the scale, and is then a tensor without axes

MIDDLE = 4.0  # what the geometric mean of the largest reward and the largest return is scaled to
SUPPORT = 10.0  # a categorical head's reaches this far by default
FILLED_SUPPORT = 8.0  # of that by the largest return, which leaves room for an entropy bonus
NO_REWARD = 1e-15  # smaller returns count as none, as the square of their factor would overflow


class RewardScaler(Module):
    """Holds the factor by which rewards are multiplied for learning.

    A factor that the user gives is fixed. An automatic one is 1 until the first reward. From then on it follows the
    largest reward and the largest return so far, so it only ever falls, and soon stands still. Those two lie a horizon
    apart, and it puts them on either side of `MIDDLE`: a network is slow to reach much larger values, and its noise
    drowns much smaller rewards. A categorical head has neither trouble, and there the returns fill the support.

    Attributes:
        factor: A tensor without axes, so that a compiled graph follows it.
        follows: Whether the factor follows the returns.
    """

    factor: Tensor
    largest: Tensor  # [2], the reward and the return

    def __init__(self, scale: RewardScale) -> None:
        super().__init__()
        self.is_automatic = scale == "auto"
        self.follows = self.is_automatic
        self._fills_support = False
        if self.is_automatic:
            self.register_buffer("factor", torch.ones(()))
            self.register_buffer("largest", torch.zeros(2))
        elif isinstance(scale, str):
            raise ConfigError(f"reward_scale must be auto, or a number in (0, inf); got {scale!r}.")
        else:
            factor = torch.tensor(check_number("reward_scale", scale, "(0, inf)"))
            self.register_buffer("factor", factor, persistent=False)

    @property
    def unit(self) -> Amount:
        """What 1 in an option such as a margin comes to in scaled rewards.

        Options are in the environment's units, or in scaled ones where the user has chosen the scale.
        """
        return self.factor if self.is_automatic else 1.0

    def amount(self, given: float | None, default: float) -> Amount:
        """An option in scaled rewards: what the user has `given`, or else a `default` that is in those units."""
        return default if given is None else given * self.unit

    def follow(self, sizes: Tensor) -> None:
        """Make room for a reward and a return of these `sizes [2]`, in the environment's units."""
        if not self.follows:
            return
        self.largest.copy_(torch.maximum(self.largest, sizes))
        reward, size = self.largest
        scaled_size = FILLED_SUPPORT if self._fills_support else MIDDLE * (size / reward).sqrt()
        self.factor.copy_(torch.where(reward > NO_REWARD, scaled_size / size, 1.0))

    def fill_support(self, given_size: float | None) -> None:
        """Suit an automatic factor to a categorical head. It is settled for good if the support's size is given."""
        self._fills_support = True
        if self.follows and given_size is not None:
            self.follows = False
            self.factor.fill_(2 ** math.floor(math.log2(SUPPORT / given_size)))  # a power of two rounds nothing


class ValueScale(NamedTuple):
    """How a network's outputs relate to returns of scaled rewards."""

    rewards: RewardScaler
    rescales: bool = False

    def to_network(self, returns: Tensor) -> Tensor:
        return maths.rescale(returns) if self.rescales else returns

    def from_network(self, values: Tensor) -> Tensor:
        return maths.unrescale(values) if self.rescales else values
