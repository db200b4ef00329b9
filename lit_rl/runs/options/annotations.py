"""What a constructor declares of its arguments, which settles what YAML leaves open."""

import contextlib
import functools
import inspect
import types
import typing
from collections.abc import Callable, Collection, Iterable, MutableSequence, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

_TAKE_A_LIST = (list, Sequence, MutableSequence, Iterable, Collection)
# A module may import these for type checkers alone.
_USUAL_NAMES = {**vars(typing), "np": np, "npt": npt, "NDArray": npt.NDArray}


@functools.cache
def declared_types(function: Callable[..., object]) -> dict[str, object]:
    """Each parameter's annotation. Without one that resolves, it is the type of its default, or else `Any`."""
    names = {**_USUAL_NAMES, **getattr(inspect.unwrap(function), "__globals__", {})}
    declared: dict[str, object] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        has_default = parameter.default is not parameter.empty and parameter.default is not None
        declared[name] = type(parameter.default) if has_default else Any
        if parameter.annotation is not parameter.empty:
            # One at a time, so that a name that is missing in one does not hide the others.
            alone = types.SimpleNamespace(__annotations__={name: parameter.annotation})
            with contextlib.suppress(NameError, AttributeError, TypeError, SyntaxError):
                declared.update(typing.get_type_hints(alone, names))
    return declared


def classes_in(annotation: object) -> set[type]:
    """The innermost classes of an annotation, such as `int` and `NoneType` of `list[int] | None`."""
    if typing.get_origin(annotation) is typing.Literal:
        return {type(choice) for choice in typing.get_args(annotation)} - {str}  # a few words are no free text
    if typing.get_args(annotation):
        return {cls for argument in typing.get_args(annotation) for cls in classes_in(argument)}
    return {annotation} if isinstance(annotation, type) else set()


def as_declared(cls: type[object], options: dict[str, object]) -> dict[str, object]:
    """Turn each list into a tuple or an array where the constructor asks for that, and takes no list."""
    declared = declared_types(cls.__init__)
    return {name: _converted(value, declared.get(name)) for name, value in options.items()}


def _converted(value: object, annotation: object) -> object:
    if type(value) is not list:
        return value
    alternatives: tuple[object, ...] = (annotation,)
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        alternatives = typing.get_args(annotation)
    by_container = {typing.get_origin(one) or one: one for one in alternatives}
    if any(container in by_container for container in _TAKE_A_LIST):
        return value
    if tuple in by_container:
        of_items = [one for one in typing.get_args(by_container[tuple]) if one is not ...] or [Any]
        return tuple(_converted(item, of_items[at % len(of_items)]) for at, item in enumerate(value))
    if np.ndarray in by_container or npt.NDArray in by_container:
        array = np.array(value)
        if array.dtype.kind == "f" and np.float64 not in classes_in(annotation):
            return array.astype(np.float32)
        return array
    return value
