"""The arrays of an `.npz` file, read a slice at a time."""

import contextlib
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np


@contextlib.contextmanager
def open_npz(path: Path) -> Iterator[dict[str, Any]]:
    """A name such as `observations/position` is an entry of a Dict observation."""
    with zipfile.ZipFile(path) as archive, contextlib.ExitStack() as members:
        arrays: dict[str, Any] = {}
        for member in archive.namelist():
            *parents, name = member.removesuffix(".npy").split("/")
            level = arrays
            for parent in parents:
                level = level.setdefault(parent, {})
            level[name] = _NpyColumn(members.enter_context(archive.open(member)))
        yield arrays


class _NpyColumn:
    """`np.load` would hold a whole array beside its copy in the storage."""

    def __init__(self, file: IO[bytes]) -> None:
        npy = np.lib.format
        try:
            read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            self.shape, self._by_column, self.dtype = read_header(file)
        except ValueError as error:
            raise OSError(error) from error
        self._file, self._start = file, file.tell()
        self._whole: np.ndarray | None = None

    def __getitem__(self, rows: slice) -> np.ndarray:
        if self._by_column:
            if self._whole is None:
                self._whole = np.frombuffer(self._file.read(), self.dtype).reshape(self.shape, order="F")
            return self._whole[rows]
        first, end, _ = rows.indices(self.shape[0])
        size = int(np.prod(self.shape[1:])) * self.dtype.itemsize
        self._file.seek(self._start + first * size)
        return np.frombuffer(self._file.read((end - first) * size), self.dtype).reshape(end - first, *self.shape[1:])
