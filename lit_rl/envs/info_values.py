"""Numbers from an environment's `info`, gathered over each episode."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from lit_rl.spaces.values import MisfitError, to_numbers

NUMBER_FIX = "Leave it out of info_keys, or give one number"


def names_for(key: str) -> tuple[str, str]:
    """Of an episode's mean value, and of its last one."""
    return f"info/{key}", f"info/final_{key}"


def holder(info: Mapping[str, Any], key: str) -> tuple[Mapping[str, Any], str]:
    """The dictionary that would hold a key, and its name there. A dot leads into a nested dictionary."""
    outer, _, inner = key.partition(".")
    return holder(info[outer], inner) if key not in info and isinstance(info.get(outer), Mapping) else (info, key)


class InfoValues:
    """For one episode. Steps that lack a key do not count for it."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = keys
        self._seen: dict[str, tuple[float, int, float]] = {}  # the sum, the count and the latest

    def add(self, infos: Collection[Mapping[str, Any]]) -> None:
        """One step's info of each player. Its value is the mean over those who have the key."""
        for key in self._keys:
            found = (part.get(name) for part, name in (holder(info, key) for info in infos))
            if values := [_number(value, key) for value in found if value is not None]:
                (total, count, _), latest = self._seen.get(key, (0.0, 0, 0.0)), sum(values) / len(values)
                self._seen[key] = total + latest, count + 1, latest

    def extras(self) -> dict[str, float]:
        pairs = (zip(names_for(key), (own[0] / own[1], own[2]), strict=True) for key, own in self._seen.items())
        return {name: value for pair in pairs for name, value in pair}


def _number(value: Any, key: str) -> float:
    if isinstance(value, int | float | np.number | np.bool_):
        return float(value)
    if (array := to_numbers(value, f'info["{key}"]', NUMBER_FIX)).size != 1:
        raise MisfitError(f'info["{key}"] of shape {array.shape}', NUMBER_FIX)
    return float(array.item())
