"""The sizes of rewards and returns, against a naive twin."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lit_rl.backend.arrays import HOST
from lit_rl.data.return_sizes import ReturnSizes, size_of_episodes
from lit_rl.envs.base import Step

STEPS = st.lists(st.tuples(st.integers(-9, 9), st.sampled_from("..tx")), min_size=1, max_size=20)


def stepped(steps, gamma):
    """`t` marks a time limit, and `x` a termination."""
    sizes = ReturnSizes(1, HOST, gamma)
    for reward, end in steps:
        sizes.add(Step(None, np.float32([reward]), np.array([end == "x"]), None, np.array([end != "."])))
    return sizes.sizes()[:, 0]


@given(STEPS, st.sampled_from([0, 0.5, 0.9]))
def test_step_by_step_and_all_at_once_match_a_twin(steps, gamma):
    total = 0
    sums = []
    for reward, end in steps:
        total = gamma * total + reward
        sums.append(abs(total))
        if end == "x":
            total = 0
    bound = max(abs(reward) / (1 if end == "x" else 1 - gamma) for reward, end in steps)
    wanted = [max(abs(reward) for reward, _ in steps), min(bound, 3 * max(sums))]

    rewards = np.float32([[reward] for reward, _ in steps])
    stops = np.array([[end == "x"] for _, end in steps])
    assert stepped(steps, gamma) == pytest.approx(wanted)
    assert size_of_episodes(rewards, stops, gamma)[:, 0] == pytest.approx(wanted)


@given(STEPS, st.sampled_from([0.5, 0.9, 1]))
def test_no_return_from_any_step_of_a_finished_episode_is_larger(steps, gamma):
    rewards = [reward for reward, _ in steps]
    episode = [(reward, ".") for reward in rewards[:-1]] + [(rewards[-1], "x")]
    returns = [
        sum(gamma**ahead * reward for ahead, reward in enumerate(rewards[start:])) for start in range(len(steps))
    ]
    assert max(map(abs, returns)) <= stepped(episode, gamma)[1] * (1 + 1e-4)


def test_without_a_discount_a_sum_ends_at_a_time_limit():
    assert stepped([(1, "."), (1, "t")] * 50, 1) == pytest.approx([1, 6], rel=1e-4)
