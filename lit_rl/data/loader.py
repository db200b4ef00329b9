"""The loader that Lightning iterates, and a batch that stands for several."""

from collections.abc import Callable, Iterator
from typing import Generic, Self, TypeVar

from lit_rl.types.batches import Batch

T = TypeVar("T")


class UpdateRun:
    """The batches of a run of updates, as one Lightning batch. Each is drawn once the update before it is done."""

    def __init__(self, batches: Iterator[Batch]) -> None:
        self._batches = batches

    def __iter__(self) -> Iterator[Batch]:
        return self._batches


class Loader(Generic[T]):
    """A loader with a length, which keeps Lightning from fetching ahead. An epoch ends before that length."""

    def __init__(self, next_batch: Callable[[], T], length: int) -> None:
        self._next_batch, self._length = next_batch, length

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        return self._next_batch()

    def state_dict(self) -> dict[str, object]:
        """Nothing: the DataModule holds the state. Without this Lightning warns that resuming is unsafe."""
        return {}

    def load_state_dict(self, state_dict: dict[str, object]) -> None:
        pass
