"""A team of unlike players: who belongs to which group, and where a group's part of the team's rows lies."""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import gymnasium as gym
import numpy as np
from torch import Tensor

from lit_rl.errors import ConfigError, did_you_mean
from lit_rl.spaces import Group, Spaces

EACH = "each"
Grouping = Mapping[str, Sequence[str]] | str
"""The players of each group, or `each` for one group a player."""

Rows = TypeVar("Rows", np.ndarray, Tensor)


class GroupLayout(NamedTuple):
    """Where one group lies within the rows, observations, actions and masks of its team."""

    group: Group
    spaces: Spaces  # as if its players were a team of their own
    team_size: int
    players: slice
    leaves: dict[str, str]  # the team's name for each of its observation leaves
    dims: slice  # of a flat action
    choices: slice  # of a flat mask

    @property
    def name(self) -> str:
        return self.group.name

    def rows_of(self, rows: Rows) -> Rows:
        """The group's rows `[E × its players, ...]` among `[E × all players, ...]`."""
        shape = rows.shape[1:]
        return rows.reshape(-1, self.team_size, *shape)[:, self.players].reshape(-1, *shape)

    def leaves_of(self, leaves: Mapping[str, Any]) -> dict[str, Any]:
        """The group's observation leaves among the team's, under its own names."""
        return {name: leaves[team_name] for name, team_name in self.leaves.items()}


def group_layouts(team: Spaces) -> list[GroupLayout]:
    """The layout of each of a team's groups, which lie one after another."""
    layouts = []
    players = dims = choices = slice(0, 0)
    for number, group in enumerate(team.groups):
        spaces = Spaces(group.observation_space, group.action_space, team.masked, group.players)
        actions = spaces.actions
        players = _after(players, len(group.players))
        dims = _after(dims, actions.dims)
        choices = _after(choices, actions.mask_size if actions.discrete else 0)
        bounds = None
        if team.action_bounds is not None and not actions.discrete:
            low, high = team.action_bounds
            bounds = (low[dims], high[dims])
        spaces = dataclasses.replace(
            spaces, critic_space=team.critic_space, action_bounds=bounds, listed_players=team.listed_players
        )
        leaves = {name: f"{number}.{position}" for position, name in enumerate(spaces.observations.leaves)}
        layouts.append(GroupLayout(group, spaces, team.team_size, players, leaves, dims, choices))
    return layouts


def team_spaces(by_player: Mapping[str, Spaces], grouping: Grouping | None, scripted: Collection[str]) -> Spaces:
    """The spaces of a team. Players who are all alike, and whom no `grouping` parts, need no groups."""
    named = _by_spaces(by_player) if grouping is None else _as_given(by_player, grouping)
    unknown = sorted(set(scripted) - set(named))
    if unknown:
        raise ConfigError(
            f"opponent: there is no group {unknown[0]}. The groups are {', '.join(named)}; data.groups makes others."
        )
    if grouping is None and len(named) == 1 and not scripted:
        return dataclasses.replace(next(iter(by_player.values())), players=tuple(by_player))

    groups = []
    leaves = []
    for name, players in named.items():
        spaces = by_player[players[0]]
        groups.append(Group(name, tuple(players), spaces.observation_space, spaces.action_space, name in scripted))
        leaves.append(gym.spaces.Tuple(spaces.observations.leaves.values()))
    return Spaces(
        gym.spaces.Tuple(leaves),
        gym.spaces.Tuple(group.action_space for group in groups),
        players=tuple(player for group in groups for player in group.players),
        groups=tuple(groups),
        listed_players=tuple(by_player),
    )


def _after(previous: slice, length: int) -> slice:
    return slice(previous.stop, previous.stop + length)


def _by_spaces(by_player: Mapping[str, Spaces]) -> dict[str, list[str]]:
    """Group the players with equal spaces. A group is named after them, without their numbers if that is enough."""
    alike: list[list[str]] = []
    for player, spaces in by_player.items():
        for players in alike:
            if by_player[players[0]].matches(spaces):
                players.append(player)
                break
        else:
            alike.append([player])
    stems = ["+".join(dict.fromkeys(map(_without_number, players))) for players in alike]
    named = {}
    for stem, players in zip(stems, alike, strict=True):
        named[stem if stems.count(stem) == 1 else "+".join(players)] = players
    return named


def _without_number(player: str) -> str:
    return re.sub(r"(?<=\D)[-_]\d+$", "", player)


def _as_given(by_player: Mapping[str, Spaces], grouping: Grouping) -> dict[str, list[str]]:
    """A user's groups, once they are checked."""
    if grouping == EACH:
        return {player: [player] for player in by_player}
    if not isinstance(grouping, Mapping) or any(isinstance(given, str) or not given for given in grouping.values()):
        raise ConfigError(f"groups must be `each`, or give each group a list of players; got {grouping!r}.")
    named = {str(name): list(map(str, players)) for name, players in grouping.items()}
    listed = [player for players in named.values() for player in players]
    for player in listed:
        if player not in by_player:
            hint = did_you_mean(player, by_player) or f" There are {', '.join(by_player)}."
            raise ConfigError(f"groups: there is no player {player}.{hint}")
    for player in by_player:
        if listed.count(player) != 1:
            raise ConfigError(f"groups must name each player once, but names {player} {listed.count(player)} times.")
    for name, (first, *others) in named.items():
        for other in others:
            if not by_player[first].matches(by_player[other]):
                raise ConfigError(
                    f"The group {name} shares one network, but {first} has {by_player[first]}, and {other} has "
                    f"{by_player[other]}. Give them a group each."
                )
    return named
