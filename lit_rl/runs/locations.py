"""Where a run may be written. This needs no torch."""

import os
import re

from lit_rl.errors import ConfigError

# `Path` turns `s3://bucket` into `s3:/bucket`. A single letter is a drive.
_URL = re.compile(r"[A-Za-z][\w+.-]+:(?=[/\\:]|$)")


def is_local(location: str | os.PathLike[str]) -> bool:
    return not _URL.match(os.fspath(location))


def check_local(location: str | os.PathLike[str], name: str) -> None:
    """Refuse a URL as the place to write to. `name` is the option that gave it."""
    if not is_local(location):
        raise ConfigError(
            f"{name} must be a local or mounted folder, not the URL {location}: a run locks, renames and appends to "
            "its files. Train in a folder, and copy that when you like."
        )
