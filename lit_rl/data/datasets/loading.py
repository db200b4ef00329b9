"""Recorded episodes, checked and put into a storage."""

import contextlib
import dataclasses
import functools
import itertools
import math
import sys
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from lightning.pytorch.utilities import rank_zero_only

from lit_rl.data.datasets.blocks import CAMERA_SIZE, Block, blocks_of, has_cameras
from lit_rl.data.datasets.frame_cache import FrameCache
from lit_rl.data.datasets.mixture import (
    Member,
    check_ranks_can_draw,
    common_spaces,
    held_out_episodes,
    members_of,
    row_chances,
    task_names,
)
from lit_rl.data.datasets.pauses import find_idle_steps
from lit_rl.data.datasets.reading import ReadOptions, ReadRequest
from lit_rl.data.datasets.report import Tally, describe_idleness, describe_tasks
from lit_rl.data.datasets.rows import Rows, rows_of
from lit_rl.data.datasets.sources import open_source, path_of
from lit_rl.data.datasets.tables import OpenDataset
from lit_rl.data.replay.ram_check import check_memory, free_host_memory
from lit_rl.data.replay.samplers import TREE_BYTES_PER_ROW
from lit_rl.data.replay.storage import OBS, Layout, Storage, bytes_of, column_layout, row_bytes
from lit_rl.errors import ConfigError, DatasetError
from lit_rl.spaces import Spaces
from lit_rl.types.needs import Needs

MOST_FRAME_BYTES = 2**30  # more go to a cache on disk, which also saves the next run their decoding


class Dataset(NamedTuple):
    """A data set in a storage, and what is known of it as a whole."""

    storage: Storage
    checksums: dict[str, int]  # of each column of all episodes, whichever share is held
    episodes: int
    mean_return: float
    has_made_up_rewards: bool  # in any episode
    report: str  # what was read, in words
    held_out: np.ndarray | None  # with a validation share: the slots here at which its windows start
    read_without_marks: Callable[[], "Dataset"]

    @property
    def fingerprint(self) -> int:
        return _fingerprint(self.checksums)

    def has_rows_of(self, saved: int) -> bool:
        """Whether a run that took this fingerprint learned from the same rows. In format 1, memory changed it."""
        return saved in (self.fingerprint, _fingerprint(self.checksums | {"opens": 0}))

    def had_fingerprint(self, saved: int) -> bool:
        """Whether it at least read the same files or arrays. In format 1, counters and failures were passed over."""
        try:
            return self.has_rows_of(saved) or self.read_without_marks().has_rows_of(saved)
        except DatasetError:
            return False

    @property
    def size_bytes(self) -> int:
        """The memory that it takes, with a sampler's weights."""
        return self.storage.capacity * (self.storage.row_bytes + TREE_BYTES_PER_ROW)


class _Opened(NamedTuple):
    """One data set that is ready to be read."""

    member: Member
    source: OpenDataset
    blocks: Iterable[Block]
    most_rows: int


def load_dataset(
    dataset: object,
    spaces: Spaces | None = None,
    frame_stack: int = 1,
    needs: Needs | None = None,
    share: tuple[int, int] = (0, 1),
    observation_keys: Sequence[str] | None = None,
    reading: ReadOptions = ReadOptions(),
) -> Dataset:
    """Check every episode of one data set or several, and keep those whose number is `share[0]` modulo `share[1]`.

    Without `spaces`, they are the data's own, or are inferred from its arrays, with the `observation_keys`.
    """
    without_marks = dataclasses.replace(reading, follows_marks=False)
    read_again = functools.partial(
        load_dataset, dataset, spaces, frame_stack, needs, share, observation_keys, without_marks
    )
    if spaces is not None and spaces.players:
        raise ConfigError("Data sets hold one player's steps, so they cannot train a team.")
    members = members_of(dataset, reading)
    spaces = spaces or common_spaces(members, observation_keys)
    spaces = dataclasses.replace(spaces, tasks=task_names(members, spaces))
    if needs is not None:  # a data set has no policy's memory to store
        needs = dataclasses.replace(needs, memory_shapes={})

    with contextlib.ExitStack() as stack:
        opened = [_open(member, spaces, frame_stack, stack) for member in members]
        filler = _Filler(opened, spaces, frame_stack, needs, share)
        tallies = filler.fill()
    storage = filler.storage
    checksums = filler.checksums
    reports = []
    for one, tally in zip(opened, tallies, strict=True):
        report = tally.report(one.source, reading.clip_actions)
        reports.append(f"{one.member.name}: {report}" if one.member.name else report)
    said = ["\n".join(reports), *describe_tasks(spaces.tasks), *filler.notes]

    idleness = find_idle_steps(storage, with_coasting=needs is not None and needs.imitates)
    said += describe_idleness(idleness, storage, drops=reading.pauses == "drop")
    if reading.pauses == "drop":
        storage.drop_rows(idleness.pauses)
        checksums["pauses"] = 1

    counts = [tally.usable for tally in tallies]
    is_held_out = held_out_episodes(counts, reading.validation_share)
    held_out = None
    if is_held_out.any() or reading.weights is not None:
        held_out = _divide(storage, counts, is_held_out, share, reading.weights)
    if is_held_out.any():
        said.append(f"Validation holds out {is_held_out.sum():,} of the episodes.")
        checksums["held out"] = zlib.crc32(is_held_out.data)

    storage.has_rewards = any(tally.without_rewards < tally.episodes - tally.unmarked for tally in tallies)
    return Dataset(
        storage=storage,
        checksums=checksums,
        episodes=sum(counts),
        mean_return=sum(tally.total_return for tally in tallies) / sum(tally.episodes for tally in tallies),
        has_made_up_rewards=any(tally.without_rewards for tally in tallies),
        report=" ".join(said),
        held_out=held_out if is_held_out.any() else None,
        read_without_marks=read_again,
    )


