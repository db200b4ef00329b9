"""Lightning's checkpoint plugin, made atomic and aware of replay files."""

import os
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import lightning as L
from lightning.pytorch.plugins.io import TorchCheckpointIO

from lit_rl.core.contracts import Learns
from lit_rl.core.errors import CheckpointError
from lit_rl.core.logbook import SavedEntries
from lit_rl.core.recipes import import_class
from lit_rl.core.summaries import Pending
from lit_rl.runs.directory import LAST_CHECKPOINT
from lit_rl.runs.files import read_file, write_file
from lit_rl.runs.replay_files import ReplayFiles, Sweeper, replay_entries

AGENT_KEY = "lit_rl_agent"


class SavedRun(TypedDict):
    """The entries under `AGENT_KEY` that only a resumed run needs."""

    optimization: dict[str, Any]
    statistics: Pending | None
    generators: list[dict[str, Any]]  # of each rank
    logbook: NotRequired[list[list[SavedEntries]]]
    stale: NotRequired[str | None]  # why the run has left the fast path


class SafeCheckpointIO(TorchCheckpointIO):
    """The path to the replay is stored relative to the checkpoint, so that a run can be moved."""

    def __init__(self) -> None:
        super().__init__()
        self._sweeper = Sweeper()

    @classmethod
    def install(cls, trainer: L.Trainer) -> None:
        """Take the place of the stock plugin, but not of a user's own."""
        if type(trainer.strategy.checkpoint_io) is TorchCheckpointIO:
            trainer.strategy.checkpoint_io = cls()

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "://" in str(path):
            return super().save_checkpoint(checkpoint, path, storage_options)
        path, replays = Path(path).resolve(), []
        for entry in replay_entries(checkpoint):
            replays.append(ReplayFiles(Path(entry["folder"]), entry["shards"]))
            self._sweeper.register(replays[-1].folder, path)
            entry["folder"] = os.path.relpath(entry["folder"], path.parent)
        write_file(path, checkpoint)
        for files in replays:
            self._sweeper.sweep(files, path)

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: Any = None) -> dict[str, Any]:
        if "://" in str(path):
            return super().load_checkpoint(path, weights_only=True)
        return read_checkpoint(path)


def load_agent(run_or_checkpoint: str | os.PathLike[str]) -> Learns:
    """For the layers below the agents, which know one only by its contract."""
    checkpoint = read_checkpoint(run_or_checkpoint)
    cls = import_class(checkpoint[AGENT_KEY]["class_path"], L.LightningModule, "The checkpoint's agent")
    if not issubclass(cls, Learns):  # type: ignore[misc]  # at run time the contract has only methods
        raise CheckpointError(f"{run_or_checkpoint} names {cls.__name__}, which is not a subclass of Agent.")
    return cls.from_checkpoint(checkpoint)


def read_checkpoint(run_or_checkpoint: str | os.PathLike[str]) -> dict[str, Any]:
    """Load a checkpoint safely. A run directory means its `last.ckpt`."""
    path = Path(run_or_checkpoint).expanduser()
    if path.is_dir():
        path = path / LAST_CHECKPOINT
    checkpoint = read_file(path, "checkpoint")
    if AGENT_KEY not in checkpoint:
        raise CheckpointError(f"{path} is not a lit_rl checkpoint: it holds no agent.")
    for entry in replay_entries(checkpoint):
        entry["folder"] = str((path.resolve().parent / entry["folder"]).resolve())
    return checkpoint
