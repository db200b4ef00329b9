"""Finds out which format a data set has, and opens it."""

import contextlib
import itertools
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lit_rl.backend.lfs import refuse_lfs_pointer
from lit_rl.data.datasets.aloha import aloha_files, aloha_source
from lit_rl.data.datasets.episode_ends import FLAGS, with_plain_ends
from lit_rl.data.datasets.keys import renamed
from lit_rl.data.datasets.lerobot import lerobot_source
from lit_rl.data.datasets.lerobot_meta import INFO
from lit_rl.data.datasets.minari_sets import METADATA, minari_source, open_minari
from lit_rl.data.datasets.npz import open_npz
from lit_rl.data.datasets.reading import ReadRequest
from lit_rl.data.datasets.robomimic import is_robomimic, robomimic_source
from lit_rl.data.datasets.tables import OpenDataset, Table, most_rows, to_table
from lit_rl.data.datasets.zarr_stores import zarr_home, zarr_source
from lit_rl.errors import DatasetError, import_extra


@contextlib.contextmanager
def open_source(source: Any, request: ReadRequest) -> Iterator[OpenDataset]:
    """Open a data set that is given as a path, a Minari id, a `MinariDataset`, or arrays."""
    path = path_of(source)
    if path is None:
        yield _without_splits(source, request)
        return
    if path.is_file():
        refuse_lfs_pointer(path, DatasetError)
    store = None if (path / INFO).is_file() else zarr_home(path)
    if store is not None:
        _refuse_split(request)
        with zarr_source(store, request) as opened:
            yield opened
        return
    if not path.is_file():
        yield _folder_source(path, request)
        return
    try:
        with _open_arrays(path) as arrays:
            if is_robomimic(arrays):
                yield robomimic_source(arrays, request)
            else:
                yield _without_splits(arrays, request)
    except (OSError, EOFError, zipfile.BadZipFile) as error:
        raise DatasetError(f"{path} is damaged, or is no .npz or HDF5 file: {error}") from error


def path_of(source: object) -> Path | None:
    """Where a data set is, unless it is in memory. The main file of a LeRobot or Minari one stands for its folder."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source).expanduser()
    if path.is_file() and path.parts[-2:] == INFO.parts:
        return path.parents[1]
    if path.is_file() and path.name in (METADATA, "main_data.hdf5"):
        return path.parent
    return path


def _folder_source(path: Path, request: ReadRequest) -> OpenDataset:
    """LeRobot's, ALOHA's or Minari's. A path that does not exist may be a Minari id."""
    if (path / INFO).is_file():
        return lerobot_source(path, request)
    if any(path.glob("data/chunk-*")):
        raise DatasetError(f"The LeRobot data set lacks {path / INFO}. Copy or download all of it.")
    episodes = aloha_files(path)
    if episodes:
        _refuse_split(request)
        return aloha_source(episodes, request)
    return _without_splits(open_minari(path), request)


def _refuse_split(request: ReadRequest) -> None:
    if request.options.split is not None:
        raise DatasetError("dataset_split needs a robomimic or LeRobot data set. This one has no splits: leave it out.")


def _without_splits(source: Any, request: ReadRequest) -> OpenDataset:
    """Open one of the formats that have no splits, and whose episodes are numbered by their order."""
    _refuse_split(request)
    picked = request.options.episodes
    return _by_order(source, request)._replace(picked=None if picked is None else frozenset(picked))


def _by_order(source: Any, request: ReadRequest) -> OpenDataset:
    if isinstance(source, Mapping) and "num_episodes" in source and "rewards_0" in source:
        return _d3rlpy_episodes(source, request)
    if isinstance(source, Mapping):
        return _flat(source, request)
    if isinstance(source, Sequence):
        return _listed_episodes(source, request)
    if hasattr(source, "iterate_episodes"):
        return minari_source(source, request)
    raise DatasetError(f"A data set is a Minari id, a path or some arrays; got a {type(source).__name__}.")


def _flat(arrays: Mapping[str, Any], request: ReadRequest) -> OpenDataset:
    """D4RL's layout: each array has the steps of all episodes."""
    arrays, left_out = renamed(arrays, request)
    table, followed = with_plain_ends(to_table(arrays, request.paths), arrays, request.options, is_one_episode=False)
    ends = sum(np.count_nonzero(table[name]) for name in FLAGS if name in table)
    return OpenDataset(
        iter([table]),
        most_rows(table, int(ends) + 1),
        by_episode=False,
        left_out=[name for name in left_out if name not in followed],
        notes=[f"Episodes also end where {name} starts anew." for name in followed],
    )


def _listed_episodes(episodes: Sequence[Any], request: ReadRequest) -> OpenDataset:
    """A dictionary of arrays for each episode."""
    tables = []
    left_out: dict[str, None] = {}
    for episode in episodes:
        arrays, unread = renamed(episode, request)
        table, _ = with_plain_ends(to_table(arrays, request.paths), arrays, request.options, is_one_episode=True)
        tables.append(table)
        left_out |= dict.fromkeys(unread)
    rows = sum(most_rows(table, 1) for table in tables)
    return OpenDataset(iter(tables), rows, by_episode=True, left_out=list(left_out))


def _d3rlpy_episodes(file: Mapping[str, Any], request: ReadRequest) -> OpenDataset:
    """d3rlpy 2's layout, which numbers each episode's arrays, and the parts of a tuple observation within those."""

    def episode(number: int) -> Table:
        arrays = {name: file[f"{name}_{number}"] for name in ("actions", "rewards")}
        name = f"observations_{number}"
        if name in file:
            arrays["observations"] = file[name]
        else:
            parts = itertools.takewhile(file.__contains__, (f"{name}_{part}" for part in itertools.count()))
            arrays["observations"] = tuple(file[part] for part in parts) or file[name]
        is_last = np.arange(len(arrays["rewards"]))[::-1] == 0
        arrays["terminals"] = is_last & bool(file[f"terminated_{number}"][()])
        return to_table(renamed(arrays, request)[0], request.paths)

    try:
        tables = list(map(episode, range(int(file["num_episodes"][()]))))
    except KeyError as error:
        raise DatasetError(f"The file has d3rlpy's layout, but lacks a part of it: {error}") from error
    return OpenDataset(iter(tables), sum(most_rows(table, 1) for table in tables), by_episode=True)


def _open_arrays(path: Path) -> Any:
    if zipfile.is_zipfile(path) or path.suffix == ".npz":
        return open_npz(path)
    return import_extra("h5py", f"Reading {path}", "datasets").File(path, "r")
