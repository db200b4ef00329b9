"""Which rows a batch starts from, and with what weights."""

from dataclasses import dataclass

import numpy as np

from lit_rl.backend.arrays import HOST, Array, moved
from lit_rl.backend.transfers import download
from lit_rl.data.replay.starts import Starts
from lit_rl.data.replay.storage import Storage
from lit_rl.data.replay.sum_tree import SumTree
from lit_rl.errors import ConfigError, DivergenceError, check_count, check_number
from lit_rl.runs.options.recipes import Part

TREE_BYTES_PER_ROW = 9  # a list of starts takes a little less
MIN_NEW_ROWS = 64  # a device takes in so many as quickly as one
BETA_DIGITS = 3  # on a device each change of the importance weights' exponent takes a launch


class RowSampler:
    """Draws the rows of one storage at which windows start.

    This one draws uniformly on the host, and rejects the rows that cannot start any.
    """

    def __init__(self, storage: Storage) -> None:
        self.storage = storage

    def sample(self, rng: np.random.Generator, count: int, env_steps: int) -> tuple[Array, Array | None]:
        """Slots `[count]` at which windows may start, and their weights in the loss."""
        storage = self.storage
        draws = _draws_for(count)
        found = np.empty(0, np.intp)
        while len(found) < count:
            slots = self._slots_at(rng.random(draws))
            slots = slots[storage.can_start(slots)]
            found = np.concatenate([found, slots]) if len(found) else slots
            if not len(found) and draws > 32 * storage.capacity:
                raise _nothing_to_sample()
            draws *= 2  # sequences start at few rows
        return found[:count], None

    def look_ahead(self, rng: np.random.Generator, count: int, batches: int) -> Array | None:
        """The slots that the next few calls of `sample` would give, up to the first that would have to draw twice."""
        before = rng.bit_generator.state
        slots = self._slots_at(rng.random((batches, _draws_for(count))))
        rng.bit_generator.state = before
        usable = self.storage.can_start(slots)
        found_so_far = usable.cumsum(1)
        is_filled = np.logical_and.accumulate(found_so_far[:, -1] >= count)
        if not is_filled[0]:
            return None
        return slots[usable & (found_so_far <= count) & is_filled[:, None]]

    def skip(self, rng: np.random.Generator, count: int) -> None:
        """Move the generator past a batch of `look_ahead`."""
        rng.random(_draws_for(count))

    def _slots_at(self, shares: Array) -> Array:
        """The slots at `shares`, from 0 to 1, of the usable rows."""
        storage = self.storage
        oldest = storage.oldest_usable
        return ((shares * (storage.written - oldest)).astype(np.intp) + oldest) % storage.capacity

    def feed_back(self, ids: Array, errors: Array) -> None:
        """Take the errors of the windows that start at the rows `ids`."""

    def check(self) -> None:
        """Raise what a device has found wrong since the last call."""

    def priorities(self) -> dict[str, np.ndarray] | None:
        """What a resumed run needs, with one entry of `weights` for each held row, oldest first."""
        return None

    def restore(self, priorities: dict[str, np.ndarray]) -> None:
        """Take what `priorities` gave, once the rows are back."""


class IndexedRowSampler(RowSampler):
    """Keeps track of the rows that can start a window.

    It never looks at what it has drawn, so a device can use it without the host. `prepare` is the host's part of
    `sample`, and `draw` is the part that a graph can replay.
    """

    def __init__(self, storage: Storage) -> None:
        super().__init__(storage)
        self._seen = storage.arrays.count(0)  # the storage's `written` and `offered` when it last caught up
        self._offered = 0
        self._starved = storage.arrays.zeros((), bool)

    def sample(self, rng: np.random.Generator, count: int, env_steps: int) -> tuple[Array, Array | None]:
        return self.draw(rng, count, self.prepare(env_steps))

    def prepare(self, env_steps: int) -> int:
        """A bound on the rows that are new since the last call. It must be given to `draw`."""
        return self._take_new_rows()

    def draw(self, rng: np.random.Generator, count: int, new_rows: int) -> tuple[Array, Array | None]:
        """Slots `[count]` at which windows may start, and their weights in the loss."""
        raise NotImplementedError

    def check(self) -> None:
        if self._starved:
            raise _nothing_to_sample()

    def _take_new_rows(self) -> int:
        storage = self.storage
        count = storage.offered - self._offered
        self._offered = storage.offered
        if count and storage.arrays is not HOST:  # a power of two, as each bound needs a graph
            count = max(2 ** (count - 1).bit_length(), MIN_NEW_ROWS)
        return min(count, storage.capacity)


