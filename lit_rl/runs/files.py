"""Stored files: written whole or not at all, versioned, checked for damage, and read without running code."""

import contextlib
import io
import itertools
import os
import pickle
import zipfile
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import IO, Any

import numpy as np
import torch

from lit_rl.backend.lfs import refuse_lfs_pointer
from lit_rl.errors import CheckpointError, LitRLError
from lit_rl.runs.layout import FORMAT_KEY, FORMAT_VERSION, check_format
from lit_rl.runs.options.typed_values import SCALARS, plain_scalar

PARTIAL_SUFFIX = ".partial"
# A value that safe loading does not know is stored as a dictionary with one of these keys.
_ARRAY = "numpy_array"
_SCALAR = "numpy_scalar"
_DEQUE = "stored_deque"
_DEFAULTDICT = "stored_defaultdict"
_PATH = "stored_path"
_FACTORIES = {factory.__name__: factory for factory in (bool, int, float, str, list, dict, set, deque)}
_RESTORERS: dict[str, Callable[[Any], object]] = {
    _ARRAY: lambda tensor: tensor.cpu().numpy(),
    _SCALAR: lambda tensor: tensor.cpu().numpy()[()],
    _DEQUE: lambda stored: deque(stored["items"], stored["maxlen"]),
    _DEFAULTDICT: lambda stored: defaultdict(_FACTORIES[stored["factory"]], stored["items"]),
    _PATH: Path,
}
_DOS_FOLDER = 0x10


class UnloadableError(CheckpointError):
    """What was to be saved holds objects that only unpickling code would bring back."""


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write to a sibling file that takes the place of `path` only once it is complete."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        new_folders = [folder for folder in path.parents if not folder.exists()]
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.unlink(missing_ok=True)  # in a downloaded run it could be a link to any file
        with partial.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
        for entry in (path, *new_folders):  # before the caller deletes anything that this file supersedes
            _sync_folder(entry.parent)
    except LitRLError:
        raise
    except (OSError, RuntimeError) as error:
        # torch's writer turns a failed write into a RuntimeError of its own.
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise CheckpointError(f"Cannot write {path}: {cause}. What was saved before is intact.") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _sync_folder(folder: Path) -> None:
    with contextlib.suppress(OSError):  # Windows and some network file systems cannot
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def keep_copy(path: Path) -> None:
    """Copy `name.ext` to `name.1.ext`, or to the next free number."""
    names = (path.with_suffix(f".{number}{path.suffix}") for number in itertools.count(1))
    with replacing(next(name for name in names if not name.exists())) as file:
        file.write(path.read_bytes())


def write_file(path: Path, content: dict[str, Any]) -> None:
    """Write a file of ours, whole or not at all. What `read_file` could not load is refused."""
    with replacing(path) as file:
        foreign = save_and_scan({**content, FORMAT_KEY: FORMAT_VERSION}, file)
        if foreign:
            raise UnloadableError(
                f"{path} is not written, as it could not be loaded safely: it would hold {', '.join(foreign)}. "
                "Keep only numbers, strings, lists, dicts, arrays and tensors in a state_dict."
            )


def save_and_scan(content: object, file: IO[bytes]) -> list[str]:
    """Save `content`, and return the classes and functions in it that would keep it from loading."""
    wanted = torch.serialization.get_crc32_options()
    torch.serialization.set_crc32_options(True)
    try:
        torch.save(content, file)
        file.seek(0)
        return sorted(torch.serialization.get_unsafe_globals_in_checkpoint(file))
    except (pickle.PickleError, TypeError, AttributeError) as error:
        return [f"an object that is no plain data ({error})"]
    finally:
        torch.serialization.set_crc32_options(wanted)


