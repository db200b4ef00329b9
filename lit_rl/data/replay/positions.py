"""The latest positions of self-play, with their targets."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_rl.backend.trees import map_tree, tree_leaves
from lit_rl.data.replay.ram_check import check_memory
from lit_rl.types.batches import Fields
from lit_rl.types.games import Symmetry


class PositionRing:
    """A ring of rows that need no neighbours. Each row of a batch is drawn in one of the game's symmetries."""

    def __init__(self, capacity: int, symmetries: Sequence[Symmetry], ranks_on_machine: int) -> None:
        self.capacity = capacity
        self.written = 0
        self._symmetries = [Symmetry(*map(np.asarray, symmetry)) for symmetry in symmetries]
        self._ranks_on_machine = ranks_on_machine
        self._columns: Fields = {}

    def __len__(self) -> int:
        return min(self.written, self.capacity)

    def append(self, rows: Fields) -> None:
        """Add arrays `[N, ...]`. Of more than the ring holds, the last are kept."""
        if not self._columns:
            row_bytes = sum(column[0].nbytes for column in tree_leaves(rows))
            filled = self.capacity * self._ranks_on_machine
            check_memory(row_bytes, reserved=self.capacity, filled=filled, advice="Keep capacity below {rows}.")
            self._columns = map_tree(lambda column: np.zeros((self.capacity, *column.shape[1:]), column.dtype), rows)
        count = len(rows["reward"])
        slots = np.arange(self.written, self.written + count)[-self.capacity :] % self.capacity

        def write(column: np.ndarray, new: np.ndarray) -> None:
            column[slots] = new[-self.capacity :]

        map_tree(write, self._columns, rows)
        self.written += count

    def draw(self, rng: np.random.Generator, size: int) -> Fields:
        slots = rng.integers(len(self), size=size)
        rows: Fields = map_tree(lambda column: column.take(slots, 0), self._columns)
        if not self._symmetries:
            return rows
        views = rng.integers(len(self._symmetries) + 1, size=size)
        for number, symmetry in enumerate(self._symmetries):
            _apply(symmetry, rows, np.flatnonzero(views == number))
        return rows

    def state_dict(self) -> dict[str, Any]:
        """Boards and policies are mostly zeros, so they are compressed."""
        columns = map_tree(lambda column: _packed(column[: len(self)]), self._columns)
        return {"columns": columns, "written": self.written, "capacity": self.capacity}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        """Add saved rows. Into an empty ring of their own size, they return to their slots."""
        held = min(saved["written"], saved["capacity"])
        if not held:
            return
        oldest_first = np.arange(saved["written"] - held, saved["written"]) % saved["capacity"]
        rows = map_tree(lambda packed: _unpacked(packed)[oldest_first], saved["columns"])
        if not self.written and saved["capacity"] == self.capacity:
            self.written = saved["written"] - held
        self.append(rows)


def _apply(symmetry: Symmetry, fields: Fields, rows: np.ndarray) -> None:
    """Put some rows into another view, in place."""
    obs = fields["obs"].reshape(len(fields["obs"]), -1)
    obs[rows] = obs[rows].take(symmetry.observation, 1)
    fields["action"][rows] = np.argsort(symmetry.moves)[fields["action"][rows]]
    for by_move in (fields.get("mask"), fields["extras"].get("policy")):
        if by_move is not None:
            by_move[rows] = by_move[rows].take(symmetry.moves, 1)


def _packed(array: np.ndarray) -> list[np.ndarray]:
    """An array as its compressed bytes, and an empty array that has its dtype and the shape of its rows."""
    return [np.frombuffer(zlib.compress(array.tobytes(), level=1), np.uint8), array[:0]]


def _unpacked(packed: list[np.ndarray]) -> np.ndarray:
    content, empty = packed
    return np.frombuffer(zlib.decompress(content.tobytes()), empty.dtype).reshape(-1, *empty.shape[1:])
