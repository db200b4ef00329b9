"""Gives an agent or a DataModule that was made with today's defaults those that a stored run began with.

A stored config lists every option. A program in Python lists only some, and so does a subclass that passes no options
on, so the same code would otherwise describe another run after a release has changed a default.
"""

import dataclasses
import pkgutil
from collections.abc import Collection
from typing import Any, Protocol, TypeVar, cast

from lit_rl.runs.layout import FORMAT_VERSION
from lit_rl.runs.migrate import defaults_in_format
from lit_rl.runs.options.recipes import OTHER_DEFAULTS, Part, class_path

T = TypeVar("T")


class Recorded(Protocol):
    """An object whose constructor `records_arguments`."""

    given_arguments: dict[str, Any]
    defaults_format: int  # the format of the release whose defaults it has


def adopt_defaults(target: Recorded, version: int, kept: Collection[str], *, within_parts: bool) -> None:
    """Run the constructor again, with the defaults of a format for all that it was not given.

    Args:
        target: It must not have been set up yet.
        version: The format.
        kept: The attributes that stay as they are, such as its Trainer.
        within_parts: Also fill in the options that are None within the parts that it was given.
    """
    if version >= target.defaults_format:
        return
    table = defaults_in_format(version)
    given = target.given_arguments
    if within_parts:
        given = {name: with_defaults(value, version) for name, value in given.items()}
    attributes = vars(target)
    before = dict(attributes)
    attributes.clear()  # or a constructor that extends an attribute of its class would extend it twice

    classes = {pkgutil.resolve_name(path): defaults for path, defaults in table.items() if defaults}
    token = OTHER_DEFAULTS.set({cls.__init__: defaults for cls, defaults in classes.items()})
    try:
        type(target).__init__(target, **given)
    finally:
        OTHER_DEFAULTS.reset(token)
    for name, value in before.items():
        if name in kept or name not in attributes:
            attributes[name] = value
    target.defaults_format = version


def with_defaults(value: T, version: int) -> T:
    """A part in which each option that is None has a format's default. Any other value is returned as it is."""
    if version == FORMAT_VERSION or not (isinstance(value, Part) and dataclasses.is_dataclass(value)):
        return value
    defaults = defaults_in_format(version).get(class_path(type(value)), {})
    missing = {name: default for name, default in defaults.items() if getattr(value, name) is None}
    return cast(T, dataclasses.replace(value, **missing))
