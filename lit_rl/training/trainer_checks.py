"""Trainer settings that would go wrong silently: those that are refused, and those that are set aside for a run."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Protocol

import lightning as L
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from lit_rl.backend.devices import multiplying_with
from lit_rl.backend.lightning_internals import callback_list, callbacks_of, launches_by_script, requested_checkpoint
from lit_rl.callbacks.defaults import add_saver, missing_callbacks, stock_checkpoint
from lit_rl.callbacks.placement import place_run
from lit_rl.callbacks.run_directory import RunDirectory
from lit_rl.callbacks.signals import exiting_on_ctrl_c
from lit_rl.callbacks.wandb import WandbTracking
from lit_rl.errors import ConfigError, LitRLError
from lit_rl.runs.checkpoints import Checkpoint, read_weights
from lit_rl.runs.locations import check_local
from lit_rl.training.replicas import leave_unwrapped
from lit_rl.training.stock_parts import adapt_stock_parts, check_stock_parts

# Each with the value that means it is unset, and what to use in its place.
REPLACED = {
    "accumulate_grad_batches": (1, "Raise the DataModule's batch_size."),
    "limit_train_batches": (1, "Set the DataModule's steps_per_epoch."),
    "overfit_batches": (0, "Set the DataModule's capacity."),
    "check_val_every_n_epoch": (1, "Each epoch ends with an evaluation; set the DataModule's steps_per_epoch."),
    "val_check_interval": (1, "Each epoch ends with an evaluation; set the DataModule's steps_per_epoch."),
    "min_steps": (0, "Set the DataModule's total_steps."),
    "min_epochs": (0, "Set the DataModule's total_steps."),
}

# Lightning says these of every run, and no user can act on them.
QUIETED = (
    ".*LeafSpec.* is deprecated",
    "The number of training batches",
    "Using ModelCheckpoint with manual optimization",
)


class AgentOptions(Protocol):
    max_grad_norm: float | None
    matmul_precision: str


def callbacks_for(
    trainer: L.Trainer, agent: AgentOptions, at_end: Callable[[], None], *, has_targets: bool
) -> list[L.Callback]:
    """Make a Trainer ready for an agent, and return the callbacks that it lacks. `at_end` runs however it ends."""
    adapt_stock_parts(trainer)
    _check(trainer)
    missing = missing_callbacks(trainer, has_targets=has_targets)
    directory = next(one for one in (*callback_list(trainer), *missing) if isinstance(one, RunDirectory))
    directory.stock_checkpoint = directory.stock_checkpoint or stock_checkpoint(trainer)
    with contextlib.ExitStack() as if_refused:  # the Trainer does not have our callbacks yet, which would do this
        if_refused.callback(directory.undo.close)
        if trainer.state.fn == "fit":
            directory.has_begun = False
            directory.undo.enter_context(exiting_on_ctrl_c())
            saver = add_saver(trainer, directory)
            place_run(trainer, directory, saver)
            for callback in (*callback_list(trainer), *missing):
                if isinstance(callback, WandbTracking):
                    callback.attach(trainer, directory)
        _adapt(trainer, agent, directory.undo)
        if_refused.pop_all()
    directory.undo.callback(at_end)
    return missing


def resumed_checkpoint(trainer: L.Trainer) -> Checkpoint | None:
    """The one that a `fit` has been given. If it cannot be read, loading it will say why."""
    path = requested_checkpoint()
    if trainer.state.fn != "fit" or path is None:
        return None
    try:
        return read_weights(path)
    except (LitRLError, OSError):
        return None


def is_from_command(trainer: L.Trainer) -> bool:
    return any(directory.is_from_command for directory in callbacks_of(trainer, RunDirectory))


def _check(trainer: L.Trainer) -> None:
    if trainer.state.fn == "predict":
        raise ConfigError("trainer.predict does not apply. Use agent.predict for actions, or trainer.test for scores.")
    strategy = trainer.strategy
    if not isinstance(strategy, SingleDeviceStrategy) and type(strategy) is not DDPStrategy:
        raise ConfigError(f"{type(strategy).__name__} is not supported. Use strategy=ddp, or one device.")
    if not launches_by_script(trainer):
        raise ConfigError("Spawned and forked ranks do not hand the agent back. Use strategy=ddp, from a script.")
    check_stock_parts(trainer)
    for name, (unset, advice) in REPLACED.items():
        if getattr(trainer, name) not in (None, unset) and not vars(trainer)["fast_dev_run"]:
            raise ConfigError(f"The Trainer's {name} does not apply. {advice}")
    if trainer.state.fn == "fit":
        check_local(trainer.default_root_dir, "default_root_dir")
        if trainer.global_step and requested_checkpoint() is None:
            raise ConfigError("This Trainer has already run. To go on, give a new one its last.ckpt as ckpt_path.")


def _adapt(trainer: L.Trainer, agent: AgentOptions, undo: contextlib.ExitStack) -> None:
    """Change what stands in the way of a run, until `undo` is closed."""
    changes: list[tuple[object, str, object]] = []
    limit = trainer.gradient_clip_val
    if limit:  # Lightning cannot clip under manual optimisation
        if trainer.gradient_clip_algorithm == "value" or agent.max_grad_norm not in (None, limit):
            raise ConfigError("Clip gradients with the agent's max_grad_norm, not with the Trainer's options.")
        changes += [(agent, "max_grad_norm", limit), (trainer, "gradient_clip_val", None)]
    if trainer.state.fn == "fit":  # `Evaluation` starts the validation loop itself
        changes.append((trainer, "limit_val_batches", 0))
        if isinstance(trainer.strategy, DDPStrategy):
            leave_unwrapped(trainer.strategy, undo)
    for owner, name, value in changes:
        undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)
    undo.enter_context(multiplying_with(agent.matmul_precision))
    undo.enter_context(warnings.catch_warnings())
    for message in QUIETED:
        warnings.filterwarnings("ignore", message)
