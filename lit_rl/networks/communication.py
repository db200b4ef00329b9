"""The `communication` option, and the network that it makes."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lit_rl.backend.modules import Module
from lit_rl.errors import ConfigError, check_choice, check_count, check_number
from lit_rl.networks.layers import Layers
from lit_rl.networks.messages import Messages
from lit_rl.networks.teams import Teams
from lit_rl.runs.options.recipes import Part
from lit_rl.spaces import Spaces


@dataclass(frozen=True)
class Communication(Part):
    """Lets the players of a team pass learned messages to one another within each step, before they act.

    Args:
        join: How a player joins the messages that it gets: `attention`, `max`, `mean` or `sum`.
        rounds: Rounds of messages in each step. In a second one, players can answer or pass on what they heard.
        hidden_size: The width of the features that messages are made from, and that they change.
        message_size: The width of a message.
        heads: Attention heads, which share `message_size` evenly.
        gated: Each player also chooses whether it talks in the next step, as in IC3Net. A silent one hears nothing.
        initial_gate_rate: How often gates open before any learning.
    """

    pure = True

    join: str = "attention"
    rounds: int = 1
    hidden_size: int = 64
    message_size: int = 32
    heads: int = 2
    gated: bool = False
    initial_gate_rate: float = 0.9

    def __post_init__(self) -> None:
        check_choice("communication.join", self.join, Messages.by_name)
        for name in ("rounds", "hidden_size", "message_size", "heads"):
            check_count(f"communication.{name}", getattr(self, name))
        check_number("communication.initial_gate_rate", self.initial_gate_rate, "(0, 1)")
        if self.join != "attention" and self.heads != Communication.heads:
            raise ConfigError(f"communication.heads is for attention, and the join is {self.join}. Drop it.")
        if self.join == "attention" and self.message_size % self.heads:
            raise ConfigError(
                f"communication.message_size={self.message_size} must be a multiple of heads={self.heads}."
            )
        if not self.gated and self.initial_gate_rate != Communication.initial_gate_rate:
            raise ConfigError("communication.initial_gate_rate is for gates. Set communication.gated, or drop it.")

    def check_team(self, spaces: Spaces) -> None:
        """Refuse spaces in which nobody could hear anybody."""
        if not spaces.groups and spaces.team_size == 1:
            raise ConfigError(f"communication needs a team of several players, but the run has {spaces}. Drop it.")
        if spaces.groups and all(len(group.players) == 1 for group in spaces.groups if not group.scripted):
            raise ConfigError(
                "Messages pass within each group, and every group that learns has one player. Give the players equal "
                "spaces and one group, or drop communication."
            )

    def messages(self, spaces: Spaces, *, layers: int) -> Messages:
        """Its messages, with so many `layers` for the rounds to take turns with."""
        kind = Messages.by_name[self.join]
        sizes = (int(self.hidden_size), int(self.message_size))
        return kind(spaces, *sizes, layers=layers, gated=self.gated, heads=int(self.heads))


class Channel(Module):
    """A dense layer, and then for each round of `messages` one that adds to its features what a player has heard.

    Attributes:
        size: The width of its output.
    """

    def __init__(self, options: Communication, spaces: Spaces, features: int, activation: str) -> None:
        super().__init__()
        self.size = int(options.hidden_size)
        rounds = int(options.rounds)
        layers = Layers((self.size,), activation=activation)
        self.embed, _ = layers.trunk(features)
        self.messages = options.messages(spaces, layers=rounds)
        self.updates = nn.ModuleList(layers.trunk(self.size + int(options.message_size))[0] for _ in range(rounds))
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.orthogonal_(layer.weight)
                nn.init.zeros_(layer.bias)

    def forward(self, features: Tensor, teams: Teams) -> Tensor:
        """`[N, size]` for the `features [N, F]` of the players of `teams`."""
        hidden: Tensor = self.embed(features)
        for number, update in enumerate(self.updates):
            heard = self.messages(hidden, teams, number)
            hidden = hidden + update(torch.cat([hidden, heard], 1))
        return hidden
