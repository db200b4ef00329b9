"""The checkpoints of a run."""

import math
import sys
import time
from pathlib import Path
from typing import Any

import lightning as L
import torch
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint
from lit_rl.callbacks.run_directory import run_directory
from lit_rl.callbacks.stopping import StopOnSignal
from lit_rl.callbacks.validation import ACTION_ERROR, LOSS, plays_episodes

from lit_rl.backend.distributed import gather
from lit_rl.backend.lightning_internals import callbacks_of
from lit_rl.data.base import run_data
from lit_rl.errors import ActorError, ConfigError, check_choice, check_number, did_you_mean
from lit_rl.runs.files import keep_copy, read_file
from lit_rl.runs.layout import CHECKPOINTS, SCORE
from lit_rl.runs.locations import check_local
from lit_rl.types.protocols import as_agent


class RunCheckpoint(StopOnSignal, Checkpoint):
    """Keeps `last.ckpt`, from which a run resumes exactly, and `best.ckpt`, which has no replay.

    It saves at each epoch's end and by elapsed time. On SIGTERM, Ctrl-C or SLURM's requeue signal, to any rank,
    it lets the update finish, saves, and exits with 128 plus the signal's number.
    """

    def __init__(
        self, dirpath: str | None = None, every_minutes: float = 10.0, monitor: str = SCORE, mode: str = "max"
    ) -> None:
        """An agent adds one with these defaults, unless the Trainer has one or turns checkpoints off.

        Args:
            dirpath: The folder for both files. By default `checkpoints` in the run's directory.
            every_minutes: Save at least this often, also within an epoch.
            monitor: The metric that picks `best.ckpt`. Of equal scores the later wins. A run that plays no
                episodes but has a `validation_share` goes by the lowest `val/loss`, or if it learns values by the
                lowest `val/action_error`.
            mode: Whether its `max` or its `min` is best.
        """
        super().__init__()
        if dirpath is not None:
            check_local(dirpath, "The dirpath of RunCheckpoint")
        self.dirpath = dirpath
        self.monitor = monitor
        self.every_minutes = check_number("checkpoint.every_minutes", every_minutes, "(0, inf]")
        self.mode = check_choice("checkpoint.mode", mode, ("max", "min"))
        self.best_score: float | None = None

    @property
    def last_path(self) -> Path:
        return Path(str(self.dirpath)) / "last.ckpt"

    @property
    def best_path(self) -> Path:
        return Path(str(self.dirpath)) / "best.ckpt"

    @property
    def best_model_path(self) -> str:
        """What `ckpt_path="best"` means to the Trainer."""
        return str(self.best_path) if self.best_path.exists() else ""

    @property
    def last_model_path(self) -> str:
        return str(self.last_path) if self.last_path.exists() else ""

    @property
    def best_model_score(self) -> torch.Tensor | None:
        return None if self.best_score is None else torch.tensor(self.best_score, dtype=torch.float64)

    def setup(self, trainer: L.Trainer, pl_module: L.LightningModule, stage: str) -> None:
        if stage == "fit":
            self.dirpath = gather(self.dirpath or str(Path(trainer.default_root_dir) / CHECKPOINTS))[0]
            if self.monitor == SCORE and run_data(trainer).has_held_out_data and not plays_episodes(trainer):
                # A Bellman error says little of a policy, and is often lowest before any learning.
                learns_values = as_agent(pl_module, self).data_needs().learns_values
                self.monitor = ACTION_ERROR if learns_values else LOSS
                self.mode = "min"

    def on_fit_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        source = trainer.ckpt_path and Path(trainer.ckpt_path).expanduser().resolve()
        continues = self._continues(trainer)
        if self.last_path.exists() and not continues:
            raise ConfigError(
                f"{self.last_path} would be overwritten. Pass it as ckpt_path to continue that run, "
                "or choose another directory."
            )
        if not (self.best_path.exists() and (continues or source == self.best_path.resolve())):
            self.best_score = None
        # That of a run which has no last.ckpt, or which a checkpoint without our state goes on with.
        self._has_other_best = self.best_path.exists() and (not continues or self.best_score is None)
        super().on_fit_start(trainer, pl_module)

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self._judged = trainer.callback_metrics.get(self.monitor)
        self._due = time.monotonic() + 60 * self.every_minutes

    def on_train_epoch_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        score = trainer.callback_metrics.get(self.monitor)
        is_new = score is not self._judged
        self._judged = score
        if self._clock.at_boundary and is_new and score is not None and self._is_best(float(score)):
            self.best_score = float(score)
            self._save_best(trainer)
        super().on_train_epoch_end(trainer, pl_module)
        if score is None and self.monitor != SCORE and self._has_seen_all_metrics(trainer):
            raise ConfigError(
                f"checkpoint.monitor={self.monitor} is not logged, so there would be no best.ckpt."
                f"{did_you_mean(self.monitor, trainer.callback_metrics)} The run is saved: resume it with another."
            )

    def on_train_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        if not gather(self.last_path.exists())[0]:  # a fork of a finished run has had no epoch
            self._save_last(trainer)

    def on_exception(self, trainer: L.Trainer, pl_module: L.LightningModule, exception: BaseException) -> None:
        if isinstance(exception, ActorError) and exception.allows_saving(trainer.world_size):
            path = self._save_last(trainer) if run_directory(trainer).has_begun else None
            if path is not None and trainer.is_global_zero:
                print(f"\nAn actor has failed at step {self._clock.now:,}. Saved {path}", file=sys.stderr)
        super().on_exception(trainer, pl_module, exception)

    def state_dict(self) -> dict[str, Any]:
        return {"monitor": self.monitor, "mode": self.mode, "best_score": self.best_score}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if (state_dict["monitor"], state_dict["mode"]) == (self.monitor, self.mode):
            self.best_score = state_dict["best_score"]

    def _continues(self, trainer: L.Trainer) -> bool:
        """Whether this `fit` goes on with the run whose files these are."""
        source = trainer.ckpt_path and Path(trainer.ckpt_path).expanduser().resolve()
        return source in (self.last_path.resolve(), self.last_path.absolute().parents[1].resolve())

    def _has_seen_all_metrics(self, trainer: L.Trainer) -> bool:
        """Those of updates and of training episodes come only once there has been one."""
        has_episodes = self._clock.unit == "updates" or "train/return_mean" in trainer.callback_metrics
        return self._clock.at_boundary and self._clock.updates > 0 and has_episodes

    def _wants_pause(self) -> bool:
        return bool(self._signals.received) or time.monotonic() >= self._due

    def _is_best(self, score: float) -> bool:
        if self.best_score is None or math.isnan(score):
            return not math.isnan(score)
        return score >= self.best_score if self.mode == "max" else score <= self.best_score

    def _save_best(self, trainer: L.Trainer) -> None:
        if self._has_other_best and trainer.is_global_zero:
            keep_copy(self.best_path)
        self._has_other_best = False
        with run_data(trainer).without_replay():
            trainer.save_checkpoint(self.best_path, weights_only=False)

    def _save_last(self, trainer: L.Trainer) -> Path:
        trainer.save_checkpoint(self.last_path, weights_only=False)
        self._due = time.monotonic() + 60 * self.every_minutes
        return self.last_path


