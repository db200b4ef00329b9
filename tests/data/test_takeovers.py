"""An operator's steps join the demonstrations."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import SMALL, fit, keeping

import lit_rl

TAKEN_OVER = (3, 4, 5, 9)


class Supervised(gym.Env):
    """It shows the time. The operator moves at some times, among them the last."""

    observation_space = spaces.Box(0, 10, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        info = {"intervene_action": np.float32([self.time / 10])} if self.time in TAKEN_OVER else {}
        self.time += 1
        return np.float32([self.time]), 0.0, self.time == 10, False, info


def batches_of(demonstrations, **options):
    batches = []
    fit(lit_rl.SAC(**SMALL), Supervised, 200, [keeping(batches)], demonstrations=demonstrations, **options)
    return batches


@pytest.mark.parametrize("stack", [1, 3])
def test_half_of_each_batch_is_the_operators(stack):
    batches = batches_of(lit_rl.Demonstrations(), frame_stack=stack)
    assert all(batch.demonstrated.sum() == 8 for batch in batches)
    shown = torch.cat([batch[batch.demonstrated] for batch in batches])
    times = shown.obs.reshape(len(shown), stack)
    assert set(times[:, -1].tolist()) == set(TAKEN_OVER)
    assert (times.diff(dim=1) == 1).all()
    torch.testing.assert_close(shown.action[:, 0], times[:, -1] / 10)
    assert torch.equal(shown.terminated, times[:, -1] == 9)


def test_until_the_first_takeover_batches_come_from_the_replay():
    batches = batches_of(lit_rl.Demonstrations(), warmup_steps=2, updates_per_step=0.5)
    assert [int(batch.demonstrated.sum()) for batch in batches[:7]] == [0] * 5 + [8] * 2


def test_in_the_replay_demonstrations_also_get_their_part_of_its_share():
    batches = batches_of(lit_rl.Demonstrations(in_replay=True), batch_size=200)
    share = np.mean([batch.demonstrated.float().mean() for batch in batches[10:]])
    assert share == pytest.approx(0.5 + 0.5 * 6 / 11, abs=0.02)  # of an episode's 11 rows, 6 are copied


def test_demonstrations_need_some_source():
    with pytest.raises(lit_rl.ConfigError, match="needs a dataset"):
        lit_rl.Demonstrations(interventions=False)
