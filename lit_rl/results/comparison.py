"""Settings side by side, on each task and over all."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lit_rl.core.errors import ConfigError
from lit_rl.results import statistics
from lit_rl.results.scores import Ranges, Scored, normalised
from lit_rl.results.statistics import Estimate, Sample

ALL_TASKS = "all tasks, normalised"
# With fewer, bootstrap intervals are much too narrow.
MIN_RUNS, MIN_SEEDS_A_TASK = 5, 3
BETTER, WORSE, UNCLEAR, TOO_FEW = "better", "worse", "no clear difference", "too few seeds to tell"


class Duel(NamedTuple):
    probability: Estimate
    verdict: str


class Summary(NamedTuple):
    task: str
    label: str
    scores: Sample
    mean: Estimate
    median: Estimate
    iqm: Estimate
    beats: dict[str, Duel]  # by the label of each other setting

    @property
    def seeds(self) -> int:
        """Over several tasks, the fewest of any."""
        return min(map(len, self.scores))

    @property
    def has_enough_seeds(self) -> bool:
        return _is_enough(self.scores)


class Comparison(NamedTuple):
    summaries: list[Summary]  # within a task, the best IQM first
    notes: list[str]


def compare(scored: Sequence[Scored], ranges: Ranges | None = None, *, minimize: bool = False) -> Comparison:
    tasks, summaries, notes = list(dict.fromkeys(one.task for one in scored)), [], []
    for task in tasks:
        summaries += _summaries(
            task, {one.label: [one.scores] for one in scored if one.task == task}, minimize=minimize
        )
    if minimize and (rising := [task for task, (zero, one) in (ranges or {}).items() if zero < one]):
        raise ConfigError(
            f"With --minimize, the reference for {rising[0]} needs its worse score, the higher one, first."
        )
    if len(tasks) > 1 or ranges is not None:
        everywhere = normalised(scored, ranges)
        summaries += _summaries(ALL_TASKS, everywhere, minimize=minimize and ranges is None)
        if everywhere and ranges is None:
            notes.append(
                "On each task, the lowest run here counts as 0 and the highest as 1. --reference fixes a scale."
            )
        if partial := list(dict.fromkeys(one.label for one in scored if one.label not in everywhere)):
            notes.append(f"Not on every task, and so not in the aggregate: {'; '.join(partial)}.")
        if any(len(set(map(len, sample))) > 1 for sample in everywhere.values()):
            notes.append("The tasks have unequal numbers of seeds, and the IQM gives those with more a greater weight.")
    if not all(summary.has_enough_seeds for summary in summaries):
        notes.append(f"Some settings have too few seeds to tell. With fewer than {MIN_RUNS}, intervals are too narrow.")
    return Comparison(summaries, notes)


def _summaries(task: str, samples: Mapping[str, Sample], *, minimize: bool) -> list[Summary]:
    measures = (statistics.mean, statistics.median, statistics.interquartile_mean)
    found = []
    for label, sample in samples.items():
        mean, median, iqm = (statistics.estimate(measure, sample) for measure in measures)
        found.append(Summary(task, label, sample, mean, median, iqm, {}))
    found.sort(key=lambda summary: summary.iqm.value, reverse=not minimize)
    for first, second in itertools.combinations(found, 2):
        higher, lower = (second, first) if minimize else (first, second)
        value, interval = _improvement(higher.scores, lower.scores)
        first.beats[second.label] = _duel(Estimate(value, interval))
        second.beats[first.label] = _duel(Estimate(1 - value, interval and (1 - interval[1], 1 - interval[0])))
    return found


def _improvement(ours: Sample, theirs: Sample) -> Estimate:
    if _is_enough(ours) and _is_enough(theirs):
        return statistics.estimate_improvement(ours, theirs)
    return Estimate(float(statistics.probability_of_improvement(ours, theirs)), None)


def _duel(probability: Estimate) -> Duel:
    if probability.interval is None:
        return Duel(probability, TOO_FEW)
    low, high = probability.interval
    return Duel(probability, BETTER if low > 0.5 else WORSE if high < 0.5 else UNCLEAR)


def _is_enough(sample: Sample) -> bool:
    return min(map(len, sample)) >= MIN_SEEDS_A_TASK and sum(map(len, sample)) >= MIN_RUNS
