"""Batches from a storage, gathered several at a time where that changes none of them."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lit_rl.backend.arrays import HOST
from lit_rl.backend.cuda_graphs import CudaGraphs
from lit_rl.backend.transfers import download
from lit_rl.data.replay.samplers import IndexedRowSampler, RowSampler
from lit_rl.data.replay.windows import Windows
from lit_rl.errors import ConfigError
from lit_rl.types.batches import Batch, Drawn, Fields, Transition, fields_of, split_fields
from lit_rl.types.protocols import Update

MAX_GATHERED_BYTES = 2**19  # beyond a processor's cache, gathering ahead gains nothing


class Batches:
    """Draws batches: the sampler picks rows, and the windows that start there make the batch.

    Small, uniform transitions are gathered for several batches at once. The generator still moves as it would for one
    at a time, so a run can stop after any of them. On a device, drawing and feedback are replayed from `graphs` while
    those are in use.
    """

    def __init__(self, row_sampler: RowSampler, windows: Windows, graphs: CudaGraphs | None = None) -> None:
        self._graphs = graphs or CudaGraphs()
        self._row_sampler = row_sampler
        self._windows = windows
        self._storage = windows.storage
        self._needs = windows.needs
        is_plain = not (self._needs.sequences or self._needs.whole_teams or windows.relabeller)
        self._gathers_ahead = is_plain and type(row_sampler) is RowSampler
        self._gathered: Iterator[Drawn] = iter(())
        self._batches_to_try = 2

    def draw(self, rng: np.random.Generator, rows: int, now: int, due: int = 1) -> Drawn:
        """`due` batches, this one included, will be drawn before the storage changes or `rng` has another use."""
        if self._uses_graphs:
            return self._replay(rng, rows, now, None)
        batch = next(self._gathered, None)
        if batch is None and due > 1 and self._gathers_ahead:
            self._gather_ahead(rng, rows, due)
            batch = next(self._gathered, None)
        if batch is not None:
            self._row_sampler.skip(rng, rows)
            return batch
        slots, weight = self._row_sampler.sample(self._storage.arrays.generator(rng), rows, now)
        return Drawn(self._windows.kind, self._windows.fields(slots, weight, rng))

    def draw_and_mix(self, rng: np.random.Generator, rows: int, now: int, mix: Callable[[Batch], Batch]) -> Drawn:
        """What `mix` makes of a batch. It joins the graph, so it must do the same work for the same `rows`."""
        if self._uses_graphs:
            return self._replay(rng, rows, now, mix)
        return Drawn.of(mix(self.draw(rng, rows, now).batch))

    def feed_back(self, update: Update) -> None:
        """Give an update's errors to the rows that its batch came from, if they were drawn by priority."""
        ids = update.drawn.fields.get("row_ids")
        if update.errors is None or ids is None:
            return
        ids = ids.flatten()
        if self._needs.whole_teams:
            ids = ids[:: self._storage.spaces.team_size]
        if update.errors.shape != ids.shape:
            raise ConfigError(
                f"Loss.errors must have one entry for each of {len(ids)} rows; got {list(update.errors.shape)}."
            )
        feedback: tuple[Any, Any] = ids, update.errors.float()
        if self._storage.arrays is HOST:
            feedback = download(feedback)
        if self._uses_graphs:
            self._graphs.run((self, "feedback", len(ids)), self._row_sampler.feed_back, *feedback)
        else:
            self._row_sampler.feed_back(*feedback)

    @property
    def _uses_graphs(self) -> bool:
        """Whole episodes cannot, as the host must know their length."""
        return self._graphs.are_in_use and self._storage.arrays is not HOST and not self._needs.yields_episodes

    def _replay(self, rng: np.random.Generator, rows: int, now: int, mix: Callable[[Batch], Batch] | None) -> Drawn:
        sampler = self._row_sampler
        assert isinstance(sampler, IndexedRowSampler)
        new_rows = sampler.prepare(now)

        def gather() -> Fields:
            batch = self._windows.batch(*sampler.draw(self._storage.arrays.generator(rng), rows, new_rows))
            return fields_of(batch if mix is None else mix(batch))

        job = (self, rows, new_rows, mix is None, self._storage.row_bytes)  # the last grows with a new column
        return Drawn(self._windows.kind, self._graphs.run(job, gather))

    def _gather_ahead(self, rng: np.random.Generator, rows: int, due: int) -> None:
        batch_bytes = rows * self._storage.frame_stack * self._storage.row_bytes
        count = min(due, MAX_GATHERED_BYTES // batch_bytes, self._batches_to_try)
        if count < 2:
            return
        slots = self._row_sampler.look_ahead(rng, rows, count)
        # Where episodes are short, a batch often has to draw twice, and looking far ahead is wasted.
        self._batches_to_try = 2 if slots is None else 2 * len(slots) // rows
        if slots is not None:
            self._gathered = split_fields(Transition, self._windows.transition_fields(slots), rows)
