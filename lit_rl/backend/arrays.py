"""One spelling for whole-array work, which is NumPy on the host and torch on an accelerator.

Collection and replay are written once, against `Arrays`. They use the operators, the indexing and the methods that
both libraries share, and these few functions for the rest. NumPy stays on the host as its calls cost a third of
torch's. No function here makes the host wait for a device.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from lit_rl.backend.devices import is_cuda
from lit_rl.backend.transfers import T, download, torch_dtype, upload

if TYPE_CHECKING:
    Array: TypeAlias = np.ndarray
else:
    Array = np.ndarray | Tensor

Shape = int | Sequence[int]

SMALL_BYTES = 1024


def _static(function: Callable[..., object]) -> Callable[..., Any]:
    """A library's function as a method, with no call in between."""
    return staticmethod(function)


class Arrays:
    """NumPy's functions, for the host. `DeviceArrays` overrides each with torch's."""

    device: torch.device | None = None

    zeros: Callable[[Shape, DTypeLike], Array] = _static(np.zeros)
    arange: Callable[[int], Array] = _static(np.arange)
    where: Callable[..., Array] = _static(np.where)
    minimum: Callable[..., Array] = _static(np.minimum)
    maximum: Callable[..., Array] = _static(np.maximum)
    floor: Callable[[Array], Array] = _static(np.floor)
    isfinite: Callable[[Array], Array] = _static(np.isfinite)
    concatenate: Callable[..., Array] = _static(np.concatenate)
    take_along: Callable[[Array, Array, int], Array] = _static(np.take_along_axis)
    contiguous: Callable[[Array], Array] = _static(np.ascontiguousarray)
    copy: Callable[[Array], Array] = _static(np.ndarray.copy)
    to_tensor: Callable[[Array], Tensor] = _static(torch.from_numpy)
    larger_count: Callable[[int, int], int] = _static(max)

    def count(self, value: int) -> int:
        """A count that may come to depend on data. On a device it is a tensor without axes."""
        return value

    def updated(self, old: T, new: T) -> T:
        """What to keep in place of `old`. A device overwrites that, as a recorded graph reads the same memory."""
        return new

    def constant(self, values: Any) -> Array:
        """A small array from the host that never changes. A device keeps its copy."""
        return values  # type: ignore[no-any-return]

    def generator(self, host: np.random.Generator) -> np.random.Generator:
        """What to draw from. A device has torch's generator, which checkpoints hold too."""
        return host

    def cast(self, array: Array, dtype: DTypeLike) -> Array:
        return array.astype(dtype, copy=False)

    def stack(self, arrays: Sequence[Array], axis: int = 0) -> Array:
        if axis == 1 and arrays[0].nbytes <= SMALL_BYTES:  # `np.stack` spends a microsecond on each array
            return np.ascontiguousarray(np.array(arrays).swapaxes(0, 1))
        return np.ascontiguousarray(np.stack(arrays, axis))

    def repeat(self, array: Array, times: int) -> Array:
        """Each row so many times in a row."""
        return array.repeat(times, 0)

    def take(self, array: Array, rows: Array) -> Array:
        return array.take(rows, 0)

    def put(self, array: Array, rows: Array, values: Array | float) -> None:
        """Where a row is named twice, either value may win."""
        array[rows] = values

    def zeroed(self, array: Array, rows: Array) -> Array:
        """A copy with zeros in the rows that are True."""
        array = array.copy()
        array[rows] = 0
        return array

    def merged(self, rows: Array, chosen: Array, others: Array) -> Array:
        """The rows of `chosen` that are True, and the rest from `others`."""
        merged = others.copy()
        rows = np.flatnonzero(rows)
        merged[rows] = chosen.take(rows, 0)
        return merged

    def may_have_any(self, flags: Array) -> bool:
        """False only if no flag is set. A device is not asked."""
        return bool(np.count_nonzero(flags))

    def first_true(self, flags: Array) -> Array:
        """`[B]` from `[B, K]`; 0 where there is none."""
        return flags.argmax(1)  # type: ignore[no-any-return]

    def count_up_to(self, ascending: Array, limits: Array) -> Array:
        """How many entries are at most each limit."""
        return ascending.searchsorted(limits, side="right")

    def weighted_sum(self, weights: Array, rows: Array) -> Array:
        """`[R]` from `weights [N]` and `rows [N, R]`. A matrix product's rounding would depend on R."""
        total: Array = functools.reduce(np.add, weights[:, None] * rows)
        return total


