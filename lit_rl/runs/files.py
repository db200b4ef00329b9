"""Stored files: written whole or not at all, versioned, checked for damage, and read without running code."""

import contextlib
import itertools
import os
import pickle
import warnings
import zipfile
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from lit_rl.core.errors import CheckpointError, LitRLError
from lit_rl.core.typed_values import plain_scalar
from lit_rl.runs.layout import FORMAT_KEY, FORMAT_VERSION, check_format

PARTIAL_SUFFIX = ".partial"
_ARRAY, _SCALAR = "numpy_array", "numpy_scalar"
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
        with partial.open("w+b") as file:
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
    """It refuses to write what `read_file` could not load."""
    with replacing(path) as file:
        if foreign := save_and_scan({**content, FORMAT_KEY: FORMAT_VERSION}, file):
            raise UnloadableError(
                f"{path} is not written, as it could not be loaded safely: it would hold {', '.join(foreign)}. "
                "Keep only numbers, strings, lists, dicts, arrays and tensors in a state_dict."
            )


def save_and_scan(content: object, file: IO[bytes]) -> list[str]:
    """Returns the classes and functions in `content` that keep it from loading."""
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
    """`torch.load` ignores the checksums that its own files carry."""
    if not path.is_file():
        raise CheckpointError(f"There is no {kind} at {path}.")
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


def to_storable(value: Any) -> Any:
    """Swap NumPy values for tensors, which load safely. `from_storable` undoes it."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return {_ARRAY if isinstance(value, np.ndarray) else _SCALAR: torch.from_numpy(np.array(value))}
    if isinstance(value, defaultdict) or (isinstance(value, tuple) and hasattr(value, "_fields")):
        warnings.warn(
            f"A state_dict holds a {type(value).__name__}, which load_state_dict gets back as a plain "
            f"{'dict' if isinstance(value, dict) else 'tuple'}.",
            stacklevel=1,
        )
    if isinstance(value, dict):
        return _like(value, {plain_scalar(key): to_storable(item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        items = [to_storable(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    value = plain_scalar(value)
    if value is None or type(value) in (bool, int, float, str) or isinstance(value, torch.Tensor):
        return value
    raise CheckpointError(
        f"A state_dict holds a {type(value).__name__}, which cannot be loaded safely. "
        "Use numbers, strings, lists, dicts, arrays and tensors."
    )


def from_storable(value: Any) -> Any:
    if isinstance(value, dict):
        if isinstance(value.get(_ARRAY), torch.Tensor):
            return value[_ARRAY].cpu().numpy()
        if isinstance(value.get(_SCALAR), torch.Tensor):
            return value[_SCALAR].cpu().numpy()[()]
        return _like(value, {key: from_storable(item) for key, item in value.items()})
    return type(value)(map(from_storable, value)) if isinstance(value, list | tuple) else value


def _like(original: object, entries: dict[Any, Any]) -> dict[Any, Any]:
    """Safe loading knows these two kinds of dictionary."""
    return next((cls(entries) for cls in (Counter, OrderedDict) if isinstance(original, cls)), entries)
