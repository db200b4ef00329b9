"""The global random generators, which networks and some environments draw from."""

import random
from typing import Any

import numpy as np
import torch

from lit_rl.core.distributed import gather
from lit_rl.runs.files import from_storable, to_storable


def global_generators(device: torch.device) -> list[dict[str, Any]]:
    """The states on each rank, ready to be stored. All ranks must call this."""
    version, words, gauss = random.getstate()
    own = {
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
        "numpy": np.random.get_state(),
        "python": (version, torch.tensor(words), gauss),
    }
    return to_storable(gather(own))  # in this order, as unsigned tensors cannot be sent between ranks


def restore_global_generators(saved: dict[str, Any], device: torch.device) -> None:
    torch.set_rng_state(saved["torch"].cpu())
    if saved["cuda"] is not None and device.type == "cuda":
        torch.cuda.set_rng_state(saved["cuda"].cpu(), device)
    np.random.set_state(from_storable(saved["numpy"]))
    version, words, gauss = saved["python"]
    random.setstate((version, tuple(words.tolist()), gauss))


def seed_global_generators(seed: int) -> None:
    torch.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)
