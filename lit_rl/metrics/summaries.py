"""Statistics that are gathered on every rank and read together.

Sums are exact, so they do not depend on how a save or the ranks happened to group the values.
"""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple, TypedDict

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lit_rl.backend.distributed import gather

Sum = Fraction | float  # a float only if it is not finite
WITH_SPREAD = ("return",)  # no other standard deviation is logged
HALF_BITS = 26  # of a float64's 53; 2**26 such halves add up without rounding


class Moments(NamedTuple):
    size: float = 0.0
    total: Sum = Fraction()
    squares: Sum = Fraction()
    low: float = math.inf
    high: float = -math.inf


class Pending(TypedDict):
    names: list[str]
    moments: Tensor  # [names, 5], rounded
    sums: list[tuple[str, str]]  # each total and sum of squares, in full


class Summary(NamedTuple):
    size: int
    mean: float
    std: float
    low: float
    high: float


class RunningSummaries:
    """Summaries of named quantities, each of which may come and go, and may be seen on some ranks only."""

    def __init__(self) -> None:
        self._moments: dict[str, Moments] = {}

    def update(self, values: Mapping[str, ArrayLike]) -> None:
        for name, value in values.items():
            if (x := np.asarray(value, np.float64).ravel()).size:
                squares = sum(_exact(number) ** 2 for number in x.tolist()) if name in WITH_SPREAD else Fraction()
                _add(self._moments, name, Moments(x.size, exact_sum(x), squares, float(x.min()), float(x.max())))

    def add(self, name: str, count: float, total: float, squares: float = 0.0, origin: float = 0.0) -> None:
        """Values that were summed elsewhere, each less `origin`. Their range is not known."""
        if count:
            size, shifted, shift = int(count), _exact(total), _exact(origin)
            all_squares = _exact(squares) + 2 * shift * shifted + size * shift**2
            _add(self._moments, name, Moments(size, shifted + size * shift, all_squares))

    def copy(self) -> "RunningSummaries":
        twin = RunningSummaries()
        twin._moments = dict(self._moments)
        return twin

    def take(self) -> dict[str, Summary]:
        """Summarise each quantity over all ranks, and start anew. All ranks must call this."""
        moments, self._moments = self._over_ranks(), {}
        return _summarised(moments)

    def local(self) -> dict[str, Summary]:
        """What this process has seen."""
        return _summarised(self._moments)

    own = local

    def pending(self) -> Pending:
        """What all ranks hold, for a checkpoint. All ranks must call this."""
        moments = self._over_ranks()
        return {
            "names": list(moments),
            "moments": torch.tensor([list(map(float, own)) for own in moments.values()], dtype=torch.float64),
            "sums": [(str(own.total), str(own.squares)) for own in moments.values()],
        }

    @classmethod
    def resumed(cls, pending: Pending | None, rank: int) -> "RunningSummaries":
        running = cls()
        if pending is not None and rank == 0:
            for at, (size, *sums, low, high) in enumerate(pending["moments"].tolist()):
                if all(map(math.isfinite, sums)):
                    sums = list(map(Fraction, pending["sums"][at]))
                if size:
                    running._moments[pending["names"][at]] = Moments(size, _exact(sums[0]), _exact(sums[1]), low, high)
        return running

    def _over_ranks(self) -> dict[str, Moments]:
        merged: dict[str, Moments] = {}
        for own in gather(self._moments):
            for name, moments in own.items():
                _add(merged, name, moments)
        return merged


def exact_sum(values: np.ndarray) -> Sum:
    """Of float64 `values [N]`. Whole numbers that share an exponent are added in NumPy, and only their sums here."""
    if not math.isfinite(rounded := float(values.sum())):
        return rounded
    mantissas, exponents = np.frexp(values)
    lowest = int(exponents.min())
    fractions, wholes = np.modf(mantissas * 2.0**HALF_BITS)
    total = 0
    for part, shift in ((wholes, 53 - HALF_BITS), (fractions * 2.0 ** (53 - HALF_BITS), 0)):
        sums = np.bincount(exponents - lowest, part).tolist()
        total += sum(int(own) << (exponent + shift) for exponent, own in enumerate(sums) if own)
    return total * Fraction(2) ** (lowest - 53)


def _exact(number: Sum) -> Sum:
    return Fraction(number) if math.isfinite(number) else number


def _summarised(table: dict[str, Moments]) -> dict[str, Summary]:
    summaries = {}
    for name, (size, total, squares, low, high) in table.items():
        mean = total / int(size)
        summaries[name] = Summary(int(size), float(mean), math.sqrt(max(squares / int(size) - mean**2, 0)), low, high)
    return summaries


def _add(table: dict[str, Moments], name: str, new: Moments) -> None:
    size, total, squares, low, high = table.get(name, Moments())
    table[name] = Moments(
        size + new.size, total + new.total, squares + new.squares, min(low, new.low), max(high, new.high)
    )
