"""When an epoch ends and when an update is due. Every rank counts the same numbers.

All of it depends on absolute counts alone, so a stopped or extended run keeps the same rhythm.
"""

import math
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Clock:
    """A run's progress, in environment steps or, where there are none, in updates."""

    total: int
    per_epoch: int
    unit: str = "env_steps"

    now: int = 0
    last_boundary: int = 0
    at_boundary: bool = False  # the epoch ran to its end, and was not cut short

    @property
    def noun(self) -> str:
        return self.unit.removeprefix("env_")

    @property
    def epoch_end(self) -> int:
        return min((self.last_boundary // self.per_epoch + 1) * self.per_epoch, self.total)

    @property
    def finished(self) -> bool:
        return self.last_boundary >= self.total

    def end_epoch_if_due(self) -> None:
        if self.now >= self.epoch_end:
            self.at_boundary, self.last_boundary = self.now > self.last_boundary, self.now
            raise StopIteration

    def state_dict(self) -> dict[str, Any]:
        return {"now": self.now, "last_boundary": self.last_boundary}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.now, self.last_boundary = saved["now"], saved["last_boundary"]


@dataclass
class Pace:
    """How a replay's updates keep step with collection."""

    warmup_steps: int
    updates_per_step: float
    collect_steps: int
    pretrain_updates: int = 0

    updates: int = 0
    anchor: tuple[int, int] = field(init=False)  # updates fall due from this step count and update count on

    def __post_init__(self) -> None:
        self.anchor = (self.warmup_steps, self.pretrain_updates)

    @property
    def pretraining(self) -> bool:
        return self.updates < min(self.pretrain_updates, self.anchor[1])

    def update_is_due(self, env_steps: int) -> bool:
        steps = env_steps - env_steps % self.collect_steps - self.anchor[0]
        return self.updates < self.anchor[1] + math.floor(steps * self.updates_per_step + 1e-6) or self.pretraining

    def most_updates_in(self, steps: int) -> int:
        return math.ceil((steps + self.collect_steps) * self.updates_per_step) + self.pretrain_updates + 1

    def refill(self, env_steps: int) -> None:
        """Collect for as long as a warm-up before the next update, and owe nothing for that time."""
        self.anchor = (env_steps + self.warmup_steps, max(self.updates, self.pretrain_updates))

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, saved: dict[str, Any], env_steps: int) -> None:
        self.updates, self.anchor = saved["updates"], tuple(saved["anchor"])
        if any(saved[name] != value for name, value in vars(self).items() if name != "anchor"):
            self.anchor = (max(env_steps, self.warmup_steps), max(self.updates, self.pretrain_updates))
