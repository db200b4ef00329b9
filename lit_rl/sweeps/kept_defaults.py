"""Lets a sweep or study go on with the defaults that it began with, though a release has changed them since."""

import copy
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lit_rl.analysis.settings import changes, options_in, read_stored_config
from lit_rl.cli.arguments import read_request
from lit_rl.cli.config_files import on_one_line
from lit_rl.runs.layout import CONFIG
from lit_rl.runs.migrate import with_earlier_defaults
from lit_rl.sweeps.settings import holder_of, value_at


def earlier_defaults_in(stored: dict[str, Any], config: Mapping[str, Any]) -> dict[str, str]:
    """The options in which a stored config differs from a command's by having an earlier default, as flags' texts."""
    found = {}
    for changed, _, _ in changes(stored, options_in(config)):
        key = changed
        while "." in key and not _is_earlier_default(stored, key):
            key = key.rpartition(".")[0]  # an agent may have a default for a whole part
        if "." in key:
            found[key] = on_one_line(value_at(stored, key))
    return found


def earlier_defaults_of_runs(folder: Path, config: Mapping[str, Any]) -> dict[str, str]:
    """Like `earlier_defaults_in`, for the runs of a setting, if it has any yet."""
    first = min(folder.glob(f"*/{CONFIG}"), default=None)
    if first is None:
        return {}
    return earlier_defaults_in(read_stored_config(first.parent), config)


def left_to_default(options: Mapping[str, str], config: Mapping[str, Any], flags: Sequence[str]) -> dict[str, str]:
    """The `options` that a command has, but that none of its flags and configs sets."""
    if not options:
        return {}
    words = set(re.findall(r"\w+", " ".join(read_request(list(flags)).arguments)))
    unset = {}
    for key, text in options.items():
        holder, name = holder_of(config, key)
        if name not in words and (name in holder or key.startswith("data.env_kwargs.")):
            unset[key] = text
    return unset


def _is_earlier_default(stored: dict[str, Any], key: str) -> bool:
    without = copy.deepcopy(stored)
    holder, name = holder_of(without, key)
    if name not in holder:
        return False
    value = holder.pop(name)
    refilled, _ = holder_of(with_earlier_defaults(without), key)
    return name in refilled and refilled[name] == value
