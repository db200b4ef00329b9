"""A comparison as text for a terminal, a page, a spreadsheet, a paper or a program. Labels stay text in each."""

import csv
import html
import io
import itertools
import json
import math
import re
from collections.abc import Callable, Sequence

from lit_rl.results.comparison import Comparison, Summary
from lit_rl.results.statistics import Estimate
from lit_rl.runs.metrics_rows import as_text

MEASURES = ("mean", "median", "iqm")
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
    def entry(one: Summary) -> dict[str, object]:
        beats = {
            label: {
                "probability": duel.probability.value,
                "interval": duel.probability.interval,
                "verdict": duel.verdict,
            }
            for label, duel in one.beats.items()
        }
        return {
            **{"task": one.task, "label": one.label, "seeds": one.seeds},
            **{name: getattr(one, name).value for name in MEASURES},
            **{
                "interval": one.iqm.interval,
                "mean_interval": one.mean.interval,
                "median_interval": one.median.interval,
            },
            **{"enough_seeds": one.has_enough_seeds, "scores": [float(x) for own in one.scores for x in own]},
            "beats": beats,
        }

    return json.dumps(list(map(entry, comparison.summaries)))


def as_csv(comparison: Comparison) -> str:
    """One row for each setting, with the chance that it beats the best other one."""
    text, ends = io.StringIO(), ("", "_low", "_high")
    numbers = [name + end for name in (*MEASURES, "probability") for end in ends]
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(["task", "label", "seeds", *numbers, "rival", "verdict"])
    for one in comparison.summaries:
        rival, duel = next(iter(one.beats.items()), ("", None))
        estimates = [one.mean, one.median, one.iqm, duel.probability if duel else None]
        cells = [cell for own in estimates for cell in ((own.value, *(own.interval or ("", ""))) if own else ("",) * 3)]
        writer.writerow(map(as_text, [one.task, one.label, one.seeds, *cells, rival, duel.verdict if duel else ""]))
    return text.getvalue().rstrip("\n")


def markdown_table(table: Table) -> str:
    """Of cells that are Markdown already."""
    header, *rows = table
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def with_interval(estimate: Estimate, unit: float | None = None) -> str:
    """To four digits of `unit`, which is by default the largest of the numbers."""
    numbers = (estimate.value, *(estimate.interval or ()))
    largest = unit or max(map(abs, numbers))
    decimals = max(3 - math.floor(math.log10(largest)), 0) if largest else 0
    value, *ends = (f"{number:z.{decimals - (largest <= 1 and decimals > 0)}f}" for number in numbers)
    return f"{value} ({' to '.join(ends)})" if ends else value


def _document(escape: Callable[[str], str], lay_out: Callable[[Table], str]) -> Callable[[Comparison], str]:
    def write(comparison: Comparison) -> str:
        def safe(text: str) -> str:
            return escape("".join(sign if sign.isprintable() else " " for sign in text))

        tables = [[list(map(safe, row)) for row in table] for table in _tables(comparison) if len(table) > 1]
        notes = ["Brackets hold 95% bootstrap intervals over seeds.", *comparison.notes]
        return "\n\n".join([*map(lay_out, tables), "\n".join(map(safe, notes))])

    return write


def _tables(comparison: Comparison) -> tuple[Table, Table]:
    scores = [["Task", "Setting", "Seeds", "Mean", "Median", "IQM"]]
    duels = [["Task", "Setting", "Against", "Chance of beating it", "Verdict"]]
    for task, group in itertools.groupby(comparison.summaries, lambda one: one.task):
        own = list(group)
        unit = max(abs(one.iqm.value) for one in own)
        for one in own:
            scores.append(
                [task, one.label, str(one.seeds), *(with_interval(getattr(one, name), unit) for name in MEASURES)]
            )
        for first, second in itertools.combinations(own, 2):
            if first is own[0] or len(own) <= MAX_SETTINGS_IN_ALL_PAIRS:
                probability, verdict = first.beats[second.label]
                duels.append([task, first.label, second.label, with_interval(probability, 1), verdict])
    return scores, duels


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
