"""Gymnasium spaces as plain data, and their values as flat arrays."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gymnasium as gym

from lit_rl.core.errors import ConfigError
from lit_rl.spaces.actions import ActionLayout
from lit_rl.spaces.description import describe, rebuild, walk
from lit_rl.spaces.observations import ObservationLayout

__all__ = ["ActionLayout", "ObservationLayout", "Spaces"]


@dataclass(frozen=True)
class Spaces:
    """What an agent must know of an environment to size its networks. In a team, these are one player's."""

    observation_space: gym.Space
    action_space: gym.Space
    masked: bool = False
    players: tuple[str, ...] = ()  # the names in a team
    can_pass: bool = False  # the last action was added for players who wait for their turn
    action_bounds: tuple[list[float], list[float]] | None = None  # narrower than those of the Box

    @cached_property
    def observations(self) -> ObservationLayout:
        return ObservationLayout(self.observation_space)

    @cached_property
    def actions(self) -> ActionLayout:
        return ActionLayout(self.action_space, self.action_bounds)

    @property
    def team_size(self) -> int:
        """Rows for each environment."""
        return len(self.players) or 1

    def within(self, action_range: Sequence[float] | None) -> "Spaces":
        """With every dimension of a Box action kept between a low and a high end."""
        if action_range is None:
            return self
        layout = self.actions
        if layout.discrete:
            raise ConfigError(f"action_range needs Box actions, not {self.action_space}.")
        low, high = layout.low.clip(min=action_range[0]), layout.high.clip(max=action_range[1])
        if ((low > high) & ~layout.is_choice).any():
            raise ConfigError(f"action_range {list(action_range)} lies outside {self.action_space}.")
        return dataclasses.replace(self, action_bounds=(low.tolist(), high.tolist()))

    def to_plain(self) -> dict[str, Any]:
        return {
            "observation": describe(self.observation_space),
            "action": describe(self.action_space),
            "masked": self.masked,
            "players": list(self.players),
            "can_pass": self.can_pass,
            "action_bounds": self.action_bounds and list(self.action_bounds),
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Spaces":
        spaces = rebuild(plain["observation"]), rebuild(plain["action"])
        bounds = plain["action_bounds"] and tuple(plain["action_bounds"])
        return cls(*spaces, plain["masked"], tuple(plain["players"]), plain["can_pass"], bounds)

    def matches(self, other: "Spaces") -> bool:
        return self.to_plain() == other.to_plain()

    def suits(self, env: "Spaces") -> bool:
        """Whether an agent with these spaces can act in an environment. Its Boxes may have other bounds."""
        same_kind = (self.masked, self.players, self.can_pass) == (env.masked, env.players, env.can_pass)
        if not same_kind or _outline(self.observations.leaves) != _outline(env.observations.leaves):
            return False
        if _outline(dict(walk(self.action_space))) != _outline(dict(walk(env.action_space))):
            return False
        ours, theirs = self.actions, env.actions
        return ours.discrete or bool((ours.low >= theirs.low).all() and (ours.high <= theirs.high).all())

    def __str__(self) -> str:
        masks = " with masks" if self.masked else ""
        bounds = f" within {self.action_bounds}" if self.action_bounds else ""
        team = f" for {len(self.players)} players" if self.players else ""
        return f"observations {self.observation_space} and actions {self.action_space}{masks}{bounds}{team}"


def _outline(leaves: dict[Any, Any]) -> dict[Any, Any]:
    return {name: leaf.shape if isinstance(leaf, gym.spaces.Box) else describe(leaf) for name, leaf in leaves.items()}
