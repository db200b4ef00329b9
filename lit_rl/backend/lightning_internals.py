"""Every use of Lightning that is private, or missing from its types. A test holds each to its job."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar, cast

import lightning as L
from lightning.pytorch.callbacks import ModelCheckpoint, WeightAveraging
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger
from lightning.pytorch.loggers.csv_logs import ExperimentWriter
from lightning.pytorch.plugins import LayerSync
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.trainer.connectors.logger_connector.fx_validator import _FxValidator
from lightning.pytorch.trainer.states import TrainerFn
from lightning.pytorch.utilities import rank_zero_only
from torch.optim.swa_utils import AveragedModel

C = TypeVar("C", bound=L.Callback)
F = TypeVar("F", bound=Callable[..., object])

HOOK_NAME = "_current_fx_name"  # the module's attribute that names the running hook
HOOK_COUNT = "_hook_count"  # an agent's attribute that rises whenever Lightning sets the other
TRAINER = "_trainer"  # the module's attribute behind `trainer`, `global_step` and `current_epoch`


def callback_list(trainer: L.Trainer) -> list[L.Callback]:
    """The Trainer's own list, in the order in which hooks are called."""
    return cast(list[L.Callback], vars(trainer)["callbacks"])


def set_callbacks(trainer: L.Trainer, callbacks: list[L.Callback]) -> None:
    """A hook that is under way still goes through the old list."""
    vars(trainer)["callbacks"] = callbacks


def callbacks_of(trainer: L.Trainer, cls: type[C]) -> list[C]:
    return [callback for callback in callback_list(trainer) if isinstance(callback, cls)]


def datamodule_of(trainer: L.Trainer) -> L.LightningDataModule | None:
    return cast(L.LightningDataModule | None, vars(trainer).get("datamodule"))


def trainer_of(module: L.LightningModule) -> L.Trainer | None:
    return module._trainer


def requested_checkpoint() -> str | None:
    """The `ckpt_path` of the running `fit`. The Trainer shows it only after the loggers have opened their files."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not L.Trainer._run.__code__:
        frame = frame.f_back
    path = frame and frame.f_locals["ckpt_path"]
    return os.fspath(path) if path else None


def resume_from(trainer: L.Trainer, path: Path) -> Callable[[], object]:
    """Give a `fit` that is being set up this `ckpt_path`, in place of any other. Returns what undoes this."""
    connector = trainer._checkpoint_connector
    restore = connector._restore_modules_and_callbacks
    vars(connector)["_restore_modules_and_callbacks"] = lambda *_: restore(path, weights_only=True)
    return lambda: vars(connector).pop("_restore_modules_and_callbacks")


def offer_last_checkpoint(trainer: L.Trainer, find: Callable[[L.Trainer], Path | None]) -> None:
    """Let `find` say what `ckpt_path="last"` means. Lightning decides before any hook, by ModelCheckpoint alone."""
    vars(trainer._checkpoint_connector)["_parse_ckpt_path"] = functools.partial(_parse_ckpt_path, trainer, find)


def _parse_ckpt_path(
    trainer: L.Trainer, find: Callable[[L.Trainer], Path | None], stage: TrainerFn, path: str | None, **options: bool
) -> object:
    if path == "last":
        path = os.fspath(find(trainer) or path)
    connector = trainer._checkpoint_connector
    return type(connector)._parse_ckpt_path(connector, stage, path, **options)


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
    loop = trainer.fit_loop.epoch_loop.val_loop
    limit = trainer.limit_val_batches
    loop.restarting = False
    trainer.limit_val_batches = 1
    trainer.validating = True
    try:
        loop.run()
    finally:
        trainer.limit_val_batches = limit
        trainer.training = True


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


def has_communication_hook(strategy: DDPStrategy) -> bool:
    return strategy._ddp_comm_hook is not None


def act_as_rank_zero() -> None:
    """Undo what Lightning read from a scheduler's variables on import."""
    vars(rank_zero_only)["rank"] = 0


