"""Learning curves: a panel for each task, and a line for each set of runs that differ only in their seed."""

import collections
import math
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lit_rl.analysis import statistics
from lit_rl.analysis.grouping import Setting, group_runs
from lit_rl.analysis.stored_runs import StoredRun, find_runs
from lit_rl.runs.record import Ending

AXES = {
    "steps": ("env_steps", "environment steps"),
    "updates": ("updates", "updates"),
    "time": ("wall_time", "seconds"),
}
MAX_POINTS = 200
LONGEST_VALUE = 30
SCORES = ("return_mean", "success_rate")  # of these metrics it is known that lower is worse


def draw_curves(figure: Any, runs: Sequence[str | Path], metric: str, axis: str) -> None:
    """Draw `metric` over one of the `AXES` into a Matplotlib figure."""
    panels = collections.defaultdict(list)
    for setting in group_runs(find_runs(runs, metric), LONGEST_VALUE):
        if axis == "steps" and setting.runs[0].clock_column == "updates":  # offline runs take no steps
            panels[setting.task, "updates"].append(setting)
        else:
            panels[setting.task, axis].append(setting)
    columns = min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    figure.set_size_inches(max(4.6 * columns, 6.4), 3.8 * rows)
    for number, ((task, panel_axis), settings) in enumerate(panels.items(), start=1):
        column, unit = AXES[panel_axis]
        axes = figure.add_subplot(rows, columns, number, xlabel=unit, ylabel=metric)
        axes.set_title(as_plain_text(textwrap.fill(task, 50)), fontsize=11)
        _draw_panel(axes, settings, metric, column)


def _draw_panel(axes: Any, settings: Sequence[Setting], metric: str, column: str) -> None:
    from matplotlib.ticker import EngFormatter

    failure_score = math.nan
    if metric.endswith(SCORES):
        lowest = [run.values.min() for setting in settings for run in setting.runs if len(run.values)]
        failure_score = min(lowest, default=math.nan)
    for setting in settings:
        for run in setting.unfinished:
            if not len(run.values):
                warnings.warn(f"{run.path} has logged no {metric}, so it is in no line.", stacklevel=1)
        _draw_setting(axes, setting, column, failure_score)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    axes.legend(fontsize=8)


def _draw_setting(axes: Any, setting: Setting, column: str, failure_score: float) -> None:
    """The mean over the seeds, in a band that is its interval, or with too few seeds for one their range."""
    x, values = aligned(setting.runs, column, failure_score)
    has_interval = len(setting.runs) >= statistics.MIN_RUNS_FOR_MEAN
    means, low, high = summarise(values, has_interval=has_interval)
    about = ["1 seed" if len(setting.runs) == 1 else f"{len(setting.runs)} seeds"]
    about += gaps_in_words(len(setting.failed), len(setting.unfinished))
    if np.any(low < high):
        about.append("95% interval" if has_interval else "range")
    label = textwrap.fill(f"{setting.label} ({', '.join(about)})", 55)
    (line,) = axes.plot(x, means, label=as_plain_text(label), marker="." if len(x) < 3 else None)
    axes.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)


def aligned(runs: Sequence[StoredRun], column: str, failure_score: float) -> tuple[np.ndarray, np.ndarray]:
    """Shared positions `[points]`, and each run's values there `[runs, points]`.

    Past its end, a finished run keeps its last value, a failed one has `failure_score`, and any other is NaN.
    """
    positions = [run.positions[column] for run in runs if len(run.values)]
    if not positions:
        return np.empty(0), np.empty((len(runs), 0))
    start = max(x[0] for x in positions)
    grid = np.unique(np.concatenate(positions).clip(min=start))
    if len(grid) > MAX_POINTS and len(runs) > 1:
        grid = np.linspace(start, grid[-1], MAX_POINTS)
    values = np.empty((len(runs), len(grid)))
    for row, run in zip(values, runs, strict=True):
        beyond = math.nan
        if run.ending is Ending.FAILED:
            beyond = failure_score
        elif run.ending is Ending.FINISHED and len(run.values):
            beyond = run.values[-1]
        if len(run.values):
            row[:] = np.interp(grid, run.positions[column], run.values, right=beyond)
        else:
            row[:] = beyond
    return grid, values


def summarise(values: np.ndarray, *, has_interval: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean of `[runs, points]` and the ends of its band, each `[points]`. They are NaN where no interval holds."""
    means = np.nanmean(values, 0)
    if not has_interval:
        return means, np.nanmin(values, 0), np.nanmax(values, 0)
    band = np.full((len(means), 2), math.nan)
    for ends, scores in zip(band, values.T, strict=True):
        interval = statistics.estimate(statistics.mean, [scores[~np.isnan(scores)]]).interval
        if interval is not None:
            ends[:] = interval
    return means, band[:, 0], band[:, 1]


def gaps_in_words(failed: int, unfinished: int) -> list[str]:
    """The counts that are not 0, for a legend: `2 failed`, `1 unfinished`."""
    return [f"{count} {word}" for count, word in ((failed, "failed"), (unfinished, "unfinished")) if count]


def as_plain_text(label: str) -> str:
    """Escape a label for Matplotlib, which reads maths between dollars."""
    if label.startswith("_"):  # it would be left out of the legend
        label = f" {label}"
    return label.replace("$", r"\$")
