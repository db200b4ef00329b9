"""What Weights & Biases gets beyond the logged rows."""

from pathlib import Path
from typing import Any

import lightning as L
from lightning.pytorch.loggers import WandbLogger
from lit_rl.callbacks.checkpoint import RunCheckpoint
from lit_rl.callbacks.evaluation import Evaluation
from lit_rl.callbacks.signals import Interrupted


class WandbTracking(L.Callback):
    """Puts the run's clock on the x-axis, and logs evaluation videos and the best checkpoint."""

    def __init__(self) -> None:
        self._sent: Path | None = None

    def on_fit_start(self, trainer: Any, pl_module: L.LightningModule) -> None:
        for run in _runs(trainer):
            run.define_metric(trainer.datamodule.clock.unit)
            run.define_metric("*", step_metric=trainer.datamodule.clock.unit)

    def on_train_epoch_end(self, trainer: Any, pl_module: L.LightningModule) -> None:
        import wandb

        video = next((c.latest_video for c in trainer.callbacks if isinstance(c, Evaluation)), None)
        if video is not None and video != self._sent:
            self._sent, clock = video, trainer.datamodule.clock
            for run in _runs(trainer):
                run.log({"eval/video": wandb.Video(str(video), format="gif"), clock.unit: clock.now})

    def on_exception(self, trainer: L.Trainer, pl_module: L.LightningModule, exception: BaseException) -> None:
        if isinstance(exception, Interrupted):
            self.on_train_end(trainer, pl_module)

    def on_train_end(self, trainer: Any, pl_module: L.LightningModule) -> None:
        import wandb

        saver = trainer.checkpoint_callback
        best = saver.best_path if isinstance(saver, RunCheckpoint) else Path(getattr(saver, "best_model_path", ""))
        for run in _runs(trainer) if best.is_file() else ():
            metadata = {"score": getattr(saver, "best_score", None)}
            artifact = wandb.Artifact(f"model-{run.id}", type="model", metadata=metadata)
            artifact.add_file(str(best), name="best.ckpt")
            run.log_artifact(artifact, aliases=["best"])


def _runs(trainer: L.Trainer) -> list[Any]:
    loggers = trainer.loggers if trainer.is_global_zero else []
    return [logger.experiment for logger in loggers if isinstance(logger, WandbLogger)]
