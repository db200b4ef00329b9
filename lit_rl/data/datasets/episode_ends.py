"""The many ways in which data sets mark the ends of episodes, as terminations and time limits."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from lit_rl.data.datasets.reading import ReadOptions
from lit_rl.data.datasets.side_columns import SideColumn, may_hide_ends, shown_ends, side_columns
from lit_rl.data.datasets.tables import ENDS, FAILURES, SUCCESSES, TIMESTEPS, UNUSED, Table, steps_of
from lit_rl.errors import DatasetError

FLAGS = ("terminals", "timeouts")
FINAL_PAYMENT = 3  # last steps that pay this many times as much as the others are a task's own end
_MAY_MARK_A_TERMINATION = r"terminal|terminat"
_MAY_MARK_A_TIME_LIMIT = r"truncat|(^|_)truncs?(_|$)|time_?(out|limit)"
_MAY_MARK_AN_END = re.compile(
    rf"{_MAY_MARK_A_TERMINATION}|{_MAY_MARK_A_TIME_LIMIT}|^masks?$|"
    r"(^|_)(dones?|ends?|starts?|resets?|first|last|finished|over)(_|$)|"
    r"(episode|traj|trajectory)_?(end|start|done|id|idx|index|num|len|bound)|^(episodes?|discounts?|step_?types?)$"
)
_ALIKE = "Or, if all end alike, set dataset_ends to terminated or cut."


def with_plain_ends(
    table: Table, arrays: Mapping[Any, Any], options: ReadOptions, *, is_one_episode: bool
) -> tuple[Table, list[str]]:
    """The `table` of these `arrays`, with its ends given by `terminals` and `timeouts` alone, and those in memory.

    Also returns the names of the counters and ids among the arrays that showed further ends.
    """
    steps = steps_of(table)
    is_last = np.arange(steps) == steps - 1
    others = side_columns(arrays)
    counters = [column for column in others if options.follows_marks and not _MAY_MARK_AN_END.search(column.words)]

    followed = []
    if not table.keys() & set(ENDS):
        shown = {} if is_one_episode else _further_ends(counters, is_last)
        followed = list(shown)
        if is_one_episode or shown:
            table = {**table, "episode_terminals": np.any([is_last, *shown.values()], 0)}
    table = _with_flags(table, options.ends, followed)

    # A flag of the wrong size counts as unset here, and is refused later.
    flags = dict.fromkeys(FLAGS, np.zeros(steps, bool))
    flags |= {name: table[name].ravel() == 1 for name in FLAGS if name in table and table[name].size == steps}
    ends = is_last | flags["terminals"] | flags["timeouts"]
    for name, further in _further_ends(counters, ends).items():
        followed.append(name)
        ends |= further
        flags["timeouts"] = flags["timeouts"] | further
        given = table.get("timeouts", further)
        if given.size == steps:
            table = {**table, "timeouts": np.where(further, 1, given.ravel())}

    early = np.flatnonzero(flags["timeouts"][:-1])
    if is_one_episode and early.size:
        raise DatasetError(
            f"One of the data set's episodes ends at step {early[0]} of its {steps}, by its "
            f"{' and '.join(followed) or 'timeouts'}. Give each episode by itself, or all steps as one dictionary."
        )
    _check_named_ends(others, ends, flags)
    if "next_observations" not in table:  # which would show any end
        for column in counters:
            if shown_ends(column, ends) is None and may_hide_ends(column, ends):
                raise _unknown_ends(column.name)
    return _with_outcomes_by_step(table, ends), followed


def episode_lengths(ends: np.ndarray) -> np.ndarray:
    """The steps of each episode, from `ends [N]`, which is set on their last steps."""
    return np.diff(np.flatnonzero(ends), prepend=-1)


def _further_ends(columns: list[SideColumn], ends: np.ndarray) -> dict[str, np.ndarray]:
    """The ends `[N]` that are not yet among `ends`, by the name of the column that shows them."""
    found = {}
    for column in columns:
        shown = shown_ends(column, ends)
        if shown is not None and (shown & ~ends).any():
            found[column.name] = shown & ~ends
    return found


def _check_named_ends(columns: list[SideColumn], ends: np.ndarray, flags: dict[str, np.ndarray]) -> None:
    """Refuse a column whose name speaks of ends, unless it agrees with the ends that are read."""
    for name, words, values in columns:
        if not _MAY_MARK_AN_END.search(words):
            continue
        if not _adds_no_end(words, values, ends):
            raise _unknown_ends(name)
        if _tells_another_kind(words, values, ends, flags):
            raise DatasetError(
                f"The data set's {name} disagrees with the other columns on which episodes terminate and which are "
                f"cut by a time limit. Give the right ones as terminals and timeouts in dataset_keys, or "
                f"give it as {UNUSED}."
            )


def _unknown_ends(name: str) -> DatasetError:
    return DatasetError(
        f"The data set's {name} may mark ends of episodes that no other column does, but its meaning is not known. "
        f"In dataset_keys, give it as one of {', '.join(ENDS)} or {TIMESTEPS}, or as {UNUSED}. The steps of an "
        "episode must follow one another."
    )


def _with_outcomes_by_step(table: Table, ends: np.ndarray) -> Table:
    """Repeat successes and failures for each step, where they have one value for each episode."""
    lengths = episode_lengths(ends)
    by_episode = [name for name in (SUCCESSES, FAILURES) if name in table and table[name].shape[0] == len(lengths)]
    return table | {name: table[name][:].repeat(lengths, 0) for name in by_episode}


def _with_flags(table: Table, kind: str | None, followed: list[str]) -> Table:
    """Replace all columns that mark ends by `terminals` and `timeouts`.

    If there are only these two, they are checked later, when a fault can be located. `followed` names the columns
    that `episode_terminals` was made from, if any.
    """
    given = {name: table[name] for name in ENDS if name in table}
    if not given:
        raise DatasetError(
            "The data set has neither terminals nor timeouts, which say how episodes end, nor episode_starts. Name "
            f"one of {', '.join(ENDS)} or {TIMESTEPS} in dataset_keys."
        )
    for name, column in given.items():
        if not hasattr(column, "shape"):
            raise DatasetError(f"{name} has nested entries, but must be one column.")
    rest = {name: value for name, value in table.items() if name not in ENDS}
    if set(given) <= set(FLAGS):
        return {**rest, **{name: column[:] for name, column in given.items()}}
    columns = {name: _column(name, column, steps_of(table)) for name, column in given.items()}
    terminated, ended = _ends(columns, kind)
    is_unsaid = kind is None and not columns.keys() & set(FLAGS)
    if is_unsaid and "dones" in columns:
        raise DatasetError(f"`dones` could mean either end of an episode. Give it as terminals and timeouts. {_ALIKE}")
    # Without rewards, the episodes that are paid will terminate.
    if is_unsaid and "rewards" in table and not _show_time_limit(ended, table["rewards"]):
        source = " and ".join(followed) or "layout"
        raise DatasetError(
            f"The data set's {source} says where episodes end, but not whether they terminate or are cut by a time "
            f"limit, which decides their values. Add terminals or timeouts. {_ALIKE}"
        )
    return {**rest, "terminals": terminated, "timeouts": ended & ~terminated}


def _ends(columns: dict[str, np.ndarray], kind: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The steps that terminate, and all that end an episode. They are of this `kind` where no column says."""
    none = np.zeros(len(next(iter(columns.values()))), bool)
    terminated = columns.get("terminals", none)
    truncated = columns.get("timeouts", none)
    ended = truncated | columns.get("dones", none) | columns.get("episode_terminals", none)
    ended[:-1] |= columns.get("episode_starts", none)[1:] | (np.diff(columns.get("episode_ids", none)) != 0)
    if "terminals" in columns:
        if "episode_terminals" in columns:  # d3rlpy also sets `terminals` on the row before an episode's last
            terminated = terminated & (ended | ~np.append(terminated[1:] & ended[1:], False))
        return terminated, ended | terminated
    if "timeouts" in columns:
        return columns.get("dones", none) & ~truncated, ended
    if kind != "terminated":
        return none, ended
    if "dones" not in columns and "episode_terminals" not in columns:
        ended[-1:] = True
    return ended, ended