class ListRowSampler(IndexedRowSampler):
    """Draws uniformly on a device, where rejecting rows would make the host wait."""

    def __init__(self, storage: Storage) -> None:
        super().__init__(storage)
        self._starts = Starts(storage)

    def draw(self, rng: np.random.Generator, count: int, new_rows: int) -> tuple[Array, None]:
        if new_rows:
            self._starts.add(self._seen, new_rows)
            self._seen = self.storage.arrays.updated(self._seen, self.storage.written)
        slots, available = self._starts.find(rng.random(count))
        self._starved |= available == 0
        return slots, None


class TreeRowSampler(IndexedRowSampler):
    """Draws by a weight for each row that can start a window. In this class those are the storage's `chances`.

    The newest row cannot start a window yet: a change that is not to be made sets that row's weight to 0 instead.
    """

    def __init__(self, storage: Storage) -> None:
        super().__init__(storage)
        xp = storage.arrays
        self.tree = SumTree(storage.capacity, xp)
        self._highest = xp.zeros((), np.float64) + 1  # the weight of a new row

    def draw(self, rng: np.random.Generator, count: int, new_rows: int) -> tuple[Array, Array | None]:
        return self._find(rng.random(count), new_rows)[0], None

    def _find(self, shares: Array, new_rows: int) -> tuple[Array, Array]:
        """Slots, and their weights in the tree."""
        self._catch_up(new_rows)
        slots = self.tree.find(shares)
        weights = self.tree.weights.take(slots)
        self._starved |= weights[0] == 0
        if self.storage.arrays is HOST:
            self.check()
        return slots, weights

    def _chances(self, slots: Array) -> Array | int:
        """What the storage multiplies the weights of these slots by."""
        return 1 if self.storage.chances is None else self.storage.chances.take(slots)

    def _catch_up(self, count: int) -> None:
        """Give weight to rows that gained a successor, and take it from those that can no longer be used."""
        storage = self.storage
        capacity = storage.capacity
        if not count:
            return
        xp = storage.arrays
        oldest = storage.oldest
        usable = storage.oldest_usable
        newest = storage.written - 1
        ids = xp.minimum(xp.larger_count(self._seen, oldest) + xp.arange(count), newest)
        slots = ids % capacity
        self.tree.set(slots, 0.0)
        if storage.frame_stack > 1:
            stale = oldest + xp.arange(storage.stack_reach)
            self.tree.set(xp.where(stale < usable, stale, newest) % capacity, 0.0)
        previous = ids - storage.columns["back"].take(slots)
        starts = (previous < ids) & (previous >= usable)
        if storage.needs.sequences:
            starts &= storage.columns["opens"].take(previous % capacity)
        slots = xp.where(starts, previous, newest) % capacity
        self.tree.set(slots, self._highest * starts * self._chances(slots))
        self._seen = xp.updated(self._seen, storage.written)


