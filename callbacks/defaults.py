"""The callbacks that an agent supplies where the trainer has none of that kind."""

import lightning as L
from lightning.pytorch.loggers import WandbLogger
from lit_rl.callbacks.evaluation import Evaluation
from lit_rl.callbacks.loop import TrainingLoop
from lit_rl.callbacks.self_play import SelfPlay
from lit_rl.callbacks.targets import DefaultTargetUpdate, TargetUpdate
from lit_rl.callbacks.wandb import WandbTracking

from lit_rl.core.errors import ConfigError
from lit_rl.core.lightning_internals import callback_list, callbacks_of
from lit_rl.data.base import run_data
from lit_rl.envs.games.opponents import SELF_PLAY


def missing_callbacks(trainer: L.Trainer, *, has_targets: bool) -> list[L.Callback]:
    """Lightning would let a class given here replace the user's own."""
    needed: list[type[L.Callback]] = [Evaluation, TrainingLoop]
    if any(isinstance(logger, WandbLogger) for logger in trainer.loggers):
        needed.append(WandbTracking)
    if run_data(trainer).opponent == SELF_PLAY:
        needed.append(SelfPlay)
    missing = [cls() for cls in needed if not callbacks_of(trainer, cls)]
    if has_targets and not any(callback.target is None for callback in callbacks_of(trainer, TargetUpdate)):
        missing += [] if callbacks_of(trainer, DefaultTargetUpdate) else [DefaultTargetUpdate()]
    return missing


def put_ours_first(trainer: L.Trainer) -> None:
    """So that every other callback finds this epoch's score and row in `trainer.callback_metrics`."""
    if not callbacks_of(trainer, TrainingLoop):
        raise ConfigError("An override of configure_callbacks must also return what super() gives.")
    callback_list(trainer).sort(key=lambda one: (not isinstance(one, Evaluation), not isinstance(one, TrainingLoop)))
