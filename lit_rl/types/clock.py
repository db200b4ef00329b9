"""A run's progress. The DataModule advances it, and everything else reads this one object."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple


class Workload(NamedTuple):
    """About what a whole run asks of one rank, as far as its options tell."""

    updates: int
    batch_size: int
    policy_calls: int = 0  # in the learner's process
    holds_up_hardware: bool = False  # a real machine waits for whatever that process does


@dataclass
class Clock:
    """The steps and updates of a run so far, and where its epochs end.

    Counts are absolute and equal on all ranks, so a stopped or extended run keeps the same rhythm.
    """

    total: int = 0
    per_epoch: int = 1
    unit: Literal["env_steps", "updates"] = "env_steps"  # of `total`, `per_epoch` and the logged rows' x-axis

    env_steps: int = 0  # summed over all environments and ranks
    updates: int = 0  # including the one that is under way
    last_boundary: int = 0
    boundary_before: int = 0
    at_boundary: bool = False  # the epoch ran to its end, and was not cut short
    rollout_start: int | None = None  # the steps before the rollout that is being learned from

    @property
    def now(self) -> int:
        return self.env_steps if self.unit == "env_steps" else self.updates

    @property
    def progress(self) -> float:
        """From 0 to 1. A rollout counts once it has been learned from, so the first gets the full learning rate."""
        done = self.now if self.rollout_start is None else self.rollout_start
        return min(done / max(self.total, 1), 1.0)

    @property
    def noun(self) -> str:
        return self.unit.removeprefix("env_")

    @property
    def epoch_end(self) -> int:
        return min((self.last_boundary // self.per_epoch + 1) * self.per_epoch, self.total)

    @property
    def finished(self) -> bool:
        return self.last_boundary >= self.total

    def restarted(self) -> "Clock":
        return Clock(self.total, self.per_epoch, self.unit)

    def end_epoch(self) -> None:
        self.at_boundary = self.now > self.last_boundary
        self.boundary_before = self.last_boundary
        self.last_boundary = self.now

    def reopen_epoch(self) -> None:
        """Undo `end_epoch`, so that a resumed run comes to that end again."""
        self.last_boundary = self.boundary_before
        self.at_boundary = False

    def state_dict(self) -> dict[str, Any]:
        """An online run's `updates` are left out, as a checkpoint has them as its `global_step`."""
        return {"now": self.now, "last_boundary": self.last_boundary, "rollout_start": self.rollout_start}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        setattr(self, self.unit, saved["now"])
        self.last_boundary = saved["last_boundary"]
        self.rollout_start = saved["rollout_start"]
