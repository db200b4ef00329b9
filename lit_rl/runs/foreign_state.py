"""What schedules, callbacks and hooks that are not ours put into a checkpoint, in a form that loads safely."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from lit_rl.core.typed_values import plain_scalar
from lit_rl.runs.files import save_and_scan

_ARRAY = "foreign_numpy_array"


def without_numpy(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """NumPy's scalars become Python's, as does a learning rate from `np.cos`. `with_numpy` brings arrays back."""

    def convert(value: object) -> object:
        if type(value) is np.ndarray and value.dtype.kind in "biuf":
            return {_ARRAY: torch.from_numpy(value.copy())}
        return plain_scalar(value)

    return _mapped(convert, checkpoint)


def with_numpy(checkpoint: dict[str, Any]) -> dict[str, Any]:
    return _mapped(lambda value: value[_ARRAY].numpy() if type(value) is dict else value, checkpoint)


def drop_unloadable(entries: dict[str, Any], owner: str) -> None:
    """A checkpoint without one callback's state is worth more than one that never opens."""
    for name, state in list(entries.items()):
        if foreign := save_and_scan(state, io.BytesIO()):
            del entries[name]
            warnings.warn(
                f"Checkpoints leave out {owner} {name}, so a resume does not restore it: it holds "
                f"{', '.join(foreign)}. Use numbers, strings, lists, dicts, arrays and tensors.",
                stacklevel=1,
            )


def _mapped(convert: Callable[[Any], object], value: Any) -> Any:
    if type(value) is dict and _ARRAY not in value:
        return {_mapped(plain_scalar, key): _mapped(convert, item) for key, item in value.items()}
    return type(value)(_mapped(convert, item) for item in value) if type(value) in (list, tuple) else convert(value)
