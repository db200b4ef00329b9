"""The files that runs learn from or play against, which must stay the same for as long as a sweep or study goes on."""

import contextlib
import glob
import hashlib
import importlib.util
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lit_rl.envs.games.saved_opponents import LIVE, SELF_PLAY
from lit_rl.errors import CheckpointError, ConfigError
from lit_rl.runs.files import replacing
from lit_rl.runs.layout import FORMAT_KEY, FORMAT_VERSION, LAST_CHECKPOINT, check_format
from lit_rl.runs.remote import is_url, local_checkpoint

INPUTS = "inputs.json"
DATASET_PARTS = ("data", "meta", "videos", "images")  # the folders of a Minari or LeRobot data set


@dataclass(frozen=True)
class Input:
    """A data set, or the checkpoint of another run."""

    name: str  # as an option gives it
    is_dataset: bool
    fingerprint: str | None  # of its bytes; None if this machine has no such files
    stamp: str  # of their sizes and times

    @classmethod
    def read(cls, name: str, *, is_dataset: bool) -> "Input":
        try:
            with _local_files(name, is_dataset=is_dataset) as files:
                stamp = _stamp(files)
                return cls(name, is_dataset, _fingerprint(files), stamp)
        except OSError as error:
            raise ConfigError(f"Cannot read {error.filename}: {error.strerror}.") from error

    def check_unchanged(self) -> None:
        """Refuse an input that has changed since it was read, as a run may start long after the command did."""
        if self.fingerprint is None:
            return
        with _local_files(self.name, is_dataset=self.is_dataset) as files:
            if _stamp(files) != self.stamp and _fingerprint(files) != self.fingerprint:
                raise CheckpointError(f"{self.name} has changed since the command began. Put it back as it was.")


class InputFinder:
    """Finds the inputs that configs name, and reads each only once."""

    def __init__(self) -> None:
        self._read: dict[str, Input] = {}

    def named_by(self, config: Mapping[str, Any]) -> tuple[Input, ...]:
        demonstrations = config["data"].get("demonstrations") or {}
        demonstrations = demonstrations.get("init_args", demonstrations)
        datasets = list(_texts_in([config["data"].get("dataset"), demonstrations.get("dataset")]))
        runs = [config.get("init_from"), config["data"].get("opponent"), config["evaluation"]["opponents"]]
        names = [*datasets, *(name for name in _texts_in(runs) if name not in ("random", SELF_PLAY, LIVE))]
        for name in names:
            if name not in self._read:
                self._read[name] = Input.read(name, is_dataset=name in datasets)
        return tuple(self._read[name] for name in names)


def check_inputs(folder: Path, inputs: Iterable[Input]) -> None:
    """Refuse inputs that are not what the runs in `folder` had."""
    stored = _stored_fingerprints(folder)
    for one in inputs:
        if stored.get(one.name, one.fingerprint) != one.fingerprint:
            change = "is gone" if one.fingerprint is None else "has changed"
            raise ConfigError(
                f"{one.name} {change} since the runs in {folder} used it, so further runs could not be compared with "
                "them. Put it back as it was, or choose another --out. If it was only saved anew, delete "
                f"{folder / INPUTS}."
            )


def store_inputs(folder: Path, inputs: Iterable[Input]) -> None:
    fingerprints = {one.name: one.fingerprint for one in inputs if one.fingerprint is not None}
    if fingerprints and fingerprints != _stored_fingerprints(folder):
        with replacing(folder / INPUTS) as file:
            file.write(json.dumps({FORMAT_KEY: FORMAT_VERSION, "fingerprints": fingerprints}, indent=2).encode())


def _stored_fingerprints(folder: Path) -> dict[str, str]:
    path = folder / INPUTS
    if not path.is_file():
        return {}
    try:
        content = json.loads(path.read_bytes())
        check_format(content, str(path), "list of inputs")
        return dict(content["fingerprints"])
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise ConfigError(f"{path} is damaged. Restore it from a copy, or delete it.") from error


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts_in(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _texts_in(item)


@contextlib.contextmanager
def _local_files(name: str, *, is_dataset: bool) -> Iterator[list[Path]]:
    if is_url(name) and not is_dataset:
        with local_checkpoint(name) as checkpoint:
            yield [checkpoint]
    else:
        yield _files_of(name, is_dataset=is_dataset)


def _files_of(name: str, *, is_dataset: bool) -> list[Path]:
    path = Path(name).expanduser()
    if is_dataset:
        path = _dataset_home(path)
    elif path.is_dir():
        path = path / LAST_CHECKPOINT
    if path.is_file():
        return [path]
    patterns = [f"{part}/**" for part in DATASET_PARTS] if (path / "data").is_dir() else ["*"]
    # Unlike Path.glob, this follows links and passes hidden files by.
    found = [path / file for pattern in patterns for file in glob.glob(pattern, root_dir=path, recursive=True)]
    return sorted(file for file in found if file.is_file())


def _dataset_home(path: Path) -> Path:
    """The folder or file of a data set, which may also be named by one of its files or by its Minari id."""
    if path.parts[-2:] == ("meta", "info.json"):
        return path.parents[1]
    if path.name in ("metadata.json", "main_data.hdf5") and (path.parent / "metadata.json").is_file():
        return path.parent
    if path.exists() or path.is_absolute() or importlib.util.find_spec("minari") is None:
        return path
    return Path(importlib.import_module("minari").storage.get_dataset_path(path.as_posix()))


def _stamp(files: list[Path]) -> str:
    statuses = [file.stat() for file in files]
    return hashlib.sha256(repr([(one.st_size, one.st_mtime_ns) for one in statuses]).encode()).hexdigest()


def _fingerprint(files: list[Path]) -> str | None:
    if not files:
        return None
    total = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()
