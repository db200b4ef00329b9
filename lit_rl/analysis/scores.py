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
    amount: int
    unit: str  # steps, or offline updates


class SeedScores(NamedTuple):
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
        """`[seeds]`, the failed ones too."""
        return np.concatenate([self.scores, np.full(self.failed, failure_score)])


def read_scores(sources: Sequence[str], metric: str) -> list[SeedScores]:
    """A run's score is the last value that it logged. A setting with neither a score nor a failure is left out."""
    tables = [source for source in sources if is_score_file(Path(source).expanduser())]
    runs = find_runs([source for source in sources if source not in tables], metric, required=not tables)
    scored = [_from_runs(setting, metric) for setting in group_runs(runs)]
    from_runs = {(one.task, one.label) for one in scored}
    for one in _from_tables(tables):
        if (one.task, one.label) in from_runs:
            raise ConfigError(f"Both a table and some runs have {one.label} on {one.task}. Label the runs: NAME=DIR.")
        scored.append(one)
    scored = [one for one in scored if one.seeds]
    if not scored:
        raise ConfigError(f"There are no scores in {', '.join(sources)}.")
    return scored


def by_task(scored: Sequence[SeedScores]) -> dict[str, list[SeedScores]]:
    tasks = collections.defaultdict(list)
    for one in scored:
        tasks[one.task].append(one)
    return tasks


def with_failure_scores(scored: Sequence[SeedScores], *, minimize: bool) -> list[SeedScores]:
    """A failed seed counts as the worst value that any run of its task had, which is often an untrained agent's."""
    worst = {}
    for task, own in by_task(scored).items():
        values = np.concatenate([[*one.scores, *one.extremes] for one in own])
        worst[task] = (max if minimize else min)(values, default=math.nan)
    return [one._replace(failure_score=worst[one.task]) for one in scored]


def normalised(scored: Sequence[SeedScores], ranges: Ranges | None) -> dict[str, list[SeedScores]]:
    """For each label that has every task: its scores on each. By default a task's own lowest and highest count."""
    tasks = by_task(scored)
    by_label = collections.defaultdict(list)
    for task, own in tasks.items():
        if ranges is not None and task not in ranges:
            raise ConfigError(f"The reference scores lack the task {task}. They have {', '.join(ranges) or 'none'}.")
        low, high = _range_of(own) if ranges is None else ranges[task]
        for one in own:
            failure_score = np.nan_to_num((one.failure_score - low) / (high - low))  # 0 where every run has failed
            scaled = one._replace(scores=(one.scores - low) / (high - low), failure_score=failure_score)
            by_label[one.label].append(scaled)
    return {label: own for label, own in by_label.items() if len(own) == len(tasks)}


def _range_of(scored: Sequence[SeedScores]) -> tuple[float, float]:
    values = np.concatenate([one.scores_with(one.failure_score) for one in scored])
    return values.min(), values.max() if np.ptp(values) else values.min() + 1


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
    """What the scores were had after. A run that stopped because it was good enough could have had all it planned."""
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
    """A file counts once, however often it is named."""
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


Scored = SeedScores
