"""Lightning's own callbacks and plugins: those that are refused, and what the others need to work with an agent."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import lightning as L
from lightning.pytorch import callbacks as stock
from lightning.pytorch import plugins

from lit_rl.backend import lightning_internals as internals
from lit_rl.callbacks.checkpoint import RunCheckpoint
from lit_rl.callbacks.run_directory import RunDirectory
from lit_rl.errors import ConfigError, first_line
from lit_rl.runs.locations import check_local
from lit_rl.types.protocols import Learns

# Each with the reason, and what to use in its place.
REFUSED_CALLBACKS: dict[type[L.Callback], str] = {
    stock.StochasticWeightAveraging: (
        "it plans by max_epochs and replaces the learning-rate schedule. Use WeightAveraging or EMAWeightAveraging."
    ),
    stock.ModelPruning: (
        "it replaces the weights that the optimizer and the target networks hold. Prune the trained agent with "
        "torch.nn.utils.prune."
    ),
    stock.BaseFinetuning: (
        "the parameters that an agent trains are fixed for a run. Freeze them in your encoder or give it an "
        "`lr_scale`, and start the next stage with init_from."
    ),
    stock.GradientAccumulationScheduler: "each update takes its own step. Raise the DataModule's batch_size.",
    stock.ThroughputMonitor: "a batch is no measure of a run's work. Each row has steps_per_second.",
    stock.SpikeDetection: (
        "an agent's loss jumps whenever its targets or its data move. A loss that is not finite ends a run already."
    ),
    stock.BasePredictionWriter: "trainer.predict does not. Use agent.predict, or `lit-rl record`.",
}
REFUSED_PRECISION = (
    plugins.BitsandbytesPrecision,
    plugins.DeepSpeedPrecision,
    plugins.FSDPPrecision,
    plugins.TransformerEnginePrecision,
    plugins.XLAPrecision,
)
TUNED: dict[type[L.Callback], str] = {stock.LearningRateFinder: "lr", stock.BatchSizeFinder: "batch_size"}


def check_stock_parts(trainer: L.Trainer) -> None:
    _check_plugins(trainer)
    for cls, option in TUNED.items():
        for finder in internals.callbacks_of(trainer, cls):
            internals.callback_list(trainer).remove(finder)  # the Tuner leaves it there after an error
            raise ConfigError(
                f"Lightning's Tuner and its {cls.__name__} do not apply: a falling loss says little about an agent, "
                f"whose data and targets move as it learns. Compare the scores of short runs with different values of "
                f"{option}."
            )
    for cls, reason in REFUSED_CALLBACKS.items():
        for callback in internals.callbacks_of(trainer, cls):
            raise ConfigError(f"{type(callback).__name__} does not apply to an agent: {reason}")
    for saver in internals.callbacks_of(trainer, stock.ModelCheckpoint):
        if internals.saves_by_time(saver):
            raise ConfigError(
                "ModelCheckpoint ignores train_time_interval under manual optimisation. last.ckpt is saved every 10 "
                "minutes; for another interval use RunCheckpoint(every_minutes=...)."
            )
    for callback in trainer.checkpoint_callbacks:
        saves_on_error = isinstance(callback, stock.OnExceptionCheckpoint) or vars(callback).get("save_on_exception")
        if saves_on_error and trainer.world_size > 1:
            raise ConfigError(
                f"{type(callback).__name__} cannot save on an exception under DDP, where a save needs every rank. "
                "Drop that, and resume from last.ckpt."
            )


def check_checkpoint_folders(trainer: L.Trainer) -> None:
    """A ModelCheckpoint may take its folder from a logger, in its `setup`."""
    for callback in trainer.checkpoint_callbacks:
        folder = getattr(callback, "dirpath", None)
        if folder is not None:
            check_local(folder, f"The dirpath of {type(callback).__name__}")


def adapt_stock_parts(trainer: L.Trainer) -> None:
    """Guard two hooks of the callbacks that the user gave. For any other module than an agent they act as before."""
    for callback in internals.callback_list(trainer):
        if isinstance(callback, stock.EarlyStopping | stock.WeightAveraging):
            _guard(callback, "on_train_epoch_end", _only_after_whole_epoch)
        if isinstance(callback, stock.ModelCheckpoint | stock.OnExceptionCheckpoint):
            _guard(callback, "on_exception", _saving_if_possible)


def adapt_saved_callbacks(trainer: L.Trainer, checkpoint: dict[str, Any]) -> None:
    """Prepare the states of the callbacks in a checkpoint that is about to be loaded."""
    states = checkpoint.get("callbacks", {})
    states.pop("Timer", None)  # so that max_time limits each part of a run
    for rule in internals.callbacks_of(trainer, stock.EarlyStopping):
        if rule.state_key in states:
            states[rule.state_key]["patience"] = rule.patience  # as any other option, the new one wins
    # Lightning would ask the user for callbacks that the user never gave.
    present = {callback.state_key for callback in internals.callback_list(trainer)}
    for supplied in (stock.ModelCheckpoint(), RunCheckpoint()):
        if supplied.state_key not in present:
            states.pop(supplied.state_key, None)


def _check_plugins(trainer: L.Trainer) -> None:
    precision = trainer.precision_plugin
    if isinstance(precision, REFUSED_PRECISION) or trainer.precision not in ("32-true", "bf16-mixed"):
        raise ConfigError(
            f"precision={trainer.precision} is not supported ({type(precision).__name__}). Use 32-true or bf16-mixed."
        )
    layer_sync = internals.layer_sync_of(trainer)
    if layer_sync is not None and trainer.world_size > 1:
        raise ConfigError(
            f"{type(layer_sync).__name__} (sync_batchnorm) does not apply, as the ranks act at their own pace. Drop "
            "it: each update averages their running statistics."
        )


def _guard(callback: L.Callback, name: str, guard: Callable[..., None]) -> None:
    hook = getattr(callback, name)
    if not isinstance(hook, functools.partial):  # else an earlier run has done it
        setattr(callback, name, functools.partial(guard, hook))


def _only_after_whole_epoch(hook: Callable[..., None], trainer: L.Trainer, module: L.LightningModule) -> None:
    """An epoch that is cut short has no evaluation, and a resumed run comes to its true end."""
    if not isinstance(module, Learns) or module.clock.at_boundary:
        hook(trainer, module)


def _saving_if_possible(
    hook: Callable[..., None], trainer: L.Trainer, module: L.LightningModule, exception: BaseException
) -> None:
    """A run that was refused has nothing to save, and an error in saving must not hide the first."""
    if not isinstance(module, Learns):
        hook(trainer, module, exception)
    elif any(directory.has_begun for directory in internals.callbacks_of(trainer, RunDirectory)):
        try:
            hook(trainer, module, exception)
        except Exception as error:
            warnings.warn(f"The run could not be saved after its error: {first_line(error)}", stacklevel=1)
