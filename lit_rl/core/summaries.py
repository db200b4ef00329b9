"""Statistics that are gathered on every rank and read together."""

import math
from collections.abc import Mapping
from typing import NamedTuple, TypedDict

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lit_rl.core.distributed import gather

Moments = tuple[float, ...]  # count, sum, sum of squares, lowest, highest
_EMPTY = (0.0, 0.0, 0.0, math.inf, -math.inf)


class Pending(TypedDict):
    names: list[str]
    moments: Tensor  # [names, 5]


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
            if (x := np.asarray(value, np.float64)).size:
                _add(self._moments, name, (x.size, x.sum(), (x * x).sum(), x.min(), x.max()))

    def add(self, name: str, count: float, total: float, squares: float = 0.0) -> None:
        """Values that were summed elsewhere. Their range is not known."""
        if count:
            _add(self._moments, name, (count, total, squares, math.inf, -math.inf))

    def take(self) -> dict[str, Summary]:
        """Summarise each quantity over all ranks, and start anew. All ranks must call this."""
        moments, self._moments = self._over_ranks(), {}
        return _summarised(moments)

    def own(self) -> dict[str, Summary]:
        """What this process has seen."""
        return _summarised(self._moments)

    def pending(self) -> Pending:
        """What all ranks hold, for a checkpoint. All ranks must call this."""
        moments = self._over_ranks()
        return {"names": list(moments), "moments": torch.tensor(list(moments.values()), dtype=torch.float64)}

    @classmethod
    def resumed(cls, pending: Pending | None, rank: int) -> "RunningSummaries":
        running = cls()
        if pending is not None and rank == 0:
            rows = zip(pending["names"], pending["moments"].tolist(), strict=True)
            running._moments = {name: tuple(row) for name, row in rows if row[0]}
        return running

    def _over_ranks(self) -> dict[str, Moments]:
        merged: dict[str, Moments] = {}
        for own in gather(self._moments):
            for name, moments in own.items():
                _add(merged, name, moments)
        return merged


def _summarised(table: dict[str, Moments]) -> dict[str, Summary]:
    summaries = {}
    for name, (count, total, squares, low, high) in table.items():
        mean = total / count
        summaries[name] = Summary(int(count), mean, max(squares / count - mean**2, 0) ** 0.5, low, high)
    return summaries


def _add(table: dict[str, Moments], name: str, new: Moments) -> None:
    count, total, squares, low, high = table.get(name, _EMPTY)
    sums = (count + new[0], total + new[1], squares + new[2])
    table[name] = tuple(map(float, (*sums, min(low, new[3]), max(high, new[4]))))
