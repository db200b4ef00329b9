"""A task as a short, flat dictionary, which is equal for equal tasks however they were written."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

import pettingzoo

from lit_rl.envs.games.saved_opponents import AGENT, RANDOM, SavedAgent, names_a_run, opponent_from_plain
from lit_rl.evaluation.harmless import HARMLESS_KWARGS, HARMLESS_OPTIONS
from lit_rl.runs.options.fingerprints import UNKNOWN, Unsaved, fingerprint
from lit_rl.runs.options.typed_values import TYPE_KEY

LONGEST_VALUE = 100  # characters; a longer one is there by its fingerprint

Description = dict[str, object]


def describe(env: Mapping[str, Any], opponent: Any) -> Description:
    """Describe a task from the plain forms of its environment's factory and its opponent. Defaults are left out."""
    options = {name: value for name, value in env.items() if name not in HARMLESS_OPTIONS}
    description: Description = {"env": _env_name(options.pop("env"))}
    for name, value in sorted(options.pop("kwargs").items()):
        if name not in HARMLESS_KWARGS:
            description[f"env_kwargs.{name}"] = _short(value)
    options["wrappers"] = [wrapper_text(recipe) for recipe in options["wrappers"]]
    # It decides something only for an id that PettingZoo offers in both forms.
    options["turn_based"] &= description["env"] in pettingzoo.parallel_registry and not options["cooperative"]
    if options["frame_stack"] == 1:
        del options["frame_stack"]
    by_group = opponent_from_plain(options.pop("scripted"))
    description.update({name: value for name, value in options.items() if value})
    rival = opponent_from_plain(opponent)
    if isinstance(rival, dict):
        by_group.update(rival)
    elif rival not in (None, RANDOM):
        description["opponent"] = _opponent_text(rival)
    for group, one in sorted(by_group.items()):
        description[f"opponent.{group}"] = _opponent_text(one)
    return description


def differences(before: Description, now: Description) -> list[str]:
    """What differs between two tasks, in words. Code that had no fingerprint taken makes no difference."""
    return [
        f"{name} was {_shown(before, name)} and is {_shown(now, name)}"
        for name in {**before, **now}
        if not _may_be_equal(before.get(name, ...), now.get(name, ...))
    ]


def in_words(description: Description) -> str:
    """A task as text, such as `classic/tictactoe-v3 (opponent: random, greedy)`, without its step cap."""
    left_out = ("env", "sampled", "max_episode_steps")
    details = [f"{name}: {_shown(description, name)}" for name in description if name not in left_out]
    details.append("sampled" if description.get("sampled") else "greedy")
    return f"{description['env']} ({', '.join(details)})"


def wrapper_text(recipe: object) -> str:
    """A wrapper's plain form as text, such as `TimeLimit(max_episode_steps=9)`."""
    recipe = Unsaved.restore(recipe)
    if isinstance(recipe, str):
        recipe = {"class_path": recipe}
    if not isinstance(recipe, dict):
        return str(recipe)
    name = re.sub(r"^(gymnasium|lit_rl)\.(.*\.)?", "", str(recipe.get("class_path")))
    given = recipe.get("init_args") or {}
    arguments = ", ".join(f"{key}={_short(value)!r}" for key, value in sorted(given.items()))
    if not arguments:
        return name
    return f"{name}({arguments})"


def _env_name(env: object) -> str:
    """An environment's id, without the module that registers it, or the name and fingerprint of its function."""
    return re.sub(r"^[\w.]+:(?=.*-v\d+$)", "", str(Unsaved.restore(env)))


def _opponent_text(opponent: object) -> str:
    if isinstance(opponent, SavedAgent):
        return str(Unsaved(AGENT, opponent.fingerprint))
    if names_a_run(opponent):
        return str(Unsaved(AGENT, UNKNOWN))
    return str(opponent)


def _short(typed: object) -> object:
    """A stored value for a description. Code, and a long value, are there by their fingerprint."""
    restored = Unsaved.restore(typed)
    if isinstance(restored, Unsaved):
        return str(restored)
    value = _untyped(typed)
    if len(json.dumps(value)) > LONGEST_VALUE:
        return str(Unsaved(type(value).__name__, fingerprint(json.dumps(value))))
    return value


def _untyped(typed: object) -> object:
    """JSON data in which a tuple equals a list, and 3.0 equals 3. Nothing is imported."""
    if isinstance(typed, float):
        if not math.isfinite(typed):
            return str(typed)
        return int(typed) if typed.is_integer() else typed
    if isinstance(typed, list):
        return [_untyped(item) for item in typed]
    if not isinstance(typed, dict):
        return typed
    kind = typed.get(TYPE_KEY)
    if kind is None:
        return {key: _untyped(item) for key, item in sorted(typed.items())}
    if kind in ("set", "frozenset", "dict"):
        return sorted((_untyped(item) for item in typed["value"]), key=repr)
    if "name" in typed:  # a member of an enumeration
        return typed["name"]
    if "keywords" in typed:
        return [typed["value"], _untyped(typed["keywords"])]
    return _untyped(typed["value"])


def _may_be_equal(before: object, now: object) -> bool:
    """Whether two values of descriptions are equal, or would be if the earlier one had a fingerprint."""
    if isinstance(before, list) and isinstance(now, list):
        return len(before) == len(now) and all(map(_may_be_equal, before, now))
    if before == str(Unsaved(AGENT, UNKNOWN)):
        return str(now).startswith(f"{AGENT} #")
    return before == now or str(before).endswith(f"#{UNKNOWN}")


def _shown(description: Description, name: str) -> str:
    if name not in description:
        return RANDOM if name == "opponent" else "the default"
    value = description[name]
    if name == "wrappers" and isinstance(value, list):
        return f"[{', '.join(value)}]"
    return str(value)
