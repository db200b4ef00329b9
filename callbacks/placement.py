"""Where a run from Python is kept.

A `MetricsFile` or a `RunCheckpoint` names the place. Otherwise it is the folder that Lightning would log to, such as
`lightning_logs/version_0`: a new one for a new run, and the old one for a run that is resumed.
"""

import contextlib
import itertools
import os
import re
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

import lightning as L
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lit_rl.callbacks.checkpoint import DefaultCheckpoint, RunCheckpoint
from lit_rl.callbacks.description import PythonConfig
from lit_rl.callbacks.run_directory import RunDirectory

from lit_rl.backend import lightning_internals as internals
from lit_rl.backend.distributed import gather
from lit_rl.data.base import run_data
from lit_rl.errors import ConfigError, LitRLError
from lit_rl.runs.directory import (
    InUseError,
    hold,
    holds_run,
    is_last_checkpoint,
    is_requeued_job,
    is_written_by_command,
    sweep_trial,
)
from lit_rl.runs.layout import CHECKPOINTS, CONFIG, LAST_CHECKPOINT, RECORD
from lit_rl.runs.locations import is_local
from lit_rl.runs.metrics_file import MetricsFile
from lit_rl.runs.options.recipes import to_plain
from lit_rl.types.protocols import as_agent

STOCK_FOLDER = "lightning_logs"

_USED_BY_THIS_JOB: set[Path] = set()  # so that equal fits in one requeued job each find their own run


def place_run(trainer: L.Trainer, directory: RunDirectory, saver: RunCheckpoint | None) -> None:
    """Choose the run's directory and hold it, before any logger opens a file. `saver` is None without checkpoints."""
    if not trainer.is_global_zero:
        return
    try:
        _place(trainer, directory, saver)
    except LitRLError as error:
        if trainer.world_size == 1:
            raise
        directory.refusal = error


def join_run(trainer: L.Trainer, directory: RunDirectory) -> None:
    """On every rank: write the metrics into the directory, and go on from there if the job has been started again."""
    if directory.path is None or directory.is_from_command:
        return
    if not any(isinstance(logger, MetricsFile) for logger in trainer.loggers):
        _add_metrics_file(trainer, directory, directory.path)
    for saver in internals.callbacks_of(trainer, RunCheckpoint):
        if gather(is_requeued_job(directory.path) and saver.last_path.is_file())[0]:
            directory.undo.callback(internals.resume_from(trainer, saver.last_path))


def find_last_checkpoint(trainer: L.Trainer) -> Path | None:
    """What `ckpt_path="last"` means: the last.ckpt in the Trainer's directory, or the newest of its numbered ones.

    None leaves it to Lightning, which asks a ModelCheckpoint or starts anew.
    """
    for stock in internals.callbacks_of(trainer, ModelCheckpoint):
        if stock.save_last and stock.dirpath is not None:
            return None
    found = [path for path in _possible_last_checkpoints(trainer) if path.is_file()]
    return max(found, key=os.path.getmtime, default=None)


def _possible_last_checkpoints(trainer: L.Trainer) -> list[Path]:
    savers = internals.callbacks_of(trainer, RunCheckpoint)
    if savers and savers[0].dirpath is not None:
        return [savers[0].last_path]
    for logger in trainer.loggers:
        if isinstance(logger, MetricsFile):
            return [logger.path.parent / LAST_CHECKPOINT]
    if savers:
        return [Path(trainer.default_root_dir) / LAST_CHECKPOINT]
    versioned = _versioned_logger(trainer)
    if versioned is not None and _has_chosen_version(versioned, trainer):
        return [Path(versioned.log_dir) / LAST_CHECKPOINT]
    if _job() is not None:  # the folders are those of other jobs too, and a requeued one finds its own anyway
        return []
    return [folder / LAST_CHECKPOINT for folder in _root_of_versions(trainer).glob("version_*")]


def _place(trainer: L.Trainer, directory: RunDirectory, saver: RunCheckpoint | None) -> None:
    if directory.is_from_command:  # which holds it already
        return
    source = internals.requested_checkpoint()
    path = _given_directory(trainer, saver)
    if path is not None:
        _protect_metrics(trainer, directory, path)
        directory.undo.enter_context(hold(path))
    elif saver is not None:
        path = _hold_version(trainer, directory, source)
        print(f"Run: {os.path.relpath(path) if path.is_relative_to(Path.cwd()) else path}", file=sys.stderr)
    else:
        return
    if saver is not None and saver.dirpath is None:
        saver.dirpath = str(path / CHECKPOINTS)
    resumes = is_last_checkpoint(source, path) or is_requeued_job(path)
    directory.use(path, resumes=resumes)
    if resumes:  # which may yet be refused, or find the run finished
        directory.undo.callback(internals.postpone_logging(trainer))
    options: dict[str, object] | None = None
    if saver is not None:
        options = {"every_minutes": saver.every_minutes, "monitor": saver.monitor, "mode": saver.mode}
    directory.config = PythonConfig(trainer, checkpoint=options)


def _given_directory(trainer: L.Trainer, saver: RunCheckpoint | None) -> Path | None:
    for logger in trainer.loggers:
        if isinstance(logger, MetricsFile):
            return logger.path.parent
    if saver is None or (saver.dirpath is None and isinstance(saver, DefaultCheckpoint)):
        return None
    if saver.dirpath is None:
        saver.dirpath = str(Path(trainer.default_root_dir) / CHECKPOINTS)
    folder = Path(saver.dirpath).absolute()
    if folder.name == CHECKPOINTS and folder.parent.resolve() != Path.cwd():  # there the user has other files
        return folder.parent
    return folder


