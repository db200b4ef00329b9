"""The border for what environments and callers hand us: each value is converted without loss, or refused."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import DTypeLike
from torch import Tensor

from lit_rl.errors import LitRLError

FLOAT32_MAX = float(np.finfo(np.float32).max)  # networks compute in float32
SUCCESS_KEYS = ("is_success", "success")
MASK_NAMES = ("action_mask", "action_masks")  # in an info

FLAG_FIX = "Give True or False"
SUCCESS_FIX = f"{FLAG_FIX}, or name another entry as data.success_key"
MASK_FIX = "Give 1 for a legal action and 0 for any other, not logits, weights or a list of indices"
SPACE_FIX = "Convert it, or declare a space that holds it"
VECTOR_REWARD_FIX = "Turn it into one number, with gymnasium.wrappers.TransformReward or MO-Gymnasium's LinearReward"
OLD_API_FIX = (
    "That is the old Gym API. Wrap it in shimmy's GymV21CompatibilityV0, or return (obs, info) from "
    "reset(seed, options) and (obs, reward, terminated, truncated, info) from step"
)


class MisfitError(LitRLError, ValueError):
    """A value does not fit its space or its role. Whoever catches this says who gave the value, and when."""

    def __init__(self, found: str, fix: str) -> None:
        super().__init__(found, fix)
        self.found = found
        self.fix = fix

    def __str__(self) -> str:
        return f"Got {self.found}. {self.fix}."


def tensor_to_numpy(tensor: Tensor) -> np.ndarray:
    if tensor.dtype is torch.bfloat16:  # NumPy has no such type
        tensor = tensor.float()
    return tensor.numpy(force=True)


def to_numbers(value: Any, what: str, fix: str) -> np.ndarray:
    """A new array of real numbers in the value's own dtype. NumPy alone would parse text, and read None as NaN."""
    if isinstance(value, Tensor):
        value = tensor_to_numpy(value)
    try:
        array = np.array(value, order="C")
        if array.dtype == object:  # as Gymnasium batches some infos
            array = np.array(array.tolist())
    except (ValueError, TypeError, RuntimeError) as error:
        raise MisfitError(f"{what} {value!r:.80}, which is no regular array", fix) from error
    if array.dtype.kind not in "biuf":
        raise MisfitError(f"{what} {value!r:.80}, which is not made of real numbers", fix)
    return array


def to_dtype(value: Any, dtype: DTypeLike, what: str, fix: str = SPACE_FIX) -> np.ndarray:
    """A new array of `dtype`, if no value is lost. Rounding to a narrower float is no loss; overflow gives infinity."""
    array = to_numbers(value, what, fix)
    if array.dtype == dtype:
        return array
    with np.errstate(over="ignore", invalid="ignore"):
        cast = array.astype(dtype)
    if cast.dtype.kind != "f" and np.count_nonzero(cast != array):
        reason = "is neither 0 nor 1" if cast.dtype == bool else f"{cast.dtype} cannot hold"
        raise MisfitError(f"{what} with the value {array[cast != array][0]!s}, which {reason}", fix)
    return cast


def to_leaf(value: Any, space: Any, name: str) -> np.ndarray:
    """One leaf of an observation, with any leading axes. Box bounds are not held against it."""
    what = f"an observation {name}".strip()
    array = to_dtype(value, space.dtype, what)
    if array.shape[array.ndim - len(space.shape) :] != space.shape:
        raise MisfitError(f"{what} of shape {array.shape}; expected {space.shape}", SPACE_FIX)
    if not is_usable(array, space):
        if array.dtype.kind == "f":
            raise MisfitError(f"NaN or infinity in the observation {name}".strip(), "Give finite numbers")
        raise MisfitError(f"the observation {name}".strip() + f" {array}, which is outside {space}", SPACE_FIX)
    return array


def is_usable(array: np.ndarray, space: Any) -> bool:
    """Whether a network can take these values, which have the space's dtype."""
    if array.dtype.kind == "f":
        finite = np.isfinite(array) if array.itemsize <= 4 else abs(array) <= FLOAT32_MAX
        return np.count_nonzero(finite) == array.size
    if isinstance(space, spaces.Box):
        return True
    start, count = choices_of(space)
    # The quotient is 0 just where start <= value < start + count.
    return not np.count_nonzero((array.astype(np.int64, copy=False) - start) // count)


def choices_of(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """The first value and the number of values in each dimension of a discrete leaf."""
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, np.int64), np.full(space.shape, 2)
    count = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.asarray(space.start, np.int64), np.asarray(count, np.int64)


def to_reward(value: Any) -> float:
    if isinstance(value, float | int | np.floating):
        return float(value)
    array = to_numbers(value, "the reward", "Give one number")
    if array.size != 1:
        raise MisfitError(f"the reward {array}, which is a vector", VECTOR_REWARD_FIX)
    return float(array.item())


def to_flag(value: Any, name: str, fix: str = FLAG_FIX) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    array = to_dtype(value, bool, name, fix)
    if array.size != 1:
        raise MisfitError(f"{name} of shape {array.shape}", fix)
    return bool(array.item())


def to_info(value: Any) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise MisfitError(f"the info {value!r:.80}", "Give a dictionary, even if it is empty")
    return value


def success_in(info: Mapping[Any, Any], key: str | None = None) -> bool | None:
    """Whether an info reports success, under `key` or else under one of the usual keys. None if it does not say."""
    for name in (key,) if key else SUCCESS_KEYS:
        value = info.get(name)
        if value is not None:
            return _to_success(value, name)
    return None


def _to_success(value: Any, name: str) -> bool:
    """A flag, or a count of successes, as a boolean."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    count = to_numbers(value, f'info["{name}"]', SUCCESS_FIX).astype(np.float64)
    if count.size != 1 or not (count.item() >= 0 and count.item().is_integer()):
        raise MisfitError(f'info["{name}"] with the value {count}, which is no flag and no count', SUCCESS_FIX)
    return bool(count.item() > 0)


def missing_success(key: str, info: Mapping[Any, Any]) -> MisfitError:
    present = ", ".join(map(str, info)) or "nothing"
    return MisfitError(f'no info["{key}"] at the end of an episode, but {present}', "Correct data.success_key")


def mask_in(info: Mapping[Any, Any]) -> Any:
    """The action mask in an info, under either of its names. None if there is none."""
    for name in MASK_NAMES:
        mask = info.get(name)
        if mask is not None:
            return mask
    return None
