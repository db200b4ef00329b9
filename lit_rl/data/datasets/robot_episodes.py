"""What robomimic and LeRobot share: episodes that are stored apart, with a column for each sensor."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lit_rl.data.datasets.keys import Columns, field_and_entry, listed, matches, picked_columns, refuse_unread_rewards
from lit_rl.data.datasets.outcomes import outcome_keys, refuse_unread_outcomes, stated_success
from lit_rl.data.datasets.reading import ReadRequest
from lit_rl.data.datasets.tables import (
    ENDS,
    FAILURES,
    SUCCESSES,
    OpenDataset,
    Table,
    field_of,
    squeezed,
    steps_of,
    to_table,
)
from lit_rl.errors import DatasetError
from lit_rl.spaces import TASK
from lit_rl.spaces.description import leaf_name
from lit_rl.spaces.observations import MASK_KEY

BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")
TASK_COLUMN = f"observation.{TASK}"
PLAIN_FIELDS = ("rewards", "terminals", "timeouts", "dones", "action_masks")


class RobotEpisode(NamedTuple):
    name: str
    columns: Columns
    attributes: Mapping[str, object]  # what is said of it as a whole


def robot_source(
    episodes: Iterable[RobotEpisode], most_rows: int, request: ReadRequest, notes: Iterable[str] = ()
) -> OpenDataset:
    """A data set of such episodes. Its notes and its list of what is left out grow as they are read."""
    # Dictionaries serve as ordered sets.
    left_out: dict[str, None] = {}
    assumed = dict.fromkeys(notes)

    def tables() -> Iterator[Table]:
        unused = request.options.unused
        tasks: set[int] = set()
        for name, all_columns, attributes in episodes:
            columns = {key: column for key, column in all_columns.items() if key not in unused}
            try:
                table, unread, assumptions = _episode_table(columns, attributes, request)
            except DatasetError as error:
                raise DatasetError(f"{name}: {error}") from error
            assumed.update(dict.fromkeys(assumptions))
            left_out.update(dict.fromkeys(key for key in all_columns if key in unused))
            left_out.update(dict.fromkeys(key for key in unread if not _is_twin(key, unread)))
            if "task_index" in columns:
                tasks.update(np.ravel(columns["task_index"][:]).tolist())
            if len(tasks) > 1 and (TASK_COLUMN not in columns or TASK_COLUMN in unread):
                assumed["It mixes several tasks, but the observation has no entry `task` to tell them apart."] = None
            yield table

    return OpenDataset(
        tables(), most_rows, by_episode=True, left_out=left_out.keys(), notes=assumed.keys(), of_a_robot=True
    )


def _episode_table(
    columns: Columns, attributes: Mapping[str, object], request: ReadRequest
) -> tuple[Table, list[str], list[str]]:
    """An episode's table, the names of the columns that are not in it, and what was assumed."""
    options = request.options
    keys = _usual_keys(columns, request) | options.named
    if request.tasks and TASK_COLUMN in columns and "observations" not in keys:
        keys.setdefault(f"observations/{TASK}", TASK_COLUMN)
    arrays, used = picked_columns(columns, keys, request)
    unread = [name for name in columns if name not in used and name not in BOOKKEEPING]
    if "rewards" not in arrays:
        refuse_unread_rewards(unread)
    table = to_table(arrays, request.paths, with_successes=True)
    if options.follows_marks:
        table = _with_stated_outcome(table, attributes, unread, request)
    table, notes = _with_end(table, options.ends)
    if "observations" in keys and "observations" not in options.named:
        notes.insert(0, f"The observation is {keys['observations']}.")
    return table, unread, notes


def _is_twin(name: str, others: list[str]) -> bool:
    return name.startswith("next_") and name.removeprefix("next_") in others


def _usual_keys(columns: Columns, request: ReadRequest) -> dict[str, str | list[str]]:
    """The columns for the fields that `dataset_keys` leaves open, by the names that such files give them."""
    named = request.options.named_fields
    fields = {name: field_of(name.removeprefix("next.")) for name in columns}
    has_rewards = "rewards" in named or "rewards" in fields.values()
    keys = outcome_keys(columns, request.options, has_rewards=has_rewards)
    keys |= {str(field): name for name, field in fields.items() if field in PLAIN_FIELDS}
    if named & set(ENDS):  # the user says how episodes end
        keys = {field: name for field, name in keys.items() if field not in ENDS}
    if "actions" not in named:
        keys |= _action_keys(columns)
    if "observations" not in named:
        keys |= _observation_keys(columns, request)
    return {ours: name for ours, name in keys.items() if ours.partition("/")[0] not in named}


