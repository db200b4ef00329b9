"""Arguments as plain data that keeps their types, such as `{"as_type": "tuple", "value": [84, 84]}`."""

import enum
import functools
import inspect
import pkgutil
import re
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch

from lit_rl.errors import ConfigError

TYPE_KEY = "as_type"
UNSAVED = "unsaved_object"
SCALARS = (type(None), bool, int, float, str)
MAX_TYPED_ARRAY = 100_000
IMPORTED = ("class", "enum")  # restoring these imports a module

_COLLECTIONS = {cls.__name__: cls for cls in (tuple, set, frozenset)}
_RESTORERS: dict[str, Callable[..., object]] = {
    **{name: lambda value, cls=cls: cls(value) for name, cls in _COLLECTIONS.items()},
    "dict": lambda value: dict(map(tuple, value)),
    "range": lambda value: range(*value),
    "path": lambda value: Path(value),
    "array": lambda value, dtype=None, shape=None: np.array(value, dtype).reshape(
        np.shape(value) if shape is None else shape
    ),
    "numpy_scalar": lambda value, dtype: np.dtype(dtype).type(value),
    "numpy_type": lambda value: np.dtype(value).type,
    "dtype": lambda value: np.dtype(value),
    "tensor": lambda value, dtype, shape: torch.from_numpy(np.array(value, dtype).reshape(shape)),
    "enum": lambda value, name: _imported(value, enum.Enum)[name],
    "class": lambda value, **partial: (
        functools.partial(_imported(value), **partial["keywords"]) if partial else _imported(value)
    ),
}


def plain_scalar(value: Any) -> Any:
    """The built-in value that a NumPy scalar, a StrEnum or the like is equal to. Anything else is returned as it is."""
    if type(value) in SCALARS:
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str):
        return str.__str__(value)
    return next((cls(value) for cls in (int, float) if isinstance(value, cls)), value)


def to_typed(value: Any) -> Any:
    """What has no such form becomes `{UNSAVED: name}`. A value that has this form already stays as it is."""
    if type(value) in SCALARS:
        return value
    if isinstance(value, list):
        return list(map(to_typed, value))
    if isinstance(value, Mapping):
        if all(type(key) is str for key in value):
            return {key: to_typed(item) for key, item in value.items()}
        return _tagged("dict", [[to_typed(key), to_typed(item)] for key, item in value.items()])
    for name, cls in _COLLECTIONS.items():
        if isinstance(value, cls):
            return _tagged(name, list(map(to_typed, value)))
    if isinstance(value, range):
        return _tagged("range", [value.start, value.stop, value.step])
    if isinstance(value, PurePath):
        return _tagged("path", str(value))
    typed = _numeric(value) or _named(value)
    if typed is None and type(plain := plain_scalar(value)) in SCALARS:
        return plain
    return typed or {UNSAVED: getattr(value, "__name__", type(value).__name__)}


def from_typed(typed: Any) -> Any:
    if isinstance(typed, list):
        return list(map(from_typed, typed))
    if type(typed) is not dict:
        return typed
    fields = {key: from_typed(item) for key, item in typed.items()}
    if TYPE_KEY not in fields:
        return fields
    try:
        del fields[TYPE_KEY]
        return _RESTORERS[typed[TYPE_KEY]](**fields)
    except (KeyError, TypeError, ValueError, ImportError, AttributeError) as error:
        raise ConfigError(f"Cannot make {typed!r:.200}: {error!r}. The types are {', '.join(_RESTORERS)}.") from error


def as_declared(cls: type, options: dict[str, Any]) -> dict[str, Any]:
    """YAML has only lists. One becomes a tuple or an array where the parameter asks for that, and takes no list."""
    converted = dict(options)
    for name, parameter in inspect.signature(cls).parameters.items():
        wanted = str(type(parameter.default) if parameter.annotation is parameter.empty else parameter.annotation)
        if type(options.get(name)) is list and not re.search(r"\b([lL]ist|Sequence|Iterable|Collection)\b", wanted):
            if re.search(r"\b[tT]uple\b", wanted):
                converted[name] = (
                    _as_tuples(options[name]) if wanted.lower().count("tuple[") > 1 else tuple(options[name])
                )
            elif re.search(r"\b(ndarray|NDArray)\b", wanted):
                array = np.array(options[name])
                converted[name] = (
                    array.astype(np.float32) if array.dtype.kind == "f" and "float64" not in wanted else array
                )
    return converted


def _as_tuples(value: object) -> object:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _tagged(kind: str, value: object, **details: object) -> dict[str, object]:
    return {TYPE_KEY: kind, "value": value, **details}


def _numeric(value: object) -> dict[str, object] | None:
    if isinstance(value, np.dtype):
        return None if value.names or value.shape else _tagged("dtype", str(value))
    if isinstance(value, type) and issubclass(value, np.number | np.bool_):
        return _tagged("numpy_type", np.dtype(value).name)
    array = value.numpy() if type(value) is torch.Tensor and value.is_cpu and not value.requires_grad else value
    if (
        not isinstance(array, np.ndarray | np.generic)
        or array.dtype.kind not in "biufU"
        or array.size > MAX_TYPED_ARRAY
    ):
        return None
    if isinstance(array, np.generic):
        return _tagged("numpy_scalar", array.item(), dtype=str(array.dtype))
    return _tagged(
        "array" if array is value else "tensor", array.tolist(), dtype=str(array.dtype), shape=list(array.shape)
    )


def _named(value: Any) -> dict[str, object] | None:
    """A class, a partial of one, or a member of an enumeration."""
    if isinstance(value, functools.partial) and not value.args:
        named = _named(value.func)
        return named and {**named, "keywords": to_typed(value.keywords)}
    cls = type(value) if isinstance(value, enum.Enum) else value
    if not isinstance(cls, type) or "<locals>" in cls.__qualname__:
        return None
    path = f"{cls.__module__}:{cls.__qualname__}"
    if cls is value:
        return _tagged("class", path)
    if value.name not in type(value).__members__:  # flags that were combined
        return None
    # A script's own enumeration is out of reach for the command line, and its plain value may do.
    return (
        None
        if cls.__module__ == "__main__" and isinstance(value, str | int)
        else _tagged("enum", path, name=value.name)
    )


def _imported(path: str, base: type = object) -> Any:
    if not (isinstance(found := pkgutil.resolve_name(path), type) and issubclass(found, base)):
        raise TypeError(f"{path} is no such class")
    return found
