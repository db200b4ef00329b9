"""What is logged to tell why an agent is not learning."""

import functools

import gymnasium as gym
import numpy as np
import pytest
import tasks
import torch
import zoo
from gymnasium import spaces
from helpers import AGENTS, SMALL, assert_same_weights, fit, learn, make_agent, make_data, make_trainer, metrics
from lit_rl.callbacks import Evaluation
from rollouts import train
from torch import nn

import lit_rl
from lit_rl.metrics.probe import explained_variance
from lit_rl.training import learner
from lit_rl.training.compile import fast_path as fast

FOUND = {"train/grad_norm", "train/explained_variance", "train/dormant_share"}


class Still(lit_rl.OffPolicyAgent):
    """Its critic has four hidden units, of which one never fires, and gives 3 whatever it sees."""

    pure = True

    def make_networks(self, features):
        self.critic = nn.Sequential(nn.Linear(features, 4), nn.ReLU(), nn.Linear(4, 1))
        for parameter, value in zip(self.critic.parameters(), (0, [1, 1, 1, -1], 1, 0), strict=True):
            parameter.data[:] = torch.tensor(value)
        self.critic[0].weight.requires_grad_(False)

    def loss(self, batch):
        return lit_rl.Loss(self.critic(self.features(batch.obs)).mean())

    def act(self, obs, mask, exploring):
        return torch.zeros(len(obs), 1, dtype=torch.int64)

    def greedy_values(self, obs, mask, critic_obs):
        return self.critic(self.features(obs))[:, 0]


def last_metrics(agent):
    return {name: float(value) for name, value in agent.trainer.callback_metrics.items()}


@pytest.mark.parametrize("compiled", [False, True])
def test_the_gradient_s_norm_before_clipping_and_the_dormant_share(compiled, uncompiled, monkeypatch):
    monkeypatch.setattr(fast, "DIAGNOSE_EVERY", 3)
    fit(agent := Still(lr=1e-30, max_grad_norm=0.1, fast=compiled), tasks.Counter, 60)
    # Three live units give a 1 to their bias and to their last weight each, and the last bias gets 1.
    assert last_metrics(agent)["train/grad_norm"] == pytest.approx(7**0.5)
    assert last_metrics(agent)["train/dormant_share"] == 0.25


def test_explained_variance_by_hand():
    targets = torch.tensor([0.0, 2, 4, 100])
    assert explained_variance(torch.tensor([1.0, 2, 3, 0]), targets, torch.tensor([1, 0.5, 2, 0])) == pytest.approx(
        0.75
    )
    assert explained_variance(targets + 5, targets) == 1 and explained_variance(targets, torch.ones(4)) == 0


def test_a_critic_explains_what_it_can_know():
    """The action decides 4 of the reward's variance of 5, and a coin the rest."""
    env = functools.partial(tasks.Bandit, spaces.Discrete(2), lambda action, rng: 4 * action + rng.choice([-1, 1]))
    agent = learn(lit_rl.DQN, env, 100, exploration=lit_rl.EpsilonGreedy(1, 1), data={"steps_per_epoch": 300})
    assert last_metrics(agent)["train/explained_variance"] == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize(("terminates", "predicted"), [(True, 1.5), (False, 1.5 * (1 - 0.5**3))])
def test_the_value_gap_is_in_reward_units_and_leaves_out_what_follows_a_time_limit(terminates, predicted):
    env = functools.partial(tasks.Counter, 3, terminates=terminates, truncates=not terminates)
    (one := env()).reset()
    rewards = [one.step(0)[1] for _ in range(3)]
    trainer = make_trainer(Evaluation(episodes=3, num_envs=2))
    (scores,) = trainer.validate(Still(gamma=0.5, reward_scale=2), make_data(env), verbose=False)
    earned = np.dot(rewards, [1, 0.5, 0.25])
    assert (scores["eval/discounted_return"], scores["eval/value_gap"]) == pytest.approx((earned, predicted - earned))


@pytest.mark.quick_cases(0, 1)
@pytest.mark.parametrize(
    "name", ["SAC", "R2D2", "TD3", "CQNAS", "Rainbow", "IQN", "SAC-discrete", "SAC-memory", "SAC-RLPD"]
)
def test_diagnosing_changes_no_weight_and_every_family_reports(name, monkeypatch):
    monkeypatch.setattr(learner, "MIN_UPDATES_BETWEEN_DIAGNOSES", 1)
    for period in (1, 1000):
        data = make_data(AGENTS[name][0], 64, env_kwargs={"max_episode_steps": 5})
        trainer = make_trainer(Evaluation(episodes=2), log_every_n_steps=period, logger=lit_rl.MetricsFile(str(period)))
        trainer.fit(agent := make_agent(name), data)
        torch.save(agent.state_dict(), f"{period}.pt")
    torch.testing.assert_close(torch.load("1.pt"), torch.load("1000.pt"), rtol=0, atol=0)
    last = metrics("1")[-1]
    assert FOUND | {"eval/value_gap"} <= set(last) and np.isfinite(list(last.values())).all()


def test_the_fast_path_s_extra_pass_changes_no_weight(uncompiled, monkeypatch):
    fit(plain := make_agent("SAC", fast=True), "Pendulum-v1", 64)
    monkeypatch.setattr(fast, "DIAGNOSE_EVERY", 2)
    fit(diagnosed := make_agent("SAC", fast=True), "Pendulum-v1", 64)
    assert_same_weights(plain, diagnosed)
    assert set(last_metrics(diagnosed)) >= FOUND and diagnosed.run_state.fast_path.stale_because is None


def test_each_group_has_its_own_and_a_gaussian_its_deviation():
    train(agent := lit_rl.PPO(initial_std=0.3, passes=1), zoo.Unlike, 8, num_envs=1, rollout_length=8)
    found = last_metrics(agent)
    assert found["train/runner/policy_std"] == pytest.approx(0.3) and "train/guard/policy_std" not in found
    assert {"train/guard/explained_variance", "train/runner/explained_variance"} <= set(found)


class Telling(gym.Wrapper):
    """Episodes of three steps. `speed` is 1, 2 and 6, and only the second step has a `cost`."""

    def __init__(self):
        super().__init__(tasks.Counter(3))

    def reset(self, **options):
        self.time = 0
        return self.env.reset(**options)[0], {"speed": 100.0}

    def step(self, action):
        self.time += 1
        cost = {"parts": {"cost": np.int8(5)}} if self.time == 2 else {}
        return *self.env.step(action)[:4], {"speed": [1.0, 2.0, 6.0][self.time - 1], "name": "text", **cost}


@pytest.mark.parametrize("mode", [None, "NextStep", "SameStep", "Disabled"])
def test_info_keys_are_logged_as_their_mean_and_their_last_value(mode):
    env = (
        Telling
        if mode is None
        else lambda num_envs: gym.vector.SyncVectorEnv([Telling] * num_envs, autoreset_mode=mode)
    )
    with pytest.warns(UserWarning, match="has given sped so far"):
        fit(agent := lit_rl.DQN(**SMALL), env, 60, [Evaluation(episodes=2)], info_keys=["speed", "parts.cost", "sped"])
    wanted = {"speed": 3, "final_speed": 6, "parts.cost": 5, "final_parts.cost": 5}
    for stage in ("train", "eval"):
        assert {key: last_metrics(agent)[f"{stage}/info/{key}_mean"] for key in wanted} == wanted
    with pytest.raises(lit_rl.EnvError, match=r'info\["name"\]'):
        fit(lit_rl.DQN(**SMALL), env, 60, info_keys=["name"])
