"""Ending a run between two updates when the process is asked to stop."""

import contextlib
import signal
import sys
from pathlib import Path
from typing import NoReturn

import lightning as L
from lit_rl.callbacks.base import RunCallback
from lit_rl.callbacks.run_directory import run_directory
from lit_rl.callbacks.signals import STOPS, Interrupted, StopSignals, requeue_slurm_job
from lit_rl.callbacks.stop_rules import met_limit

from lit_rl.backend.distributed import gather
from lit_rl.backend.lightning_internals import leave_signals_alone
from lit_rl.data.base import run_data

UPDATES_BETWEEN_POLLS = 16  # under DDP, where each poll is a message between the ranks


class StopOnSignal(RunCallback):
    """Exits with 128 plus the number of a signal, where Lightning would exit with 0 or 1.

    It answers SIGTERM, Ctrl-C and SLURM's requeue signal, to any rank, once the update has finished.
    """

    def __init__(self) -> None:
        self._signals = StopSignals()
        self._undo = contextlib.ExitStack()

    def on_fit_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self._cluster = getattr(trainer.strategy, "cluster_environment", None)
        self._distributed = trainer.world_size > 1
        self._clock = run_data(trainer).clock
        self._signals.at_once = run_data(trainer).halt
        self._undo.callback(leave_signals_alone(trainer))
        self._undo.enter_context(self._signals.installed(getattr(self._cluster, "requeue_signal", None)))

    def needs_batch_end(self) -> bool:
        if self._distributed:
            return self._clock.updates % UPDATES_BETWEEN_POLLS == 0
        return self._wants_pause()

    def on_train_batch_end(self, trainer: L.Trainer, *_: object) -> None:
        if self.needs_batch_end() and any(gather(self._wants_pause())):
            self._exit_if_asked(trainer, self._save_last(trainer))

    def on_train_epoch_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        if trainer.should_stop or met_limit(trainer) is not None:
            run_data(trainer).halt()
        saved = self._save_last(trainer)
        if not self._clock.finished:
            self._exit_if_asked(trainer, saved)

    def on_fit_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        """A signal that came too late to stop the run must still stop a script, which may have more to do."""
        if self._signals.received in STOPS and not run_directory(trainer).is_from_command:
            self._exit(trainer, self._signals.received)

    def teardown(self, trainer: L.Trainer, pl_module: L.LightningModule, stage: str) -> None:
        self._undo.close()

    def on_exception(self, trainer: L.Trainer, pl_module: L.LightningModule, exception: BaseException) -> None:
        self._undo.close()

    def _wants_pause(self) -> bool:
        return bool(self._signals.received)

    def _save_last(self, trainer: L.Trainer) -> Path | None:
        """Save the run, if this callback keeps checkpoints, and say where."""
        return None

    def _exit_if_asked(self, trainer: L.Trainer, saved: Path | None) -> None:
        received = max(gather(self._signals.received))
        if not received:
            return
        if not trainer.is_global_zero:
            raise Interrupted(0)  # any other code would make Lightning kill rank 0 before it has tidied up
        outcome = "Checkpoints are off, so nothing is saved." if saved is None else f"Saved {saved}"
        print(f"\nStopped by {signal.Signals(received).name} at step {self._clock.now:,}. {outcome}", file=sys.stderr)
        if saved is not None and received not in STOPS and getattr(self._cluster, "auto_requeue", True):
            requeue_slurm_job()
        self._exit(trainer, received)

    def _exit(self, trainer: L.Trainer, number: int) -> NoReturn:
        if not run_directory(trainer).is_from_command:
            self._signals.pass_on(number)
        raise Interrupted.by(number)
