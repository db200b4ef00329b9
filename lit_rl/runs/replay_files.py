"""The folder that holds a run's replay, and the removal of files that no checkpoint needs."""

import json
import os
import uuid
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import lightning as L

from lit_rl.backend.distributed import gather
from lit_rl.errors import CheckpointError
from lit_rl.runs.files import replacing

USERS = "checkpoints.json"


class ReplayFiles(NamedTuple):
    """The files that hold the replay of one checkpoint."""

    folder: Path
    shards: list[dict[str, Any]]  # one manifest for each rank

    def names(self) -> set[str]:
        shards = self.shards + self.relabelled().shards
        chunks = {chunk["file"] for shard in shards for chunk in shard["chunks"]}
        return chunks | {shard["priorities"] for shard in shards if shard["priorities"]}

    def relabelled(self) -> "ReplayFiles":
        """The episodes that became demonstrations; no shards if the run keeps none."""
        return ReplayFiles(self.folder, [shard["relabelled"] for shard in self.shards if "relabelled" in shard])


class ReplayFolder:
    """`replay/<id>` beside the checkpoints. A run that was forked from another never writes into that one's."""

    def __init__(self) -> None:
        self._path: Path | None = None

    def save(self, trainer: L.Trainer, save_shard: Callable[[Path], dict[str, Any]]) -> dict[str, Any]:
        """Have every rank write its shard, and return the entry for the checkpoint. All ranks must call this."""
        parent = _checkpoints_folder(trainer).resolve() / "replay"
        if self._path is None or self._path.parent != parent:
            self._path = parent / gather(uuid.uuid4().hex[:8])[0]
        manifest: Any
        try:
            manifest = save_shard(self._path)
        except CheckpointError as error:
            manifest = error  # so that all ranks fail together
        shards = gather(manifest)
        for shard in shards:
            if isinstance(shard, CheckpointError):
                raise shard
        return {"folder": str(self._path), "shards": shards}

    def open(self, entry: dict[str, Any] | None, *, required: bool = True) -> ReplayFiles | None:
        """The files of a checkpoint's entry, or None if it has none. All ranks must call this.

        Args:
            entry: What `save` returned.
            required: Whether a missing file is an error. Otherwise it means that there is no replay.
        """
        if entry is None:
            return None
        files = ReplayFiles(Path(entry["folder"]), entry["shards"])
        missing_here = {name for name in files.names() if not (files.folder / name).is_file()}
        missing = sorted(set().union(*gather(missing_here)))
        if missing and required:
            raise CheckpointError(
                f"{len(missing)} of the {len(files.names())} files of the checkpoint's replay are missing, such as "
                f"{files.folder / missing[0]}. Restore them from a copy. To go on with an empty replay, resume "
                "with --data.save_replay false, or in Python save_replay=False. It is then not saved until a resume "
                "sets that to true."
            )
        if missing:
            return None
        _users(files.folder)  # so that damage shows now, and not at the first save
        self._path = files.folder
        return files


def _checkpoints_folder(trainer: L.Trainer) -> Path:
    """That of the run's `last.ckpt`, so that the run can be moved whatever other checkpoints are kept."""
    for callback in trainer.checkpoint_callbacks:
        last_path = getattr(callback, "last_path", None)
        if isinstance(last_path, Path):
            return last_path.parent
    return Path(getattr(trainer.checkpoint_callback, "dirpath", None) or trainer.default_root_dir)


def replay_entries(checkpoint: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The replay entries of a checkpoint. Lightning files a DataModule's state under its class name."""
    for state in checkpoint.values():
        if isinstance(state, dict) and isinstance(state.get("replay_files"), dict):
            yield state["replay_files"]


class Sweeper:
    """Deletes replay files once no checkpoint refers to them.

    It consults every checkpoint that was saved with the folder, and every `*.ckpt` beside it, copies included.
    """

    def __init__(self, read: Callable[[Path], dict[str, Any]]) -> None:
        """`read` gives the content of a checkpoint's file."""
        self._read = read
        self._needed: dict[tuple[Path, int, int], set[str]] = {}

    def register(self, folder: Path, checkpoint: Path) -> None:
        """Note, before it is written, a checkpoint that will refer to `folder`."""
        users = _users(folder)
        if checkpoint not in users:
            kept = [portable_path(user, folder) for user in [*filter(Path.exists, users), checkpoint]]
            with replacing(folder / USERS) as file:
                file.write(json.dumps(kept).encode())

    def sweep(self, files: ReplayFiles, saved: Path, upcoming: Collection[str] = ()) -> None:
        """Delete what is not needed, now that the checkpoint `saved` refers to `files`.

        Args:
            files: The replay of that checkpoint.
            saved: Its path.
            upcoming: The names of files for a checkpoint that has yet to be written.
        """
        if not saved.is_file():  # a plugin keeps checkpoints elsewhere, so what they need is unknown
            return
        known = {**self._needed, _identity(saved): files.names()}
        self._needed = {}
        for path in {*filter(Path.exists, _users(files.folder)), *files.folder.parents[1].glob("*.ckpt")}:
            try:
                identity = _identity(path)
                self._needed[identity] = known[identity] if identity in known else self._names_in(path)
            except (CheckpointError, OSError):
                continue  # what cannot be read cannot be resumed either
        needed = files.names().union(upcoming, *self._needed.values())
        for path in files.folder.iterdir():
            if path.name not in needed and path.name.startswith(("rows-", "priorities-")):
                path.unlink(missing_ok=True)

    def _names_in(self, path: Path) -> set[str]:
        entries = replay_entries(self._read(path))
        return set().union(*(ReplayFiles(path, entry["shards"]).names() for entry in entries))


def portable_path(path: Path, start: Path) -> str:
    return Path(os.path.relpath(path, start)).as_posix()


def located(stored: str, start: Path) -> Path:
    """The inverse of `portable_path`. A list of checkpoints from Windows may have backslashes."""
    return (start / stored.replace("\\", "/")).resolve()


def _users(folder: Path) -> list[Path]:
    """The checkpoints that were saved with a folder."""
    path = folder / USERS
    if not path.exists():
        return []
    try:
        return [located(name, folder) for name in json.loads(path.read_bytes())]
    except (ValueError, TypeError, AttributeError) as error:
        raise CheckpointError(
            f"{path} is damaged. It only lists the checkpoints that use this replay, so you may delete it; then only "
            f"those in {folder.parents[1]} keep their replay."
        ) from error


def _identity(path: Path) -> tuple[Path, int, int]:
    stat = path.stat()
    return path, stat.st_mtime_ns, stat.st_size
