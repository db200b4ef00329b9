"""What a DataModule cannot do itself, for want of hooks: feedback, logged rows and the end of the run."""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

import lightning as L
import numpy as np
import torch
from lit_rl.callbacks.base import RunCallback
from lit_rl.callbacks.batching import allow_runs, skip_empty_hooks

from lit_rl.backend.devices import widest_float
from lit_rl.backend.lightning_internals import callback_list
from lit_rl.data.base import run_data
from lit_rl.errors import CheckpointError
from lit_rl.runs.layout import SCORE
from lit_rl.runs.metrics_file import MetricsFile
from lit_rl.runs.options.recipes import to_plain
from lit_rl.types.protocols import Learns, ReportsMetrics, as_agent

SCORED_AT = "eval/scored_at"
SMALL_NETWORK_PARAMETERS = 1_000_000
HEAP_BYTES = 31 * 2**20


class TrainingLoop(RunCallback):
    """Logs one row every `log_every_n_steps` updates and one at each epoch's end, against the run's clock.

    The latest value of each metric is at once in `trainer.callback_metrics`, for callbacks that monitor one. The
    row itself stays open until the next hook, so that what other callbacks pass to `self.log` still joins it.
    """

    def __init__(self) -> None:
        self.config: dict[str, Any] | None = None
        self.undo = contextlib.ExitStack()  # puts back what was changed for the run, in the process or its loggers
        self._last_row: dict[str, float] = {"env_steps": 0, "updates": 0, "wall_time": 0.0}
        self._latest: dict[str, float] = {}
        self._open_row: dict[str, float] | None = None
        self._row_ends_epoch = False
        self._earlier_time = 0.0
        self._started = time.perf_counter()

    @property
    def wall_time(self) -> float:
        """Seconds of training, over all the parts of a resumed run."""
        return self._earlier_time + time.perf_counter() - self._started

    def setup(self, trainer: L.Trainer, pl_module: L.LightningModule, stage: str) -> None:
        agent = as_agent(pl_module, self)
        for logger in trainer.loggers:
            if isinstance(logger, MetricsFile):
                continue
            attributes = vars(logger)
            if "log_metrics" in attributes:
                self.undo.callback(attributes.update, log_metrics=logger.log_metrics)
            else:
                self.undo.callback(attributes.pop, "log_metrics")
            attributes["log_metrics"] = functools.partial(_log_against_clock, agent, logger.log_metrics)

    def on_fit_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self._trainer = trainer
        self._agent = as_agent(pl_module, self)
        self._data = run_data(trainer)
        self._clock = self._data.clock
        self._agent.prepare_learner()
        self._agent.after_each_update(self._data.feed_back, changes_agent=False)

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        parts = (self._agent, self._data, *callback_list(trainer))
        self._sources = [part for part in parts if isinstance(part, ReportsMetrics)]
        self._period: int = vars(trainer)["log_every_n_steps"]
        self._next_row = self._last_row["updates"] + self._period
        publish(trainer, self._latest)
        _tune_cpu(self._agent, self.undo)
        skip_empty_hooks(trainer, self.undo)
        allow_runs(trainer, self._data)
        self._started = time.perf_counter()

    def on_train_batch_start(self, *_: object) -> None:
        self._write_row()

    def on_train_epoch_start(self, *_: object) -> None:
        self._write_row()

    def on_validation_start(self, *_: object) -> None:
        self._write_row()

    def on_train_end(self, *_: object) -> None:
        self._write_row()

    def needs_batch_end(self) -> bool:
        clock = self._clock
        # No two rows share a step count, and the epoch's last one is kept for the row with the evaluation.
        return clock.updates >= self._next_row and self._last_row[clock.unit] < clock.now < clock.epoch_end

    def on_train_batch_end(self, trainer: L.Trainer, *_: object) -> None:
        if self.needs_batch_end():
            self._begin_row(ends_epoch=False)

    def on_train_epoch_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self._write_row()
        if self._clock.at_boundary:
            self._begin_row(ends_epoch=True)
            publish(trainer, self._agent.logbook.epoch_so_far())
        if self._clock.finished:
            trainer.should_stop = True

    def teardown(self, trainer: L.Trainer, pl_module: L.LightningModule, stage: str) -> None:
        self.undo.close()

    def on_exception(self, trainer: L.Trainer, pl_module: L.LightningModule, exception: BaseException) -> None:
        with self.undo, contextlib.suppress(CheckpointError):  # on a full disk, the first error is the one to show
            if trainer.world_size == 1:  # other ranks may never join in
                self._write_row()

    def on_load_checkpoint(self, trainer: L.Trainer, pl_module: L.LightningModule, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn != "fit":  # scoring a checkpoint does not take our callbacks back to it
            for callback in callback_list(trainer):
                if isinstance(callback, RunCallback):
                    checkpoint["callbacks"].pop(callback.state_key, None)

    def state_dict(self) -> dict[str, Any]:
        self._write_row()  # a checkpoint must come after the rows that it counts as written
        return {"last_row": self._last_row, "latest": self._latest, "wall_time": self.wall_time}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._last_row = state_dict["last_row"]
        self._latest = state_dict["latest"]
        self._earlier_time = state_dict["wall_time"]

    def log_config(self) -> None:
        """Give the loggers the options that the run trains with."""
        config = self.config or {"model": to_plain(self._agent.arguments), "data": to_plain(self._data.arguments)}
        for logger in self._trainer.loggers:
            logger.log_hyperparams(config)

    def rewind_metrics(self, *, to_start: bool) -> None:
        """Drop the rows that the run is about to write again. `to_start` sets those of another run aside."""
        last = 0 if to_start else int(self._last_row[self._clock.unit])
        for logger in self._trainer.loggers:
            if isinstance(logger, MetricsFile):
                logger.rewind(self._clock.unit, last)

    def _begin_row(self, *, ends_epoch: bool) -> None:
        clock = self._clock
        before = self._last_row
        self._last_row = {"env_steps": clock.env_steps, "updates": clock.updates, "wall_time": self.wall_time}
        self._next_row = clock.updates + self._period
        speed = (clock.now - before[clock.unit]) / max(self._last_row["wall_time"] - before["wall_time"], 1e-9)
        row = {**self._last_row, f"{clock.noun}_per_second": speed}
        for source in self._sources:
            row.update(source.take_metrics())
        self._open_row = row
        self._row_ends_epoch = ends_epoch
        monitored = dict(row)
        if SCORE in row:
            monitored[SCORED_AT] = clock.now
        self._latest.update(monitored)
        publish(self._trainer, monitored)

    def _write_row(self) -> None:
        row = self._open_row
        if row is None:
            return
        self._open_row = None
        logged = self._agent.logbook.take(ends_epoch=self._row_ends_epoch)
        self._latest.update(logged)
        for logger in self._trainer.loggers:
            logger.log_metrics({**row, **logged, **self._last_row}, step=int(row[self._clock.unit]))


def publish(trainer: L.Trainer, metrics: dict[str, float]) -> None:
    """Put metrics where callbacks that monitor one find it: in float64, as float32 would round step counts."""
    values = torch.tensor(list(metrics.values()), dtype=torch.float64).unbind()
    trainer.callback_metrics.update(zip(metrics, values, strict=True))


def log_result(pl_module: L.LightningModule, scores: dict[str, float]) -> None:
    """Have `validate` or `test` return scores that are the same on all ranks."""
    values = torch.tensor(list(scores.values()), dtype=widest_float(pl_module.device), device=pl_module.device)
    pl_module.log_dict(dict(zip(scores, values, strict=True)), reduce_fx="max", sync_dist=True)


def _log_against_clock(
    agent: Learns, log_metrics: Callable[..., None], metrics: Mapping[str, float], step: int | None = None
) -> None:
    """Log at the run's step. Stock callbacks write to loggers directly, against Lightning's count of batches."""
    clock = agent.clock
    row = {clock.unit: clock.now, **metrics}
    log_metrics(row, step=int(row[clock.unit]))


def is_small(agent: Learns) -> bool:
    """Whether its networks run fastest on one thread."""
    size = sum(parameter.numel() for parameter in agent.parameters() if parameter.requires_grad)
    return size < SMALL_NETWORK_PARAMETERS and not agent.has_images


def _tune_cpu(agent: Learns, undo: contextlib.ExitStack) -> None:
    undo.callback(torch.set_num_threads, torch.get_num_threads())
    if agent.threads is not None or (is_small(agent) and "OMP_NUM_THREADS" not in os.environ):
        torch.set_num_threads(agent.threads or 1)
    # Once glibc has seen a block of this size freed, it keeps freed memory. Until then each update maps its pages anew.
    np.empty(HEAP_BYTES, np.uint8)
    # Adam's moments for idle units decay into denormal numbers, which slow a CPU many times over.
    undo.callback(torch.set_flush_denormal, sys.float_info.min / 2 == 0)  # torch has no way to ask
    torch.set_flush_denormal(True)
