"""The groups of a team that the environment moves, and not the agent."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from lit_rl.envs.games.opponents import AgentOpponent, Opponent, Turn
from lit_rl.errors import ConfigError
from lit_rl.policies.groups import TeamActor
from lit_rl.spaces.groups import GroupLayout
from lit_rl.types.protocols import LAST_REWARD, Acts, Observed, PolicyState


class PlayerView(NamedTuple):
    """What a player who is to act has been shown."""

    obs: Any
    mask: np.ndarray | None
    reward: float
    is_new: bool


class ScriptedGroup:
    """Moves one group. Its draws follow from the episode's seed, so a saved episode comes back without a log."""

    def __init__(self, opponent: Opponent, layout: GroupLayout) -> None:
        self.layout = layout
        self._opponent = opponent
        self._policy = _policy_for(opponent, layout) if isinstance(opponent, AgentOpponent) else None
        self._state: PolicyState = {}

    def begin(self, seed: int) -> None:
        """Start an episode."""
        self._rng = np.random.default_rng([seed, 1, self.layout.players.start])
        if self._policy is not None:
            self._state = self._policy.initial_state(self.layout.spaces.team_size)

    def moves(self, views: list[PlayerView | None]) -> list[list[Any]]:
        """A flat action for each player. None stands for one who is absent, and gets any."""
        if self._policy is not None:
            return self._decide(self._policy, views)
        spaces = self.layout.spaces
        moves = []
        for view in views:
            if view is None:
                moves.append([0] * spaces.actions.dims)
            else:
                turn = Turn(view.obs, view.mask, view.reward, memory={}, rng=self._rng, spaces=spaces)
                moves.append(self._opponent.legal_move(turn))
        return moves

    def _decide(self, policy: Acts, views: list[PlayerView | None]) -> list[list[Any]]:
        """The moves of all players in one call, as they may talk."""
        observations = self.layout.spaces.observations
        obs = {name: np.stack([blank] * len(views)) for name, blank in observations.blank().items()}
        mask = None
        for row, view in enumerate(views):
            if view is None or view.is_new:
                for array in self._state.values():
                    array[row] = 0
            elif LAST_REWARD in self._state:
                self._state[LAST_REWARD][row] = view.reward
            if view is None:
                continue
            leaves, _ = observations.to_batch(view.obs)
            for name, leaf in leaves.items():
                obs[name][row] = leaf[0]
            if view.mask is not None:
                if mask is None:
                    mask = np.ones((len(views), policy.spaces.actions.mask_size), bool)
                mask[row] = view.mask
        alive = np.array([view is not None for view in views])
        decision = policy.decide(Observed(obs, mask, alive), self._state)
        self._state = decision.state
        return decision.actions.tolist()


def _policy_for(opponent: AgentOpponent, layout: GroupLayout) -> Acts:
    """The part of an opponent that moves a group, once it is checked to fit."""
    policy = opponent.policy
    players = layout.group.players
    if isinstance(policy, TeamActor):
        member = policy.actor_of(players[0])
        if member is None:
            raise ConfigError(f"The opponent {opponent.name} has no network for {players[0]}.")
        if any(policy.actor_of(player) is not member for player in players):
            raise ConfigError(
                f"The opponent {opponent.name} parts the players of {layout.name}. Set data.groups as it did."
            )
        policy = member
    if not dataclasses.replace(policy.spaces, players=players, masked=layout.spaces.masked).suits(layout.spaces):
        raise ConfigError(
            f"The opponent {opponent.name} is for {policy.spaces}, but {layout.name} has {layout.spaces}."
        )
    return policy
