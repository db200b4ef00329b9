"""Data sets of one-step episodes."""

import numpy as np


def one_step(obs, actions, rewards=None, **more):
    count = len(obs)
    rewards = np.zeros(count) if rewards is None else rewards
    return {"observations": obs, "actions": actions, "rewards": rewards, "terminals": np.ones(count), **more}
