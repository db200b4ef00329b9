"""One preallocated ring of rows for all the environments of a rank, on the host or on a device."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lit_rl.backend.arrays import HOST, Array, Arrays, moved
from lit_rl.backend.transfers import download
from lit_rl.errors import CheckpointError
from lit_rl.spaces import Spaces
from lit_rl.types.needs import SequenceNeeds

Columns = dict[str, np.ndarray]
OBS, STATE = "obs/", "state/"
MAX_NARROW_BACK = 2**16 - 1
CHUNK_BYTES = 32 * 2**20  # of rows, in one file or in one copy to a device


class Storage:
    """Keeps each observation once.

    Each row holds an observation and its mask, with the action, reward and termination flag that led
    there, and how far `back` its predecessor lies (0 at the start of an episode). So an episode of T steps
    has T + 1 rows, and a row never changes once written. Rows have ids that count up for ever; the slot of a
    row is its id modulo the capacity.

    In a team, a player who is absent has rows too, each an episode without a step. A large team's state is cut
    into one share for each player's row.

    For sequences a row also says whether one `opens` there, and holds the state with which the policy met it.

    On a device, only the device knows how many episodes have begun. So `written`, and the ids that follow from it,
    are tensors there, and a row that is not to be kept is written to a spare slot past the end.
    """

    def __init__(
        self,
        spaces: Spaces,
        capacity: int,
        frame_stack: int = 1,
        num_envs: int = 1,
        sequences: SequenceNeeds | None = None,
        arrays: Arrays = HOST,
    ) -> None:
        self.spaces, self.frame_stack, self.sequences, self.arrays = spaces, frame_stack, sequences, arrays
        self.capacity = capacity = capacity - capacity % spaces.team_size  # so that a team's rows stay side by side
        self._reach = 2 * num_envs * spaces.team_size  # the farthest that a row's predecessor can lie back
        self._layout = column_layout(spaces, frame_stack, sequences)
        self.columns: dict[str, Array] = {}
        self._with_spare: dict[str, Array] = {}
        for name, (shape, dtype) in self._layout.items():
            self._allocate(name, shape, dtype)
        self._make_room_for_reach()
        self.leaves = {name: self.columns[OBS + name] for name in spaces.leaves}
        self._successor_with_spare = arrays.zeros(capacity + 1, np.int32)
        self.successor = self._successor_with_spare[:capacity]  # a row without one points to itself
        self.offered = 0  # rows that `append` was given, which the host knows; at least as many as it kept
        self.has_rewards = True  # those of a data set without any are made up
        self.start_at(0)

    @property
    def oldest(self) -> int:
        """The id of the oldest row that is held."""
        return self.arrays.larger_count(self.written - self.capacity, self.first)

    @property
    def oldest_usable(self) -> int:
        """The id from which on no frame of a row's stack can have been overwritten."""
        oldest = self.oldest
        return oldest if self.frame_stack == 1 else oldest + self.stack_reach * (oldest > 0)

    @property
    def stack_reach(self) -> int:
        """The farthest that the oldest frame of a row's stack can lie back."""
        return (self.frame_stack - 1) * self._reach

    @property
    def rows_per_chunk(self) -> int:
        team = self.spaces.team_size
        return max(CHUNK_BYTES // (row_bytes(self.spaces, self.frame_stack, self.sequences) * team), 1) * team

    def start_at(self, first: int) -> None:
        """Give an empty storage's first row this id."""
        self.first, self.written = first, self.arrays.count(first)

    def ids_of(self, slots: Array) -> Array:
        oldest = self.oldest
        return oldest + (slots - oldest) % self.capacity

    def opens(self, ages: Array) -> Array:
        """Whether sequences start at these steps of an episode."""
        assert self.sequences is not None
        return ages % self.sequences.stride == 0 if self.sequences.length else ages == 0

    def can_start(self, slots: Array) -> Array:
        """Whether a window may start at each of `slots`."""
        continues = self.successor.take(slots) != slots
        return continues if self.sequences is None else continues & self.columns["opens"].take(slots)

    def append(self, rows: Mapping[str, Any], keep: Array | None = None) -> None:
        """Add rows, with an array or one number for every column. Their predecessors must stay in the ring.

        Args:
            rows: `back` is always an array. It counts the rows that are kept.
            keep: Which of the rows to keep. By default all.
        """
        xp, capacity = self.arrays, self.capacity
        if keep is not None and xp is HOST:
            kept = np.flatnonzero(keep)
            rows, keep = {name: row.take(kept, 0) if np.ndim(row) else row for name, row in rows.items()}, None
        back = np.asarray(rows["back"]) if xp is HOST else rows["back"]
        count = len(back)
        if xp is HOST and (start := self.written % capacity) + count <= capacity:
            slots = np.arange(start, start + count)
            for name, column in self.columns.items():
                column[start : start + count] = rows[name]
            self.successor[start : start + count] = slots
        else:
            slots = (self.written + (xp.arange(count) if keep is None else keep.cumsum(0) - 1)) % capacity
            if keep is not None:
                slots, back = xp.where(keep, slots, capacity), back * keep
            for name, column in self._with_spare.items():
                xp.put(column, slots, rows[name])
            xp.put(self._successor_with_spare, slots, slots)
        xp.put(self._successor_with_spare, xp.where(back > 0, (slots - back) % capacity, capacity), slots)
        self.written, self.offered = self.written + (count if keep is None else keep.sum()), self.offered + count

    def restore(self, rows: Columns, first_linked: int) -> None:
        """Add saved rows. A row whose predecessor would lie before the id `first_linked` starts an episode."""
        self._reach = max(self._reach, int(rows["back"].max()))
        self._make_room_for_reach()
        room = self.capacity - self._reach
        if room <= self._reach * self.frame_stack:
            raise CheckpointError(f"capacity={self.capacity} a rank is too small for the saved replay. Raise it.")
        for start in range(0, len(rows["back"]), room):
            part = {name: column[start : start + room] for name, column in rows.items()}
            previous = int(self.written) + np.arange(len(part["back"])) - part["back"]
            self._append_from_host({**part, "back": np.where(previous >= first_linked, part["back"], 0)})

    def moved_to(self, arrays: Arrays) -> "Storage":
        """The rows of a storage that has never been overwritten, such as a data set's."""
        if arrays is self.arrays:
            return self
        twin = Storage(self.spaces, self.capacity, self.frame_stack, 1, self.sequences, arrays)
        for _, _, slots in self.spans(0, self.rows_per_chunk):
            twin._append_from_host(self.saved_rows(slots))
        return twin

    def saved_rows(self, slots: slice) -> Columns:
        """On the host, and in the dtypes that files have."""
        rows = download({name: column[slots] for name, column in self.columns.items()})
        return {name: row.astype(self._layout[name][1], copy=False) for name, row in rows.items()}

    def spans(self, start: int, max_rows: int) -> Iterator[tuple[int, int, slice]]:
        """Cut the held rows from the id `start` on into runs of adjacent slots: first id, end id, slots."""
        start, end = max(start, int(self.oldest)), int(self.written)
        while start < end:
            slot = start % self.capacity
            count = min(max_rows, end - start, self.capacity - slot)
            yield start, start + count, slice(slot, slot + count)
            start += count

    def frames(self, slots: Array) -> Array:
        """The slots `[B, frame_stack]` of each row's stack, oldest first. An episode's first frame repeats."""
        stack = self.arrays.zeros((len(slots), self.frame_stack), np.int64)
        stack[:, -1] = slots
        for age in range(2, self.frame_stack + 1):
            stack[:, -age] = slots = (slots - self.columns["back"].take(slots)) % self.capacity
        return stack

    def _append_from_host(self, rows: Columns) -> None:
        self.append(moved(rows, self.arrays))

    def _allocate(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._layout[name] = shape, dtype
        self._with_spare[name] = self.arrays.zeros((self.capacity + 1, *shape), dtype)
        self.columns[name] = self._with_spare[name][: self.capacity]

    def _make_room_for_reach(self) -> None:
        if self._reach > MAX_NARROW_BACK and self._layout["back"][1] == np.uint16:
            narrow = self.columns["back"]
            self._allocate("back", (), np.dtype(np.int32))
            self.columns["back"][:] = narrow


def column_layout(
    spaces: Spaces, frame_stack: int, sequences: SequenceNeeds | None
) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
    """The shape and dtype of one row of each column."""
    actions = spaces.actions
    layout = {
        OBS + name: (leaf.shape[1:] if frame_stack > 1 else spaces.shape_in_row(name), leaf.dtype)
        for name, leaf in spaces.leaves.items()
    }
    layout["action"] = (
        (actions.dims,),
        np.min_scalar_type(actions.counts.max()) if actions.discrete else actions.dtype,
    )
    layout.update(reward=((), np.dtype(np.float32)), terminated=((), np.dtype(bool)), back=((), np.dtype(np.uint16)))
    if spaces.masked:
        layout["mask"] = (actions.mask_size,), np.dtype(bool)
    if sequences is not None:
        layout["opens"] = (), np.dtype(bool)
        layout.update({STATE + name: (shape, np.dtype(np.float16)) for name, shape in sequences.stored_state.items()})
    return layout


def row_bytes(spaces: Spaces, frame_stack: int, sequences: SequenceNeeds | None = None) -> int:
    columns = column_layout(spaces, frame_stack, sequences).values()
    return sum(int(np.prod(shape)) * dtype.itemsize for shape, dtype in columns) + np.dtype(np.int32).itemsize
