"""Progress in environment steps, or in updates for an offline run."""

import sys
import time
from typing import Any, NoReturn

import lightning as L
from lightning.pytorch import callbacks
from lit_rl.callbacks.base import RunCallback
from tqdm.auto import tqdm

from lit_rl.data.base import run_data
from lit_rl.runs.layout import SCORE

SHOWN = {"train/return_mean": "return", SCORE: "eval"}


class ProgressBar(RunCallback, callbacks.ProgressBar):
    """Shows steps, steps a second, the time left and the latest returns."""

    def __init__(self, refresh_seconds: float | None = None) -> None:
        """It takes the place of Lightning's bar, which counts updates within an epoch.

        Args:
            refresh_seconds: Time between redraws. By default 0.2 on a terminal, and 30 in a log file.
        """
        super().__init__()
        self.refresh_seconds = refresh_seconds or (0.2 if sys.stderr.isatty() else 30.0)
        self._enabled = True
        self._next_refresh = 0.0
        self._bar: tqdm[NoReturn] | None = None

    def disable(self) -> None:
        self._enabled = False

    def enable(self) -> None:
        self._enabled = True

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self._is_alone = trainer.world_size == 1
        if self._enabled:
            clock = run_data(trainer).clock
            options: dict[str, Any] = {"unit_scale": True, "dynamic_ncols": True, "smoothing": 0.05}
            self._bar = tqdm(
                total=clock.total, initial=clock.now, unit=f" {clock.noun}", mininterval=0, miniters=0, **options
            )
            self._next_refresh = time.monotonic() + self.refresh_seconds

    def needs_batch_end(self) -> bool:
        """Under DDP the ranks would not agree."""
        return self._is_alone and self._bar is not None and time.monotonic() >= self._next_refresh

    def on_train_batch_end(self, trainer: L.Trainer, *_: object) -> None:
        if self._bar is not None and time.monotonic() >= self._next_refresh:
            self._draw(self._bar, trainer)

    def on_train_epoch_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self.on_train_batch_end(trainer)

    def on_train_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        if self._bar is not None:
            self._draw(self._bar, trainer)
            self._bar.close()
            self._bar = None

    def on_exception(self, trainer: L.Trainer, pl_module: L.LightningModule, exception: BaseException) -> None:
        self.on_train_end(trainer, pl_module)

    def _draw(self, bar: "tqdm[NoReturn]", trainer: L.Trainer) -> None:
        metrics = trainer.callback_metrics
        clock = run_data(trainer).clock
        shown = {label: float(metrics[name]) for name, label in SHOWN.items() if name in metrics}
        values = {**shown, **trainer.progress_bar_metrics}
        bar.set_postfix_str(", ".join(f"{label}={value:.4g}" for label, value in values.items()), refresh=False)
        bar.update(min(clock.now, clock.total) - bar.n)
        self._next_refresh = time.monotonic() + self.refresh_seconds
