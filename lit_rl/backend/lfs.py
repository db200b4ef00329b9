"""Git LFS pointers, which a clone holds in place of its large files until they are fetched."""

from pathlib import Path

from lit_rl.errors import LitRLError

POINTER_START = b"version https://git-lfs.github.com/spec/"


def refuse_lfs_pointer(path: Path, error: type[LitRLError]) -> None:
    """Raise `error` if the file is a Git LFS pointer. A file that cannot be opened is left to its reader."""
    try:
        with path.open("rb") as file:
            start = file.read(len(POINTER_START))
    except OSError:
        return
    if start == POINTER_START:
        raise error(
            f"{path} is only a Git LFS pointer: its content was never downloaded. Install git-lfs, and run "
            "`git lfs pull` in the repository that it came from."
        )
