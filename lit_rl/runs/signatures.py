"""Signatures that tell this user's stored files from other people's.

Owning a file is no evidence, as one owns a download. So each file carries a keyed hash, whose key never leaves the
user's home.
"""

import contextlib
import hashlib
import hmac
import os
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import platformdirs

from lit_rl.backend.private_files import is_private
from lit_rl.runs.layout import SIGNATURE

KEY_BYTES = 32


def key_path() -> Path:
    return platformdirs.user_config_path("lit_rl", appauthor=False) / "signing.key"


def private_key() -> bytes | None:
    """This user's key, which is made on first use. None if there is no private place for one."""
    path = key_path()
    try:
        if not path.exists():
            _make_key(path)
        key = path.read_bytes()
    except OSError:
        return None
    if len(key) != KEY_BYTES or not is_private(path):
        return None
    return key


def signed(content: Mapping[str, object]) -> dict[str, object]:
    """A checkpoint or a config with its signature, or without one if this user can have no key."""
    unsigned = {name: value for name, value in content.items() if name != SIGNATURE}
    key = private_key()
    if key is None:
        return unsigned
    return {**unsigned, SIGNATURE: _signature(unsigned, key)}


def is_signed(content: Mapping[str, object]) -> bool:
    """Whether this user signed it, and none of its text has changed since."""
    given = content.get(SIGNATURE)
    if not isinstance(given, str) or not given.isascii():
        return False
    expected = signed(content).get(SIGNATURE)
    return isinstance(expected, str) and hmac.compare_digest(given, expected)


def _make_key(path: Path) -> None:
    """Of several processes that start at once, as on a cluster, the first one's key holds for all."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    descriptor, draft = tempfile.mkstemp(dir=path.parent)  # only its owner may read it
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(secrets.token_bytes(KEY_BYTES))
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(FileExistsError):
            os.link(draft, path)
    finally:
        os.unlink(draft)


def _signature(content: Mapping[str, object], key: bytes) -> str:
    """It covers text alone. Only text can name code, so numbers may be edited."""
    message = "\n".join(sorted(_texts(content, place=())))
    digest = hmac.new(key, message.encode(errors="backslashreplace"), hashlib.sha256)
    return f"hmac-{digest.hexdigest()}"


def _texts(value: object, place: tuple[object, ...]) -> Iterator[str]:
    """Each text within a value, with the keys and positions that lead to it."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _texts(item, (*place, name))
    elif isinstance(value, list | tuple):
        for position, item in enumerate(value):
            yield from _texts(item, (*place, position))
    elif isinstance(value, set | frozenset):
        for item in value:
            yield from _texts(item, place)
    elif isinstance(value, str | bytes):
        yield repr((place, value))
