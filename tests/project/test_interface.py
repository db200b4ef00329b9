"""The names that the released manual shows still work, and so do those of today's."""

import functools
import inspect
import pkgutil
import re

import pytest
from helpers import CHECKOUT, succeed

from lit_rl.cli.main import COMMANDS
from lit_rl.runs.options.recipes import constructors

# Each line has a name and its arguments, or a command and its flags. One changes only with a step in the changelog.
RELEASED = [line.split() for line in (CHECKOUT / "tests/fixtures/interface.txt").read_text().splitlines()]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]
OPEN_ENDED = ("--model.", "--data.", "--trainer.", "--evaluation.", "--checkpoint.")


def arguments_of(value):
    """Those of a class include its fields, and the ones that it hands on to its parents."""
    if not callable(value):
        return set()
    functions = list(constructors(value)) if isinstance(value, type) else [value]
    if isinstance(value, type):
        functions.append(value.__new__)
    names = {name for function in functions for name in inspect.signature(function).parameters}
    return names | set(getattr(value, "__dataclass_fields__", ()))


@functools.cache
def flags_of(command):
    return set(re.findall(r"--[\w-]+", succeed(command, "--help")))


def test_released_names_keep_their_arguments_and_commands_their_flags():
    assert len(RELEASED) > 140
    for name, *arguments in RELEASED:
        if name.startswith("lit-rl:"):
            assert set(arguments) <= flags_of(name.removeprefix("lit-rl:")), name
        else:
            value = pkgutil.resolve_name(name)
            assert not arguments or set(arguments) <= arguments_of(value), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_each_name_and_flag_in_the_manual_exists(page):
    text = page.read_text(encoding="utf-8")
    names = set(re.findall(r"(?<![\w/.-])lit_rl(?:\.\w+)+", text))
    for home, imported in re.findall(r"from (lit_rl[\w.]*) import ([\w, ]+)", text):
        names.update(f"{home}.{name.strip()}" for name in imported.split(","))
    for name in names:
        assert pkgutil.resolve_name(name) is not None, name
    for command, rest in re.findall(rf"lit-rl ({'|'.join(COMMANDS)}) ([^`#\n|]*)", text):
        known = flags_of(command) | {"--help"}
        if command in ("sweep", "tune"):
            known |= flags_of("fit")
        flags = {flag for flag in re.findall(r"(?<!\S)--[\w.-]+", rest) if not flag.startswith(OPEN_ENDED)}
        assert flags <= known, f"lit-rl {command} {rest}"
