"""The last layer of a critic: from hidden features to N numbers for each bin of each dimension."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lit_rl.backend.modules import Module
from lit_rl.functional import dueling, quantile_fractions
from lit_rl.networks.layers import Layers

COSINES = 64


class Prediction(NamedTuple):
    """A readout's output, which only its return head can interpret.

    Fields are `[..., D, K, N]` or broadcast to that. After `pick` the K axis is gone.
    """

    values: Tensor
    grid: Tensor | None = None  # where the N values sit: a support, or quantile fractions
    edges: Tensor | None = None  # N + 1 learned fractions around the grid
    edge_values: Tensor | None = None  # the quantiles at the inner N − 1 of them

    def pick(self, bins: Tensor) -> "Prediction":
        """Keep the bin `bins [..., D]` of each dimension. An ensemble's member axis stays in front."""
        index = bins.view(*bins.shape, 1, 1)
        values, grid, edges, edge_values = self
        values = _gather(values, index)
        if grid is not None and grid.ndim > 1:
            grid = grid.squeeze(-2)
        if edges is not None:
            edges = edges.squeeze(-2)
        if edge_values is not None:
            edge_values = _gather(edge_values, index)
        return Prediction(values, grid, edges, edge_values)

    def only_bin(self) -> "Prediction":
        """What `pick` gives where there is only one bin."""
        return Prediction._make(field if field is None or field.ndim == 1 else field.squeeze(-2) for field in self)

    @staticmethod
    def stack(predictions: list["Prediction"], axis: int) -> "Prediction":
        """Join predictions along a new axis. A grid that all rows share stays as it is."""
        stacked = []
        for fields in zip(*predictions, strict=True):
            is_shared = fields[0] is None or fields[0].ndim == 1
            stacked.append(fields[0] if is_shared else torch.stack(fields, axis))
        return Prediction(*stacked)


class Outputs(NamedTuple):
    """The sizes of a readout: from `width` hidden features to `bins` outputs for each of `dims` dimensions."""

    layers: Layers
    width: int
    dims: int
    bins: int
    dueling: bool


class BinValues(Module):
    """`[..., width]` to `[..., D, K, N]`. Under dueling the layer has one more row, for the state's value."""

    def __init__(self, outputs: Outputs, per_bin: int) -> None:
        super().__init__()
        self.shape = (outputs.dims, outputs.bins + outputs.dueling, per_bin)
        self.dueling = outputs.dueling
        self.linear = outputs.layers.linear(outputs.width, math.prod(self.shape))

    def forward(self, hidden: Tensor, legal: Tensor | None) -> Tensor:
        values = self.linear(hidden).view(hidden.shape[:-1] + self.shape)
        if values.dtype is not torch.float32:
            values = values.float()
        if not self.dueling:
            return values
        value, advantage = values.split_with_sizes([1, self.shape[1] - 1], dim=-2)
        return dueling(value, advantage, legal)


class FixedReadout(Module):
    """One output for each point of a fixed grid, or a single one if there is none."""

    grid: Tensor | None

    def __init__(self, outputs: Outputs, grid: Tensor | None) -> None:
        super().__init__()
        self.values = BinValues(outputs, 1 if grid is None else len(grid))
        self.register_buffer("grid", grid, persistent=False)

    def forward(self, hidden: Tensor, legal: Tensor | None, *, learning: bool = False) -> Prediction:
        return Prediction(self.values(hidden, legal), self.grid)


class QuantileFunction(Module):
    """The quantiles `[..., D, K, N]` at any `fractions [..., N]` (Dabney et al., 2018)."""

    frequencies: Tensor

    def __init__(self, outputs: Outputs) -> None:
        super().__init__()
        self.embedding = outputs.layers.plain(COSINES, outputs.width)
        self.values = BinValues(outputs, 1)
        self.register_buffer("frequencies", math.pi * torch.arange(COSINES), persistent=False)

    def forward(self, hidden: Tensor, legal: Tensor | None, fractions: Tensor) -> Tensor:
        embedded = self.embedding((fractions.unsqueeze(-1) * self.frequencies).cos()).relu()
        if legal is not None:
            legal = legal.unsqueeze(-3)
        values = self.values(hidden.unsqueeze(-2) * embedded, legal)  # [..., N, D, K, 1]
        return values.squeeze(-1).movedim(-3, -1)


class ImplicitReadout(Module):
    """Random fractions for learning, and evenly spaced ones for acting."""

    grid: Tensor

    def __init__(self, outputs: Outputs, samples: int, quantiles: int) -> None:
        super().__init__()
        self.function = QuantileFunction(outputs)
        self.samples = samples
        self.layers = outputs.layers
        self.register_buffer("grid", quantile_fractions(quantiles), persistent=False)

    def forward(self, hidden: Tensor, legal: Tensor | None, *, learning: bool = False) -> Prediction:
        if learning:
            fractions = torch.rand(*hidden.shape[:-1], self.samples, device=hidden.device)
            return Prediction(self.function(hidden, legal, fractions), fractions[..., None, None, :])
        shared = self.layers.spread(self.grid)
        shared = shared.view(*shared.shape[:-1], *[1] * (hidden.ndim - shared.ndim), -1)
        return Prediction(self.function(hidden, legal, shared), self.grid)


class Proposal(Module):
    """Fractions `[..., N + 1]` from 0 to 1. They start out even, and learn at their own rate."""

    def __init__(self, outputs: Outputs, quantiles: int, lr_scale: float) -> None:
        super().__init__()
        self.lr_scale = lr_scale
        self.linear = outputs.layers.plain(outputs.width, quantiles)
        for parameter in self.linear.parameters():
            nn.init.zeros_(parameter)

    def forward(self, hidden: Tensor) -> Tensor:
        return F.pad(self.linear(hidden.detach()).float().softmax(-1).cumsum(-1), (1, 0))


class ProposedReadout(Module):
    """Fractions that a layer proposes for each state (Yang et al., 2019)."""

    def __init__(self, outputs: Outputs, quantiles: int, lr_scale: float) -> None:
        super().__init__()
        self.function = QuantileFunction(outputs)
        self.proposal = Proposal(outputs, quantiles, lr_scale)

    def forward(self, hidden: Tensor, legal: Tensor | None, *, learning: bool = False) -> Prediction:
        edges = self.proposal(hidden)
        middles = (edges[..., :-1] + edges[..., 1:]).detach() / 2
        values = self.function(hidden, legal, middles)
        edge_values = None
        if learning and edges.requires_grad:
            with torch.no_grad():
                edge_values = self.function(hidden, legal, edges[..., 1:-1])
        return Prediction(values, middles[..., None, None, :], edges[..., None, None, :], edge_values)


def _gather(values: Tensor, index: Tensor) -> Tensor:
    shape = (*values.shape[:-2], 1, values.shape[-1])
    if index.shape != shape:
        index = index.expand(shape)
    return values.gather(-2, index).squeeze(-2)
