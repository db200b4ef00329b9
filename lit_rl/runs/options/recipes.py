"""Constructor arguments as plain data, so that checkpoints need no pickled objects.

A recipe names a class and its arguments: `{"class_path": "torch.optim.AdamW", "init_args": {...}}`. A bare
name, a class or a `functools.partial` of a class means the same.
"""

import dataclasses
import functools
import importlib
import inspect
from collections import UserDict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextvars import ContextVar
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from lit_rl.errors import ConfigError, did_you_mean
from lit_rl.runs.options.annotations import as_declared
from lit_rl.runs.options.typed_values import SCALARS, UNSAVED, from_typed, plain_scalar, to_typed, unsaved

T = TypeVar("T")


class ClassSpec(UserDict[str, Any]):
    """A recipe or keyword arguments on their way through jsonargparse, which would rework and instantiate a dict."""


if TYPE_CHECKING:
    Recipe = str | dict[str, Any] | Callable[..., Any]
    Keywords = Mapping[str, Any]
else:
    Keywords = ClassSpec
    Recipe = ClassSpec | str

PUBLIC_HOMES = ("lit_rl", "lit_rl.envs", "lit_rl.callbacks", "lit_rl.networks")
MAX_PLAIN_ARRAY = 1000  # anything larger is data, not an option
# A policy's weights carry over to another kind of agent only if these are the same.
SHAPE_OF_POLICY = ("hidden_sizes", "layer_norm", "residual", "activation", "normalize_obs", "embedding_size")


OTHER_DEFAULTS: ContextVar[Mapping[Callable[..., None], Mapping[str, Any]] | None] = ContextVar(
    "defaults", default=None
)
"""While it is set: for some constructors, the values to use in place of their defaults."""


class Part:
    """A dataclass of options that is passed to an agent or a DataModule to select a variant."""


def class_path(cls: type) -> str:
    """The path by which a class is stored. What we export has a home that outlives any move between files."""
    for home in PUBLIC_HOMES:
        module = importlib.import_module(home)
        if cls.__name__ in module.__all__ and getattr(module, cls.__name__) is cls:
            return f"{home}.{cls.__name__}"
    return f"{cls.__module__}.{cls.__qualname__}"


