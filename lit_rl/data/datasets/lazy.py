"""Columns that are read only when they are sliced, so that a camera's frames are never held twice."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

PIECE_BYTES = 2**20
MOST_PIECES = 64  # a compressed column is slow to read in many thin slices


class Lazy:
    """`read(first, end)` gives those rows."""

    def __init__(self, shape: Sequence[int], dtype: Any, read: Callable[[int, int], np.ndarray]) -> None:
        self.shape, self.dtype, self._read = tuple(shape), np.dtype(dtype), read

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self._read(*rows.indices(len(self))[:2])


def row_size(column: Any) -> int:
    return math.prod(column.shape[1:])


def pieces(column: Any, rows: int) -> Iterator[slice]:
    """Slices that cover so many rows, each small beside the whole."""
    step = max(PIECE_BYTES // max(row_size(column) * column.dtype.itemsize, 1), -(-rows // MOST_PIECES), 1)
    return (slice(first, min(first + step, rows)) for first in range(0, rows, step))


def part_of(column: Any, start: int, stop: int) -> Lazy:
    return Lazy((stop - start, *column.shape[1:]), column.dtype, lambda first, end: column[start + first : start + end])


def end_to_end(columns: Sequence[Any]) -> Lazy:
    starts = np.cumsum([0, *(column.shape[0] for column in columns)]).tolist()

    def read(first: int, end: int) -> np.ndarray:
        spans = zip(columns, starts, starts[1:], strict=False)
        parts = [one[max(first - a, 0) : min(end, b) - a] for one, a, b in spans if a < end and first < b]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    return Lazy((starts[-1], *columns[0].shape[1:]), np.result_type(*{column.dtype for column in columns}), read)


def side_by_side(columns: Sequence[Any]) -> Lazy:
    """One vector a row."""

    def read(first: int, end: int) -> np.ndarray:
        return np.concatenate([column[first:end].reshape(end - first, row_size(column)) for column in columns], 1)

    dtype = np.result_type(*(column.dtype for column in columns))
    return Lazy((columns[0].shape[0], sum(map(row_size, columns))), dtype, read)


def streamed(shape: Sequence[int], dtype: DTypeLike, frames_from: Callable[[int], Iterator[np.ndarray]]) -> Lazy:
    """Frames of a decoder, which goes on where it stopped if it can."""
    frames: Iterator[np.ndarray] = iter(())
    position = -1

    def read(first: int, end: int) -> np.ndarray:
        nonlocal frames, position
        if first != position:
            frames = frames_from(first)
        rows = np.empty((end - first, *shape[1:]), dtype)
        for row in rows:
            row[:] = next(frames)
        # Dropping a decoder that is done closes its file.
        frames, position = (frames, end) if end < shape[0] else (iter(()), -1)
        return rows

    return Lazy(shape, dtype, read)
