"""The loader that Lightning iterates."""

from collections.abc import Callable
from typing import Any

from lit_rl.data.transition import Transition


class Batches:
    """A loader with a length, which keeps Lightning from fetching ahead. An epoch ends before that length."""

    def __init__(self, next_batch: Callable[[], Transition], length: int) -> None:
        self._next_batch, self._length = next_batch, length

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> "Batches":
        return self

    def __next__(self) -> Transition:
        return self._next_batch()

    def state_dict(self) -> dict[str, Any]:
        """Nothing: the DataModule holds the state. Without this Lightning warns that resuming is unsafe."""
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pass
