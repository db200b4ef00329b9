"""What Weights & Biases gets beyond the logged rows."""

from pathlib import Path

import lightning as L
from lightning.pytorch.loggers import WandbLogger
from lit_rl.callbacks.base import RunCallback
from lit_rl.callbacks.evaluation import Evaluation
from lit_rl.callbacks.run_directory import RunDirectory
from lit_rl.callbacks.signals import Interrupted
from lit_rl.callbacks.wandb_run import TrackedRun

from lit_rl.backend.lightning_internals import callbacks_of
from lit_rl.data.base import run_data
from lit_rl.runs.record import Ending


class WandbTracking(RunCallback):
    """Puts the run's clock on the x-axis, logs evaluation videos and the best checkpoint, and says how a fit ended."""

    def __init__(self) -> None:
        self._runs: list[TrackedRun] = []  # on rank zero, during a fit
        self._sent: Path | None = None

    def attach(self, trainer: L.Trainer, directory: RunDirectory) -> None:
        """Take charge of the W&B runs of a fit. Lightning would open them before any hook."""
        if not trainer.is_global_zero:
            return
        self._runs = [TrackedRun(logger, trainer) for logger in trainer.loggers if isinstance(logger, WandbLogger)]
        directory.undo.callback(self._end, trainer, directory)  # W&B may be slow, so it comes after all saving

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        for run in self._runs:
            run.begin()

    def on_train_epoch_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        import wandb

        video = next((callback.latest_video for callback in callbacks_of(trainer, Evaluation)), None)
        if video is None or video == self._sent:
            return
        self._sent = video
        for run in self._runs:
            run.log({"eval/video": wandb.Video(str(video), format="gif"), run.axis: run_data(trainer).clock.now})

    def on_exception(self, trainer: L.Trainer, pl_module: L.LightningModule, exception: BaseException) -> None:
        if isinstance(exception, Interrupted):
            for run in self._runs:
                run.note_preemption()

    def _end(self, trainer: L.Trainer, directory: RunDirectory) -> None:
        ending = directory.record.ending
        saver = trainer.checkpoint_callback
        best_path = Path(getattr(saver, "best_model_path", ""))
        best = None
        if ending in (Ending.FINISHED, Ending.STOPPED) and best_path.is_file():
            best = best_path
        while self._runs:
            self._runs.pop().end(ending, best, getattr(saver, "best_score", None))
