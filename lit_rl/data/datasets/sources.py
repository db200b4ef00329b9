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
from lit_rl.data.datasets.episode_ends import FLAGS, with_plain_ends
from lit_rl.data.datasets.keys import renamed
from lit_rl.data.datasets.lerobot import lerobot_source
from lit_rl.data.datasets.lerobot_meta import INFO
from lit_rl.data.datasets.minari_sets import METADATA, minari_source, open_minari
from lit_rl.data.datasets.npz import open_npz
from lit_rl.data.datasets.reading import Wanted
from lit_rl.data.datasets.robomimic import is_robomimic, robomimic_source
from lit_rl.data.datasets.tables import Recorded, Table, most_rows, to_table
from lit_rl.errors import DatasetError, import_extra

ZARR_FILES = (".zgroup", ".zarray", "zarr.json")


@contextlib.contextmanager
def open_source(source: Any, wanted: Wanted) -> Iterator[Recorded]:
    if not isinstance(source, str | os.PathLike):
        yield _unsplit(source, wanted)
    elif ((path := Path(source).expanduser()) / INFO).is_file():
        yield lerobot_source(path, wanted)
    elif path.is_file() and path.parts[-2:] == INFO.parts:
        yield lerobot_source(path.parents[1], wanted)
    elif not path.is_file():
        if any(path.glob("data/chunk-*")):
            raise DatasetError(f"The LeRobot data set lacks {path / INFO}. Copy or download all of it.")
        if path.is_dir() and not (path / "data" / METADATA).is_file():
            _refuse_zarr(path, [path.name, *(child.name for child in path.iterdir())])
        yield _unsplit(open_minari(path), wanted)
    elif path.name in (METADATA, "main_data.hdf5"):
        yield _unsplit(open_minari(path.parent), wanted)
    else:
        refuse_lfs_pointer(path, DatasetError)
        _refuse_zarr(path, [path.name])
        try:
            with (open_npz if zipfile.is_zipfile(path) or path.suffix == ".npz" else _open_hdf5)(path) as arrays:
                yield (robomimic_source if is_robomimic(arrays) else _unsplit)(arrays, wanted)
        except (OSError, EOFError, zipfile.BadZipFile) as error:
            raise DatasetError(f"{path} is damaged, or is no .npz or HDF5 file: {error}") from error


def _refuse_zarr(path: Path, names: list[str]) -> None:
    """`names` are its own, and those of a folder's entries."""
    if any(name in ZARR_FILES or name.endswith((".zarr", ".zarr.zip")) for name in names):
        raise DatasetError(
            f"{path} holds a Zarr store, which is not read. Open it with the zarr package, and save its arrays with "
            "numpy.savez as observations, actions, rewards and terminals, with one row a step. Diffusion Policy's "
            "meta/episode_ends becomes terminals that are 1 in the rows episode_ends - 1."
        )


def _unsplit(source: Any, wanted: Wanted) -> Recorded:
    """The formats that have no splits."""
    if wanted.reading.split is not None:
        raise DatasetError("dataset_split needs a robomimic or LeRobot data set. This one has no splits: leave it out.")
    if isinstance(source, Mapping):
        return (_d3rlpy_episodes if "num_episodes" in source and "rewards_0" in source else _flat)(source, wanted)
    if isinstance(source, Sequence):
        episodes = [renamed(episode, wanted) for episode in source]
        tables = [
            with_plain_ends(to_table(one, wanted.paths), one, wanted.reading, is_one_episode=True)[0]
            for one, _ in episodes
        ]
        left_out = list(dict.fromkeys(name for _, names in episodes for name in names))
        return Recorded(iter(tables), sum(most_rows(table, 1) for table in tables), True, left_out=left_out)
    if hasattr(source, "iterate_episodes"):
        return minari_source(source, wanted)
    raise DatasetError(f"A data set is a Minari id, a path or some arrays; got a {type(source).__name__}.")


def _flat(arrays: Mapping[str, Any], wanted: Wanted) -> Recorded:
    arrays, left_out = renamed(arrays, wanted)
    table, followed = with_plain_ends(to_table(arrays, wanted.paths), arrays, wanted.reading, is_one_episode=False)
    notes = [f"Episodes also end where {name} starts anew." for name in followed]
    left_out = [name for name in left_out if name not in followed]
    ends = sum(np.count_nonzero(table[name]) for name in FLAGS if name in table)
    return Recorded(iter([table]), most_rows(table, int(ends) + 1), False, left_out=left_out, notes=notes)


def _d3rlpy_episodes(file: Mapping[str, Any], wanted: Wanted) -> Recorded:
    """d3rlpy 2 numbers the arrays of each episode, and the parts of a tuple observation within those."""

    def episode(number: int) -> Table:
        arrays = {name: file[f"{name}_{number}"] for name in ("actions", "rewards")}
        if (name := f"observations_{number}") in file:
            arrays["observations"] = file[name]
        else:
            parts = itertools.takewhile(file.__contains__, (f"{name}_{part}" for part in itertools.count()))
            arrays["observations"] = tuple(file[part] for part in parts) or file[name]
        is_last = np.arange(len(arrays["rewards"]))[::-1] == 0
        arrays["terminals"] = is_last & bool(file[f"terminated_{number}"][()])
        return to_table(renamed(arrays, wanted)[0], wanted.paths)

    try:
        tables = list(map(episode, range(int(file["num_episodes"][()]))))
    except KeyError as error:
        raise DatasetError(f"The file has d3rlpy's layout, but lacks a part of it: {error}") from error
    return Recorded(iter(tables), sum(most_rows(table, 1) for table in tables), True)


def _open_hdf5(path: Path) -> Any:
    return import_extra("h5py", f"Reading {path}", "datasets").File(path, "r")
