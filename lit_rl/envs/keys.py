"""The entries of an environment's observation and `info` that are read."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from lit_rl.spaces import Spaces
from lit_rl.spaces.observations import divided, picked, present
from lit_rl.spaces.values import MisfitError, to_numbers

NUMBER_FIX = "Leave it out of info_keys, or give one number"


class Keys(NamedTuple):
    """Which of an environment's values are read, and for whom."""

    observations: Sequence[str] | None = None  # entries that the policy sees; None is all
    success: str | None = None  # the entry of `info` that tells success; None is the usual ones
    critic: Sequence[str] = ()  # entries of the observation that only a critic reads
    state: bool = False  # a critic reads a team's `state()`, if it has one
    info: Sequence[str] = ()  # entries of `info` to log

    def spaces(self, observation_space: gym.Space, action_space: gym.Space) -> Spaces:
        """One player's spaces, with the observation divided between the policy and the critic."""
        seen, critic = divided(observation_space, self.observations, self.critic)
        return Spaces(seen, action_space, critic_space=critic)

    def read_from(self, observation_space: gym.Space) -> gym.Space:
        """The space of the entries that are read at all."""
        keys = self.observations and [*self.observations, *present(observation_space, self.critic)]
        return picked(observation_space, keys)


def logged_names(key: str) -> tuple[str, str]:
    """The names under which an entry's mean over an episode, and its last value, are logged."""
    return f"info/{key}", f"info/final_{key}"


def locate(info: Mapping[str, Any], key: str) -> tuple[Mapping[str, Any], str]:
    """The dictionary that would hold a key, and its name there. A dot leads into a nested dictionary."""
    outer, _, inner = key.partition(".")
    if key not in info and isinstance(info.get(outer), Mapping):
        return locate(info[outer], inner)
    return info, key


class InfoValues:
    """Gathers numbers from `info` over one episode. Steps that lack a key do not count for it."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = keys
        self._seen: dict[str, tuple[float, int, float]] = {}  # the sum, the count and the latest

    def add(self, infos: Collection[Mapping[str, Any]]) -> None:
        """Take one step's info of each player. A key's value is the mean over those who have it."""
        for key in self._keys:
            found = (part.get(name) for part, name in (locate(info, key) for info in infos))
            values = [_number(value, key) for value in found if value is not None]
            if values:
                latest = sum(values) / len(values)
                total, count, _ = self._seen.get(key, (0.0, 0, 0.0))
                self._seen[key] = (total + latest, count + 1, latest)

    def extras(self) -> dict[str, float]:
        """The mean and the last value of each key that was given."""
        extras = {}
        for key, (total, count, latest) in self._seen.items():
            mean_name, final_name = logged_names(key)
            extras[mean_name] = total / count
            extras[final_name] = latest
        return extras


def _number(value: Any, key: str) -> float:
    if isinstance(value, int | float | np.number | np.bool_):
        return float(value)
    array = to_numbers(value, f'info["{key}"]', NUMBER_FIX)
    if array.size != 1:
        raise MisfitError(f'info["{key}"] of shape {array.shape}', NUMBER_FIX)
    return float(array.item())
