"""SimbaV2's layers (Lee et al., 2025), in which features and weights have unit length.

Nothing can grow, so the learning rate keeps its effect and the critic stays steady on a moving target. There are no
batch statistics. With M members, tensors are `[M, B, ...]`, and otherwise `[B, ...]`.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lit_rl.backend.modules import Module

SHIFT = 3.0  # an entry beside the input, from which its length can still be told at unit length
EXPANSION = 4


def unit_length(x: Tensor) -> Tensor:
    return x * (x.square().sum(-1, keepdim=True) + 1e-12).rsqrt()


def _shape(members: int, *sizes: int) -> tuple[int, ...]:
    return sizes if members == 1 else (members, *sizes)


class UnitLinear(Module):
    """A linear layer without a bias, in which the weights of each output have unit length."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(_shape(members, inputs, outputs)))
        for matrix in self.weight.detach().view(-1, inputs, outputs):
            nn.init.orthogonal_(matrix)
        self.renormalize()

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight

    @torch.no_grad()
    def renormalize(self) -> None:
        """Return the weights to unit length. The learner calls this after every update."""
        self.weight.mul_(self.weight.square().sum(-2, keepdim=True).rsqrt_())


class Gain(Module):
    """A learned factor for each feature, which starts at `initial` and moves as a weight of size `size` would."""

    def __init__(self, members: int, width: int, initial: float, size: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full(_shape(members, 1, width), size))
        self.ratio = initial / size

    def forward(self, x: Tensor) -> Tensor:
        return x * (self.weight * self.ratio)


class Embedding(Module):
    """From any input to features of unit length."""

    def __init__(self, members: int, inputs: int, width: int) -> None:
        super().__init__()
        size = math.sqrt(2 / width)
        self.linear = UnitLinear(members, inputs + 1, width)
        self.gain = Gain(members, width, size, size)

    def forward(self, x: Tensor) -> Tensor:
        x = unit_length(F.pad(x, (0, 1), value=SHIFT))
        return unit_length(self.gain(self.linear(x)))


class Block(Module):
    """Moves features of unit length a learned share of the way towards the output of a small network."""

    def __init__(self, members: int, width: int, blocks: int, activation: nn.Module) -> None:
        super().__init__()
        inner = EXPANSION * width
        size = math.sqrt(2 / inner)
        self.widen = UnitLinear(members, width, inner)
        self.gain = Gain(members, inner, size, size)
        self.activation = activation
        self.narrow = UnitLinear(members, inner, width)
        self.share = Gain(members, width, 1 / (blocks + 1), 1 / math.sqrt(width))

    def forward(self, x: Tensor) -> Tensor:
        proposed = unit_length(self.narrow(self.activation(self.gain(self.widen(x)))))
        return unit_length(x + self.share(proposed - x))


class Output(Module):
    """From features of unit length to outputs of any size."""

    def __init__(self, members: int, width: int, outputs: int) -> None:
        super().__init__()
        self.mix = UnitLinear(members, width, width)
        self.gain = Gain(members, width, 1.0, 1.0)
        self.linear = UnitLinear(members, width, outputs)
        self.bias = nn.Parameter(torch.zeros(_shape(members, 1, outputs)))

    def forward(self, x: Tensor) -> Tensor:
        outputs: Tensor = self.linear(self.gain(self.mix(x))) + self.bias
        return outputs
