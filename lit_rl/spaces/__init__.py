"""Gymnasium spaces as plain data, and their values as flat arrays."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gymnasium as gym

from lit_rl.spaces.actions import ActionLayout
from lit_rl.spaces.description import describe, rebuild
from lit_rl.spaces.observations import ObservationLayout

__all__ = ["ActionLayout", "ObservationLayout", "Spaces"]


@dataclass(frozen=True)
class Spaces:
    """What an agent must know of an environment to size its networks."""

    observation_space: gym.Space
    action_space: gym.Space
    masked: bool = False

    @cached_property
    def observations(self) -> ObservationLayout:
        return ObservationLayout(self.observation_space)

    @cached_property
    def actions(self) -> ActionLayout:
        return ActionLayout(self.action_space)

    def to_plain(self) -> dict[str, Any]:
        return {
            "observation": describe(self.observation_space),
            "action": describe(self.action_space),
            "masked": self.masked,
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Spaces":
        return cls(rebuild(plain["observation"]), rebuild(plain["action"]), plain["masked"])

    def matches(self, other: "Spaces") -> bool:
        return self.to_plain() == other.to_plain()

    def __str__(self) -> str:
        masks = " with masks" if self.masked else ""
        return f"observations {self.observation_space} and actions {self.action_space}{masks}"