def check_intact(path: Path, kind: str) -> None:
    """Compare a file with the checksums that it carries, which `torch.load` ignores."""
    if not path.is_file():
        raise CheckpointError(f"There is no {kind} at {path}.")
    refuse_lfs_pointer(path, CheckpointError)
    with _reading(path, kind), zipfile.ZipFile(path) as archive:
        # torch would take a member that is marked as a folder for empty, and leave its tensor unwritten.
        if archive.testzip() or any(member.external_attr & _DOS_FOLDER for member in archive.infolist()):
            raise zipfile.BadZipFile


@contextlib.contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except pickle.UnpicklingError as error:
        raise CheckpointError(f"{path} is not a lit_rl {kind}: it holds more than tensors and plain data.") from error
    except PermissionError as error:
        raise CheckpointError(f"Cannot read {path}: {error}.") from error
    except MemoryError:
        raise
    except Exception as error:  # damage can show as any error of the zip reader, a decompressor or torch
        raise CheckpointError(f"{path} is truncated, damaged or not a {kind}. Restore it from a copy.") from error


def read_file(path: Path, kind: str) -> dict[str, Any]:
    """Load a file of ours, or say what else it is."""
    check_intact(path, kind)
    with _reading(path, kind):
        content = torch.load(path, map_location="cpu", weights_only=True)
    check_format(content, f"{path}", kind)
    return content


def to_storable(value: Any, owner: str = "A state_dict") -> Any:
    """A form of `value` that loads safely, and that `from_storable` undoes. What has none is refused."""
    if value is None or type(value) in (bool, int, float, str) or isinstance(value, torch.Tensor):
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return {_ARRAY if isinstance(value, np.ndarray) else _SCALAR: torch.from_numpy(np.array(value))}
    if type(value) in (list, tuple):
        return type(value)(to_storable(item, owner) for item in value)
    if type(value) is deque:
        return {_DEQUE: {"items": to_storable(list(value), owner), "maxlen": value.maxlen}}
    if isinstance(value, defaultdict):
        if value.default_factory not in _FACTORIES.values():
            raise _unloadable(owner, "defaultdict with a factory of its own")
        items = to_storable(dict(value), owner)
        return {_DEFAULTDICT: {"items": items, "factory": getattr(value.default_factory, "__name__", None)}}
    if isinstance(value, dict):
        return _like(value, {_storable_key(key, owner): to_storable(item, owner) for key, item in value.items()})
    if type(value) is set:
        return {_storable_key(item, owner) for item in value}
    if isinstance(value, PurePath):
        return {_PATH: str(value)}
    return _storable_key(value, owner)


def from_storable(value: Any) -> Any:
    """The inverse of `to_storable`. A value that is restored already stays as it is."""
    if type(value) in (list, tuple):
        return type(value)(map(from_storable, value))
    if type(value) not in (dict, Counter, OrderedDict):
        return value
    entries = {key: from_storable(item) for key, item in value.items()}
    if len(entries) == 1:
        ((tag, stored),) = entries.items()
        is_users_key = tag in (_ARRAY, _SCALAR) and not isinstance(stored, torch.Tensor)
        if tag in _RESTORERS and not is_users_key:
            return _RESTORERS[tag](stored)
    return _like(value, entries)


def _storable_key(value: object, owner: str) -> object:
    """A value that gets no tag: NumPy's scalars become Python's, which are equal to them."""
    if type(value) is tuple:
        return tuple(_storable_key(item, owner) for item in value)
    value = plain_scalar(value)
    if type(value) not in SCALARS and save_and_scan(value, io.BytesIO()):
        raise _unloadable(owner, type(value).__name__)
    return value


def _unloadable(owner: str, kind: str) -> UnloadableError:
    return UnloadableError(
        f"{owner} holds a {kind}, which could not be loaded safely. Use numbers, strings, lists, tuples, sets, deques, "
        "dicts, arrays and tensors."
    )


def _like(original: object, entries: dict[Any, Any]) -> dict[Any, Any]:
    """Safe loading knows these two kinds of dictionary."""
    for cls in (Counter, OrderedDict):
        if isinstance(original, cls):
            return cls(entries)
    return entries
