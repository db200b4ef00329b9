"""The formats that recorded episodes come in, each read a block at a time."""

import contextlib
import dataclasses
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from lit_rl.errors import DatasetError, import_extra
from lit_rl.spaces import Spaces

FIELDS = ("observations", "actions", "rewards", "terminals", "timeouts", "next_observations", "action_masks")
OTHER_NAMES = {"terminations": "terminals", "truncations": "timeouts", "action_mask": "action_masks"}


class Source(NamedTuple):
    """Tables map names in FIELDS to arrays, or to anything that can be sliced into them."""

    tables: Iterator[dict[str, Any]]
    most_rows: int  # steps and episodes together
    by_episode: bool  # each table is one episode; otherwise there is one, which its flags divide
    spaces: Spaces | None = None


@contextlib.contextmanager
def open_source(source: Any) -> Iterator[Source]:
    if isinstance(source, Mapping):
        yield _flat(source)
    elif isinstance(source, Sequence) and not isinstance(source, str):
        tables = [_table(episode) for episode in source]
        yield Source(iter(tables), sum(len(table["rewards"]) + 1 for table in tables), True)
    elif hasattr(source, "iterate_episodes"):
        yield _minari(source)
    elif not isinstance(source, str | os.PathLike):
        raise DatasetError(
            f"A data set is a Minari id, a path, or a dictionary of arrays; got {type(source).__name__}."
        )
    elif not (path := Path(source)).is_file():
        yield _minari(_open_minari(path))
    else:
        try:
            with (_open_npz if zipfile.is_zipfile(path) or path.suffix == ".npz" else _open_hdf5)(path) as arrays:
                yield _flat(arrays)
        except (OSError, EOFError, zipfile.BadZipFile) as error:
            raise DatasetError(f"{path} is damaged, or is no .npz or HDF5 file: {error}") from error


def map_nested(function: Any, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: map_nested(function, child) for key, child in value.items()}
    return tuple(map_nested(function, child) for child in value) if isinstance(value, tuple) else function(value)


def leaves_of(value: Any) -> list[Any]:
    found: list[Any] = []
    map_nested(found.append, value)
    return found


def _table(arrays: Any) -> dict[str, Any]:
    if not isinstance(arrays, Mapping):
        raise DatasetError(f"An episode must be a dictionary of arrays; got {type(arrays).__name__}.")
    table: dict[Any, Any] = {
        OTHER_NAMES.get(key, key): arrays[key] for key in arrays if OTHER_NAMES.get(key, key) in FIELDS
    }
    if missing := [name for name in FIELDS[:3] if name not in table]:
        raise DatasetError(f"The data set has no {' and no '.join(missing)}; it has {', '.join(arrays) or 'nothing'}.")
    for name, value in table.items():
        try:
            table[name] = map_nested(
                lambda leaf: leaf if hasattr(leaf, "dtype") and not hasattr(leaf, "numpy") else np.asarray(leaf), value
            )
        except ValueError as error:
            raise DatasetError(f"{name} has rows of different shapes.") from error
        if any(leaf.dtype.kind not in "biuf" or not leaf.shape for leaf in leaves_of(table[name])):
            raise DatasetError(f"{name} must be an array of numbers with one row a step. Objects are never unpickled.")
    return table


def _flat(arrays: Mapping[str, Any]) -> Source:
    table = _table(arrays)
    if "terminals" not in table and "timeouts" not in table:
        raise DatasetError("The data set has neither terminals nor timeouts, which mark where episodes end.")
    flags: dict[str, Any] = {name: table[name][:] for name in ("terminals", "timeouts") if name in table}
    ends = sum(np.count_nonzero(column) for column in flags.values())
    return Source(iter([{**table, **flags}]), table["rewards"].shape[0] + int(ends) + 1, False)


def _open_minari(path: Path) -> Any:
    found = [folder for folder in (path / "data", path) if (folder / "metadata.json").is_file()]
    if not found and (path.exists() or path.suffix in (".npz", ".h5", ".hdf5") or path.is_absolute()):
        raise DatasetError(f"There is no data set at {path}.")
    minari = import_extra("minari", f"Looking for the Minari data set {path}", "datasets")
    folder = found[0] if found else minari.storage.get_dataset_path(path.as_posix()) / "data"
    if not folder.is_dir():
        raise DatasetError(f"{path} is no file, folder or local Minari id. For a remote one: minari download {path}")
    try:
        # Without its spaces, Minari would call whatever function the data set names as its environment.
        if not {"observation_space", "action_space"} <= set(
            minari.dataset.minari_storage.MinariStorage.read_raw_metadata(folder)
        ):
            raise ValueError("it does not state its spaces")
        return minari.MinariDataset(folder)
    except (ValueError, KeyError, AssertionError, OSError) as error:
        raise DatasetError(f"Cannot open the Minari data set {path}: {error}") from error


def _minari(dataset: Any) -> Source:
    def tables() -> Iterator[dict[str, Any]]:
        try:
            for episode in dataset.iterate_episodes():
                fields = {field.name: getattr(episode, field.name) for field in dataclasses.fields(episode)}
                yield _table(
                    {**{key: value for key, value in (episode.infos or {}).items() if key == "action_mask"}, **fields}
                )
        except (OSError, KeyError) as error:
            raise DatasetError(f"The Minari data set {dataset.id} is damaged: {error}") from error

    spaces = Spaces(dataset.observation_space, dataset.action_space)
    return Source(tables(), int(dataset.total_steps + dataset.total_episodes), True, spaces)


def _open_hdf5(path: Path) -> Any:
    return import_extra("h5py", f"Reading {path}", "datasets").File(path, "r")


@contextlib.contextmanager
def _open_npz(path: Path) -> Iterator[dict[str, Any]]:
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
