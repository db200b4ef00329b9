"""One score for each seed of each setting, from runs or from a table."""

import csv
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lit_rl.core.errors import ConfigError
from lit_rl.results.settings import SHORT_RUN, Run, Setting, find_runs, group_runs
from lit_rl.runs.layout import SCORE

COLUMNS = ("task", "label", "score")
MAX_TABLE_BYTES = 10_000_000

Ranges = Mapping[str, Sequence[float]]
"""For each task, the scores that count as 0 and as 1."""


class Scored(NamedTuple):
    task: str
    label: str
    scores: np.ndarray  # [seeds]


def read_scores(sources: Sequence[str], metric: str) -> list[Scored]:
    """A run's score is the last value that it logged."""
    tables = [source for source in sources if Path(source).is_file()]
    found: dict[tuple[str, str], list[float]] = {}
    settings = group_runs(find_runs([source for source in sources if source not in tables]))
    online = {setting[:2] for setting in settings if not setting.runs[0].is_offline}
    for setting in settings:
        label = setting.label + ", offline" * (setting.runs[0].is_offline and setting[:2] in online)
        found[setting.task, label] = _last_scores(setting, metric)
    from_runs = set(found)
    for task, label, score in (row for table in dict.fromkeys(tables) for row in _read_table(Path(table))):
        if (task, label) in from_runs:
            raise ConfigError(f"Both a table and some runs have {label} on {task}. Label the runs: NAME=DIR.")
        found.setdefault((task, label), []).append(score)
    if not (scored := [Scored(task, label, np.array(scores)) for (task, label), scores in found.items() if scores]):
        raise ConfigError(f"There are no scores in {', '.join(sources)}.")
    return scored


def normalised(scored: Sequence[Scored], ranges: Ranges | None) -> dict[str, list[np.ndarray]]:
    """For each label that has every task: its scores on each. By default a task's own lowest and highest count."""
    tasks = list(dict.fromkeys(one.task for one in scored))
    if ranges is None:
        pooled = {task: np.concatenate([one.scores for one in scored if one.task == task]) for task in tasks}
        ranges = {task: (own.min(), own.max() if np.ptp(own) else own.min() + 1) for task, own in pooled.items()}
    if missing := [task for task in tasks if task not in ranges]:
        raise ConfigError(f"The reference scores lack the task {missing[0]}. They have {', '.join(ranges) or 'none'}.")
    by_label: dict[str, dict[str, np.ndarray]] = {}
    for task, label, scores in scored:
        low, high = ranges[task]
        by_label.setdefault(label, {})[task] = (scores - low) / (high - low)
    return {label: [own[task] for task in tasks] for label, own in by_label.items() if len(own) == len(tasks)}


def _last_scores(setting: Setting, metric: str) -> list[float]:
    curves = setting.curves("updates" if setting.runs[0].is_offline else "env_steps", metric)
    longest, scores = max(x[-1] for x, _ in curves.values()), []
    for run in (run for run in setting.runs if run.path in curves):
        end, score = (float(values[-1]) for values in curves[run.path])
        planned = max(float(run.options.get(key, 0)) for key in ("data.total_steps", "data.total_updates"))
        if not math.isfinite(score):
            raise ConfigError(f"The last {metric} of {run.path} is {score}.")
        is_over = _has_reached_its_return(run)
        if (
            end < SHORT_RUN * longest
            and not is_over
            and "EarlyStopping" not in run.options.get("trainer.callbacks", "")
        ):
            warnings.warn(f"{run.path} has only got to {end:,.0f} of {longest:,.0f}, so it is left out.", stacklevel=1)
            continue
        if end < SHORT_RUN * planned and not is_over:
            warnings.warn(f"{run.path} is scored at {end:,.0f} of its {planned:,.0f}.", stacklevel=1)
        scores.append(score)
    seeds = [run.seed for run in setting.runs if run.seed is not None]
    if len(set(seeds)) < len(seeds):
        warnings.warn(
            f"Runs of {setting.label} on {setting.task} share a seed, so they are not independent.", stacklevel=1
        )
    return scores


def _has_reached_its_return(run: Run) -> bool:
    enough = run.options.get("evaluation.stop_at_return")
    try:
        return enough is not None and run.curve("env_steps", SCORE)[1][-1] >= float(enough)
    except ConfigError:  # it has not been evaluated yet
        return False


def _read_table(path: Path) -> Iterator[tuple[str, str, float]]:
    form = f"A table of scores is a UTF-8 CSV file with commas, and the columns {', '.join(COLUMNS)}."
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise ConfigError(f"{path} is larger than {MAX_TABLE_BYTES:,} bytes, the limit for a table of scores.")
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = csv.DictReader(file, skipinitialspace=True)
            if any((rows.fieldnames or []).count(name) != 1 for name in COLUMNS):
                raise ConfigError(f"{path} is no run directory. {form}")
            for row in (row for row in rows if any(row.values())):
                yield _read_row(row, f"{path}, line {rows.line_num}")
    except (UnicodeError, csv.Error) as error:
        raise ConfigError(f"Cannot read {path}: {error}. {form}") from error


def _read_row(row: Mapping[str | None, str | None], place: str) -> tuple[str, str, float]:
    if None in row or None in row.values():
        raise ConfigError(f"{place} has more or fewer cells than the first. Write scores with a decimal point.")
    try:
        score = float(str(row["score"]))
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise ConfigError(f"{place}: the score {row['score']!r} is no number.")
    task, label = str(row["task"]).strip(" "), str(row["label"]).strip(" ")
    if not (task and label):
        raise ConfigError(f"{place} has no task or no label. Repeat both in every row.")
    return task, label, score
