"""What Lightning iterates over, and the runs of updates that it takes for one batch."""

from collections.abc import Callable, Iterator
from typing import Generic, Self, TypeVar

from lit_rl.types.batches import Batch, Drawn

T = TypeVar("T")


class UpdateRun:
    """The batches of a run of updates, as one Lightning batch. Each is drawn once the update before it is done."""

    def __init__(self, drawn: Iterator[Drawn]) -> None:
        self.drawn = drawn

    def __iter__(self) -> Iterator[Batch]:
        return (drawn.batch for drawn in self.drawn)


class Loader(Generic[T]):
    """What Lightning iterates. Its length only keeps Lightning from fetching ahead, and an epoch ends before it."""

    def __init__(self, next_batch: Callable[[], T], length: int) -> None:
        self._next_batch = next_batch
        self._length = length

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
