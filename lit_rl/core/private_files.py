"""Whether other accounts can change a file or a folder."""

import os
import stat
from pathlib import Path

OPEN_TO_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def is_private(path: Path) -> bool:
    """Whether it is this user's, and no other account may read or change it."""
    if os.name != "posix":  # elsewhere, the user's own folders are private by their access lists
        return True
    status = path.stat()
    return status.st_uid == os.geteuid() and not status.st_mode & OPEN_TO_OTHERS


def replaceable_parent(path: Path) -> Path | None:
    """A folder above `path` in which any account, or one that owns it, could put something else in its place."""
    if os.name != "posix":
        return None
    for folder in path.resolve().parents:
        status = folder.stat()
        is_guarded = not status.st_mode & stat.S_IWOTH or status.st_mode & stat.S_ISVTX
        if status.st_uid not in (0, os.geteuid()) or not is_guarded:
            return folder
    return None
