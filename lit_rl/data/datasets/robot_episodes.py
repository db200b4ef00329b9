"""What robomimic and LeRobot share: episodes that are stored apart, with a column for each sensor."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from lit_rl.data.datasets.keys import (
    Columns,
    field_and_entry,
    listed,
    matches,
    picked_columns,
    refuse_unread_rewards,
)
from lit_rl.data.datasets.outcomes import outcome_keys, refuse_unread_outcomes, stated_success
from lit_rl.data.datasets.reading import Wanted
from lit_rl.data.datasets.tables import (
    ENDS,
    FAILURES,
    SUCCESSES,
    Recorded,
    Table,
    field_of,
    squeezed,
    steps_of,
    to_table,
)
from lit_rl.errors import DatasetError
from lit_rl.spaces.description import leaf_name
from lit_rl.spaces.observations import MASK_KEY

BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")
PLAIN_FIELDS = ("rewards", "terminals", "timeouts", "dones", "action_masks")


class RobotEpisode(NamedTuple):
    name: str
    columns: Columns
    attributes: Mapping[str, object]  # what is said of it as a whole


def robot_source(
    episodes: Iterable[RobotEpisode], most_rows: int, wanted: Wanted, notes: Iterable[str] = ()
) -> Recorded:
    left_out: dict[str, None] = {}
    assumed = dict.fromkeys(notes)
    tasks: set[int] = set()

    def tables() -> Iterator[Table]:
        for name, all_columns, attributes in episodes:
            columns = {key: column for key, column in all_columns.items() if key not in wanted.reading.unused}
            try:
                keys = _usual_keys(columns, wanted) | wanted.reading.named
                arrays, used = picked_columns(columns, keys, wanted)
                unused = [key for key in columns if key not in used and key not in BOOKKEEPING]
                if "rewards" not in arrays:
                    refuse_unread_rewards(unused)
                table = to_table(arrays, wanted.paths, with_successes=True)
                if wanted.reading.follows_marks:
                    table = _with_stated_outcome(table, attributes, unused, wanted)
                table, rule = _with_end(table, wanted.reading.ends)
            except DatasetError as error:
                raise DatasetError(f"{name}: {error}") from error
            if "observations" in keys and "observations" not in wanted.reading.named:
                assumed[f"The observation is {keys['observations']}."] = None
            assumed.update(dict.fromkeys(rule))
            left_out.update(dict.fromkeys(key for key in all_columns if key not in columns))
            left_out.update((key, None) for key in unused if not _is_twin(key, unused))
            tasks.update(np.ravel(columns["task_index"][:]).tolist() if "task_index" in columns else ())
            if len(tasks) > 1:
                assumed["It mixes several tasks, and its task_index is read only if dataset_keys names it."] = None
            yield table

    return Recorded(tables(), most_rows, True, left_out=left_out.keys(), notes=assumed.keys(), of_a_robot=True)


def _is_twin(name: str, others: list[str]) -> bool:
    return name.startswith("next_") and name.removeprefix("next_") in others


def _usual_keys(columns: Columns, wanted: Wanted) -> dict[str, str | list[str]]:
    """For the fields that `dataset_keys` leaves open."""
    named = wanted.reading.named_fields
    has_rewards = "rewards" in named or any(field_of(name.removeprefix("next.")) == "rewards" for name in columns)
    keys = outcome_keys(columns, wanted.reading, has_rewards=has_rewards)
    for name in columns:
        if (field := field_of(name.removeprefix("next."))) in PLAIN_FIELDS:
            keys[str(field)] = name
    if named & set(ENDS):  # the user says how episodes end
        keys = {field: name for field, name in keys.items() if field not in ENDS}
    actions = {entry: name for name in columns for field, entry in [field_and_entry(name)] if field == "actions"}
    if not actions and "actions" not in named:
        raise DatasetError(f"There are no actions. Name them in dataset_keys; the data set has {listed(columns)}.")
    keys |= {"actions": actions[""]} if "" in actions else {f"actions/{key}": name for key, name in actions.items()}
    if "observations" not in named:
        keys |= _observation_keys(columns, wanted)
    return {ours: name for ours, name in keys.items() if ours.partition("/")[0] not in named}


def _observation_keys(columns: Columns, wanted: Wanted) -> dict[str, str]:
    sensors = {name: column for name, column in columns.items() if field_and_entry(name)[0] == "observations"}
    if not sensors:
        raise DatasetError(f"There are no observations. Name them in dataset_keys; the data set has {listed(columns)}.")
    if wanted.paths is None:
        entries = {field_and_entry(name)[1]: name for name in sensors}
        short = {key: key if key.removeprefix("images.") in entries else key.removeprefix("images.") for key in entries}
        return {f"observations/{short[key]}".rstrip("/"): name for key, name in entries.items()}
    if list(wanted.paths) == [()]:
        shapes = [squeezed(shape) for shape in wanted.shapes]
        fitting = [name for name, column in sensors.items() if squeezed(column.shape[1:]) in shapes]
        if len(fitting) != 1:
            vectors = fitting[:1] or [name for name, column in sensors.items() if len(column.shape) < 3][:2]
            raise DatasetError(
                f"The observation has shape {list(wanted.shapes[0])}, which fits {' and '.join(fitting) or 'none'} of "
                f"{listed(sensors)}. Name the columns to join, in order, as in "
                f"dataset_keys: {{observations: [{', '.join(vectors or list(sensors)[:1])}]}}."
            )
        return {"observations": fitting[0]}
    keys = {f"observations/{MASK_KEY}": name for name in matches(MASK_KEY, sensors)}
    for path in wanted.paths:
        ours = "/".join(map(str, ("observations", *path)))
        if len(found := matches(leaf_name(path), sensors)) != 1:
            raise DatasetError(
                f"The observation's {leaf_name(path)} is none of {listed(sensors)}. Name a column for each entry, as "
                f"in dataset_keys: {{{ours}: {next(iter(sensors))}}}."
            )
        keys[ours] = found[0]
    return keys


def _with_stated_outcome(table: Table, attributes: Mapping[str, object], unread: list[str], wanted: Wanted) -> Table:
    """A failure that is stated for the whole episode outweighs its columns, unless `dataset_keys` names those."""
    if wanted.reading.named_fields & {SUCCESSES, FAILURES}:
        return table
    stated = {key: value for key, value in attributes.items() if value is not None and key not in wanted.reading.unused}
    succeeded = stated_success(stated)
    if succeeded is None and not table.keys() & {"rewards", SUCCESSES, FAILURES}:
        refuse_unread_outcomes([*unread, *stated])
    if succeeded is None or (succeeded and SUCCESSES in table):
        return table
    return {**table, SUCCESSES: np.full(steps_of(table), succeeded)}


def _with_end(table: Table, kind: str | None) -> tuple[Table, list[str]]:
    """Only the last row says how an episode ends: these files may flag every row on which the task is solved."""
    steps, last = steps_of(table), {}
    for name in (name for name in ("terminals", "timeouts", "dones", SUCCESSES) if name in table):
        values = np.ravel(table[name][:])
        if len(values) != steps or ((values != 0) & (values != 1)).any():
            raise DatasetError(f"{name} must be a 0 or a 1 for each of the {steps:,} steps.")
        last[name] = bool(values[-1:].any())
    marks = ["terminals"] if "terminals" in last else [name for name in ("dones", SUCCESSES) if name in last]
    if marks:
        terminated = any(last[name] and not (name == "dones" and last.get("timeouts")) for name in marks)
        notes = [f"An episode counts as terminated if its last row is set in {' or '.join(marks)}, else as cut."]
    elif kind == "cut":
        terminated = False
        notes = []
    else:
        terminated = not last.get("timeouts")
        which = "each episode without a timeout" if last else "each episode"
        notes = [f"Nothing marks terminations, so {which} counts as terminated."]
    rest = {name: column for name, column in table.items() if name not in ENDS}
    if "rewards" in table:
        rest.pop(SUCCESSES, None)
    elif SUCCESSES not in table:
        notes = []  # each is paid, and so terminates
    return {**rest, "terminals": (np.arange(steps) == steps - 1) & terminated}, notes