class DefaultCheckpoint(RunCheckpoint):
    """What an agent supplies: in the place of Lightning's own ModelCheckpoint, or after those of the user."""

    def __init__(self, in_place_of: ModelCheckpoint | None) -> None:
        super().__init__()
        self._replaced = in_place_of
        self._has_later_last = False

    @property
    def state_key(self) -> str:
        return RunCheckpoint.__qualname__

    @property
    def best_model_path(self) -> str:
        """Without a score it is the latest, as for a ModelCheckpoint that monitors nothing."""
        return super().best_model_path or self.last_model_path

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        if trainer.is_global_zero and self.last_path.exists() and not super()._continues(trainer):
            self._has_later_last = read_file(self.last_path, "checkpoint")["global_step"] > trainer.global_step
            self._has_other_best |= self._has_later_last and self.best_path.exists()

    def _continues(self, trainer: L.Trainer) -> bool:
        """The run may also go on from a checkpoint that another callback has saved."""
        return super()._continues(trainer) or run_directory(trainer).continues

    def _save_best(self, trainer: L.Trainer) -> None:
        for other in callbacks_of(trainer, ModelCheckpoint):
            if Path(f"{other.dirpath}/{other.filename}.ckpt").resolve() == self.best_path.resolve():
                return
        super()._save_best(trainer)

    def _save_last(self, trainer: L.Trainer) -> Path:
        if self._has_later_last:
            self._has_later_last = False
            keep_copy(self.last_path)
        makes_links = any(other.save_last == "link" for other in callbacks_of(trainer, ModelCheckpoint))
        if makes_links and trainer.is_global_zero and self.last_path.is_symlink():
            self.last_path.unlink()  # or the save would replace the checkpoint that it leads to
        super()._save_last(trainer)
        if self._replaced is not None:  # the user may hold it
            self._replaced.dirpath = self.dirpath
            self._replaced.best_model_path = str(self.last_path)
        return self.last_path
