"""Scores from elsewhere: a table with a row for each seed, as a person or a spreadsheet saves it."""

import csv
import io
import json
import math
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from lit_rl.errors import ConfigError

COLUMNS = ("task", "label", "score")
SEED = "seed"  # a column that may be there
FAILED = "failed"  # in place of a score
SUFFIXES = (".csv", ".tsv", ".xls", ".xlsx", ".ods")  # such a file is meant as a table, whatever it holds
MAX_TABLE_BYTES = 10_000_000
MAX_TITLE_LINES = 20
_FORM = f"A table of scores is a UTF-8 CSV file with the columns {', '.join(COLUMNS)}."
_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\u200e\u200f\u2060\ufeff"))
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class Row(NamedTuple):
    task: str
    label: str
    score: float | None  # None for a run that failed


def is_score_file(path: Path) -> bool:
    """Whether a file is meant as a table of scores, by its suffix or by its header."""
    if not path.is_file():
        return False
    if path.suffix.lower() in SUFFIXES:
        return True
    with path.open("rb") as file:
        start = file.read(8192)
    return _find_header(start.decode(json.detect_encoding(start), errors="replace")) is not None


def read_score_file(path: Path) -> list[Row]:
    """The rows of a table. Whatever could be misread is refused with its line."""
    delimiter, lines = _read_cells(path)
    decimal_mark = _decimal_mark(path, delimiter, lines)
    rows = []
    seeds = set()
    spellings: dict[tuple[str, str], str] = {}
    for line, cells in lines.items():
        place = f"{path}, line {line}"
        if not (cells["task"] and cells["label"]):
            raise ConfigError(f"{place} has no task or no label. Repeat both in every row.")
        for column in ("task", "label"):
            name = cells[column]
            folded = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
            first = spellings.setdefault((column, folded), name)
            if name != first:
                raise ConfigError(f"{place}: is {name} the {column} {first}? Spell them alike, or more differently.")
        seed = (cells["task"], cells["label"], cells.get(SEED))
        if cells.get(SEED) and seed in seeds:
            raise ConfigError(f"{place} repeats seed {cells[SEED]} of {cells['label']}. Keep one row for each seed.")
        seeds.add(seed)
        rows.append(Row(cells["task"], cells["label"], _score(cells["score"], decimal_mark, place)))
    return rows


def tidied(text: str) -> str:
    """Text without invisible marks, odd or doubled spaces, or split accents, so that what looks the same is equal."""
    text = unicodedata.normalize("NFC", text.translate(_INVISIBLE))
    return re.sub(r"[ \t\u00a0\u2000-\u200a\u202f\u3000]+", " ", text).strip()


def _read_cells(path: Path) -> tuple[str, dict[int, dict[str, str]]]:
    """The delimiter, and each line's cells by their column."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise ConfigError(f"{path} is larger than {MAX_TABLE_BYTES:,} bytes, the limit for a table of scores.")
    try:
        content = path.read_bytes()
        text = content.decode(json.detect_encoding(content))
        header = _find_header(text)
        if header is None:
            raise ConfigError(f"{path} has no header that names each column once. {_FORM}")
        delimiter, header_line, names = header
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        lines = {}
        for raw in reader:
            cells = [tidied(cell) for cell in raw]
            if reader.line_num <= header_line or not any(cells) or _names(cells) == names:
                continue
            if any(cells[len(names) :]) or len(cells) <= max(map(names.index, COLUMNS)):
                raise ConfigError(
                    f"{path}, line {reader.line_num} has more or fewer cells than the header. "
                    "Write scores with a decimal point."
                )
            lines[reader.line_num] = dict(zip(names, cells, strict=False))
    except (OSError, UnicodeError, csv.Error) as error:
        raise ConfigError(f"Cannot read {path}: {error}. {_FORM}") from error
    return delimiter, lines


def _find_header(text: str) -> tuple[str, int, list[str]] | None:
    """The delimiter with which an early line names the columns, that line's number, and its names."""
    for number, line in zip(range(1, MAX_TITLE_LINES + 2), io.StringIO(text, newline=""), strict=False):
        for delimiter in ",;\t|":
            names = _names([tidied(cell).strip('"') for cell in line.split(delimiter)])
            if all(names.count(name) == 1 for name in COLUMNS):
                (cells,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
                names = _names([tidied(cell) for cell in cells])  # a quoted name may hold the delimiter
                if set(COLUMNS) <= set(names):
                    return delimiter, number, names
    return None


def _names(cells: list[str]) -> list[str]:
    """A header's names in lower case. Empty ones at the end go, so that no surplus cell passes for a column's."""
    names = [cell.lower() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _decimal_mark(path: Path, delimiter: str, lines: dict[int, dict[str, str]]) -> str:
    """The file's decimal mark. `1,234` alone does not tell it, nor does `1.234` between semicolons."""
    scores = {line: cells["score"] for line, cells in lines.items()}
    unclear = {line: score for line, score in scores.items() if _MAY_BE_THOUSANDS.fullmatch(score)}
    clear = [score for line, score in scores.items() if line not in unclear]
    for mark in ".,":
        if any(re.search(rf"[{mark}]\d+$", score) for score in clear):
            return mark
    for line, score in unclear.items():
        if "," in score or delimiter == ";":
            raise ConfigError(
                f"{path}, line {line}: the score {score} may have decimals or thousands. "
                f"Write {score.replace(',', '.')}0 or {re.sub('[.,]', '', score)}."
            )
    return "."


def _score(text: str, decimal_mark: str, place: str) -> float | None:
    if text.lower() == FAILED:
        return None
    grouping = " '’" + {".": ",", ",": "."}[decimal_mark]
    plain = text.replace("−", "-")
    grouped = re.fullmatch(rf"([-+]?[1-9]\d{{0,2}}(?:[{grouping}]\d{{3}})+)(\{decimal_mark}\d*)?", plain)
    if grouped:
        plain = re.sub(f"[{grouping}]", "", plain)
    elif decimal_mark == "." and "," in plain:
        raise ConfigError(f"{place}: the score {text} has a comma, and others a point. Write all with a decimal point.")
    try:
        score = float(plain.replace(",", "."))
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise ConfigError(f"{place}: the score {text!r} is no number. For a run that failed, write {FAILED}.")
    return score
