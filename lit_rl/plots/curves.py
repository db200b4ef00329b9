"""Learning curves: a panel for each task, and a line for each set of runs that differ only in their seed."""

import collections
import textwrap
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from lit_rl.core.errors import ConfigError, did_you_mean
from lit_rl.runs.directory import CONFIG, FORKED_FROM
from lit_rl.runs.metrics_file import number_in, read_rows

AXES = {
    "steps": ("env_steps", "environment steps"),
    "updates": ("updates", "updates"),
    "time": ("wall_time", "seconds"),
}
# These say how a run was kept or watched, not how it learned.
IGNORED_KEYS = ("seed_everything", "data.seed", "data.save_replay", "trainer.logger", "trainer.enable_", "checkpoint.")
RESAMPLES, MAX_POINTS = 2000, 200
SHORT_RUN = 0.9  # of the longest in its group

Curve = tuple[np.ndarray, np.ndarray]
Options = tuple[tuple[str, str], ...]


def draw_curves(figure: Any, runs: list[Path], metric: str, axis: str) -> None:
    from matplotlib.ticker import EngFormatter

    panels: dict[tuple[str, str], dict[Options, list[Path]]] = collections.defaultdict(dict)
    for run in dict.fromkeys(runs):
        options = _options(run)
        own_axis = "updates" if axis == "steps" and "data.dataset" in options else axis  # offline runs take no steps
        panels[_task(options), own_axis].setdefault(tuple(sorted(options.items())), []).append(run)
    columns = min(len(panels), 3)
    rows = -(-len(panels) // columns)
    figure.set_size_inches(max(4.6 * columns, 6.4), 3.8 * rows)
    for place, ((task, own_axis), groups) in enumerate(panels.items(), start=1):
        column, unit = AXES[own_axis]
        axes = figure.add_subplot(rows, columns, place, xlabel=unit, ylabel=metric)
        for label, members in zip(_labels(list(groups)), groups.values(), strict=True):
            curves = [_curve(run, column, metric) for run in members]
            ends = [x[-1] for x, _ in curves]
            if min(ends) < SHORT_RUN * max(ends) and axis != "time":
                warnings.warn(f"{members[ends.index(min(ends))]} stopped early, and its line ends there.", stacklevel=1)
            x, mean, low, high = summarise(curves)
            seeds = f"{len(members)} seeds, 95% interval" if len(members) > 1 else "1 seed"
            label = textwrap.fill(f"{label} ({seeds})", 55)
            (line,) = axes.plot(x, mean, label=label, marker="." if len(x) < 3 else None)
            axes.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        axes.set_title(textwrap.fill(task, 50), fontsize=11)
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


def _curve(run: Path, column: str, metric: str) -> Curve:
    rows = read_rows(path := run / "metrics.csv")
    points = [(number_in(row, column, path), number_in(row, metric, path)) for row in rows if row.get(metric)]
    if not points:
        raise ConfigError(f"{run} has logged no {metric}.{did_you_mean(metric, rows[0] if rows else ())}")
    x, y = np.array(points).T
    return x, y


def _options(run: Path) -> dict[str, str]:
    if not (run / "metrics.csv").is_file():
        raise ConfigError(f"{run} is not a run directory: it has no metrics.csv.")
    if not (run / CONFIG).is_file():  # a run from Python stands alone
        return {"model.class_path": run.resolve().name}
    try:
        flat = _flatten(yaml.safe_load((run / CONFIG).read_text(encoding="utf-8")))
    except (yaml.YAMLError, UnicodeError) as error:
        raise ConfigError(f"{run / CONFIG} is damaged.") from error
    return {key: value for key, value in flat.items() if not key.startswith((*IGNORED_KEYS, FORKED_FROM))}


def _flatten(value: Any, path: str = "") -> dict[str, str]:
    if not isinstance(value, dict):
        return {} if value is None else {path.rstrip("."): str(value)}
    unnamed = ("init_args",) if path == "model." else ("init_args", "class_path")
    children = (_flatten(child, path if key in unnamed else f"{path}{key}.") for key, child in value.items())
    return {key: text for child in children for key, text in child.items()}


def _task(options: dict[str, str]) -> str:
    settings = [
        f"{key.rpartition('.')[2]}={value}" for key, value in options.items() if key.startswith("data.env_kwargs.")
    ]
    return ", ".join([options.get("data.env") or options.get("data.dataset", ""), *settings])


def _labels(groups: list[Options]) -> list[str]:
    """Each group's agent, with enough options to tell it from the other groups of that agent."""
    labels = []
    for options in map(dict, groups):
        agent = options.get("model.class_path", "")
        rivals = [rival for rival in map(dict, groups) if rival.get("model.class_path") == agent]
        named = []
        for key in sorted({key for rival in rivals for key in rival}):
            alike = [rival for rival in rivals if rival.get(key) == options.get(key)]
            if len(alike) < len(rivals):
                named.append(f"{key.partition('.')[2]}={_tail(options.get(key, 'none'))}")
            rivals = alike
        labels.append(", ".join([agent.removeprefix("lit_rl."), *named]))
    return labels


def _tail(text: str, length: int = 30) -> str:
    return text if len(text) <= length else "…" + text[1 - length :]
