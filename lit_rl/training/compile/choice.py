"""Whether a run with `fast: auto` compiles. That follows from its options, and never from a clock."""

import os
import shutil
import sys
from typing import Literal

import torch

from lit_rl.backend.devices import is_cuda
from lit_rl.errors import ConfigError
from lit_rl.types.clock import Workload

Fast = bool | Literal["auto"]

# Compiling takes about as long as a graph saves in so many updates. Both grow with the graph.
UPDATES_TO_REPAY = 15_000
LARGE_UPDATES_TO_REPAY = 5_000  # with a large network or batch, or on a GPU
LARGE_BATCH_SIZE = 2048
POLICY_CALLS_PER_UPDATE = 10  # so many calls of a compiled policy save as much as one update
COMPILERS = {"darwin": "clang++", "win32": "cl"}  # elsewhere torch takes g++


def check_fast(fast: object) -> Fast:
    if isinstance(fast, bool):
        return fast
    if fast != "auto":
        raise ConfigError(f"fast must be auto, true or false; got {fast!r}.")
    return "auto"


def reason_not_to_compile(workload: Workload, device: torch.device, *, is_small: bool) -> str | None:
    """Why compiling would not pay for a run, in words. None if it would."""
    is_large = not is_small or workload.batch_size >= LARGE_BATCH_SIZE or is_cuda(device)
    needed = LARGE_UPDATES_TO_REPAY if is_large else UPDATES_TO_REPAY
    if workload.updates + workload.policy_calls // POLICY_CALLS_PER_UPDATE < needed:
        return "the run is too short to repay compiling"
    if workload.holds_up_hardware:
        return "the machine would stand still within an episode while it compiles, unless data.actors is 1"
    compiler = os.environ.get("CXX") or COMPILERS.get(sys.platform, "g++")
    if not is_cuda(device) and shutil.which(compiler) is None:  # CUDA graphs need none
        return f"there is no C++ compiler ({compiler})"
    return None
