"""What all adapters for PettingZoo environments need."""

from typing import Any

from pettingzoo.utils import wrappers

from lit_rl.core.errors import ConfigError
from lit_rl.envs.python.adapter import layers_of
from lit_rl.spaces import Spaces

# They take two thirds of a board game's time, and the adapters check the same things.
_CHECKERS = (wrappers.OrderEnforcingWrapper, wrappers.AssertOutOfBoundsWrapper, wrappers.TerminateIllegalWrapper)


def without_checkers(env: Any) -> Any:
    while type(env) in _CHECKERS:
        env = env.env
    return env


def zoo_layers(env: Any) -> list[Any]:
    return layers_of(env, (wrappers.BaseWrapper, wrappers.BaseParallelWrapper))


def shared_spaces(env: Any) -> Spaces:
    """The spaces of one player. All players use one network, so they must have the same."""
    if not getattr(env, "possible_agents", None):
        raise ConfigError("A PettingZoo environment needs `possible_agents`: all players who can ever take part.")
    first, *others = env.possible_agents
    spaces = Spaces(env.observation_space(first), env.action_space(first))
    for name in others:
        if not spaces.matches(theirs := Spaces(env.observation_space(name), env.action_space(name))):
            raise ConfigError(
                f"Players share one network, but {first} has {spaces}, and {name} has {theirs}. Pad them to one size."
            )
    return spaces


def is_done(env: Any, name: Any) -> bool:
    """Whether a player of a turn-based game has nothing more to do."""
    return name not in env.agents or env.terminations[name] or env.truncations[name]
