"""The rows that can start a window, as a list from which a device draws without trying any twice."""

import numpy as np

from lit_rl.backend.arrays import Array
from lit_rl.data.replay.storage import Storage


class Starts:
    """A ring of the slots at which windows can start, oldest first.

    Each row knows its place: where the first start from that row on is listed. So the usable starts lie between the
    places of the oldest usable row and of the newest row, which has no successor yet.
    """

    def __init__(self, storage: Storage) -> None:
        xp = storage.arrays
        self._storage = storage
        self._slots = xp.zeros(storage.capacity + 1, np.int32)  # rows that start nothing are written to the last
        self._places = xp.zeros(storage.capacity, np.int32)

    def add(self, first_new: int, count: int) -> None:
        """Take in the rows from the id `first_new` on, of which there are at most `count`."""
        storage = self._storage
        xp = storage.arrays
        capacity = storage.capacity
        first = xp.larger_count(first_new - storage.reach, storage.oldest)  # from here on, rows may have a successor
        ids = xp.minimum(first + xp.arange(min(count + storage.reach, capacity)), storage.written - 1)
        slots = ids % capacity
        starts = xp.cast(storage.can_start(slots), np.int64)
        places = (self._places.take(slots[:1]) + starts.cumsum(0) - starts) % capacity
        xp.put(self._places, slots, places)
        xp.put(self._slots, xp.where(starts > 0, places, capacity), slots)

    def find(self, shares: Array) -> tuple[Array, Array]:
        """The slots `[B]` at `shares [B]`, from 0 to 1, of the usable starts, and how many of those there are."""
        storage = self._storage
        xp = storage.arrays
        capacity = storage.capacity
        first = self._places.take(storage.oldest_usable % capacity)
        count = (self._places.take((storage.written - 1) % capacity) - first) % capacity
        places = (first + xp.cast(shares * count, np.int64)) % capacity
        return xp.cast(self._slots.take(places), np.int64), count
