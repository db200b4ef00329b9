"""Named arrays of recorded steps. An array is anything with a shape and a dtype that can be sliced."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from torch import Tensor

from lit_rl.backend.trees import map_tree, tree_leaves
from lit_rl.errors import DatasetError
from lit_rl.spaces.description import Path
from lit_rl.spaces.observations import MASK_KEY
from lit_rl.spaces.values import tensor_to_numpy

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


class OpenDataset(NamedTuple):
    """An open data set: its tables, and what it says of itself."""

    tables: Iterator[Table]
    most_rows: int  # steps and episodes together
    by_episode: bool  # each table is one episode; otherwise there is one, which its flags divide
    observation_space: Space | None = None
    action_space: Space | None = None
    left_out: Collection[str] = ()  # the columns that are not read; complete once the tables are
    notes: Collection[str] = ()  # what was assumed; complete once the tables are
    of_a_robot: bool = False  # the last step matters most, so it is kept even if its outcome is not known
    picked: frozenset[int] | None = None  # the episodes to read, where its tables hold others too


def is_nested(value: object) -> bool:
    return isinstance(value, Mapping | tuple)


def children_of(value: Any) -> Mapping[Any, Any]:
    """The entries of a mapping, or of a tuple by their index. An array has none."""
    if isinstance(value, tuple):
        return dict(enumerate(value))
    if isinstance(value, Mapping):
        return value
    return {}


def field_of(name: object) -> str | None:
    """The field that a name is a spelling of, whatever its case and underscores. None if there is none."""
    return _FIELD_OF.get(str(name).lower().replace("_", ""))


def top_field(name: object) -> str | None:
    """The field of a name such as `obs/object`."""
    return field_of(str(name).partition("/")[0])


def unread(arrays: Mapping[Any, Any]) -> list[str]:
    """The top-level names that are no field."""
    return list(dict.fromkeys(str(name).partition("/")[0] for name in arrays if not top_field(name)))


def to_table(arrays: Any, observation_paths: Sequence[Path] | None = None, with_successes: bool = False) -> Table:
    """The arrays that are fields, under the fields' own names. Of nested observations only those that are used."""
    table = _fields(arrays)
    missing = [name for name in ("observations", "actions") if name not in table]
    if missing:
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
            table[name] = map_tree(as_array, value, is_leaf=lambda branch: branch is None)  # None is refused below
        except ValueError as error:
            raise DatasetError(f"{name} has rows of different shapes.") from error
        if any(leaf.dtype.kind not in "biuf" or not leaf.shape for leaf in tree_leaves(table[name])):
            message = f"{name} must be an array of numbers with one row a step. Objects are never unpickled."
            if isinstance(table[name], dict):
                message += " Leave other entries out with data.observation_keys."
            raise DatasetError(message)
    return table


def _fields(arrays: Mapping[Any, Any]) -> Table:
    """The arrays that are fields, nested: `observations/position` becomes an entry of `observations`."""
    table: Table = {}
    spellings: dict[str, str] = {}
    for name in arrays:
        top, *keys = str(name).split("/")
        field = field_of(top)
        if field is None:
            continue
        if spellings.setdefault(field, top) != top:
            raise DatasetError(f"The data set has both {spellings[field]} and {top}, which mean the same. Keep one.")
        *parents, last = [field, *keys]
        level = table
        for parent in parents:
            if isinstance(level, dict):
                level = level.setdefault(parent, {})
        if not isinstance(level, dict) or last in level:
            raise DatasetError(f"The data set has {name}, and also an array above or below that name. Keep one.")
        value = arrays[name]
        if isinstance(value, dict):
            value = dict(value)  # further entries must not go into the caller's
        level[last] = value
    return table


def _only(value: Any, paths: list[tuple[str, ...]]) -> Any:
    """The entries on the way to these paths, and all below them. If there is none, all stay for the error to list."""
    if () in paths:
        return value
    kept = {}
    for key, child in children_of(value).items():
        below = [path[1:] for path in paths if path[0] == str(key)]
        if below:
            kept[key] = _only(child, below)
    return kept or value


def steps_of(table: Table) -> int:
    columns = tree_leaves(table.get("rewards", table["actions"]))
    if not columns:
        raise DatasetError("The data set has an empty group where its actions or rewards should be.")
    return columns[0].shape[0]


def squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def most_rows(table: Table, episodes: int) -> int:
    """The most rows that a table can take in a storage: one for each step, and one more for each episode."""
    steps = steps_of(table)
    if "next_observations" in table:  # these may show that any step ends an episode
        return 2 * steps
    return steps + episodes


def as_array(leaf: Any) -> Any:
    """Anything that has a NumPy dtype as it is, so that a file's column stays unread. All else as an array."""
    if isinstance(leaf, Tensor):
        return tensor_to_numpy(leaf)
    if isinstance(getattr(leaf, "dtype", None), np.dtype):
        return leaf
    return np.asarray(leaf)
