"""Dense layers that can be noisy, and can hold a whole ensemble."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lit_rl.backend.modules import Module
from lit_rl.errors import ConfigError, check_choice, check_count, check_sizes
from lit_rl.networks.spherical import Block, Embedding, Output
from lit_rl.networks.team_input import CriticInput, TeamInput


class ReLU(Module):
    forward = staticmethod(torch.relu)  # with no Python frames in between


ACTIVATIONS = {"relu": ReLU, "silu": nn.SiLU, "gelu": nn.GELU, "elu": nn.ELU, "tanh": nn.Tanh}
BLOCK_EXPANSION = 4

_UNCHANGED = contextlib.nullcontext()


class NoiseSwitch:
    """Turns the noise of all an agent's layers on or off at once. Target networks share it."""

    on = False

    @contextlib.contextmanager
    def turned_on(self) -> Iterator[None]:
        before = self.on
        self.on = True
        try:
            yield
        finally:
            self.on = before

    def __deepcopy__(self, memo: dict[int, Any]) -> "NoiseSwitch":
        return self


class StackedLinear(Module):
    """M independent linear layers in one batched product: `[M, ..., in]` to `[M, ..., out]`."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = 1 / math.sqrt(inputs)
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(members, 1, outputs).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim == 3:
            return torch.baddbmm(self.bias, x, self.weight)
        return torch.baddbmm(self.bias, x.flatten(1, -2), self.weight).unflatten(1, x.shape[1:-1])


class StackedLayerNorm(Module):
    """Layer normalisation of `[M, ..., width]`, with a gain and a bias for each member."""

    def __init__(self, members: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(members, width))
        self.bias = nn.Parameter(torch.zeros(members, width))

    def forward(self, x: Tensor) -> Tensor:
        shape = (x.shape[0], *[1] * (x.ndim - 2), -1)
        return torch.addcmul(self.bias.view(shape), self.weight.view(shape), F.layer_norm(x, x.shape[-1:]))


class NoisyLinear(Module):
    """A linear layer with learned, factorised Gaussian noise (Fortunato et al., 2018), new at every call."""

    def __init__(self, mean: nn.Module, scale: nn.Module, sizes: tuple[int, int], switch: NoiseSwitch) -> None:
        super().__init__()
        self.mean = mean
        self.scale = scale
        self.sizes = sizes  # of the input and the output
        self.switch = switch
        for parameter in scale.parameters():
            nn.init.constant_(parameter, 0.5 / math.sqrt(sizes[0]))

    def forward(self, x: Tensor) -> Tensor:
        if not self.switch.on:
            return self.mean(x)
        normal = torch.randn(sum(self.sizes), device=x.device)
        input_noise, output_noise = normal.abs().sqrt().copysign(normal).split(list(self.sizes))
        return torch.addcmul(self.mean(x), self.scale(x * input_noise), output_noise)


class Residual(Module, nn.Sequential):
    """Layers whose output is added to their input."""

    def forward(self, x: Tensor) -> Tensor:
        hidden = x
        for layer in self:
            hidden = layer(hidden)
        return x + hidden


@dataclass(frozen=True)
class Layers:
    """Makes the layers of one network. With several members, tensors have a leading member axis."""

    hidden_sizes: Sequence[int]
    layer_norm: bool = False
    activation: str = "relu"
    members: int = 1
    noisy: bool = False
    residual: bool = False  # each hidden size is then a block
    spherical: bool = False  # the same, with SimbaV2's layers
    switch: NoiseSwitch = field(default_factory=NoiseSwitch)

    def __post_init__(self) -> None:
        if self.residual and self.spherical:
            raise ConfigError("A network is either residual or spherical. Drop residual.")
        if (self.residual or self.spherical) and len(set(self.hidden_sizes)) != 1:
            kind = "residual" if self.residual else "spherical"
            raise ConfigError(
                f"With {kind}, hidden_sizes has one entry for each block, and all are equal, as in [256, 256]; got "
                f"{list(self.hidden_sizes)}."
            )

    def noise(self, *, on: bool) -> contextlib.AbstractContextManager[None]:
        """A context within which noisy layers add their noise, if it is `on`."""
        return self.switch.turned_on() if on and self.noisy else _UNCHANGED

    def plain(self, inputs: int, outputs: int) -> nn.Module:
        """A linear layer that is never noisy."""
        if self.members == 1:
            return nn.Linear(inputs, outputs)
        return StackedLinear(self.members, inputs, outputs)

    def linear(self, inputs: int, outputs: int) -> nn.Module:
        if self.spherical:
            return Output(self.members, inputs, outputs)
        layer = self.plain(inputs, outputs)
        if not self.noisy:
            return layer
        return NoisyLinear(layer, self.plain(inputs, outputs), (inputs, outputs), self.switch)

    def trunk(self, inputs: int) -> tuple[nn.Sequential, int]:
        """The hidden layers, and the width of what they give."""
        if self.residual:
            return self._residual_trunk(inputs, self.hidden_sizes[0]), self.hidden_sizes[0]
        if self.spherical:
            return self._spherical_trunk(inputs, self.hidden_sizes[0]), self.hidden_sizes[0]
        trunk = nn.Sequential()
        for width in self.hidden_sizes:
            trunk.append(self.linear(inputs, width))
            if self.layer_norm:
                trunk.append(self._norm(width))
            trunk.append(ACTIVATIONS[self.activation]())
            inputs = width
        return trunk, inputs

    def spread(self, x: Tensor) -> Tensor:
        """Give every member the same input."""
        return x if self.members == 1 else x.expand(self.members, *x.shape)

    def run(self, trunk: nn.Sequential, x: CriticInput) -> Tensor:
        """The output of a `trunk`, for every member."""
        if isinstance(x, TeamInput):
            if len(trunk) and not self.spherical:
                return x.through(trunk)
            x = x.whole()
        if self.members > 1:
            x = self.spread(x)
        hidden: Tensor = trunk(x)
        return hidden

    def _norm(self, width: int) -> nn.Module:
        return nn.LayerNorm(width) if self.members == 1 else StackedLayerNorm(self.members, width)

    def _residual_trunk(self, inputs: int, width: int) -> nn.Sequential:
        """SimBa's (Lee et al., 2025): a linear layer, blocks `x + W₂ f(W₁ LN(x))`, and a last LayerNorm."""
        trunk = nn.Sequential(self.linear(inputs, width))
        inner = BLOCK_EXPANSION * width
        for _ in self.hidden_sizes:
            activation = ACTIVATIONS[self.activation]()
            trunk.append(Residual(self._norm(width), self.linear(width, inner), activation, self.linear(inner, width)))
        return trunk.append(self._norm(width))

    def _spherical_trunk(self, inputs: int, width: int) -> nn.Sequential:
        trunk = nn.Sequential(Embedding(self.members, inputs, width))
        for _ in self.hidden_sizes:
            trunk.append(Block(self.members, width, len(self.hidden_sizes), ACTIVATIONS[self.activation]()))
        return trunk


