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


class Place(NamedTuple):
    """A group within the rows of its team."""

    group: Group
    spaces: Spaces  # as if its players were a team of their own
    team_size: int
    players: slice
    leaves: dict[str, str]  # the team's name for each of its observation leaves
    dims: slice  # of a flat action
    choices: slice  # of a flat mask

    def rows_of(self, rows: Rows) -> Rows:
        """`[E × its players, ...]` from `[E × all players, ...]`."""
        shape = rows.shape[1:]
        return rows.reshape(-1, self.team_size, *shape)[:, self.players].reshape(-1, *shape)

    def leaves_of(self, leaves: Mapping[str, Any]) -> dict[str, Any]:
        return {own: leaves[name] for own, name in self.leaves.items()}


def places_in(team: Spaces) -> list[Place]:
    places, players, dims, choices = [], slice(0, 0), slice(0, 0), slice(0, 0)
    for number, group in enumerate(team.groups):
        own = Spaces(group.observation_space, group.action_space, team.masked, group.players)
        players = slice(players.stop, players.stop + len(group.players))
        dims = slice(dims.stop, dims.stop + own.actions.dims)
        choices = slice(choices.stop, choices.stop + (own.actions.mask_size if own.actions.discrete else 0))
        bounds = None if team.action_bounds is None or own.actions.discrete else team.action_bounds
        own = dataclasses.replace(
            own, critic_space=team.critic_space, action_bounds=bounds and (bounds[0][dims], bounds[1][dims])
        )
        leaves = {name: f"{number}.{at}" for at, name in enumerate(own.observations.leaves)}
        places.append(Place(group, own, team.team_size, players, leaves, dims, choices))
    return places


def team_spaces(by_player: Mapping[str, Spaces], grouping: Grouping | None, scripted: Collection[str]) -> Spaces:
    """Players who are all alike, and whom no `grouping` parts, need no groups."""
    named = _by_spaces(by_player) if grouping is None else _as_given(by_player, grouping)
    if unknown := sorted(set(scripted) - set(named)):
        raise ConfigError(
            f"opponent: there is no group {unknown[0]}. The groups are {', '.join(named)}; data.groups makes others."
        )
    if grouping is None and len(named) == 1 and not scripted:
        return dataclasses.replace(next(iter(by_player.values())), players=tuple(by_player))
    firsts = [by_player[players[0]] for players in named.values()]
    groups = tuple(
        Group(name, tuple(players), own.observation_space, own.action_space, name in scripted)
        for (name, players), own in zip(named.items(), firsts, strict=True)
    )
    return Spaces(
        gym.spaces.Tuple(gym.spaces.Tuple(own.observations.leaves.values()) for own in firsts),
        gym.spaces.Tuple(own.action_space for own in firsts),
        players=tuple(player for group in groups for player in group.players),
        groups=groups,
    )


def _by_spaces(by_player: Mapping[str, Spaces]) -> dict[str, list[str]]:
    """A group is named after its players without their numbers, if that tells it from the others."""
    alike: list[list[str]] = []
    for player, spaces in by_player.items():
        if (group := next((group for group in alike if by_player[group[0]].matches(spaces)), None)) is None:
            alike.append(group := [])
        group.append(player)
    stems = ["+".join(dict.fromkeys(re.sub(r"(?<=\D)[-_]\d+$", "", player) for player in group)) for group in alike]
    return {stem if stems.count(stem) == 1 else "+".join(own): own for stem, own in zip(stems, alike, strict=True)}


def _as_given(by_player: Mapping[str, Spaces], grouping: Grouping) -> dict[str, list[str]]:
    if grouping == EACH:
        return {player: [player] for player in by_player}
    if not isinstance(grouping, Mapping) or any(isinstance(own, str) or not own for own in grouping.values()):
        raise ConfigError(f"groups must be `each`, or give each group a list of players; got {grouping!r}.")
    named = {str(name): list(map(str, players)) for name, players in grouping.items()}
    listed = [player for players in named.values() for player in players]
    if unknown := [player for player in listed if player not in by_player]:
        hint = did_you_mean(unknown[0], by_player) or f" There are {', '.join(by_player)}."
        raise ConfigError(f"groups: there is no player {unknown[0]}.{hint}")
    if wrong := [player for player in by_player if listed.count(player) != 1]:
        raise ConfigError(f"groups must name each player once, but names {wrong[0]} {listed.count(wrong[0])} times.")
    for name, (first, *others) in named.items():
        for other in (other for other in others if not by_player[first].matches(by_player[other])):
            raise ConfigError(
                f"The group {name} shares one network, but {first} has {by_player[first]}, and {other} has "
                f"{by_player[other]}. Give them a group each."
            )
    return named
