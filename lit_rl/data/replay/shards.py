"""One rank's replay as immutable files."""

import uuid
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lit_rl.data.replay.samplers import RowSampler
from lit_rl.data.replay.storage import Storage
from lit_rl.errors import CheckpointError
from lit_rl.runs.files import read_file, write_file
from lit_rl.runs.replay_files import ReplayFiles


class Shard:
    """A storage and its sampler. A save writes only the rows that no earlier chunk in that folder holds."""

    def __init__(self, storage: Storage, row_sampler: RowSampler) -> None:
        self.storage, self.row_sampler = storage, row_sampler
        self._folder: Path | None = None
        self._chunks: list[dict[str, Any]] = []

    def save(self, folder: Path) -> dict[str, Any]:
        """Write what is new, and return the manifest."""
        storage = self.storage
        kept = self._chunks if folder == self._folder else []
        chunks = [chunk for chunk in kept if chunk["end"] > storage.oldest]
        if not all((folder / chunk["file"]).exists() for chunk in chunks):
            chunks = []
        for start, end, slots in storage.spans(chunks[-1]["end"] if chunks else 0, storage.rows_per_chunk):
            rows = storage.saved_rows(slots)
            chunks.append({"file": _write(folder, f"rows-{start}", rows), "start": start, "end": end})
        self._folder, self._chunks = folder, chunks
        priorities = self.row_sampler.priorities()
        return {
            "chunks": list(chunks),
            "priorities": None if priorities is None else _write(folder, "priorities", priorities),
        }

    def load(self, files: ReplayFiles, rank: int, ranks: int) -> None:
        """Fill an empty storage. At another world size the saved shards are dealt out among the ranks."""
        storage, same_ranks = self.storage, len(files.shards) == ranks
        mine = _dealt(files, rank, ranks)
        storage.start_at(_first_id(mine))
        for manifest in mine:
            first = int(storage.written)
            for chunk in manifest["chunks"]:
                rows = _read(files.folder / chunk["file"])
                if "mask" in storage.columns and "mask" not in rows:  # any action could be chosen in those steps
                    rows["mask"] = np.ones((len(rows["back"]), *self._shapes()["mask"]), bool)
                if {name: column.shape[1:] for name, column in rows.items()} != self._shapes():
                    raise CheckpointError(f"{files.folder} was stored with another frame_stack, spaces or memory.")
                storage.restore(rows, first)
        if len(mine) == 1 and mine[0]["priorities"] is not None:
            self.row_sampler.restore(_read(files.folder / mine[0]["priorities"]))
        if same_ranks:
            self._folder, self._chunks = files.folder, list(mine[0]["chunks"])

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: column.shape[1:] for name, column in self.storage.columns.items()}


def saved_ids(files: ReplayFiles, rank: int, ranks: int) -> range:
    """The ids that a rank's rows will have once they are loaded."""
    mine = _dealt(files, rank, ranks)
    rows = sum(chunk["end"] - chunk["start"] for manifest in mine for chunk in manifest["chunks"])
    return range(_first_id(mine), _first_id(mine) + rows)


def _dealt(files: ReplayFiles, rank: int, ranks: int) -> list[dict[str, Any]]:
    return files.shards[rank::ranks] or [files.shards[rank % len(files.shards)]]


def _first_id(manifests: list[dict[str, Any]]) -> int:
    return next((chunk["start"] for chunk in manifests[0]["chunks"]), 0)


def _write(folder: Path, stem: str, arrays: dict[str, np.ndarray]) -> str:
    name = f"{stem}-{uuid.uuid4().hex[:12]}.pt"
    write_file(folder / name, {"arrays": {key: torch.from_numpy(array) for key, array in arrays.items()}})
    return name


def _read(path: Path) -> dict[str, np.ndarray]:
    return {key: tensor.numpy() for key, tensor in read_file(path, "replay file")["arrays"].items()}
