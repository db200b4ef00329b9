"""When an update is due. It depends on the clock's absolute counts alone, so all ranks agree."""

import math
from dataclasses import dataclass, field
from typing import Any

from lit_rl.types.clock import Clock


@dataclass
class Pace:
    """How a replay's updates keep step with collection."""

    warmup_steps: int
    updates_per_step: float
    collect_steps: int
    pretrain_updates: int = 0

    anchor: tuple[int, int] = field(init=False)  # updates fall due from this step count and update count on

    def __post_init__(self) -> None:
        self.anchor = (self.warmup_steps, self.pretrain_updates)

    def is_pretraining(self, clock: Clock) -> bool:
        return clock.updates < min(self.pretrain_updates, self.anchor[1])

    def updates_due(self, clock: Clock) -> int:
        steps = clock.env_steps - clock.env_steps % self.collect_steps - self.anchor[0]
        due = self.anchor[1] + math.floor(steps * self.updates_per_step + 1e-6)
        return max(due - clock.updates, min(self.pretrain_updates, self.anchor[1]) - clock.updates, 0)

    def most_updates_in(self, steps: int) -> int:
        return math.ceil((steps + self.collect_steps) * self.updates_per_step) + self.pretrain_updates + 1

    def refill(self, clock: Clock) -> None:
        """Collect for as long as a warm-up before the next update, and make up for none of that time later."""
        self.anchor = (clock.env_steps + self.warmup_steps, max(clock.updates, self.pretrain_updates))

    def state_dict(self, clock: Clock) -> dict[str, Any]:
        return {**vars(self), "updates": clock.updates}

    def load_state_dict(self, saved: dict[str, Any], clock: Clock) -> None:
        self.anchor = tuple(saved["anchor"])
        if any(saved[name] != value for name, value in vars(self).items() if name != "anchor"):
            self.anchor = (max(clock.env_steps, self.warmup_steps), max(clock.updates, self.pretrain_updates))
