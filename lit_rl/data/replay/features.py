"""A frozen encoder's features of the frames in a storage, which batches then hold in place of the frames."""

import sys
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from lit_rl.backend.arrays import HOST
from lit_rl.data.replay.ram_check import check_memory
from lit_rl.data.replay.storage import OBS, Storage

FrameEncoders = Mapping[str, Callable[[Tensor], Tensor]]
FRAMES_AT_A_TIME = 32


class StoredFeatures:
    """Keeps the features of every row. They are not saved, but worked out again when a run resumes."""

    def __init__(self, storage: Storage, encoders: FrameEncoders, device: torch.device, *, grows: bool) -> None:
        """A storage that `grows` is encoded frame by frame on the CPU, so that no rounding depends on the timing."""
        self._storage = storage
        self._encoders = encoders
        self._device = device
        self._frames_at_a_time = 1 if grows and device.type == "cpu" else FRAMES_AT_A_TIME
        self._encoded = 0  # the id of the first row without features
        for name in encoders:
            width = self._encode(name, slice(1)).shape[1]
            if storage.arrays is HOST:
                advice = "Keep the stored frames below {rows}, or give the encoder a smaller grid."
                check_memory(4 * width, reserved=storage.capacity, filled=storage.capacity, advice=advice)
            storage.leaves[name] = storage.arrays.zeros((storage.capacity, width), np.float32)

    def catch_up(self) -> None:
        """Encode the rows that have been added."""
        spans = list(self._storage.spans(self._encoded, self._frames_at_a_time))
        progress = spans
        if len(spans) > FRAMES_AT_A_TIME:
            progress = tqdm(spans, "Encoding frames", delay=2, leave=False, file=sys.stderr)  # type: ignore[assignment]
        for _, end, slots in progress:
            for name in self._encoders:
                features = self._encode(name, slots)
                self._storage.leaves[name][slots] = features.numpy(force=True) if self._on_host else features
            self._encoded = end

    def copy_newest(self, source: Storage, slots: np.ndarray) -> None:
        """Give the newest rows the features of the `slots` in another storage on the host, which they are copies of."""
        storage = self._storage
        newest = (storage.written - len(slots) + np.arange(len(slots))) % storage.capacity
        for name in self._encoders:
            storage.leaves[name][newest] = source.leaves[name][slots]
        self._encoded = storage.written

    @property
    def _on_host(self) -> bool:
        return self._storage.arrays is HOST

    def _encode(self, name: str, slots: slice) -> Tensor:
        frames = self._storage.arrays.to_tensor(self._storage.columns[OBS + name][slots])
        return self._encoders[name](frames.to(self._device))
