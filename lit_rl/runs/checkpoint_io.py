"""The checkpoint plugin of every run: it writes whole files that load safely, and keeps their replay files."""

import os
from pathlib import Path

import lightning as L
from lightning.pytorch.plugins.io import AsyncCheckpointIO, CheckpointIO, TorchCheckpointIO

from lit_rl.backend.lightning_internals import callback_list
from lit_rl.errors import CheckpointError, ConfigError, LitRLError, first_line
from lit_rl.runs.checkpoints import Checkpoint, drop_foreign_environments, drop_foreign_opponents, opened, stored_form
from lit_rl.runs.files import read_file, to_storable, write_file
from lit_rl.runs.remote import is_url, local_checkpoint
from lit_rl.runs.replay_files import ReplayFiles, Sweeper, portable_path, replay_entries

Location = str | Path


class WholeFiles(TorchCheckpointIO):
    """Lightning's plugin, but a file is written whole or not at all, and is checked for damage when it is read."""

    def save_checkpoint(self, checkpoint: Checkpoint, path: Location, storage_options: object = None) -> None:
        write_file(Path(path), checkpoint)

    def load_checkpoint(self, path: Location, map_location: object = None, weights_only: object = None) -> Checkpoint:
        return read_file(Path(path), "checkpoint")


class SafeCheckpointIO(CheckpointIO):
    """Wraps the Trainer's plugin, which only gets to store plain data.

    The path to the replay is stored relative to the checkpoint, so that a run can be moved.
    """

    def __init__(self, plugin: CheckpointIO, trainer: L.Trainer) -> None:
        super().__init__()
        self.plugin = plugin
        self._trainer = trainer
        self._sweeper = Sweeper(self._read)
        self._unswept: list[tuple[ReplayFiles, Path]] = []

    @classmethod
    def install(cls, trainer: L.Trainer) -> None:
        plugin = trainer.strategy.checkpoint_io
        if isinstance(plugin, cls):
            plugin = plugin.plugin
        trainer.strategy.checkpoint_io = cls(_writing_whole_files(plugin), trainer)

    def save_checkpoint(self, checkpoint: Checkpoint, path: Location, storage_options: object = None) -> None:
        entries = list(replay_entries(checkpoint))
        if is_url(path):
            return _save_at_url(checkpoint, os.fspath(path))
        path = Path(path).resolve()
        replays = [ReplayFiles(Path(entry["folder"]), entry["shards"]) for entry in entries]
        self._finish_saving(upcoming={name for files in replays for name in files.names()})
        for entry, files in zip(entries, replays, strict=True):
            self._sweeper.register(files.folder, path)
            entry["folder"] = portable_path(files.folder, path.parent)
        self.plugin.save_checkpoint(stored_form(checkpoint), path, storage_options=storage_options)
        self._unswept = [(files, path) for files in replays]
        if not isinstance(self.plugin, AsyncCheckpointIO):
            self._finish_saving(upcoming=set())

    def load_checkpoint(self, path: Location, map_location: object = None, weights_only: object = None) -> Checkpoint:
        """The program has made its own agent and data, so nothing that the file names is built."""
        self._finish_saving(upcoming=set())
        with local_checkpoint(path) as local:
            stored = self._read(local)
            checkpoint, is_trusted = opened(stored, local)
        if not is_trusted and self._trainer.state.fn == "fit":
            drop_foreign_opponents(checkpoint)  # the run would play its copy of one that has changed since
        elif not is_trusted:
            drop_foreign_environments(checkpoint)  # the agent would keep them, for `lit_rl.evaluate` to build
        return checkpoint

    def remove_checkpoint(self, path: Location) -> None:
        self._finish_saving(upcoming=set())
        self.plugin.remove_checkpoint(path)

    def teardown(self) -> None:
        self._finish_saving(upcoming=set())
        self.plugin.teardown()

    def _finish_saving(self, upcoming: set[str]) -> None:
        """Wait for the latest checkpoint to be written, and only then delete the replay files that it supersedes."""
        unswept = self._unswept
        self._unswept = []
        if isinstance(self.plugin, AsyncCheckpointIO):
            self.plugin.teardown()  # the next save starts its thread again
        for files, path in unswept:
            self._sweeper.sweep(files, path, upcoming)

    def _read(self, path: Path) -> Checkpoint:
        try:
            return self.plugin.load_checkpoint(path, weights_only=True)
        except (LitRLError, MemoryError):
            raise
        except Exception as error:  # a user's plugin may fail in any way
            raise CheckpointError(f"{type(self.plugin).__name__} cannot read {path}: {first_line(error)}") from error


def check_callback_states(trainer: L.Trainer) -> None:
    """Refuse, before training, a callback whose state no checkpoint could hold."""
    if not trainer.checkpoint_callbacks:
        return
    for callback in callback_list(trainer):
        to_storable(callback.state_dict(), f"The state of {callback.state_key}")


def _writing_whole_files(plugin: CheckpointIO) -> CheckpointIO:
    """Ours takes the place of the stock writer, also on a thread. A user's own plugin stays."""
    if type(plugin) is TorchCheckpointIO:
        return WholeFiles()
    if type(plugin) is AsyncCheckpointIO and type(plugin.checkpoint_io) is TorchCheckpointIO:
        return AsyncCheckpointIO(WholeFiles())
    return plugin


def _save_at_url(checkpoint: Checkpoint, url: str) -> None:
    if any(replay_entries(checkpoint)):
        raise ConfigError(
            f"A checkpoint at {url} would lose its replay, which is on this machine. Save it to a folder and upload "
            "that, or save it within `with datamodule.without_replay():`."
        )
    TorchCheckpointIO().save_checkpoint(stored_form(checkpoint), url)