@rank_zero_only
def announce(dataset: Dataset, role: str) -> None:
    print(f"{role}: {dataset.report}", file=sys.stderr)


def _fingerprint(checksums: dict[str, int]) -> int:
    return zlib.crc32(repr(checksums).encode())


def _open(member: Member, spaces: Spaces, frame_stack: int, stack: contextlib.ExitStack) -> _Opened:
    """With next observations any step may end an episode. For cameras, room for that costs more than counting."""
    shapes = [leaf.shape for layout in (spaces.observations, spaces.seen) for leaf in layout.leaves.values()]
    if frame_stack > 1:  # the data may hold single frames
        shapes += [shape[1:] for shape in shapes]
    request = ReadRequest(member.options, spaces.observations.paths, shapes, spaces.tasks)
    with member.named_in_errors():
        source = stack.enter_context(open_source(member.source, request))
        blocks = blocks_of(source)
        first = list(itertools.islice(blocks, 1))
        if first and "next_observations" in first[0].fields and has_cameras(first[0]):
            counted = [*first, *blocks]
            return _Opened(member, source, counted, sum(int((block.lengths + 1).sum()) for block in counted))
    return _Opened(member, source, itertools.chain(iter(first), blocks), source.most_rows)


def _divide(
    storage: Storage,
    counts: Sequence[int],
    is_held_out: np.ndarray,
    share: tuple[int, int],
    weights: Sequence[float] | None,
) -> np.ndarray:
    """Give the rows their chances of being drawn. Returns the slots at which the held-out windows start."""
    rank, ranks = share
    starts_episode = storage.columns["back"][: storage.written] == 0
    episodes = rank + ranks * (starts_episode.cumsum() - 1)  # of each row, among those of all ranks
    sets = np.repeat(np.arange(len(counts)), counts)
    check_ranks_can_draw(sets, is_held_out, ranks, has_weights=weights is not None)
    held_out = np.flatnonzero(is_held_out[episodes])
    held_out = held_out[storage.can_start(held_out)]
    storage.chances = row_chances(storage, ~is_held_out[episodes], sets[episodes], weights)
    return held_out


