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
from lit_rl.data.datasets.reading import Reading
from lit_rl.data.replay.hindsight import GoalTask
from lit_rl.data.replay.return_size import size_of_returns
from lit_rl.data.replay.samplers import UniformSampler
from lit_rl.data.replay.shards import Shard
from lit_rl.data.replay.storage import Storage
from lit_rl.data.replay.windows import make_windows
from lit_rl.envs.base import Episode
from lit_rl.errors import ConfigError, check_count, check_number
from lit_rl.runs.options.recipes import Part
from lit_rl.runs.replay_files import ReplayFiles
from lit_rl.spaces import Spaces
from lit_rl.types.batches import NO_ROW, Batch, Sequences, fields_of, from_fields, map_fields
from lit_rl.types.needs import DataNeeds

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

    def __init__(self, options: Demonstrations, spaces: Spaces, stack: int, needs: DataNeeds, batch_size: int) -> None:
        self._options, self._batch_size, self.rows = options, batch_size, round(options.share * batch_size)
        if options.share and not 0 < self.rows < batch_size:
            raise ConfigError(f"demonstrations.share={options.share} leaves one kind no row of {batch_size}.")
        reading = Reading(options.dataset_keys, options.dataset_split, options.clip_actions, options.dataset_ends)
        dataset = load_dataset(options.dataset, spaces, stack, needs.sequences, reading=reading.suited_to(needs))
        announce(dataset, "Demonstrations")
        self.spaces = spaces
        if options.narrow_actions:
            self.spaces = dataclasses.replace(spaces, action_bounds=_bounds(dataset.storage))
        self._needs, self.size_bytes = needs, dataset.size_bytes
        self.dataset = dataset
        self.relabel_capacity = max(int(options.relabel_capacity) // world_size(), 2) if options.relabel else 0

    def allocate(self, arrays: Arrays, goal_task: GoalTask | None, most_rows: int) -> None:
        """Move to where the replay is, which will get at most so many rows. This must come before any other call."""
        given = self.dataset.storage.moved_to(arrays)
        self.dataset = self.dataset._replace(storage=given)
        self._storages = [given]
        if self._options.relabel:
            capacity = min(self.relabel_capacity, most_rows)
            self._storages.append(Storage(given.spaces, capacity, given.frame_stack, 1, self._needs.sequences))
        self._shards = [Shard(storage, UniformSampler().bind(storage)) for storage in self._storages]
        self._windows = [make_windows(storage, self._needs, goal_task) for storage in self._storages]

    def mix(self, own: Batch | None, rng: np.random.Generator) -> Batch:
        """One batch: the replay's `own` rows, if there are any, and then demonstrations."""
        count = self._batch_size if own is None else self.rows
        counts = [count]
        if self._options.relabel:
            sizes = [storage.written - storage.oldest_usable for storage in self._storages]
            counts = rng.multinomial(count, np.divide(sizes, sum(sizes))).tolist()
        batches = [] if own is None else [own]
        for shard, windows, rows in zip(self._shards, self._windows, counts, strict=True):
            if rows:
                batches.append(windows.batch(*shard.row_sampler.sample(rng, rows, 0), rng))
        if runs := [batch for batch in batches if isinstance(batch, Sequences)]:
            batches = [run.padded_to(max(run.reward.shape[1] for run in runs)) for run in runs]
        parts = [fields_of(batch) for batch in batches]
        weight, ids, reward = parts[0].pop("weight", None), parts[0].pop("row_ids", None), parts[0]["reward"]
        fields = map_fields(lambda *tensors: torch.cat(tensors), *parts)
        fields["demonstrated"] = torch.arange(self._batch_size, device=reward.device) >= self._batch_size - count
        fields["weight"] = torch.ones(self._batch_size, device=reward.device)
        if weight is not None:
            fields["weight"][: len(weight)] = weight
            fields["row_ids"] = torch.cat([ids, ids.new_full((count,), NO_ROW)])
        return from_fields(self._windows[0].batch_class, fields)

    def relabel(self, replay: Storage, finished: list[tuple[int, Episode]]) -> None:
        """Copy the successful ones of these episodes, each given with the id of its last row."""
        target, kept = self._options.success_return, self._shards[1].storage
        for last, episode in finished:
            if target is None and episode.success is None:
                raise ConfigError(
                    'relabel needs info["is_success"] at the end of an episode, data.success_key or success_return.'
                )
            if not (episode.success if target is None else episode.score >= target):
                continue
            ids = [last]
            while ids[-1] >= replay.oldest and (back := int(replay.columns["back"][ids[-1] % replay.capacity])):
                ids.append(ids[-1] - back)
            if ids[-1] >= replay.oldest and 1 < len(ids) <= self.relabel_capacity // 2:
                slots = np.array(ids[::-1]) % replay.capacity
                rows = {name: column[slots] for name, column in replay.columns.items()}
                kept.append({**rows, "back": np.arange(len(ids)) > 0})

    def size_of_returns(self) -> float:
        return size_of_returns(self._storages[0], self._needs.gamma)

    def metrics(self) -> dict[str, float]:
        return {"train/relabelled_rows": self._shards[1].storage.written} if self._options.relabel else {}

    def save(self, folder: Path) -> dict[str, Any]:
        return {"relabelled": self._shards[1].save(folder)} if self._options.relabel else {}

    def load(self, files: ReplayFiles, rank: int, ranks: int) -> None:
        if self._options.relabel and files.relabelled().shards:
            self._shards[1].load(files.relabelled(), rank, ranks)


def _bounds(storage: Storage) -> tuple[list[float], list[float]]:
    layout = storage.spaces.actions
    if layout.discrete:
        raise ConfigError(f"demonstrations.narrow_actions needs Box actions, not {layout.space}.")
    actions = storage.columns["action"][storage.columns["back"] > 0]
    low, high = actions.min(0), actions.max(0)
    low, high = low - BOUNDS_MARGIN * abs(low), high + BOUNDS_MARGIN * abs(high)
    low, high = np.maximum(low, layout.low), np.minimum(high, layout.high)
    if (low > high).any():
        raise ConfigError("In some dimension all demonstrated actions lie outside action_range. Widen it.")
    return low.tolist(), high.tolist()
