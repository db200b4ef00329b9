"""The statistics of Agarwal et al. (2021), with intervals that hold for few seeds.

A sample has one array of scores `[seeds]` for each task. Tasks weigh the same, however many seeds each has.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

MIN_SEEDS = 5  # of four, one set in eight misses one of two equally likely outcomes altogether
MIN_RUNS_FOR_MEAN = 10  # a rare outcome moves the mean in full, so more runs must have had the chance to show it
TAIL = 0.025  # the chance that an interval leaves out on either side
MEAN_UNSEEN_TAIL = 0.0025  # a long tail moves the mean too, so its unseen seed lies further out
DRAWS = 2_000
BATCH_ELEMENTS = 2**22

Sample = Sequence[np.ndarray]
Statistic = Callable[[Sample], np.ndarray]


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float] | None  # 95%; None where the seeds allow none


def mean(sample: Sample) -> np.ndarray:
    return np.mean([np.mean(scores, -1) for scores in sample], 0)


def median(sample: Sample) -> np.ndarray:
    """The median over the means of the tasks, or for one task over its seeds."""
    if len(sample) == 1:
        return np.median(sample[0], -1)
    return np.median([np.mean(scores, -1) for scores in sample], 0)


def interquartile_mean(sample: Sample) -> np.ndarray:
    """The mean of the middle half of the runs, as if each task's were repeated until all tasks have as many."""
    counts = [np.shape(scores)[-1] for scores in sample]
    runs = math.lcm(*counts) * len(sample)
    weights = np.repeat([1 / (count * len(sample)) for count in counts], counts)
    scores = np.concatenate(sample, -1)
    order = np.argsort(scores, -1)
    return _trimmed_mean(np.take_along_axis(scores, order, -1), weights[order], trim=(runs // 4) / runs)


def wins_against(scores: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """For each of `scores`, the share of `theirs` that it beats. A tie counts half."""
    ordered = np.sort(theirs)
    return (ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")) / (2 * len(ordered))


def share_above(sample: Sample, thresholds: np.ndarray) -> np.ndarray:
    """A performance profile `[thresholds]`: the share of runs that score more, averaged over the tasks."""
    return np.mean([np.less.outer(thresholds, scores).mean(-1) for scores in sample], 0)


def estimate(statistic: Statistic, sample: Sample) -> Estimate:
    """`mean`, `median` or `interquartile_mean` with its interval. The same scores give the same interval.

    There is none with fewer than five seeds on a task, for a mean of fewer than ten runs, or if all seeds agree.
    """
    if statistic not in (mean, median, interquartile_mean):
        raise ValueError("There are intervals for mean, median and interquartile_mean.")
    value = float(statistic(sample))
    ordered = [np.sort(scores).astype(float) for scores in sample]
    seeds = [len(scores) for scores in ordered]
    if min(seeds) < MIN_SEEDS or (statistic is mean and sum(seeds) < MIN_RUNS_FOR_MEAN):
        return Estimate(value, None)
    if all(scores[0] == scores[-1] for scores in ordered):
        return Estimate(value, None)
    if statistic is median:
        low, high = _median_bounds(ordered)
    elif statistic is mean:
        low, high = _bootstrap_bounds(ordered, unseen_tail=MEAN_UNSEEN_TAIL)
    else:
        low, high = _bootstrap_bounds(ordered, trim=0.25)
    return Estimate(value, (min(low, value), max(high, value)))


def share_bounds(share: np.ndarray, trials: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
    """Clopper and Pearson's interval for a share of so many independent trials. It holds for any number of them."""
    hits = share * trials
    misses = trials - hits
    low = np.where(hits > 0, special.betaincinv(hits, misses + 1, TAIL), 0.0)
    high = np.where(misses > 0, special.betaincinv(hits + 1, misses, 1 - TAIL), 1.0)
    return low, high


def _trimmed_mean(ordered: np.ndarray, weights: np.ndarray, trim: float) -> np.ndarray:
    """The mean of ascending scores `[..., runs]`, without the share `trim` of their weights at either end."""
    kept = np.diff(weights.cumsum(-1).clip(trim, 1 - trim), prepend=trim)
    kept[kept < 1e-12] = 0  # rounding must not let in a score that is trimmed
    middle = ordered[..., [ordered.shape[-1] // 2]]  # measured from here, equal scores give exactly that score
    return middle[..., 0] + (kept * (ordered - middle)).sum(-1) / (1 - 2 * trim)


def _weighted_means(scores: np.ndarray, weights: np.ndarray, trim: float) -> np.ndarray:
    """The trimmed mean `[draws]` of `scores [runs]` in any order, under each of `weights [draws, runs]`."""
    if not trim:
        return weights @ scores
    order = np.argsort(scores)
    return _trimmed_mean(scores[order], weights[:, order], trim)


def _with_unseen_seeds(ordered: np.ndarray, tail: float) -> np.ndarray:
    """`[seeds + 2]`: ascending scores, between the ends of Student's prediction interval for one more seed."""
    seeds = len(ordered)
    reach = special.stdtrit(seeds - 1, 1 - tail) * ordered.std(ddof=1) * math.sqrt(1 + 1 / seeds)
    worst = min(ordered.mean() - reach, ordered[0])
    best = max(ordered.mean() + reach, ordered[-1])
    return np.concatenate([[worst], ordered, [best]])


def _bootstrap_bounds(
    sample: Sample, *, trim: float = 0, tail: float = TAIL, unseen_tail: float = TAIL
) -> tuple[float, float]:
    """Bounds of a trimmed mean from the Bayesian bootstrap, with one unseen seed that pulls each bound outwards.

    The tasks share that seed by their standard errors, so that it widens the interval alike for any number of them.
    """
    padded = [_with_unseen_seeds(scores, unseen_tail) for scores in sample]
    errors = np.array([scores.std(ddof=1) / math.sqrt(len(scores)) for scores in sample])
    unseen_shares = errors / (np.linalg.norm(errors) or 1)
    lower_scores = np.concatenate([[scores[0], *scores[1:-1]] for scores in padded])
    upper_scores = np.concatenate([[scores[-1], *scores[1:-1]] for scores in padded])
    rng = np.random.default_rng(0)
    lows: list[np.ndarray] = []
    highs: list[np.ndarray] = []
    for draws in batch_sizes(DRAWS, len(lower_scores)):
        by_task = [
            rng.dirichlet([share, *np.ones(len(scores))], draws)
            for share, scores in zip(unseen_shares, sample, strict=True)
        ]
        weights = np.concatenate(by_task, -1) / len(sample)  # [draws, runs]
        lows.append(_weighted_means(lower_scores, weights, trim))
        highs.append(_weighted_means(upper_scores, weights, trim))
    return float(np.quantile(np.concatenate(lows), tail)), float(np.quantile(np.concatenate(highs), 1 - tail))


def _median_bounds(sample: Sample) -> tuple[float, float]:
    if len(sample) == 1:
        seeds = len(sample[0])
        rank = int(np.sum(special.bdtr(np.arange(seeds), seeds, 0.5) <= TAIL))  # that of the sign test
        padded = _with_unseen_seeds(sample[0], TAIL)
        return float(padded[rank]), float(padded[-1 - rank])
    # A bound of the median holds if those of the tasks on its side of the median all do.
    tail = TAIL / (len(sample) // 2 + 1)
    low, high = np.median([_bootstrap_bounds([scores], tail=tail) for scores in sample], 0)
    return float(low), float(high)


def batch_sizes(draws: int, elements_each: int) -> list[int]:
    """Split random draws into batches that fit in memory."""
    size = max(BATCH_ELEMENTS // elements_each, 1)
    return [min(size, draws - start) for start in range(0, draws, size)]
