"""A few recorded episodes whose every number is known."""

import numpy as np
from gymnasium import spaces
from hypothesis import strategies as st

from lit_rl.spaces import Spaces

SPACES = Spaces(spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(3))

EPISODES = st.lists(st.tuples(st.integers(1, 5), st.booleans()), min_size=1, max_size=6)


def episodes_of(shapes):
    """Each with T + 1 observations."""
    rng = np.random.default_rng(0)
    return [
        {
            "observations": rng.normal(size=(length + 1, 2)).astype(np.float32),
            "actions": rng.integers(3, size=length),
            "rewards": rng.integers(9, size=length).astype(np.float32),
            "terminals": (np.arange(length) == length - 1) & terminated,
            "timeouts": (np.arange(length) == length - 1) & (not terminated),
        }
        for length, terminated in shapes
    ]


def joined(episodes):
    return {name: np.concatenate([episode[name] for episode in episodes]) for name in episodes[0]}
