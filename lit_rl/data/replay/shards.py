"""One rank's replay as immutable files."""

import uuid
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lit_rl.data.replay.samplers import RowSampler
from lit_rl.data.replay.storage import EXTRAS, Columns, Storage, layout_of
from lit_rl.errors import CheckpointError
from lit_rl.runs.files import read_file, write_file
from lit_rl.runs.replay_files import ReplayFiles

EMPTY: dict[str, Any] = {"chunks": [], "priorities": None}  # the manifest of a storage without rows


class Shard:
    """A storage and its sampler. A save writes only the rows that no earlier chunk in that folder holds."""

    def __init__(self, storage: Storage, row_sampler: RowSampler) -> None:
        self.storage = storage
        self.row_sampler = row_sampler
        self._folder: Path | None = None
        self._chunks: list[dict[str, Any]] = []

    def save(self, folder: Path) -> dict[str, Any]:
        """Write what is new, and return the manifest."""
        storage = self.storage
        kept = self._chunks if folder == self._folder else []
        chunks = [chunk for chunk in kept if chunk["end"] > storage.oldest]
        if not all((folder / chunk["file"]).exists() for chunk in chunks):
            chunks = []
        first_unsaved = chunks[-1]["end"] if chunks else 0
        for start, end, slots in storage.spans(first_unsaved, storage.rows_per_chunk):
            rows = storage.saved_rows(slots)
            chunks.append({"file": _write(folder, f"rows-{start}", rows), "start": start, "end": end})
        self._folder = folder
        self._chunks = chunks
        priorities = self.row_sampler.priorities()
        return {
            "chunks": list(chunks),
            "priorities": None if priorities is None else _write(folder, "priorities", priorities),
        }

    def load(self, files: ReplayFiles, rank: int, ranks: int) -> None:
        """Fill an empty storage. At another world size the saved shards are dealt out among the ranks."""
        storage = self.storage
        manifests = _dealt(files, rank, ranks)
        storage.start_at(_first_id(manifests))
        for manifest in manifests:
            first = int(storage.written)
            for chunk in manifest["chunks"]:
                rows = _read(files.folder / chunk["file"])
                self._match_columns(rows, files.folder)
                storage.restore(rows, first)
        if len(manifests) == 1 and manifests[0]["priorities"] is not None:
            self.row_sampler.restore(_read(files.folder / manifests[0]["priorities"]))
        if len(files.shards) == ranks:
            self._folder = files.folder
            self._chunks = list(manifests[0]["chunks"])

    def _match_columns(self, rows: Columns, folder: Path) -> None:
        """Give saved rows the masks that they lack and the storage their extras, and refuse any other difference."""
        storage = self.storage
        if "mask" in storage.columns and "mask" not in rows:  # any action could be chosen in those steps
            rows["mask"] = np.ones((len(rows["back"]), storage.spaces.actions.mask_size), bool)
        extras = {name.removeprefix(EXTRAS): column for name, column in rows.items() if name.startswith(EXTRAS)}
        if extras and not storage.extras:
            storage.add_extras(layout_of(extras))
        wanted = {name: column.shape[1:] for name, column in storage.columns.items()}
        if not extras:  # these rows were saved before the policy had emitted any
            wanted = {name: shape for name, shape in wanted.items() if not name.startswith((EXTRAS, "emitted"))}
        if {name: column.shape[1:] for name, column in rows.items()} != wanted:
            raise CheckpointError(f"{folder} was stored with another frame_stack, spaces or memory.")


def saved_ids(files: ReplayFiles, rank: int, ranks: int) -> range:
    """The ids that a rank's rows will have once they are loaded."""
    manifests = _dealt(files, rank, ranks)
    rows = sum(chunk["end"] - chunk["start"] for manifest in manifests for chunk in manifest["chunks"])
    return range(_first_id(manifests), _first_id(manifests) + rows)


def _dealt(files: ReplayFiles, rank: int, ranks: int) -> list[dict[str, Any]]:
    """The manifests that a rank loads. With more ranks than shards, some ranks get the same one."""
    return files.shards[rank::ranks] or [files.shards[rank % len(files.shards)]]


def _first_id(manifests: list[dict[str, Any]]) -> int:
    return next((chunk["start"] for chunk in manifests[0]["chunks"]), 0)


def _write(folder: Path, stem: str, arrays: dict[str, np.ndarray]) -> str:
    name = f"{stem}-{uuid.uuid4().hex[:12]}.pt"
    write_file(folder / name, {"arrays": {key: torch.from_numpy(array) for key, array in arrays.items()}})
    return name


def _read(path: Path) -> dict[str, np.ndarray]:
    return {key: tensor.numpy() for key, tensor in read_file(path, "replay file")["arrays"].items()}
