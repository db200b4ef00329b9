"""Tensors of any dtypes side by side in one buffer, so that one launch copies them all."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

ALIGNMENT = 256  # bytes; a library may pick a slower kernel for a tensor that is aligned less well


class _Place(NamedTuple):
    dtype: torch.dtype
    shape: torch.Size
    strides: tuple[int, ...]
    start: int  # in entries of the dtype
    padding: Tensor  # the bytes up to the next place


class Packing:
    """The places in a buffer of bytes for tensors like some examples. Each keeps the order of its axes in memory."""

    def __init__(self, examples: Sequence[Tensor], device: torch.device) -> None:
        self._places: list[_Place] = []
        self._dtypes = {example.dtype for example in examples}
        self._device = device
        self._size = 0
        zeros = torch.zeros(ALIGNMENT, dtype=torch.uint8, device=device)
        for example in examples:
            size = math.ceil(example.nbytes / ALIGNMENT) * ALIGNMENT
            place = _Place(
                dtype=example.dtype,
                shape=example.shape,
                strides=torch.empty_like(example, device="meta").stride(),
                start=self._size // example.element_size(),
                padding=zeros[: size - example.nbytes],
            )
            self._places.append(place)
            self._size += size

    def empty(self) -> Tensor:
        """A buffer that has yet to be filled."""
        return torch.empty(self._size, dtype=torch.uint8, device=self._device)

    def pack(self, tensors: Sequence[Tensor], buffer: Tensor) -> Tensor:
        """Fill the buffer, and return it."""
        pieces = []
        for tensor, place in zip(tensors, self._places, strict=True):
            pieces.append(_bytes_of(tensor, place))
            pieces.append(place.padding)
        if pieces:
            torch.cat(pieces, out=buffer)
        return buffer

    def views(self, buffer: Tensor) -> list[Tensor]:
        """The tensors that lie in a buffer."""
        typed = {dtype: buffer.view(dtype) for dtype in self._dtypes}
        return [typed[place.dtype].as_strided(place.shape, place.strides, place.start) for place in self._places]


def copied_together(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Copies of tensors on one device, which share a new buffer."""
    packing = Packing(tensors, tensors[0].device)
    return packing.views(packing.pack(tensors, packing.empty()))


def _bytes_of(tensor: Tensor, place: _Place) -> Tensor:
    """The tensor as it lies in its place. It is copied only if its layout differs."""
    if tensor.requires_grad:
        tensor = tensor.detach()
    if tensor.stride() != place.strides:
        axes = zip(place.shape, tensor.stride(), place.strides, strict=True)
        if any(size > 1 and stride != wanted for size, stride, wanted in axes):
            tensor = tensor.new_empty_strided(place.shape, place.strides).copy_(tensor)
    return tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8)
