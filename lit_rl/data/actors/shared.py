"""The shared memory between a learner and its actors: weights go one way, and blocks of steps the other."""

import math
import pickle
from collections.abc import Sequence
from multiprocessing.synchronize import Lock
from typing import NamedTuple

import torch
from torch import Tensor

from lit_rl.backend.torch_internals import copy_each_
from lit_rl.backend.transfers import ALIGNMENT
from lit_rl.data.actors.blocks import Played

HEADER_BYTES = 16


class SharedWeights:
    """One copy of a policy's weights. Neither side ever waits for the other: it skips a turn instead."""

    def __init__(self, memory: Tensor, like: Sequence[Tensor], lock: Lock) -> None:
        """`memory` comes from `allocate`, for tensors `like` these."""
        self._lock = lock
        self._header = memory[:HEADER_BYTES].view(torch.int64).numpy()  # how often they were written, and the updates
        self._times_read = 0
        self._tensors = []
        start = HEADER_BYTES
        for tensor in like:
            self._tensors.append(memory[start : start + tensor.nbytes].view(tensor.dtype).view(tensor.shape))
            start += _padded_size(tensor)

    @staticmethod
    def allocate(like: Sequence[Tensor]) -> Tensor:
        memory = torch.zeros(HEADER_BYTES + sum(map(_padded_size, like)), dtype=torch.uint8)
        memory.share_memory_()
        return memory

    @torch.no_grad()
    def write(self, weights: list[Tensor], updates: int) -> None:
        if not self._lock.acquire(block=False):
            return
        try:
            copy_each_(self._tensors, weights)
            self._header[:] = self._header[0] + 1, updates
        finally:
            self._lock.release()

    def read_into(self, weights: list[Tensor]) -> int | None:
        """Copy them if they are new, and return the learner's updates when it wrote them. None if they are not."""
        if self._header[0] == self._times_read:
            return None
        copy_each_(weights, self._tensors)
        self._times_read, updates = self._header.tolist()
        return int(updates)

    def try_read_into(self, weights: list[Tensor]) -> int | None:
        """The same while the learner may be writing."""
        if not self._lock.acquire(block=False):
            return None
        try:
            return self.read_into(weights)
        finally:
            self._lock.release()


class Letter(NamedTuple):
    """Says where a block lies in a `Mailbox`."""

    sizes: list[int]  # of its pickled parts
    memory: Tensor | None  # if it has needed more room


class Mailbox:
    """Room for one block. An actor and its learner each have one, and these share their memory."""

    def __init__(self) -> None:
        self._bytes = memoryview(b"")

    def post(self, parts: Sequence[bytes]) -> Letter:
        """Put down a block, whose parts are pickled lists of steps. The last one must have been read."""
        sizes = list(map(len, parts))
        memory = None
        if sum(sizes) > len(self._bytes):
            memory = torch.empty(sum(sizes) * 5 // 4, dtype=torch.uint8).share_memory_()
            self._bytes = memory.numpy().data
        start = 0
        for part in parts:
            self._bytes[start : start + len(part)] = part
            start += len(part)
        return Letter(sizes, memory)

    def read(self, letter: Letter) -> list[Played]:
        if letter.memory is not None:
            self._bytes = letter.memory.numpy().data
        block: list[Played] = []
        start = 0
        for size in letter.sizes:
            block += unpacked(self._bytes[start : start + size])
            start += size
        return block


def packed(steps: list[Played]) -> bytes:
    return pickle.dumps(steps, pickle.HIGHEST_PROTOCOL)


def unpacked(part: bytes | memoryview) -> list[Played]:
    """Only for what this process's own child has `packed`."""
    steps: list[Played] = pickle.loads(part)
    return steps


def _padded_size(tensor: Tensor) -> int:
    return math.ceil(tensor.nbytes / ALIGNMENT) * ALIGNMENT
