"""What a function's code says, and which values it reads. Nothing of it is run."""

import dis
import functools
import inspect
import re
import sysconfig
import types
from collections.abc import Iterator, Mapping, Sequence

from lit_rl.runs.options.typed_values import SCALARS

# Variables, attributes and keys that differ between runs of one task, or between the parts of one run.
CIRCUMSTANCES = re.compile(
    r"seed|rank|device|num_envs|render_mode|run_name|resume|ckpt_path|total_steps"
    r"|(log|run|save|out|output|video|data|cache|root|work|checkpoint)_?(dir|directory|folder)",
    re.IGNORECASE,
)
# What a function calls one of these on is a record that it keeps, and no argument.
MUTATORS = frozenset({"add", "append", "appendleft", "clear", "extend", "insert", "pop", "popleft", "remove"})
_READS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_WRITES = ("STORE_GLOBAL", "STORE_DEREF")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT", "RETURN_CONST", "KW_NAMES")
_OPERATORS = ("BINARY_OP", "COMPARE_OP", "CONTAINS_OP", "IS_OP", "UNARY_NEGATIVE", "UNARY_NOT", "UNARY_INVERT")
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_LONGEST_LOOKUP = 20  # instructions
_NOTHING = object()


def is_circumstance(name: object) -> bool:
    return isinstance(name, str) and CIRCUMSTANCES.fullmatch(name) is not None


def words_of(code: types.CodeType, outer: Sequence[str] = ()) -> Iterator[object]:
    """The names, constants and operators in some code. Other instructions change with each version of Python.

    A variable counts by its position, so that it may be renamed. `outer` has those of the enclosing code.
    """
    variables = [*outer, *code.co_varnames]
    for step in dis.get_instructions(code):
        if isinstance(step.argval, types.CodeType):
            yield from words_of(step.argval, variables)
        elif step.opname in _OPERATORS:
            yield step.argrepr or f"{step.opname} {step.arg}"
        elif step.opname.startswith(("LOAD_FAST", "LOAD_DEREF")):
            for name in step.argval if isinstance(step.argval, tuple) else [step.argval]:
                if name not in variables:
                    variables.append(name)
                yield ["variable", max(at for at, known in enumerate(variables) if known == name)]
        elif step.opname == "KW_NAMES":  # `dis` does not look these up
            yield code.co_consts[step.arg or 0]
        elif step.opname.startswith(("STORE_ATTR", "IMPORT_NAME", *_READS, *_ATTRIBUTES, *_CONSTANTS)):
            yield step.argval


def values_read(function: types.FunctionType) -> list[object]:
    """The values that it reads from its closure, module and defaults, but for circumstances and its records."""
    code = function.__code__
    variables = dict(function.__globals__)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            variables[name] = cell.cell_contents
        except ValueError:  # it is assigned later
            variables.pop(name, None)
    instructions = list(_instructions(code))
    assigned = {step.argval for step in instructions if step.opname in _WRITES}
    values = []
    for position, step in enumerate(instructions, start=1):
        if step.opname in _READS and step.argval not in {*assigned, *code.co_cellvars}:
            value = None if is_circumstance(step.argval) else variables.get(step.argval)
            values.append(_entry_read(value, instructions[position : position + _LONGEST_LOOKUP]))
    positional = reversed(code.co_varnames[: code.co_argcount])
    defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
    defaults.update(function.__kwdefaults__ or {})
    return [*values, *(value for name, value in defaults.items() if not is_circumstance(name))]


def names_used(code: object) -> set[str]:
    """The words of a function or class, and of those that it uses in turn, as far as they are not a library's."""
    names: set[str] = set()
    seen: set[int] = set()
    waiting = [code]
    while waiting:
        one = waiting.pop()
        if id(one) in seen:
            continue
        seen.add(id(one))
        if isinstance(one, functools.partial):
            waiting.append(one.func)
        elif isinstance(one, type):
            waiting += [*vars(one).values(), *one.__bases__]
        elif isinstance(one, types.FunctionType) and not one.__code__.co_filename.startswith(_LIBRARIES):
            names.update(word for word in words_of(one.__code__) if isinstance(word, str))
            waiting += values_read(one)
    return names


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    """The instructions of some code, and of the functions that it defines."""
    for step in dis.get_instructions(code):
        if isinstance(step.argval, types.CodeType):
            yield from _instructions(step.argval)
        elif step.opname != "EXTENDED_ARG":
            yield step


def _entry_read(value: object, following: Sequence[dis.Instruction]) -> object:
    """The part of a value that is read: of `args.size` or `config["size"]` that entry, and not the seed beside it."""
    if type(value) in SCALARS or len(following) < 2:
        return value
    first, second = following[:2]
    if _is_assignment(first.opname, second.opname):
        return None
    if isinstance(value, Mapping) and first.opname in _CONSTANTS and second.opname == "BINARY_SUBSCR":
        return None if is_circumstance(first.argval) else _entry_read(value.get(first.argval), following[2:])
    if first.opname not in _ATTRIBUTES:
        return value
    if isinstance(value, Mapping) and first.argval == "get" and second.opname in _CONSTANTS:
        return None if is_circumstance(second.argval) else value.get(second.argval)
    if first.argval in MUTATORS or is_circumstance(first.argval):
        return None
    entry = _attribute(value, first.argval)
    return value if entry is _NOTHING else _entry_read(entry, following[1:])


def _is_assignment(first: str, second: str) -> bool:
    """Whether these instructions, after a variable, begin one such as `counts["made"] += 1` or `stats.made = 0`."""
    if first in _CONSTANTS:
        return second in ("COPY", "STORE_SUBSCR")
    return first == "STORE_ATTR" or (first, second) == ("COPY", "LOAD_ATTR")


def _attribute(value: object, name: str) -> object:
    """An attribute's value, or `_NOTHING` for a method or a property, which may read any of its object."""
    entry = inspect.getattr_static(value, name, _NOTHING)
    if isinstance(value, types.ModuleType):
        return entry
    if inspect.isroutine(entry) or isinstance(entry, property):
        return entry if name in getattr(value, "__dict__", ()) else _NOTHING
    try:
        return getattr(value, name)
    except (AttributeError, KeyError):
        return _NOTHING