class PrioritizedRowSampler(TreeRowSampler):
    """Draws one row from each of `count` equal shares of all priority. New rows get the highest seen so far."""

    def __init__(self, storage: Storage, options: "PrioritizedSampler") -> None:
        super().__init__(storage)
        self.options = options
        self._diverged = storage.arrays.zeros((), bool)
        self._beta = 0.0
        self._beta_on_device = storage.arrays.zeros(1, np.float64)

    def prepare(self, env_steps: int) -> int:
        beta = self.options.beta_at(env_steps)
        if self.storage.arrays is not HOST:
            beta = round(beta, BETA_DIGITS)
            if beta != self._beta:
                self._beta_on_device[:] = beta
        self._beta = beta
        return super().prepare(env_steps)

    def draw(self, rng: np.random.Generator, count: int, new_rows: int) -> tuple[Array, Array]:
        xp = self.storage.arrays
        beta = self._beta if xp is HOST else self._beta_on_device
        slots, weights = self._find((xp.arange(count) + rng.random(count)) / count, new_rows)
        weights = weights / self._chances(slots)  # those are meant, and no bias to correct
        return slots, xp.cast((weights.min() / weights) ** beta, np.float32)

    def feed_back(self, ids: Array, errors: Array) -> None:
        storage = self.storage
        xp = storage.arrays
        weights = (xp.cast(errors, np.float32) + self.options.epsilon) ** self.options.alpha
        stale = ids < storage.oldest_usable  # overwritten since, or not from here
        unusable = stale | ~xp.isfinite(weights)
        if xp.may_have_any(unusable):
            self._diverged |= (unusable & ~stale).any()
            ids = xp.where(unusable, storage.written - 1, ids)
            weights = xp.zeroed(weights, unusable)
            if xp is HOST:
                self.check()
        self._highest = xp.updated(self._highest, xp.maximum(self._highest, weights.max()))
        slots = ids % storage.capacity
        self.tree.set(slots, xp.cast(weights * self._chances(slots), np.float32))

    def check(self) -> None:
        super().check()
        if self._diverged:
            raise DivergenceError("A priority is NaN or infinite: the loss has diverged. Try a lower lr.")

    def priorities(self) -> dict[str, np.ndarray]:
        self._catch_up(self._take_new_rows())
        xp = self.storage.arrays
        spans = self.storage.spans(0, self.storage.capacity)
        held = [slots for _, _, slots in spans] or [slice(0)]  # in pre-training there may be no row yet
        weights = xp.concatenate([xp.cast(self.tree.weights[slots], np.float32) for slots in held])
        return {"weights": download(weights), "highest": np.array(float(self._highest))}

    def restore(self, priorities: dict[str, np.ndarray]) -> None:
        storage = self.storage
        xp = storage.arrays
        self._highest = xp.updated(self._highest, xp.zeros((), np.float64) + float(priorities["highest"]))
        self._catch_up(self._take_new_rows())
        count = min(len(priorities["weights"]), int(storage.written - storage.oldest_usable))
        slots = (storage.written - count + xp.arange(count)) % storage.capacity
        saved = priorities["weights"][len(priorities["weights"]) - count :].astype(np.float64)
        saved = moved(saved, xp)
        self.tree.set(slots, xp.where(saved > 0, saved, self.tree.weights.take(slots)))


def _draws_for(count: int) -> int:
    """How many rows to draw for `count`, with some to spare for the last rows of episodes."""
    return count + count // 4 + 4


def _nothing_to_sample() -> ConfigError:
    return ConfigError(
        "The replay holds no transition, or the start of no sequence. Raise warmup_steps and capacity, or set "
        "sequence_length."
    )


class Sampler(Part):
    """A way to draw from the replay."""

    bytes_per_row = 0

    def bind(self, storage: Storage) -> RowSampler:
        raise NotImplementedError


@dataclass(frozen=True)
class UniformSampler(Sampler):
    """Draws every stored transition with the same chance."""

    def bind(self, storage: Storage) -> RowSampler:
        if storage.chances is not None:
            return TreeRowSampler(storage)
        return RowSampler(storage) if storage.arrays is HOST else ListRowSampler(storage)


@dataclass(frozen=True)
class PrioritizedSampler(Sampler):
    """Draws a transition in proportion to `(error + epsilon) ** alpha` (Schaul et al., 2016).

    Args:
        alpha: 0 is uniform.
        beta_start: The exponent of the importance weights at first. They are divided by the largest in the batch.
        beta_end: The exponent from `anneal_steps` on. 1 corrects the bias in full.
        anneal_steps: Environment steps over which it moves linearly. By default the whole run.
        epsilon: Keeps every transition in play.
    """

    alpha: float = 0.5
    beta_start: float = 0.4
    beta_end: float = 1.0
    anneal_steps: int | None = None
    epsilon: float = 1e-6

    bytes_per_row = TREE_BYTES_PER_ROW

    def __post_init__(self) -> None:
        for name in ("alpha", "beta_start", "beta_end"):
            check_number(f"sampler.{name}", getattr(self, name), "[0, 1]")
        if self.anneal_steps is not None:
            check_count("sampler.anneal_steps", self.anneal_steps)
        check_number("sampler.epsilon", self.epsilon, "[1e-30, inf)")

    def beta_at(self, env_steps: int) -> float:
        return self.beta_start + (self.beta_end - self.beta_start) * min(env_steps / (self.anneal_steps or 1), 1)

    def bind(self, storage: Storage) -> RowSampler:
        return PrioritizedRowSampler(storage, self)
