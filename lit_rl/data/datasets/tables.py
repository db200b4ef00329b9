"""Named arrays of recorded steps. An array is anything with a shape and a dtype that can be sliced."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor

from lit_rl.errors import DatasetError
from lit_rl.spaces.description import Path
from lit_rl.spaces.observations import MASK_KEY

FIELDS = {
    "observations": ("observation", "obs"),
    "actions": ("action",),
    "rewards": ("reward",),
    "terminals": ("terminal", "terminations", "termination", "terminated", "terminateds"),
    "timeouts": ("timeout", "truncations", "truncation", "truncated", "truncateds"),
    "dones": ("done",),
    "episode_terminals": ("episode_terminal",),
    "episode_starts": ("episode_start",),
    "episode_ids": ("episode_id", "episode_index"),
    "next_observations": ("next_observation", "next_obs"),
    "action_masks": ("action_mask",),
}
ENDS = ("terminals", "timeouts", "dones", "episode_terminals", "episode_starts", "episode_ids")
# These are no fields: they are read only to tell where and how episodes end, or which to pay.
SUCCESSES = "successes"
FAILURES = "failures"
TIMESTEPS = "timesteps"
UNUSED = "unused"  # in `dataset_keys`, the columns that are to tell nothing
EXAMPLE = "{observations: [joints, object], actions: action}"
_FIELD_OF = {name.replace("_", ""): field for field, others in FIELDS.items() for name in (field, *others)}

Table = dict[str, Any]


class Recorded(NamedTuple):
    """An open data set: its tables, and what it says of itself."""

    tables: Iterator[Table]
    most_rows: int  # steps and episodes together
    by_episode: bool  # each table is one episode; otherwise there is one, which its flags divide
    observation_space: Space | None = None
    action_space: Space | None = None
    left_out: Collection[str] = ()  # the columns that are not read; complete once the tables are
    notes: Collection[str] = ()  # what was assumed; complete once the tables are
    of_a_robot: bool = False  # the last step matters most, so it is kept even if its outcome is not known


def map_nested(function: Callable[..., Any], value: Any, *others: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: map_nested(function, value[key], *(other[key] for other in others)) for key in value}
    if isinstance(value, tuple):
        return tuple(map_nested(function, *children) for children in zip(value, *others, strict=True))
    return function(value, *others)


def leaves_of(value: Any) -> list[Any]:
    found: list[Any] = []
    map_nested(found.append, value)
    return found


def field_of(name: object) -> str | None:
    """Case and underscores make no difference."""
    return _FIELD_OF.get(str(name).lower().replace("_", ""))


def unread(arrays: Mapping[Any, Any]) -> list[str]:
    return list(dict.fromkeys(top for name in arrays if not field_of(top := str(name).partition("/")[0])))


def to_table(arrays: Any, observation_paths: Sequence[Path] | None = None, with_successes: bool = False) -> Table:
    """The arrays that are fields, under the fields' own names. Of nested observations only those that are used."""
    table = _fields(arrays)
    if missing := [name for name in ("observations", "actions") if name not in table]:
        present = ", ".join(map(str, list(arrays)[:10])) or "nothing"
        raise DatasetError(
            f"The data set has no {' and no '.join(missing)}; it has {present}. Name the columns in dataset_keys, as "
            f"in {EXAMPLE}."
        )
    if SUCCESSES in arrays and (with_successes or "rewards" not in table):
        table[SUCCESSES] = arrays[SUCCESSES]
    if FAILURES in arrays and "rewards" not in table:
        table[FAILURES] = arrays[FAILURES]
    for name, value in table.items():
        if name.endswith("observations") and observation_paths is not None:
            value = _only(value, [tuple(map(str, path)) for path in (*observation_paths, (MASK_KEY,))])
        try:
            table[name] = map_nested(as_array, value)
        except ValueError as error:
            raise DatasetError(f"{name} has rows of different shapes.") from error
        if any(leaf.dtype.kind not in "biuf" or not leaf.shape for leaf in leaves_of(table[name])):
            advice = " Leave other entries out with data.observation_keys." * isinstance(table[name], dict)
            raise DatasetError(
                f"{name} must be an array of numbers with one row a step. Objects are never unpickled.{advice}"
            )
    return table


def _fields(arrays: Mapping[Any, Any]) -> Table:
    """A name such as `observations/position` is an entry of a Dict observation."""
    table: Table = {}
    spellings: dict[str, str] = {}
    for name in arrays:
        top, *keys = str(name).split("/")
        if (field := field_of(top)) is None:
            continue
        if spellings.setdefault(field, top) != top:
            raise DatasetError(f"The data set has both {spellings[field]} and {top}, which mean the same. Keep one.")
        level, (*parents, last) = table, (field, *keys)
        for parent in parents:
            level = level.setdefault(parent, {}) if isinstance(level, dict) else level
        if not isinstance(level, dict) or last in level:
            raise DatasetError(f"The data set has {name}, and also an array above or below that name. Keep one.")
        level[last] = dict(value) if isinstance(value := arrays[name], dict) else value
    return table


def _only(value: Any, paths: list[tuple[str, ...]]) -> Any:
    """The entries on the way to these paths, and all below them."""
    if () in paths or not isinstance(value, Mapping | tuple):
        return value
    entries = value.items() if isinstance(value, Mapping) else enumerate(value)
    below = ((key, child, [path[1:] for path in paths if path[0] == str(key)]) for key, child in entries)
    return {key: _only(child, own) for key, child, own in below if own} or value


def steps_of(table: Table) -> int:
    if not (columns := leaves_of(table.get("rewards", table["actions"]))):
        raise DatasetError("The data set has an empty group where its actions or rewards should be.")
    return columns[0].shape[0]


def squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def most_rows(table: Table, episodes: int) -> int:
    steps = steps_of(table)
    return steps + (steps if "next_observations" in table else episodes)  # those can show more ends


def as_array(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return (leaf.float() if leaf.dtype is torch.bfloat16 else leaf).numpy(force=True)
    return leaf if isinstance(getattr(leaf, "dtype", None), np.dtype) else np.asarray(leaf)
