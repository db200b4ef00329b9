"""The arrays of an `.npz` file, read a slice at a time."""

import contextlib
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np


@contextlib.contextmanager
def open_npz(path: Path) -> Iterator[dict[str, Any]]:
    with contextlib.ExitStack() as members:
        try:
            archive = members.enter_context(zipfile.ZipFile(path))
            damaged = archive.testzip()  # reading in slices can pass a member's checksum by
        except Exception as error:  # damage can show as any error of the zip reader or a decompressor
            raise zipfile.BadZipFile(error) from error
        # A damaged length can make the directory take later entries for a comment, which NumPy never writes.
        if damaged or any(member.comment for member in archive.infolist()):
            raise zipfile.BadZipFile(f"{damaged or 'its directory'} is not as it was written")
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        yield {name.removesuffix(".npy"): _NpyColumn(members.enter_context(archive.open(name))) for name in names}


class _NpyColumn:
    """One array of the file, read by slices. `np.load` would hold all of it beside its copy in the storage."""

    def __init__(self, file: IO[bytes]) -> None:
        try:
            if np.lib.format.read_magic(file) == (1, 0):
                header = np.lib.format.read_array_header_1_0(file)
            else:
                header = np.lib.format.read_array_header_2_0(file)
        except ValueError as error:
            raise OSError(error) from error
        self.shape, self._by_column, self.dtype = header
        self._file = file
        self._start = file.tell()
        self._whole: np.ndarray | None = None

    def __getitem__(self, rows: slice) -> np.ndarray:
        if self._by_column:
            if self._whole is None:
                self._whole = np.frombuffer(self._file.read(), self.dtype).reshape(self.shape, order="F")
            return self._whole[rows]
        first, end, _ = rows.indices(self.shape[0])
        row_bytes = int(np.prod(self.shape[1:])) * self.dtype.itemsize
        self._file.seek(self._start + first * row_bytes)
        data = self._file.read((end - first) * row_bytes)
        if len(data) < (end - first) * row_bytes:
            raise EOFError("an array is shorter than its header says")
        return np.frombuffer(data, self.dtype).reshape(end - first, *self.shape[1:])
