"""Copies whose episodes are equally long are put out of step."""

import functools

import gymnasium as gym
import pytest
import tasks
import torch
from helpers import SMALL, assert_same_weights, make_trainer
from lit_rl.callbacks import RunCheckpoint
from rollouts import train

import lit_rl

gym.register("Limited-v0", functools.partial(tasks.Counter, 99), max_episode_steps=12)
UNANNOUNCED = functools.partial(tasks.Counter, 12)


class Keeping(lit_rl.PPO):
    def __init__(self):
        super().__init__(**SMALL, passes=1)
        self.rollouts = []

    def prepare_rollout(self, rollout):
        self.rollouts.append(rollout)
        return super().prepare_rollout(rollout)


def played(env, **options):
    """The agent, and the steps `[4, 36]` of its copies."""
    agent = Keeping()
    train(agent, env, 4 * 36, **{"num_envs": 4, "rollout_length": 3, **options})
    return agent, torch.cat(agent.rollouts, 1).squeeze(-1)


@pytest.mark.parametrize(("env", "start"), [("Limited-v0", 0), (UNANNOUNCED, 12)])
def test_one_episode_of_each_copy_is_cut_as_at_a_time_limit_and_not_scored(env, start):
    agent, steps = played(env)
    assert sorted(steps.obs[:, -1, 0].tolist()) == [2, 5, 8, 11]
    cuts = steps.ended & (steps.next_obs[..., 0] < 12)
    assert cuts.nonzero().tolist() == [[1, start + 2], [2, start + 5], [3, start + 8]]
    assert torch.equal(steps.next_obs, steps.obs + 1) and not steps.terminated.any()
    logged = agent.trainer.callback_metrics
    assert (logged["train/return_mean"], logged["train/episodes"]) == (12, steps.ended.sum() - 3)


@pytest.mark.parametrize("options", [{"stagger": False}, {"rollout_length": 12}])
def test_nothing_is_cut_if_a_rollout_holds_whole_episodes_or_the_option_is_off(options):
    _, steps = played("Limited-v0", **options)
    assert (steps.obs == steps.obs[0]).all()


def test_a_run_that_is_stopped_between_the_cuts_resumes_exactly():
    agents = []
    for folder, updates, source in (("whole", -1, None), ("parts", 18, None), ("parts", -1, "parts/last.ckpt")):
        torch.manual_seed(0)
        agents.append(lit_rl.PPO(**SMALL, passes=1))
        data = lit_rl.RolloutDataModule(UNANNOUNCED, 4 * 36, num_envs=4, rollout_length=3)
        make_trainer(RunCheckpoint(folder), max_steps=updates).fit(agents[-1], data, ckpt_path=source)
    assert_same_weights(agents[0], agents[2])
