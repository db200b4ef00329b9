"""What a batch costs in Lightning's hooks: whether it may hold a run of updates, and which hooks can be skipped."""

import contextlib
import functools
from collections.abc import Callable

import lightning as L
from lightning.pytorch import callbacks as stock
from lightning.pytorch.utilities import rank_zero_warn

from lit_rl.backend.lightning_internals import callback_list, callbacks_of, updates_between_saves
from lit_rl.data.base import RunData, run_data
from lit_rl.types.protocols import EndsRuns

CALLBACK_HOOKS = ("on_train_batch_start", "on_train_batch_end")
BATCH_HOOKS = (
    *CALLBACK_HOOKS,
    *("training_step", "train_dataloader"),
    *("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer"),
)
# The hooks of these do nothing, or do their work as well after a run of updates as after each.
INDIFFERENT = (
    *(L.Callback, L.LightningModule),
    *(stock.ModelCheckpoint, stock.Timer, stock.TQDMProgressBar, stock.RichProgressBar),
)


def skip_empty_hooks(trainer: L.Trainer, undo: contextlib.ExitStack) -> None:
    """Until `undo` is closed, hide the batch hooks that do nothing. Lightning times each one that it can call."""
    for callback in callback_list(trainer):
        for name in CALLBACK_HOOKS:
            if getattr(getattr(callback, name), "__func__", None) is getattr(L.Callback, name):
                vars(callback)[name] = None
                undo.callback(vars(callback).pop, name, None)


def allow_runs(trainer: L.Trainer, data: RunData) -> None:
    """Let a batch hold several updates, unless a hook must see each, and tell the data where such a run must end."""
    if data.updates_per_batch == 1 or vars(trainer)["fast_dev_run"]:
        return
    hook = first_batch_hook(trainer)
    if hook is not None:
        if data.updates_per_batch != "auto":
            rank_zero_warn(f"Each batch holds one update, whatever updates_per_batch says, for {hook} to see.")
        return
    clock = data.clock
    conditions: list[Callable[[], bool]] = []
    for callback in callback_list(trainer):
        if isinstance(callback, EndsRuns):
            conditions.append(callback.needs_batch_end)
    max_steps = trainer.max_steps
    if max_steps >= 0:
        conditions.append(lambda: clock.updates >= max_steps)
    periods = {updates_between_saves(saver) for saver in callbacks_of(trainer, stock.ModelCheckpoint)} - {0}
    if periods:
        conditions.append(lambda: any(clock.updates % period == 0 for period in periods))
    if trainer.world_size == 1:
        conditions.append(lambda: trainer.should_stop or trainer.received_sigterm)
        for timer in callbacks_of(trainer, stock.Timer):
            conditions.append(functools.partial(has_run_out, timer))
    data.allow_runs(conditions)


def first_batch_hook(trainer: L.Trainer) -> str | None:
    """The name of a method that Lightning calls for every batch, and that must see each update."""
    for owner in (trainer.lightning_module, run_data(trainer), *callback_list(trainer)):
        for name in BATCH_HOOKS:
            if getattr(owner, name, None) is not None and not _takes_runs(owner, name):
                return f"{type(owner).__name__}.{name}"
    return None


def has_run_out(timer: stock.Timer) -> bool:
    left = timer.time_remaining()
    return left is not None and left <= 0


def _takes_runs(owner: object, hook: str) -> bool:
    """Whether the hook is an indifferent one of Lightning's, or its class says `takes_update_runs = True`."""
    function = getattr(getattr(owner, hook), "__func__", None)
    if function is None:
        return False
    if any(function is getattr(cls, hook, None) for cls in INDIFFERENT):
        return True
    return any(vars(cls).get(hook) is function and vars(cls).get("takes_update_runs") for cls in type(owner).__mro__)
