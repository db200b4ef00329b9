"""When to collect, when to update and when an epoch ends. Every rank counts the same numbers."""

import math
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Pace:
    """All of it depends on absolute step counts alone, so a stopped or extended run keeps the same rhythm."""

    total_steps: int
    steps_per_epoch: int
    warmup_steps: int
    updates_per_step: float
    collect_steps: int

    env_steps: int = 0
    updates: int = 0
    last_boundary: int = 0
    at_boundary: bool = False
    anchor: tuple[int, int] = field(init=False)  # updates fall due from this step count and update count on

    def __post_init__(self) -> None:
        self.anchor = (self.warmup_steps, 0)

    @property
    def epoch_end(self) -> int:
        return min((self.last_boundary // self.steps_per_epoch + 1) * self.steps_per_epoch, self.total_steps)

    @property
    def finished(self) -> bool:
        return self.last_boundary >= self.total_steps

    def update_is_due(self) -> bool:
        steps = self.env_steps - self.env_steps % self.collect_steps - self.anchor[0]
        return self.updates < self.anchor[1] + math.floor(steps * self.updates_per_step + 1e-6)

    def most_updates_per_epoch(self, stride: int) -> int:
        return math.ceil((self.steps_per_epoch + self.collect_steps + stride) * self.updates_per_step) + 1

    def end_epoch(self) -> None:
        self.at_boundary = self.env_steps > self.last_boundary
        self.last_boundary = self.env_steps

    def refill(self) -> None:
        """Collect for as long as a warm-up before the next update, and owe nothing for that time."""
        self.anchor = (self.env_steps + self.warmup_steps, self.updates)

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.env_steps, self.updates, self.last_boundary = (
            saved["env_steps"],
            saved["updates"],
            saved["last_boundary"],
        )
        self.anchor = tuple(saved["anchor"])
        if any(saved[name] != getattr(self, name) for name in ("warmup_steps", "updates_per_step", "collect_steps")):
            self.anchor = (max(self.env_steps, self.warmup_steps), self.updates)
