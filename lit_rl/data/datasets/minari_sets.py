"""Reading Minari's data sets."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lit_rl.backend.lfs import refuse_lfs_pointer
from lit_rl.data.datasets.keys import renamed
from lit_rl.data.datasets.reading import Wanted
from lit_rl.data.datasets.tables import Recorded, Table, to_table
from lit_rl.errors import DatasetError, import_extra
from lit_rl.spaces.values import MASK_NAMES, mask_in

METADATA = "metadata.json"
ARRAYS = ("observations", "actions", "rewards", "terminations", "truncations")


def open_minari(path: Path) -> Any:
    """By its folder, or else by its id."""
    found = [folder for folder in (path / "data", path) if (folder / METADATA).is_file()]
    if not found and (path.exists() or path.suffix in (".npz", ".h5", ".hdf5") or path.is_absolute()):
        raise DatasetError(f"There is no data set at {path}.")
    minari = import_extra("minari", f"Looking for the Minari data set {path}", "datasets")
    folder = found[0] if found else minari.storage.get_dataset_path(path.as_posix()) / "data"
    if not folder.is_dir():
        raise DatasetError(f"{path} is no file, folder or local Minari id. For a remote one: minari download {path}")
    for file in folder.rglob("*"):
        refuse_lfs_pointer(file, DatasetError)
    try:
        # Without its spaces, Minari would call whatever function the data set names as its environment.
        if not {"observation_space", "action_space"} <= set(json.loads((folder / METADATA).read_bytes())):
            raise ValueError("it does not state its spaces")
        return minari.MinariDataset(folder)
    except (ValueError, KeyError, AssertionError, OSError) as error:
        raise DatasetError(f"Cannot open the Minari data set {path}: {error}") from error


def minari_source(dataset: Any, wanted: Wanted) -> Recorded:
    named = wanted.reading.named_fields
    seen = None if "observations" in named else dataset.observation_space
    taken = None if "actions" in named else dataset.action_space
    return Recorded(_tables(dataset, wanted), int(dataset.total_steps + dataset.total_episodes), True, seen, taken)


def _tables(dataset: Any, wanted: Wanted) -> Iterator[Table]:
    plain = all(
        space.shape is not None and len(space.shape) < 2 for space in (dataset.observation_space, dataset.action_space)
    )
    try:
        episodes: Iterator[Table]
        if wanted.reading.keys:
            episodes = (renamed(arrays, wanted)[0] for arrays in _read(dataset))
        else:
            episodes = (_read_directly if plain and dataset.storage.FORMAT == "hdf5" else _read)(dataset)
        for arrays in episodes:
            yield to_table(arrays, wanted.paths)
    except (OSError, KeyError) as error:
        raise DatasetError(f"The Minari data set {dataset.id} is damaged: {error}") from error


def _read(dataset: Any) -> Iterator[Table]:
    for episode in dataset.iterate_episodes():
        arrays = {name: getattr(episode, name) for name in ARRAYS}
        if (masks := mask_in(episode.infos or {})) is not None:
            arrays["action_mask"] = masks
        yield {**arrays, "infos": episode.infos or {}}


def _read_directly(dataset: Any) -> Iterator[Table]:
    """For vectors in HDF5. Minari's own reader spends most of a short episode's time on h5py's Python objects."""
    import h5py

    with h5py.File(Path(dataset.storage.data_path) / "main_data.hdf5", "r") as file:
        for number in dataset.episode_indices:
            group, table = h5py.h5g.open(file.id, f"episode_{number}".encode()), {}
            masks = [f"infos/{name}" for name in MASK_NAMES if f"infos/{name}".encode() in group]
            for name in (*ARRAYS, *masks[:1]):
                stored = h5py.h5d.open(group, name.encode())
                table[name.removeprefix("infos/")] = array = np.empty(stored.shape, stored.dtype)
                stored.read(h5py.h5s.ALL, h5py.h5s.ALL, array)
            yield table
