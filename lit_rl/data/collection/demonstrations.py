"""Recorded episodes beside a replay."""

import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lit_rl.backend.arrays import HOST, Arrays
from lit_rl.backend.distributed import world_size
from lit_rl.data.datasets.loading import Dataset, announce, load_dataset
from lit_rl.data.datasets.reading import ReadOptions
from lit_rl.data.option_types import DatasetSource, EpisodeNumbers
from lit_rl.data.replay.features import FrameEncoders, StoredFeatures
from lit_rl.data.replay.hindsight import GoalTask
from lit_rl.data.replay.samplers import UniformSampler
from lit_rl.data.replay.shards import EMPTY, Shard, saved_ids
from lit_rl.data.replay.storage import Layout, Storage
from lit_rl.data.replay.windows import Windows, make_windows
from lit_rl.envs.base import Episode, Step
from lit_rl.errors import ConfigError, check_count, check_number
from lit_rl.runs.options.recipes import Part
from lit_rl.runs.replay_files import ReplayFiles
from lit_rl.spaces import Spaces
from lit_rl.types.batches import NO_ROW, Batch, Trajectory, fields_of, from_fields, map_fields, padded_alike
from lit_rl.types.needs import Needs

BOUNDS_MARGIN = 0.2
LONGEST_TAKEOVER = 1000  # steps; a longer one is copied in parts


@dataclass(frozen=True)
class Demonstrations(Part):
    """Episodes that are never evicted, and fill a set share of each batch.

    Args:
        dataset: A data set or a list of them, as for `OfflineDataModule`. Without one there are only the episodes
            that `relabel` and `interventions` add.
        share: Of each batch, at least 0 and below 1.
        pretrain_updates: Updates on demonstrations alone, before the first step. Warm-up then follows the policy.
        relabel: Successful episodes of the run become demonstrations too.
        success_return: The return from which an episode is a success. By default `info` decides.
        relabel_capacity: Observations of relabelled episodes and interventions that are kept, over all ranks; the
            oldest make room.
        narrow_actions: Keep Box actions within the demonstrated range, widened by a fifth of each end's size.
        dataset_keys: Which of the file's columns fill which of ours, as in `{observations/arm: joints}`. A list of
            columns is joined into one vector.
        dataset_split: Read only this split of a robomimic or LeRobot data set, such as `train`.
        clip_actions: Clip recorded actions to the Box, and say how many. By default one outside is an error.
        dataset_ends: `terminated` or `cut`: how all episodes end, in data that only says where they do.
        dataset_weights: For a list of data sets, each one's share of the demonstrated rows. By default by their sizes.
        dataset_episodes: Read only the episodes with these numbers. For several data sets, a list or None for each.
        pauses: `drop` or `keep` the steps in which the demonstrator pauses. By default only an agent with memory keeps
            them.
        interventions: Steps in which an operator has taken over become demonstrations too. By default they do.
        in_replay: Demonstrations also count as part of the replay, and so get their part of its share, as in CQN.
        cache: Keep decoded frames in a file on disk. By default if they take over 1 GB, or half of the free memory.
        cache_dir: The folder for such files. By default `lit_rl/frames` in the user's cache.
    """

    dataset: DatasetSource | None = None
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
    dataset_weights: list[float] | None = None
    dataset_episodes: EpisodeNumbers | None = None
    pauses: str | None = None
    interventions: bool | None = None
    in_replay: bool = False
    cache: bool | None = None
    cache_dir: str | None = None

    def __post_init__(self) -> None:
        check_number("demonstrations.share", self.share, "[0, 1)")
        check_count("demonstrations.pretrain_updates", self.pretrain_updates, minimum=0)
        check_count("demonstrations.relabel_capacity", self.relabel_capacity, minimum=2)
        check_number("demonstrations.success_return", self.success_return or 0)
        if self.dataset is None and (self.pretrain_updates or self.narrow_actions or not self.grows):
            raise ConfigError("demonstrations needs a dataset, unless they are to come from interventions or relabel.")

    @property
    def takes_interventions(self) -> bool:
        return self.interventions is not False

    @property
    def grows(self) -> bool:
        """Whether steps of the run may join the demonstrations."""
        return self.relabel or self.takes_interventions

    def reading(self, needs: Needs) -> ReadOptions:
        options = ReadOptions(
            keys=self.dataset_keys,
            split=self.dataset_split,
            clip_actions=self.clip_actions,
            ends=self.dataset_ends,
            episodes=self.dataset_episodes,
            weights=self.dataset_weights,
            pauses=self.pauses,
            cache=self.cache,
            cache_dir=self.cache_dir,
        )
        return options.suited_to(dataclasses.replace(needs, demonstrations=True))


