"""The names in a run's directory. Reading them needs no torch, so commands that only read runs start at once."""

from pathlib import Path

from lit_rl.errors import CheckpointError

FORMAT_VERSION = 2

CONFIG = "config.yaml"
METRICS = "metrics.csv"
RECORD = "run.json"
CHECKPOINTS = "checkpoints"
LAST_CHECKPOINT = f"{CHECKPOINTS}/last.ckpt"
LOCK = ".lock"
SCORE = "eval/return_mean"  # the column by which runs are judged

# Keys of a config.
FORMAT_KEY = "lit_rl_format"  # also of every other stored file
SIGNATURE = "signature"  # also of a checkpoint; it shows who wrote the file
FORKED_FROM = "forked_from"  # the checkpoint from which the run starts if it has none of its own
FROM_PYTHON = "from_python"  # its Trainer and callbacks were code, so the config only describes the run
PYTHON_CALLBACKS = "python_callbacks"  # the names of those that may have changed what such a run learned

# Keys of a checkpoint.
AGENT_KEY = "lit_rl_agent"
DATA_KEY = "lit_rl_data"  # within the DataModule's state
RUN_KEY = "lit_rl_run"  # which run it is of, and which callbacks have ended that
TASK_KEY = "lit_rl_task"  # what the run is scored on
SAVED_AGENT = "saved_agent"  # within an opponent that is the copy of another run: the checkpoint of its agent


def short_name(path: Path) -> str:
    """`RUN` for a run's directory, and such as `RUN-best` for one of its checkpoints."""
    real = path.resolve()
    name = path.stem if path.is_file() else real.name
    if real.parent.name == CHECKPOINTS:
        return f"{real.parents[1].name}-{name}"
    return name


def check_format(content: object, name: str, kind: str) -> int:
    """The format version of what a file holds, if this release can read it."""
    version = content.get(FORMAT_KEY) if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise CheckpointError(f"{name} is not a lit_rl {kind}: it has no format version.")
    if version > FORMAT_VERSION:
        raise CheckpointError(
            f"{name} has format {version}, from a newer lit_rl; this one reads up to {FORMAT_VERSION}. Upgrade it."
        )
    return version
