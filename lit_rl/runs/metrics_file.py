"""`metrics.csv`, which a resumed run continues."""

import csv
import io
import os
import re
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from lit_rl.core.errors import CheckpointError
from lit_rl.runs.files import keep_copy, replacing

_FORMULA = re.compile(r"'*[-+=@\t\r]")  # a spreadsheet would run such text, unless a quote comes first


class MetricsFile(Logger):
    """Appends rows to `<directory>/metrics.csv`. The stock CSVLogger would erase the file on resume."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        super().__init__()
        self.path = Path(directory) / "metrics.csv"
        self._columns: list[str] | None = None
        self._from_others: dict[str, Any] = {}

    @property
    def name(self) -> str:
        return ""

    @property
    def version(self) -> str:
        return ""

    @property
    def save_dir(self) -> str:
        return str(self.path.parent)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """They are in `config.yaml`."""

    @rank_zero_only
    def log_metrics(self, metrics: Any, step: int | None = None) -> None:
        if "env_steps" not in metrics:  # from a stock callback; it joins the next row
            self._from_others.update(metrics)
            return
        metrics, self._from_others = {**metrics, **self._from_others}, {}
        if self._columns is None or not set(metrics) <= set(self._columns):
            self._rewrite([*read_rows(self.path), metrics])
            return
        try:
            with self.path.open("a", newline="", encoding="utf-8") as file:
                csv.DictWriter(file, self._columns).writerow({name: _as_text(value) for name, value in metrics.items()})
        except OSError as error:
            raise CheckpointError(f"Cannot write {self.path}: {error}. What was saved before is intact.") from error

    @rank_zero_only
    def rewind(self, column: str, last: int) -> None:
        """Drop the rows whose `column` is above `last`, which a resumed run is about to write again."""
        rows, self._from_others = read_rows(self.path), {}
        kept = [row for row in rows if number_in(row, column, self.path) <= last]
        if rows and not last:  # a run that starts over would not write them again
            keep_copy(self.path)
        if len(kept) < len(rows):
            self._rewrite(kept)

    def _rewrite(self, rows: list[dict[str, Any]]) -> None:
        self._columns = list(dict.fromkeys(["env_steps", *(name for row in rows for name in row)]))
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns)
        writer.writerow({name: _as_text(name) for name in self._columns})
        writer.writerows({name: _as_text(value) for name, value in row.items()} for row in rows)
        with replacing(self.path) as file:
            file.write(text.getvalue().encode())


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


def number_in(row: dict[str, str], column: str, path: Path) -> float:
    try:
        return float(row.get(column) or 0)
    except ValueError as error:
        raise _unreadable(path, f"its {column} holds {row[column]!r}") from error


def _unreadable(path: Path, cause: str) -> CheckpointError:
    return CheckpointError(f"Cannot read {path}: {cause}. Save it as UTF-8, with commas and plain numbers.")


def _as_text(value: object) -> object:
    if not (isinstance(value, str) and _FORMULA.match(value)):
        return value
    try:
        float(value)
    except ValueError:
        return f"'{value}"
    return value


def _as_written(text: str) -> str:
    return text.removeprefix("'") if _FORMULA.match(text) else text
