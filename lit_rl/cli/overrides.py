"""Changing one argument of an optimizer, a schedule, an encoder or a wrapper.

The parser takes such a recipe only whole, so `--model.lr_scheduler.T_max 50` is rewritten as all of it.
"""

import re
from typing import Any

from lit_rl.cli.config_files import on_one_line, read_value
from lit_rl.errors import ConfigError

RECIPE_KEY = re.compile(r"(?:model\.(?:init_args\.)?(encoder|optimizer|lr_scheduler)|data\.(wrappers))(\+|\..+)?")
HOLDERS = ("model", "model.init_args", "data")


class RecipeOverrides:
    """Give it every flag and config in order. Each comes back with its recipes complete."""

    def __init__(self) -> None:
        self._latest: dict[str, Any] = {}

    def in_flag(self, flag: str, text: str) -> tuple[str, str]:
        key = flag.removeprefix("--")
        if not RECIPE_KEY.fullmatch(key) and not (key in HOLDERS and text.lstrip().startswith("{")):
            return flag, text
        given = {key: read_value(text, flag)}
        [(key, value)] = self.in_config(given).items()
        return (flag, text) if {key: value} == given else (f"--{key}", on_one_line(value))

    def in_config(self, section: dict[str, Any], prefix: str = "") -> dict[str, Any]:
        complete = {}
        for key, value in section.items():
            path = f"{prefix}{key}"
            if match := RECIPE_KEY.fullmatch(path):
                option, rest = match[1] or match[2], match[3] or ""
                self._latest[option] = complete[key.removesuffix(rest)] = self._updated(option, rest, value, path)
            else:
                holds_recipes = path in HOLDERS and isinstance(value, dict)
                complete[key] = self.in_config(value, f"{path}.") if holds_recipes else value
        return complete

    def _updated(self, option: str, rest: str, value: Any, path: str) -> Any:
        latest = self._latest.get(option)
        if rest == "+":
            return [*_listed(latest), *_listed(value)]
        for name in reversed(rest.split(".")[1:]):
            value = {name: value}
        if not isinstance(value, dict) or (not rest and ("class_path" in value or "init_args" not in value)):
            return value
        *earlier, last = _listed(latest) or [None]
        changed = _with_changes(last, value, path.removesuffix(rest))
        return [*earlier, changed] if option == "wrappers" else changed


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _with_changes(recipe: Any, changes: dict[str, Any], option: str) -> dict[str, Any]:
    recipe = recipe if isinstance(recipe, dict) else {"class_path": recipe}
    name = changes.get("class_path", recipe.get("class_path"))
    if name is None:
        raise ConfigError(f"{option} has no class to give arguments to. Name one first, with --{option}.")
    kept = recipe.get("init_args") if name == recipe.get("class_path") else None
    given = changes.get("init_args", {key: value for key, value in changes.items() if key != "class_path"})
    return {"class_path": name, "init_args": _merged(kept or {}, given)}


def _merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return {**old, **{key: _merged(old.get(key), value) for key, value in new.items()}}
