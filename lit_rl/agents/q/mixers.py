"""One value for a team, from those of its players.

Shapes: the B rows of a batch are E teams, whose P players lie side by side.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from lit_rl.networks.mixing import MixingNetwork
from lit_rl.types.batches import Observation, Transition, map_fields


class MixingNetworks(NamedTuple):
    """What QMIX mixes with."""

    online: MixingNetwork
    target: MixingNetwork
    read_state: Callable[[Observation], Tensor]


class TeamMixer(NamedTuple):
    """Adds the players' values (VDN; Sunehag et al., 2018), or mixes them with `networks` (QMIX).

    The team learns from its players' mean reward. A player who has left adds nothing.
    """

    players: int
    networks: MixingNetworks | None = None

    def values(self, values: Tensor, batch: Transition) -> Tensor:
        """The teams' values `[E, ...]`, from the players' `values [B, ...]`."""
        weight = torch.ones_like(batch.reward) if batch.weight is None else batch.weight
        present = (weight > 0).view(-1, self.players).float()
        values = _by_team(values, present)
        if self.networks is None:
            return values.sum(1)
        state = self.networks.read_state(self._rows_of(present.argmax(1), batch.critic_obs))
        mixed: Tensor = self.networks.online(values, state)
        return mixed

    def next_values(self, values: Tensor, batch: Transition) -> tuple[Tensor, Tensor]:
        """The same for the target networks' `values` after the steps, with the teams' discounts `[E]`.

        Players' n-step windows may differ. The longest gives the team's discount and its next state.
        """
        discounts = batch.discount.view(-1, self.players)
        player = torch.where(discounts > 0, discounts, 2.0).argmin(1, keepdim=True)
        discount = discounts.gather(1, player)
        values = _by_team(values, discounts / torch.where(discount > 0, discount, 1.0))
        if self.networks is None:
            return values.sum(1), discount[:, 0]
        state = self.networks.read_state(self._rows_of(player[:, 0], batch.next_critic_obs))
        return self.networks.target(values, state), discount[:, 0]

    def rewards(self, rewards: Tensor) -> Tensor:
        return rewards.view(-1, self.players).sum(1) / self.players

    def weights(self, weight: Tensor | None) -> Tensor | None:
        """The teams' weights `[E]`: the largest of their players', as one who has left has 0."""
        return None if weight is None else weight.view(-1, self.players).amax(1)

    def _rows_of(self, player: Tensor, states: Observation | None) -> Observation:
        """Each team's state, from the row of its `player [E]`."""
        assert states is not None
        rows = torch.arange(len(player), device=player.device) * self.players + player
        leaves = states if isinstance(states, Tensor) else dict(states.items())
        selected: Observation = map_fields(lambda leaf: leaf.index_select(0, rows), leaves)
        return selected


def _by_team(values: Tensor, shares: Tensor) -> Tensor:
    """`values [B, ...]` as `[E, P, ...]`, each multiplied by its share of `shares [E, P]`."""
    return values.reshape(*shares.shape, *values.shape[1:]) * shares.view(*shares.shape, *[1] * (values.ndim - 1))
