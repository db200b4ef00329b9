"""Messages between the players of a team."""

import torch
from torch import Tensor, nn

from lit_rl.backend.modules import Module
from lit_rl.functional import hearing_weights


class Messages(Module):
    """Gives each player a linear function of the hidden states of the others who talk."""

    def __init__(self, size: int, layers: int, *, gated: bool, average: bool) -> None:
        """The rounds of a step take turns with the `layers`. Unless it is `gated`, all who are present talk."""
        super().__init__()
        self.gated = gated
        self.average = average
        self.layers = nn.ModuleList(nn.Linear(size, size) for _ in range(layers))

    def weights(self, talking: Tensor, present: Tensor) -> Tensor:
        """`[E, P, P]`, how much each player hears of each, from the flags `[E, P]` of E teams."""
        return hearing_weights(talking if self.gated else present, present, self.average)

    def forward(self, hidden: Tensor, weights: Tensor, round_number: int) -> Tensor:
        """What each player hears, `[E × P, size]` like `hidden`, in which a team's players lie side by side."""
        teams = hidden.reshape(-1, weights.shape[1], hidden.shape[1])
        return self.layers[round_number % len(self.layers)](torch.bmm(weights, teams).flatten(0, 1))
