"""Moves a tree of arrays to a device or back, in one copy. Each copy costs far more than the bytes of a step do."""

import itertools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from lit_rl.backend.devices import to_device, widest_float
from lit_rl.backend.trees import map_tree, tree_leaves

T = TypeVar("T")

ALIGNMENT = 16  # bytes; compiled kernels count on it
_SIGNED = {"uint16": "int32", "uint32": "int64", "uint64": "int64"}  # torch has few kernels for these


def torch_dtype(dtype: DTypeLike) -> torch.dtype:
    name = np.dtype(dtype).name
    found: torch.dtype = getattr(torch, _SIGNED.get(name, name))
    return found


def map_arrays(function: Callable[[Any], object], nest: T) -> T:
    """`map_tree` for the leaves that are arrays or tensors. The others stay as they are."""
    mapped: T = map_tree(lambda leaf: function(leaf) if isinstance(leaf, np.ndarray | Tensor) else leaf, nest)
    return mapped


def upload(nest: T, device: torch.device) -> T:
    """The arrays, or CPU tensors, of `nest` as tensors on `device`. The host does not wait for the copy."""
    if device.type == "cpu":
        return map_arrays(lambda array: torch.from_numpy(_for_device(array, device)), nest)
    arrays = {key: _for_device(array, device) for key, array in _arrays_in(nest).items()}
    if not arrays:
        return nest
    padded_sizes = [math.ceil(array.nbytes / ALIGNMENT) * ALIGNMENT for array in arrays.values()]
    starts = [0, *itertools.accumulate(padded_sizes)]
    packed = np.empty(starts[-1], np.uint8)
    for array, start in zip(arrays.values(), starts, strict=False):
        packed[start : start + array.nbytes].view(array.dtype).reshape(array.shape)[...] = array
    sent = to_device(packed, device)
    tensors = {
        key: sent[start : start + array.nbytes].view(torch_dtype(array.dtype)).view(array.shape)
        for (key, array), start in zip(arrays.items(), starts, strict=False)
    }
    return map_arrays(lambda array: tensors[id(array)], nest)


def download(nest: T) -> T:
    """The tensors of `nest` as NumPy arrays. Those on the CPU share their memory with them."""
    remote: dict[int, Tensor] = {}

    def if_local(value: object) -> object:
        if not isinstance(value, Tensor):
            return value
        if value.is_cpu:
            return value.numpy(force=True)
        return remote.setdefault(id(value), value)

    nest = map_tree(if_local, nest)
    if not remote:
        return nest
    widest_first = sorted(remote.values(), key=Tensor.element_size, reverse=True)  # so that each is aligned
    parts = [tensor.detach().contiguous().view(-1).view(torch.uint8) for tensor in widest_first]
    packed = torch.cat(parts) if len(parts) > 1 else parts[0]
    arrived = packed.cpu().split([len(part) for part in parts])
    tensors = {id(old): new.view(old.dtype).view(old.shape) for old, new in zip(widest_first, arrived, strict=True)}
    return map_arrays(lambda value: tensors[id(value)].numpy() if isinstance(value, Tensor) else value, nest)


def _arrays_in(nest: object) -> dict[int, np.ndarray | Tensor]:
    """The arrays by their identity, so that one that is there twice crosses once."""
    return {id(leaf): leaf for leaf in tree_leaves(nest) if isinstance(leaf, np.ndarray | Tensor)}


def _for_device(value: np.ndarray | Tensor, device: torch.device) -> np.ndarray:
    array = value.numpy() if isinstance(value, Tensor) else value
    if array.dtype == np.float64 and widest_float(device) != torch.float64:
        return array.astype(np.float32)
    if array.dtype.kind == "u" and array.itemsize > 1:
        return array.astype(_SIGNED[array.dtype.name])
    return array
