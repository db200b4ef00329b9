"""How a run ended: from its record, or without one from the traces that it left."""

import math
from pathlib import Path

from lit_rl.analysis.settings import Options
from lit_rl.runs.layout import METRICS, PYTHON_CALLBACKS, SCORE
from lit_rl.runs.metrics_rows import curve_in, number_in
from lit_rl.runs.record import Ending, RunRecord

Rows = list[dict[str, str]]


def ending_of(run_dir: Path, record: RunRecord | None, options: Options, rows: Rows) -> tuple[Ending, str | None]:
    """The ending with its cause. A short run that left no word of why counts as stopped."""
    if record is not None:
        return record.ending, record.cause
    _, losses = curve_in(rows, "env_steps", "train/loss", run_dir / METRICS)
    if len(losses) and not math.isfinite(losses[-1]):
        return Ending.FAILED, f"Its last train/loss is {losses[-1]}."
    planned = planned_length(options)
    if planned and progress(run_dir, rows, options) >= planned:
        return Ending.FINISHED, None
    error = _error_in_sweep_log(run_dir)
    if error is not None:
        return Ending.FAILED, error
    if run_dir.with_name(f"{run_dir.name}.done").is_file() or has_stopped_by_rule(run_dir, options, rows):
        return Ending.FINISHED, None
    return Ending.STOPPED, None


def clock_column(options: Options) -> str:
    """The column of `metrics.csv` in which the run's length is counted. An offline run takes no steps."""
    if any(key == "data.dataset" or key.startswith("data.dataset.") for key in options):
        return "updates"
    return "env_steps"


def planned_length(options: Options) -> float:
    """The steps or updates that the run was to take; 0 if the config does not say."""
    try:
        return float(options.get("data.total_steps") or options.get("data.total_updates") or 0)
    except ValueError:  # another program wrote it
        return 0


def progress(run_dir: Path, rows: Rows, options: Options) -> float:
    """The steps or updates that the run has taken."""
    if not rows:
        return 0
    return number_in(rows[-1], clock_column(options), run_dir / METRICS)


def has_stopped_by_rule(run_dir: Path, options: Options, rows: Rows) -> bool:
    """Whether the run reached its `stop_at_return`, or has a callback that may end it."""
    if any("EarlyStopping" in options.get(key, "") for key in ("trainer.callbacks", PYTHON_CALLBACKS)):
        return True
    enough = options.get("evaluation.stop_at_return")
    if enough is None:
        return False
    _, scores = curve_in(rows, "env_steps", SCORE, run_dir / METRICS)
    return len(scores) > 0 and scores[-1] >= float(enough)


def _error_in_sweep_log(run_dir: Path) -> str | None:
    """The error that ended the latest attempt, from the output that a sweep keeps beside the run."""
    log = run_dir.with_name(f"{run_dir.name}.log")
    if not log.is_file():
        return None
    latest_attempt = log.read_text(encoding="utf-8", errors="replace").rpartition(f", {run_dir.name}\n")[2]
    lines = latest_attempt.strip().splitlines()
    for line in lines:
        if line.startswith("Error: ") and "trainer.max_time" not in line:
            return line.removeprefix("Error: ")
    if "Traceback (most recent call last):" in lines and lines[-1] != "KeyboardInterrupt":
        return lines[-1]
    return None
