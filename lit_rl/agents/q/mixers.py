"""From the rows of players to the rows that are learned from. A team's P players lie side by side."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from lit_rl.networks.mixing import MixingNetwork
from lit_rl.training.encoding import EncodedSteps
from lit_rl.types.batches import Observation, map_fields


class Mixer:
    """As it is, each player learns from its own reward."""

    def values(self, values: Tensor, steps: EncodedSteps) -> Tensor:
        """The team's value from its players' `values [R, ...]`."""
        return values

    def future(self, values: Tensor, steps: EncodedSteps) -> tuple[Tensor, Tensor]:
        """The same for the target networks' `values` after the steps, and the discount that they get."""
        return values, steps.discount

    def rewards(self, rewards: Tensor) -> Tensor:
        return rewards

    def shared(self, tensor: Tensor) -> Tensor:
        """One entry for each team from `tensor [..., R]`: the largest, as a player who has left has 0."""
        return tensor


@dataclass(frozen=True)
class SumMixer(Mixer):
    """VDN: the sum of the players' values learns from their mean reward (Sunehag et al., 2018).

    A player who has left adds nothing.
    """

    players: int

    def values(self, values: Tensor, steps: EncodedSteps) -> Tensor:
        return self._scaled(values, self._present(steps)).sum(1)

    def future(self, values: Tensor, steps: EncodedSteps) -> tuple[Tensor, Tensor]:
        discount, shares, _ = self._longest_window(steps)
        return self._scaled(values, shares).sum(1), discount

    def rewards(self, rewards: Tensor) -> Tensor:
        return rewards.view(-1, self.players).sum(1) / self.players

    def shared(self, tensor: Tensor) -> Tensor:
        return torch.unflatten(tensor, -1, (-1, self.players)).amax(-1)

    def _present(self, steps: EncodedSteps) -> Tensor:
        weight = torch.ones_like(steps.reward) if steps.weight is None else steps.weight
        return (weight > 0).view(-1, self.players).float()

    def _longest_window(self, steps: EncodedSteps) -> tuple[Tensor, Tensor, Tensor]:
        """The team's discount `[E]`, each player's multiple of it `[E, P]`, and the player `[E]` whose it is."""
        discounts = steps.discount.view(-1, self.players)
        player = torch.where(discounts > 0, discounts, 2.0).argmin(1, keepdim=True)
        discount = discounts.gather(1, player)
        return discount[:, 0], discounts / torch.where(discount > 0, discount, 1.0), player[:, 0]

    def _scaled(self, values: Tensor, shares: Tensor) -> Tensor:
        """`[E, P, ...]`."""
        return values.reshape(*shares.shape, *values.shape[1:]) * shares.view(*shares.shape, *[1] * (values.ndim - 1))


@dataclass(frozen=True)
class MonotonicMixer(SumMixer):
    """QMIX: a network that the team's state makes takes the place of the sum."""

    network: MixingNetwork
    target_network: MixingNetwork
    read_state: Callable[[Observation], Tensor]

    def values(self, values: Tensor, steps: EncodedSteps) -> Tensor:
        present = self._present(steps)
        return self.network.forward(self._scaled(values, present), self._state(steps.critic_obs, present.argmax(1)))

    def future(self, values: Tensor, steps: EncodedSteps) -> tuple[Tensor, Tensor]:
        discount, shares, player = self._longest_window(steps)
        return self.target_network(self._scaled(values, shares), self._state(steps.next_critic_obs, player)), discount

    def _state(self, critic_obs: Observation | None, player: Tensor) -> Tensor:
        """`[E, S]`, from the row of a player who is still there."""
        rows = torch.arange(len(player), device=player.device) * self.players + player
        leaves = critic_obs if isinstance(critic_obs, Tensor | None) else dict(critic_obs.items())
        return self.read_state(map_fields(lambda leaf: leaf.index_select(0, rows), leaves))
