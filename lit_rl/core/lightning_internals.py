"""Every use of Lightning that is private, or missing from its types. tests/test_internals.py holds each to its job."""

import inspect
from collections.abc import Callable
from typing import TypeVar, cast

import lightning as L
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.trainer.connectors.logger_connector.fx_validator import _FxValidator
from lightning.pytorch.utilities import rank_zero_only

C = TypeVar("C", bound=L.Callback)
F = TypeVar("F", bound=Callable[..., object])

HOOK_NAME = "_current_fx_name"  # the module's attribute that names the running hook
HOOK_COUNT = "_hook_count"  # an agent's attribute that rises whenever Lightning sets the other


def callback_list(trainer: L.Trainer) -> list[L.Callback]:
    """The Trainer's own list, in the order in which hooks are called."""
    return cast(list[L.Callback], vars(trainer)["callbacks"])


def callbacks_of(trainer: L.Trainer, cls: type[C]) -> list[C]:
    return [callback for callback in callback_list(trainer) if isinstance(callback, cls)]


def datamodule_of(trainer: L.Trainer) -> L.LightningDataModule | None:
    return cast(L.LightningDataModule | None, vars(trainer).get("datamodule"))


def update_counter(trainer: L.Trainer) -> Callable[[], None]:
    """Advances `global_step` for a step that did not go through Lightning's optimizer wrapper."""
    progress = trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress

    def count() -> None:
        for tracker in (progress.total, progress.current):
            tracker.ready += 1
            tracker.completed += 1

    return count


def run_validation(trainer: L.Trainer) -> None:
    """Run the validation loop now. Lightning starts it only after a batch, and an epoch may end without one."""
    loop, limit = trainer.fit_loop.epoch_loop.val_loop, trainer.limit_val_batches
    loop.restarting, trainer.limit_val_batches, trainer.validating = False, 1, True
    try:
        loop.run()
    finally:
        trainer.limit_val_batches, trainer.training = limit, True


def logging_levels(module: L.LightningModule, on_step: bool | None, on_epoch: bool | None) -> tuple[bool, bool]:
    """`on_step` and `on_epoch`, with the defaults of the running hook."""
    hook = module._current_fx_name or "training_step"  # acting happens in the loader, outside any hook
    return _FxValidator.check_logging_and_get_default_levels(hook, on_step, on_epoch)


def launches_by_script(trainer: L.Trainer) -> bool:
    """Whether further ranks run the script anew, and are not spawned or forked."""
    return getattr(trainer.strategy, "_start_method", "popen") == "popen"


def with_cached_signature(function: F) -> F:
    """Lightning inspects the signature of `training_step` for every batch."""
    vars(function)["__signature__"] = inspect.signature(function)
    return function


def pin_forward(module: L.LightningModule) -> None:
    """Under DDP the first step leaves `forward` among the module's own attributes, which would look like a change."""
    vars(module).setdefault("forward", module.forward)


def act_as_rank_zero() -> None:
    """Undo what Lightning read from a scheduler's variables on import."""
    vars(rank_zero_only)["rank"] = 0


def updates_between_saves(callback: ModelCheckpoint) -> int:
    """Its `every_n_train_steps`, or 0."""
    return callback._every_n_train_steps


def leave_signals_alone(trainer: L.Trainer) -> Callable[[], object]:
    """Keep Lightning from installing its handlers, which no hook follows at once. Returns what undoes this."""
    connector = vars(trainer._signal_connector)
    connector["register_signal_handlers"] = tuple
    return lambda: connector.pop("register_signal_handlers", None)
