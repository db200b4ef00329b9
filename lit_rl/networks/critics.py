"""Critics over bins. Each can search for the best bins, and score the choices along a known path."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from lit_rl.backend.modules import Module
from lit_rl.errors import ConfigError
from lit_rl.networks.heads import ReturnHead
from lit_rl.networks.layers import Layers
from lit_rl.networks.readouts import Outputs, Prediction
from lit_rl.networks.team_input import CriticInput
from lit_rl.networks.units import ValueScale
from lit_rl.spaces.codecs import Codec, ZoomCodec

Choose = Callable[[Prediction], Tensor]
"""Gives the bins `[..., D]` to take."""


class FlatCritic(Module):
    """Values `[B, D, K, N]` for all bins at once."""

    def __init__(
        self,
        features: int,
        layers: Layers,
        head: ReturnHead,
        scale: ValueScale,
        dims: int,
        bins: int,
        *,
        dueling: bool = False,
    ) -> None:
        super().__init__()
        self.layers = layers
        self.trunk, width = layers.trunk(features)
        self.readout = head.readout(Outputs(layers, width, dims, bins, dueling), scale)

    def forward(
        self, features: CriticInput, legal: Tensor | None, path: Tensor | None = None, *, learning: bool = False
    ) -> Prediction:
        return self.readout(self.layers.run(self.trunk, features), legal, learning=learning)

    def search(self, features: Tensor, legal: Tensor | None, choose: Choose) -> tuple[Tensor, Prediction]:
        """The chosen bins `[B, D]`, and the prediction for all bins."""
        prediction = self(features, legal)
        return choose(prediction), prediction


class ZoomCritic(Module):
    """One network for all levels, told the level and the midpoint reached so far: `[B, L, D, K, N]`.

    For sequences of S actions it is `[B, L, S, D, K, N]`, and a GRU runs over the positions.
    """

    codes: Tensor  # [L, L], one-hot levels; for sequences [L, S, L + S], with one-hot positions
    half_widths: Tensor  # of a bin at each level, where the whole range is [−1, 1]
    is_choice: Tensor | None  # [D], the dimensions that keep the bin of their first level

    def __init__(
        self,
        features: int,
        layers: Layers,
        head: ReturnHead,
        scale: ValueScale,
        codec: ZoomCodec,
        *,
        dueling: bool,
        length: int | None,
    ) -> None:
        super().__init__()
        if not layers.hidden_sizes:
            raise ConfigError("A coarse-to-fine critic needs at least one hidden layer in hidden_sizes.")
        if length and layers.members > 1:
            raise ConfigError("Action sequences cannot have an ensemble: a GRU has no batched form for members.")
        self.layers = layers
        self.levels = codec.levels
        self.bins = codec.bins
        dims = codec.dims
        self.action_shape: tuple[int, ...] = (dims,)
        self._level_axis = 1 if layers.members == 1 else 2
        codes = torch.eye(self.levels)
        if length:
            self.action_shape = (length, dims)
            positions = torch.eye(length).expand(self.levels, -1, -1)
            codes = torch.cat([codes.unsqueeze(1).expand(-1, length, -1), positions], -1)
        half_widths = float(self.bins) ** -torch.arange(1, self.levels + 1)
        self.register_buffer("codes", codes, persistent=False)
        self.register_buffer("half_widths", half_widths.view(-1, *[1] * len(self.action_shape)), persistent=False)
        self.register_buffer("is_choice", codec.is_choice, persistent=False)
        trunk, width = layers.trunk(features)
        # The first layer is split, so that the features pass through it once for all levels.
        self.from_features = trunk[0]
        self.trunk = trunk[1:]
        self.from_interval = layers.plain(dims + codes.shape[-1], layers.hidden_sizes[0])
        self.gru = nn.GRU(width, width, batch_first=True) if length else None
        self.readout = head.readout(Outputs(layers, width, dims, self.bins, dueling), scale)

    def forward(self, features: Tensor, legal: Tensor | None, path: Tensor, *, learning: bool = False) -> Prediction:
        """The prediction for all bins of each level, given the bins `path [B, L, D]` that lead there."""
        moves = self._moves(path, self.half_widths)
        midpoints = moves.cumsum(1) - moves
        embedded = self._embed(features).unsqueeze(self._level_axis)
        return self._predict(embedded, midpoints, self.codes, learning=learning)

    def search(self, features: Tensor, legal: Tensor | None, choose: Choose) -> tuple[Tensor, Prediction]:
        """The bins `[B, L, D]` that are chosen level by level, and the prediction for all bins along that path."""
        embedded = self._embed(features)
        midpoint = features.new_zeros(features.shape[0], *self.action_shape).float()
        path: list[Tensor] = []
        predictions = []
        for code, half_width in zip(self.codes, self.half_widths, strict=True):
            prediction = self._predict(embedded, midpoint, code, learning=False)
            bins = choose(prediction)
            if path and self.is_choice is not None:
                bins = torch.where(self.is_choice, path[0], bins)
            midpoint = midpoint + self._moves(bins, half_width)
            path.append(bins)
            predictions.append(prediction)
        return torch.stack(path, 1), Prediction.stack(predictions, self._level_axis)

    def _moves(self, bins: Tensor, half_width: Tensor) -> Tensor:
        """How far choosing `bins` moves the midpoint, where the whole range is [−1, 1]."""
        return (2 * bins + (1 - self.bins)) * half_width

    def _embed(self, features: Tensor) -> Tensor:
        embedded = self.from_features(self.layers.spread(features))
        return embedded if self.gru is None else embedded.unsqueeze(-2)

    def _predict(self, embedded: Tensor, midpoint: Tensor, code: Tensor, *, learning: bool) -> Prediction:
        interval = torch.cat([midpoint, code.expand(midpoint.shape[0], *code.shape)], -1)
        hidden = self.trunk(embedded + self.from_interval(self.layers.spread(interval)))
        if self.gru is not None:
            hidden = self.gru(hidden.flatten(0, -3))[0].view(hidden.shape)
        return self.readout(hidden, None, learning=learning)


Critic = FlatCritic | ZoomCritic


def make_critic(
    features: int,
    layers: Layers,
    codec: Codec,
    head: ReturnHead,
    scale: ValueScale,
    *,
    dueling: bool,
    plan_length: int | None = None,
) -> Critic:
    """The critic that scores the bins of a codec."""
    if isinstance(codec, ZoomCodec):
        return ZoomCritic(features, layers, head, scale, codec, dueling=dueling, length=plan_length)
    return FlatCritic(features, layers, head, scale, codec.dims, codec.bins, dueling=dueling)
