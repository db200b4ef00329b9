"""Settings side by side, on each task and over all."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lit_rl.analysis import differences, statistics
from lit_rl.analysis.grouping import SHORT_RUN
from lit_rl.analysis.scores import Budget, Ranges, SeedScores, by_task, normalised, with_failure_scores
from lit_rl.analysis.statistics import MIN_RUNS_FOR_MEAN, MIN_SEEDS, Estimate
from lit_rl.errors import ConfigError

ALL_TASKS = "all tasks, normalised"
MIN_RUNS = 5  # for a verdict
MIN_SEEDS_A_TASK = 3

BETTER = "better"
WORSE = "worse"
BETTER_WITH_MORE = "better, on a larger budget"
WORSE_WITH_LESS = "worse, on a smaller budget"
UNCLEAR = "no clear difference"
TOO_FEW = "too few seeds to tell"
UNFINISHED = "depends on unfinished runs"


class Duel(NamedTuple):
    """The chance that a run of one setting beats a run of another, and what that shows."""

    probability: Estimate
    verdict: str


class SettingSummary(NamedTuple):
    """One setting's statistics, on one task or over all of them."""

    task: str
    label: str
    parts: Sequence[SeedScores]  # one for each task that it covers
    mean: Estimate | None  # these three are None if every run has failed
    median: Estimate | None
    iqm: Estimate | None
    beats: dict[str, Duel]  # by the label of each other setting

    @property
    def seeds(self) -> int:
        """The number of seeds, the failed ones too. Over several tasks, the fewest of any."""
        return min(part.seeds for part in self.parts)

    @property
    def failed(self) -> int:
        return sum(part.failed for part in self.parts)

    @property
    def unfinished(self) -> int:
        return sum(part.unfinished for part in self.parts)

    @property
    def budget(self) -> Budget | None:
        """The length of its runs. Over several tasks there is one only if all have the same."""
        budgets = {part.budget for part in self.parts}
        return budgets.pop() if len(budgets) == 1 else None

    @property
    def has_enough_seeds(self) -> bool:
        return self.seeds >= MIN_SEEDS_A_TASK and sum(part.seeds for part in self.parts) >= MIN_RUNS


class Comparison(NamedTuple):
    summaries: list[SettingSummary]  # within a task, the best first
    notes: list[str]


def compare(scored: Sequence[SeedScores], ranges: Ranges | None = None, *, minimize: bool = False) -> Comparison:
    """Rank the settings on each task, and over all tasks once their scores are normalised to `ranges`."""
    rising = [task for task, (zero, one) in (ranges or {}).items() if zero < one]
    if minimize and rising:
        raise ConfigError(
            f"With --minimize, the reference for {rising[0]} needs its worse score, the higher one, first."
        )
    scored = with_failure_scores(scored, minimize=minimize)
    summaries = []
    notes = []
    tasks = by_task(scored)
    for task, settings in tasks.items():
        summaries += _ranked(task, {setting.label: [setting] for setting in settings}, minimize=minimize)
        notes += _notes_on_runs(task, settings)
    if len(tasks) > 1 or ranges is not None:
        everywhere = normalised(scored, ranges)
        summaries += _ranked(ALL_TASKS, everywhere, minimize=minimize and ranges is None)
        if everywhere and ranges is None:
            notes.append(
                "On each task, the lowest run here counts as 0 and the highest as 1. --reference fixes a scale."
            )
        partial = dict.fromkeys(setting.label for setting in scored if setting.label not in everywhere)
        if partial:
            notes.append(f"Not on every task, and so not in the aggregate: {'; '.join(partial)}.")
    if any(summary.seeds < MIN_SEEDS for summary in summaries):
        notes.append(f"Some settings have too few seeds: an interval needs {MIN_SEEDS} on each task.")
    elif any(summary.seeds < MIN_RUNS_FOR_MEAN for summary in summaries):
        notes.append(f"The interval of a mean needs {MIN_RUNS_FOR_MEAN} runs.")
    return Comparison(summaries, notes)


def _notes_on_runs(task: str, settings: Sequence[SeedScores]) -> list[str]:
    """What a reader must know of one task's failures and budgets."""
    notes = []
    failing = [setting for setting in settings if setting.failed]
    for setting in failing:
        count = f"{setting.failed} of {setting.seeds} seeds of {setting.label} on {task} failed."
        notes.append(" ".join([count, *setting.causes[:1]]))
    failure_score = settings[0].failure_score
    if failing and math.isfinite(failure_score):
        notes.append(f"On {task}, a failed seed loses to every score, and counts as {failure_score:.4g} in averages.")
    budgets = sorted(setting.budget for setting in settings if setting.budget is not None)
    if budgets and budgets[0].amount < SHORT_RUN * budgets[-1].amount:
        notes.append(f"The budgets on {task} are unequal: from {budgets[0].amount:,} to {budgets[-1]}.")
    return notes