def _show_time_limit(ended: np.ndarray, rewards: Any) -> bool:
    """Whether all episodes have one length, but for a shorter last one, and their last steps pay like any other."""
    lasts = np.flatnonzero(ended[:-1])
    lengths = np.diff(lasts, prepend=-1, append=len(ended) - 1)
    if not len(lasts) or lengths[0] == 1 or (lengths[:-1] != lengths[0]).any() or lengths[-1] > lengths[0]:
        return False
    sizes = abs(np.asarray(rewards[:], np.float64))
    return bool(sizes[lasts].mean() <= FINAL_PAYMENT * np.delete(sizes, [*lasts, -1], 0).mean())


def _column(name: str, column: Any, steps: int) -> np.ndarray:
    values = np.asarray(column[:])
    if values.size != steps:
        raise DatasetError(f"{name} has shape {values.shape}, but there are {steps:,} rewards.")
    if name == "episode_ids":
        return values.ravel()
    bad = np.flatnonzero((values != 0) & (values != 1))
    if bad.size:
        raise DatasetError(f"{name} is neither 0 nor 1 in row {bad[0]}: {values.flat[bad[0]]}.")
    return values.ravel() == 1


def _adds_no_end(words: str, column: np.ndarray, ends: np.ndarray) -> bool:
    """Whether a column describes the same episodes one by one, or changes only at their first and last steps."""
    if len(column) == len(ends):
        inner = ~ends & ~np.roll(ends, 1)
        return not np.count_nonzero((column[1:] != column[:-1]) & inner[1:] & inner[:-1])
    edges = np.append(0, np.flatnonzero(ends) + 1)
    if not re.search("len|end|start|bound", words):
        return len(column) == len(edges) - 1
    return any(np.array_equal(column, same) for same in (edges, edges[:-1], edges[1:], edges[1:] - 1, np.diff(edges)))


def _tells_another_kind(words: str, column: np.ndarray, ends: np.ndarray, flags: dict[str, np.ndarray]) -> bool:
    """Whether a column that is named like one kind of end is set where `flags` say that it is the other kind."""
    terminated = flags["terminals"][ends]
    truncated = flags["timeouts"][ends]
    is_set = column == 1
    if len(column) == len(ends):
        is_set = is_set[ends]
    if len(is_set) != len(terminated):
        return False
    if re.search(_MAY_MARK_A_TIME_LIMIT, words):
        return bool((is_set & terminated & ~truncated).any())
    return bool(re.search(_MAY_MARK_A_TERMINATION, words) and (is_set & ~terminated).any())
