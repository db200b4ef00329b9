"""The many ways in which data sets mark the ends of episodes, as terminations and time limits."""

import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from lit_rl.core.errors import DatasetError
from lit_rl.data.datasets.tables import ENDS, Table, as_array, field_of, steps_of

FLAGS = ("terminals", "timeouts")
_MAY_MARK_A_TERMINATION, _MAY_MARK_A_TIME_LIMIT = r"terminal|terminat", r"truncat|(^|_)truncs?(_|$)|time_?(out|limit)"
_MAY_MARK_AN_END = re.compile(
    rf"{_MAY_MARK_A_TERMINATION}|{_MAY_MARK_A_TIME_LIMIT}|^masks?$|"
    r"(^|_)(dones?|ends?|starts?|resets?|first|last|finished|over)(_|$)|"
    r"(episode|traj|trajectory)_?(end|start|done|id|idx|index|num|len|bound)|^(episodes?|discounts?|step_?types?)$"
)


def with_plain_ends(table: Table, arrays: Mapping[Any, Any], *, is_one_episode: bool) -> Table:
    """The `table` of these `arrays`, with `terminals` and `timeouts` alone, and those in memory."""
    steps = steps_of(table)
    if is_one_episode and not table.keys() & {"rewards", *ENDS}:  # a demonstration, whose end will be paid
        table = {**table, "terminals": np.zeros(steps, bool)}
    table = _with_flags(table)
    ends, flags = np.arange(steps) == steps - 1, dict.fromkeys(FLAGS, np.zeros(steps, bool))
    for name in (name for name in FLAGS if name in table and table[name].size == steps):
        if is_one_episode and name == "timeouts" and (early := np.flatnonzero(table[name].ravel()[:-1] == 1)).size:
            raise DatasetError(
                f"One of the data set's episodes ends at step {early[0]} of its {steps}. Give each episode by itself, "
                "or all steps as one dictionary."
            )
        flags[name] = table[name].ravel() == 1
        ends |= flags[name]
    for name, column in _suspects({name: arrays[name] for name in arrays if not field_of(str(name).partition("/")[0])}):
        if not _adds_no_end(_words(name), column, ends):
            raise DatasetError(
                f"The data set's {name} may mark ends of episodes that no other column does, but its meaning is not "
                f"known. Give it as one of {', '.join(ENDS)} in dataset_keys, or remove it."
            )
        if _tells_another_kind(_words(name), column, ends, flags):
            raise DatasetError(
                f"The data set's {name} disagrees with the other columns on which episodes terminate and which are "
                "cut by a time limit. Give the right ones as terminals and timeouts in dataset_keys, or remove it."
            )
    return table


def _with_flags(table: Table) -> Table:
    """Where there are no others, the two flags are checked later, so that a fault can be located."""
    given = {name: table[name] for name in ENDS if name in table}
    if not given:
        raise DatasetError(
            "The data set has neither terminals nor timeouts, which say how episodes end, nor episode_starts."
        )
    if nested := [name for name, column in given.items() if not hasattr(column, "shape")]:
        raise DatasetError(f"{nested[0]} has nested entries, but must be one column.")
    rest = {name: value for name, value in table.items() if name not in ENDS}
    if set(given) <= set(FLAGS):
        return {**rest, **{name: column[:] for name, column in given.items()}}
    columns = {name: _column(name, column, steps_of(table)) for name, column in given.items()}
    terminated, ended = _ends(columns, warn="rewards" in table)
    return {**rest, "terminals": terminated, "timeouts": ended & ~terminated}


def _ends(columns: dict[str, np.ndarray], *, warn: bool) -> tuple[np.ndarray, np.ndarray]:
    none = np.zeros(len(next(iter(columns.values()))), bool)
    terminated, truncated = (columns.get(name, none) for name in FLAGS)
    ended = truncated | columns.get("dones", none) | columns.get("episode_terminals", none)
    ended[:-1] |= columns.get("episode_starts", none)[1:] | (np.diff(columns.get("episode_ids", none)) != 0)
    if "terminals" in columns:
        if "episode_terminals" in columns:  # d3rlpy also sets `terminals` on the row before an episode's last
            terminated = terminated & (ended | ~np.append(terminated[1:] & ended[1:], False))
        return terminated, ended | terminated
    if "dones" in columns:
        if "timeouts" not in columns:
            raise DatasetError("`dones` could mean either end of an episode. Give it as terminals and timeouts.")
        return columns["dones"] & ~truncated, ended
    if warn and "timeouts" not in columns:
        warnings.warn(
            f"The data set has {' and '.join(columns)}, but does not say how episodes end, so each counts as cut by a "
            "time limit. If some terminate, add terminals.",
            stacklevel=1,
        )
    return none, ended


def _column(name: str, column: Any, steps: int) -> np.ndarray:
    values = np.asarray(column[:])
    if values.size != steps:
        raise DatasetError(f"{name} has shape {values.shape}, but there are {steps:,} rewards.")
    if name == "episode_ids":
        return values.ravel()
    if (bad := np.flatnonzero((values != 0) & (values != 1))).size:
        raise DatasetError(f"{name} is neither 0 nor 1 in row {bad[0]}: {values.flat[bad[0]]}.")
    return values.ravel() == 1


def _suspects(unread: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """The single columns whose names speak of ends."""
    for name, value in unread.items():
        if isinstance(value, list | tuple) and value and all(isinstance(info, Mapping) for info in value):
            value = {key: [info.get(key, 0) for info in value] for key in {key for info in value for key in info}}
        if isinstance(value, Mapping):
            yield from _suspects(value, f"{prefix}{name}/")
        elif _MAY_MARK_AN_END.search(_words(name)):
            column = np.array(value) if isinstance(value, list | tuple) and all(map(np.isscalar, value)) else value
            column = as_array(column) if isinstance(column, Tensor) else column
            if (
                getattr(column, "shape", ())
                and set(column.shape[1:]) <= {1}
                and np.dtype(column.dtype).kind in "biufSU"
            ):
                yield f"{prefix}{name}", np.ravel(column[:])


def _words(name: object) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", str(name).rpartition("/")[2]).lower()


def _adds_no_end(words: str, column: np.ndarray, ends: np.ndarray) -> bool:
    """Whether it describes the same episodes one by one, or changes only at their first and last steps."""
    if len(column) == len(ends):
        inner = ~ends & ~np.roll(ends, 1)
        return not np.count_nonzero((column[1:] != column[:-1]) & inner[1:] & inner[:-1])
    edges = np.append(0, np.flatnonzero(ends) + 1)
    if not re.search("len|end|start|bound", words):
        return len(column) == len(edges) - 1
    return any(np.array_equal(column, same) for same in (edges, edges[:-1], edges[1:], edges[1:] - 1, np.diff(edges)))


def _tells_another_kind(words: str, column: np.ndarray, ends: np.ndarray, flags: dict[str, np.ndarray]) -> bool:
    terminated, truncated = (flags[name][ends] for name in FLAGS)
    is_set = (column[ends] if len(column) == len(ends) else column) == 1
    if len(is_set) != len(terminated):
        return False
    if re.search(_MAY_MARK_A_TIME_LIMIT, words):
        return bool((is_set & terminated & ~truncated).any())
    return bool(re.search(_MAY_MARK_A_TERMINATION, words) and (is_set & ~terminated).any())