class DemonstrationStore:
    """Draws from the given episodes and from those that the run has added. Every rank holds all given ones."""

    def __init__(self, options: Demonstrations, spaces: Spaces, stack: int, needs: Needs, batch_size: int) -> None:
        self._options = options
        self._needs = needs
        self._batch_size = batch_size
        self._frame_stack = stack
        self._rows = round(options.share * batch_size)  # of each batch
        if options.share and not 0 < self._rows < batch_size:
            raise ConfigError(f"demonstrations.share={options.share} leaves one kind no row of {batch_size}.")
        self.spaces = spaces
        self.dataset: Dataset | None = None
        if options.dataset is not None:
            self.dataset = load_dataset(options.dataset, spaces, stack, needs, reading=options.reading(needs))
            announce(self.dataset, "Demonstrations")
            self.spaces = self.dataset.storage.spaces  # with the names of any tasks
            if options.narrow_actions:
                self.spaces = dataclasses.replace(self.spaces, action_bounds=_bounds(self.dataset.storage))
        elif spaces.players:
            raise ConfigError("Demonstrations hold one player's steps, so they cannot train a team.")
        self.relabel_capacity = max(int(options.relabel_capacity) // world_size(), 2)

    def allocate(self, arrays: Arrays, goal_task: GoalTask | None, most_rows: int) -> None:
        """Move to where the replay is, which will get at most so many rows. This must come before any other call."""
        self._goal_task = goal_task
        self._most_rows = most_rows
        self._shards: list[Shard] = []
        self._windows: list[Windows] = []
        self._added: Shard | None = None
        self._takeovers: dict[int, list[int]] = {}  # for each copy that an operator moves: the ids of its rows so far
        self._encoders: FrameEncoders = {}
        self._replay_features: StoredFeatures | None = None
        if self.dataset is not None:
            self.dataset = self.dataset._replace(storage=self.dataset.storage.moved_to(arrays))
            self._add_shard(self.dataset.storage)
        if self._options.relabel:
            self._ring()

    def add_extras(self, extras: Layout) -> None:
        """Have batches hold what the policy emits: zeros for the given episodes, its own values for added ones."""
        for shard in self._shards:
            if not shard.storage.extras:
                shard.storage.add_extras(extras)

    def store_features(self, encoders: FrameEncoders, device: torch.device, of_replay: StoredFeatures) -> None:
        """Have batches hold a frozen encoder's features, as those of the replay do."""
        self._encoders = encoders
        self._device = device
        self._replay_features = of_replay
        if self.dataset is not None:
            StoredFeatures(self.dataset.storage, encoders, device, grows=False).catch_up()
        if self._added is not None:
            self._added_features = StoredFeatures(self._added.storage, encoders, device, grows=True)
            self._added_features.catch_up()

    def rows_in_batch(self, replay: Storage, rng: np.random.Generator) -> int:
        """How many rows of the next batch are demonstrations. At least one is left for the replay."""
        held = sum(self._sizes())
        if not held:
            return 0
        if not self._options.in_replay:
            return self._rows
        given = 0 if self.dataset is None else self.dataset.storage.offered
        share_of_rest = min(held / (given + min(replay.offered, replay.capacity)), 1)
        return self._rows + int(rng.binomial(self._batch_size - self._rows - 1, share_of_rest))

    def mix(self, replayed: Batch | None, rows: int, rng: np.random.Generator) -> Batch:
        """One batch: the `replayed` rows, if there are any, and then so many of demonstrations."""
        batches = self._draw(rows, rng)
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
            if self._is_success(episode):
                ids = _ids_before(replay, last_id)
                if not replay.columns["back"][ids[0] % replay.capacity]:  # or its start has been overwritten
                    self._copy(replay, ids)

    def follow_takeovers(self, replay: Storage, newest: np.ndarray, step: Step) -> None:
        """Note the steps that an operator took, which led to the rows `newest`, and copy each takeover that is over."""
        taken = [] if step.intervention is None else np.flatnonzero(step.intervention.rows).tolist()
        for copy in taken:
            ids = _ids_before(replay, int(newest[copy]), steps=1)
            if copy in self._takeovers and self._takeovers[copy][-1] != ids[0]:  # its episode was restarted
                self._copy_takeover(replay, self._takeovers.pop(copy))
            self._takeovers.setdefault(copy, ids[:1]).extend(ids[1:])
        for copy, ids in list(self._takeovers.items()):
            has_ended = step.ended is not None and step.ended[copy]
            if copy not in taken or has_ended or len(ids) >= LONGEST_TAKEOVER:
                self._copy_takeover(replay, self._takeovers.pop(copy))

    def metrics(self) -> dict[str, float]:
        return {} if self._added is None else {"train/relabelled_rows": self._added.storage.written}

    def save(self, folder: Path) -> dict[str, Any]:
        saved: dict[str, Any] = {"takeovers": [[copy, *ids] for copy, ids in self._takeovers.items()]}
        if self._options.grows:  # another rank may have rows, and each must find its own
            saved["relabelled"] = EMPTY if self._added is None else self._added.save(folder)
        return saved

    def load(self, files: ReplayFiles, rank: int, ranks: int) -> None:
        if not self._options.grows:
            return
        added = files.relabelled()
        if added.shards and saved_ids(added, rank, ranks):
            self._ring().load(added, rank, ranks)
        if len(files.shards) == ranks:
            self._takeovers = {copy: ids for copy, *ids in files.shards[rank].get("takeovers", ())}

    def _ring(self) -> Shard:
        """Where the run's own steps go. It is made when it is first needed."""
        if self._added is None:
            capacity = min(self.relabel_capacity, 2 * self._most_rows)
            storage = Storage(self.spaces, capacity, self._frame_stack, needs=self._needs)
            if self._options.takes_interventions and self._frame_stack > 1:
                storage.add_opens()
            self._added = self._add_shard(storage)
            if self._encoders:
                self._added_features = StoredFeatures(storage, self._encoders, self._device, grows=True)
        return self._added

    def _add_shard(self, storage: Storage) -> Shard:
        self._shards.append(Shard(storage, UniformSampler().bind(storage)))
        self._windows.append(make_windows(storage, self._needs, self._goal_task))
        return self._shards[-1]

    def _copy_takeover(self, replay: Storage, ids: list[int]) -> None:
        """The rows before it come along for its first stack of frames, but are not learned from."""
        if ids[0] >= replay.oldest:
            earlier = _ids_before(replay, ids[0], steps=self._frame_stack - 1)[:-1]
            self._copy(replay, [*earlier, *ids], lead=len(earlier))

    def _copy(self, replay: Storage, ids: list[int], lead: int = 0) -> None:
        """Add consecutive rows of the replay as an episode, in which no window starts at the first `lead`."""
        if not lead + 1 < len(ids) <= self.relabel_capacity // 2:
            return
        ring = self._ring().storage
        if replay.extras and not ring.extras:
            ring.add_extras(replay.extras)
        slots = np.array(ids) % replay.capacity
        rows = {name: column[slots] for name, column in replay.columns.items()}
        ages = np.arange(len(ids)) - lead
        ring.append({**rows, "back": np.arange(len(ids)) > 0, "opens": ring.opens(ages) & (ages >= 0)})
        if self._replay_features is not None:
            self._replay_features.catch_up()
            self._added_features.copy_newest(replay, slots)

    def _sizes(self) -> list[int]:
        """The rows of each shard that can be drawn."""
        storages = [shard.storage for shard in self._shards]
        return [one.written - one.oldest_usable if one.arrays is HOST else one.offered for one in storages]

    def _draw(self, count: int, rng: np.random.Generator) -> list[Batch]:
        """So many rows in all, as one batch from each storage that gives any."""
        counts = [count] * len(self._shards)
        if count and len(self._shards) > 1:
            sizes = self._sizes()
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


def _ids_before(storage: Storage, last_id: int, steps: float = math.inf) -> list[int]:
    """The ids of an episode's rows up to one, in order: from its start, the oldest held, or so many steps back."""
    ids = [last_id]
    while len(ids) <= steps:
        back = int(storage.columns["back"][ids[-1] % storage.capacity])
        if not back or ids[-1] - back < storage.oldest:
            break
        ids.append(ids[-1] - back)
    return ids[::-1]


def _bounds(storage: Storage) -> tuple[list[float], list[float]]:
    """The range of the stored actions, with a margin."""
    layout = storage.spaces.actions
    if layout.discrete:
        raise ConfigError(f"demonstrations.narrow_actions needs Box actions, not {layout.space}.")
    actions = storage.columns["action"][: storage.written][storage.columns["back"][: storage.written] > 0]
    lowest = actions.min(0)
    highest = actions.max(0)
    low = np.maximum(lowest - BOUNDS_MARGIN * abs(lowest), layout.low)
    high = np.minimum(highest + BOUNDS_MARGIN * abs(highest), layout.high)
    if (low > high).any():
        raise ConfigError("In some dimension all demonstrated actions lie outside action_range. Widen it.")
    return low.tolist(), high.tolist()