def to_plain(value: Any) -> Any:
    """Turn a value into lists, dicts and scalars. What has no such form becomes `{UNSAVED: name}`."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist() if value.size <= MAX_PLAIN_ARRAY else {UNSAVED: "array"}
    if type(plain_scalar(value)) in SCALARS:
        return plain_scalar(value)
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    if isinstance(value, Mapping):
        return {_plain_key(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, Part) and dataclasses.is_dataclass(value):
        options = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"class_path": class_path(type(value)), "init_args": to_plain(options)}
    if isinstance(value, functools.partial) and not value.args and _is_importable(value.func):
        return {**to_plain(value.func), "init_args": to_plain(value.keywords)}
    if _is_importable(value):
        return {"class_path": class_path(value), "init_args": {}}
    return unsaved(value)


def _is_importable(cls: object) -> bool:
    return isinstance(cls, type) and "<locals>" not in cls.__qualname__


def _plain_key(key: object) -> object:
    plain = plain_scalar(key)
    return plain if type(plain) in SCALARS else str(key)


def typed_recipe(recipe: Any) -> Any:
    """Like `to_plain`, but the arguments keep their types. `to_factory` restores them."""
    if isinstance(recipe, Mapping):
        return to_typed(recipe)
    plain = to_plain(recipe)
    if isinstance(recipe, functools.partial) and "class_path" in plain:
        plain["init_args"] = to_typed(recipe.keywords)
    return plain


def typed_arguments(arguments: Mapping[str, object], recipes: Collection[str]) -> dict[str, Any]:
    """Encode the arguments that `to_plain` would change.

    The `recipes` stay recipes, so nothing is imported before its use.
    """
    typed = {name: typed_recipe(value) if name in recipes else to_typed(value) for name, value in arguments.items()}
    return {name: value for name, value in typed.items() if is_complete(value) and value != to_plain(arguments[name])}


def is_complete(plain: Any) -> bool:
    """Whether `to_plain` could express all of a value."""
    if isinstance(plain, dict):
        return UNSAVED not in plain and all(map(is_complete, plain.values()))
    return not isinstance(plain, list) or all(map(is_complete, plain))


def import_class(path: str, base: type[T], option: str, *homes: str) -> type[T]:
    """Import a subclass of `base`, looking for a bare name in the modules `homes`.

    Paths also come from checkpoints, so nothing but a subclass of `base` is ever returned to be called.
    """
    module_name, _, name = path.rpartition(".")
    try:
        modules = [importlib.import_module(home) for home in ([module_name] if module_name else homes)]
    except ImportError as error:
        raise ConfigError(f"{option}: cannot import {path} ({error}). Is it on PYTHONPATH?") from error
    for module in modules:
        found = getattr(module, name, None)
        if isinstance(found, type) and issubclass(found, base):
            return found
        if found is not None:
            raise ConfigError(f"{option}: {path} is not a subclass of {base.__name__}.")
    known = [candidate for module in modules for candidate in dir(module)]
    raise ConfigError(f"{option}: there is no class {path}.{did_you_mean(name, known)}")


def to_factory(recipe: Any, base: type[T], option: str, *homes: str) -> Callable[..., T]:
    """Turn a recipe into something to call with the arguments that are known only later."""
    if callable(recipe):
        return cast(Callable[..., T], recipe)
    spec: Any = {"class_path": recipe} if isinstance(recipe, str) else recipe
    if not isinstance(spec, Mapping) or "class_path" not in spec or set(spec) - {"class_path", "init_args"}:
        raise ConfigError(f"{option} must be a class name, or have class_path and init_args; got {recipe!r}.")
    cls = import_class(spec["class_path"], base, option, *homes)
    options = as_declared(cls, from_typed(dict(spec.get("init_args") or {})))
    try:
        inspect.signature(cls).bind_partial(**options)
    except TypeError as error:
        raise ConfigError(f"{option}: {cls.__name__} {error}.") from error
    return functools.partial(cls, **options)


def to_part(value: Any, base: type[T], option: str) -> T:
    """Accept a part itself, or its recipe."""
    if isinstance(value, Mapping) and "class_path" not in value and dataclasses.is_dataclass(base):
        value = {"class_path": class_path(base), "init_args": value}
    part = value if isinstance(value, Part) else to_factory(value, base, option, "lit_rl")()
    if not isinstance(part, base):
        raise ConfigError(f"{option} must be a {base.__name__}; got {value!r}.")
    return part


def optional_part(value: Any, base: type[T], option: str) -> T | None:
    """Like `to_part`, for an option that may be None."""
    return None if value is None else to_part(value, base, option)


def constructors(cls: type) -> Iterator[Callable[..., None]]:
    """A class's constructor, and then those of the parents that it hands its options on to."""
    for init in (vars(owner)["__init__"] for owner in cls.__mro__ if "__init__" in vars(owner)):
        yield init
        if not any(p.kind is p.VAR_KEYWORD for p in inspect.signature(init).parameters.values()):
            return


def defaults_of(cls: type) -> dict[str, Any]:
    """The default of each argument, also of those that a constructor hands on to its parents."""
    defaults: dict[str, Any] = {}
    for init in constructors(cls):
        parameters = inspect.signature(init).parameters.values()
        defaults = {p.name: p.default for p in parameters if p.default is not p.empty} | defaults
    return defaults


def records_arguments(init: Callable[..., None]) -> Callable[..., None]:
    """Make a constructor keep in `self.arguments` all that rebuilds the object, defaults included.

    Lightning's `save_hyperparameters` would also keep what a preset passes to its parent, and the preset
    could not be called with that.
    """
    signature = inspect.signature(init)
    rest = next((p.name for p in signature.parameters.values() if p.kind is p.VAR_KEYWORD), None)
    defaults = {p.name: p.default for p in signature.parameters.values() if p.default is not p.empty}
    is_ours = init.__module__.startswith("lit_rl.")

    @functools.wraps(init)
    def recording_init(self: Any, *args: Any, **kwargs: Any) -> None:
        given = dict(list(signature.bind(self, *args, **kwargs).arguments.items())[1:])
        if rest is not None:
            given.update(given.pop(rest, {}))
        state = vars(self)
        if "arguments" not in state:
            state.update(arguments=dict(given), given_arguments=given, has_our_default={}, _reaches_parent=True)
        others = (OTHER_DEFAULTS.get() or {}).get(recording_init, {})
        others = {name: value for name, value in others.items() if name not in given}
        for name in (*given, *defaults):  # the first constructor to know an option decides on it
            state["has_our_default"].setdefault(name, is_ours and name not in given)
        if state["_reaches_parent"]:
            for name, default in (defaults | others).items():
                if name not in given:
                    state["arguments"].setdefault(name, default)
            state["_reaches_parent"] = rest is not None
        init(self, *args, **kwargs, **others)

    return recording_init
