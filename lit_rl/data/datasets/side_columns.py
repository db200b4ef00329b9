"""What the columns that fill no field, such as a step counter or an id, tell of where episodes end."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from lit_rl.data.datasets.tables import as_array, top_field

_EPISODE = r"(ep|eps|episode|traj|trajectory|demo|demonstration|rollout|trial|run|game|env)"
_NUMBER = r"(id|ids|idx|index|indices|num|number|no|count|counter)"
_STEP = re.compile(
    rf"(({_EPISODE}|elapsed|current|local|num|n)_?)?((time_?)?steps?|frames?|ticks?)(_?{_NUMBER})?(_in_{_EPISODE})?|t"
)
_TIME = re.compile(rf"(({_EPISODE}|elapsed|sim)_?)?(times?|time_?stamps?|ts)")
_COUNTDOWN = re.compile(r"(steps?|time)_?(left|remaining|to_?go)|remaining_?(steps?|time)")
_ID = re.compile(rf"{_EPISODE}s?(_?({_NUMBER}|names?|uuid))?|trajectories")
_LAYOUT = re.compile(r"len|ind(ex|ices)|idx|split|offset|steps")


class SideColumn(NamedTuple):
    """A column that fills no field, and has one number or text in each row."""

    name: str
    words: str  # the last part of its name, in lower case and with underscores
    values: np.ndarray  # [rows]


def side_columns(arrays: Mapping[Any, Any]) -> list[SideColumn]:
    return list(_single_columns({name: arrays[name] for name in arrays if not top_field(name)}))


def shown_ends(column: SideColumn, ends: np.ndarray) -> np.ndarray | None:
    """The last steps `[N]` of episodes by a counter, a clock or an id, given the known `ends [N]`. None for others."""
    values = column.values
    if len(values) != len(ends) or len(values) < 2:
        return None
    if _ID.fullmatch(column.words):
        changes = values[1:] != values[:-1]
        if changes.mean() > 0.5:
            return None
        return np.append(changes, True)
    if values.dtype.kind not in "iuf":
        return None
    values = values.astype(np.float64)
    if _COUNTDOWN.fullmatch(column.words):
        values = -values
    rises = np.diff(values)
    if _STEP.fullmatch(column.words) and (rises > 0).mean() > 0.5:
        restarts = (rises < 0) | ((rises == 0) & (values[1:] == values.min()))  # the second after a single step
    elif _is_clock(column.words) and np.count_nonzero(rises > 0) > 2 * np.count_nonzero(rises < 0):
        restarts = rises < 0
    else:
        return None
    # A counter that was read after an automatic reset restarts on the last row of an episode.
    late = np.append(False, restarts[:-1])
    if np.count_nonzero(late & ends[:-1]) > np.count_nonzero(restarts & ends[:-1]):
        restarts = late
    return np.append(restarts, True)


def may_hide_ends(column: SideColumn, ends: np.ndarray) -> bool:
    """Whether a column that `shown_ends` cannot read looks as if it knew of other episodes than those of `ends [N]`."""
    values = column.values
    is_step = bool(_STEP.fullmatch(column.words))
    if len(values) == len(ends) and (is_step or _ID.fullmatch(column.words)):  # as of copies that take turns
        return bool(((values[1:] != values[:-1]) & ~ends[:-1]).any())
    if values.dtype.kind not in "iuf" or len(values) < 2:
        return False
    values = values.astype(np.float64)
    rises = np.diff(values)
    restarts = values[1:] == values[0]
    counts_steps = values[0] in (0, 1) and ((rises == 1) | restarts).all() and (rises == 1).mean() > 0.6
    if counts_steps:
        if len(values) == len(ends):
            return bool((restarts & ~ends[:-1]).any())
        return is_step and bool(restarts.sum() >= ends.sum())
    if not (np.count_nonzero(ends) < len(values) < len(ends) and _LAYOUT.search(column.words)):
        return False
    are_offsets = (rises > 0).all() and values[-1] <= len(ends) and len(values) > np.count_nonzero(ends) + 1
    return bool((values % 1 == 0).all() and (values.sum() == len(ends) or are_offsets))


def _is_clock(words: str) -> bool:
    return bool(_TIME.fullmatch(words) or _COUNTDOWN.fullmatch(words))


def _single_columns(arrays: Mapping[Any, Any], prefix: str = "") -> Iterator[SideColumn]:
    for name, value in arrays.items():
        if isinstance(value, Mapping):
            yield from _single_columns(value, f"{prefix}{name}/")
            continue
        if isinstance(value, Tensor) or (isinstance(value, list | tuple) and all(map(np.isscalar, value))):
            value = as_array(value)
        if not getattr(value, "shape", ()) or not set(value.shape[1:]) <= {1}:
            continue
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", str(name).rpartition("/")[2]).lower()
        kind = getattr(value.dtype, "kind", "O")
        if kind in "biufSU":
            yield SideColumn(f"{prefix}{name}", words, np.ravel(value[:]))
        elif _ID.fullmatch(words) and hasattr(value, "astype"):  # text as HDF5 and pandas hold it, and no pickle
            yield SideColumn(f"{prefix}{name}", words, np.array(list(map(str, value[:]))))