class _Filler:
    """Reads open data sets into a new storage, whose cameras may lie in a cache on disk."""

    def __init__(
        self, opened: list[_Opened], spaces: Spaces, frame_stack: int, needs: Needs | None, share: tuple[int, int]
    ) -> None:
        self._opened = opened
        self._rank, self._ranks = share
        most_rows = max(sum(one.most_rows for one in opened), 1)
        layout = column_layout(spaces, frame_stack, needs)
        cameras = {name: row for name, row in layout.items() if _is_camera(name, row[0])}
        self._cache = _cache_for([one.member for one in opened], spaces, cameras, most_rows)
        self._on_disk = {} if self._cache is None else cameras
        check_memory(
            row_bytes(spaces, frame_stack, needs) - bytes_of(self._on_disk),
            reserved=most_rows,
            filled=most_rows // self._ranks,
            advice="Keep a data set below {rows} rows, or read less of it with observation_keys or image_size.",
        )
        self.storage = Storage(spaces, most_rows, frame_stack, needs=needs, elsewhere=self._on_disk)
        self.checksums = {name: 0 for name in layout if name != "opens"}
        self.notes = [] if self._cache is None else [f"The frames are cached in {self._cache.folder}."]
        self._is_held: list[np.ndarray] = []  # by this rank, for each row of each block
        self._episodes = 0

    def fill(self) -> list[Tally]:
        """Read all, and say what each data set had."""
        if self._cache is None:
            return self._read_all()
        with self._cache.opened():
            tallies = self._read_all()
        self.checksums.update(self._cache.checksums)
        for name, column in self._cache.columns(np.flatnonzero(np.concatenate(self._is_held))).items():
            self.storage.attach(name, column)
        return tallies

    def _read_all(self) -> list[Tally]:
        tallies = []
        for member, source, blocks, _ in self._opened:
            tally = Tally()
            with member.named_in_errors():
                for block in blocks:
                    clips = member.options.clip_actions
                    rows = rows_of(block, self.storage, clip_actions=clips, keep_last_steps=source.of_a_robot)
                    self._store(rows)
                    tally.add(block, rows)
                if not tally.usable:
                    raise DatasetError("The data set has no step to learn from.")
            tallies.append(tally)
        if self._episodes < self._ranks:
            raise DatasetError(f"The data set has {self._episodes} episode(s), too few for {self._ranks} ranks.")
        return tallies

    def _store(self, rows: Rows) -> None:
        """Add all rows to the checksums and to any cache, and to the storage those that this rank holds."""
        storage = self.storage
        numbers = self._episodes + np.arange(len(rows.sizes))
        is_held = np.repeat(numbers % self._ranks == self._rank, rows.sizes)
        self._episodes += len(rows.sizes)
        self._is_held.append(is_held)
        start = storage.written
        if start + is_held.sum() > storage.capacity:
            raise DatasetError("The data set holds more steps than its metadata says.")
        columns = {name: self._checksum_and_select(name, column, is_held) for name, column in rows.columns.items()}
        if is_held.any():
            storage.append(columns)
        for name, pieces in rows.observations.items():
            if name not in self._on_disk:
                self._store_pieces(name, pieces, is_held, start)
            elif self._cache is not None and self._cache.is_filling:
                for piece in pieces:
                    self._cache.write(name, piece)

    def _store_pieces(self, name: str, pieces: Iterable[np.ndarray], is_held: np.ndarray, slot: int) -> None:
        first = 0
        for piece in pieces:
            kept = self._checksum_and_select(name, piece, is_held[first : first + len(piece)])
            self.storage.columns[name][slot : slot + len(kept)] = kept
            slot += len(kept)
            first += len(piece)

    def _checksum_and_select(self, name: str, values: np.ndarray, is_held: np.ndarray) -> np.ndarray:
        if name in self.checksums:
            stored = np.ascontiguousarray(values, self.storage.columns[name].dtype)
            self.checksums[name] = zlib.crc32(stored.reshape(-1).data, self.checksums[name])
        if is_held.all():  # saves a copy
            return values
        return values[is_held]


def _is_camera(name: str, shape: tuple[int, ...]) -> bool:
    return name.startswith(OBS) and math.prod(shape) >= CAMERA_SIZE


def _cache_for(members: Sequence[Member], spaces: Spaces, cameras: Layout, rows: int) -> FrameCache | None:
    """The cache that the frames are to lie in, if any."""
    options = members[0].options
    size = rows * bytes_of(cameras)
    fits = size <= free_host_memory() / 2
    if options.cache is False or not cameras or (options.cache is None and fits and size <= MOST_FRAME_BYTES):
        return None
    paths = [path for path in (path_of(member.source) for member in members) if path is not None and path.exists()]
    if len(paths) < len(members):
        if options.cache:
            raise ConfigError("cache needs data sets that are given by their paths, as it must tell when they change.")
        return None
    ends = None if options.ends == "guess" else options.ends  # where both can read a data set, they agree
    reading = [(own.keys, own.split, ends, own.episodes, own.follows_marks) for _, own, _ in members]
    seen = (spaces.observations.paths, spaces.resizes, spaces.masked)
    cache = FrameCache(options.cache_dir, paths, (reading, seen), cameras, rows)
    try:
        cache.check_room()
    except DatasetError:
        if options.cache or not fits:
            raise
        return None
    return cache
