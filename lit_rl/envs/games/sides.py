"""Who plays with whom in a turn-based game, and who has won it."""

import statistics
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from lit_rl.errors import ConfigError
from lit_rl.spaces.values import MisfitError

SIDE_KEY = "side"


def plays_as_team(env: Any, name: str, *, cooperative: bool, has_opponent: bool) -> bool:
    """Whether the agent moves all seats. A game's `is_cooperative` decides, and without one the option does."""
    declared = getattr(env.unwrapped, "is_cooperative", None)
    if not isinstance(declared, bool):
        return cooperative
    if declared and has_opponent:
        raise ConfigError(f"{name} is a cooperative game, so an opponent has nothing to win. Drop the opponent.")
    if cooperative and not declared:
        raise ConfigError(
            f"In {name} one player's gain is another's loss, so a team of all has nothing to learn. Drop "
            "data.cooperative. To train in every seat, set data.opponent: live."
        )
    return declared


class Sides:
    """Finds the sides in one game of more than two seats, and so its result.

    Partners are those who are `given` the same side, or whose infos name the same one, or else who were paid alike at
    every move.
    """

    def __init__(self, names: Sequence[Hashable], player: Hashable, given: Mapping[Hashable, object] | None) -> None:
        self._names = names
        self._player = player
        self._given = given
        self._paid_alike = set(names)
        self._declared: dict[Hashable, object] = {}

    def note(self, rewards: Mapping[Any, float], infos: Mapping[Any, Mapping[str, Any]]) -> None:
        """Take in one move."""
        reward = rewards.get(self._player, 0.0)
        self._paid_alike = {name for name in self._paid_alike if rewards.get(name, 0.0) == reward}
        for name in self._names:
            if SIDE_KEY in infos.get(name, ()):
                self._declared[name] = infos[name][SIDE_KEY]

    def result(self, totals: Mapping[Any, float]) -> int:
        """1 if the player's side has the highest mean total, 0 if it ties for that, else −1."""
        sides = self._sides()
        by_side: dict[object, list[float]] = {}
        for name, side in sides.items():
            by_side.setdefault(side, []).append(totals[name])
        ours = statistics.mean(by_side.pop(sides[self._player]))
        best_other = max(map(statistics.mean, by_side.values()), default=ours)
        return (ours > best_other) - (ours < best_other)

    def _sides(self) -> Mapping[Hashable, object]:
        if self._given is not None:
            return self._given
        if not self._declared:
            return {name: self._player if name in self._paid_alike else name for name in self._names}
        missing = [name for name in self._names if name not in self._declared]
        if missing:
            raise MisfitError(f'no info["{SIDE_KEY}"] for {missing[0]}', "Give one for every player, or for none")
        return self._declared
