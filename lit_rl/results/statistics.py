"""The statistics of Agarwal et al. (2021). A sample has one array of scores `[..., seeds]` for each task."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 5_000
Sample = Sequence[np.ndarray]


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float] | None  # 95%; None if a task has one seed


def mean(sample: Sample) -> np.ndarray:
    return np.mean([scores.mean(-1) for scores in sample], 0)


def median(sample: Sample) -> np.ndarray:
    """Over the means of the tasks, or for one task over its seeds."""
    return np.median(sample[0], -1) if len(sample) == 1 else np.median([scores.mean(-1) for scores in sample], 0)


def interquartile_mean(sample: Sample) -> np.ndarray:
    return np.asarray(stats.trim_mean(np.concatenate(sample, -1), 0.25, axis=-1))


def probability_of_improvement(ours: Sample, theirs: Sample) -> np.ndarray:
    """That a run of ours beats one of theirs on a task drawn at random. A tie counts half."""
    signs = (np.sign(x[..., :, None] - y[..., None, :]).mean((-2, -1)) for x, y in zip(ours, theirs, strict=True))
    return (1 + np.mean(list(signs), 0)) / 2


def share_above(sample: Sample, thresholds: np.ndarray) -> np.ndarray:
    """A performance profile `[thresholds, ...]`: the share of runs that score more, averaged over the tasks."""
    return np.mean([np.less.outer(thresholds, scores).mean(-1) for scores in sample], 0)


def estimate(statistic: Callable[[Sample], np.ndarray], sample: Sample) -> Estimate:
    bounds = bootstrap(statistic, sample)
    return Estimate(float(statistic(sample)), bounds and (float(bounds[0]), float(bounds[1])))


def estimate_improvement(ours: Sample, theirs: Sample) -> Estimate:
    return estimate(lambda both: probability_of_improvement(both[: len(ours)], both[len(ours) :]), [*ours, *theirs])


def bootstrap(statistic: Callable[[Sample], np.ndarray], sample: Sample) -> tuple[np.ndarray, np.ndarray] | None:
    """The percentile interval, with the seeds of each task drawn apart. The same scores give the same interval."""
    if min(map(len, sample)) < 2:
        return None
    found = stats.bootstrap(
        [np.sort(scores) for scores in sample],
        lambda *drawn, axis: statistic(drawn),
        n_resamples=RESAMPLES,
        batch=max(2**22 // max(map(len, sample)) ** 2, 1),
        vectorized=True,
        axis=-1,
        method="percentile",
        rng=np.random.default_rng(0),
    )
    return found.confidence_interval.low, found.confidence_interval.high
