"""Finds a file's columns by their names, and puts them under ours."""

import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from lit_rl.data.datasets.lazy import LazyColumn, row_size, side_by_side
from lit_rl.data.datasets.outcomes import outcome_keys, refuse_unread_outcomes
from lit_rl.data.datasets.reading import ReadRequest, column_names
from lit_rl.data.datasets.tables import (
    ENDS,
    FAILURES,
    SUCCESSES,
    as_array,
    children_of,
    field_of,
    is_nested,
    top_field,
    unread,
)
from lit_rl.errors import DatasetError, did_you_mean
from lit_rl.spaces.description import leaf_name

Columns = dict[str, Any]
_PART = re.compile(r"(?P<whole>.+)\[(?P<first>\d+)(:(?P<end>\d+))?\] *(?P<positive>> *0)?")
_MAY_BE_REWARDS = re.compile(r"(?<![a-z])rew(ard|s?(?![a-z]))", re.IGNORECASE)


def flattened(value: Any, name: str = "") -> Columns:
    """Nested arrays, under names such as `obs/object`."""
    if not is_nested(value):
        return {name: value}
    columns: Columns = {}
    for key, child in children_of(value).items():
        columns |= flattened(child, f"{name}/{key}" if name else str(key))
    return columns


def field_and_entry(name: str) -> tuple[str | None, str]:
    """Split a column's name at slashes or dots: `obs/arm/x` is the field `observations` and the entry `arm.x`."""
    top, _, entry = name.replace("/", ".").partition(".")
    return field_of(top), entry


def matches(name: str, columns: Iterable[str]) -> list[str]:
    """The columns that a name may mean. It may leave out `obs/`, `observation.` or `observation.images.`."""
    parsed = {column: field_and_entry(column) for column in columns}
    if name in parsed:
        return [name]
    entry = name.replace("/", ".")
    for meaning in (field_and_entry(name), ("observations", entry), ("observations", f"images.{entry}")):
        found = [column for column in parsed if parsed[column] == meaning]
        if found and meaning[0] is not None:
            return found
    return []


def listed(columns: Columns) -> str:
    """The columns with the shapes of their rows, for an error."""
    texts = []
    for name, column in columns.items():
        shape = getattr(column, "shape", None)
        texts.append(name if shape is None else f"{name} {list(shape[1:])}")
    return ", ".join(texts)


def picked_columns(
    columns: Columns, keys: Mapping[str, str | list[str]], request: ReadRequest
) -> tuple[Columns, set[str]]:
    """The arrays that `keys` asks for, under our names, and the names of the columns that went into them."""
    available = dict(columns)  # also the parts of columns that are asked for, such as `actions[0:6]`
    cut_from = {}  # the column of each part
    following = _following(columns)
    for name in itertools.chain.from_iterable(map(column_names, keys.values())):
        part = _PART.fullmatch(name)
        if part is None or name in columns:
            continue
        whole = _find(part["whole"], columns)
        available[name] = _part(columns[whole], part)
        cut_from[name] = whole
        if whole in following:
            later = f"next {name}"
            following[name] = later
            available[later] = _part(columns[following[whole]], part)
            cut_from[later] = following[whole]

    sources = {}  # the columns for each of our names
    joined = set()  # those of our names whose columns are joined into a vector
    for ours, theirs in keys.items():
        ours = _on_path(ours, request)
        sources[ours] = [_find(name, available) for name in column_names(theirs)]
        if not isinstance(theirs, str):
            joined.add(ours)

    # Unless they are named, next observations are made like the observations, if each column has its next values.
    seen = {ours: names for ours, names in sources.items() if ours.startswith("observations")}
    has_next = all(name in following for names in seen.values() for name in names)
    if has_next and not any(ours.startswith("next_observations") for ours in sources):
        sources |= {f"next_{ours}": [following[name] for name in names] for ours, names in seen.items()}
        joined |= {f"next_{ours}" for ours in joined}

    arrays = {}
    for ours, names in sources.items():
        arrays[ours] = _joined(available, names) if ours in joined else available[names[0]]
    return arrays, {cut_from.get(name, name) for names in sources.values() for name in names}


