"""The layers that read a game's position for one seat."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lit_rl.backend.modules import Module
from lit_rl.networks.layers import Layers
from lit_rl.networks.policies import nearly_zero_linear
from lit_rl.types.games import Symmetry


class Mirror(Module):
    """Turns the second side's view into the first's, so that what one side learns serves both.

    Its permutations are saved with the weights. Until `adopt` it changes nothing.
    """

    observation: Tensor
    moves: Tensor  # for each move, its number in the mirrored view

    def __init__(self, observation_shape: tuple[int, ...], moves: int) -> None:
        super().__init__()
        self.register_buffer("observation", torch.arange(math.prod(observation_shape)))
        self.register_buffer("moves", torch.arange(moves))

    def adopt(self, mirror: Symmetry) -> None:
        observation, moves = mirror
        self.observation.copy_(torch.from_numpy(np.array(observation)))
        self.moves.copy_(torch.from_numpy(np.argsort(moves)))

    def forward(self, obs: Tensor, side: Tensor) -> Tensor:
        """`obs [B, ...]`, mirrored in the rows whose `side [B]` is 1."""
        return _permuted(obs.flatten(1), self.observation, side).view_as(obs)

    def back(self, logits: Tensor, side: Tensor) -> Tensor:
        """`logits [B, moves]` for the game's own moves, from those for the view that the network had."""
        return _permuted(logits, self.moves, side)


class BoardNetwork(Module):
    """From an encoder's features to the logit of the chance of winning, and to a logit for each move if it has any."""

    def __init__(self, features: int, layers: Layers, moves: int | None) -> None:
        super().__init__()
        self.trunk, width = layers.trunk(features + 2)
        self.value = nn.Linear(width, 1)
        self.policy = None if moves is None else nearly_zero_linear(width, moves)

    def forward(self, features: Tensor, side: Tensor, next_sign: Tensor) -> tuple[Tensor, Tensor | None]:
        """The logits `[B]` and `[B, moves]`.

        Many boards show neither whose view they are, nor who is to move. So it is told the `side [B]`, and by
        `next_sign [B]` whether that side moves next (1), the other (−1), or chance (0).
        """
        flags = torch.stack([side.to(features.dtype), next_sign.to(features.dtype)], 1)
        hidden = self.trunk(torch.cat([features, flags], 1))
        win_logit = self.value(hidden).float().squeeze(1)
        if self.policy is None:
            return win_logit, None
        return win_logit, self.policy(hidden).float()


def value_of(win_logit: Tensor) -> Tensor:
    """The expected result, from −1 to 1."""
    return (win_logit / 2).tanh()


def result_loss(win_logit: Tensor, results: Tensor) -> Tensor:
    """The cross-entropy `[B]` of the chance of winning, for `results [B]` from −1 to 1."""
    return F.binary_cross_entropy_with_logits(win_logit, (results + 1) / 2, reduction="none")


def _permuted(rows: Tensor, permutation: Tensor, side: Tensor) -> Tensor:
    both = torch.stack([torch.arange(len(permutation), device=rows.device), permutation])
    return rows.gather(1, both.index_select(0, side))
