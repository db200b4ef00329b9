"""One preallocated ring of rows for all the environments of a rank."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lit_rl.core.errors import CheckpointError
from lit_rl.core.needs import SequenceNeeds
from lit_rl.spaces import Spaces

Columns = dict[str, np.ndarray]
OBS, STATE = "obs/", "state/"
MAX_ENVS = 2**15 - 1  # so that the distance to a row's predecessor fits its column


class Storage:
    """Keeps each observation once.

    Each row holds an observation and its mask, with the action, reward and termination flag that led
    there, and how far `back` its predecessor lies (0 at the start of an episode). So an episode of T steps
    has T + 1 rows, and a row never changes once written. Rows have ids that count up for ever; the slot of a
    row is its id modulo the capacity.

    For sequences a row also says whether one `opens` there, and holds the state with which the policy met it.
    """

    def __init__(
        self,
        spaces: Spaces,
        capacity: int,
        frame_stack: int = 1,
        num_envs: int = 1,
        sequences: SequenceNeeds | None = None,
    ) -> None:
        self.spaces, self.frame_stack, self.sequences = spaces, frame_stack, sequences
        self.capacity = capacity = capacity - capacity % spaces.team_size  # so that a team's rows stay side by side
        layout = column_layout(spaces, frame_stack, sequences)
        self.columns = {name: np.zeros((capacity, *shape), dtype) for name, (shape, dtype) in layout.items()}
        self.leaves = {name: self.columns[OBS + name] for name in spaces.observations.leaves}
        self.successor = np.zeros(capacity, np.int32)  # a row without one points to itself
        self.first = self.written = 0
        self._reach = 2 * num_envs * spaces.team_size

    @property
    def oldest(self) -> int:
        """The id of the oldest row that is held."""
        return max(self.first, self.written - self.capacity)

    @property
    def oldest_usable(self) -> int:
        """The id from which on no frame of a row's stack can have been overwritten."""
        oldest = self.oldest
        return oldest + (self.frame_stack - 1) * self._reach if oldest else 0

    def ids_of(self, slots: np.ndarray) -> np.ndarray:
        oldest = self.oldest
        return oldest + (slots - oldest) % self.capacity

    def opens(self, ages: np.ndarray) -> np.ndarray:
        """Whether sequences start at these steps of an episode."""
        assert self.sequences is not None
        return ages % self.sequences.stride == 0 if self.sequences.length else ages == 0

    def can_start(self, slots: np.ndarray) -> np.ndarray:
        """Whether a window may start at each of `slots`."""
        continues = self.successor.take(slots) != slots
        return continues if self.sequences is None else continues & self.columns["opens"].take(slots)

    def append(self, rows: Mapping[str, Any]) -> None:
        """Add rows, with an entry for every column. Their predecessors must stay in the ring."""
        count, start = len(rows["back"]), self.written % self.capacity
        slots = np.arange(start, start + count)
        where: Any = slice(start, start + count)
        if start + count > self.capacity:
            where = slots = slots % self.capacity
        for name, column in self.columns.items():
            column[where] = rows[name]
        self.successor[where] = slots
        # A negative index wraps round the ring, and where an index repeats the later row wins.
        self.successor[slots - self.columns["back"][where]] = slots
        self.written += count

    def restore(self, rows: Columns, first_linked: int) -> None:
        """Add saved rows. A row whose predecessor would lie before the id `first_linked` starts an episode."""
        self._reach = max(self._reach, int(rows["back"].max()))
        room = self.capacity - self._reach
        if room <= self._reach * self.frame_stack:
            raise CheckpointError(f"capacity={self.capacity} a rank is too small for the saved replay. Raise it.")
        for start in range(0, len(rows["back"]), room):
            part = {name: column[start : start + room] for name, column in rows.items()}
            previous = np.arange(self.written, self.written + len(part["back"])) - part["back"]
            self.append({**part, "back": np.where(previous >= first_linked, part["back"], 0)})

    def spans(self, start: int, max_rows: int) -> Iterator[tuple[int, int, slice]]:
        """Cut the held rows from the id `start` on into runs of adjacent slots: first id, end id, slots."""
        start = max(start, self.oldest)
        while start < self.written:
            slot = start % self.capacity
            count = min(max_rows, self.written - start, self.capacity - slot)
            yield start, start + count, slice(slot, slot + count)
            start += count

    def frames(self, slots: np.ndarray) -> np.ndarray:
        """The slots `[B, frame_stack]` of each row's stack, oldest first. An episode's first frame repeats."""
        stack = np.empty((len(slots), self.frame_stack), np.intp)
        stack[:, -1] = slots
        for age in range(2, self.frame_stack + 1):
            stack[:, -age] = slots = (slots - self.columns["back"].take(slots)) % self.capacity
        return stack


def column_layout(
    spaces: Spaces, frame_stack: int, sequences: SequenceNeeds | None
) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
    """The shape and dtype of one row of each column."""
    actions = spaces.actions
    layout = {
        OBS + name: (leaf.shape[1:] if frame_stack > 1 else leaf.shape, leaf.dtype)
        for name, leaf in spaces.observations.leaves.items()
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
