"""Diffusion Policy's Zarr stores: `data/<name>` has a row for each step, and `meta/episode_ends` divides them."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lit_rl.data.datasets.lazy import LazyColumn, part_of
from lit_rl.data.datasets.outcomes import is_outcome
from lit_rl.data.datasets.reading import ReadRequest
from lit_rl.data.datasets.robot_episodes import BOOKKEEPING, RobotEpisode, robot_source
from lit_rl.data.datasets.tables import OpenDataset, field_of
from lit_rl.errors import DatasetError, first_line, import_extra

MARKERS = (".zgroup", "zarr.json")
ENDS = "meta/episode_ends"


def zarr_home(path: Path) -> Path | None:
    """The store that a path is, or that lies alone in it."""
    if path.name.endswith((".zarr", ".zarr.zip")) or any((path / marker).is_file() for marker in MARKERS):
        return path if path.exists() else None
    within = [*path.glob("*.zarr"), *path.glob("*.zarr.zip")]
    return within[0] if len(within) == 1 else None


@contextlib.contextmanager
def zarr_source(path: Path, request: ReadRequest) -> Iterator[OpenDataset]:
    zarr = import_extra("zarr", f"Reading {path}", "datasets")
    with _explaining(path):
        store = (
            zarr.storage.ZipStore(path, mode="r") if path.is_file() else zarr.storage.LocalStore(path, read_only=True)
        )
        root = zarr.open_group(store, mode="r")
    with store:
        with _explaining(path):
            if ENDS not in root or "data" not in root:
                raise DatasetError(f"{path} lacks {ENDS} or data, which a Zarr store of Diffusion Policy has.")
            edges = [0, *_checked(root[ENDS], path)[:].tolist()]
            arrays = dict(sorted(root["data"].members(max_depth=None)))
            arrays = {name: _checked(array, path) for name, array in arrays.items() if isinstance(array, zarr.Array)}
        notes = [note for array in arrays.values() for note in _missing_chunks(array, path)]
        columns = {_column_name(name): _column(array, path) for name, array in arrays.items() if array.shape}
        for name, column in columns.items():
            if len(column) != edges[-1] or edges != sorted(edges):
                raise DatasetError(f"{name} of {path} has {len(column):,} rows, which {ENDS} does not divide.")
        spans = dict(enumerate(itertools.pairwise(edges)))
        picked = request.options.picked(spans)
        episodes = [
            RobotEpisode(f"Episode {number}", {name: part_of(one, *spans[number]) for name, one in columns.items()}, {})
            for number in picked
        ]
        rows = sum(spans[number][1] - spans[number][0] + 1 for number in picked)
        yield robot_source(episodes, rows, request, notes)


def _checked(array: Any, path: Path) -> Any:
    if "pickle" in repr(array.metadata).lower():
        raise DatasetError(f"{array.path} of {path} is pickled, and nothing is unpickled. Save it as numbers.")
    return array


def _missing_chunks(array: Any, path: Path) -> list[str]:
    """A note on any. Writers may leave out a chunk that is all zeros, but no camera shows only those."""
    missing = array.nchunks - array.nchunks_initialized
    if missing and array.ndim > 3:
        raise DatasetError(f"{array.path} of {path} lacks some of its chunks. Copy or download all of it.")
    if not missing:
        return []
    return [f"{array.path} lacks {missing} of its {array.nchunks} chunks, which are read as {array.fill_value or 0}."]


def _column_name(name: str) -> str:
    """Any array that has no other meaning is a sensor."""
    is_sensor = not (field_of(name.partition("/")[0]) or is_outcome(name) or name in BOOKKEEPING)
    return f"observation.{name}" if is_sensor else name


def _column(array: Any, path: Path) -> LazyColumn:
    """A chunk is unpacked whole, so the last one is kept for the slices that follow."""
    chunk_rows = array.chunks[0]

    @functools.lru_cache(1)
    def chunk(number: int) -> np.ndarray:
        with _explaining(path):
            return np.asarray(array[number * chunk_rows : (number + 1) * chunk_rows])

    def read(first: int, end: int) -> np.ndarray:
        parts = [np.zeros((0, *array.shape[1:]), array.dtype)]
        for number in range(first // chunk_rows, -(-end // chunk_rows)):
            start = number * chunk_rows
            parts.append(chunk(number)[max(first - start, 0) : end - start])
        return np.concatenate(parts)

    def read_pixels(first: int, end: int) -> np.ndarray:
        values = read(first, end)
        if not _are_bytes(values):
            raise DatasetError(f"{array.path} of {path} begins with pixels from 0 to 255, but has other values later.")
        return values.astype(np.uint8)

    is_float_camera = array.ndim == 4 and array.shape[3] == 3 and array.dtype.kind == "f" and array.shape[0]
    if is_float_camera and read(0, 1).max() > 1 and _are_bytes(read(0, 1)):  # as in Push-T
        return LazyColumn(array.shape, np.uint8, read_pixels)
    return LazyColumn(array.shape, array.dtype, read)


def _are_bytes(values: np.ndarray) -> bool:
    return bool(((values >= 0) & (values <= 255) & (values % 1 == 0)).all())


@contextlib.contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except DatasetError:
        raise
    except Exception as error:  # damage can show as any error of a decompressor
        raise DatasetError(f"{path} is damaged, or needs a codec that is not installed: {first_line(error)}") from error
