"""What all adapters for PettingZoo environments need."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pettingzoo.utils import wrappers

from lit_rl.core.errors import ConfigError
from lit_rl.envs.python.adapter import layers_of
from lit_rl.spaces import Spaces
from lit_rl.spaces.observations import picked
from lit_rl.spaces.values import MisfitError, to_flag

# They take two thirds of a board game's time, and the adapters check the same things.
_CHECKERS = (wrappers.OrderEnforcingWrapper, wrappers.AssertOutOfBoundsWrapper, wrappers.TerminateIllegalWrapper)


def without_checkers(env: Any) -> Any:
    while type(env) in _CHECKERS:
        env = env.env
    return env


def zoo_layers(env: Any) -> list[Any]:
    return layers_of(env, (wrappers.BaseWrapper, wrappers.BaseParallelWrapper))


def shared_spaces(env: Any, observation_keys: Sequence[str] | None = None) -> Spaces:
    """The spaces of one player. All players use one network, so they must have the same."""
    if not getattr(env, "possible_agents", None):
        raise ConfigError("A PettingZoo environment needs `possible_agents`: all players who can ever take part.")
    first, *others = env.possible_agents
    by_player = {
        name: Spaces(picked(env.observation_space(name), observation_keys), env.action_space(name))
        for name in env.possible_agents
    }
    spaces = by_player[first]
    _ = spaces.observations, spaces.actions  # these refuse what cannot be described
    for name in others:
        if not spaces.matches(theirs := by_player[name]):
            raise ConfigError(
                f"Players share one network, but {first} has {spaces}, and {name} has {theirs}. Pad them to one size."
            )
    return spaces


def is_done(env: Any, name: Any) -> bool:
    """Whether a player of a turn-based game has nothing more to do."""
    return (
        name not in env.agents
        or to_flag(env.terminations[name], "terminations")
        or to_flag(env.truncations[name], "truncations")
    )


def check_names(values: Mapping[Any, Any], names: Collection[Any], what: str) -> None:
    """A player who is left out gets a default, so an entry under another name would be lost in silence."""
    if unknown := [name for name in values if name not in names and name != "__all__"]:
        raise MisfitError(f"{what} for {unknown[0]!r}, who is no player", f"Use the names {list(names)}")
