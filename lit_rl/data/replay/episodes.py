"""Which rows of a storage belong to the same episode."""

import numpy as np

from lit_rl.data.replay.storage import Storage

SPAN = 2**30  # the most ids that one episode can stretch over
MAX_RECENT = 4096


class EpisodeIndex:
    """Finds the other rows of a row's episode.

    It sorts rows by the key `first × SPAN + (id − first)`, where `first` is the id at which their episode begins.
    New keys go into a short array, which joins the long one now and then. Answers depend only on the rows that are
    held, so the index is not saved.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._seen = 0
        self._first = np.zeros(storage.capacity, np.int64)  # by slot
        self._settled = self._recent = np.empty(0, np.int64)

    def catch_up(self) -> np.ndarray:
        """Take in the rows that are new, and return their ids."""
        storage = self._storage
        oldest = storage.oldest
        ids = np.arange(max(self._seen, oldest), storage.written)
        if not len(ids):
            return ids
        previous = ids - storage.columns["back"].take(ids % storage.capacity)
        first = np.where(previous < oldest, ids, previous)
        is_known = first < ids[0]
        first[is_known] = self._first.take(first[is_known] % storage.capacity)
        # Each pass doubles how far back the new rows have been followed.
        while True:
            further = np.where(first < ids[0], first, first.take(first - ids[0], mode="clip"))
            if (further == first).all():
                break
            first = further
        self._first[ids % storage.capacity] = first
        self._seen = storage.written
        self._recent = _merged(self._recent, first * SPAN + (ids - first))
        if len(self._recent) > MAX_RECENT:
            self._settled = _merged(self._settled[_ids(self._settled) >= oldest], self._recent)
            self._recent = self._recent[:0]
        return ids

    def row_after(self, slots: np.ndarray, earliest: np.ndarray | int, shares: np.ndarray) -> np.ndarray:
        """For each of `slots [B]`, the slot of a row of its episode.

        Of the episode's rows from the id `earliest` on, the first is passed over. `shares` from 0 to 1 pick among the
        others, in order.
        """
        first = self._first.take(slots)
        limits = np.stack([first * SPAN + np.maximum(earliest - first, 0), (first + 1) * SPAN])
        start, end = self._settled.searchsorted(limits)
        recent_start, recent_end = self._recent.searchsorted(limits)
        settled = end - start
        others = settled + recent_end - recent_start - 1
        rank = 1 + np.minimum((shares * others).astype(np.int64), others - 1)
        is_settled = rank < settled
        keys = np.empty_like(rank)
        keys[is_settled] = self._settled[(start + rank)[is_settled]]
        keys[~is_settled] = self._recent[(recent_start + rank - settled)[~is_settled]]
        return _ids(keys) % self._storage.capacity


def _ids(keys: np.ndarray) -> np.ndarray:
    return keys // SPAN + keys % SPAN


def _merged(keys: np.ndarray, more: np.ndarray) -> np.ndarray:
    return np.sort(np.concatenate([keys, more]), kind="stable")  # which takes linear time on two sorted runs
