"""Batches from a storage, gathered several at a time where that changes none of them."""

from collections.abc import Iterator

import numpy as np

from lit_rl.data.replay.samplers import RowSampler
from lit_rl.data.replay.storage import row_bytes
from lit_rl.data.replay.windows import Windows
from lit_rl.types.batches import Batch, split_fields

MAX_GATHERED_BYTES = 2**19  # beyond a processor's cache, gathering ahead gains nothing


class Batches:
    """The generator always moves as it would for one batch at a time, so a run can stop after any of them."""

    def __init__(self, row_sampler: RowSampler, windows: Windows) -> None:
        self._row_sampler, self._windows, storage = row_sampler, windows, windows.storage
        is_plain = type(row_sampler) is RowSampler and storage.sequences is None and not windows.needs.whole_teams
        size = storage.frame_stack * row_bytes(storage.spaces, storage.frame_stack)
        self._most_rows = MAX_GATHERED_BYTES // size if is_plain and windows.relabeller is None else 0
        self._ahead: Iterator[Batch] = iter(())
        self._count = 2  # batches to try for

    def draw(self, rng: np.random.Generator, rows: int, now: int, due: int = 1) -> Batch:
        """`due` batches, this one included, will be drawn before the storage changes or `rng` has another use."""
        batch = next(self._ahead, None)
        if batch is None and due > 1 and (count := min(due, self._most_rows // rows, self._count)) > 1:
            slots = self._row_sampler.look_ahead(rng, rows, count)
            self._count = max(2 * (0 if slots is None else len(slots) // rows), 2)  # less, where episodes are short
            if slots is not None:
                self._ahead = split_fields(self._windows.batch_class, self._windows.fields(slots), rows)
                batch = next(self._ahead)
        if batch is None:
            return self._windows.batch(
                *self._row_sampler.sample(self._windows.storage.arrays.generator(rng), rows, now), rng
            )
        self._row_sampler.skip(rng, rows)
        return batch
