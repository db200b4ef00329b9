"""Performance profiles (Agarwal et al., 2021): how many of a setting's runs score above each threshold."""

import functools
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_rl.core.errors import ConfigError
from lit_rl.plots.curves import as_plain_text
from lit_rl.results.scores import Ranges, Scored, normalised
from lit_rl.results.statistics import bootstrap, share_above

THRESHOLDS = 101


def draw_profiles(figure: Any, scored: Sequence[Scored], metric: str, ranges: Ranges | None) -> None:
    is_raw = ranges is None and len({one.task for one in scored}) == 1
    if not (samples := {one.label: [one.scores] for one in scored} if is_raw else normalised(scored, ranges)):
        raise ConfigError("No setting has runs on every task. Give runs that belong together one label: LABEL=DIR.")
    scores = np.concatenate([own for sample in samples.values() for own in sample])
    margin = 0.02 * (np.ptp(scores) or 1)
    thresholds = np.linspace(scores.min() - margin, scores.max() + margin, THRESHOLDS)
    profile = functools.partial(share_above, thresholds=thresholds)
    axes = figure.add_subplot(xlabel=metric + ", normalised" * (not is_raw), ylabel="share of runs that score more")
    for label, sample in samples.items():
        (line,) = axes.plot(thresholds, profile(sample), label=as_plain_text(textwrap.fill(label, 55)))
        if bounds := bootstrap(profile, sample):
            axes.fill_between(thresholds, *bounds, color=line.get_color(), alpha=0.2, linewidth=0)
    axes.grid(alpha=0.3)
    axes.legend(fontsize=8)
