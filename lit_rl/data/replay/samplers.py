"""Which rows a batch starts from, and with what weights."""

import math
from dataclasses import dataclass

import numpy as np

from lit_rl.core.errors import ConfigError, DivergenceError, check_count, check_number
from lit_rl.core.recipes import Part
from lit_rl.data.replay.storage import Storage
from lit_rl.data.replay.sum_tree import SumTree


class RowSampler:
    """A sampler at work on one storage. As it is, it draws uniformly."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage

    def sample(self, rng: np.random.Generator, count: int, env_steps: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Slots `[count]` at which windows may start, and their weights in the loss."""
        storage = self.storage
        oldest, draws = storage.oldest_usable, count + count // 4 + 4
        found = np.empty(0, np.intp)
        while len(found) < count:
            slots = (rng.random(draws) * (storage.written - oldest)).astype(np.intp)
            slots = (slots + oldest) % storage.capacity
            slots = slots[storage.can_start(slots)]
            found = np.concatenate([found, slots]) if len(found) else slots
            if not len(found) and draws > 32 * storage.capacity:
                raise _nothing_to_sample()
            draws *= 2 if len(found) < count else 1  # sequences start at few rows
        return found[:count], None

    def feed_back(self, ids: np.ndarray, errors: np.ndarray) -> None:
        """Take the errors of the windows that start at the rows `ids`."""

    def priorities(self) -> dict[str, np.ndarray] | None:
        """What a resumed run needs, with one entry of `weights` for each held row, oldest first."""
        return None

    def restore(self, priorities: dict[str, np.ndarray]) -> None:
        """Take what `priorities` gave, once the rows are back."""


class PrioritizedRowSampler(RowSampler):
    """New transitions get the highest priority seen so far."""

    def __init__(self, storage: Storage, options: "PrioritizedSampler") -> None:
        super().__init__(storage)
        self.options, self.tree = options, SumTree(storage.capacity)
        self._highest, self._seen, self._seen_usable = 1.0, 0, 0

    def sample(self, rng: np.random.Generator, count: int, env_steps: int) -> tuple[np.ndarray, np.ndarray]:
        self._catch_up()
        if self.storage.sequences is not None and not self.tree.total():
            raise _nothing_to_sample()
        slots = self.tree.find((np.arange(count) + rng.random(count)) / count)
        weights = self.tree.weights.take(slots)
        return slots, ((np.minimum.reduce(weights) / weights) ** self.options.beta_at(env_steps)).astype(np.float32)

    def feed_back(self, ids: np.ndarray, errors: np.ndarray) -> None:
        if np.minimum.reduce(ids) < (usable := self.storage.oldest_usable):  # overwritten since, or not from here
            ids, errors = ids[ids >= usable], errors[ids >= usable]
        weights = (errors.astype(np.float32, copy=False) + self.options.epsilon) ** self.options.alpha
        highest = float(np.maximum.reduce(weights, initial=0))
        if not math.isfinite(highest):
            raise DivergenceError("A priority is NaN or infinite: the loss has diverged. Try a lower lr.")
        self._highest = max(self._highest, highest)
        self.tree.set(ids % self.storage.capacity, weights)

    def priorities(self) -> dict[str, np.ndarray]:
        self._catch_up()
        spans = self.storage.spans(0, self.storage.capacity)
        weights = np.concatenate([self.tree.weights[slots] for _, _, slots in spans], dtype=np.float32)
        return {"weights": weights, "highest": np.array(self._highest)}

    def restore(self, priorities: dict[str, np.ndarray]) -> None:
        storage, self._highest = self.storage, float(priorities["highest"])
        self._catch_up()
        count = min(len(priorities["weights"]), storage.written - storage.oldest_usable)
        slots = np.arange(storage.written - count, storage.written) % storage.capacity
        saved = priorities["weights"][len(priorities["weights"]) - count :]
        self.tree.set(slots, np.where(saved > 0, saved, self.tree.weights[slots]))

    def _catch_up(self) -> None:
        """Give weight to rows that gained a successor, and take it from those that can no longer be used."""
        storage, capacity = self.storage, self.storage.capacity
        if self._seen == storage.written:
            return
        ids = np.arange(max(self._seen, storage.oldest), storage.written)
        slots, usable = ids % capacity, storage.oldest_usable
        self.tree.set(slots, 0.0)
        if storage.frame_stack > 1 and usable > self._seen_usable:
            self.tree.set(np.arange(max(self._seen_usable, storage.oldest), usable) % capacity, 0.0)
        previous = ids - storage.columns["back"].take(slots)
        previous = previous[(previous < ids) & (previous >= usable)] % capacity
        self.tree.set(previous if storage.sequences is None else previous[storage.can_start(previous)], self._highest)
        self._seen, self._seen_usable = storage.written, usable


def _nothing_to_sample() -> ConfigError:
    return ConfigError("The replay holds the start of no sequence. Raise capacity, or set sequence_length.")


class Sampler(Part):
    """A way to draw from the replay."""

    bytes_per_row = 0

    def bind(self, storage: Storage) -> RowSampler:
        raise NotImplementedError


@dataclass(frozen=True)
class UniformSampler(Sampler):
    """Every stored transition is equally likely."""

    def bind(self, storage: Storage) -> RowSampler:
        return RowSampler(storage)


@dataclass(frozen=True)
class PrioritizedSampler(Sampler):
    """Draws a transition in proportion to `(error + epsilon) ** alpha` (Schaul et al., 2016).

    Args:
        alpha: 0 is uniform.
        beta_start: The exponent of the importance weights at first. They are divided by the largest in the batch.
        beta_end: The exponent from `anneal_steps` on. 1 corrects the bias in full.
        anneal_steps: Environment steps over which it moves linearly.
        epsilon: Keeps every transition in play.
    """

    alpha: float = 0.5
    beta_start: float = 0.4
    beta_end: float = 1.0
    anneal_steps: int = 100_000
    epsilon: float = 1e-6

    bytes_per_row = 9

    def __post_init__(self) -> None:
        for name in ("alpha", "beta_start", "beta_end"):
            check_number(f"sampler.{name}", getattr(self, name), "[0, 1]")
        check_count("sampler.anneal_steps", self.anneal_steps)
        check_number("sampler.epsilon", self.epsilon, "[1e-30, inf)")

    def beta_at(self, env_steps: int) -> float:
        return self.beta_start + (self.beta_end - self.beta_start) * min(env_steps / self.anneal_steps, 1)

    def bind(self, storage: Storage) -> RowSampler:
        return PrioritizedRowSampler(storage, self)


def sampler_for(given: Sampler | None, prioritized: bool) -> Sampler:
    """A DataModule's own sampler, or else what the agent asks for."""
    return given or (PrioritizedSampler() if prioritized else UniformSampler())
