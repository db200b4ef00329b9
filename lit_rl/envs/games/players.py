"""What all adapters for PettingZoo environments need."""

from collections.abc import KeysView, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from pettingzoo.utils import wrappers

from lit_rl.envs.gym.adapter import layers_of
from lit_rl.envs.keys import Keys
from lit_rl.errors import ConfigError
from lit_rl.spaces import Spaces
from lit_rl.spaces.values import MisfitError, to_flag

EVERYBODY = "__all__"  # in place of a name among the flags, as RLlib writes them

# They take two thirds of a board game's time, and the adapters check the same things.
_CHECKERS = (wrappers.OrderEnforcingWrapper, wrappers.AssertOutOfBoundsWrapper, wrappers.TerminateIllegalWrapper)


def without_checkers(env: Any) -> Any:
    """A game without the outer wrappers by which PettingZoo checks its use."""
    while type(env) in _CHECKERS:
        env = env.env
    return env


def zoo_layers(env: Any) -> list[Any]:
    return layers_of(env, (wrappers.BaseWrapper, wrappers.BaseParallelWrapper))


def spaces_by_player(env: Any, keys: Keys) -> dict[str, Spaces]:
    if not getattr(env, "possible_agents", None):
        raise ConfigError("A PettingZoo environment needs `possible_agents`: all players who can ever take part.")
    by_player = {
        str(name): keys.spaces(_space_of(env, "observation_space", name), _space_of(env, "action_space", name))
        for name in env.possible_agents
    }
    for spaces in by_player.values():
        _ = spaces.leaves, spaces.actions  # these refuse what cannot be described
    return by_player


def shared_spaces(env: Any, keys: Keys) -> Spaces:
    """The spaces of one player, where all use one network."""
    (first, spaces), *others = spaces_by_player(env, keys).items()
    for name, theirs in others:
        if not spaces.matches(theirs):
            raise ConfigError(
                f"The seats of a turn-based game share one network, but {first} has {spaces}, and {name} has {theirs}. "
                "Pad them to one size."
            )
    return spaces


def state_space(env: Any) -> gym.Space | None:
    """The space of `state()`, which is optional and need not declare one. This resets the environment."""
    env.reset(seed=0)
    if not all(callable(getattr(layer, "state", None)) for layer in (env, env.unwrapped)):
        return None  # the environment keeps data of its own under that name
    try:
        state = env.state()
    except NotImplementedError:
        return None
    declared = getattr(env, "state_space", None)
    return declared if isinstance(declared, gym.Space) else gym.spaces.Box(-np.inf, np.inf, np.shape(state))


def is_done(env: Any, name: Any) -> bool:
    """Whether a player of a turn-based game has nothing more to do."""
    if name not in env.agents:
        return True
    terminated = env.terminations[name]
    truncated = env.truncations[name]
    if terminated is False and truncated is False:
        return False
    return to_flag(terminated, "terminations") or to_flag(truncated, "truncations")


def retire(env: Any, name: Any) -> None:
    """Take the turn of a player who is done, so that the next one may move."""
    env.step(None)
    if name in env.agents and env.agent_selection == name:
        raise MisfitError(
            f"the turn of {name} again, who is terminated or truncated",
            "Begin `step` with `self._was_dead_step(action)` for such a player, or end the game for all",
        )


def check_names(values: Mapping[Any, Any], names: KeysView[Any], what: str) -> None:
    """Refuse entries under names of no player, which would be lost in silence."""
    if values.keys() <= names:
        return
    unknown = [name for name in values if name not in names and name != EVERYBODY]
    if unknown:
        raise MisfitError(f"{what} for {unknown[0]!r}, who is no player", f"Use the names {list(names)}")


def _space_of(env: Any, kind: str, player: Any) -> gym.Space:
    """A player's space, from the method `kind`, or from an attribute with one space for all or one for each."""
    found = getattr(env, kind)
    if isinstance(found, gym.spaces.Dict) and set(found) == set(env.possible_agents):
        return found[player]
    if isinstance(found, gym.Space):
        return found
    space: gym.Space = found[player] if isinstance(found, Mapping) else found(player)
    return space
