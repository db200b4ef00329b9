"""What the device of the running test is like."""

import dataclasses

import torch

NAME = "sim"


@dataclasses.dataclass
class Rules:
    kind: str | None = None  # "cuda" or "mps" if simulated, "gpu" for a real CUDA device
    free_memory: int = 2**32
    total_memory: int = 2**32
    ranks: int = 1
    recording: list | None = None  # the kernels of the graph that is being recorded
    sync_debug_mode: str = "default"
    failed_captures: int = 0
    races: bool = False  # whether threads that write to one place come in a random order


RULES = Rules()


def device():
    """Where Trainers go."""
    assert RULES.kind is not None, "Only a function under `simulated.on` or `simulated.run` has a device."
    return torch.device("cuda", torch.cuda.current_device()) if RULES.kind == "gpu" else torch.device(NAME, 0)


def set_free_memory(size, total=None):
    """In bytes, until the end of the test. It is only what the device reports, and no allocation fails."""
    RULES.free_memory = size
    RULES.total_memory = total or size


def allow_races():
    """Until the end of the test, scattered writes come in any order, unless torch is told to be deterministic."""
    RULES.races = True
