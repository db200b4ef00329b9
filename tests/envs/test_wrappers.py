"""What the learner gets through our wrappers."""

import gymnasium as gym
import pytest
import tasks
from helpers import all_transitions, collect

from lit_rl.envs import ActionRepeat, SuccessReward


class Clipped(gym.Wrapper):
    """As on Atari. The first of four steps scores 10, is learned as 1, and costs a life."""

    def __init__(self):
        super().__init__(tasks.Counter(4))

    def reset(self, **options):
        self.steps = 0
        return self.env.reset(**options)

    def step(self, action):
        self.steps += 1
        info = {"learning_reward": float(first := self.steps == 1), "learning_terminated": first, "is_success": True}
        return self.env.step(action)[0], 10.0 * first, self.steps == 4, False, info


@pytest.mark.parametrize(
    ("wrap", "rewards", "ends", "score"),
    [(ActionRepeat, [1, 0], [True, True], 10), (SuccessReward, [0, 0, 0, 1], [True, False, False, True], 1)],
)
def test_a_wrapper_also_applies_to_the_reward_that_is_learned(wrap, rewards, ends, score):
    data = collect(lambda: wrap(Clipped()), len(rewards), num_envs=1)
    batch = all_transitions(data)
    assert (batch.reward.tolist(), batch.terminated.tolist()) == (rewards, ends)
    assert data.trainer.callback_metrics["train/return_mean"] == score
