"""Collectives that do nothing in a single process, and seeds that differ by rank."""

from enum import IntEnum
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from lit_rl.backend.torch_internals import copy_each_

T = TypeVar("T")


class Stream(IntEnum):
    """What a derived seed is for. No two streams share random numbers."""

    EPISODES = 0
    EXPLORATION = 1
    SAMPLING = 2
    EVALUATION = 3
    TEST = 4
    TORCH = 5


def derive_seed(seed: int, *key: int) -> int:
    """An independent 31-bit seed for each key. Every environment suite accepts that range."""
    return int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1)[0] >> 1)


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def gather(value: T) -> list[T]:
    """Every rank's value, in rank order. All ranks must call this."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    dist.all_gather_object(values, value)
    return values


def largest_(tensor: Tensor) -> None:
    """Replace each entry by the largest of all ranks. All ranks must call this."""
    if world_size() > 1:
        dist.all_reduce(tensor, dist.ReduceOp.MAX)


def broadcast_(tensors: list[Tensor]) -> None:
    """Give tensors the values that they have on the first rank. All ranks must call this."""
    if world_size() == 1:
        return
    for tensor in tensors:
        message = tensor.reshape(-1).clone()
        dist.broadcast(message.view(torch.uint8), 0)  # not every backend takes every dtype
        tensor.copy_(message.view(tensor.shape))


def average_(tensors: list[Tensor]) -> None:
    """Replace tensors by their mean over ranks, with one message. All ranks must call this."""
    if world_size() == 1:
        return
    flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
    dist.all_reduce(flat)
    flat /= world_size()
    means = flat.split([tensor.numel() for tensor in tensors])
    copy_each_(tensors, [mean.view(tensor.shape) for tensor, mean in zip(tensors, means, strict=True)])
