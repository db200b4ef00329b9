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

from lit_rl.core.errors import ConfigError
from lit_rl.runs.files import keep_copy, replacing
from lit_rl.runs.layout import CHECKPOINTS, CONFIG, FROM_PYTHON, LOCK, METRICS
from lit_rl.runs.trust import signed_config


def default_directory(task: str, agent: str, arguments: list[str]) -> Path:
    """Under SLURM it is named after the job and the command, so that a requeued job finds it again."""
    job, suffix = os.environ.get("SLURM_JOB_ID"), time.strftime("%Y%m%d-%H%M%S")
    if job and os.environ.get("SLURM_JOB_NAME") not in ("bash", "interactive"):
        suffix = f"job{job}-{zlib.crc32(repr(arguments).encode()):08x}"
    name = f"{task.rpartition(':')[2]}-{agent}-{suffix}"
    return Path("runs") / re.sub(r"[^\w-]+", "-", name).lower()


@contextlib.contextmanager
def claim(directory: Path, *, resumes: bool, may_rename: bool) -> Iterator[Path]:
    """Hold the directory for a run. One that the run leaves empty is removed again."""
    try:
        if may_rename:
            directory = _make_new(directory)
        directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(directory / LOCK)
        lock.acquire(timeout=1)
    except Timeout:
        raise ConfigError(f"{directory} is in use by a running process. Choose another --run_dir.") from None
    except OSError as error:
        raise ConfigError(f"Cannot use {directory} as a run directory: {error.strerror}.") from error
    try:
        if not resumes and any((directory / name).exists() for name in (CONFIG, CHECKPOINTS, METRICS)):
            raise ConfigError(
                f"{directory} already holds a run. Continue it with --resume {directory}, or choose another --run_dir."
            )
        yield directory
    finally:
        with contextlib.suppress(OSError):
            (directory / LOCK).unlink()
            directory.rmdir()
        lock.release()


def write_config(directory: Path, text: str, name: str = CONFIG) -> None:
    """A config that differs from the stored one moves that to `config.1.yaml`, and so on."""
    path = directory / name
    if path.exists():
        if path.read_bytes() == text.encode():
            return
        keep_copy(path)
    with replacing(path) as file:
        file.write(text.encode())


def is_from_python(config: Path) -> bool:
    return f"{FROM_PYTHON}: true".encode() in config.read_bytes().splitlines()


def store_python_config(directory: Path, config: dict[str, object]) -> None:
    """Any other config that is there stays: it is the user's own, or that of `lit-rl fit`."""
    if not (directory / CONFIG).exists() or is_from_python(directory / CONFIG):
        write_config(directory, yaml.safe_dump(signed_config(config), sort_keys=False))


def _make_new(directory: Path) -> Path:
    directory.parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        candidate = directory if number == 1 else directory.with_name(f"{directory.name}-{number}")
        with contextlib.suppress(FileExistsError):
            candidate.mkdir()
            break
    return candidate
