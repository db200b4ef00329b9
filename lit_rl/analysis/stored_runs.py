"""Finding runs, and reading what a comparison needs of each."""

import math
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lit_rl.analysis import endings
from lit_rl.analysis.history import History, read_history
from lit_rl.analysis.settings import FINGERPRINT, UNSAVED, read_stored_config
from lit_rl.analysis.tasks import TaskClues, clues_of
from lit_rl.errors import ConfigError, did_you_mean
from lit_rl.runs.layout import CHECKPOINTS, CONFIG, FORMAT_KEY, METRICS, RECORD
from lit_rl.runs.metrics_rows import curve_in, read_rows
from lit_rl.runs.record import Ending, read_record


class StoredRun(NamedTuple):
    """What a comparison reads from a run's directory."""

    path: Path
    label: str | None  # the user's
    history: History
    task: TaskClues
    data: str | None  # the fingerprint of its data set or demonstrations
    is_described: bool  # its config tells it from a run with other options or other code
    ending: Ending
    cause: str | None
    progress: float  # its steps, or offline its updates
    stopped_by_rule: bool
    columns: tuple[str, ...]  # all that it has logged
    values: np.ndarray  # [points], of the metric; all are finite
    positions: dict[str, np.ndarray]  # [points] for each axis

    @property
    def clock_column(self) -> str:
        return endings.clock_column(self.history.options)

    @property
    def planned(self) -> float:
        return endings.planned_length(self.history.options)

    @property
    def scored_at(self) -> float:
        """The step or update of its last score."""
        if not len(self.values):
            return 0
        return float(self.positions[self.clock_column][-1])


def find_runs(sources: Sequence[str | Path], metric: str, *, required: bool = True) -> list[StoredRun]:
    """Read the runs in `sources`. Each is a run, a folder with runs at any depth, or `LABEL=` before either.

    Other files and folders, as `runs/*` may name, are passed by. Unless it is `required`, there may be no run at all.
    """
    runs: dict[Path, StoredRun] = {}
    strays = []
    for source in sources:
        label, folder = _split_label(str(source))
        try:
            found = _runs_in(folder, is_named=True)
        except OSError as error:
            raise ConfigError(f"Cannot look for runs in {error.filename}: {error.strerror}.") from error
        if not found and (label is not None or not folder.exists()):
            raise _no_run(folder)
        if not found:
            strays.append(folder)
        for path in found:
            if path.resolve() not in runs:
                runs[path.resolve()] = _read_run(path, label, metric)
    if strays and required and not runs:
        raise _no_run(strays[0])
    if strays:
        warnings.warn(f"There is no run in {', '.join(map(str, strays))}.", stacklevel=1)
    _check_metric(list(runs.values()), metric, required=required)
    return list(runs.values())


def _split_label(source: str) -> tuple[str | None, Path]:
    """The label and the folder of `LABEL=DIR`. Either may hold an equals sign, so what exists decides."""
    if not os.path.exists(os.path.expanduser(source)):
        for sign in re.finditer("=(?=.)", source):
            folder = os.path.expanduser(source[sign.end() :])
            if os.path.exists(folder):
                return source[: sign.start()], Path(folder)
    return None, Path(source).expanduser()


def _no_run(folder: Path) -> ConfigError:
    return ConfigError(f"{folder} is not a run directory, and holds none: there is no {METRICS} of a run.")


def _check_metric(runs: Sequence[StoredRun], metric: str, *, required: bool) -> None:
    """Refuse a metric that no run has logged, unless that is because they failed before their first score."""
    if not runs or any(len(run.values) for run in runs):
        return
    columns = {column for run in runs for column in run.columns}
    has_failures = any(run.ending is Ending.FAILED for run in runs)
    has_finished = any(run.ending is Ending.FINISHED for run in runs)
    if has_finished or (required and not has_failures):
        raise ConfigError(f"No run has logged {metric}.{did_you_mean(metric, columns)}")


def _runs_in(folder: Path, *, is_named: bool = False) -> list[Path]:
    """The run directories at or below a folder. Unless the user named it, a `metrics.csv` alone is no run.

    A run may have no metrics, if it ended before its first row.
    """
    if not folder.is_dir():
        return []
    if (folder / RECORD).is_file() and FORMAT_KEY.encode() in _start_of(folder / RECORD):
        return [folder]
    is_ours = FORMAT_KEY.encode() in _start_of(folder / CONFIG)
    if (folder / METRICS).is_file():
        has_more = (folder / CONFIG).exists() or (folder / CHECKPOINTS).exists()
        if is_ours or ((is_named or has_more) and b"env_steps" in _start_of(folder / METRICS)):
            return [folder]
    below = []
    if is_named or not folder.is_symlink():  # a link may lead round in a circle
        below = [run for child in sorted(folder.iterdir()) for run in _runs_in(child)]
    if is_ours and not below:
        return [folder]
    return below


def _start_of(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(4096)


def _read_run(path: Path, label: str | None, metric: str) -> StoredRun:
    config = {}
    if (path / CONFIG).is_file():
        config = read_stored_config(path)
    record = read_record(path)
    history = read_history(path, config, record)
    rows = _rows_of_training(read_rows(path / METRICS))
    ending, cause = endings.ending_of(path.absolute(), record, history.options, rows)
    positions = {}
    for column in ("env_steps", "updates", "wall_time"):
        positions[column], values = curve_in(rows, column, metric, path / METRICS)
    if len(values) and not math.isfinite(values[-1]) and ending is not Ending.FAILED:
        ending = Ending.FAILED
        cause = f"Its last {metric} is {values[-1]}."
    is_finite = np.isfinite(values)
    return StoredRun(
        path=path,
        label=label,
        history=history,
        task=clues_of(config, record, metric),
        data=None if record is None else record.data,
        is_described=bool(config) and not _has_unknown_code(config),
        ending=ending,
        cause=cause,
        progress=endings.progress(path, rows, history.options),
        stopped_by_rule=ending is Ending.FINISHED and endings.has_stopped_by_rule(path, history.options, rows),
        columns=tuple(rows[0]) if rows else (),
        values=values[is_finite],
        positions={column: x[is_finite] for column, x in positions.items()},
    )


def _rows_of_training(rows: endings.Rows) -> endings.Rows:
    """The rows without those that a CSVLogger adds afterwards, as for `trainer.validate` of another checkpoint."""
    timed = [index for index, row in enumerate(rows) if row.get("wall_time")]
    if not timed:
        return rows
    return rows[: timed[-1] + 1]


def _has_unknown_code(value: object) -> bool:
    """Whether a config knows some function or object by its name alone."""
    if isinstance(value, Mapping):
        if UNSAVED in value:
            return FINGERPRINT not in value
        return any(map(_has_unknown_code, value.values()))
    return isinstance(value, list) and any(map(_has_unknown_code, value))
