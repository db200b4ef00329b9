"""Whether a replay fits in memory, and in which."""

import contextlib
from pathlib import Path

import psutil
import torch

from lit_rl.backend.arrays import HOST, Arrays, arrays_for
from lit_rl.backend.devices import free_memory
from lit_rl.errors import ConfigError

DEVICE_MEMORY_SHARE = 0.7  # the rest is for the networks and their batches
ADVISED_SHARE = 0.8  # of the host's memory, for the same reason


def home_for(size_bytes: int, device: torch.device) -> Arrays:
    """The device if it has room, else the host."""
    return arrays_for(device) if size_bytes < DEVICE_MEMORY_SHARE * free_memory(device) else HOST


def free_host_memory() -> float:
    return min(psutil.virtual_memory().available, _container_limit())


def check_memory(row_bytes: int, *, reserved: int, filled: int, advice: str, batch_size: int = 1) -> None:
    """Raise unless a storage fits on the host.

    Args:
        row_bytes: The size of one row.
        reserved: The rows that this process allocates. Their pages are claimed only as they are first written.
        filled: The rows that all processes on this machine may write.
        advice: What to do, with `{rows}` for the number of rows that fit.
        batch_size: The rows of a batch.
    """
    memory = psutil.virtual_memory()
    free = free_host_memory()
    address_space = _address_space()
    for rows, room, kind in (
        (reserved, address_space, "of address space is left under this process's ulimit"),
        (filled, free, "of memory is free"),
        (reserved, memory.total, "of memory is installed"),
    ):
        if rows * row_bytes > room:
            fitting = int(ADVISED_SHARE * min(free, address_space) / row_bytes)
            raise ConfigError(
                f"Storing {rows:,} rows needs {rows * row_bytes / 1e9:,.1f} GB, but {room / 1e9:,.1f} GB {kind}. "
                + advice.format(rows=f"{fitting:,}")
            )
    room = min(free, address_space - reserved * row_bytes)
    if 2 * batch_size * row_bytes > room:
        raise ConfigError(f"batch_size={batch_size:,} does not fit in the {room / 1e9:,.1f} GB of free memory.")


def _address_space() -> float:
    """The bytes that this process may still allocate under `ulimit -v` and `ulimit -d`."""
    left = [float("inf")]
    if psutil.LINUX:
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            limit, _ = process.rlimit(kind)
            if limit != psutil.RLIM_INFINITY:
                left.append(max(limit - taken, 0))
    return min(left)


def _container_limit() -> float:
    """The lowest limit of this process's control groups, as Docker and SLURM set them. psutil sees none."""
    limits = [float("inf")]
    with contextlib.suppress(OSError):
        innermost = Path(Path("/proc/self/cgroup").read_text().splitlines()[-1].partition("::/")[2])
        for group in (innermost, *innermost.parents):
            with contextlib.suppress(OSError, ValueError):  # "max" means none
                limits.append(int(Path("/sys/fs/cgroup", group, "memory.max").read_text()))
    return min(limits)
