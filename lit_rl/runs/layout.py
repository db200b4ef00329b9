"""The names in a run's directory. Reading them needs no torch, so commands that only read runs start at once."""

from pathlib import Path

CONFIG = "config.yaml"
METRICS = "metrics.csv"
CHECKPOINTS = "checkpoints"
LAST_CHECKPOINT = f"{CHECKPOINTS}/last.ckpt"
LOCK = ".lock"
SCORE = "eval/return_mean"  # the column by which runs are judged

# Keys of a config.
FORMAT_KEY = "lit_rl_format"  # also of every other stored file
FORKED_FROM = "forked_from"  # the checkpoint from which the run starts if it has none of its own
FROM_PYTHON = "from_python"  # its Trainer and callbacks were code, so the config only describes the run


def short_name(path: Path) -> str:
    """`RUN` for a run's directory, and such as `RUN-best` for one of its checkpoints."""
    real = path.resolve()
    run = f"{real.parents[1].name}-" if real.parent.name == CHECKPOINTS else ""
    return run + (path.stem if path.is_file() else real.name)
