"""QMIX's network from the values of a team's players to the team's."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional as F

from lit_rl.backend.modules import Module
from lit_rl.errors import check_count
from lit_rl.networks.layers import MLP
from lit_rl.runs.options.recipes import Part


@dataclass(frozen=True)
class Mixing(Part):
    """Learns a team's value as a function of its state that rises with each player's (Rashid et al., 2018).

    Args:
        width: Of the one hidden layer between the players' values and the team's.
        hyper_width: Of the hidden layers that make its weights from the state.
    """

    width: int = 32
    hyper_width: int = 64

    pure = True

    def __post_init__(self) -> None:
        check_count("mixing.width", self.width)
        check_count("mixing.hyper_width", self.hyper_width)


class MixingNetwork(Module):
    """The team's value `ELU(q · |W₁(s)| + b(s)) · |w₂(s)| + V(s)`, from its players' values q and its state s.

    No weight is negative, so each player's best action is also the team's.
    """

    def __init__(self, options: Mixing, players: int, state_size: int) -> None:
        super().__init__()
        width = int(options.width)
        hyper_sizes = [int(options.hyper_width)]
        self.first = MLP(state_size, hyper_sizes, players * width)
        self.bias = nn.Linear(state_size, width)
        self.second = MLP(state_size, hyper_sizes, width)
        self.value = MLP(state_size, [width], 1)

    def forward(self, values: Tensor, state: Tensor) -> Tensor:
        """`[E, ...]` from `values [E, P, ...]` and `state [E, S]`. Each trailing entry is mixed on its own."""
        teams, players = values.shape[:2]
        weights = self.first(state).abs().view(teams, players, 1, -1)
        hidden = F.elu((values.reshape(teams, players, -1, 1) * weights).sum(1) + self.bias(state).unsqueeze(1))
        mixed = (hidden * self.second(state).abs().unsqueeze(1)).sum(-1) + self.value(state)
        return mixed.view(teams, *values.shape[2:])
