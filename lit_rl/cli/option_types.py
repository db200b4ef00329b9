"""Reading a value as the type that its option declares, so that `1e6` is a count for one option and text for another.

An option's type is known by the innermost classes of its annotation: `{int, NoneType}` for `list[int] | None`.
"""

import contextlib
import pkgutil
import re
from collections.abc import Iterator
from types import NoneType
from typing import Any

import gymnasium as gym
import lightning as L
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lit_rl.callbacks import Evaluation, RunCheckpoint
from lit_rl.cli.config_files import MaybeThousands, read_value
from lit_rl.errors import COUNT_FIX, ConfigError
from lit_rl.networks.pretrained import Pretrained, is_pretrained_recipe
from lit_rl.runs.options.annotations import classes_in, declared_types
from lit_rl.runs.options.recipes import ClassSpec, constructors

RECIPE_BASES: dict[str, type] = {"optimizer": Optimizer, "lr_scheduler": LRScheduler, "wrappers": gym.Wrapper}
_WITHOUT_OPTIONS = {NoneType, bool, int, float, str, dict, list, object, Any, ClassSpec}
_CLASS_PATH = re.compile(r"[\w.]+\.[A-Z]\w*")


class OptionTypes:
    """The types of the options of a run with this agent and this DataModule."""

    def __init__(self, agent: type, data: type) -> None:
        self._sections: dict[str, type] = {
            "model": agent,
            "data": data,
            "evaluation": Evaluation,
            "checkpoint": RunCheckpoint,
            "trainer": L.Trainer,
            "seed_everything": int,
        }

    def classes_of(self, key: str) -> set[type]:
        """The type of the option with a dotted key. It is empty if nothing declares one."""
        section, _, rest = key.partition(".")
        if section not in self._sections:
            return set()
        return _classes_within({self._sections[section]}, rest)

    def is_text(self, key: str, text: str) -> bool:
        """Whether what follows a flag is to be handed on as it is written."""
        classes = self.classes_of(key)
        if text == "None":
            return classes == {str}
        if classes <= {str, NoneType}:
            return True
        return str in classes and int not in classes and not text.startswith(("[", "{"))

    def read(self, key: str, value: Any) -> Any:
        """The value with a number wherever one is declared. Of what it names, only a `class_path` is imported."""
        return _read(key, value, self.classes_of(key))

    def import_named(self, key: str, name: str) -> None:
        """Import the class that a flag names, as later flags may set its options."""
        _named_classes(name, self.classes_of(key))


def _read(key: str, value: Any, classes: set[type]) -> Any:
    if isinstance(value, list):
        return [_read(key, item, classes) for item in value]
    if isinstance(value, dict):
        return _read_options(key, value, classes)
    if str not in classes and (int in classes or float in classes):
        return _read_number(key, value, is_count=float not in classes)
    return value


def _read_options(key: str, options: dict[Any, Any], classes: set[type]) -> dict[Any, Any]:
    if is_pretrained_recipe(options):  # any other encoder's arguments are the user's own, and stay unread
        classes = {Pretrained}
    if classes <= _WITHOUT_OPTIONS:
        return options
    if "class_path" in options:
        classes = _named_classes(options["class_path"], classes)
    read = {}
    for name, value in options.items():
        if name != "init_args" or value is not None:
            read[name] = _read(f"{key}.{name}", value, _classes_within(classes, str(name)))
    return read


def _read_number(key: str, value: object, *, is_count: bool) -> object:
    if isinstance(value, str):
        if re.fullmatch(r"\d+(:\d+)+", value):  # the parser would read 1:10 as 70
            raise ConfigError(f"{key} is {value}, which is no number.")
        unquoted = int(value) if value.isdecimal() else read_value(value, key)
        if isinstance(unquoted, int | float) and not isinstance(unquoted, bool):
            value = unquoted
    if is_count and isinstance(value, MaybeThousands):
        raise ConfigError(f"{key} is {value:.3f}. {COUNT_FIX}.")
    if is_count and isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def _classes_within(owners: set[type], key: str) -> set[type]:
    """What some classes, or their subclasses, declare for the option with a dotted key."""
    for name in key.rstrip("+").split("."):
        if name in ("", "init_args"):
            continue
        owners = {cls for owner in _with_subclasses(owners) for cls in _declared(owner, name)}
        if ClassSpec in owners and name in RECIPE_BASES:
            owners = {RECIPE_BASES[name]}
    return owners


def _declared(owner: type, name: str) -> set[type]:
    with contextlib.suppress(ValueError):  # a class of an extension module has no signature
        for init in constructors(owner):
            if name in declared_types(init):
                return classes_in(declared_types(init)[name])
    return set()


def _named_classes(name: object, bases: set[type]) -> set[type]:
    """The classes that a bare name or an import path may mean. A wrong one is for the parser to report."""
    if not isinstance(name, str) or bases <= _WITHOUT_OPTIONS:
        return set()
    if _CLASS_PATH.fullmatch(name):
        with contextlib.suppress(ImportError, AttributeError, ValueError):
            return classes_in(pkgutil.resolve_name(name))
    return {cls for cls in _with_subclasses(bases) if cls.__name__ == name}


def _with_subclasses(classes: set[type]) -> Iterator[type]:
    for cls in classes - _WITHOUT_OPTIONS:
        yield cls
        yield from _with_subclasses(set(type.__subclasses__(cls)))
