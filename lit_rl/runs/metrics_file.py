"""`metrics.csv`, which a resumed run continues."""

import csv
import io
import os
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from lit_rl.errors import CheckpointError
from lit_rl.runs.files import keep_copy, replacing
from lit_rl.runs.layout import METRICS
from lit_rl.runs.locations import check_local
from lit_rl.runs.metrics_rows import as_text, number_in, read_rows


class MetricsFile(Logger):
    """Appends rows to `<directory>/metrics.csv`. The stock CSVLogger would erase the file on resume."""

    def __init__(self, directory: str | os.PathLike[str], with_step: bool = False) -> None:
        """The run's config, its record and by default its checkpoints go to the same directory.

        Args:
            directory: A local or mounted folder.
            with_step: Also write the column `step`, as CSVLogger does.
        """
        super().__init__()
        check_local(directory, "The directory of MetricsFile")
        self._with_step = with_step
        self.shown_version = ""  # Lightning's progress bar shows each version that differs among the loggers
        self.path = Path(directory) / METRICS
        self._columns: list[str] | None = None
        self._from_others: dict[str, Any] = {}

    @property
    def name(self) -> str:
        return ""

    @property
    def version(self) -> str:
        return self.shown_version

    @property
    def save_dir(self) -> str:
        return str(self.path.parent)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Do nothing, as they are in `config.yaml`."""

    @rank_zero_only
    def log_metrics(self, metrics: Any, step: int | None = None) -> None:
        if "env_steps" not in metrics:  # from a stock callback; it joins the next row
            self._from_others.update(metrics)
            return
        metrics = {**metrics, **self._from_others}
        self._from_others = {}
        if self._with_step:
            metrics["step"] = step
        if self._columns is None or not set(metrics) <= set(self._columns):
            self._rewrite([*read_rows(self.path), metrics])
            return
        try:
            with self.path.open("a", newline="", encoding="utf-8") as file:
                csv.DictWriter(file, self._columns).writerow({name: as_text(value) for name, value in metrics.items()})
        except OSError as error:
            raise CheckpointError(f"Cannot write {self.path}: {error}. What was saved before is intact.") from error

    @rank_zero_only
    def rewind(self, column: str, last: int) -> None:
        """Drop the rows whose `column` is above `last`, which a resumed run is about to write again."""
        self._from_others = {}
        rows = read_rows(self.path)
        kept = [row for row in rows if number_in(row, column, self.path) <= last]
        if rows and not last:  # a run that starts over would not write them again
            keep_copy(self.path)
        if len(kept) < len(rows):
            self._rewrite(kept)

    def _rewrite(self, rows: list[dict[str, Any]]) -> None:
        self._columns = list(dict.fromkeys(["env_steps", *(name for row in rows for name in row)]))
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns)
        writer.writerow({name: as_text(name) for name in self._columns})
        writer.writerows({name: as_text(value) for name, value in row.items()} for row in rows)
        with replacing(self.path) as file:
            file.write(text.getvalue().encode())