class MLP(Module):
    """Dense layers from `[B, inputs]` to `[B, outputs]`, or for an ensemble to `[members, B, outputs]`."""

    def __init__(
        self,
        inputs: int,
        hidden_sizes: Sequence[int],
        outputs: int,
        activation: str = "relu",
        layer_norm: bool = False,
        members: int | None = None,
        residual: bool = False,
    ) -> None:
        """The last layer is linear.

        Args:
            inputs: Numbers in each row of the input.
            hidden_sizes: The widths of the hidden layers.
            outputs: Numbers in each row of the output.
            activation: `relu`, `silu`, `gelu`, `elu` or `tanh`.
            layer_norm: Normalise each hidden layer.
            members: Make this many independent networks, which run in one batched pass.
            residual: Make each hidden size a residual block, as in SimBa.
        """
        super().__init__()
        self.members = None if members is None else check_count("members", members)
        activation = check_choice("activation", activation, ACTIVATIONS)
        self._layers = Layers(check_sizes(hidden_sizes), layer_norm, activation, self.members or 1, residual=residual)
        self.trunk, width = self._layers.trunk(inputs)
        self.last = self._layers.linear(width, outputs)

    def forward(self, x: CriticInput) -> Tensor:
        outputs: Tensor = self.last(self._layers.run(self.trunk, x)).float()
        return outputs.unsqueeze(0) if self.members == 1 else outputs
