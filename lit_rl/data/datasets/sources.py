"""Finds out which format a data set has, and opens it."""

import contextlib
import itertools
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lit_rl.core.errors import DatasetError, import_extra
from lit_rl.data.datasets.episode_ends import FLAGS, with_plain_ends
from lit_rl.data.datasets.minari_sets import METADATA, minari_source, open_minari
from lit_rl.data.datasets.npz import open_npz
from lit_rl.data.datasets.tables import Source, Table, most_rows, to_table, unread
from lit_rl.spaces.description import Path as SpacePath


@contextlib.contextmanager
def open_source(source: Any, used: Sequence[SpacePath] | None = None) -> Iterator[Source]:
    """`used` has the paths of the observation's entries that are to be read; by default all are."""
    if isinstance(source, Mapping):
        yield _flat(source, used)
    elif isinstance(source, Sequence) and not isinstance(source, str):
        tables = [with_plain_ends(to_table(episode, used), episode, is_one_episode=True) for episode in source]
        left_out = list(dict.fromkeys(name for episode in source for name in unread(episode)))
        yield Source(iter(tables), sum(most_rows(table, 1) for table in tables), True, left_out=left_out)
    elif hasattr(source, "iterate_episodes"):
        yield minari_source(source, used)
    elif not isinstance(source, str | os.PathLike):
        raise DatasetError(f"A data set is a Minari id, a path or some arrays; got a {type(source).__name__}.")
    elif not (path := Path(source).expanduser()).is_file():
        yield minari_source(open_minari(path), used)
    elif path.name in (METADATA, "main_data.hdf5"):
        yield minari_source(open_minari(path.parent), used)
    else:
        try:
            with (open_npz if zipfile.is_zipfile(path) or path.suffix == ".npz" else _open_hdf5)(path) as arrays:
                yield (
                    _d3rlpy_episodes(arrays, used)
                    if "num_episodes" in arrays and "rewards_0" in arrays
                    else _flat(arrays, used)
                )
        except (OSError, EOFError, zipfile.BadZipFile) as error:
            raise DatasetError(f"{path} is damaged, or is no .npz or HDF5 file: {error}") from error


def _flat(arrays: Mapping[str, Any], used: Sequence[SpacePath] | None) -> Source:
    table = with_plain_ends(to_table(arrays, used), arrays, is_one_episode=False)
    ends = sum(np.count_nonzero(table[name]) for name in FLAGS if name in table)
    return Source(iter([table]), most_rows(table, int(ends) + 1), False, left_out=unread(arrays))


def _d3rlpy_episodes(file: Mapping[str, Any], used: Sequence[SpacePath] | None) -> Source:
    """d3rlpy 2 numbers the arrays of each episode, and the parts of a tuple observation within those."""

    def episode(number: int) -> Table:
        arrays = {name: file[f"{name}_{number}"] for name in ("actions", "rewards")}
        if (name := f"observations_{number}") in file:
            arrays["observations"] = file[name]
        else:
            parts = itertools.takewhile(file.__contains__, (f"{name}_{part}" for part in itertools.count()))
            arrays["observations"] = tuple(file[part] for part in parts) or file[name]
        is_last = np.arange(len(arrays["rewards"]))[::-1] == 0
        return to_table({**arrays, "terminals": is_last & bool(file[f"terminated_{number}"][()])}, used)

    try:
        tables = list(map(episode, range(int(file["num_episodes"][()]))))
    except KeyError as error:
        raise DatasetError(f"The file has d3rlpy's layout, but lacks a part of it: {error}") from error
    return Source(iter(tables), sum(most_rows(table, 1) for table in tables), True)


def _open_hdf5(path: Path) -> Any:
    return import_extra("h5py", f"Reading {path}", "datasets").File(path, "r")
