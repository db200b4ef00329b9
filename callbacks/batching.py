"""Whether one of Lightning's batches may hold a run of updates, and where such a run must end."""

from collections.abc import Callable

import lightning as L
from lightning.pytorch import callbacks as stock
from lightning.pytorch.utilities import rank_zero_warn

from lit_rl.backend.lightning_internals import callback_list, callbacks_of, updates_between_saves
from lit_rl.data.base import RunData
from lit_rl.types.protocols import EndsRuns

BATCH_HOOKS = (
    *("on_train_batch_start", "on_train_batch_end", "training_step", "train_dataloader"),
    *("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer"),
)
# These do their work as well after a run of updates as after each.
INDIFFERENT = (stock.ModelCheckpoint, stock.Timer, stock.TQDMProgressBar, stock.RichProgressBar)


def allow_runs(trainer: L.Trainer, data: RunData) -> None:
    if data.updates_per_batch == 1:
        return
    if (hook := _first_batch_hook(trainer, data)) is not None:
        return rank_zero_warn(f"Each batch holds one update, whatever updates_per_batch says, for {hook} to see.")
    clock, last = data.clock, trainer.max_steps
    enders: list[Callable[[], bool]] = [x.needs_batch_end for x in callback_list(trainer) if isinstance(x, EndsRuns)]
    if last >= 0:
        enders.append(lambda: clock.updates >= last)
    if periods := list(filter(None, map(updates_between_saves, callbacks_of(trainer, stock.ModelCheckpoint)))):
        enders.append(lambda: any(clock.updates % period == 0 for period in periods))
    if trainer.world_size == 1:
        enders.append(lambda: trainer.should_stop or trainer.received_sigterm)
    data.allow_runs(enders)


def _first_batch_hook(trainer: L.Trainer, data: RunData) -> str | None:
    """The name of a user's method that Lightning calls for every batch, if there is one."""
    for owner in (trainer.lightning_module, data, *callback_list(trainer)):
        for name in BATCH_HOOKS:
            if (method := getattr(owner, name, None)) is not None and not _is_indifferent(method, name):
                return f"{type(owner).__name__}.{name}"
    return None


def _is_indifferent(method: object, name: str) -> bool:
    function = getattr(method, "__func__", method)
    classes = (L.Callback, L.LightningModule, *INDIFFERENT)
    is_ours = getattr(function, "__module__", "").startswith("lit_rl.")
    return is_ours or any(function is getattr(cls, name, None) for cls in classes)