def updates_between_saves(callback: ModelCheckpoint) -> int:
    """Its `every_n_train_steps`, or 0."""
    return callback._every_n_train_steps


def saves_by_time(callback: ModelCheckpoint) -> bool:
    return callback._train_time_interval is not None


def averaged_model(callback: WeightAveraging) -> AveragedModel | None:
    """None outside `fit`."""
    return callback._average_model


def averaging_options(callback: WeightAveraging) -> dict[str, object]:
    """They include the function that averages, which holds a decay."""
    public = {name: value for name, value in vars(callback).items() if name.startswith("update_")}
    return {**public, **callback._kwargs, "use_buffers": callback._use_buffers}


def layer_sync_of(trainer: L.Trainer) -> LayerSync | None:
    return trainer._accelerator_connector._layer_sync


def version_of(logger: TensorBoardLogger | CSVLogger) -> int | str | None:
    """Its version, or None if it has yet to pick one."""
    return logger._version


def point_logger(logger: TensorBoardLogger | CSVLogger, folder: Path) -> Callable[[], None]:
    """Make `folder` the logger's `log_dir`. Returns what undoes this."""

    def set_version(version: int | str | None) -> None:
        if version != logger._version:
            _close_files(logger)
            logger._version = version

    before = logger._version
    number = folder.name.removeprefix("version_")
    if folder.parent.resolve() != Path(logger.root_dir).expanduser().resolve():
        set_version(str(folder))  # joined to any other path, an absolute one stays as it is
    elif number.isdecimal() and folder.name == f"version_{int(number)}":
        set_version(int(number))
    else:
        set_version(folder.name)
    return lambda: set_version(before)


def _close_files(logger: TensorBoardLogger | CSVLogger) -> None:
    if logger._experiment is not None:  # or `finalize` would open them
        logger.finalize("success")
        logger._experiment = None


class _UnopenedWriter:
    """It stands in for TensorBoard's writer, which makes a file as it opens, until something is written."""

    def __init__(self, logger: TensorBoardLogger) -> None:
        self._logger = logger

    def flush(self) -> None:
        pass

    def close(self) -> None:
        pass

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):  # asked by `copy` and `pickle`
            raise AttributeError(name)
        if vars(self._logger)["_experiment"] is self:
            self._logger._experiment = None
        return getattr(self._logger.experiment, name)


def postpone_logging(trainer: L.Trainer) -> Callable[[], None]:
    """Keep the loggers from writing anything of their own accord as a `fit` starts. Returns what undoes this."""
    for logger in trainer.loggers:
        if isinstance(logger, TensorBoardLogger) and logger._experiment is None:
            vars(logger)["_experiment"] = _UnopenedWriter(logger)
    before = trainer.enable_autolog_hparams
    trainer.enable_autolog_hparams = False
    return lambda: setattr(trainer, "enable_autolog_hparams", before)


class _QuietWriter(ExperimentWriter):
    """It writes `hparams.yaml` as usual, and leaves `metrics.csv` to another logger."""

    other: Logger | None = None

    def _check_log_dir_exists(self) -> None:
        """This is where the file would be erased."""

    def log_metrics(self, metrics_dict: Mapping[str, float], step: int | None = None) -> None:
        if self.other is not None:
            self.other.log_metrics(dict(metrics_dict), step)


def silence_csv(logger: CSVLogger, later: Logger) -> Callable[[], None]:
    """Keep a CSVLogger off its `metrics.csv`. Once the returned function is called, its rows go to `later`."""
    _close_files(logger)
    writer = _QuietWriter(logger.log_dir)
    logger._experiment = writer
    return lambda: setattr(writer, "other", later)


def leave_signals_alone(trainer: L.Trainer) -> Callable[[], object]:
    """Keep Lightning from installing its handlers, which no hook follows at once. Returns what undoes this."""
    connector = vars(trainer._signal_connector)
    connector["register_signal_handlers"] = tuple
    return lambda: connector.pop("register_signal_handlers", None)
