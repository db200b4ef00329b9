"""Stored files: written whole or not at all, versioned, and read without running code."""

import contextlib
import io
import itertools
import os
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from lit_rl.core.errors import CheckpointError

FORMAT_KEY = "lit_rl_format"
FORMAT_VERSION = 1
PARTIAL_SUFFIX = ".partial"
_ARRAY, _SCALAR = "numpy_array", "numpy_scalar"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write to a sibling file that takes the place of `path` only once it is complete."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except (OSError, RuntimeError) as error:
        # torch's writer turns a failed write into a RuntimeError of its own.
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise CheckpointError(f"Cannot write {path}: {cause}. What was saved before is intact.") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def keep_copy(path: Path) -> None:
    """Copy `name.ext` to `name.1.ext`, or to the next free number."""
    names = (path.with_suffix(f".{number}{path.suffix}") for number in itertools.count(1))
    with replacing(next(name for name in names if not name.exists())) as file:
        file.write(path.read_bytes())


def write_file(path: Path, content: dict[str, Any]) -> None:
    with replacing(path) as file:
        torch.save({**content, FORMAT_KEY: FORMAT_VERSION}, file)


def read_file(path: Path, kind: str, map_location: Any = "cpu") -> dict[str, Any]:
    """Load a file of ours, or say what else it is."""
    if not path.is_file():
        raise CheckpointError(f"There is no {kind} at {path}.")
    try:
        content = torch.load(path, map_location=map_location, weights_only=True)
    except pickle.UnpicklingError as error:
        raise CheckpointError(f"{path} is not a lit_rl {kind}: it holds more than tensors and plain data.") from error
    except PermissionError as error:
        raise CheckpointError(f"Cannot read {path}: {error}.") from error
    except (
        RuntimeError,
        OSError,
        EOFError,
        KeyError,
        IndexError,
        ValueError,
        io.UnsupportedOperation,
    ) as error:
        raise CheckpointError(f"{path} is truncated, damaged or not a {kind}. Restore it from a copy.") from error
    check_format(content, f"{path}", kind)
    return content


def check_format(content: Any, name: str, kind: str) -> None:
    version = content.get(FORMAT_KEY) if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise CheckpointError(f"{name} is not a lit_rl {kind}: it has no format version.")
    if version > FORMAT_VERSION:
        raise CheckpointError(
            f"{name} has format {version}, from a newer lit_rl; this one reads up to {FORMAT_VERSION}. Upgrade it."
        )


def to_storable(value: Any) -> Any:
    """Swap NumPy values for tensors, which load safely. `from_storable` undoes it."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return {_ARRAY if isinstance(value, np.ndarray) else _SCALAR: torch.from_numpy(np.array(value))}
    if isinstance(value, dict):
        return {key.item() if isinstance(key, np.generic) else key: to_storable(v) for key, v in value.items()}
    if isinstance(value, list | tuple):
        items = [to_storable(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if value is None or type(value) in (bool, int, float, str) or isinstance(value, torch.Tensor):
        return value
    raise CheckpointError(
        f"A state_dict holds a {type(value).__name__}, which cannot be loaded safely. "
        "Use numbers, strings, lists, dicts, arrays and tensors."
    )


def from_storable(value: Any) -> Any:
    if isinstance(value, dict):
        if _ARRAY in value:
            return value[_ARRAY].cpu().numpy()
        if _SCALAR in value:
            return value[_SCALAR].cpu().numpy()[()]
        return {key: from_storable(item) for key, item in value.items()}
    return type(value)(map(from_storable, value)) if isinstance(value, list | tuple) else value
