"""The scale of a data set's values."""

import numpy as np

from lit_rl.backend.distributed import gather
from lit_rl.backend.transfers import download
from lit_rl.data.replay.storage import Storage


def size_of_returns(storage: Storage, gamma: float) -> float:
    """The mean size of a reward times the horizon, over all ranks. The horizon is at most an episode."""
    reward, back = download([storage.columns[name][: int(storage.written)] for name in ("reward", "back")])
    own = np.abs(reward).sum(dtype=np.float64), np.count_nonzero(back), np.count_nonzero(back == 0)
    total, steps, episodes = np.sum(gather(own), 0)
    return float(total / max(steps * (1 - gamma), episodes)) or 1.0
