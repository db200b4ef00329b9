"""Changing one argument of an optimizer, a schedule, an encoder, a wrapper or the environment.

The parser takes each of these only whole, so `--model.lr_scheduler.T_max 50` is rewritten as all of it.
"""

import re
from typing import Any

from lit_rl.cli.config_files import on_one_line, read_value
from lit_rl.errors import ConfigError

WHOLE_OPTION = re.compile(
    r"(?:model\.(?:init_args\.)?(encoder|optimizer|lr_scheduler)|((?:data|evaluation)\.(?:wrappers|env_kwargs)))(\+|\..+)?"
)
HOLDERS = ("model", "model.init_args", "data", "evaluation")


class Overrides:
    """Give it every flag and config in order. Each comes back with those options complete."""

    def __init__(self, defaults: dict[str, Any]) -> None:
        self._latest = dict(defaults)

    def in_flag(self, flag: str, text: str) -> tuple[str, str]:
        key = flag.removeprefix("--")
        if not WHOLE_OPTION.fullmatch(key):
            return flag, text
        if key.endswith(".env_kwargs"):
            self._latest.pop(key, None)
        given = {key: read_value(text, flag)}
        [(key, value)] = self.in_config(given).items()
        return (flag, text) if {key: value} == given else (f"--{key}", on_one_line(value))

    def in_config(self, section: dict[str, Any], prefix: str = "") -> dict[str, Any]:
        if {"env", "env_kwargs"} <= set(section):
            self._latest.pop(f"{prefix}env_kwargs", None)
        complete = {}
        for key, value in section.items():
            path = f"{prefix}{key}"
            if match := WHOLE_OPTION.fullmatch(path):
                option, rest = match[1] or match[2], match[3] or ""
                self._latest[option] = complete[key.removesuffix(rest)] = self._updated(option, rest, value)
            else:
                holds_options = path in HOLDERS and isinstance(value, dict)
                complete[key] = self.in_config(value, f"{path}.") if holds_options else value
        return complete

    def _updated(self, option: str, rest: str, value: Any) -> Any:
        """`rest` is what follows the option in the key: nothing, a plus, or a dotted path."""
        latest = self._latest.get(option)
        for name in reversed(rest.split(".")[1:]):
            value = {name: value}
        if option.endswith("env_kwargs"):
            return _merged(latest, value)
        if not option.endswith("wrappers"):
            return _with_changes(latest, value, rest, f"--model.{option} NAME")
        if not rest.startswith("."):
            return value and [*_listed(latest if rest else None), *_listed(value)]
        *earlier, last = _listed(latest) or [None]
        return [*earlier, _with_changes(last, value, rest, f"--{option}+ NAME")]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _with_changes(recipe: Any, changes: Any, rest: str, naming_flag: str) -> Any:
    if not isinstance(changes, dict) or "class_path" in changes or not (rest or "init_args" in changes):
        return changes
    recipe = recipe if isinstance(recipe, dict) else {"class_path": recipe}
    if recipe.get("class_path") is None:
        raise ConfigError(f"There is no class to give {changes} to. Name one first, with {naming_flag}.")
    return _merged(recipe, changes if "init_args" in changes else {"init_args": changes})


def _merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return {**old, **{key: _merged(old.get(key), value) for key, value in new.items()}}
