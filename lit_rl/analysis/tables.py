"""A comparison as text for a terminal, a page, a spreadsheet, a paper or a program. Labels stay text in each."""

import csv
import html
import io
import itertools
import json
import math
import re
from collections.abc import Callable, Sequence

from lit_rl.analysis.comparison import Comparison, SettingSummary
from lit_rl.analysis.statistics import Estimate
from lit_rl.runs.metrics_rows import as_text

NO_SCORE = "-"
MAX_SETTINGS_IN_ALL_PAIRS = 4  # of more, a table shows only the best beside each other
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*`"},  # after a line break, some would be read as its argument
    **{
        sign: f"\\text{name}{{}}"
        for sign, name in zip(
            "\\~^<>|", ("backslash", "asciitilde", "asciicircum", "less", "greater", "bar"), strict=True
        )
    },
}

Table = Sequence[Sequence[str]]
"""The header, and then the rows."""


def as_json(comparison: Comparison) -> str:
    return json.dumps([_json_row(one) for one in comparison.summaries])


def _json_row(one: SettingSummary) -> dict[str, object]:
    row: dict[str, object] = {"task": one.task, "label": one.label, "seeds": one.seeds, **_about_runs(one)}
    for name, interval_name, estimate in (
        ("mean", "mean_interval", one.mean),
        ("median", "median_interval", one.median),
        ("iqm", "interval", one.iqm),
    ):
        row[name], row[interval_name] = estimate or (None, None)
    row["enough_seeds"] = one.has_enough_seeds
    row["scores"] = [float(score) for part in one.parts for score in part.scores]
    row["causes"] = [cause for part in one.parts for cause in part.causes]
    row["beats"] = {
        label: {"probability": chance, "interval": interval, "verdict": verdict}
        for label, ((chance, interval), verdict) in one.beats.items()
    }
    return row


def _about_runs(one: SettingSummary) -> dict[str, object]:
    amount, unit = one.budget or (None, None)
    return {"failed": one.failed, "unfinished": one.unfinished, "budget": amount, "budget_unit": unit}


def as_csv(comparison: Comparison) -> str:
    """One row for each setting, with the chance that it beats the best other one."""
    rows = [_csv_row(one) for one in comparison.summaries]
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows({name: as_text(cell) for name, cell in row.items()} for row in rows)
    return text.getvalue().rstrip("\n")


def _csv_row(one: SettingSummary) -> dict[str, object]:
    rival, (probability, verdict) = next(iter(one.beats.items()), (None, (None, None)))
    row: dict[str, object] = {"task": one.task, "label": one.label, "seeds": one.seeds}
    for name, estimate in (("mean", one.mean), ("median", one.median), ("iqm", one.iqm), ("probability", probability)):
        row[name], interval = estimate or (None, None)
        row[f"{name}_low"], row[f"{name}_high"] = interval or (None, None)
    return {**row, "rival": rival, "verdict": verdict, **_about_runs(one)}


def markdown_table(table: Table) -> str:
    """Of cells that are Markdown already."""
    header, *rows = table
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def with_interval(estimate: Estimate | None, unit: float | None = None) -> str:
    """To four digits of `unit`, which is by default the largest of the numbers."""
    if estimate is None:
        return NO_SCORE
    numbers = (estimate.value, *(estimate.interval or ()))
    largest = unit or max(map(abs, numbers))
    decimals = max(3 - math.floor(math.log10(largest)), 0) if largest else 0
    value, *ends = (f"{number:z.{decimals - (largest <= 1 and decimals > 0)}f}" for number in numbers)
    return f"{value} ({' to '.join(ends)})" if ends else value


def _document(escape: Callable[[str], str], lay_out: Callable[[Table], str]) -> Callable[[Comparison], str]:
    def write(comparison: Comparison) -> str:
        def safe(text: str) -> str:
            return escape("".join(sign if sign.isprintable() else " " for sign in text))

        both = (_score_table(comparison.summaries), _duel_table(comparison.summaries))
        tables = [[list(map(safe, row)) for row in table] for table in both if len(table) > 1]
        notes = ["Brackets hold 95% intervals over seeds.", *comparison.notes]
        return "\n\n".join([*map(lay_out, tables), "\n".join(map(safe, notes))])

    return write


def _score_table(summaries: Sequence[SettingSummary]) -> Table:
    """The columns on failures, unfinished runs and budgets are there if any row has something to say."""
    units: dict[str, float] = {}
    for one in summaries:
        if one.iqm is not None:
            units[one.task] = max(units.get(one.task, 0), abs(one.iqm.value))
    columns = {
        "Task": [one.task for one in summaries],
        "Setting": [one.label for one in summaries],
        "Seeds": [str(one.seeds) for one in summaries],
    }
    if any(one.failed for one in summaries):
        columns["Failed"] = [str(one.failed) for one in summaries]
    if any(one.unfinished for one in summaries):
        columns["Unfinished"] = [str(one.unfinished) for one in summaries]
    if any(one.budget for one in summaries):
        columns["Budget"] = [f"{one.budget.amount:,} {one.budget.unit}" if one.budget else "" for one in summaries]
    columns["Mean"] = [with_interval(one.mean, units.get(one.task)) for one in summaries]
    columns["Median"] = [with_interval(one.median, units.get(one.task)) for one in summaries]
    columns["IQM"] = [with_interval(one.iqm, units.get(one.task)) for one in summaries]
    return [list(columns), *zip(*columns.values(), strict=True)]


def _duel_table(summaries: Sequence[SettingSummary]) -> Table:
    duels = [["Task", "Setting", "Against", "Chance of beating it", "Verdict"]]
    for task, group in itertools.groupby(summaries, lambda one: one.task):
        own = list(group)
        pairs = [(own[0], other) for other in own[1:]]
        if len(own) <= MAX_SETTINGS_IN_ALL_PAIRS:
            pairs = list(itertools.combinations(own, 2))
        for first, second in pairs:
            probability, verdict = first.beats[second.label]
            duels.append([task, first.label, second.label, with_interval(probability, 1), verdict])
    return duels


def _aligned(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)


def _tabular(table: Table) -> str:
    header, *rows = (" & ".join(row) + r" \\" for row in table)
    columns = "l" * len(table[0])
    return "\n".join(
        [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]
    )


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", html.escape(text, quote=False))


FORMATS: dict[str, Callable[[Comparison], str]] = {
    "table": _document(str, _aligned),
    "markdown": _document(_escape_markdown, markdown_table),
    "csv": as_csv,
    "latex": _document(lambda text: text.translate(str.maketrans(_LATEX)), _tabular),
    "json": as_json,
}
