"""`metrics.csv`, which a resumed run continues."""

import csv
import io
import os
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from lit_rl.core.errors import CheckpointError
from lit_rl.runs.files import keep_copy, replacing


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
                csv.DictWriter(file, self._columns).writerow(metrics)
        except OSError as error:
            raise CheckpointError(f"Cannot write {self.path}: {error}. What was saved before is intact.") from error

    @rank_zero_only
    def rewind(self, column: str, last: int) -> None:
        """Drop the rows whose `column` is above `last`, which a resumed run is about to write again."""
        rows, self._from_others = read_rows(self.path), {}
        kept = [row for row in rows if float(row.get(column) or 0) <= last]
        if rows and not last:  # a run that starts over would not write them again
            keep_copy(self.path)
        if len(kept) < len(rows):
            self._rewrite(kept)

    def _rewrite(self, rows: list[dict[str, Any]]) -> None:
        self._columns = list(dict.fromkeys(["env_steps", *(name for row in rows for name in row)]))
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns)
        writer.writeheader()
        writer.writerows(rows)
        with replacing(self.path) as file:
            file.write(text.getvalue().encode())


def read_rows(path: Path) -> list[dict[str, str]]:
    """The complete rows of a metrics file. A killed run can leave half a line."""
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    return list(csv.DictReader(io.StringIO(text[: text.rfind("\n") + 1])))
