"""How far a run is, at a cost that does not grow with its length."""

import csv
from pathlib import Path

TAIL_BYTES = 65_536


def last_count(metrics: Path, column: str) -> int:
    """The value in the last complete row of a `metrics.csv`, or 0 if there is none to read."""
    try:
        with metrics.open("rb") as file:
            header = file.readline(TAIL_BYTES)
            file.seek(max(metrics.stat().st_size - TAIL_BYTES, len(header)))
            # What follows the last line break is still being written.
            last_row = file.read(TAIL_BYTES).split(b"\n")[-2]
        names, values = csv.reader([header.decode("utf-8-sig"), last_row.decode()])
        return int(float(values[names.index(column)]))
    except (OSError, ValueError, IndexError, OverflowError, csv.Error):
        return 0
