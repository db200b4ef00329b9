"""The global random generators, which networks and some environments draw from."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from lit_rl.backend.devices import generator_state, keeping_generators, set_generator_state
from lit_rl.backend.distributed import gather
from lit_rl.runs.files import from_storable, to_storable


def global_generators(device: torch.device) -> list[dict[str, Any]]:
    """The states on each rank, ready to be stored. All ranks must call this."""
    return to_storable(gather(generator_states(device)))  # in this order, as ranks cannot send unsigned tensors


def generator_states(device: torch.device) -> dict[str, Any]:
    """The states in this process."""
    version, words, gauss = random.getstate()
    return {
        "torch": torch.get_rng_state(),
        device.type: generator_state(device),
        "numpy": np.random.get_state(),
        "python": (version, torch.tensor(words), gauss),
    }


def restore_global_generators(saved: dict[str, Any], device: torch.device) -> None:
    torch.set_rng_state(saved["torch"].cpu())
    if saved.get(device.type) is not None:
        set_generator_state(saved[device.type].cpu(), device)
    np.random.set_state(from_storable(saved["numpy"]))
    version, words, gauss = saved["python"]
    random.setstate((version, tuple(words.tolist()), gauss))


@contextlib.contextmanager
def keeping_global_generators(device: torch.device = torch.device("cpu")) -> Iterator[None]:
    """Put the generators back as they were, whatever is drawn within this context."""
    numpy = np.random.get_state()
    python = random.getstate()
    try:
        with keeping_generators(device):
            yield
    finally:
        np.random.set_state(numpy)
        random.setstate(python)


def seed_global_generators(seed: int) -> None:
    torch.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)
