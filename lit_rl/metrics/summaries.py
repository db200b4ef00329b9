"""Means, spreads and ranges of quantities that are gathered on every rank and read together.

Each rank adds its values one by one in float64, and its sums are saved as they are. So a row depends neither on how
the values were grouped nor on where a save fell.
"""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lit_rl.backend.distributed import gather, world_size

Pending = list[dict[str, list[float]]]
"""For each rank, the fields of its `Moments` by name."""


class Summary(NamedTuple):
    size: int
    mean: float
    std: float
    low: float
    high: float


class Moments(NamedTuple):
    """Sums over some values."""

    size: float
    total: float
    squares: float  # of the distances from `origin`
    origin: float  # near the values, whose spread would drown in their own squares
    low: float = math.inf
    high: float = -math.inf

    def with_values(self, values: np.ndarray) -> "Moments":
        """After further float64 `values [N]`."""
        with np.errstate(invalid="ignore", over="ignore"):
            total = _added_in_order(self.total, values)
            squares = _added_in_order(self.squares, np.square(values - self.origin))
        low = min(self.low, float(values.min()))
        high = max(self.high, float(values.max()))
        return Moments(self.size + len(values), total, squares, self.origin, low, high)

    def merged(self, other: "Moments") -> "Moments":
        shift = other.origin - self.origin
        distances = other.total - other.size * other.origin
        return Moments(
            size=self.size + other.size,
            total=self.total + other.total,
            squares=self.squares + other.squares + shift * (2 * distances + other.size * shift),
            origin=self.origin,
            low=min(self.low, other.low),
            high=max(self.high, other.high),
        )

    def summary(self) -> Summary:
        mean = self.total / self.size
        distance = mean - self.origin
        variance = self.squares / self.size - distance * distance
        return Summary(int(self.size), mean, math.sqrt(max(variance, 0)), self.low, self.high)


class RunningSummaries:
    """Summaries of named quantities, each of which may come and go, and may be seen on some ranks only."""

    def __init__(self) -> None:
        self._moments: dict[str, Moments] = {}

    @classmethod
    def resumed(cls, pending: Pending | None, rank: int) -> "RunningSummaries":
        """What a rank goes on with. If there are fewer ranks now, they share out the saved ones."""
        running = cls()
        saved_ranks = (pending or [])[rank :: world_size()]
        running._moments = _merged({name: Moments(*fields) for name, fields in saved.items()} for saved in saved_ranks)
        return running

    def update(self, values: Mapping[str, ArrayLike]) -> None:
        for name, value in values.items():
            numbers = np.asarray(value, np.float64).ravel()
            if numbers.size:
                before = self._moments.get(name) or Moments(0, 0.0, 0.0, origin=float(numbers[0]))
                self._moments[name] = before.with_values(numbers)

    def add(self, name: str, count: float, total: float, squares: float = 0.0, origin: float = 0.0) -> None:
        """Add values that were summed elsewhere, each less `origin`. Their range is not known."""
        if count:
            added = Moments(count, total + count * origin, squares, origin)
            self._moments = _merged([self._moments, {name: added}])

    def copy(self) -> "RunningSummaries":
        twin = RunningSummaries()
        twin._moments = dict(self._moments)
        return twin

    def take(self) -> dict[str, Summary]:
        """Summarise each quantity over all ranks, and start anew. All ranks must call this."""
        self._moments = _merged(gather(self._moments))
        summaries = self.local()
        self._moments = {}
        return summaries

    def local(self) -> dict[str, Summary]:
        """Summarise what this process has seen."""
        return {name: moments.summary() for name, moments in self._moments.items()}

    def pending(self) -> Pending:
        """What all ranks hold, for a checkpoint. All ranks must call this."""
        return gather({name: list(moments) for name, moments in self._moments.items()})


def _added_in_order(start: float, values: np.ndarray) -> float:
    """`sum` would add in pairs, whose rounding depends on where the array begins."""
    return float(np.append(start, values).cumsum()[-1])


def _merged(tables: Iterable[dict[str, Moments]]) -> dict[str, Moments]:
    merged: dict[str, Moments] = {}
    for table in tables:
        for name, moments in table.items():
            if name in merged:
                merged[name] = merged[name].merged(moments)
            else:
                merged[name] = moments
    return merged