def _hold_version(trainer: L.Trainer, directory: RunDirectory, source: str | None) -> Path:
    """Take one of Lightning's numbered folders, and have its logger write there too."""
    logger = _versioned_logger(trainer)
    if logger is not None and _has_chosen_version(logger, trainer):
        chosen = Path(logger.log_dir).absolute()
        _protect_metrics(trainer, directory, chosen)
        directory.undo.enter_context(hold(chosen))
        return chosen
    root = _root_of_versions(trainer)
    path = _resumed_directory(source, root)
    if path is None:
        path = _hold_first_free(_candidates(trainer, root, source), directory.undo)
    else:
        directory.undo.enter_context(hold(path))
    if logger is not None:
        point_back = internals.point_logger(logger, path)
        directory.undo.callback(lambda: directory.has_begun or point_back())
    _protect_metrics(trainer, directory, path)
    return path


def _versioned_logger(trainer: L.Trainer) -> TensorBoardLogger | CSVLogger | None:
    """The logger whose folder is `trainer.log_dir`, if it has one for each run."""
    logger = trainer.logger
    if isinstance(logger, TensorBoardLogger | CSVLogger) and is_local(logger.save_dir):
        return logger
    return None


def _root_of_versions(trainer: L.Trainer) -> Path:
    logger = _versioned_logger(trainer)
    if logger is None:
        return Path(trainer.default_root_dir, STOCK_FOLDER).expanduser().absolute()
    return Path(logger.root_dir).expanduser().absolute()


def _job() -> str | int | None:
    """The W&B sweep's trial or the SLURM job that this process is, if any."""
    return sweep_trial() or SLURMEnvironment.job_id()


def _has_chosen_version(logger: TensorBoardLogger | CSVLogger, trainer: L.Trainer) -> bool:
    version = internals.version_of(logger)
    is_stock = logger.name == STOCK_FOLDER and Path(logger.save_dir) == Path(trainer.default_root_dir)
    return isinstance(version, str) or (version is not None and not is_stock)


def _resumed_directory(source: str | None, root: Path) -> Path | None:
    """The run whose last checkpoint `source` is, unless the Trainer names another place for its runs."""
    if source is None or not is_local(source):
        return None
    home = Path(os.path.abspath(os.path.expanduser(source)))
    if not home.is_dir():
        home = home.parent.parent
    if not is_last_checkpoint(source, home) or not (home / LAST_CHECKPOINT).is_file():
        return None
    if not (home / RECORD).is_file() and not (home / CONFIG).is_file():
        return None
    if is_written_by_command(home):  # its config would not describe what Python goes on with
        return None
    if any(path.is_symlink() for path in home.rglob("*")):  # they could lead what is written anywhere
        return None
    if root.resolve() in (home.resolve().parent, Path.cwd() / STOCK_FOLDER):
        return home
    return None


def _candidates(trainer: L.Trainer, root: Path, source: str | None) -> Iterator[Path]:
    """Under SLURM or a W&B sweep they are named after the job and the fit, so that a requeued job finds its own."""
    job = _job()
    if job is not None:
        agent = as_agent(trainer.lightning_module, trainer)
        arguments = to_plain([agent.arguments, run_data(trainer).arguments])
        fit = (sys.argv, type(agent).__name__, arguments, source, os.environ.get("PL_GLOBAL_SEED"))
        name = f"version_{job}-{zlib.crc32(repr(fit).encode()):08x}"
        return (root / f"{name}-{number}" for number in itertools.count(1))
    logger = _versioned_logger(trainer)
    if logger is not None and isinstance(logger.version, int):
        first = logger.version
    else:
        taken = [re.fullmatch(r"version_(\d+)", path.name) for path in root.glob("version_*")]
        first = max((int(match[1]) + 1 for match in taken if match), default=0)
    return (root / f"version_{number}" for number in itertools.count(first))


def _hold_first_free(candidates: Iterator[Path], held: contextlib.ExitStack) -> Path:
    """Another script in the same folder may be choosing too. A requeued job gets its old run."""
    is_job = _job() is not None
    for path in candidates:
        if path in _USED_BY_THIS_JOB:
            continue
        with contextlib.ExitStack() as attempt, contextlib.suppress(InUseError):
            attempt.enter_context(hold(path))
            may_hold_run = is_job and is_requeued_job(path)
            if may_hold_run or not holds_run(path):
                held.enter_context(attempt.pop_all())
                if is_job:
                    _USED_BY_THIS_JOB.add(path)
                return path
    raise ConfigError("There is no free folder for the run.")


def _csv_loggers_in(trainer: L.Trainer, path: Path) -> list[CSVLogger]:
    loggers = [logger for logger in trainer.loggers if isinstance(logger, CSVLogger)]
    return [logger for logger in loggers if Path(logger.log_dir).resolve() == path.resolve()]


def _protect_metrics(trainer: L.Trainer, directory: RunDirectory, path: Path) -> None:
    """A CSVLogger would erase the run's `metrics.csv` as it opens, so during the run ours writes that for it."""
    for logger in _csv_loggers_in(trainer, path):
        directory.undo.callback(internals.silence_csv(logger, later=MetricsFile(path, with_step=True)))


def _add_metrics_file(trainer: L.Trainer, directory: RunDirectory, path: Path) -> None:
    stands_in = gather(bool(_csv_loggers_in(trainer, path)))[0]
    given = trainer.loggers
    added = MetricsFile(path, with_step=stands_in)
    if given:
        added.shown_version = str(given[0].version)
    trainer.loggers = [*given, added]

    def take_out() -> None:
        if stands_in or not directory.has_begun:
            trainer.loggers = given

    directory.undo.callback(take_out)
