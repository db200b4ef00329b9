"""The callbacks that an agent supplies where the trainer has none of that kind."""

from typing import Any

import lightning as L
from lightning.pytorch.loggers import WandbLogger
from lit_rl.callbacks.evaluation import Evaluation
from lit_rl.callbacks.loop import TrainingLoop
from lit_rl.callbacks.self_play import SelfPlay
from lit_rl.callbacks.targets import DefaultTargetUpdate, TargetUpdate
from lit_rl.callbacks.wandb import WandbTracking

from lit_rl.envs.games.opponents import SELF_PLAY


def missing_callbacks(trainer: L.Trainer, has_targets: bool) -> list[L.Callback]:
    """In the order in which they must run. Lightning would let a kind given here replace the user's own."""
    present: list[Any] = trainer.callbacks  # type: ignore[attr-defined]
    kinds: list[type[L.Callback]] = [Evaluation, TrainingLoop]
    if any(isinstance(logger, WandbLogger) for logger in trainer.loggers):
        kinds.append(WandbTracking)
    if getattr(trainer.datamodule, "opponent", None) == SELF_PLAY:  # type: ignore[attr-defined]
        kinds.append(SelfPlay)
    missing = [kind() for kind in kinds if not any(isinstance(callback, kind) for callback in present)]
    if has_targets and not any(isinstance(callback, TargetUpdate) and callback.target is None for callback in present):
        missing.insert(0, DefaultTargetUpdate())
    return missing