def _entries(field: str, columns: Columns) -> dict[str, str]:
    """The columns of a field by their entry, which is empty for the field as a whole."""
    parsed = {name: field_and_entry(name) for name in columns}
    return {entry: name for name, (found, entry) in parsed.items() if found == field}


def _action_keys(columns: Columns) -> dict[str, str]:
    entries = _entries("actions", columns)
    if not entries:
        raise DatasetError(f"There are no actions. Name them in dataset_keys; the data set has {listed(columns)}.")
    if "" in entries:
        return {"actions": entries[""]}
    return {f"actions/{entry}": name for entry, name in entries.items()}


def _observation_keys(columns: Columns, request: ReadRequest) -> dict[str, str]:
    """A sensor for each entry of the agent's observation, or every sensor if that is not known yet."""
    sensors = {name: column for name, column in columns.items() if field_and_entry(name)[0] == "observations"}
    if not sensors:
        raise DatasetError(f"There are no observations. Name them in dataset_keys; the data set has {listed(columns)}.")
    keys = {}
    if request.paths is None:
        entries = _entries("observations", sensors)
        for entry, name in entries.items():
            if entry.removeprefix("images.") not in entries:
                entry = entry.removeprefix("images.")
            keys[f"observations/{entry}".rstrip("/")] = name
        return keys
    if list(request.paths) == [()]:
        return {"observations": _sensor_of_shape(sensors, request.shapes)}
    for name in matches(MASK_KEY, sensors):
        keys[f"observations/{MASK_KEY}"] = name
    for path in request.paths:
        ours = "/".join(map(str, ("observations", *path)))
        found = matches(leaf_name(path), sensors)
        if len(found) != 1:
            raise DatasetError(
                f"The observation's {leaf_name(path)} is none of {listed(sensors)}. Name a column for each entry, as "
                f"in dataset_keys: {{{ours}: {next(iter(sensors))}}}."
            )
        keys[ours] = found[0]
    return keys


def _sensor_of_shape(sensors: Columns, shapes: Sequence[tuple[int, ...]]) -> str:
    """The only sensor whose rows have one of these shapes."""
    allowed = [squeezed(shape) for shape in shapes]
    fitting = [name for name, column in sensors.items() if squeezed(column.shape[1:]) in allowed]
    if len(fitting) == 1:
        return fitting[0]
    vectors = [name for name, column in sensors.items() if len(column.shape) < 3]
    example = fitting[:1] or vectors[:2] or list(sensors)[:1]
    raise DatasetError(
        f"The observation has shape {list(shapes[0])}, which fits {' and '.join(fitting) or 'none'} of "
        f"{listed(sensors)}. Name the columns to join, in order, as in "
        f"dataset_keys: {{observations: [{', '.join(example)}]}}."
    )


def _with_stated_outcome(
    table: Table, attributes: Mapping[str, object], unread: list[str], request: ReadRequest
) -> Table:
    """Add the success or failure that is stated for the whole episode.

    A stated failure outweighs the episode's columns, unless `dataset_keys` names those.
    """
    if request.options.named_fields & {SUCCESSES, FAILURES}:
        return table
    stated = {
        key: value for key, value in attributes.items() if value is not None and key not in request.options.unused
    }
    succeeded = stated_success(stated)
    if succeeded is None and not table.keys() & {"rewards", SUCCESSES, FAILURES}:
        refuse_unread_outcomes([*unread, *stated])
    if succeeded is None or (succeeded and SUCCESSES in table):
        return table
    return {**table, SUCCESSES: np.full(steps_of(table), succeeded)}


def _with_end(table: Table, kind: str | None) -> tuple[Table, list[str]]:
    """The table with `terminals` as its only mark of an end, and a note on how that was decided.

    Only the last row counts, as these files may flag every row on which the task is solved.
    """
    steps = steps_of(table)
    last = {}
    for name in ("terminals", "timeouts", "dones", SUCCESSES):
        if name not in table:
            continue
        values = np.ravel(table[name][:])
        if len(values) != steps or ((values != 0) & (values != 1)).any():
            raise DatasetError(f"{name} must be a 0 or a 1 for each of the {steps:,} steps.")
        last[name] = bool(values[-1:].any())
    marks = [name for name in ("dones", SUCCESSES) if name in last]
    if "terminals" in last:
        marks = ["terminals"]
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
