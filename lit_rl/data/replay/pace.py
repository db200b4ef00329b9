"""When a replay's updates fall due."""

import dataclasses
import math
from typing import Any

from lit_rl.types.clock import Clock

UPDATES_PER_BLOCK = 32
MAX_BLOCK_LENGTH = 128
MAX_BLOCK_BYTES = 2**24  # of observations; a container's shared memory is often 64 MB


@dataclasses.dataclass
class Pace:
    """How a replay's updates keep step with collection. It reads only the clock, so all ranks agree."""

    warmup_steps: int
    updates_per_step: float
    collect_steps: int
    pretrain_updates: int = 0

    anchor: tuple[int, int] = dataclasses.field(init=False)  # the steps and updates from which on more fall due

    def __post_init__(self) -> None:
        self.anchor = (self.warmup_steps, self.pretrain_updates)

    def is_pretraining(self, clock: Clock) -> bool:
        return clock.updates < min(self.pretrain_updates, self.anchor[1])

    def updates_due(self, clock: Clock) -> int:
        first_step, first_update = self.anchor
        steps = clock.env_steps - clock.env_steps % self.collect_steps - first_step
        earned = first_update + math.floor(steps * self.updates_per_step + 1e-6)
        pretraining = min(self.pretrain_updates, first_update)
        return max(earned, pretraining, clock.updates) - clock.updates

    def most_updates_in(self, steps: int) -> int:
        return math.ceil((steps + self.collect_steps) * self.updates_per_step) + self.pretrain_updates + 1

    def block_length(self, steps_per_turn: int, bytes_per_turn: int) -> int:
        """The steps of each copy between two sets of weights for actors. Longer blocks even out their timing."""
        steps = max(UPDATES_PER_BLOCK / self.updates_per_step, self.collect_steps)
        return min(math.ceil(steps / steps_per_turn), MAX_BLOCK_LENGTH, max(MAX_BLOCK_BYTES // bytes_per_turn, 1))

    def refill(self, clock: Clock) -> None:
        """Collect for as long as a warm-up before the next update, and make up for none of that time later."""
        self.anchor = (clock.env_steps + self.warmup_steps, max(clock.updates, self.pretrain_updates))

    def drop_due(self, clock: Clock) -> None:
        """Make up for none of the updates that are due now."""
        if self.updates_due(clock):
            self.anchor = (clock.env_steps, clock.updates)

    def state_dict(self, clock: Clock) -> dict[str, Any]:
        return {**vars(self), "updates": clock.updates}

    def load_state_dict(self, saved: dict[str, Any], clock: Clock) -> None:
        self.anchor = tuple(saved["anchor"])
        if any(saved[name] != value for name, value in vars(self).items() if name != "anchor"):
            self.anchor = (max(clock.env_steps, self.warmup_steps), max(clock.updates, self.pretrain_updates))
