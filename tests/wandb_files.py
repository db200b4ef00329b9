"""Reading what W&B has written offline."""

from pathlib import Path

from lit_rl.runs.wandb_logs import read_records


def wandb_runs(run):
    """The records of each offline W&B run in a run directory."""
    return [list(read_records(log)) for log in sorted(Path(run).glob("wandb/offline-run-*/*.wandb"))]