class DeviceArrays(Arrays):
    device: torch.device

    where = _static(torch.where)
    minimum = _static(torch.clamp_max)
    maximum = larger_count = _static(torch.clamp_min)
    floor = _static(torch.floor)
    isfinite = _static(torch.isfinite)
    concatenate = _static(torch.cat)
    take_along = _static(torch.take_along_dim)
    contiguous = to_tensor = _static(Tensor.contiguous)
    copy = _static(Tensor.clone)

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._uploaded = functools.lru_cache(1024)(self._upload)

    if not TYPE_CHECKING:  # these take and give tensors, which callers treat as the arrays above

        def zeros(self, shape: Shape, dtype: DTypeLike) -> Tensor:
            return torch.zeros(shape, dtype=torch_dtype(dtype), device=self.device)

        def arange(self, count: int) -> Tensor:
            return torch.arange(count, device=self.device)

        def count(self, value: int) -> Tensor:
            return torch.full((), value, dtype=torch.int64, device=self.device)

        def updated(self, old: Tensor, new: Tensor) -> Tensor:
            return old.copy_(new)

        def constant(self, values: np.ndarray) -> Tensor:
            values = np.asarray(values)
            return self._uploaded(values.tobytes(), values.dtype, values.shape)

        def generator(self, host: np.random.Generator) -> "DeviceGenerator":
            return DeviceGenerator(self)

        def cast(self, array: Tensor, dtype: DTypeLike) -> Tensor:
            return array.to(torch_dtype(dtype))

        def stack(self, arrays: Sequence[Tensor], axis: int = 0) -> Tensor:
            return torch.stack(list(arrays), axis)

        def repeat(self, array: Tensor, times: int) -> Tensor:
            return array.unsqueeze(1).expand(-1, times, *array.shape[1:]).flatten(0, 1)

        def take(self, array: Tensor, rows: Tensor) -> Tensor:
            return array[rows]

        def put(self, array: Tensor, rows: Tensor, values: Tensor | float) -> None:
            if isinstance(values, Tensor):
                array.index_copy_(0, rows, values.to(array.dtype).expand(len(rows), *array.shape[1:]))
            else:
                array.index_fill_(0, rows, values)

        def zeroed(self, array: Tensor, rows: Tensor) -> Tensor:
            return array.masked_fill(rows.view(-1, *[1] * (array.ndim - 1)), 0)

        def merged(self, rows: Tensor, chosen: Tensor, others: Tensor) -> Tensor:
            return torch.where(rows.view(-1, *[1] * (others.ndim - 1)), chosen, others)

        def may_have_any(self, flags: Tensor) -> bool:
            return True

        def first_true(self, flags: Tensor) -> Tensor:
            return flags.to(torch.uint8).argmax(1)

        def count_up_to(self, ascending: Tensor, limits: Tensor) -> Tensor:
            return torch.searchsorted(ascending, limits, right=True)

        def weighted_sum(self, weights: Tensor, rows: Tensor) -> Tensor:
            return (weights.unsqueeze(1) * rows).sum(0)  # a matrix product may be rounded to TF32

    def _upload(self, data: bytes, dtype: np.dtype, shape: tuple[int, ...]) -> object:
        with torch.inference_mode(False):
            return upload(np.frombuffer(data, dtype).reshape(shape).copy(), self.device)


class DeviceGenerator:
    """The draws of NumPy's generator that exploration and sampling use."""

    def __init__(self, arrays: DeviceArrays) -> None:
        self.arrays = arrays

    def random(self, size: Shape) -> Tensor:
        return torch.rand(size, dtype=torch.float64, device=self.arrays.device)

    def standard_normal(self, size: Sequence[int], dtype: DTypeLike) -> Tensor:
        return torch.randn(size, dtype=torch_dtype(dtype), device=self.arrays.device)


HOST = Arrays()


@functools.cache
def arrays_on(device: torch.device) -> Arrays:
    return DeviceArrays(device)


def arrays_for(device: torch.device) -> Arrays:
    """Where to keep the data of a run on `device`. MPS lacks float64, and shares the host's memory anyway."""
    return arrays_on(torch.empty(0, device=device).device) if is_cuda(device) else HOST


def arrays_of(value: Array | np.random.Generator) -> Arrays:
    """Those that an array, or a generator's draws, belong to."""
    if isinstance(value, np.ndarray | np.generic | np.random.Generator):
        return HOST
    return value.arrays if isinstance(value, DeviceGenerator) else arrays_on(value.device)


def capped_zipf(rng: np.random.Generator, exponent: float, cap: int, shape: Sequence[int]) -> Array:
    """Whole numbers n from 1 on, with a chance in proportion to n to the minus `exponent`, and then at most `cap`."""
    xp = arrays_of(rng)
    if xp is HOST:
        return xp.minimum(rng.zipf(exponent, shape), cap)
    return xp.count_up_to(xp.constant(_zipf_cumulative(exponent, cap)), rng.random(shape)) + 1  # type: ignore[no-any-return]


@functools.cache
def _zipf_cumulative(exponent: float, cap: int) -> np.ndarray:
    total = torch.special.zeta(torch.tensor(exponent, dtype=torch.float64), 1).item()
    return np.append(np.cumsum(np.arange(1.0, cap) ** -exponent) / total, math.inf)


def moved(nest: T, arrays: Arrays) -> T:
    """From the host to a device, or from anywhere to the host."""
    return download(nest) if arrays.device is None else upload(nest, arrays.device)
