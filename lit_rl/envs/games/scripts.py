"""The groups of a team that the environment moves, and not the agent."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from lit_rl.envs.games.opponents import AgentOpponent, Opponent, Turn
from lit_rl.errors import ConfigError
from lit_rl.policies.groups import GroupActor
from lit_rl.spaces.groups import Place
from lit_rl.types.protocols import LAST_REWARD, Observed, Policy, PolicyState


class Sight(NamedTuple):
    """What a player who is to act has been shown."""

    obs: Any
    mask: np.ndarray | None
    reward: float
    is_new: bool


class Script:
    """Moves one group. Its draws follow from the episode's seed, so a saved episode comes back without a log."""

    def __init__(self, opponent: Opponent, place: Place) -> None:
        self._opponent, self.place = opponent, place
        self._policy = _policy_for(opponent, place) if isinstance(opponent, AgentOpponent) else None

    def begin(self, seed: int) -> None:
        self._rng = np.random.default_rng([seed, 1, self.place.players.start])
        self._state: PolicyState = self._policy.initial_state(self.place.spaces.team_size) if self._policy else {}

    def moves(self, sights: list[Sight | None]) -> list[list[Any]]:
        """A flat action for each player. None stands for one who is absent, and gets any."""
        if self._policy is not None:
            return self._decide(self._policy, sights)
        spaces, idle = self.place.spaces, [0] * self.place.spaces.actions.dims
        turns = (sight and Turn(*sight[:3], {}, self._rng, spaces) for sight in sights)
        return [self._opponent.legal_move(turn) if turn else idle for turn in turns]

    def _decide(self, policy: Policy, sights: list[Sight | None]) -> list[list[Any]]:
        """For all players at once, as they may talk."""
        layout, rows = self.place.spaces.observations, len(sights)
        obs = {name: np.stack([blank] * rows) for name, blank in layout.blank().items()}
        masked = any(sight and sight.mask is not None for sight in sights)
        mask = np.ones((rows, policy.spaces.actions.mask_size), bool) if masked else None
        for row, sight in enumerate(sights):
            for name, array in self._state.items():
                if sight is None or sight.is_new:
                    array[row] = 0
                elif name == LAST_REWARD:
                    array[row] = sight.reward
            for name, leaf in layout.to_batch(sight.obs)[0].items() if sight else ():
                obs[name][row] = leaf[0]
            if mask is not None and sight and sight.mask is not None:
                mask[row] = sight.mask
        alive = np.array([sight is not None for sight in sights])
        actions, self._state, _ = policy.decide(Observed(obs, mask, alive), self._state)
        return actions.tolist()


def _policy_for(opponent: AgentOpponent, place: Place) -> Policy:
    policy, group = opponent.policy, place.group
    if isinstance(policy, GroupActor):
        if (member := policy.actor_of(group.players[0])) is None:
            raise ConfigError(f"The opponent {opponent.name} has no network for {group.players[0]}.")
        if any(policy.actor_of(player) is not member for player in group.players):
            raise ConfigError(
                f"The opponent {opponent.name} parts the players of {group.name}. Set data.groups as it did."
            )
        policy = member
    if not dataclasses.replace(policy.spaces, players=group.players, masked=place.spaces.masked).suits(place.spaces):
        raise ConfigError(f"The opponent {opponent.name} is for {policy.spaces}, but {group.name} has {place.spaces}.")
    return policy
