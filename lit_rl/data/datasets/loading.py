"""Recorded episodes, checked and put into a storage."""

import dataclasses
import functools
import itertools
import sys
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from lightning.pytorch.utilities import rank_zero_only

from lit_rl.data.datasets.blocks import Block, blocks_of, has_cameras
from lit_rl.data.datasets.inferred_spaces import infer_spaces
from lit_rl.data.datasets.reading import ReadOptions, ReadRequest
from lit_rl.data.datasets.report import Tally
from lit_rl.data.datasets.rows import Rows, rows_of
from lit_rl.data.datasets.sources import open_source
from lit_rl.data.datasets.tables import OpenDataset
from lit_rl.data.replay.ram_check import check_memory
from lit_rl.data.replay.samplers import TREE_BYTES_PER_ROW
from lit_rl.data.replay.storage import Storage, row_bytes
from lit_rl.errors import ConfigError, DatasetError
from lit_rl.spaces import Spaces
from lit_rl.types.needs import Needs


class Dataset(NamedTuple):
    """A data set in a storage, and what is known of it as a whole."""

    storage: Storage
    checksums: dict[str, int]  # of each column of all episodes, whichever share is held
    episodes: int
    mean_return: float
    report: str  # what was read, in words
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


def load_dataset(
    source: Any,
    spaces: Spaces | None = None,
    frame_stack: int = 1,
    needs: Needs | None = None,
    share: tuple[int, int] = (0, 1),
    observation_keys: Sequence[str] | None = None,
    reading: ReadOptions = ReadOptions(),
) -> Dataset:
    """Check every episode, and keep those whose number is `share[0]` modulo `share[1]`.

    Without `spaces`, they are the data set's own, or are inferred from its arrays, with the `observation_keys`.
    """
    without_marks = dataclasses.replace(reading, follows_marks=False)
    read_again = functools.partial(
        load_dataset, source, spaces, frame_stack, needs, share, observation_keys, without_marks
    )
    if spaces is not None and spaces.players:
        raise ConfigError("Data sets hold one player's steps, so they cannot train a team.")
    if spaces is None:
        spaces = _spaces_of(source, reading, observation_keys)
    if needs is not None:  # a data set has no policy's memory to store
        needs = dataclasses.replace(needs, memory_shapes={})
    shapes = [leaf.shape for leaf in spaces.observations.leaves.values()]
    if frame_stack > 1:  # the data may hold single frames
        shapes += [shape[1:] for shape in shapes]
    rank, ranks = share
    with open_source(source, ReadRequest(reading, spaces.observations.paths, shapes)) as opened:
        blocks, most_rows = _blocks_and_room(opened)
        check_memory(
            row_bytes(spaces, frame_stack, needs),
            reserved=most_rows,
            filled=most_rows // ranks,
            advice="Keep a data set below {rows} rows, or read fewer of its entries with observation_keys.",
        )
        storage = Storage(spaces, max(most_rows, 1), frame_stack, needs=needs)
        checksums = {name: 0 for name in storage.columns if name != "opens"}
        tally = Tally()
        for block in blocks:
            rows = rows_of(block, storage, clip_actions=reading.clip_actions, keep_last_steps=opened.of_a_robot)
            numbers = tally.usable + np.arange(len(rows.sizes))
            _store(rows, np.repeat(numbers % ranks == rank, rows.sizes), storage, checksums)
            tally.add(block, rows)
    if tally.usable < ranks and ranks > 1:
        raise DatasetError(f"The data set has {tally.usable} episode(s), too few for {ranks} ranks.")
    if not tally.usable:
        raise DatasetError("The data set has no step to learn from.")
    storage.has_rewards = tally.without_rewards < tally.episodes - tally.unmarked
    return Dataset(
        storage=storage,
        checksums=checksums,
        episodes=tally.usable,
        mean_return=tally.mean_return,
        report=tally.report(opened, reading.clip_actions),
        read_without_marks=read_again,
    )


@rank_zero_only
def announce(dataset: Dataset, role: str) -> None:
    print(f"{role}: {dataset.report}", file=sys.stderr)


def _spaces_of(source: Any, options: ReadOptions, observation_keys: Sequence[str] | None) -> Spaces:
    paths = None
    if observation_keys is not None:
        paths = [tuple(key.split(".")) for key in observation_keys]
    with open_source(source, ReadRequest(options, paths)) as opened:
        return infer_spaces(opened, observation_keys)


def _fingerprint(checksums: dict[str, int]) -> int:
    return zlib.crc32(repr(checksums).encode())


def _blocks_and_room(source: OpenDataset) -> tuple[Iterable[Block], int]:
    """The blocks, and the rows to reserve for them.

    With next observations any step may end an episode. For cameras, room for that costs more than counting.
    """
    blocks = blocks_of(source)
    first = list(itertools.islice(blocks, 1))
    if first and "next_observations" in first[0].fields and has_cameras(first[0]):
        counted = [*first, *blocks]
        return counted, sum(int((block.lengths + 1).sum()) for block in counted)
    return itertools.chain(iter(first), blocks), source.most_rows


def _store(rows: Rows, is_held: np.ndarray, storage: Storage, checksums: dict[str, int]) -> None:
    """Add all rows to the checksums, and to the storage those that this rank holds."""

    def checksum_and_select(name: str, values: np.ndarray, first: int = 0) -> np.ndarray:
        if name in checksums:
            stored = np.ascontiguousarray(values, storage.columns[name].dtype)
            checksums[name] = zlib.crc32(stored.reshape(-1).data, checksums[name])
        kept = is_held[first : first + len(values)]
        if kept.all():  # saves a copy
            return values
        return values[kept]

    start = storage.written
    if start + is_held.sum() > storage.capacity:
        raise DatasetError("The data set holds more steps than its metadata says.")
    columns = {name: checksum_and_select(name, column) for name, column in rows.columns.items()}
    if is_held.any():
        storage.append(columns | dict.fromkeys(rows.observations, 0))
    for name, pieces in rows.observations.items():
        slot = start
        first = 0
        for piece in pieces:
            kept = checksum_and_select(name, piece, first)
            storage.columns[name][slot : slot + len(kept)] = kept
            slot += len(kept)
            first += len(piece)
