"""From the rows of players to the rows that are learned from. A team's P players lie side by side."""

from dataclasses import dataclass

from torch import Tensor


class Mixer:
    """As it is, each player learns from its own reward."""

    def values(self, values: Tensor) -> Tensor:
        """The team's value from its players' `values [R, ...]`."""
        return values

    def rewards(self, rewards: Tensor) -> Tensor:
        return rewards

    def shared(self, tensor: Tensor) -> Tensor:
        """One entry for each team, from `tensor [..., R]` in which its players agree."""
        return tensor


@dataclass(frozen=True)
class SumMixer(Mixer):
    """VDN: the sum of the players' values learns from their mean reward (Sunehag et al., 2018)."""

    players: int

    def values(self, values: Tensor) -> Tensor:
        return values.reshape(-1, self.players, *values.shape[1:]).sum(1)

    def rewards(self, rewards: Tensor) -> Tensor:
        return self.values(rewards) / self.players

    def shared(self, tensor: Tensor) -> Tensor:
        return tensor[..., :: self.players]
