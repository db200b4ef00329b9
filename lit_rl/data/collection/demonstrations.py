"""Recorded episodes beside a replay."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lit_rl.backend.arrays import Arrays
from lit_rl.backend.distributed import world_size
from lit_rl.data.base import DatasetSource
from lit_rl.data.datasets.loading import announce, load_dataset
from lit_rl.data.datasets.reading import ReadOptions
from lit_rl.data.replay.hindsight import GoalTask
from lit_rl.data.replay.samplers import UniformSampler
from lit_rl.data.replay.shards import Shard
from lit_rl.data.replay.storage import Layout, Storage
from lit_rl.data.replay.windows import make_windows
from lit_rl.envs.base import Episode
from lit_rl.errors import ConfigError, check_count, check_number
from lit_rl.runs.options.recipes import Part
from lit_rl.runs.replay_files import ReplayFiles
from lit_rl.spaces import Spaces
from lit_rl.types.batches import NO_ROW, Batch, Trajectory, fields_of, from_fields, map_fields, padded_alike
from lit_rl.types.needs import Needs

BOUNDS_MARGIN = 0.2


@dataclass(frozen=True)
class Demonstrations(Part):
    """Episodes that are never evicted, and fill a set share of each batch.

    Args:
        dataset: A Minari id, a Minari or LeRobot folder, or an `.npz` or HDF5 file. In Python also arrays.
        share: Of each batch, at least 0 and below 1.
        pretrain_updates: Updates on demonstrations alone, before the first step. Warm-up then follows the policy.
        relabel: Successful episodes of the run become demonstrations too.
        success_return: The return from which an episode is a success. By default `info` decides.
        relabel_capacity: Observations of relabelled episodes that are kept, over all ranks; the oldest make room.
        narrow_actions: Keep Box actions within the demonstrated range, widened by a fifth of each end's size.
        dataset_keys: Which of the file's columns fill which of ours, as in `{observations/arm: joints}`. A list of
            columns is joined into one vector.
        dataset_split: Read only this split of a robomimic or LeRobot data set, such as `train`.
        clip_actions: Clip recorded actions to the Box, and say how many. By default one outside is an error.
        dataset_ends: `terminated` or `cut`: how all episodes end, in data that only says where they do.
    """

    dataset: DatasetSource
    share: float = 0.5
    pretrain_updates: int = 0
    relabel: bool = False
    success_return: float | None = None
    relabel_capacity: int = 100_000
    narrow_actions: bool = False
    dataset_keys: dict[str, str | list[str]] | None = None
    dataset_split: str | None = None
    clip_actions: bool = False
    dataset_ends: str | None = None

    def __post_init__(self) -> None:
        check_number("demonstrations.share", self.share, "[0, 1)")
        check_count("demonstrations.pretrain_updates", self.pretrain_updates, minimum=0)
        check_count("demonstrations.relabel_capacity", self.relabel_capacity, minimum=2)
        check_number("demonstrations.success_return", self.success_return or 0)


class DemonstrationStore:
    """Draws uniformly from the given episodes and the relabelled ones together. Every rank holds all given ones."""

    def __init__(self, options: Demonstrations, spaces: Spaces, stack: int, needs: Needs, batch_size: int) -> None:
        self._options = options
        self._needs = needs
        self._batch_size = batch_size
        self.rows = round(options.share * batch_size)  # of each batch
        if options.share and not 0 < self.rows < batch_size:
            raise ConfigError(f"demonstrations.share={options.share} leaves one kind no row of {batch_size}.")
        reading = ReadOptions(options.dataset_keys, options.dataset_split, options.clip_actions, options.dataset_ends)
        self.dataset = load_dataset(options.dataset, spaces, stack, needs, reading=reading.suited_to(needs))
        announce(self.dataset, "Demonstrations")
        self.spaces = spaces
        if options.narrow_actions:
            self.spaces = dataclasses.replace(spaces, action_bounds=_bounds(self.dataset.storage))
        self.relabel_capacity = max(int(options.relabel_capacity) // world_size(), 2) if options.relabel else 0

    def allocate(self, arrays: Arrays, goal_task: GoalTask | None, most_rows: int) -> None:
        """Move to where the replay is, which will get at most so many rows. This must come before any other call."""
        given = self.dataset.storage.moved_to(arrays)
        self.dataset = self.dataset._replace(storage=given)
        storages = [given]
        if self._options.relabel:
            capacity = min(self.relabel_capacity, most_rows)
            storages.append(Storage(given.spaces, capacity, given.frame_stack, needs=self._needs))
        self._shards = [Shard(storage, UniformSampler().bind(storage)) for storage in storages]
        self._windows = [make_windows(storage, self._needs, goal_task) for storage in storages]

    def add_extras(self, extras: Layout) -> None:
        """Have batches hold what the policy emits: zeros for the given episodes, its own values for relabelled ones."""
        for shard in self._shards:
            if not shard.storage.extras:
                shard.storage.add_extras(extras)

    def mix(self, replayed: Batch | None, rng: np.random.Generator) -> Batch:
        """One batch: the `replayed` rows, if there are any, and then demonstrations."""
        batches = self._draw(self._batch_size if replayed is None else self.rows, rng)
        if replayed is not None:
            batches.insert(0, replayed)
        parts = [fields_of(batch) for batch in padded_alike(batches)]
        has_priorities = "row_ids" in parts[0]
        for batch, part in zip(batches, parts, strict=True):
            reward = part["reward"]
            each_row = reward[:, :1] if type(batch) is Trajectory else reward.view(len(reward), -1)[:, 0]
            part["demonstrated"] = torch.full_like(each_row, batch is not replayed, dtype=torch.bool)
            if "weight" not in part:
                part["weight"] = torch.ones_like(each_row)
            if has_priorities and batch is not replayed:
                part["row_ids"] = torch.full_like(each_row, NO_ROW, dtype=torch.int64)
        return from_fields(type(batches[0]), map_fields(lambda *tensors: torch.cat(tensors), *parts))

    def relabel(self, replay: Storage, finished: list[tuple[int, Episode]]) -> None:
        """Copy the successful ones of these episodes, each given with the id of its last row."""
        for last_id, episode in finished:
            if not self._is_success(episode):
                continue
            ids = _ids_of_episode(replay, last_id)
            if 1 < len(ids) <= self.relabel_capacity // 2:
                slots = np.array(ids) % replay.capacity
                rows = {name: column[slots] for name, column in replay.columns.items()}
                self._relabelled.storage.append({**rows, "back": np.arange(len(ids)) > 0})

    def metrics(self) -> dict[str, float]:
        return {"train/relabelled_rows": self._relabelled.storage.written} if self._options.relabel else {}

    def save(self, folder: Path) -> dict[str, Any]:
        return {"relabelled": self._relabelled.save(folder)} if self._options.relabel else {}

    def load(self, files: ReplayFiles, rank: int, ranks: int) -> None:
        if self._options.relabel and files.relabelled().shards:
            self._relabelled.load(files.relabelled(), rank, ranks)

    @property
    def _relabelled(self) -> Shard:
        return self._shards[1]

    def _draw(self, count: int, rng: np.random.Generator) -> list[Batch]:
        """So many rows in all, as one batch from each storage that gives any."""
        counts = [count]
        if self._options.relabel:
            sizes = [shard.storage.written - shard.storage.oldest_usable for shard in self._shards]
            counts = rng.multinomial(count, np.divide(sizes, sum(sizes))).tolist()
        batches: list[Batch] = []
        for shard, windows, rows in zip(self._shards, self._windows, counts, strict=True):
            if rows:
                slots, _ = shard.row_sampler.sample(rng, rows, env_steps=0)
                batches.append(windows.batch(slots, rng=rng))
        return batches

    def _is_success(self, episode: Episode) -> bool:
        if self._options.success_return is not None:
            return episode.score >= self._options.success_return
        if episode.success is None:
            raise ConfigError(
                'relabel needs info["is_success"] at the end of an episode, data.success_key or success_return.'
            )
        return bool(episode.success)


def _ids_of_episode(storage: Storage, last_id: int) -> list[int]:
    """The ids of an episode's rows in order, or none if its start has been overwritten."""
    ids = [last_id]
    while ids[-1] >= storage.oldest:
        back = int(storage.columns["back"][ids[-1] % storage.capacity])
        if not back:
            return ids[::-1]
        ids.append(ids[-1] - back)
    return []


def _bounds(storage: Storage) -> tuple[list[float], list[float]]:
    """The range of the stored actions, with a margin."""
    layout = storage.spaces.actions
    if layout.discrete:
        raise ConfigError(f"demonstrations.narrow_actions needs Box actions, not {layout.space}.")
    actions = storage.columns["action"][storage.columns["back"] > 0]
    lowest = actions.min(0)
    highest = actions.max(0)
    low = np.maximum(lowest - BOUNDS_MARGIN * abs(lowest), layout.low)
    high = np.minimum(highest + BOUNDS_MARGIN * abs(highest), layout.high)
    if (low > high).any():
        raise ConfigError("In some dimension all demonstrated actions lie outside action_range. Widen it.")
    return low.tolist(), high.tolist()
