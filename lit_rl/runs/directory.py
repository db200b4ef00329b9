"""A run's directory, which one process at a time may use."""

import contextlib
import itertools
import os
import re
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from lit_rl.errors import ConfigError
from lit_rl.runs.config_text import ConfigDumper
from lit_rl.runs.files import keep_copy, replacing
from lit_rl.runs.layout import (
    CHECKPOINTS,
    CONFIG,
    FORMAT_KEY,
    FROM_PYTHON,
    LAST_CHECKPOINT,
    LOCK,
    METRICS,
    PYTHON_CALLBACKS,
    RECORD,
)
from lit_rl.runs.options.typed_values import UNSAVED
from lit_rl.runs.record import RunRecord
from lit_rl.runs.trust import signed_config


class InUseError(ConfigError):
    """Another process holds the directory."""


def default_directory(task: str, agent: str, arguments: list[str]) -> Path:
    """The directory of a run that names none.

    Under SLURM or a W&B sweep it is named after the job and the command, so that a requeued job finds it again.
    """
    command = f"{zlib.crc32(repr(arguments).encode()):08x}"
    job = os.environ.get("SLURM_JOB_ID")
    if sweep_trial():
        suffix = f"{sweep_trial()}-{command}"
    elif job and os.environ.get("SLURM_JOB_NAME") not in ("bash", "interactive"):
        suffix = f"job{job}-{command}"
    else:
        suffix = time.strftime("%Y%m%d-%H%M%S")
    name = f"{task.rpartition(':')[2]}-{agent}-{suffix}"
    return Path("runs") / re.sub(r"[^\w-]+", "-", name).lower()


def sweep_trial() -> str | None:
    """A name for the run that the agent of a W&B sweep has started. A run that the sweep requeues has the same."""
    if os.environ.get("WANDB_SWEEP_ID") and os.environ.get("WANDB_RUN_ID"):
        return "trial-" + re.sub(r"\W", "-", os.environ["WANDB_RUN_ID"]).lower()
    return None


def is_requeued_job(directory: Path) -> bool:
    """Whether a run in this directory would be this job's own, which SLURM or a W&B sweep has started again."""
    if sweep_trial():
        return f"{sweep_trial()}-" in directory.name
    return os.environ.get("SLURM_RESTART_COUNT", "0") != "0"


@contextlib.contextmanager
def claim(directory: Path, *, resumes: bool, may_rename: bool) -> Iterator[Path]:
    """Hold the directory for `lit-rl fit`. A new run refuses one that holds another."""
    if may_rename:
        directory = _make_new(directory)
    with hold(directory, "another --run_dir", is_new=may_rename):
        if not resumes and holds_run(directory):
            raise ConfigError(
                f"{directory} already holds a run. Continue it with --resume {directory}, or choose another --run_dir."
            )
        yield directory


@contextlib.contextmanager
def hold(directory: Path, other: str = "another directory", *, is_new: bool = False) -> Iterator[None]:
    """Lock a directory for a run. One that was made for it, and that it leaves empty, is removed again."""
    try:
        is_new = is_new or not directory.exists()
        directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(directory / LOCK)
        lock.acquire(timeout=1)
    except Timeout:
        raise InUseError(f"{directory} is in use by a running process. Choose {other}.") from None
    except OSError as error:
        raise _unusable(directory, error) from error
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            (directory / LOCK).unlink()
            if is_new:
                directory.rmdir()
        lock.release()


def holds_run(directory: Path) -> bool:
    return any((directory / name).exists() for name in (CONFIG, CHECKPOINTS, METRICS, RECORD))


def is_last_checkpoint(source: str | os.PathLike[str] | None, directory: Path | None) -> bool:
    """Whether a `ckpt_path` is where the run in `directory` left off."""
    if source is None or directory is None:
        return False
    last = directory / LAST_CHECKPOINT
    places = (directory, last, directory / last.name)
    return Path(source).expanduser().resolve() in [place.resolve() for place in places]


def write_record(directory: Path, record: RunRecord) -> None:
    with replacing(directory / RECORD) as file:
        file.write(record.to_json().encode())


def write_config(directory: Path, text: str, name: str = CONFIG) -> None:
    """Store a config. If it differs from the one that is there, that is kept as `config.1.yaml`, and so on."""
    path = directory / name
    if path.exists():
        if path.read_bytes() == text.encode():
            return
        keep_copy(path)
    with replacing(path) as file:
        file.write(text.encode())


def is_from_python(config: Path) -> bool:
    return f"{FROM_PYTHON}: true".encode() in config.read_bytes().splitlines()


def is_complete_from_python(directory: Path) -> bool:
    """Whether the config of a run from Python says all that a resume needs, so that `lit-rl fit` can go on with it."""
    if not (directory / CONFIG).is_file() or not (directory / LAST_CHECKPOINT).is_file():
        return False
    text = (directory / CONFIG).read_bytes()
    has_code = UNSAVED.encode() in text or PYTHON_CALLBACKS.encode() in text
    return b"checkpoint:" in text.splitlines() and not has_code


def is_written_by_command(directory: Path) -> bool:
    """Whether the config there is one that `lit-rl fit` stored."""
    config = directory / CONFIG
    return config.is_file() and f"{FORMAT_KEY}:".encode() in config.read_bytes() and not is_from_python(config)


def store_python_config(directory: Path, config: dict[str, object]) -> None:
    """Store the description of a run from Python, unless the user's own config or that of `lit-rl fit` is there."""
    if not (directory / CONFIG).exists() or is_from_python(directory / CONFIG):
        write_config(directory, yaml.dump(signed_config(config), Dumper=ConfigDumper, sort_keys=False))


def _make_new(directory: Path) -> Path:
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            candidate = directory if number == 1 else directory.with_name(f"{directory.name}-{number}")
            with contextlib.suppress(FileExistsError):
                candidate.mkdir()
                break
    except OSError as error:
        raise _unusable(directory, error) from error
    return candidate


def _unusable(directory: Path, error: OSError) -> ConfigError:
    return ConfigError(f"Cannot use {directory} as a run directory: {error.strerror}.")
