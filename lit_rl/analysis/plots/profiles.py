"""Performance profiles (Agarwal et al., 2021): how many of a setting's runs score above each threshold."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_rl.analysis.plots.curves import as_plain_text, gaps_in_words
from lit_rl.analysis.scores import Ranges, SeedScores, normalised, with_failure_scores
from lit_rl.analysis.statistics import share_above, share_bounds
from lit_rl.errors import ConfigError

THRESHOLDS = 101


def draw_profiles(figure: Any, scored: Sequence[SeedScores], metric: str, ranges: Ranges | None) -> None:
    """Draw each setting's profile, in a band of 95% intervals. A failed run lies above no threshold."""
    if ranges is None and len({one.task for one in scored}) == 1:
        settings = {one.label: [one] for one in scored}
    else:
        settings = normalised(with_failure_scores(scored, minimize=False), ranges)
        metric += ", normalised"
    if not settings:
        raise ConfigError("No setting has runs on every task. Give runs that belong together one label: LABEL=DIR.")
    scores = np.concatenate([part.scores for parts in settings.values() for part in parts])
    if not len(scores):
        raise ConfigError("Every run has failed, so there is no profile. `lit-rl compare` gives the causes.")
    margin = 0.02 * (np.ptp(scores) or 1)
    thresholds = np.linspace(scores.min() - margin, scores.max() + margin, THRESHOLDS)
    axes = figure.add_subplot(xlabel=metric, ylabel="share of runs that score more")
    for label, parts in settings.items():
        shares = share_above([part.scores_with(-math.inf) for part in parts], thresholds)
        gaps = gaps_in_words(sum(part.failed for part in parts), sum(part.unfinished for part in parts))
        if gaps:
            label += f" ({', '.join(gaps)})"
        (line,) = axes.plot(thresholds, shares, label=as_plain_text(textwrap.fill(label, 55)))
        seeds = min(part.seeds for part in parts)
        if seeds > 1:
            low, high = share_bounds(shares, seeds * len(parts))
            axes.fill_between(thresholds, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    axes.grid(alpha=0.3)
    axes.legend(fontsize=8)
