"""Finds out which format a data set has, and opens it."""

import contextlib
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lit_rl.core.errors import DatasetError, import_extra
from lit_rl.data.datasets.minari_sets import METADATA, minari_source, open_minari
from lit_rl.data.datasets.npz import open_npz
from lit_rl.data.datasets.tables import FLAGS, Source, most_rows, to_table


@contextlib.contextmanager
def open_source(source: Any) -> Iterator[Source]:
    if isinstance(source, Mapping):
        yield _flat(source)
    elif isinstance(source, Sequence) and not isinstance(source, str):
        tables = [to_table(episode) for episode in source]
        yield Source(iter(tables), sum(most_rows(table, 1) for table in tables), True)
    elif hasattr(source, "iterate_episodes"):
        yield minari_source(source)
    elif not isinstance(source, str | os.PathLike):
        raise DatasetError(f"A data set is a Minari id, a path or some arrays; got a {type(source).__name__}.")
    elif not (path := Path(source).expanduser()).is_file():
        yield minari_source(open_minari(path))
    elif path.name in (METADATA, "main_data.hdf5"):
        yield minari_source(open_minari(path.parent))
    else:
        try:
            with (open_npz if zipfile.is_zipfile(path) or path.suffix == ".npz" else _open_hdf5)(path) as arrays:
                yield _flat(arrays)
        except (OSError, EOFError, zipfile.BadZipFile) as error:
            raise DatasetError(f"{path} is damaged, or is no .npz or HDF5 file: {error}") from error


def _flat(arrays: Mapping[str, Any]) -> Source:
    table = to_table(arrays)
    table.update({name: table[name][:] for name in FLAGS if name in table})
    ends = sum(np.count_nonzero(table[name]) for name in FLAGS if name in table)
    return Source(iter([table]), most_rows(table, int(ends) + 1), False)


def _open_hdf5(path: Path) -> Any:
    return import_extra("h5py", f"Reading {path}", "datasets").File(path, "r")
