"""A comparison as text for a terminal, a page, a spreadsheet, a paper or a program. Labels stay text in each."""

import csv
import functools
import html
import io
import itertools
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence

from tabulate import tabulate

from lit_rl.analysis.comparison import Comparison, SettingSummary
from lit_rl.analysis.statistics import Estimate
from lit_rl.runs.metrics_rows import as_text

NO_SCORE = "-"
MAX_SETTINGS_IN_ALL_PAIRS = 4  # of more, a table shows only the best beside each other

Row = dict[str, str]
"""The cells of a row, by their column."""


def as_json(comparison: Comparison) -> str:
    return json.dumps([_json_row(summary) for summary in comparison.summaries])


def as_csv(comparison: Comparison) -> str:
    """One row for each setting, with the chance that it beats the best other one."""
    return csv_of([_csv_row(summary) for summary in comparison.summaries])


def as_document(comparison: Comparison, kind: str) -> str:
    """The table of scores, that of the verdicts, and the notes."""
    tables = [_score_rows(comparison.summaries), _duel_rows(comparison.summaries)]
    return document_of(tables, ["Brackets hold 95% intervals over seeds.", *comparison.notes], kind)


def csv_of(rows: Sequence[Mapping[str, object]]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows({name: as_text(cell) for name, cell in row.items()} for row in rows)
    return text.getvalue().rstrip("\n")


def document_of(tables: Sequence[Sequence[Row]], notes: Sequence[str], kind: str) -> str:
    """The tables that have rows, and then the notes, as a plain `table`, as `markdown` or as `latex`."""
    table_format, escape = _DOCUMENTS[kind]

    def safe(text: str) -> str:
        return escape("".join(sign if sign.isprintable() else " " for sign in text))

    parts = []
    for rows in filter(None, tables):
        cells = [[safe(cell) for cell in row.values()] for row in rows]
        parts.append(tabulate(cells, list(map(safe, rows[0])), tablefmt=table_format, disable_numparse=True))
    parts.append("\n".join(map(safe, notes)))
    return "\n\n".join(parts)


def with_interval(estimate: Estimate | None, unit: float | None = None) -> str:
    """An estimate as `4.5 (1.0 to 8.0)`, to four digits of `unit`, which is by default the largest of the numbers."""
    if estimate is None:
        return NO_SCORE
    numbers = (estimate.value, *(estimate.interval or ()))
    largest = unit or max(map(abs, numbers))
    decimals = 0
    if largest:
        decimals = max(3 - math.floor(math.log10(largest)), 0)
    if 0 < largest <= 1:
        decimals -= 1
    value, *ends = (f"{number:z.{decimals}f}" for number in numbers)
    if not ends:
        return value
    return f"{value} ({' to '.join(ends)})"


def _json_row(summary: SettingSummary) -> dict[str, object]:
    row: dict[str, object] = {"task": summary.task, "label": summary.label, "seeds": summary.seeds}
    row |= _about_runs(summary)
    row["mean"], row["mean_interval"] = summary.mean or (None, None)
    row["median"], row["median_interval"] = summary.median or (None, None)
    row["iqm"], row["interval"] = summary.iqm or (None, None)
    row["enough_seeds"] = summary.has_enough_seeds
    row["scores"] = [float(score) for part in summary.parts for score in part.scores]
    row["causes"] = [cause for part in summary.parts for cause in part.causes]
    row["beats"] = {
        label: {"probability": chance, "interval": interval, "verdict": verdict}
        for label, ((chance, interval), verdict) in summary.beats.items()
    }
    return row


def _csv_row(summary: SettingSummary) -> dict[str, object]:
    rival, (probability, verdict) = next(iter(summary.beats.items()), (None, (None, None)))
    row: dict[str, object] = {"task": summary.task, "label": summary.label, "seeds": summary.seeds}
    estimates = {"mean": summary.mean, "median": summary.median, "iqm": summary.iqm, "probability": probability}
    for name, estimate in estimates.items():
        row[name], interval = estimate or (None, None)
        row[f"{name}_low"], row[f"{name}_high"] = interval or (None, None)
    return {**row, "rival": rival, "verdict": verdict, **_about_runs(summary)}


def _about_runs(summary: SettingSummary) -> dict[str, object]:
    amount, unit = summary.budget or (None, None)
    return {"failed": summary.failed, "unfinished": summary.unfinished, "budget": amount, "budget_unit": unit}


def _score_rows(summaries: Sequence[SettingSummary]) -> list[Row]:
    """A row for each setting. Failures, unfinished runs and budgets have a column only if some row has any."""
    units: dict[str, float] = {}
    for summary in summaries:
        if summary.iqm is not None:
            units[summary.task] = max(units.get(summary.task, 0), abs(summary.iqm.value))
    rows = []
    for summary in summaries:
        unit = units.get(summary.task)
        rows.append(
            {
                "Task": summary.task,
                "Setting": summary.label,
                "Seeds": str(summary.seeds),
                "Failed": str(summary.failed),
                "Unfinished": str(summary.unfinished),
                "Budget": str(summary.budget or ""),
                "Mean": with_interval(summary.mean, unit),
                "Median": with_interval(summary.median, unit),
                "IQM": with_interval(summary.iqm, unit),
            }
        )
    for column in ("Failed", "Unfinished", "Budget"):
        if all(row[column] in ("0", "") for row in rows):
            for row in rows:
                del row[column]
    return rows


def _duel_rows(summaries: Sequence[SettingSummary]) -> list[Row]:
    rows = []
    for task, group in itertools.groupby(summaries, lambda summary: summary.task):
        best, *others = group
        if 1 + len(others) <= MAX_SETTINGS_IN_ALL_PAIRS:
            pairs = list(itertools.combinations([best, *others], 2))
        else:
            pairs = [(best, other) for other in others]
        for first, second in pairs:
            probability, verdict = first.beats[second.label]
            rows.append(
                {
                    "Task": task,
                    "Setting": first.label,
                    "Against": second.label,
                    "Chance of beating it": with_interval(probability, 1),
                    "Verdict": verdict,
                }
            )
    return rows


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", html.escape(text, quote=False))


# tabulate's own escapes reach no notes, and leave out `|`, and what a line break would take for its argument.
_LATEX_ESCAPES = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        **{sign: f"{{{sign}}}" for sign in "[]*`"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)

# For each kind: tabulate's format, and what keeps text from being read as markup.
_DOCUMENTS: dict[str, tuple[str, Callable[[str], str]]] = {
    "table": ("plain", str),
    "markdown": ("github", _escape_markdown),
    "latex": ("latex_raw", lambda text: text.translate(_LATEX_ESCAPES)),
}

FORMATS: dict[str, Callable[[Comparison], str]] = {
    **{kind: functools.partial(as_document, kind=kind) for kind in _DOCUMENTS},
    "csv": as_csv,
    "json": as_json,
}
