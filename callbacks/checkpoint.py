"""The checkpoints of a run."""

import contextlib
import math
import signal
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import lightning as L
from lightning.pytorch.callbacks import Checkpoint
from lit_rl.callbacks.signals import STOPS, Interrupted, StopSignals, requeue_slurm_job

from lit_rl.core.distributed import gather
from lit_rl.core.errors import ConfigError, check_choice, check_number, did_you_mean
from lit_rl.core.lightning_internals import leave_signals_alone
from lit_rl.data.base import run_data
from lit_rl.runs.files import keep_copy
from lit_rl.runs.layout import CHECKPOINTS, SCORE

UPDATES_BETWEEN_POLLS = 16  # under DDP, where each poll is a message between the ranks


class RunCheckpoint(Checkpoint):
    """Keeps `last.ckpt`, from which a run resumes exactly, and `best.ckpt`, which has no replay.

    It saves at each epoch's end and by elapsed time. On SIGTERM, Ctrl-C or SLURM's requeue signal, to any rank,
    it lets the update finish, saves, and exits with 128 plus the signal's number.
    """

    def __init__(
        self, dirpath: str | None = None, every_minutes: float = 10.0, monitor: str = SCORE, mode: str = "max"
    ) -> None:
        """It takes the place of Lightning's ModelCheckpoint.

        Args:
            dirpath: The folder for both files. By default `checkpoints` in the run's directory.
            every_minutes: Save at least this often, also within an epoch.
            monitor: The metric that picks `best.ckpt`. Of equal scores the later wins.
            mode: Whether its `max` or its `min` is best.
        """
        self.dirpath, self.monitor = dirpath, monitor
        self.every_minutes = check_number("checkpoint.every_minutes", every_minutes, "(0, inf]")
        self.mode = check_choice("checkpoint.mode", mode, ("max", "min"))
        self.best_score: float | None = None
        self._signals, self._undo = StopSignals(), contextlib.ExitStack()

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

    def setup(self, trainer: L.Trainer, pl_module: L.LightningModule, stage: str) -> None:
        self.dirpath = gather(self.dirpath or str(Path(trainer.default_root_dir) / CHECKPOINTS))[0]

    def on_fit_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        source = trainer.ckpt_path and Path(trainer.ckpt_path).resolve()
        continues = source in (self.last_path.resolve(), self.last_path.absolute().parents[1].resolve())
        if self.last_path.exists() and not continues:
            raise ConfigError(
                f"{self.last_path} would be overwritten. Pass it as ckpt_path to continue that run, "
                "or choose another dirpath."
            )
        if not (self.best_path.exists() and (continues or source == self.best_path.resolve())):
            self.best_score = None
        if self.best_path.exists() and not continues and trainer.is_global_zero:  # of a run that has no last.ckpt
            keep_copy(self.best_path)
        self._cluster = getattr(trainer.strategy, "cluster_environment", None)
        self._undo.callback(leave_signals_alone(trainer))
        self._undo.enter_context(self._signals.installed(getattr(self._cluster, "requeue_signal", None)))

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self._judged, self._warned = trainer.callback_metrics.get(self.monitor), False
        self._distributed, self._clock = trainer.world_size > 1, run_data(trainer).clock
        self._due = time.monotonic() + 60 * self.every_minutes

    def needs_batch_end(self) -> bool:
        return self._clock.updates % UPDATES_BETWEEN_POLLS == 0 if self._distributed else self._wants_to_save()

    def on_train_batch_end(self, trainer: L.Trainer, *_: object) -> None:
        if self.needs_batch_end() and any(gather(self._wants_to_save())):
            self._save_last(trainer)
            self._exit_if_asked(trainer)

    def on_train_epoch_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        data, score = run_data(trainer), trainer.callback_metrics.get(self.monitor)
        is_new, self._judged = score is not self._judged, score
        if data.clock.at_boundary and score is None and self.monitor != SCORE and not self._warned:
            self._warned, hint = True, did_you_mean(self.monitor, trainer.callback_metrics)
            warnings.warn(
                f"checkpoint.monitor={self.monitor} is not logged, so there is no best.ckpt.{hint}", stacklevel=1
            )
        if data.clock.at_boundary and is_new and score is not None and self._is_best(float(score)):
            self.best_score = float(score)
            with data.without_replay():
                trainer.save_checkpoint(self.best_path, weights_only=False)
        self._save_last(trainer)
        if not data.clock.finished:
            self._exit_if_asked(trainer)

    def teardown(self, trainer: L.Trainer, pl_module: L.LightningModule, stage: str) -> None:
        self._undo.close()

    def on_exception(self, trainer: L.Trainer, pl_module: L.LightningModule, exception: BaseException) -> None:
        self._undo.close()

    def state_dict(self) -> dict[str, Any]:
        return {"monitor": self.monitor, "mode": self.mode, "best_score": self.best_score}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if (state_dict["monitor"], state_dict["mode"]) == (self.monitor, self.mode):
            self.best_score = state_dict["best_score"]

    def _wants_to_save(self) -> bool:
        return bool(self._signals.received) or time.monotonic() >= self._due

    def _is_best(self, score: float) -> bool:
        if self.best_score is None or math.isnan(score):
            return not math.isnan(score)
        return score >= self.best_score if self.mode == "max" else score <= self.best_score

    def _save_last(self, trainer: L.Trainer) -> None:
        trainer.save_checkpoint(self.last_path, weights_only=False)
        self._due = time.monotonic() + 60 * self.every_minutes

    def _exit_if_asked(self, trainer: L.Trainer) -> None:
        if not (received := max(gather(self._signals.received))):
            return
        if not trainer.is_global_zero:
            raise Interrupted(0)  # any other code would make Lightning kill rank 0 before it has tidied up
        name, steps = signal.Signals(received).name, run_data(trainer).clock.now
        print(f"\nStopped by {name} at step {steps:,}. Saved {self.last_path}", file=sys.stderr)
        if received not in STOPS and getattr(self._cluster, "auto_requeue", True):
            requeue_slurm_job()
        raise Interrupted(128 + received)
