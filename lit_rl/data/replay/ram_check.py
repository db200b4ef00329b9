"""Whether a replay fits in memory, and in which."""

import contextlib
from pathlib import Path

import psutil
import torch

from lit_rl.core.arrays import HOST, Arrays, arrays_for
from lit_rl.core.devices import free_memory
from lit_rl.core.errors import ConfigError

DEVICE_MEMORY_SHARE = 0.7  # the rest is for the networks and their batches


def home_for(size_bytes: int, device: torch.device) -> Arrays:
    """The device if it has room, else the host."""
    return arrays_for(device) if size_bytes < DEVICE_MEMORY_SHARE * free_memory(device) else HOST


def check_memory(capacity: int, rows_to_come: int, batch_size: int, row_bytes: int) -> None:
    """Pages are claimed as they are first written, so a short run needs only `rows_to_come` rows to be free."""
    memory = psutil.virtual_memory()
    free = min(memory.available, _container_limit())
    if min(capacity, rows_to_come) * row_bytes > free or capacity * row_bytes > memory.total:
        raise ConfigError(
            f"Storing {capacity:,} rows needs {capacity * row_bytes / 1e9:,.1f} GB, but {free / 1e9:,.1f} GB "
            f"of memory is free. Keep capacity, or a data set, below {int(free // row_bytes):,}."
        )
    if 2 * batch_size * row_bytes > free:
        raise ConfigError(f"batch_size={batch_size:,} does not fit in the {free / 1e9:,.1f} GB of free memory.")


def _container_limit() -> float:
    """The lowest limit of this process's control groups, as Docker and SLURM set them."""
    limits = [float("inf")]
    with contextlib.suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().splitlines()[-1].partition("::/")[2])
        for group in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):  # "max" means none
                limits.append(int(Path("/sys/fs/cgroup", group, "memory.max").read_text()))
    return min(limits)
