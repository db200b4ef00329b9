"""Reading Minari's data sets."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lit_rl.backend.lfs import refuse_lfs_pointer
from lit_rl.data.datasets.keys import renamed
from lit_rl.data.datasets.reading import ReadRequest
from lit_rl.data.datasets.tables import OpenDataset, Table, to_table
from lit_rl.errors import DatasetError, import_extra
from lit_rl.spaces.values import MASK_NAMES, mask_in

METADATA = "metadata.json"
ARRAYS = ("observations", "actions", "rewards", "terminations", "truncations")


def open_minari(path: Path) -> Any:
    """Open a `MinariDataset` by its folder, or else by its id."""
    found = [folder for folder in (path / "data", path) if (folder / METADATA).is_file()]
    if not found and (path.exists() or path.suffix in (".npz", ".h5", ".hdf5") or path.is_absolute()):
        raise DatasetError(f"There is no data set at {path}.")
    minari = import_extra("minari", f"Looking for the Minari data set {path}", "datasets")
    if not found:
        found = [minari.storage.get_dataset_path(path.as_posix()) / "data"]
    folder = found[0]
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


def minari_source(dataset: Any, request: ReadRequest) -> OpenDataset:
    """The episodes of a `MinariDataset`, with its spaces for the fields that `dataset_keys` leaves alone."""
    named = request.options.named_fields
    return OpenDataset(
        _tables(dataset, request),
        most_rows=int(dataset.total_steps + dataset.total_episodes),
        by_episode=True,
        observation_space=None if "observations" in named else dataset.observation_space,
        action_space=None if "actions" in named else dataset.action_space,
    )


def _tables(dataset: Any, request: ReadRequest) -> Iterator[Table]:
    shapes = (dataset.observation_space.shape, dataset.action_space.shape)
    holds_vectors = all(shape is not None and len(shape) < 2 for shape in shapes)
    try:
        episodes: Iterator[Table]
        if request.options.keys:
            episodes = (renamed(arrays, request)[0] for arrays in _read(dataset))
        elif holds_vectors and dataset.storage.FORMAT == "hdf5":
            episodes = _read_directly(dataset)
        else:
            episodes = _read(dataset)
        for arrays in episodes:
            yield to_table(arrays, request.paths)
    except (OSError, KeyError) as error:
        raise DatasetError(f"The Minari data set {dataset.id} is damaged: {error}") from error


def _read(dataset: Any) -> Iterator[Table]:
    for episode in dataset.iterate_episodes():
        arrays = {name: getattr(episode, name) for name in ARRAYS}
        masks = mask_in(episode.infos or {})
        if masks is not None:
            arrays["action_mask"] = masks
        yield {**arrays, "infos": episode.infos or {}}


def _read_directly(dataset: Any) -> Iterator[Table]:
    """Read vectors straight from HDF5. Minari's reader spends most of a short episode's time on h5py's objects."""
    import h5py

    with h5py.File(Path(dataset.storage.data_path) / "main_data.hdf5", "r") as file:
        for number in dataset.episode_indices:
            group = h5py.h5g.open(file.id, f"episode_{number}".encode())
            table = {}
            masks = [f"infos/{name}" for name in MASK_NAMES if f"infos/{name}".encode() in group]
            for name in (*ARRAYS, *masks[:1]):
                stored = h5py.h5d.open(group, name.encode())
                array = np.empty(stored.shape, stored.dtype)
                stored.read(h5py.h5s.ALL, h5py.h5s.ALL, array)
                table[name.removeprefix("infos/")] = array
            yield table