def renamed(arrays: Any, request: ReadRequest) -> tuple[Any, list[str]]:
    """Arrays in D4RL's layout after `dataset_keys`, and the names of those that are left out."""
    if not isinstance(arrays, Mapping):
        raise DatasetError(f"An episode must be a dictionary of arrays; got {type(arrays).__name__}.")
    options = request.options
    named_fields = options.named_fields
    has_rewards = "rewards" in named_fields or any(top_field(name) == "rewards" for name in arrays)
    if options.follows_marks:
        arrays = {name: value if field_of(name) else _by_entry(value) for name, value in arrays.items()}
    if has_rewards and not options.keys:
        return arrays, unread(arrays)

    columns = flattened(arrays)
    unused = [_find(name, columns) for name in options.unused]
    columns = {name: column for name, column in columns.items() if name not in unused}
    keys = options.named
    if not has_rewards:
        keys = outcome_keys(columns, options, has_rewards=False) | keys
    picked, used = picked_columns(columns, keys, request)
    outcomes = picked.keys() & {SUCCESSES, FAILURES}
    for name in outcomes:
        if np.isscalar(picked[name]) or getattr(picked[name], "ndim", None) == 0:  # of an episode given by itself
            picked[name] = np.atleast_1d(picked[name])
    if not has_rewards:
        others = [name for name in columns if name not in used]
        refuse_unread_rewards(others)
        if options.follows_marks and not outcomes:
            refuse_unread_outcomes(others)

    if "observations" in named_fields:
        named_fields.add("next_observations")
    kept = {}
    replaced = []
    for name, column in columns.items():
        field = top_field(name)
        if field in named_fields:
            if name not in used:
                replaced.append(name)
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
    """Refuse to make up rewards for a data set in which some column is named like them."""
    for name in filter(_MAY_BE_REWARDS.search, unused):
        raise DatasetError(
            f"The data set has no rewards, but it has {name}. Set dataset_keys: {{rewards: {name}}}, or remove it."
        )


def _find(name: str, columns: Columns) -> str:
    """The one column that a name in `dataset_keys` means."""
    found = matches(name, columns)
    if len(found) > 1:
        raise DatasetError(f"dataset_keys: {name} could be {' or '.join(found)}. Give its full name.")
    if not found:
        raise DatasetError(
            f"dataset_keys: there is no {name}.{did_you_mean(name, columns)} The data set has {listed(columns)}."
        )
    return found[0]


def _part(column: Any, asked: re.Match[str]) -> LazyColumn:
    """A part of a column: `actions[0:6]` is some entries of each row, and `actions[6] > 0` is 1 or 0."""
    column = as_array(column)
    first = int(asked["first"])
    end = int(asked["end"] or first + 1)
    if len(column.shape) != 2 or not first < end <= row_size(column):
        raise DatasetError(f"dataset_keys: {asked[0]} is no part of rows of shape {list(column.shape[1:])}.")

    def read(start: int, stop: int) -> np.ndarray:
        values = column[start:stop][:, first:end]
        if asked["positive"]:
            return np.heaviside(values, 0).astype(column.dtype)  # NaN stays NaN
        return values

    return LazyColumn((column.shape[0], end - first), column.dtype, read)


def _on_path(ours: str, request: ReadRequest) -> str:
    """Our name with slashes where the observation is nested. A dot may lead into a Dict, or be part of a key."""
    field, _, entry = ours.partition("/")
    if field.endswith("observations"):
        for path in request.paths or ():
            if leaf_name(path) == entry:
                return "/".join(map(str, (field, *path)))
    return ours


def _following(columns: Columns) -> dict[str, str]:
    """For each column that has one, the column of its next values."""
    parsed = {name: field_and_entry(name) for name in columns}
    next_entries = {entry: name for name, (field, entry) in parsed.items() if field == "next_observations"}
    following = {}
    for name, (field, entry) in parsed.items():
        if field == "observations" and entry in next_entries:
            following[name] = next_entries[entry]
        elif f"next_{name}" in columns:
            following[name] = f"next_{name}"
    return following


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
