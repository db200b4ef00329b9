"""Learning curves: a panel for each task, and a line for each set of runs that differ only in their seed."""

import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lit_rl.results.settings import SHORT_RUN, Curve, Setting, find_runs, group_runs

AXES = {
    "steps": ("env_steps", "environment steps"),
    "updates": ("updates", "updates"),
    "time": ("wall_time", "seconds"),
}
RESAMPLES, MAX_POINTS, LONGEST_VALUE = 2000, 200, 30


def draw_curves(figure: Any, runs: Sequence[str | Path], metric: str, axis: str) -> None:
    from matplotlib.ticker import EngFormatter

    panels: dict[tuple[str, str], list[Setting]] = {}
    for setting in group_runs(find_runs(runs), LONGEST_VALUE):
        own_axis = "updates" if axis == "steps" and setting.runs[0].is_offline else axis  # offline runs take no steps
        panels.setdefault((setting.task, own_axis), []).append(setting)
    columns = min(len(panels), 3)
    rows = -(-len(panels) // columns)
    figure.set_size_inches(max(4.6 * columns, 6.4), 3.8 * rows)
    for place, ((task, own_axis), groups) in enumerate(panels.items(), start=1):
        column, unit = AXES[own_axis]
        axes = figure.add_subplot(rows, columns, place, xlabel=unit, ylabel=metric)
        for setting in groups:
            found = setting.curves(column, metric)
            members, curves = list(found), list(found.values())
            ends = [x[-1] for x, _ in curves]
            if min(ends) < SHORT_RUN * max(ends) and axis != "time":
                warnings.warn(f"{members[ends.index(min(ends))]} stopped early, and its line ends there.", stacklevel=1)
            x, mean, low, high = summarise(curves)
            seeds = f"{len(members)} seeds, 95% interval" if len(members) > 1 else "1 seed"
            label = textwrap.fill(f"{setting.label} ({seeds})", 55)
            (line,) = axes.plot(x, mean, label=as_plain_text(label), marker="." if len(x) < 3 else None)
            axes.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        axes.set_title(as_plain_text(textwrap.fill(task, 50)), fontsize=11)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        axes.legend(fontsize=8)


def summarise(curves: list[Curve]) -> tuple[np.ndarray, ...]:
    """Where all runs have data: the positions, the mean over runs, and its 95% bootstrap interval."""
    start, end = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    grid = np.unique(np.concatenate([x for x, _ in curves]).clip(start, max(start, end)))
    grid = grid if len(grid) <= MAX_POINTS or len(curves) == 1 else np.linspace(start, end, MAX_POINTS)
    values = np.array([np.interp(grid, x, y) for x, y in curves])
    counts = np.random.default_rng(0).multinomial(
        len(curves), [1 / len(curves)] * len(curves), RESAMPLES if len(curves) > 1 else 1
    )
    low, high = np.percentile(counts @ values / len(curves), (2.5, 97.5), axis=0)
    return grid, values.mean(0), low, high


def as_plain_text(label: str) -> str:
    """Matplotlib reads maths between dollars, and leaves a label that starts with an underscore out of the legend."""
    return " " * label.startswith("_") + label.replace("$", r"\$")
