"""Changing one argument of an optimizer, a schedule, an encoder, a wrapper or the environment.

These options pass through the parser unread, since its own types would take the text `007` for a number and build
any `class_path` among an environment's arguments. So `--model.lr_scheduler.T_max 50` is rewritten as the whole option.
"""

import re
from typing import Any

from lit_rl.errors import ConfigError

# The option, and then nothing, a plus, or a dotted path.
WHOLE_OPTION = re.compile(
    r"(model\.(?:init_args\.)?(?:encoder|optimizer|lr_scheduler)|(?:data|evaluation)\.(?:wrappers|env_kwargs))(|\+|\..+)"
)
HOLDERS = ("model", "model.init_args", "data", "evaluation")


class Overrides:
    """Completes those options. Give it every flag and config in order."""

    def __init__(self, agents_defaults: dict[str, Any]) -> None:
        self._latest = {f"model.{name}": value for name, value in agents_defaults.items()}

    def in_flag(self, key: str, value: Any) -> tuple[str, Any]:
        if key.endswith(".env_kwargs"):
            self._latest.pop(key, None)
        [(whole_key, whole_value)] = self.in_config({key: value}).items()
        return whole_key, whole_value

    def in_config(self, section: dict[str, Any], prefix: str = "") -> dict[str, Any]:
        if "env" in section and "env_kwargs" in section:
            self._latest.pop(f"{prefix}env_kwargs", None)
        complete = {}
        for key, value in section.items():
            path = f"{prefix}{key}"
            match = WHOLE_OPTION.fullmatch(path)
            if match:
                option = match[1].replace(".init_args", "")
                self._latest[option] = _updated(option, self._latest.get(option), match[2], value)
                complete[key.removesuffix(match[2])] = self._latest[option]
            elif path in HOLDERS and isinstance(value, dict):
                complete[key] = self.in_config(value, f"{path}.")
            else:
                complete[key] = value
        return complete


def _updated(option: str, latest: Any, suffix: str, value: Any) -> Any:
    for name in reversed(suffix.split(".")[1:]):
        value = {name: value}
    if option.endswith("env_kwargs"):
        return merged(latest, value)
    if not option.endswith("wrappers"):
        changes_arguments = isinstance(value, dict) and (suffix or "init_args" in value)
        return _with_arguments(latest, value, f"--{option} NAME") if changes_arguments else value
    if suffix == "+":
        return [*as_list(latest), *as_list(value)]
    if suffix:
        *earlier, last = latest or [None]
        return [*earlier, _with_arguments(last, value, f"--{option}+ NAME")]
    return None if value is None else as_list(value)


def as_list(value: Any) -> list[Any]:
    """An option that holds nothing, one thing or a list, as a list."""
    if value is None or isinstance(value, bool):
        return []
    return value if isinstance(value, list) else [value]


def _with_arguments(recipe: Any, changes: dict[str, Any], naming_flag: str) -> Any:
    if "class_path" in changes:  # naming a class drops the arguments, so AdamW never gets Adam's
        return changes
    if not isinstance(recipe, dict):
        recipe = {"class_path": recipe}
    if recipe.get("class_path") is None:
        raise ConfigError(f"There is no class to give {changes} to. Name one first, with {naming_flag}.")
    return merged(recipe, changes if "init_args" in changes else {"init_args": changes})


def merged(old: Any, new: Any) -> Any:
    """`new` on top of `old`, entry by entry wherever both are dictionaries."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return {**old, **{key: merged(old.get(key), value) for key, value in new.items()}}
