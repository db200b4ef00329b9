"""What is logged of actors: how old their weights are, and for a real machine how steadily it is stepped."""

import dataclasses
from typing import Any

from lit_rl.data.actors.blocks import Played
from lit_rl.types.clock import Clock


@dataclasses.dataclass
class _Sums:
    """Since the last logged row."""

    first_env_steps: int
    first_updates: int
    steps: int = 0
    lag: int = 0
    periods: int = 0
    seconds: float = 0.0
    longest_period: float = 0.0


class LagMeter:
    """Follows the steps as they are recorded."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._sums = _Sums(clock.env_steps, clock.updates)

    def add(self, played: Played) -> None:
        sums = self._sums
        sums.steps += 1
        sums.lag += self._clock.updates - played.weights_from
        if played.period is not None:
            sums.periods += 1
            sums.seconds += played.period
            sums.longest_period = max(sums.longest_period, played.period)

    def take(self) -> dict[str, float]:
        clock = self._clock
        sums = self._sums
        if not sums.steps:
            return {}
        self._sums = _Sums(clock.env_steps, clock.updates)
        ratio = (clock.updates - sums.first_updates) / (clock.env_steps - sums.first_env_steps)
        metrics = {"actors/lag": sums.lag / sums.steps, "actors/updates_per_step": ratio}
        if sums.periods:
            metrics["actors/period_mean"] = sums.seconds / sums.periods
            metrics["actors/period_max"] = sums.longest_period
        return metrics

    def state_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self._sums)

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._sums = _Sums(**saved)
