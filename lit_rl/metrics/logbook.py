"""What agents and callbacks pass to `self.log` during `fit`, until it joins a logged row.

Lightning's own collection would write to the loggers against its batch count, after the epoch's row and
checkpoint, and would forget half an epoch on resume.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torchmetrics import Metric

from lit_rl.backend.distributed import gather
from lit_rl.errors import check_choice

SavedEntries = dict[str, tuple[float, float, str, bool]]


_COMBINE: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mean": torch.add,
    "sum": torch.add,
    "max": torch.maximum,
    "min": torch.minimum,
}


class _Entry(NamedTuple):
    total: Tensor  # read only when its row is written, so that the host need not wait for it
    weight: float
    reduction: str
    for_loggers: bool

    def plus(self, other: "_Entry") -> "_Entry":
        # Totals on the host are float64, which not every device has.
        dtype = other.total.dtype if self.total.is_cpu else self.total.dtype
        total = _COMBINE[other.reduction](self.total.to(dtype), other.total.to(dtype))
        return other._replace(total=total, weight=self.weight + other.weight)

    def value(self) -> Tensor:
        return self.total / self.weight if self.reduction == "mean" else self.total


class Logbook:
    """Holds the latest of each value by step, and the reduction of each by epoch. Rows reduce both over ranks."""

    def __init__(self) -> None:
        self.calls = 0
        self._by_step: dict[str, _Entry] = {}
        self._by_epoch: dict[str, _Entry] = {}
        self._metrics: dict[str, tuple[Metric, bool]] = {}  # these reduce themselves; with whether loggers get them

    def add(
        self, name: str, value: Tensor, *, by_epoch: bool, reduction: str, weight: float, for_loggers: bool
    ) -> Tensor:
        """Note a value, and return this rank's value so far."""
        self.calls += 1
        check_choice("self.log's reduce_fx", reduction, _COMBINE)
        if reduction == "mean":
            value = value * weight
        entry = _Entry(value, weight, reduction, for_loggers)
        if by_epoch:
            return _accumulate(self._by_epoch, name, entry).value()
        self._by_step[name] = entry
        return entry.value()

    def add_metric(self, name: str, metric: Metric, *, for_loggers: bool) -> None:
        self.calls += 1
        self._metrics[name] = metric, for_loggers

    def epoch_so_far(self) -> dict[str, float]:
        """The values by epoch, as far as it has got. All ranks must call this."""
        reduced = {name: float(entry.value()) for name, entry in _over_ranks(self._by_epoch).items()}
        return reduced | {name: float(metric.compute()) for name, (metric, _) in self._metrics.items()}

    def take(self, *, ends_epoch: bool) -> dict[str, float]:
        """The values for a row. All ranks must call this."""
        entries = self._by_step
        self._by_step = {}
        if ends_epoch:
            entries.update(self._by_epoch)
            self._by_epoch = {}
        row = {name: float(entry.value()) for name, entry in _over_ranks(entries).items() if entry.for_loggers}
        if ends_epoch:
            row.update({name: float(metric.compute()) for name, (metric, wanted) in self._metrics.items() if wanted})
            for metric, _ in self._metrics.values():
                metric.reset()
            self._metrics = {}
        return row

    def state_dict(self) -> list[list[SavedEntries]]:
        """What each rank holds. All ranks must call this."""
        return gather([_plain(self._by_step), _plain(self._by_epoch)])

    def load_state_dict(self, saved: list[list[SavedEntries]], rank: int) -> None:
        if rank < len(saved):
            self._by_step, self._by_epoch = map(_restored, saved[rank])


def _plain(entries: dict[str, _Entry]) -> SavedEntries:
    return {name: (float(one.total), one.weight, one.reduction, one.for_loggers) for name, one in entries.items()}


def _restored(saved: SavedEntries) -> dict[str, _Entry]:
    return {name: _Entry(torch.tensor(one[0], dtype=torch.float64), *one[1:]) for name, one in saved.items()}


def _over_ranks(entries: dict[str, _Entry]) -> dict[str, _Entry]:
    merged: dict[str, _Entry] = {}
    for of_rank in gather(_plain(entries)):
        for name, entry in _restored(of_rank).items():
            _accumulate(merged, name, entry)
    return merged


def _accumulate(entries: dict[str, _Entry], name: str, entry: _Entry) -> _Entry:
    if name in entries:
        entry = entries[name].plus(entry)
    entries[name] = entry
    return entry
