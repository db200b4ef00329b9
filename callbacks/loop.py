"""What a DataModule cannot do itself, for want of hooks: feedback, logged rows and the end of the run."""

import os
import time
from typing import Any

import lightning as L
import torch
from lit_rl.callbacks.evaluation import SCORE

from lit_rl.core.contracts import ReportsMetrics
from lit_rl.core.recipes import to_plain
from lit_rl.runs.metrics_file import MetricsFile

SCORED_AT = "eval/scored_at"
SMALL_NETWORK_PARAMETERS = 1_000_000


class TrainingLoop(L.Callback):
    """Logs one row every `log_every_n_steps` updates and one at each epoch's end, against the run's clock.

    The latest value of each metric is also in `trainer.callback_metrics`, for callbacks that monitor one.
    """

    def __init__(self) -> None:
        self.config: dict[str, Any] | None = None
        self._last_row: dict[str, float] = {"env_steps": 0, "updates": 0, "wall_time": 0.0}
        self._latest: dict[str, float] = {}
        self._earlier_time, self._started = 0.0, time.perf_counter()
        self._threads_before: int | None = None

    @property
    def wall_time(self) -> float:
        """Seconds of training, over all the parts of a resumed run."""
        return self._earlier_time + time.perf_counter() - self._started

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._data, self._clock = trainer.datamodule, trainer.datamodule.clock
        self._sources = [x for x in (pl_module, self._data, *trainer.callbacks) if isinstance(x, ReportsMetrics)]
        self._next_row = self._last_row["updates"] + trainer.log_every_n_steps
        config = self.config or {
            "model": to_plain(pl_module.arguments),
            "data": to_plain(trainer.datamodule.arguments),
        }
        for logger in trainer.loggers:
            logger.log_hyperparams(config)
            if isinstance(logger, MetricsFile):
                logger.rewind(self._clock.unit, int(self._last_row[self._clock.unit]))
        _publish(trainer, self._latest)
        self._tune_cpu(pl_module)
        trainer.should_stop = self._clock.finished
        self._started = time.perf_counter()

    def on_train_batch_end(self, trainer: L.Trainer, pl_module: Any, *_: Any) -> None:
        if (errors := pl_module.updater.errors) is not None:
            self._data.feed_back(errors)
        # No two rows share a step count, and the epoch's last one is kept for the row with the evaluation.
        is_due = trainer.global_step >= self._next_row
        if is_due and self._last_row[self._clock.unit] < self._clock.now < self._clock.epoch_end:
            self._log_row(trainer)

    def on_train_epoch_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        if self._clock.at_boundary:
            self._log_row(trainer)
        if self._clock.finished:
            trainer.should_stop = True

    def on_train_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        self._restore_cpu()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._restore_cpu()
        if hasattr(trainer.datamodule, "close"):
            trainer.datamodule.close()

    def state_dict(self) -> dict[str, Any]:
        return {"last_row": self._last_row, "latest": self._latest, "wall_time": self.wall_time}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._last_row, self._latest = state_dict["last_row"], state_dict["latest"]
        self._earlier_time = state_dict["wall_time"]

    def _log_row(self, trainer: Any) -> None:
        before, steps, unit = self._last_row, self._clock.now, self._clock.unit
        self._last_row = {
            "env_steps": self._data.env_steps,
            "updates": trainer.global_step,
            "wall_time": self.wall_time,
        }
        self._next_row = trainer.global_step + trainer.log_every_n_steps
        speed = (steps - before[unit]) / max(self._last_row["wall_time"] - before["wall_time"], 1e-9)
        row = {**self._last_row, f"{self._clock.noun}_per_second": speed}
        for source in self._sources:
            row.update(source.take_metrics())
        for logger in trainer.loggers:
            logger.log_metrics(row, step=steps)
        if SCORE in row:
            row = {**row, SCORED_AT: steps}
        self._latest.update(row)
        _publish(trainer, row)

    def _tune_cpu(self, agent: Any) -> None:
        self._threads_before = torch.get_num_threads()
        size = sum(parameter.numel() for parameter in agent.parameters() if parameter.requires_grad)
        small = size < SMALL_NETWORK_PARAMETERS and not agent.inputs.has_images
        if agent.threads is not None or (small and "OMP_NUM_THREADS" not in os.environ):
            torch.set_num_threads(agent.threads or 1)
        # Adam's moments for idle units decay into denormal numbers, which slow a CPU many times over.
        torch.set_flush_denormal(True)

    def _restore_cpu(self) -> None:
        if self._threads_before is not None:
            torch.set_num_threads(self._threads_before)
            torch.set_flush_denormal(False)
            self._threads_before = None


def _publish(trainer: L.Trainer, metrics: dict[str, float]) -> None:
    # Not through self.log, which costs more than a small update and rounds step counts to float32.
    values = torch.tensor(list(metrics.values()), dtype=torch.float64).unbind()
    trainer.callback_metrics.update(zip(metrics, values, strict=True))
