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
from lit_rl.data.datasets.reading import Reading, Wanted
from lit_rl.data.datasets.report import Tally
from lit_rl.data.datasets.rows import Rows, rows_of
from lit_rl.data.datasets.sources import open_source
from lit_rl.data.datasets.tables import Recorded
from lit_rl.data.replay.ram_check import check_memory
from lit_rl.data.replay.samplers import TREE_BYTES_PER_ROW
from lit_rl.data.replay.storage import Storage, row_bytes
from lit_rl.errors import ConfigError, DatasetError
from lit_rl.spaces import Spaces
from lit_rl.types.needs import SequenceNeeds


class Dataset(NamedTuple):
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
        """With a sampler's weights."""
        storage = self.storage
        return storage.capacity * (
            row_bytes(storage.spaces, storage.frame_stack, storage.sequences) + TREE_BYTES_PER_ROW
        )


def load_dataset(
    source: Any,
    spaces: Spaces | None = None,
    frame_stack: int = 1,
    sequences: SequenceNeeds | None = None,
    share: tuple[int, int] = (0, 1),
    observation_keys: Sequence[str] | None = None,
    reading: Reading = Reading(),
) -> Dataset:
    """Check every episode, and keep those whose number is `share[0]` modulo `share[1]`.

    Without `spaces`, they are the data set's own, or are inferred from its arrays, with the `observation_keys`.
    """
    without_marks = dataclasses.replace(reading, follows_marks=False)
    read_again = functools.partial(
        load_dataset, source, spaces, frame_stack, sequences, share, observation_keys, without_marks
    )
    if spaces is not None and spaces.players:
        raise ConfigError("Data sets hold one player's steps, so they cannot train a team.")
    if spaces is None:
        used = None if observation_keys is None else [tuple(key.split(".")) for key in observation_keys]
        with open_source(source, Wanted(reading, used)) as opened:
            spaces = infer_spaces(opened, observation_keys)
    sequences = sequences and dataclasses.replace(sequences, stored_state={})
    shapes = [leaf.shape[skip:] for leaf in spaces.observations.leaves.values() for skip in range(min(frame_stack, 2))]
    with open_source(source, Wanted(reading, spaces.observations.paths, shapes)) as opened:
        blocks, most_rows = _blocks_and_room(opened)
        check_memory(
            row_bytes(spaces, frame_stack, sequences),
            reserved=most_rows,
            filled=most_rows // share[1],
            advice="Keep a data set below {rows} rows, or read fewer of its entries with observation_keys.",
        )
        storage = Storage(spaces, max(most_rows, 1), frame_stack, 1, sequences)
        checksums, tally = {name: 0 for name in storage.columns if name != "opens"}, Tally()
        for block in blocks:
            rows = rows_of(block, storage, clip_actions=reading.clip_actions, keep_last_steps=opened.of_a_robot)
            mine = (tally.usable + np.arange(len(rows.sizes))) % share[1] == share[0]
            _store(rows, mine.repeat(rows.sizes), storage, checksums)
            tally.add(block, rows)
    if (usable := tally.usable) < share[1]:
        needed = "no step to learn from" if share[1] == 1 else f"{usable} episode(s), too few for {share[1]} ranks"
        raise DatasetError(f"The data set has {needed}.")
    storage.has_rewards = tally.without_rewards < tally.episodes - tally.unmarked
    report = tally.report(opened, reading.clip_actions)
    return Dataset(storage, checksums, usable, tally.mean_return, report, read_again)


@rank_zero_only
def announce(dataset: Dataset, role: str) -> None:
    print(f"{role}: {dataset.report}", file=sys.stderr)


def _fingerprint(checksums: dict[str, int]) -> int:
    return zlib.crc32(repr(checksums).encode())


def _blocks_and_room(source: Recorded) -> tuple[Iterable[Block], int]:
    """With next observations any step may end an episode. For cameras, room for that costs more than counting."""
    blocks = blocks_of(source)
    first = list(itertools.islice(blocks, 1))
    if first and "next_observations" in first[0].fields and has_cameras(first[0]):
        counted = [*first, *blocks]
        return counted, sum(int((block.lengths + 1).sum()) for block in counted)
    return itertools.chain(iter(first), blocks), source.most_rows


def _store(rows: Rows, mine: np.ndarray, storage: Storage, checksums: dict[str, int]) -> None:
    """All rows go into the checksums, and those that are `mine` into the storage."""

    def own(name: str, values: np.ndarray, first: int = 0) -> np.ndarray:
        if name in checksums:
            stored = np.ascontiguousarray(values, storage.columns[name].dtype)
            checksums[name] = zlib.crc32(stored.reshape(-1).data, checksums[name])
        kept = mine[first : first + len(values)]
        return values if kept.all() else values[kept]

    start = storage.written
    if start + mine.sum() > storage.capacity:
        raise DatasetError("The data set holds more steps than its metadata says.")
    columns = {name: own(name, column) for name, column in rows.columns.items()}
    if mine.any():
        storage.append(columns | dict.fromkeys(rows.observations, 0))
    for name, pieces in rows.observations.items():
        slot, first = start, 0
        for piece in pieces:
            kept = own(name, piece, first)
            storage.columns[name][slot : slot + len(kept)] = kept
            slot, first = slot + len(kept), first + len(piece)
