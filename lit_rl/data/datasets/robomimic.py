"""robomimic's HDF5 files: a group for each demonstration."""

import re
from collections.abc import Mapping
from typing import Any

from lit_rl.data.datasets.keys import flattened
from lit_rl.data.datasets.lazy import LazyColumn
from lit_rl.data.datasets.outcomes import is_outcome
from lit_rl.data.datasets.reading import ReadOptions, ReadRequest
from lit_rl.data.datasets.robot_episodes import RobotEpisode, robot_source
from lit_rl.data.datasets.tables import OpenDataset
from lit_rl.errors import DatasetError

DEMO = re.compile(r"demo_(\d+)")


def is_robomimic(file: Mapping[str, Any]) -> bool:
    data = file.get("data")
    return isinstance(data, Mapping) and any(map(DEMO.fullmatch, data))


def robomimic_source(file: Any, request: ReadRequest) -> OpenDataset:
    masks = {name: _listed(file, name) for name in file.get("mask", ()) if is_outcome(name)}
    episodes = [_episode(file, name, masks) for name in _names(file, request.options)]
    rows = 0
    for name, columns, _ in episodes:
        if "observations" not in request.options.named_fields and not any(key.startswith("obs/") for key in columns):
            raise DatasetError(
                f"{name} of {file.filename} has no obs, as in a raw robomimic file. Make them with robomimic's "
                "dataset_states_to_obs.py, or learn from the simulator's with dataset_keys: {observations: states}."
            )
        steps = max(map(len, columns.values()), default=0)
        if any(key.startswith("next_") for key in columns):  # then any step may turn out to end an episode
            rows += 2 * steps
        else:
            rows += steps + 1
    return robot_source(episodes, rows, request)


def _names(file: Any, options: ReadOptions) -> list[str]:
    """The demonstrations to read, in the order of their numbers."""
    split = options.split
    numbers = {}
    for name in file["data"]:
        match = DEMO.fullmatch(name)
        if match is None:
            raise DatasetError(f"data/{name} of {file.filename} is not named like a demonstration: demo_<number>.")
        numbers[name] = int(match[1])
    names = set(numbers)
    if split is not None:
        splits = list(file.get("mask", ()))
        if split not in splits:
            raise DatasetError(f"dataset_split: there is no {split}. The file has {', '.join(splits) or 'no splits'}.")
        names = _listed(file, split)
        missing = names - set(numbers)
        if missing:
            raise DatasetError(f"mask/{split} of {file.filename} lists {min(missing)}, which the file does not have.")
    picked = set(options.picked([numbers[name] for name in names]))
    return sorted((name for name in names if numbers[name] in picked), key=numbers.__getitem__)


def _listed(file: Any, mask: str) -> set[str]:
    return {name.decode() if isinstance(name, bytes) else str(name) for name in file["mask"][mask][:]}


def _episode(file: Any, demo: str, masks: dict[str, set[str]]) -> RobotEpisode:
    """One demonstration, with its columns unread. `masks` are the file's lists of successes or of failures."""

    def lazy(name: str, stored: Any) -> LazyColumn:
        # By name, as an open HDF5 array keeps a cache of its own.
        return LazyColumn(stored.shape, stored.dtype, lambda first, end: file[f"data/{demo}/{name}"][first:end])

    group = file["data"][demo]
    arrays = flattened(group)
    attributes = {name: demo in listed for name, listed in masks.items()} | dict(group.attrs)
    for name in [name for name, stored in arrays.items() if is_outcome(name) and stored.shape == ()]:
        attributes[name] = arrays.pop(name)[()]
    columns = {name: lazy(name, stored) for name, stored in arrays.items() if getattr(stored, "shape", None)}
    return RobotEpisode(demo, columns, attributes)
