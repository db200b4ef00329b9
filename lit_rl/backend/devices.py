"""All that depends on the kind of device."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from lightning.pytorch.accelerators import MPSAccelerator
from torch import Tensor

Function = Callable[[Sequence[Tensor]], Sequence[Tensor]]

CUDA = "cuda"  # tests put the name of a simulated device here
MATMUL_PRECISIONS = ("highest", "high", "medium")

_processes_on_gpu = 1


def is_cuda(device: torch.device) -> bool:
    return device.type == CUDA


def automatic_accelerator() -> str:
    """What `auto` means on the command line. MPS is left out: it has no DDP, and small networks gain nothing there."""
    return "cpu" if MPSAccelerator.is_available() else "auto"


def describe(device: torch.device) -> str:
    return f"{device} ({torch.get_device_module(device).get_device_name(device)})" if is_cuda(device) else str(device)


def can_fuse(optimizer: object, device: torch.device) -> bool:
    """Whether a class of optimizer that takes `fused` has such a kernel for the device."""
    return device.type == "cpu" or is_cuda(device) or optimizer in (torch.optim.Adam, torch.optim.AdamW)


def in_float32(device: torch.device) -> contextlib.AbstractContextManager[object]:
    """Sets mixed precision aside, for sums in which rounding would build up."""
    kind = device.type
    return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else contextlib.nullcontext()


@contextlib.contextmanager
def without_fused_cpu_kernels() -> Iterator[None]:
    """Within it, torch spells an LSTM's steps out, as the CPU's fused one cannot be traced."""
    before = torch.backends.mkldnn.enabled
    torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    try:
        yield
    finally:
        torch.backends.mkldnn.enabled = before


@contextlib.contextmanager
def multiplying_with(precision: str) -> Iterator[None]:
    """Within it, float32 matrices are multiplied with one of the `MATMUL_PRECISIONS`."""
    backends = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)  # type: ignore[attr-defined]
    before_each = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "ieee"  # torch will not tell its general setting while one of these goes against it
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(precision)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)
        for backend, setting in zip(backends, before_each, strict=True):
            backend.fp32_precision = setting


def widest_float(device: torch.device) -> torch.dtype:
    return torch.float64 if device.type == "cpu" or is_cuda(device) else torch.float32


def share_gpu(processes: int) -> None:
    """Say how many processes use this one's GPU, itself included."""
    global _processes_on_gpu
    _processes_on_gpu = processes


def free_memory(device: torch.device) -> int:
    """The device's free bytes, up to this process's share of all; 0 where that cannot be told."""
    if not is_cuda(device):
        return 0
    free, total = torch.get_device_module(device).mem_get_info(device)
    return int(min(free, total // _processes_on_gpu))


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    if is_cuda(device):
        return torch.from_numpy(np.ascontiguousarray(array)).pin_memory().to(device, non_blocking=True)
    return torch.from_numpy(array).to(device, widest_float(device) if array.dtype == np.float64 else None)


def generator_state(device: torch.device) -> Tensor | None:
    """The state of the device's random generator. None for the CPU."""
    return None if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device)


def set_generator_state(state: Tensor, device: torch.device) -> None:
    torch.get_device_module(device).set_rng_state(state, device)


@contextlib.contextmanager
def keeping_generators(device: torch.device) -> Iterator[None]:
    """Torch's generators for the CPU and for `device` are afterwards as they were."""
    on_host = torch.get_rng_state()
    on_device = generator_state(device)
    try:
        yield
    finally:
        torch.set_rng_state(on_host)
        if on_device is not None:
            set_generator_state(on_device, device)


@contextlib.contextmanager
def seeded_generators(seed: int, device: torch.device) -> Iterator[None]:
    """Within it, draws on the CPU and on `device` follow `seed`. `torch.manual_seed` would reseed every GPU."""
    with keeping_generators(device):
        torch.default_generator.manual_seed(seed)
        if device.type != "cpu":
            set_generator_state(torch.Generator(device).manual_seed(seed).get_state(), device)
        yield


def visible_gpus() -> list[str]:
    """The values of CUDA_VISIBLE_DEVICES that give a child process one GPU each. CUDA is not started by this."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split()
    if listed and listed[0].startswith("MIG-"):  # torch can count these only by starting CUDA, which no fork survives
        return listed
    count = torch.cuda.device_count()
    return listed[:count] or list(map(str, range(count)))


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
