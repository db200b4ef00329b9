"""Finds a file's columns by their names, and puts them under ours."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from lit_rl.data.datasets.lazy import Lazy, row_size, side_by_side
from lit_rl.data.datasets.outcomes import outcome_keys, refuse_unread_outcomes
from lit_rl.data.datasets.reading import Wanted
from lit_rl.data.datasets.tables import ENDS, FAILURES, SUCCESSES, as_array, field_of, unread
from lit_rl.errors import DatasetError, did_you_mean
from lit_rl.spaces.description import leaf_name

Columns = dict[str, Any]
_PART = re.compile(r"(?P<whole>.+)\[(?P<first>\d+)(:(?P<end>\d+))?\] *(?P<positive>> *0)?")
_MAY_BE_REWARDS = re.compile(r"(?<![a-z])rew(ard|s?(?![a-z]))", re.IGNORECASE)


def flattened(value: Any, name: str = "") -> Columns:
    """Nested arrays, under names such as `obs/object`."""
    if not isinstance(value, Mapping | tuple):
        return {name: value}
    entries = value.items() if isinstance(value, Mapping) else enumerate(value)
    below = (flattened(child, f"{name}/{key}" if name else str(key)) for key, child in entries)
    return {key: column for columns in below for key, column in columns.items()}


def field_and_entry(name: str) -> tuple[str | None, str]:
    """Slashes and dots both lead to an entry, which comes back with dots."""
    top, _, entry = name.replace("/", ".").partition(".")
    return field_of(top), entry


def matches(name: str, columns: Iterable[str]) -> list[str]:
    """An observation's column may be named without `obs/`, `observation.` or `observation.images.`."""
    if name in (columns := list(columns)):
        return [name]
    parsed, own = {column: field_and_entry(column) for column in columns}, field_and_entry(name)
    if own[0] and (same := [column for column in columns if parsed[column] == own]):
        return same
    entry = name.replace("/", ".")
    exact, camera = (
        [column for column in columns if parsed[column] == ("observations", prefix + entry)]
        for prefix in ("", "images.")
    )
    return exact or camera


def listed(columns: Columns) -> str:
    shapes = {name: getattr(column, "shape", None) for name, column in columns.items()}
    return ", ".join(name if shape is None else f"{name} {list(shape[1:])}" for name, shape in shapes.items())


def picked_columns(columns: Columns, keys: Mapping[str, str | list[str]], wanted: Wanted) -> tuple[Columns, set[str]]:
    """The arrays that `keys` asks for, and the columns that went into them."""
    asked = (name for theirs in keys.values() for name in ([theirs] if isinstance(theirs, str) else theirs))
    parts = {name: match for name in asked if name not in columns and (match := _PART.fullmatch(name))}
    wholes = {name: _find(match["whole"], columns) for name, match in parts.items()}
    following = _following(columns)
    columns = {**columns, **{name: _part(columns[wholes[name]], match) for name, match in parts.items()}}
    for name in (name for name in parts if wholes[name] in following):
        following[name] = later = f"next {name}"
        columns[later], wholes[later] = _part(columns[following[wholes[name]]], parts[name]), following[wholes[name]]
    found = {
        _on_path(ours, wanted): [_find(name, columns) for name in ([theirs] if isinstance(theirs, str) else theirs)]
        for ours, theirs in keys.items()
    }
    joined = {_on_path(ours, wanted) for ours, theirs in keys.items() if not isinstance(theirs, str)}
    if not any(ours.startswith("next_observations") for ours in found):
        seen = {ours: names for ours, names in found.items() if ours.startswith("observations")}
        if all(name in following for names in seen.values() for name in names):
            found |= {f"next_{ours}": [following[name] for name in names] for ours, names in seen.items()}
            joined |= {f"next_{ours}" for ours in joined}
    arrays = {ours: _joined(columns, names) if ours in joined else columns[names[0]] for ours, names in found.items()}
    return arrays, {wholes.get(name, name) for names in found.values() for name in names}


