"""Columns that are read only when they are sliced, so that a camera's frames are never held twice."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

PIECE_BYTES = 2**20
LARGEST_PIECE_BYTES = 2**25
MOST_PIECES = 64  # a compressed column is slow to read in many thin slices


class LazyColumn:
    """A column with a shape and a dtype, whose rows come from `read(first, end)` when it is sliced."""

    def __init__(self, shape: Sequence[int], dtype: Any, read: Callable[[int, int], np.ndarray]) -> None:
        self.shape = tuple(shape)
        self.dtype = np.dtype(dtype)
        self._read = read

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        first, end, _ = rows.indices(len(self))
        return self._read(first, end)


def row_size(column: Any) -> int:
    return math.prod(column.shape[1:])


def pieces(column: Any, rows: int) -> Iterator[slice]:
    """Slices that cover so many rows, each small beside the whole."""
    row_bytes = max(row_size(column) * column.dtype.itemsize, 1)
    step = max(PIECE_BYTES // row_bytes, min(math.ceil(rows / MOST_PIECES), LARGEST_PIECE_BYTES // row_bytes), 1)
    return (slice(first, min(first + step, rows)) for first in range(0, rows, step))


def part_of(column: Any, start: int, stop: int) -> LazyColumn:
    return LazyColumn(
        (stop - start, *column.shape[1:]), column.dtype, lambda first, end: column[start + first : start + end]
    )


def end_to_end(columns: Sequence[Any]) -> LazyColumn:
    """The rows of several columns, one column after the other."""
    edges = np.cumsum([0, *(column.shape[0] for column in columns)]).tolist()

    def read(first: int, end: int) -> np.ndarray:
        parts = []
        for column, (start, stop) in zip(columns, itertools.pairwise(edges), strict=True):
            if start < end and first < stop:
                parts.append(column[max(first - start, 0) : min(end, stop) - start])
        if len(parts) == 1:
            return parts[0]
        return np.concatenate(parts)

    dtype = np.result_type(*{column.dtype for column in columns})
    return LazyColumn((edges[-1], *columns[0].shape[1:]), dtype, read)


def side_by_side(columns: Sequence[Any]) -> LazyColumn:
    """Several columns joined into one vector for each row."""

    def read(first: int, end: int) -> np.ndarray:
        return np.concatenate([column[first:end].reshape(end - first, row_size(column)) for column in columns], 1)

    dtype = np.result_type(*(column.dtype for column in columns))
    return LazyColumn((columns[0].shape[0], sum(map(row_size, columns))), dtype, read)


def streamed(shape: Sequence[int], dtype: DTypeLike, frames_from: Callable[[int], Iterator[np.ndarray]]) -> LazyColumn:
    """A column of a decoder's frames. Slices in order share one decoder, and any other starts a new one."""
    frames: Iterator[np.ndarray] = iter(())
    position = -1

    def read(first: int, end: int) -> np.ndarray:
        nonlocal frames, position
        if first != position:
            frames = frames_from(first)
        rows = np.empty((end - first, *shape[1:]), dtype)
        for row in rows:
            row[:] = next(frames)
        position = end
        if end == shape[0]:  # dropping the decoder closes its file
            frames = iter(())
            position = -1
        return rows

    return LazyColumn(shape, dtype, read)
