"""Several data sets as one: their common spaces and tasks, the episodes that are held out, and each one's weight."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lit_rl.data.datasets.inferred_spaces import infer_spaces, joined_spaces
from lit_rl.data.datasets.lerobot_meta import read_tasks
from lit_rl.data.datasets.reading import ReadOptions, ReadRequest
from lit_rl.data.datasets.sources import open_source, path_of
from lit_rl.data.replay.storage import Storage
from lit_rl.errors import DatasetError
from lit_rl.spaces import TASK, Spaces

SPLIT_SEED = 0  # not the run's, so that all runs on a data set hold the same episodes out


class Member(NamedTuple):
    """One of the data sets."""

    source: object
    options: ReadOptions
    name: str  # empty if it is the only one

    @contextlib.contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except DatasetError as error:
            if not self.name:
                raise
            raise DatasetError(f"In {self.name}: {error}") from error


def members_of(dataset: object, options: ReadOptions) -> list[Member]:
    """The data sets in a `dataset`. A list of dictionaries is one set of episodes, unless it comes with weights."""
    sources = [dataset]
    if isinstance(dataset, list | tuple):
        are_episodes = not any(_is_whole_set(item) for item in dataset)
        if not are_episodes or (options.weights is not None and len(options.weights) > 1):
            sources = list(dataset)
    members = []
    for number, (source, own) in enumerate(zip(sources, options.of_each(len(sources)), strict=True)):
        name = str(path_of(source) or f"data set {number}")
        members.append(Member(source, own, name if len(sources) > 1 else ""))
    return members


def task_names(members: Sequence[Member], spaces: Spaces | None) -> tuple[str, ...]:
    """What each value of the observation's `task` stands for. It is empty if the observation is to have none."""
    options = members[0].options
    if not options.tasks or f"observations/{TASK}" in options.named or not (spaces is None or spaces.has_tasks):
        return ()
    if spaces is not None and spaces.tasks:
        return spaces.tasks
    if options.known_tasks:
        return options.known_tasks
    folders = filter(None, (path_of(member.source) for member in members))
    tasks = tuple(dict.fromkeys(text for folder in folders for text in read_tasks(folder).values()))
    if spaces is None:
        return tasks if len(tasks) > 1 else ()
    if tasks and len(tasks) != spaces.observations.leaves[TASK].n:
        raise DatasetError(
            f"The environment's `task` is {spaces.observations.leaves[TASK]}, but the data has the tasks "
            f"{list(tasks)}, so their numbers are not known. Name all columns in dataset_keys, among them "
            f"observations/{TASK}: task_index."
        )
    return tasks


def common_spaces(members: Sequence[Member], observation_keys: Sequence[str] | None) -> Spaces:
    """The spaces that the data sets state or suggest."""
    paths = None if observation_keys is None else [tuple(key.split(".")) for key in observation_keys]
    tasks = task_names(members, None) if observation_keys is None or TASK in observation_keys else ()
    common = None
    for member in members:
        request = ReadRequest(member.options, paths, tasks=tasks)
        with member.named_in_errors(), open_source(member.source, request) as opened:
            own = dataclasses.replace(infer_spaces(opened, observation_keys, tasks), framing=member.options.framing)
        joined = own if common is None else joined_spaces(common, own)
        if joined is None:
            raise DatasetError(
                f"The spaces of the data sets differ: {members[0].name} has {common}, but {member.name} has {own}. "
                "Keep what they share with observation_keys, and give their cameras one image_size."
            )
        common = joined
    assert common is not None
    return dataclasses.replace(common, tasks=tasks if common.has_tasks else ())


def held_out_episodes(counts: Sequence[int], share: float) -> np.ndarray:
    """A flag for each episode of data sets that have so many. Each gives its share, and keeps some to learn from."""
    flags = []
    for count in counts:
        held_out = min(max(round(share * count), 1), count - 1) if share else 0
        flags.append(np.random.default_rng(SPLIT_SEED).permutation(count) < held_out)
    is_held_out = np.concatenate(flags)
    if share and not is_held_out.any():
        raise DatasetError("validation_share holds whole episodes out, so it needs a data set with at least two.")
    return is_held_out


def check_ranks_can_draw(sets: np.ndarray, is_held_out: np.ndarray, ranks: int, *, has_weights: bool) -> None:
    """Each rank needs an episode to learn from, and under weights one of every set. `sets` has each episode's."""
    owners = np.arange(len(sets)) % ranks
    parts = [sets == number for number in np.unique(sets)] if has_weights else [np.ones(len(sets), bool)]
    for number, is_part in enumerate(parts):
        if len(np.unique(owners[is_part & ~is_held_out])) < ranks:
            which = f"Data set {number} of the list" if has_weights else "The data set"
            raise DatasetError(
                f"{which} has too few episodes to learn from for each of {ranks} ranks to get one. Use fewer ranks, or "
                "drop dataset_weights or validation_share."
            )


def row_chances(
    storage: Storage, is_trained: np.ndarray, sets: np.ndarray, weights: Sequence[float] | None
) -> np.ndarray:
    """How likely each slot is to start a window, given for each row whether it is learned from and its data set."""
    chances = np.zeros(storage.capacity)
    chances[: len(sets)] = is_trained & storage.can_start(np.arange(len(sets)))
    if weights is not None:
        starts = np.bincount(sets, chances[: len(sets)], len(weights))
        chances[: len(sets)] *= (weights / np.maximum(starts, 1))[sets]
    return chances / chances.max()


def _is_whole_set(item: object) -> bool:
    return isinstance(item, str | os.PathLike | list) or hasattr(item, "iterate_episodes")
