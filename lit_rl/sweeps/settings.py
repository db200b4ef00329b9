"""The configs of many settings, checked as `lit-rl fit` would check them, but without parsing each."""

import copy
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jsonargparse import Namespace

from lit_rl.backend.devices import one_thread
from lit_rl.cli import fit
from lit_rl.cli.config_files import read_value
from lit_rl.cli.parser import FitCLI
from lit_rl.errors import ConfigError
from lit_rl.sweeps.failures import causes_of

# For the options of these, the parser checks no more than a value's type.
SECTIONS = ("model.", "data.", "evaluation.", "checkpoint.")
NAME_KEYS = ("data.env", "data.dataset")  # other text may name a class, or be one of a few choices
_NUMBER = r"-?(0|[1-9][\d_]*)(\.\d+)?([eE][-+]?\d{1,2})?"
_PLAIN = re.compile(rf"{_NUMBER}|true|false|\[[1-9]\d*(, ?[1-9]\d*)*\]")
_NAME = re.compile(r"[A-Za-z/][\w./:-]*\w")


class _Parsed(NamedTuple):
    cli: FitCLI
    config: dict[str, Any]


class ConfigCache:
    """Gives each setting's config. Parsing is slow, so settings that differ only in plain values share one parse."""

    def __init__(self) -> None:
        self._parses: dict[tuple[object, ...], _Parsed] = {}

    def config_of(self, flags: Sequence[str], varied: Mapping[str, str]) -> dict[str, Any]:
        """What a run would store whose `flags` are followed by the `varied` ones. It raises what the run would."""
        values = _plain_values(varied)
        kinds = {key: _kind(value) for key, value in values.items()}
        cache_key = (*flags, *{**varied, **kinds}.items())
        parsed = self._parses.get(cache_key)
        if parsed is None:
            cli = fit.parsed([*flags, *as_flags(varied)])
            parsed = _Parsed(cli, cli.plain_config())
            if values and all(_is_kept(parsed, key, value) for key, value in values.items()):
                self._parses[cache_key] = parsed
            values = {}
        _check_ranges(parsed.cli, _with_values(parsed.cli.config, values))
        return _with_values(parsed.config, values)


def as_flags(varied: Mapping[str, str]) -> list[str]:
    return [f"--{key}={text}" for key, text in varied.items()]


def value_at(config: Any, key: str) -> object:
    """The value of an option by its dotted key, or None."""
    holder, name = holder_of(config, key)
    return holder.get(name)


def holder_of(config: Any, key: str) -> tuple[Any, str]:
    """The mapping in which an option with a dotted key would be, and its name there."""
    *path, name = key.replace(".init_args", "").split(".")
    for part in path:
        config = config.get(part)
        if not isinstance(config, dict | Namespace):
            return {}, name
        if "class_path" in config:
            config = config.get("init_args") or {}
    return config, name


def _plain_values(varied: Mapping[str, str]) -> dict[str, object]:
    """The varied values that are a number, a switch, a list of sizes or the name of a task."""
    values = {}
    for key, text in varied.items():
        pattern = _NAME if key in NAME_KEYS else _PLAIN
        is_part_of_another = any(key.startswith(f"{other}.") for other in varied)
        if key.startswith(SECTIONS) and pattern.fullmatch(text) and not is_part_of_another:
            value = read_value(text, key)
            if type(value) in (bool, int, float, str, list):
                values[key] = value
    return values


def _kind(value: object) -> tuple[type, int]:
    return type(value), len(value) if isinstance(value, list) else 0


def _is_kept(parsed: _Parsed, key: str, value: object) -> bool:
    """Whether the parser has put the value in its place as it was, or as the same number with a point."""
    allowed = [repr(value)]
    if type(value) is int:
        allowed.append(repr(float(value)))
    return all(repr(value_at(config, key)) in allowed for config in (parsed.config, parsed.cli.config))


def _with_values(config: Any, values: Mapping[str, object]) -> Any:
    config = copy.deepcopy(config)
    for key, value in values.items():
        holder, name = holder_of(config, key)
        holder[name] = type(holder[name])(value)
    return config


def _check_ranges(cli: FitCLI, config: Namespace) -> None:
    """Let the constructors check their options. Any other trouble is for the run to report."""
    config.pop("trainer")
    try:
        # A pool of threads that is started here would hang the runs that are forked later.
        with warnings.catch_warnings(action="ignore"), one_thread():
            cli.parser.instantiate(config)
    except Exception as error:  # a user's constructor may fail in any way
        for cause in causes_of(error):
            if isinstance(cause, ConfigError):
                raise cause from None
