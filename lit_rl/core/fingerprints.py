"""Short checksums that tell apart what cannot be stored, such as two lambdas with other arguments.

A fingerprint is the same in every process, wherever the code stands in its file. It covers what a function does and
the values that it reads. A class, and a function that a module exports, count by name alone, as an id does.
"""

import argparse
import dataclasses
import dis
import enum
import functools
import hashlib
import inspect
import re
import sys
import types
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath

import numpy as np
import torch

from lit_rl.core.recipes import Part, is_complete, to_plain
from lit_rl.core.typed_values import SCALARS, UNSAVED, plain_scalar

FINGERPRINT = "fingerprint"
UNKNOWN = "unknown"  # in place of a fingerprint that was never taken
DIGITS = 8
MAX_DEPTH = 12
# Variables and attributes that differ between runs of one task.
CIRCUMSTANCES = re.compile(
    r"seed|rank|device|num_envs|render_mode|run_name|(\w*_)?(dir|directory|folder)", re.IGNORECASE
)
# What a function calls one of these on is a record that it keeps, and no argument.
MUTATORS = frozenset({"add", "append", "appendleft", "clear", "extend", "insert", "pop", "popleft", "remove"})
_READS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_WRITES = ("STORE_GLOBAL", "STORE_DEREF")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT", "RETURN_CONST", "KW_NAMES")
_OPERATORS = ("BINARY_OP", "COMPARE_OP", "CONTAINS_OP", "IS_OP", "UNARY_NEGATIVE", "UNARY_NOT", "UNARY_INVERT")
_NOTHING = object()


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
        if isinstance(plain, dict) and UNSAVED in plain:
            return cls(plain[UNSAVED], plain[FINGERPRINT])
        return plain

    def to_plain(self) -> dict[str, str]:
        return {UNSAVED: self.name, FINGERPRINT: self.fingerprint}

    def __str__(self) -> str:
        return f"{self.name} #{self.fingerprint}"


def fingerprint(value: object) -> str:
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
    if function.__module__ in ("__main__", "__mp_main__"):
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
        entries = [(key, item) for key, item in value.items() if not _is_circumstance(key)]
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


def _is_circumstance(name: object) -> bool:
    return isinstance(name, str) and CIRCUMSTANCES.fullmatch(name) is not None


def _parts_of(value: object) -> object:
    """What a function, a class or another object is made of."""
    if isinstance(value, functools.partial):
        return [value.func, _arguments_by_name(value)]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.FunctionType):
        package = str(value.__module__).partition(".")[0]  # a library may move a function between its files
        return package if is_exported(value) else _function_parts(value)
    if isinstance(value, types.BuiltinMethodType):
        return value.__self__
    if isinstance(value, type):
        return _class_parts(value)
    if isinstance(value, torch.nn.Module):
        return value.state_dict()
    if isinstance(value, argparse.Namespace | types.SimpleNamespace):
        return vars(value)
    return [type(value), _constructor_arguments(value)]


def _arguments_by_name(partial: functools.partial[object]) -> object:
    try:
        return inspect.signature(partial.func).bind_partial(*partial.args, **partial.keywords).arguments
    except (TypeError, ValueError):
        return [partial.args, partial.keywords]


def _class_parts(cls: type) -> object:
    if "<locals>" not in cls.__qualname__:
        return None
    members = {name: member for name, member in vars(cls).items() if name == "__init__" or not name.startswith("_")}
    return [cls.__bases__, members]


def _constructor_arguments(value: object) -> dict[str, object]:
    """The attributes that are named after them. Other attributes are state, which changes as the object is used."""
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value) if field.init}
    try:
        names = list(inspect.signature(type(value)).parameters)
    except (TypeError, ValueError):  # a class of an extension module
        return {}
    attributes = getattr(value, "__dict__", {})
    return {name: attributes.get(name, attributes.get(f"_{name}")) for name in names}


def _function_parts(function: types.FunctionType) -> object:
    code = function.__code__
    variables = dict(function.__globals__)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            variables[name] = cell.cell_contents
        except ValueError:  # it is assigned later
            variables.pop(name, None)
    instructions = list(_instructions(code))
    changed = {step.argval for step in instructions if step.opname in _WRITES}
    changed |= set(code.co_cellvars)
    values = []
    for position, step in enumerate(instructions):
        if step.opname in _READS and step.argval not in changed and not _is_circumstance(step.argval):
            values.append(
                _value_read(variables.get(step.argval), instructions[position + 1 : position + 2 * MAX_DEPTH])
            )
    defaults = dict(zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False))
    return [list(_words(instructions)), values, defaults, function.__kwdefaults__]


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    """With those of the functions that it defines."""
    for step in dis.get_instructions(code):
        if isinstance(step.argval, types.CodeType):
            yield from _instructions(step.argval)
        elif step.opname == "KW_NAMES":  # `dis` does not look these up
            yield step._replace(argval=code.co_consts[step.arg or 0])
        elif step.opname != "EXTENDED_ARG":
            yield step


def _words(instructions: Sequence[dis.Instruction]) -> Iterator[object]:
    """The names, constants and operators in the code. Other instructions change with each version of Python."""
    for step in instructions:
        if step.opname in _OPERATORS:
            yield step.argrepr or f"{step.opname} {step.arg}"
        elif step.opname in (*_READS, *_ATTRIBUTES, *_CONSTANTS, "STORE_ATTR", "IMPORT_NAME"):
            yield step.argval
        elif step.opname.startswith("LOAD_FAST"):
            yield from np.atleast_1d(step.argval).tolist()


def _value_read(value: object, following: Sequence[dis.Instruction]) -> object:
    """Of `args.size` or `config["size"]` only that entry counts, as others may hold the seed."""
    first, second = [*(step.opname for step in following[:2]), "", ""][:2]
    is_counter = first in _CONSTANTS and second in ("COPY", "STORE_SUBSCR")  # as in `counts["made"] += 1`
    is_counter |= first == "STORE_ATTR" or (first == "COPY" and second == "LOAD_ATTR")
    if is_counter and type(value) not in SCALARS:
        return None
    if first in _ATTRIBUTES:
        name = following[0].argval
        if name in MUTATORS or _is_circumstance(name):
            return None
        entry = _attribute(value, name)
        return value if entry is _NOTHING else _value_read(entry, following[1:])
    if first in _CONSTANTS and second == "BINARY_SUBSCR" and isinstance(value, Mapping):
        key = following[0].argval
        return None if _is_circumstance(key) else _value_read(value.get(key), following[2:])
    return value


def _attribute(value: object, name: str) -> object:
    """Without running a property. A method does not count, as it may read any of its object."""
    entry = inspect.getattr_static(value, name, _NOTHING)
    if isinstance(value, types.ModuleType) or not hasattr(type(entry), "__get__"):
        return entry
    return _NOTHING