def renamed(arrays: Any, wanted: Wanted) -> tuple[Any, list[str]]:
    """Arrays in D4RL's layout after `dataset_keys`, and the names of those that are left out."""
    if not isinstance(arrays, Mapping):
        raise DatasetError(f"An episode must be a dictionary of arrays; got {type(arrays).__name__}.")
    keys, fields = wanted.reading.named, wanted.reading.named_fields
    has_rewards = "rewards" in fields or any(field_of(str(name).partition("/")[0]) == "rewards" for name in arrays)
    if wanted.reading.follows_marks:
        arrays = {name: value if field_of(name) else _by_entry(value) for name, value in arrays.items()}
    if has_rewards and not wanted.reading.keys:
        return arrays, unread(arrays)
    columns = flattened(arrays)
    unused = [_find(name, columns) for name in wanted.reading.unused]
    columns = {name: column for name, column in columns.items() if name not in unused}
    if not has_rewards:
        keys = outcome_keys(columns, wanted.reading, has_rewards=False) | keys
    picked, used = picked_columns(columns, keys, wanted)
    for name in picked.keys() & {SUCCESSES, FAILURES}:
        if np.isscalar(picked[name]) or getattr(picked[name], "ndim", None) == 0:  # of an episode given by itself
            picked[name] = np.atleast_1d(picked[name])
    if not has_rewards:
        refuse_unread_rewards(name for name in columns if name not in used)
        if wanted.reading.follows_marks and not picked.keys() & {SUCCESSES, FAILURES}:
            refuse_unread_outcomes(name for name in columns if name not in used)
    fields |= {"next_observations"} if "observations" in fields else set()
    kept, replaced = {}, []
    for name, column in columns.items():
        field = field_of(name.partition("/")[0])
        if field in fields:
            replaced += [name] * (name not in used)
        elif name not in used or field not in (None, *ENDS):  # a flag that is renamed loses its old meaning
            kept[name] = column
    return kept | picked, unread(kept) + replaced + unused


def _by_entry(value: Any) -> Any:
    """A list of infos as one column for each of their entries. Anything else stays as it is."""
    if not (isinstance(value, list | tuple) and value and all(isinstance(info, Mapping) for info in value)):
        return value
    keys = dict.fromkeys(key for info in value for key in info)
    return {key: _by_entry([info.get(key, 0) for info in value]) for key in keys}


def refuse_unread_rewards(unused: Iterable[str]) -> None:
    """Rewards are made up only for a data set that has none."""
    for name in filter(_MAY_BE_REWARDS.search, unused):
        raise DatasetError(
            f"The data set has no rewards, but it has {name}. Set dataset_keys: {{rewards: {name}}}, or remove it."
        )


def _find(name: str, columns: Columns) -> str:
    if len(found := matches(name, columns)) > 1:
        raise DatasetError(f"dataset_keys: {name} could be {' or '.join(found)}. Give its full name.")
    if not found:
        raise DatasetError(
            f"dataset_keys: there is no {name}.{did_you_mean(name, columns)} The data set has {listed(columns)}."
        )
    return found[0]


def _part(column: Any, asked: re.Match[str]) -> Lazy:
    """`actions[0:6]` is some entries of each row, and `actions[6] > 0` is 1 or 0, as for a gripper of ±1."""
    column, first = as_array(column), int(asked["first"])
    end = int(asked["end"] or first + 1)
    if len(column.shape) != 2 or not first < end <= row_size(column):
        raise DatasetError(f"dataset_keys: {asked[0]} is no part of rows of shape {list(column.shape[1:])}.")

    def read(start: int, stop: int) -> np.ndarray:
        values = column[start:stop][:, first:end]
        return np.heaviside(values, 0).astype(column.dtype) if asked["positive"] else values  # NaN stays NaN

    return Lazy((column.shape[0], end - first), column.dtype, read)


def _on_path(ours: str, wanted: Wanted) -> str:
    """A dot in an observation's entry may be part of a key, or lead into a nested one."""
    field, _, entry = ours.partition("/")
    paths = [path for path in wanted.paths or () if leaf_name(path) == entry]
    return "/".join(map(str, (field, *paths[0]))) if paths and field.endswith("observations") else ours


def _following(columns: Columns) -> dict[str, str]:
    """For each column that has one, the column of its next values."""
    parsed = {name: field_and_entry(name) for name in columns}
    later = {entry: name for name, (field, entry) in parsed.items() if field == "next_observations"}
    twins = {name: f"next_{name}" for name in columns if f"next_{name}" in columns}
    return twins | {
        name: later[key] for name, (field, key) in parsed.items() if field == "observations" and key in later
    }


def _joined(columns: Columns, names: list[str]) -> Any:
    try:
        parts = {name: as_array(columns[name]) for name in names}
    except ValueError as error:
        raise DatasetError(f"One of {', '.join(names)} has rows of different shapes.") from error
    if any(part.dtype.kind not in "biuf" or not part.shape for part in parts.values()):
        raise DatasetError(f"dataset_keys can join only arrays of numbers, which {', '.join(names)} are not all.")
    if len({part.shape[0] for part in parts.values()}) > 1:
        rows = ", ".join(f"{name} has {part.shape[0]:,}" for name, part in parts.items())
        raise DatasetError(f"dataset_keys joins columns with different numbers of rows: {rows}.")
    return side_by_side([parts[name] for name in names])
