"""Arguments as plain data that keeps their types, such as `{"as_type": "tuple", "value": [84, 84]}`.

A value is YAML data, a container of such, an array, or the import path of a class.
"""

import enum
import functools
import pkgutil
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch

from lit_rl.errors import ConfigError

TYPE_KEY = "as_type"
IMPORT = "import"  # the only type that can name code
UNSAVED = "unsaved_object"
SCALARS = (type(None), bool, int, float, str)
MAX_TYPED_ARRAY = 100_000


def plain_scalar(value: Any) -> Any:
    """The built-in value that a NumPy scalar, a StrEnum or the like is equal to. Anything else is returned as it is."""
    if type(value) in SCALARS:
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str):
        return str.__str__(value)
    for cls in (int, float):
        if isinstance(value, cls):
            return cls(value)
    return value


def unsaved(value: object) -> dict[str, str]:
    """The mark that is stored for a value that has no plain form."""
    return {UNSAVED: getattr(value, "__name__", type(value).__name__)}


def to_typed(value: Any) -> Any:
    """Encode a value. What cannot be encoded is marked as `unsaved`, and what is encoded already stays as it is."""
    if type(value) in SCALARS:
        return value
    if isinstance(value, list):
        return [to_typed(item) for item in value]
    if isinstance(value, Mapping) and all(type(key) is str for key in value):
        return {key: to_typed(item) for key, item in value.items()}
    typed = _encode_container(value) or _encode_numeric(value) or _encode_import(value)
    if typed is not None:
        return typed
    if type(plain_scalar(value)) in SCALARS:
        return plain_scalar(value)
    return unsaved(value)


def from_typed(typed: Any) -> Any:
    """Undo `to_typed`."""
    if isinstance(typed, list):
        return [from_typed(item) for item in typed]
    if type(typed) is not dict:
        return typed
    fields = {key: from_typed(item) for key, item in typed.items() if key != TYPE_KEY}
    if TYPE_KEY not in typed:
        return fields
    try:
        return DECODERS[typed[TYPE_KEY]](fields.pop("value"), **fields)
    except (KeyError, TypeError, ValueError, ImportError, AttributeError) as error:
        raise ConfigError(f"Cannot make {typed!r:.200}: {error!r}. The types are {', '.join(DECODERS)}.") from error


def _tagged(kind: str, value: object, **details: object) -> dict[str, object]:
    return {TYPE_KEY: kind, "value": value, **details}


def _encode_container(value: object) -> dict[str, object] | None:
    for cls in (tuple, set, frozenset):
        if isinstance(value, cls):
            return _tagged(cls.__name__, to_typed(list(value)))
    if isinstance(value, Mapping):
        return _tagged("dict", to_typed([list(pair) for pair in value.items()]))
    if isinstance(value, range):
        return _tagged("range", [value.start, value.stop, value.step])
    if isinstance(value, PurePath):
        return _tagged("path", str(value))
    return None


def _encode_numeric(value: object) -> dict[str, object] | None:
    """An array, a tensor or a NumPy scalar, or the type of their elements."""
    if isinstance(value, np.dtype) and not value.names and not value.shape:
        return _tagged("dtype", str(value))
    if isinstance(value, type) and issubclass(value, np.number | np.bool_):
        return _tagged("dtype", np.dtype(value).name, form="scalar")
    if type(value) is torch.Tensor and value.is_cpu and not value.requires_grad:
        return _encode_array(value.numpy(), form="tensor")
    if isinstance(value, np.generic):
        return _encode_array(np.asarray(value), form="scalar")
    if isinstance(value, np.ndarray):
        return _encode_array(value)
    return None


def _encode_array(array: np.ndarray, **details: str) -> dict[str, object] | None:
    if array.dtype.kind not in "biufU" or array.size > MAX_TYPED_ARRAY:
        return None
    return _tagged("array", array.tolist(), dtype=str(array.dtype), shape=list(array.shape), **details)


def _decode_array(value: object, dtype: str | None = None, shape: list[int] | None = None, form: str = "") -> object:
    array = np.array(value, dtype)
    if shape is not None:
        array = array.reshape(shape)
    if form == "tensor":
        return torch.from_numpy(array)
    return array[()] if form == "scalar" else array


def _decode_dtype(name: str, form: str = "") -> object:
    return np.dtype(name).type if form == "scalar" else np.dtype(name)


def _encode_import(value: object) -> dict[str, object] | None:
    """A class, a partial of one, or a member of an enumeration."""
    if isinstance(value, functools.partial) and not value.args:
        return _class_by_path(value.func, keywords=to_typed(value.keywords))
    if not isinstance(value, enum.Enum):
        return _class_by_path(value)
    if value.name not in type(value).__members__:  # flags that were combined
        return None
    # A script's own enumeration is out of reach for the command line, and its plain value may do.
    if type(value).__module__ == "__main__" and isinstance(value, str | int):
        return None
    return _class_by_path(type(value), name=value.name)


def _class_by_path(cls: object, **details: object) -> dict[str, object] | None:
    if not isinstance(cls, type) or "<locals>" in cls.__qualname__:
        return None
    return _tagged(IMPORT, f"{cls.__module__}:{cls.__qualname__}", **details)


def _decode_import(path: str, name: str | None = None, keywords: dict[str, object] | None = None) -> object:
    cls = pkgutil.resolve_name(path)
    if not isinstance(cls, type):
        raise TypeError(f"{path} is no class")
    if name is not None:
        if not issubclass(cls, enum.Enum):
            raise TypeError(f"{path} is no enumeration")
        return cls[name]
    return cls if keywords is None else functools.partial(cls, **keywords)


DECODERS: dict[str, Callable[..., object]] = {
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "dict": dict,
    "range": lambda bounds: range(*bounds),
    "path": Path,
    "array": _decode_array,
    "dtype": _decode_dtype,
    IMPORT: _decode_import,
}
