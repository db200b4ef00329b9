"""The loss and the action error on held-out episodes, at the end of each epoch and for `trainer.validate`."""

import collections

import lightning as L
import numpy as np
from lit_rl.callbacks.base import RunCallback
from lit_rl.callbacks.evaluation import Evaluation
from lit_rl.callbacks.loop import log_result, publish

from lit_rl.backend.distributed import gather
from lit_rl.backend.lightning_internals import callbacks_of, run_validation
from lit_rl.data.base import run_data
from lit_rl.evaluation.episodes import drawing_from
from lit_rl.types.protocols import as_agent

LOSS = "val/loss"
ACTION_ERROR = "val/action_error"
NOISE_SEED = 0  # a loss that draws noise gets the same each time, so that epochs can be compared


class Validation(RunCallback):
    """Scores the agent on the DataModule's held-out episodes, if it has any. Training is not affected."""

    def __init__(self) -> None:
        self._metrics: dict[str, float] = {}

    def on_train_epoch_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        data = run_data(trainer)
        if data.has_held_out_data and data.clock.at_boundary and not plays_episodes(trainer):
            run_validation(trainer)

    def on_validation_batch_start(
        self,
        trainer: L.Trainer,
        pl_module: L.LightningModule,
        batch: dict[str, float],
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if not run_data(trainer).has_held_out_data:
            return
        scores = self._scores(trainer, pl_module)
        batch.update(scores)
        if trainer.state.fn == "fit":
            self._metrics = scores
            publish(trainer, scores)
        else:
            log_result(pl_module, scores)

    on_test_batch_start = on_validation_batch_start

    def take_metrics(self) -> dict[str, float]:
        metrics = self._metrics
        self._metrics = {}
        return metrics

    def _scores(self, trainer: L.Trainer, pl_module: L.LightningModule) -> dict[str, float]:
        """The means over the steps of all ranks, and over those of each task."""
        stage = "test" if trainer.testing else "val"
        totals: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(3))
        for of_rank in gather(self._sums(trainer, pl_module)):
            for task, sums in of_rank:
                totals[stage] += sums
                if task is not None:
                    totals[f"{stage}/task_{task}"] += sums
        scores = {}
        for prefix, (loss, error, steps) in sorted(totals.items()):
            scores[f"{prefix}/loss"] = float(loss / steps)
            scores[f"{prefix}/action_error"] = float(error / steps)
        return scores

    def _sums(self, trainer: L.Trainer, pl_module: L.LightningModule) -> list[tuple[int | None, list[float]]]:
        """For each batch its task, and the sums of the loss, of the action error and of the steps."""
        agent = as_agent(pl_module, self)
        data = run_data(trainer)
        sums = []
        with drawing_from(NOISE_SEED, pl_module.device):
            for batch, task in data.held_out_batches():
                loss, errors, counted = agent.held_out_errors(batch.to(pl_module.device))
                steps = float(counted.sum())
                sums.append((task, [float(loss) * steps, float((errors * counted).sum()), steps]))
        return sums


def plays_episodes(trainer: L.Trainer) -> bool:
    return any(evaluation.plays for evaluation in callbacks_of(trainer, Evaluation))
