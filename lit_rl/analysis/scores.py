"""One score for each seed of each setting, from runs or from a table."""

import collections
import math
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lit_rl.analysis.grouping import SHORT_RUN, Setting, group_runs
from lit_rl.analysis.score_files import is_score_file, read_score_file
from lit_rl.analysis.stored_runs import find_runs
from lit_rl.errors import ConfigError
from lit_rl.runs.record import Ending

Ranges = Mapping[str, Sequence[float]]
"""For each task, the scores that count as 0 and as 1."""


class Budget(NamedTuple):
    """How long a setting's runs trained."""

    amount: int
    unit: str  # steps, or offline updates

    def __str__(self) -> str:
        return f"{self.amount:,} {self.unit}"


class SeedScores(NamedTuple):
    """The scores of one setting's seeds on one task."""

    task: str
    label: str
    scores: np.ndarray  # [seeds], of those that have one
    failed: int = 0  # further seeds
    unfinished: int = 0  # further seeds again, which may yet get a score
    budget: Budget | None = None
    causes: tuple[str, ...] = ()  # of the failures, where they are known
    extremes: tuple[float, ...] = ()  # the lowest and the highest value that its runs had at any time
    failure_score: float = math.nan  # what a failed seed counts as; see `with_failure_scores`

    @property
    def seeds(self) -> int:
        return len(self.scores) + self.failed

    def scores_with(self, failure_score: float) -> np.ndarray:
        """The scores `[seeds]`, with `failure_score` for each seed that failed."""
        return np.concatenate([self.scores, np.full(self.failed, failure_score)])


def read_scores(sources: Sequence[str], metric: str) -> list[SeedScores]:
    """The scores in some runs and tables. A run's score is the last value that it logged.

    A setting with neither a score nor a failure is left out.
    """
    tables = [source for source in sources if is_score_file(Path(source).expanduser())]
    runs = find_runs([source for source in sources if source not in tables], metric, required=not tables)
    scored = [_from_runs(setting, metric) for setting in group_runs(runs)]
    from_runs = {(setting.task, setting.label) for setting in scored}
    for setting in _from_tables(tables):
        if (setting.task, setting.label) in from_runs:
            raise ConfigError(
                f"Both a table and some runs have {setting.label} on {setting.task}. Label the runs: NAME=DIR."
            )
        scored.append(setting)
    scored = [setting for setting in scored if setting.seeds]
    if not scored:
        raise ConfigError(f"There are no scores in {', '.join(sources)}.")
    return scored


def by_task(scored: Sequence[SeedScores]) -> dict[str, list[SeedScores]]:
    tasks = collections.defaultdict(list)
    for setting in scored:
        tasks[setting.task].append(setting)
    return tasks


def with_failure_scores(scored: Sequence[SeedScores], *, minimize: bool) -> list[SeedScores]:
    """Set what a failed seed counts as: the worst value that any run of its task had, often an untrained agent's."""
    worst_of = max if minimize else min
    worst = {}
    for task, settings in by_task(scored).items():
        values = np.concatenate([[*setting.scores, *setting.extremes] for setting in settings])
        worst[task] = worst_of(values, default=math.nan)
    return [setting._replace(failure_score=worst[setting.task]) for setting in scored]


def normalised(scored: Sequence[SeedScores], ranges: Ranges | None) -> dict[str, list[SeedScores]]:
    """For each label that has every task, its scores on each, scaled to `ranges` or to the task's own extremes."""
    tasks = by_task(scored)
    by_label = collections.defaultdict(list)
    for task, settings in tasks.items():
        if ranges is None:
            low, high = _range_of(settings)
        elif task in ranges:
            low, high = ranges[task]
        else:
            raise ConfigError(f"The reference scores lack the task {task}. They have {', '.join(ranges) or 'none'}.")
        for setting in settings:
            scores = (setting.scores - low) / (high - low)
            failure_score = np.nan_to_num((setting.failure_score - low) / (high - low))  # 0 where every run has failed
            by_label[setting.label].append(setting._replace(scores=scores, failure_score=failure_score))
    return {label: parts for label, parts in by_label.items() if len(parts) == len(tasks)}


def _range_of(settings: Sequence[SeedScores]) -> tuple[float, float]:
    values = np.concatenate([setting.scores_with(setting.failure_score) for setting in settings])
    if np.ptp(values) == 0:
        return values.min(), values.min() + 1
    return values.min(), values.max()


def _from_runs(setting: Setting, metric: str) -> SeedScores:
    _warn_of_unfinished(setting, metric)
    logged = np.concatenate([run.values for run in setting.runs])
    return SeedScores(
        task=setting.task,
        label=setting.label,
        scores=np.array([run.values[-1] for run in setting.scored]),
        failed=len(setting.failed),
        unfinished=len(setting.unfinished),
        budget=_budget(setting),
        causes=tuple(f"{run.path}: {run.cause or 'no cause is known'}" for run in setting.failed),
        extremes=(logged.min(), logged.max()) if len(logged) else (),
    )


def _budget(setting: Setting) -> Budget | None:
    """How long the scored runs trained. One that stopped because it was good enough had all that it planned."""
    amounts = [run.scored_at for run in setting.scored]
    amounts += [run.planned for run in setting.scored if run.stopped_by_rule]
    amount = max(amounts, default=setting.runs[0].planned)
    if not amount:
        return None
    return Budget(int(amount), "updates" if setting.runs[0].clock_column == "updates" else "steps")


def _warn_of_unfinished(setting: Setting, metric: str) -> None:
    furthest = max((run.scored_at for run in setting.scored), default=0)
    for run in setting.unfinished:
        if len(run.values):
            reason = f"has only got to {run.scored_at:,.0f} of {max(furthest, run.planned):,.0f}"
        else:
            reason = f"has logged no {metric}"
        warnings.warn(f"{run.path} {reason}, so it has no score yet.", stacklevel=1)
    for run in setting.scored:
        if run.ending is not Ending.FINISHED and run.scored_at < SHORT_RUN * run.planned:
            warnings.warn(f"{run.path} is scored at {run.scored_at:,.0f} of its {run.planned:,.0f}.", stacklevel=1)


def _from_tables(sources: Sequence[str]) -> list[SeedScores]:
    """The scores in some tables. A file counts once, however often it is named."""
    paths = {Path(source).expanduser().resolve(): Path(source).expanduser() for source in sources}
    found = collections.defaultdict(list)
    for path in paths.values():
        for task, label, score in read_score_file(path):
            found[task, label].append(score)
    scored = []
    for (task, label), outcomes in found.items():
        scores = [score for score in outcomes if score is not None]
        scored.append(SeedScores(task, label, np.array(scores), failed=len(outcomes) - len(scores)))
    return scored