def _ranked(task: str, settings: Mapping[str, Sequence[SeedScores]], *, minimize: bool) -> list[SettingSummary]:
    """The summary of each setting, the best first."""
    sign = -1 if minimize else 1
    summaries = [_summary(task, label, parts) for label, parts in settings.items()]
    summaries.sort(key=lambda summary: _sort_key(summary, sign))
    if len(summaries) > 1:
        _add_duels(summaries, sign)
    return summaries


def _summary(task: str, label: str, parts: Sequence[SeedScores]) -> SettingSummary:
    if not any(len(part.scores) for part in parts):
        return SettingSummary(task, label, parts, mean=None, median=None, iqm=None, beats={})
    sample = [part.scores_with(part.failure_score) for part in parts]
    return SettingSummary(
        task,
        label,
        parts,
        mean=statistics.estimate(statistics.mean, sample),
        median=statistics.estimate(statistics.median, sample),
        iqm=statistics.estimate(statistics.interquartile_mean, sample),
        beats={},
    )


def _sort_key(summary: SettingSummary, sign: int) -> tuple[float, float, float]:
    """Orders settings by their IQM. Once failures reach into the middle half of the runs, they decide instead."""
    failed_share = float(np.mean([part.failed / part.seeds for part in summary.parts]))
    iqm = 0 if summary.iqm is None else summary.iqm.value
    if failed_share > 0.25:
        return failed_share, -sign * iqm, failed_share
    return 0, -sign * iqm, failed_share


def _add_duels(summaries: Sequence[SettingSummary], sign: int) -> None:
    """Fill in each summary's `beats`. With a `sign` of −1, lower scores win."""
    samples = [[sign * part.scores_with(-sign * math.inf) for part in summary.parts] for summary in summaries]
    chance = differences.chances(samples)  # [tasks, settings, settings]
    verdicts = _verdicts(summaries, samples, chance).tolist()
    mean_chance = chance.mean(0).tolist()
    seeds = [summary.seeds for summary in summaries]
    trials = (np.minimum.outer(seeds, seeds) * len(chance)).tolist()
    for ours, theirs in itertools.permutations(range(len(summaries)), 2):
        duel = _duel(mean_chance[ours][theirs], trials[ours][theirs], verdicts[ours][theirs])
        summaries[ours].beats[summaries[theirs].label] = duel


def _verdicts(
    summaries: Sequence[SettingSummary], samples: Sequence[statistics.Sample], chance: np.ndarray
) -> np.ndarray:
    """`[settings, settings]`: what the row's setting is, beside the column's."""
    tasks = list(zip(*(summary.parts for summary in summaries), strict=True))  # [tasks][settings]
    seeds = np.array([[part.seeds for part in task] for task in tasks])
    started = seeds + np.array([[part.unfinished for part in task] for task in tasks])
    budgets = np.array([[part.budget.amount if part.budget else math.nan for part in task] for task in tasks])

    has_enough = np.array([summary.has_enough_seeds for summary in summaries])
    are_judged = np.outer(has_enough, has_enough)
    wins = differences.outranks(chance, seeds) & are_judged
    if wins.any():
        wins[are_judged] &= differences.stands_out(list(itertools.compress(samples, has_enough))).ravel()

    # Runs that were killed may be those that went wrong, so a win must stand however the unfinished ones end.
    known = seeds / started
    is_safe = differences.outranks(chance * known[:, :, None] * known[:, None, :], started)
    had_more = (SHORT_RUN * budgets[:, :, None] > budgets[:, None, :]).any(0)

    verdicts = np.full(wins.shape, TOO_FEW, dtype=object)
    verdicts[are_judged] = UNCLEAR
    for pairs, winner, loser in (
        (wins, BETTER, WORSE),
        (wins & had_more, BETTER_WITH_MORE, WORSE_WITH_LESS),
        (wins & ~is_safe, UNFINISHED, UNFINISHED),
    ):
        verdicts[pairs] = winner
        verdicts[pairs.T] = loser
    return verdicts


@functools.lru_cache(maxsize=4096)  # the pairs of many settings have few outcomes among them
def _duel(chance: float, trials: int, verdict: str) -> Duel:
    if verdict == TOO_FEW:
        return Duel(Estimate(chance, None), verdict)
    low, high = map(float, statistics.share_bounds(np.array(chance), trials))
    # The verdict's test is the sharper one at a half, and has ruled out the other side.
    if verdict in (BETTER, BETTER_WITH_MORE):
        low = max(low, 0.5)
    if verdict in (WORSE, WORSE_WITH_LESS):
        high = min(high, 0.5)
    return Duel(Estimate(chance, (low, high)), verdict)
