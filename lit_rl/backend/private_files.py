"""Files and folders that no other account can read or change."""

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


def make_private_folder(folder: Path) -> bool:
    """Make a folder that only this user can enter. False if that fails, or if another account could have filled it."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.name == "posix":
            status = folder.stat()
            if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                return False
            folder.chmod(0o700)
    except OSError:
        return False
    return os.access(folder, os.W_OK)
