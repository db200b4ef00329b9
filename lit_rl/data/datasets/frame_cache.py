"""The decoded frames of a large data set, kept on disk from run to run."""

import contextlib
import hashlib
import json
import os
import shutil
import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Never

import numpy as np
import platformdirs
from filelock import FileLock
from tqdm import tqdm

from lit_rl.data.replay.disk_column import DiskColumn
from lit_rl.data.replay.storage import Layout, bytes_of
from lit_rl.errors import DatasetError

VERSION = 1
MANIFEST = "manifest.json"  # written last, so that a folder without it counts as empty
READ_BYTES = 2**24
ADVICE = "Free some space, set cache_dir to a larger disk, or shrink the frames with image_size."


class FrameCache:
    """One file for each camera, with the rows of all episodes in order.

    Attributes:
        checksums: Of each file, once they are complete.
    """

    def __init__(self, root: str | None, sources: Sequence[Path], reading: object, layout: Layout, rows: int) -> None:
        """`reading` is whatever else decides the frames, by its `repr`. There are at most so many `rows`."""
        home = platformdirs.user_cache_path("lit_rl", appauthor=False) / "frames" if root is None else Path(root)
        self.folder = home.expanduser() / _digest((VERSION, [str(path.resolve()) for path in sources], reading, layout))
        self.checksums: dict[str, int] = {}
        self._layout = layout
        self._paths = {name: self.folder / f"camera-{number}.raw" for number, name in enumerate(layout)}
        self._stamp = _digest([_stamp(path, self.folder.parent) for path in sources])
        self._most_bytes = rows * bytes_of(layout)
        self._files: dict[str, IO[bytes]] = {}

    @property
    def is_filling(self) -> bool:
        return bool(self._files)

    def check_room(self) -> None:
        """Raise unless the frames are there or could be written."""
        with self._explaining():
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            held = sum(path.stat().st_size for path in self._paths.values() if path.exists())
            room = shutil.disk_usage(self.folder).free + held
        if self._most_bytes > room and not (self.folder / MANIFEST).exists():
            raise DatasetError(
                f"The decoded frames need {self._most_bytes / 1e9:,.1f} GB in {self.folder.parent}, but its disk has "
                f"{room / 1e9:,.1f} GB free. {ADVICE}"
            )

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Within it, the cache is either complete or `is_filling`. Other processes wait."""
        with contextlib.ExitStack() as stack:
            with self._explaining():
                stack.enter_context(FileLock(self.folder / "lock"))
                is_complete = self._is_intact()
            if not is_complete:
                stack.enter_context(self._filling())
            yield

    def write(self, name: str, frames: np.ndarray) -> None:
        data = np.ascontiguousarray(frames, self._layout[name][1]).reshape(-1).view(np.uint8).data
        with self._explaining():
            self._files[name].write(data)
        self.checksums[name] = zlib.crc32(data, self.checksums[name])
        self._progress.update(len(data))

    def columns(self, rows: np.ndarray) -> dict[str, DiskColumn]:
        """Those rows of each camera."""
        return {name: DiskColumn(path, *self._layout[name], rows) for name, path in self._paths.items()}

    @contextlib.contextmanager
    def _filling(self) -> Iterator[None]:
        self._clear()
        self.check_room()
        self.checksums = dict.fromkeys(self._paths, 0)
        try:
            with self._bar("Decoding frames") as self._progress:
                with self._explaining():
                    self._files = {name: path.open("xb") for name, path in self._paths.items()}
                yield
            with self._explaining():
                for file in self._files.values():
                    file.flush()
                    os.fsync(file.fileno())
                (self.folder / MANIFEST).write_text(json.dumps({"stamp": self._stamp, "checksums": self.checksums}))
        except BaseException:
            self._clear()
            raise
        finally:
            self._close()

    def _is_intact(self) -> bool:
        """Whether the files are whole, and come from the data set as it is now."""
        try:
            manifest = json.loads((self.folder / MANIFEST).read_bytes())
            if manifest["stamp"] != self._stamp:
                return False
            with self._bar("Checking cached frames", delay=2) as progress:
                self.checksums = {name: _checksum(path, progress) for name, path in self._paths.items()}
            return bool(self.checksums == manifest["checksums"])
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            return False

    def _close(self) -> None:
        while self._files:
            with contextlib.suppress(OSError):  # a full disk refuses what is left in the buffer
                self._files.popitem()[1].close()

    def _clear(self) -> None:
        """A run that has mapped the old files keeps them."""
        self._close()
        with self._explaining():
            for path in (self.folder / MANIFEST, *self._paths.values()):
                path.unlink(missing_ok=True)

    def _bar(self, label: str, delay: float = 0) -> "tqdm[Never]":
        return tqdm(desc=label, total=self._most_bytes, unit="B", unit_scale=True, delay=delay, file=sys.stderr)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DatasetError(f"Cannot keep decoded frames in {self.folder}: {error}. {ADVICE}") from error


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]


def _stamp(source: Path, cache: Path) -> Mapping[str, tuple[int, int]]:
    """The size and the time of change of each of a data set's files."""
    files = [source]
    if source.is_dir():
        files = []
        for folder, subfolders, names in os.walk(source, followlinks=True):
            subfolders[:] = [name for name in subfolders if Path(folder, name).resolve() != cache.resolve()]
            files += [Path(folder, name) for name in names]
    stats = {str(path.relative_to(source)): path.stat() for path in sorted(files) if path.exists()}
    return {name: (stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()}


def _checksum(path: Path, progress: "tqdm[Never]") -> int:
    checksum = 0
    with path.open("rb") as file:
        while data := file.read(READ_BYTES):
            checksum = zlib.crc32(data, checksum)
            progress.update(len(data))
    return checksum
