"""`lit-rl compare`."""

import argparse
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from lit_rl.errors import ConfigError
from lit_rl.runs.layout import SCORE

if TYPE_CHECKING:
    from lit_rl.analysis.scores import Ranges

SOURCES_HELP = "a run, or a folder of runs; LABEL=DIR names its settings"


def run(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="lit-rl compare", description="Compare settings over their seeds and tasks.")
    parser.add_argument("runs", metavar="DIR", nargs="+", help=f"{SOURCES_HELP}. Also a CSV file: task,label,score")
    add_metric(parser)
    add_reference(parser)
    parser.add_argument("--minimize", action="store_true", help="lower scores are better")
    add_format(parser)
    options = parser.parse_args(argv)

    from lit_rl.analysis.comparison import compare
    from lit_rl.analysis.scores import read_scores
    from lit_rl.analysis.tables import FORMATS

    comparison = compare(
        read_scores(options.runs, options.metric), read_reference(options.reference), minimize=options.minimize
    )
    print(FORMATS[options.format](comparison))
    if options.format in ("csv", "json") and comparison.notes:
        print(*comparison.notes, sep="\n", file=sys.stderr)


def add_format(parser: argparse.ArgumentParser) -> None:
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--format", choices=("table", "markdown", "csv", "latex", "json"), default="table")
    output.add_argument("--json", dest="format", action="store_const", const="json", help="the same as --format json")


def add_metric(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--metric", default=SCORE, help=f"a column of metrics.csv (default: {SCORE})")


def add_reference(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--reference", type=Path, help="a YAML file with the scores that count as 0 and 1: `CartPole-v1: [22, 500]`"
    )


def read_reference(path: Path | None) -> "Ranges | None":
    if path is None:
        return None
    from lit_rl.cli.config_files import read_mapping

    ranges = read_mapping(path, "a line such as `CartPole-v1: [22, 500]` for each task")
    for task, ends in ranges.items():
        is_pair = isinstance(ends, list) and len(ends) == 2 and all(isinstance(end, int | float) for end in ends)
        if not (is_pair and all(map(math.isfinite, ends)) and ends[0] != ends[1]):
            raise ConfigError(f"{path}: {task} needs two different numbers, as in [22, 500]; got {ends}.")
    return {str(task): ends for task, ends in ranges.items()}
