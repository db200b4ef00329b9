"""The loader that Lightning iterates."""

from collections.abc import Callable
from typing import Any


class Loader:
    """A loader with a length, which keeps Lightning from fetching ahead. An epoch ends before that length."""

    def __init__(self, next_batch: Callable[[], Any], length: int) -> None:
        self._next_batch, self._length = next_batch, length

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> "Loader":
        return self

    def __next__(self) -> Any:
        return self._next_batch()

    def state_dict(self) -> dict[str, Any]:
        """Nothing: the DataModule holds the state. Without this Lightning warns that resuming is unsafe."""
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pass
