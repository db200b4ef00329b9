"""One preallocated ring of rows for all the environments of a rank, on the host or on a device."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, cast

import numpy as np

from lit_rl.backend.arrays import HOST, Array, Arrays, moved
from lit_rl.backend.transfers import download
from lit_rl.data.replay.disk_column import DiskColumn
from lit_rl.errors import CheckpointError
from lit_rl.spaces import Spaces
from lit_rl.types.needs import Needs

Columns = dict[str, np.ndarray]
Layout = dict[str, tuple[tuple[int, ...], np.dtype]]
"""For each name, the shape and dtype of one row."""

# The prefixes of the columns for an observation's leaves, the policy's memory, and what the policy emits.
OBS = "obs/"
STATE = "state/"
EXTRAS = "extras/"
CHANGES_SIDE = "changes_side"  # in a live game: whether the row is the view of the last mover's opponent
MAX_NARROW_BACK = 2**16 - 1
SUCCESSOR_BYTES = 4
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

    What a policy emits lies beside its action. Those columns are added once it is known, with one that says where
    anything was `emitted`.

    On a device, only the device knows how many episodes have begun. So `written`, and the ids that follow from it,
    are tensors there, and a row that is not to be kept is written to a spare slot past the end.

    Attributes:
        leaves: What batches take for each leaf of the observation: its column, or features that stand for that.
        chances: In a data set, how likely each slot is to start a window, from 0 to 1. None means all alike.
    """

    def __init__(
        self,
        spaces: Spaces,
        capacity: int,
        frame_stack: int = 1,
        num_envs: int = 1,
        needs: Needs | None = None,
        arrays: Arrays = HOST,
        elsewhere: Collection[str] = (),
    ) -> None:
        """The columns that are `elsewhere` get no room, and are to be attached once all rows are there."""
        self.spaces = spaces
        self.frame_stack = frame_stack
        self.needs = needs or Needs()
        self.arrays = arrays
        self.capacity = capacity - capacity % spaces.team_size  # so that a team's rows stay side by side
        self.extras: Layout = {}
        self.columns: dict[str, Array] = {}
        self._with_spare: dict[str, Array] = {}
        self._layout: Layout = {}
        for name, (shape, dtype) in column_layout(spaces, frame_stack, needs).items():
            if name not in elsewhere:
                self._allocate(name, shape, dtype)
        self.reach = 2 * num_envs * spaces.team_size  # the farthest that a row's predecessor can lie back
        self._make_room_for_reach()
        self.leaves = {name: self.columns[OBS + name] for name in spaces.leaves if OBS + name in self.columns}
        self.chances: Array | None = None
        self._successor_with_spare = arrays.zeros(self.capacity + 1, np.int32)
        self.successor = self._successor_with_spare[: self.capacity]  # a row without one points to itself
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
        return (self.frame_stack - 1) * self.reach

    @property
    def rows_per_chunk(self) -> int:
        team = self.spaces.team_size
        return max(CHUNK_BYTES // (self.row_bytes * team), 1) * team

    def add_extras(self, extras: Layout) -> None:
        """Add columns for what the policy emits. The rows so far get zeros, and count as not emitted."""
        self.extras = extras
        self._allocate("emitted", (), np.dtype(bool))
        for name, (shape, dtype) in extras.items():
            self._allocate(EXTRAS + name, shape, dtype)

    def add_sides(self) -> None:
        """Add the column that a game needs in which both sides' moves are one chain of rows."""
        self._allocate(CHANGES_SIDE, (), np.dtype(bool))

    def add_opens(self) -> None:
        """Let windows start only at the rows that say `opens`, as sequences do."""
        if "opens" not in self.columns:
            self._allocate("opens", (), np.dtype(bool))

    def attach(self, name: str, column: DiskColumn) -> None:
        """Take a column of observations from a file. No row may be added after this."""
        self._layout[name] = column.shape[1:], column.dtype
        self.columns[name] = self.leaves[name.removeprefix(OBS)] = cast(Array, column)
        self.row_bytes = bytes_of(self._layout) + SUCCESSOR_BYTES

    def drop_rows(self, dropped: np.ndarray) -> None:
        """Close up the rows of a data set on the host. Each that is `dropped` must lie within an episode."""
        kept = np.flatnonzero(~dropped)
        if len(kept) == len(dropped):
            return
        for column in self.columns.values():
            if isinstance(column, DiskColumn):
                column.rows = column.rows[kept]
                continue
            for start in range(0, len(kept), self.rows_per_chunk):
                rows = kept[start : start + self.rows_per_chunk]
                column[start : start + len(rows)] = column[rows]
        goes_on = np.append(self.columns["back"][1 : len(kept)] > 0, False)
        self.successor[: len(kept)] = np.arange(len(kept)) + goes_on
        self.written = self.offered = len(kept)

    def start_at(self, first: int) -> None:
        """Give an empty storage's first row this id."""
        self.first = first
        self.written = self.arrays.count(first)

    def ids_of(self, slots: Array) -> Array:
        oldest = self.oldest
        return oldest + (slots - oldest) % self.capacity

    def opens(self, ages: Array) -> Array:
        """Whether sequences start at these steps of an episode."""
        if self.needs.yields_episodes:
            return ages == 0
        return ages % self.needs.stride == 0

    def can_start(self, slots: Array) -> Array:
        """Whether a window may start at each of `slots`."""
        continues = self.successor.take(slots) != slots
        return continues & self.columns["opens"].take(slots) if "opens" in self.columns else continues

    def append(self, rows: Mapping[str, Any], keep: Array | None = None) -> None:
        """Add rows. Their predecessors must stay in the ring.

        Args:
            rows: An array or one number for each column; any other column gets zeros. `back` is always an array, and
                counts the rows that are kept.
            keep: Which of the rows to keep. By default all.
        """
        xp = self.arrays
        capacity = self.capacity
        if keep is not None and xp is HOST:
            kept = np.flatnonzero(keep)
            rows = {name: row.take(kept, 0) if np.ndim(row) else row for name, row in rows.items()}
            keep = None
        back = np.asarray(rows["back"]) if xp is HOST else rows["back"]
        count = len(back)
        if xp is HOST and self.written % capacity + count <= capacity:
            start = self.written % capacity
            slots = np.arange(start, start + count)
            for name, column in self.columns.items():
                column[start : start + count] = rows.get(name, 0)
            self.successor[start : start + count] = slots
        else:
            if keep is None:
                slots = (self.written + xp.arange(count)) % capacity
            else:
                slots = xp.where(keep, (self.written + keep.cumsum(0) - 1) % capacity, capacity)
                back = back * keep
            for name, column in self._with_spare.items():
                xp.put(column, slots, rows.get(name, 0))
            xp.put(self._successor_with_spare, slots, slots)
        predecessors = xp.where(back > 0, (slots - back) % capacity, capacity)
        xp.put(self._successor_with_spare, predecessors, slots)
        self.written = xp.updated(self.written, self.written + (count if keep is None else keep.sum()))
        self.offered += count

    def restore(self, rows: Columns, first_linked: int) -> None:
        """Add saved rows. A row whose predecessor would lie before the id `first_linked` starts an episode."""
        self.reach = max(self.reach, int(rows["back"].max()))
        self._make_room_for_reach()
        room = self.capacity - self.reach
        if room <= self.reach * self.frame_stack:
            raise CheckpointError(f"capacity={self.capacity} a rank is too small for the saved replay. Raise it.")
        for start in range(0, len(rows["back"]), room):
            part = {name: column[start : start + room] for name, column in rows.items()}
            previous = int(self.written) + np.arange(len(part["back"])) - part["back"]
            self._append_from_host({**part, "back": np.where(previous >= first_linked, part["back"], 0)})

    def moved_to(self, arrays: Arrays) -> "Storage":
        """The rows of a storage that has never been overwritten, such as a data set's."""
        if arrays is self.arrays:
            return self
        twin = Storage(self.spaces, self.capacity, self.frame_stack, needs=self.needs, arrays=arrays)
        for _, _, slots in self.spans(0, self.rows_per_chunk):
            twin._append_from_host(self.saved_rows(slots))
        twin.chances = None if self.chances is None else moved(self.chances, arrays)
        twin.has_rewards = self.has_rewards
        return twin

    def saved_rows(self, slots: slice) -> Columns:
        """On the host, and in the dtypes that files have."""
        rows = download({name: column[slots] for name, column in self.columns.items()})
        return {name: row.astype(self._layout[name][1], copy=False) for name, row in rows.items()}

    def spans(self, start: int, max_rows: int) -> Iterator[tuple[int, int, slice]]:
        """Cut the held rows from the id `start` on into runs of adjacent slots: first id, end id, slots."""
        start = max(start, int(self.oldest))
        end = int(self.written)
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
            slots = (slots - self.columns["back"].take(slots)) % self.capacity
            stack[:, -age] = slots
        return stack

    def _append_from_host(self, rows: Columns) -> None:
        self.append(moved(rows, self.arrays))

    def _allocate(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._layout[name] = shape, dtype
        self._with_spare[name] = self.arrays.zeros((self.capacity + 1, *shape), dtype)
        self.columns[name] = self._with_spare[name][: self.capacity]
        self.row_bytes = bytes_of(self._layout) + SUCCESSOR_BYTES

    def _make_room_for_reach(self) -> None:
        if self.reach > MAX_NARROW_BACK and self._layout["back"][1] == np.uint16:
            narrow = self.columns["back"]
            self._allocate("back", (), np.dtype(np.int32))
            self.columns["back"][:] = narrow


def column_layout(spaces: Spaces, frame_stack: int, needs: Needs | None) -> Layout:
    """The columns that a storage starts with."""
    layout: Layout = {}
    for name, leaf in spaces.leaves.items():
        shape = leaf.shape[1:] if frame_stack > 1 else spaces.shape_in_row(name)
        layout[OBS + name] = shape, leaf.dtype
    actions = spaces.actions
    action_dtype = np.min_scalar_type(actions.counts.max()) if actions.discrete else actions.dtype
    layout["action"] = (actions.dims,), action_dtype
    layout["reward"] = (), np.dtype(np.float32)
    layout["terminated"] = (), np.dtype(bool)
    layout["back"] = (), np.dtype(np.uint16)
    if spaces.masked:
        layout["mask"] = (actions.mask_size,), np.dtype(bool)
    if needs is not None and needs.sequences:
        layout["opens"] = (), np.dtype(bool)
        for name, shape in needs.memory_shapes.items():
            layout[STATE + name] = shape, np.dtype(np.float16)
    return layout


def layout_of(rows: Mapping[str, Array]) -> Layout:
    """The layout of some batch-first arrays."""
    return {name: (tuple(array.shape[1:]), download(array[:0]).dtype) for name, array in rows.items()}


def bytes_of(layout: Layout) -> int:
    return sum(math.prod(shape) * dtype.itemsize for shape, dtype in layout.values())


def row_bytes(spaces: Spaces, frame_stack: int, needs: Needs | None = None) -> int:
    """The size of a row in a storage that has yet to be made."""
    return bytes_of(column_layout(spaces, frame_stack, needs)) + SUCCESSOR_BYTES
