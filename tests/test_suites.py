"""Atari, which needs its extra. The other suites run through their packaged configs in test_cli.py."""

import numpy as np
import pytest
from helpers import SMALL, all_transitions, fit
from lit_rl.callbacks import Evaluation

import lit_rl

pytestmark = pytest.mark.exhaustive


def test_the_learner_sees_lives_and_clipped_rewards_and_the_logs_see_whole_games():
    agent = lit_rl.DQN(**SMALL)
    atari = {
        "env_kwargs": {"frameskip": 1},
        "wrappers": ["AtariPreprocessing"],
        "frame_stack": 4,
        "num_envs": 1,
    }
    data = fit(agent, "ALE/SpaceInvaders-v5", 1500, [Evaluation(1)], warmup_steps=1500, **atari)
    batch, logged = all_transitions(data), agent.trainer.callback_metrics
    assert batch.obs.shape[1:] == (4, 84, 84) and data.storage.leaves[""].dtype == np.uint8
    assert set(batch.reward.tolist()) == {0, 1}
    assert batch.terminated.sum() >= 3 * logged["train/episodes"] > 0
    assert logged["train/return_mean"] * logged["train/episodes"] > 2 * batch.reward.sum()
    assert logged["eval/return_mean"] % 5 == 0 and logged["eval/length_mean"] > 250
