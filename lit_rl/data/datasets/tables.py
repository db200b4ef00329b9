"""Named arrays of recorded steps. An array is anything with a shape and a dtype that can be sliced."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from lit_rl.core.errors import DatasetError
from lit_rl.spaces import Spaces

FIELDS = {
    "observations": ("observation", "obs"),
    "actions": ("action",),
    "rewards": ("reward",),
    "terminals": ("terminal", "terminations", "terminated"),
    "timeouts": ("timeout", "truncations", "truncated"),
    "next_observations": ("next_observation", "next_obs"),
    "action_masks": ("action_mask",),
}
FLAGS = ("terminals", "timeouts")
_FIELD_OF = {name: field for field, others in FIELDS.items() for name in (field, *others)}

Table = dict[str, Any]


class Source(NamedTuple):
    tables: Iterator[Table]
    most_rows: int  # steps and episodes together
    by_episode: bool  # each table is one episode; otherwise there is one, which its flags divide
    spaces: Spaces | None = None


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


def to_table(arrays: Any) -> Table:
    """The arrays that are fields, under the fields' own names."""
    if not isinstance(arrays, Mapping):
        raise DatasetError(f"An episode must be a dictionary of arrays; got {type(arrays).__name__}.")
    table = {_FIELD_OF[key]: arrays[key] for key in arrays if key in _FIELD_OF}
    if missing := [name for name in ("observations", "actions", "rewards") if name not in table]:
        present = ", ".join(map(str, list(arrays)[:10])) or "nothing"
        raise DatasetError(f"The data set has no {' and no '.join(missing)}; it has {present}.")
    if "terminals" not in table and ("done" in arrays or "dones" in arrays):
        raise DatasetError("`dones` could mean either end of an episode. Give it as terminals and timeouts.")
    if not set(FLAGS) & set(table):
        raise DatasetError("The data set has neither terminals nor timeouts, which say how episodes end.")
    for name, value in table.items():
        try:
            table[name] = map_nested(_as_array, value)
        except ValueError as error:
            raise DatasetError(f"{name} has rows of different shapes.") from error
        if any(leaf.dtype.kind not in "biuf" or not leaf.shape for leaf in leaves_of(table[name])):
            raise DatasetError(f"{name} must be an array of numbers with one row a step. Objects are never unpickled.")
    return table


def most_rows(table: Table, episodes: int) -> int:
    steps = table["rewards"].shape[0]
    return steps + (steps if "next_observations" in table else episodes)  # those can show more ends


def _as_array(leaf: Any) -> Any:
    return leaf if isinstance(getattr(leaf, "dtype", None), np.dtype) else np.asarray(leaf)
