"""The input of a critic whose rows share few states, so that its first layer multiplies each state only once."""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor, nn


class TeamInput(NamedTuple):
    """The parts of a critic's input `cat([features, states[rows], actions], -1)`, not yet joined."""

    features: Tensor  # [B, F]
    states: Tensor  # [N, S]
    rows: Tensor  # [B]
    actions: Tensor | None = None  # [B, D]

    def detach(self) -> "TeamInput":
        """The same, with no gradient for the encoders."""
        return self._replace(features=self.features.detach(), states=self.states.detach())

    def whole(self) -> Tensor:
        parts = [self.features, self.states.index_select(0, self.rows)]
        if self.actions is not None:
            parts.append(self.actions)
        return torch.cat(parts, -1)

    def through(self, layers: nn.Sequential) -> Tensor:
        """The output of layers of which the first is linear: `[B, ...]`, or for an ensemble's `[M, B, ...]`."""
        weight: Tensor = layers[0].get_parameter("weight")
        bias = layers[0].get_parameter("bias")
        if isinstance(layers[0], nn.Linear):
            weight = weight.T  # an ensemble's is [M, in, out] as it is
        start = self.features.shape[1]
        end = start + self.states.shape[1]
        x = self.features @ weight[..., :start, :] + bias
        x = x + (self.states @ weight[..., start:end, :]).index_select(-2, self.rows)
        if self.actions is not None:
            x = x + self.actions @ weight[..., end:, :]
        for layer in itertools.islice(layers, 1, None):
            x = layer(x)
        return x


CriticInput = Tensor | TeamInput


def with_actions(seen: CriticInput, actions: Tensor) -> CriticInput:
    """`actions [B, D]` beside what a critic sees."""
    if isinstance(seen, TeamInput):
        return seen._replace(actions=actions)
    return torch.cat([seen, actions], -1)
