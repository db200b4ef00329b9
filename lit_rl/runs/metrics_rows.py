"""Reading `metrics.csv`, and text that is safe in a spreadsheet."""

import csv
import io
import re
from pathlib import Path

import numpy as np

from lit_rl.errors import CheckpointError, ConfigError, did_you_mean
from lit_rl.runs.layout import METRICS

_FORMULA = re.compile(r"'*[-+=@\t\r]")  # a spreadsheet would run such text, unless a quote comes first

Curve = tuple[np.ndarray, np.ndarray]
"""Positions and values, each `[points]`."""


def read_rows(path: Path) -> list[dict[str, str]]:
    """The complete rows of a metrics file. A killed run can leave half a line."""
    try:
        text = path.read_bytes().decode("utf-8-sig") if path.exists() else ""
        names, *lines = [list(map(_as_written, line)) for line in csv.reader(io.StringIO(text, newline=""))] or [[]]
    except (UnicodeError, csv.Error) as error:
        raise _unreadable(path, str(error)) from error
    if lines and len(lines[-1]) < len(names) and not text.endswith("\n"):
        lines.pop()
    if lines and ("env_steps" not in names or max(map(len, lines)) > len(names)):
        raise _unreadable(path, "its columns are not those of a run")
    return [dict(zip(names, line, strict=False)) for line in lines if any(line)]


def read_curve(run_dir: Path, column: str, metric: str) -> Curve:
    """The values that a run logged for `metric`, against `column`."""
    path = run_dir / METRICS
    rows = read_rows(path)
    x, y = curve_in(rows, column, metric, path)
    if not len(x):
        raise ConfigError(f"{run_dir} has logged no {metric}.{did_you_mean(metric, rows[0] if rows else ())}")
    return x, y


def curve_in(rows: list[dict[str, str]], column: str, metric: str, path: Path) -> Curve:
    """`read_curve` of rows that are read already. It is empty if none has the metric."""
    logged = [row for row in rows if row.get(metric)]
    x = np.array([number_in(row, column, path) for row in logged])
    y = np.array([number_in(row, metric, path) for row in logged])
    return x, y


def number_in(row: dict[str, str], column: str, path: Path) -> float:
    try:
        return float(row.get(column) or 0)
    except ValueError as error:
        raise _unreadable(path, f"its {column} holds {row[column]!r}") from error


def _unreadable(path: Path, cause: str) -> CheckpointError:
    return CheckpointError(f"Cannot read {path}: {cause}. Save it as UTF-8, with commas and plain numbers.")


def as_text(value: object) -> object:
    """A value for a CSV file. Text that a spreadsheet would take for a formula gets a quote before it."""
    if not (isinstance(value, str) and _FORMULA.match(value)):
        return value
    try:
        float(value)
    except ValueError:
        return f"'{value}"
    return value


def _as_written(text: str) -> str:
    return text.removeprefix("'") if _FORMULA.match(text) else text
