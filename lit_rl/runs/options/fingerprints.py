"""Short checksums that tell apart what cannot be stored, such as two lambdas with other arguments.

A fingerprint is the same in every process, wherever the code stands in its file. It covers what a function does and
the values that it reads. A class, and a function that a module exports, count by name alone, as an id does.
"""

import argparse
import dataclasses
import enum
import functools
import hashlib
import inspect
import sys
import types
from collections.abc import Mapping
from pathlib import PurePath

import numpy as np
import torch

from lit_rl.runs.options.bytecode import is_circumstance, names_used, values_read, words_of
from lit_rl.runs.options.recipes import Part, is_complete, to_plain
from lit_rl.runs.options.typed_values import SCALARS, UNSAVED, plain_scalar

FINGERPRINT = "fingerprint"
UNKNOWN = "unknown"  # in place of a fingerprint that was never taken
DIGITS = 8
MAX_DEPTH = 12
SCRIPT = ("__main__", "__mp_main__")  # the module of a script, also in a spawned process


@dataclasses.dataclass(frozen=True)
class Unsaved:
    """Stands for code or an object that a checkpoint could not hold."""

    name: str
    fingerprint: str

    @classmethod
    def of(cls, value: object) -> "Unsaved":
        if isinstance(value, Unsaved):
            return value
        return cls(_name_of(value), fingerprint(value))

    @classmethod
    def restore(cls, plain: object) -> object:
        """Undo `to_plain`. Any other value is returned as it is."""
        if isinstance(plain, Mapping) and UNSAVED in plain:
            return cls(plain[UNSAVED], plain.get(FINGERPRINT, UNKNOWN))
        return plain

    def to_plain(self) -> dict[str, str]:
        return {UNSAVED: self.name, FINGERPRINT: self.fingerprint}

    def __str__(self) -> str:
        return f"{self.name} #{self.fingerprint}"


def fingerprint(value: object) -> str:
    """A checksum of any value, code included."""
    return _digest(repr(_outline(value, ())).encode())


def with_fingerprints(options: object) -> object:
    """Like `to_plain`, and what has no plain form gets its fingerprint beside its name."""
    plain = to_plain(options)
    if is_complete(plain):
        return plain
    if isinstance(options, list | tuple):
        return [with_fingerprints(item) for item in options]
    if isinstance(options, Mapping):
        return {key: with_fingerprints(item) for key, item in zip(plain, options.values(), strict=True)}
    if isinstance(options, Part) and dataclasses.is_dataclass(options):
        fields = {field.name: getattr(options, field.name) for field in dataclasses.fields(options)}
        return {**plain, "init_args": with_fingerprints(fields)}
    if isinstance(options, torch.nn.Module):  # its first weights follow from the seed
        return Unsaved(_name_of(options), fingerprint(repr(options))).to_plain()
    return Unsaved.of(options).to_plain()


def is_exported(function: types.FunctionType) -> bool:
    """Whether any program can import it by its module and name."""
    if function.__module__ in SCRIPT:
        return False
    return getattr(sys.modules.get(function.__module__), function.__name__, None) is function


def _name_of(value: object) -> str:
    if isinstance(value, functools.partial):
        return _name_of(value.func)
    return str(getattr(value, "__name__", type(value).__name__))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:DIGITS]


def _outline(value: object, within: tuple[int, ...]) -> object:
    """Nested lists of plain values. `within` has the ids of the objects that lead here."""
    if isinstance(value, enum.Enum | PurePath | range | bytes | complex | np.dtype | torch.dtype):
        return str(value)
    if type(plain_scalar(value)) in SCALARS:
        return plain_scalar(value)
    if isinstance(value, np.ndarray | torch.Tensor):
        return _array_outline(value)
    if isinstance(value, types.ModuleType):
        return value.__name__
    if id(value) in within or len(within) > MAX_DEPTH:
        return type(value).__name__
    within = (*within, id(value))
    if isinstance(value, list | tuple):
        return [_outline(item, within) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(_outline(item, within)) for item in value)
    if isinstance(value, Mapping):
        entries = [(key, item) for key, item in value.items() if not is_circumstance(key)]
        return sorted(repr(_outline(entry, within)) for entry in entries)
    return [_name_of(value), _outline(_parts_of(value), within)]


def _array_outline(array: np.ndarray | torch.Tensor) -> object:
    if isinstance(array, torch.Tensor):
        data = array.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
    elif array.dtype.hasobject:
        data = b""
    else:
        data = array.tobytes()
    return [list(array.shape), _digest(data)]


def _parts_of(value: object) -> object:
    """What a function, a class or another object is made of."""
    if isinstance(value, functools.partial):
        return [value.func, _bound_arguments(value)]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.FunctionType):
        if is_exported(value):
            return _module_of(value)
        return [list(words_of(value.__code__)), [_as_used_by(value, read) for read in values_read(value)]]
    if isinstance(value, types.BuiltinMethodType):
        return value.__self__
    if isinstance(value, type):
        return _class_parts(value)
    if isinstance(value, torch.nn.Module):
        return value.state_dict()
    if isinstance(value, argparse.Namespace | types.SimpleNamespace):
        return vars(value)
    return [type(value), _constructor_arguments(value)]


def _bound_arguments(partial: functools.partial[object]) -> object:
    """A partial's arguments by their positions, however they were passed."""
    try:
        signature = inspect.signature(partial.func)
        arguments = signature.bind_partial(*partial.args, **partial.keywords).arguments
    except (TypeError, ValueError):
        return [partial.args, partial.keywords]
    return {
        position: _as_used_by(partial.func, arguments[name])
        for position, name in enumerate(signature.parameters)
        if name in arguments and not is_circumstance(name)
    }


def _class_parts(cls: type) -> object:
    if "<locals>" not in cls.__qualname__:
        return _module_of(cls)
    members = {name: member for name, member in vars(cls).items() if name == "__init__" or not name.startswith("_")}
    return [cls.__bases__, members]


def _constructor_arguments(value: object) -> dict[str, object]:
    """The attributes that are named after its arguments. The others are state, which changes as it is used."""
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value) if field.init}
    try:
        names = list(inspect.signature(type(value)).parameters)
    except (TypeError, ValueError):  # a class of an extension module
        return {}
    attributes = getattr(value, "__dict__", {})
    if callable(value) and any(name not in attributes and f"_{name}" not in attributes for name in names):
        return {name: item for name, item in attributes.items() if type(item) in SCALARS}  # they have other names
    return {name: attributes.get(name, attributes.get(f"_{name}")) for name in names}


def _as_used_by(code: object, value: object) -> object:
    """A value, or of a script's options that are handed over whole only those that the code names."""
    is_scripts_dataclass = dataclasses.is_dataclass(value) and type(value).__module__ in SCRIPT
    if not (is_scripts_dataclass or isinstance(value, argparse.Namespace)):
        return value
    names = names_used(code)
    if names & {"vars", "asdict", "__dict__"}:
        return value
    return {name: option for name, option in getattr(value, "__dict__", {}).items() if name in names} or value


def _module_of(code: type | types.FunctionType) -> str:
    return SCRIPT[0] if code.__module__ in SCRIPT else code.__module__
