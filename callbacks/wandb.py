"""What Weights & Biases gets beyond the logged rows."""

from pathlib import Path
from typing import Any

import lightning as L
from lightning.pytorch.loggers import WandbLogger
from lit_rl.callbacks.evaluation import Evaluation
from lit_rl.callbacks.signals import Interrupted

from lit_rl.core.lightning_internals import callbacks_of
from lit_rl.data.base import run_data


class WandbTracking(L.Callback):
    """Puts the run's clock on the x-axis, and logs evaluation videos and the best checkpoint."""

    def __init__(self) -> None:
        self._sent: Path | None = None

    def on_fit_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        for run in _runs(trainer):
            run.define_metric(run_data(trainer).clock.unit)
            run.define_metric("*", step_metric=run_data(trainer).clock.unit)

    def on_train_epoch_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        import wandb

        video = next((callback.latest_video for callback in callbacks_of(trainer, Evaluation)), None)
        if video is not None and video != self._sent:
            self._sent, clock = video, run_data(trainer).clock
            for run in _runs(trainer):
                run.log({"eval/video": wandb.Video(str(video), format="gif"), clock.unit: clock.now})

    def on_exception(self, trainer: L.Trainer, pl_module: L.LightningModule, exception: BaseException) -> None:
        if isinstance(exception, Interrupted):
            self.on_train_end(trainer, pl_module)

    def on_train_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        import wandb

        saver = trainer.checkpoint_callback
        best = Path(getattr(saver, "best_model_path", ""))
        for run in _runs(trainer) if best.is_file() else ():
            metadata = {"score": getattr(saver, "best_score", None)}
            artifact = wandb.Artifact(f"model-{run.id}", type="model", metadata=metadata)
            artifact.add_file(str(best), name="best.ckpt")
            run.log_artifact(artifact, aliases=["best"])


def _runs(trainer: L.Trainer) -> list[Any]:
    loggers = trainer.loggers if trainer.is_global_zero else []
    return [logger.experiment for logger in loggers if isinstance(logger, WandbLogger)]
