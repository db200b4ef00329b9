"""A study's file: Optuna's journal, made to outlast a kill or a full disk."""

import json
import os
from pathlib import Path
from typing import Any

import optuna
from filelock import BaseFileLock, FileLock
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage

from lit_rl.errors import CheckpointError, ConfigError

JOURNAL = "study.log"
ENTRY_START = b'{"op_code":'


def open_journal(folder: Path) -> JournalStorage:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return JournalStorage(_Backend(folder))


def lock_in(folder: Path, name: str) -> BaseFileLock:
    """A lock that the system frees when its holder dies."""
    return FileLock(folder / ".locks" / name)


def damaged(folder: Path) -> ConfigError:
    return ConfigError(f"{folder / JOURNAL} is damaged, or is no study. Choose another --out.")


def mend_journal(folder: Path) -> None:
    """Take out each entry that was written only in part."""
    if not (folder / JOURNAL).exists():
        return
    with lock_in(folder, JOURNAL):
        _mend(folder)
    # Optuna's own lock, of a program that died with it, would hold up any other that opens the study.
    (folder / f"{JOURNAL}.lock").unlink(missing_ok=True)


class _Backend(JournalFileBackend):
    def __init__(self, folder: Path) -> None:
        self._path = folder / JOURNAL
        super().__init__(os.fspath(self._path), lock_obj=_WritingLock(folder))

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        try:
            super().append_logs(logs)
        except OSError as error:
            raise CheckpointError(
                f"Cannot write {self._path}: {error.strerror}. Once that is mended, the same command goes on."
            ) from error


class _WritingLock(JournalFileOpenLock):
    """A lock whose holder finds the journal at the end of a line. Optuna's locks would outlive a killed holder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = lock_in(folder, JOURNAL)

    def acquire(self) -> bool:
        self._lock.acquire()
        try:
            if not _ends_a_line(self._folder / JOURNAL):
                _mend(self._folder)
        except BaseException:
            self._lock.release()
            raise
        return True

    def release(self) -> None:
        self._lock.release()


def _ends_a_line(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 1, 0))
        return file.read(1) in (b"", b"\n")


def _mend(folder: Path) -> None:
    """Blank out torn entries. Whole ones stay in place, as other processes remember how far they have read."""
    path = folder / JOURNAL
    *lines, unfinished = path.read_bytes().split(b"\n")
    torn: dict[int, int] = {}  # the length of each torn entry that another follows on its line, by its offset
    end = 0
    for line in lines:
        if not _is_entry(line):
            last_start = line.rfind(ENTRY_START)
            if last_start <= 0 or not _is_entry(line[last_start:]):
                raise damaged(folder)
            torn[end] = last_start
        end += len(line) + 1
    if not lines and not ENTRY_START.startswith(unfinished[: len(ENTRY_START)]):
        raise damaged(folder)
    if not torn and not unfinished:
        return
    with path.open("r+b") as file:
        for offset, length in torn.items():
            file.seek(offset)
            file.write(b" " * length)
        file.truncate(end)


def _is_entry(line: bytes) -> bool:
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError):
        return False
    return isinstance(entry, dict) and "op_code" in entry
