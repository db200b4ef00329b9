"""Which of several settings differ by more than their seeds explain. Higher scores are better here."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from lit_rl.analysis.statistics import TAIL, Sample, batch_sizes, wins_against

SHUFFLES = 999
FALSE_ALARMS = 0.04  # among equal settings; below the stated 5%, as a finite number of shuffles is noisy


def chances(samples: Sequence[Sample]) -> np.ndarray:
    """`[tasks, settings, settings]`: the chance that a run of the row's setting beats one of the column's."""
    by_task = []
    for scores in zip(*samples, strict=True):
        seeds = np.array([len(setting) for setting in scores])
        pooled = np.concatenate(scores)
        columns = [_group_means(wins_against(pooled, theirs), seeds) for theirs in scores]
        by_task.append(np.stack(columns, -1))
    return np.array(by_task)


def outranks(chance: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """`[settings, settings]`: Mann and Whitney's test of each pair alone, from `chances` and `[tasks, settings]`."""
    ours = seeds[:, :, None]
    theirs = seeds[:, None, :]
    spread = np.sqrt(((ours + theirs + 1) / (12 * ours * theirs)).sum(0))
    half_step = (0.5 / (ours * theirs)).min(0)  # the correction for continuity
    return (chance - 0.5).sum(0) - half_step > special.ndtri(1 - TAIL) * spread


def stands_out(samples: Sequence[Sample]) -> np.ndarray:
    """`[settings, settings]`: whether the row's lead exceeds the largest that luck gives any pair of these settings.

    This is a permutation test: each task's runs are dealt out to the settings anew. A lead is Welch's t of the scores
    or of their ranks, whichever is larger. Scores keep a wide gap visible among many settings, and ranks ignore an
    outlier. A score of minus infinity is a failed run.
    """
    seeds = np.array([[len(scores) for scores in sample] for sample in samples]).T  # [tasks, settings]
    tasks = [_scores_and_ranks(scores) for scores in zip(*samples, strict=True)]
    rng = np.random.default_rng(0)
    by_luck = []
    for shuffles in batch_sizes(SHUFFLES, 2 * seeds.sum()):
        shuffled = []
        for runs in tasks:
            orders = rng.permuted(np.tile(np.arange(runs.shape[-1]), (shuffles, 1)), axis=-1)
            shuffled.append(runs[:, orders])
        by_luck.append(_largest_lead(*_moments(shuffled, seeds)))
    allowed = round(FALSE_ALARMS * (SHUFFLES + 1))
    threshold = np.sort(np.concatenate(by_luck))[-allowed]
    means, variances = _moments(tasks, seeds)
    leads = (means[:, :, None] - means[:, None, :]) / np.sqrt(variances[:, :, None] + variances[:, None, :])
    return leads.max(0) > threshold * (1 + 1e-6)  # a shuffle that ties, up to rounding, counts against the lead


def _scores_and_ranks(scores: Sequence[np.ndarray]) -> np.ndarray:
    """`[2, runs]`: one task's runs in both forms, each from 0 to 1. Failures lie as far again below the worst score."""
    pooled = np.concatenate([np.sort(setting) for setting in scores])
    scored = np.isfinite(pooled)
    scaled = np.full(len(pooled), -1.0)
    if scored.any():
        scaled[scored] = (pooled[scored] - pooled[scored].min()) / (np.ptp(pooled[scored]) or 1)
    return np.stack([scaled, wins_against(pooled, pooled)])


def _moments(tasks: Sequence[np.ndarray], seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each setting's mean and that mean's variance `[..., settings]`, summed over tasks of `[..., runs]`."""
    means = []
    variances = []
    for runs, counts in zip(tasks, seeds, strict=True):
        task_means = _group_means(runs, counts)
        deviations = runs - np.repeat(task_means, counts, -1)
        means.append(task_means)
        variances.append(_group_means(deviations**2, counts) / (counts - 1))
    return np.sum(means, 0), np.sum(variances, 0) + 1e-18  # seeds may all agree


def _largest_lead(means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The largest t between any two settings `[shuffles]`, from moments `[2, shuffles, settings]`."""
    means = np.moveaxis(means, -1, 0).copy()
    variances = np.moveaxis(variances, -1, 0).copy()
    largest = np.zeros(means.shape[1:])
    for first in range(len(means) - 1):
        squared = np.square(means[first + 1 :] - means[first])
        squared /= variances[first + 1 :] + variances[first]
        largest = np.maximum(largest, squared.max(0))
    return np.sqrt(largest.max(0))


def _group_means(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The means of consecutive groups along the last axis."""
    return np.add.reduceat(values, counts.cumsum() - counts, axis=-1) / counts
