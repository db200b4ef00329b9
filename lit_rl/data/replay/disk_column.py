"""A storage's column that lies in a file."""

import math
import mmap
from pathlib import Path

import numpy as np

MOST_RESIDENT_BYTES = 2**27


class DiskColumn:
    """Some rows of a memory-mapped file, which can only be read.

    Attributes:
        rows: The file's row for each of its own.
    """

    def __init__(self, path: Path, shape: tuple[int, ...], dtype: np.dtype, rows: np.ndarray) -> None:
        """`shape` is that of one row."""
        with path.open("rb") as file:
            self._mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._array = np.frombuffer(self._mapping, dtype).reshape(-1, *shape)
        self._row_bytes = math.prod(shape) * dtype.itemsize
        self._resident_bytes = 0
        self.dtype = dtype
        self.rows = rows

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self._array.shape[1:])

    def take(self, slots: np.ndarray, axis: int) -> np.ndarray:
        """A copy of some rows, as from an array."""
        assert axis == 0
        taken = self._array.take(self.rows.take(slots), 0)
        self._resident_bytes += slots.size * max(self._row_bytes, 2**21)  # a read maps the pages around it too
        if self._resident_bytes > MOST_RESIDENT_BYTES and hasattr(mmap, "MADV_DONTNEED"):
            # The system keeps the pages while it has room, but no longer counts them against this process.
            self._mapping.madvise(mmap.MADV_DONTNEED)
            self._resident_bytes = 0
        return taken

    def __getitem__(self, slots: slice | np.ndarray) -> np.ndarray:
        return self.take(np.arange(len(self.rows))[slots], 0)
