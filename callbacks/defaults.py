"""The callbacks that an agent supplies where the trainer has none of that kind, and the order of all."""

import lightning as L
from lightning.pytorch.callbacks import ModelCheckpoint, WeightAveraging
from lightning.pytorch.loggers import WandbLogger
from lit_rl.callbacks.averaging import AveragingSupport
from lit_rl.callbacks.checkpoint import DefaultCheckpoint, RunCheckpoint
from lit_rl.callbacks.evaluation import Evaluation
from lit_rl.callbacks.loop import TrainingLoop
from lit_rl.callbacks.run_directory import RunDirectory, run_directory
from lit_rl.callbacks.self_play import SelfPlay
from lit_rl.callbacks.stopping import StopOnSignal
from lit_rl.callbacks.targets import DefaultTargetUpdate, TargetUpdate
from lit_rl.callbacks.validation import Validation
from lit_rl.callbacks.wandb import WandbTracking

from lit_rl.backend.lightning_internals import callback_list, callbacks_of, set_callbacks
from lit_rl.data.base import run_data
from lit_rl.envs.games.saved_opponents import SELF_PLAY

# So that every other callback finds this epoch's score and row in `trainer.callback_metrics`.
FIRST = (Evaluation, Validation, TrainingLoop, AveragingSupport)


def missing_callbacks(trainer: L.Trainer, *, has_targets: bool) -> list[L.Callback]:
    """Lightning would let a class given here replace the user's own."""
    needed: list[type[L.Callback]] = [Evaluation, TrainingLoop, RunDirectory]
    if any(isinstance(logger, WandbLogger) for logger in trainer.loggers):
        needed.append(WandbTracking)
    if run_data(trainer).has_held_out_data:
        needed.append(Validation)
    if run_data(trainer).opponent == SELF_PLAY:
        needed.append(SelfPlay)
    if callbacks_of(trainer, WeightAveraging):
        needed.append(AveragingSupport)
    missing = [cls() for cls in needed if not callbacks_of(trainer, cls)]
    has_own_targets = any(callback.target is None for callback in callbacks_of(trainer, TargetUpdate))
    if has_targets and not has_own_targets and not callbacks_of(trainer, DefaultTargetUpdate):
        missing.append(DefaultTargetUpdate())
    return missing


def add_saver(trainer: L.Trainer, directory: RunDirectory) -> RunCheckpoint | None:
    """Have a signal save the run, or only end it if checkpoints are off. Returns the callback that saves."""
    for saver in callbacks_of(trainer, RunCheckpoint):
        return saver
    if not trainer.checkpoint_callbacks or vars(trainer)["fast_dev_run"]:
        if not callbacks_of(trainer, StopOnSignal):
            callback_list(trainer).append(StopOnSignal())
        return None
    stock = directory.stock_checkpoint
    saver = DefaultCheckpoint(in_place_of=stock)
    set_callbacks(trainer, [*(one for one in callback_list(trainer) if one is not stock), saver])

    def take_out() -> None:
        """Beside the user's own, it would make `ckpt_path="best"` ambiguous."""
        if stock is None or not directory.has_begun:
            others = [one for one in callback_list(trainer) if one is not saver]
            set_callbacks(trainer, others if stock is None else [*others, stock])

    directory.undo.callback(take_out)
    return saver


def put_in_order(trainer: L.Trainer) -> None:
    last = run_directory(trainer)

    def place(callback: L.Callback) -> int:
        for position, cls in enumerate(FIRST):
            if isinstance(callback, cls):
                return position
        return len(FIRST) + (callback is last)

    callback_list(trainer).sort(key=place)


def stock_checkpoint(trainer: L.Trainer) -> ModelCheckpoint | None:
    """The ModelCheckpoint that Lightning adds to a Trainer that has none, if no stage has given it a folder yet.

    One that the user made without arguments looks the same.
    """
    if len(trainer.checkpoint_callbacks) != 1:
        return None
    (callback,) = trainer.checkpoint_callbacks
    if type(callback) is not ModelCheckpoint:
        return None
    stock = ModelCheckpoint()
    options = ("state_key", "dirpath", "filename", "save_last", "save_top_k", "save_on_exception", "save_weights_only")
    if all(getattr(callback, name) == getattr(stock, name) for name in options):
        return callback
    return None
