"""The units of rewards and observations make no difference, and numbers that a user gives keep their meaning."""

import functools
import itertools
import os

import gymnasium as gym
import numpy as np
import pytest
import tasks
import torch
import zoo
from gymnasium import spaces
from helpers import SMALL, all_transitions, fit, keeping, learn, make_trainer, metrics, on_two_ranks, refuse, succeed
from one_step_data import one_step
from rollouts import train

import lit_rl

BOX = spaces.Box(-1, 1, (2,))
DISCRETE = spaces.Discrete(3)
UNIFORM = lit_rl.EpsilonGreedy(1, 1)
REMEMBERS_REWARDS = {"hidden_size": 8, "sequence_length": 3, "burn_in": 0, "last_reward": True}


def paid(make, factor):
    return lambda: gym.wrappers.TransformReward(make(), lambda reward: reward * factor)


def recorded(actions, factor):
    rng = np.random.default_rng(0)
    actions.seed(0)
    return {
        "observations": rng.uniform(-1, 1, (100, 3)),
        "actions": np.array([actions.sample() for _ in range(100)]),
        "rewards": rng.normal(size=100).astype(np.float32) * factor,
        "terminals": np.arange(100) % 10 == 9,
    }


def assert_same_networks(run):
    """`run(factor)` trains an agent on rewards that are multiplied by the factor."""
    agents = []
    for factor in (1, 1024, 1 / 1024):
        torch.manual_seed(0)
        agents.append(run(factor))
    assert agents[0].global_step >= 10
    for other in agents[1:]:
        torch.testing.assert_close(list(other.parameters()), list(agents[0].parameters()), rtol=0, atol=0)
    return agents


REPLAYING = {
    "DQN": (DISCRETE, {}),
    "Rainbow": (DISCRETE, {}),
    "SAC": (BOX, {}),
    "R2D2": (DISCRETE, {"recurrence": REMEMBERS_REWARDS, "target_every_updates": 50}),
    "CQN-imitating": (BOX, {"imitation": {}}),
    "TD3": (BOX, {"prioritized": True}),
    "QRDQN": (DISCRETE, {}),
    "C51": (DISCRETE, {}),
    "IQN": (DISCRETE, {"munchausen": {}}),
    "FQF": (DISCRETE, {"cvar": 0.5}),
    "CQNAS-imitating": (BOX, {"imitation": {}, "head": "CategoricalHead"}),
    "SAC-discrete": (DISCRETE, {}),
    "SimbaV2": (BOX, {}),
}


@pytest.mark.parametrize("name", REPLAYING)
def test_an_agent_with_a_replay_learns_the_same_from_rewards_in_any_unit(name):
    actions, options = REPLAYING[name]

    def run(factor):
        agent = getattr(lit_rl, name.partition("-")[0])(**SMALL, **options)
        shown = {"dataset": recorded(actions, factor)} if "imitation" in options else None
        fit(agent, paid(functools.partial(tasks.Noise, None, actions), factor), 100, demonstrations=shown)
        return agent

    plain, large, _ = assert_same_networks(run)
    if isinstance(plain, lit_rl.QAgent):
        assert np.array_equal(large.q_values(np.zeros(3)), 1024 * plain.q_values(np.zeros(3)))


@pytest.mark.parametrize(
    "make",
    [
        functools.partial(lit_rl.PPO, passes=1),
        functools.partial(lit_rl.PPO, passes=1, normalize_values=True, recurrence=REMEMBERS_REWARDS),
        functools.partial(lit_rl.PQN, passes=1),
        functools.partial(lit_rl.IC3Net, 8),
    ],
)
def test_an_agent_with_rollouts_learns_the_same_from_rewards_in_any_unit(make):
    def run(factor):
        agent = make()
        length = {} if isinstance(agent, lit_rl.IC3Net) else {"rollout_length": 20}
        train(agent, paid(tasks.Noise, factor), 160, num_envs=2, **length)
        return agent

    assert_same_networks(run)


@pytest.mark.parametrize(("name", "actions"), [("CQL", DISCRETE), ("BCQ", DISCRETE), ("IQL", BOX), ("TD3BC", BOX)])
def test_an_offline_agent_learns_the_same_from_rewards_in_any_unit(name, actions):
    def run(factor):
        agent = getattr(lit_rl, name)(**SMALL)
        env = functools.partial(tasks.Noise, None, actions)
        make_trainer().fit(agent, lit_rl.OfflineDataModule(recorded(actions, factor), 10, env=env))
        return agent

    assert_same_networks(run)


class PaidUnevenly(zoo.Unlike):
    """The first player's rewards alone have another unit."""

    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def step(self, actions):
        obs, rewards, *rest = super().step(actions)
        return obs, {name: (1 + reward) * self.unit_of(name) for name, reward in rewards.items()}, *rest

    def unit_of(self, name):
        return self.factor if name == self.possible_agents[0] else 1


def test_each_group_has_a_scale_of_its_own():
    def run(factor):
        agent = lit_rl.SAC(**SMALL)
        fit(agent, functools.partial(PaidUnevenly, factor), 100, groups="each")
        return agent

    plain, large, _ = assert_same_networks(run)
    pairs = zip(plain.each_group(), large.each_group(), strict=True)
    first, *others = (float(ours.reward_scale / theirs.reward_scale) for ours, theirs in pairs)
    assert first == 1024 and set(others) == {1}


class FarGoal(tasks.Line):
    """Pays at a goal that no episode reaches, so only hindsight shows what that is worth."""

    def __init__(self, factor):
        super().__init__(ends_at_goal=False)
        self.factor = factor

    def compute_reward(self, achieved, goal, info):
        return (achieved == goal).all(-1) * self.factor

    def reset(self, **options):
        super().reset(**options)
        self.goal = self.size
        return self.view(), {}

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, 0.0, *rest


def test_rewards_that_only_hindsight_gives_set_the_scale_too():
    def run(factor):
        agent = lit_rl.C51(**SMALL, gamma=0.9, n_step=1)
        fit(agent, functools.partial(FarGoal, factor), 100, hindsight={})
        return agent

    assert float(assert_same_networks(run)[0].reward_scale) == pytest.approx(8 / 10)


def test_c51_with_no_options_gives_a_return_of_200():
    agent = lit_rl.C51()
    fit(agent, functools.partial(tasks.Bandit, DISCRETE, lambda action, _: 100 * action), 1200, batch_size=32)
    assert agent.q_values(tasks.ZERO) == pytest.approx([0, 100, 200], abs=3)


def test_the_support_holds_a_value_that_neither_an_episode_nor_the_policy_that_played_has_earned():
    """Only one of two actions pays 20, and episodes are cut after 5 steps. Always taking it is worth 200."""

    class Choosy(tasks.Counter):
        def step(self, action):
            obs, _, *rest = super().step(action)
            return obs, 20.0 * action, *rest

    agent = learn(lit_rl.C51, functools.partial(Choosy, scale=0), 400, gamma=0.9, n_step=1, exploration=UNIFORM)
    assert agent.q_values(tasks.ZERO) == pytest.approx([180, 200], rel=0.02)


@pytest.mark.quick_cases(0, 3)
@pytest.mark.parametrize("cls", [lit_rl.DQN, lit_rl.C51])
@pytest.mark.parametrize("early", [0, 0.001])
def test_a_reward_that_comes_late_or_dwarfs_all_before_it_gets_its_value(cls, early):
    steps = itertools.count()
    env = functools.partial(tasks.Bandit, DISCRETE, lambda action, _: action * (5000 if next(steps) > 400 else early))
    agent = learn(cls, env, 400, exploration=UNIFORM, data={"capacity": 200})
    assert agent.q_values(tasks.ZERO) == pytest.approx([0, 5000, 10_000], abs=200)


def test_a_rare_reward_gets_its_value():
    env = functools.partial(tasks.Bandit, spaces.Discrete(2), lambda action, rng: 1e-4 * action * (rng.random() < 0.1))
    agent = learn(lit_rl.DQN, env, exploration=UNIFORM)
    batch = all_transitions(agent.trainer.datamodule)
    assert agent.q_values(tasks.ZERO) == pytest.approx(
        [0, batch.reward[batch.action[:, 0] == 1].mean().item()], abs=3e-6
    )


@pytest.mark.parametrize("name", ["DQN", "C51", "SAC", "PPO"])
def test_rewards_that_are_all_zero_leave_all_finite(name):
    agent = getattr(lit_rl, name)(**SMALL)
    env = paid(tasks.Noise, 0)
    if name == "PPO":
        train(agent, env, 80, num_envs=2, rollout_length=20)
    else:
        fit(agent, env)
    assert agent.reward_scale == 1 and all(tensor.isfinite().all() for tensor in agent.state_dict().values())


@pytest.mark.parametrize(("offset", "scale"), [(1e4, 1), (0, 1e4), (0, 1e-3)])
def test_observations_in_any_unit_and_with_any_offset_are_told_apart(offset, scale):
    env = functools.partial(tasks.Counter, 3, True, False, offset, scale)
    agent = learn(lit_rl.DQN, env, 200, gamma=1)
    values = agent.q_values(np.float32([[offset + scale * step] for step in range(3)]))
    assert values.mean(1) == pytest.approx([3, 2, 1], abs=0.1)


@pytest.mark.parametrize(
    ("options", "ends"),
    [
        ({"v_min": -3, "v_max": 700}, (-3, 700)),
        ({"v_min": -3, "v_max": 700, "reward_scale": 0.01}, (-3, 700)),
        ({"v_max": 700}, (-700, 700)),
        ({"v_min": 0}, (0, 250)),
        ({}, (-250, 250)),
    ],
)
def test_a_support_that_is_given_is_in_the_environment_s_units(options, ends):
    agent = lit_rl.C51(**SMALL, **options)
    fit(agent, functools.partial(tasks.Bandit, DISCRETE, lambda *_: 200), 44)
    atoms, _ = agent.return_distribution(tasks.ZERO)
    assert (atoms.min(), atoms.max()) == pytest.approx(ends, abs=1e-3)


@pytest.mark.parametrize(
    ("make", "degree"),
    [
        (functools.partial(lit_rl.DQN, kappa=0.3, conservative={"weight": 2}, imitation={"margin": 0.4}), 2),
        (functools.partial(lit_rl.QRDQN, kappa=0.3, conservative={"weight": 2}, imitation={"margin": 0.4}), 1),
        (functools.partial(lit_rl.DQN, munchausen={"temperature": 0.5, "floor": -0.2}), 2),
        (functools.partial(lit_rl.C51, v_max=9, conservative={"weight": 2}, imitation={"margin": 0.4}), 0),
    ],
)
def test_given_numbers_make_the_loss_that_they_would_without_a_scale(make, degree):
    """Its twin has no scale, and networks that give the same values in the environment's units."""
    agent = make(**SMALL)
    data = lit_rl.OfflineDataModule(recorded(DISCRETE, 1), 5, env=tasks.Noise)
    make_trainer().fit(agent, data)
    factor = float(agent.reward_scale)
    twin = make(**SMALL, reward_scale=1)
    twin.build(agent.spaces)
    weights = agent.state_dict()
    last_layers = {name: value / factor for name, value in weights.items() if "readout" in name and degree}
    twin.load_state_dict(weights | last_layers, strict=False)
    batch = all_transitions(data)
    assert agent.loss(batch).total.item() == pytest.approx(factor**degree * twin.loss(batch).total.item(), rel=1e-4)


def test_a_temperature_that_is_given_is_in_the_environment_s_units():
    env = functools.partial(tasks.Bandit, spaces.Discrete(2), lambda action, _: 500 * action)
    agent = learn(lit_rl.SAC, env, 200, temperature=500, learn_temperature=False)
    actions, _ = agent.predict(np.zeros((4000, 1)), deterministic=False)
    assert actions.mean() == pytest.approx(1 / (1 + np.exp(-1)), abs=0.03)
    assert agent.trainer.callback_metrics["train/temperature"] == pytest.approx(500)


@pytest.mark.parametrize("size", [1e-3, 1, 1e3])
@pytest.mark.parametrize("head", ["MeanHead", "CategoricalHead"])
def test_imitation_with_no_arguments_puts_the_shown_action_first_against_a_task_that_costs(head, size):
    """Unseen actions would keep a value near 0, far above that of the shown one."""
    agent = lit_rl.QAgent(head=head, imitation=lit_rl.Imitation(), hidden_sizes=[32], lr=1e-2)
    shown = one_step(np.float32([[-1], [1]]), [1, 2], np.full(2, -size))
    env = functools.partial(tasks.Noise, tasks.Bandit.observation_space)
    make_trainer().fit(agent, lit_rl.OfflineDataModule(shown, 300, env=env, batch_size=16))
    assert agent.predict(np.float32([[-1], [1]]))[0].tolist() == [1, 2]
    assert agent.q_values([1.0])[2] == pytest.approx(-size, rel=0.1)


def test_the_scale_is_saved_logged_and_exported():
    agent = lit_rl.R2D2(**SMALL, recurrence=REMEMBERS_REWARDS)
    fit(agent, paid(tasks.Noise, 1e4), callbacks=[lit_rl.callbacks.RunCheckpoint("run")])
    factor = float(agent.reward_scale)
    assert factor < 1e-3 and agent.trainer.callback_metrics["train/reward_scale"] == pytest.approx(factor)
    assert lit_rl.load("run/last.ckpt").reward_scale == factor

    names, _ = lit_rl.export(agent, "policy.pt2")
    state = agent.snapshot().initial_state(1)
    state["last_reward"] += 1e4
    obs = torch.ones(1, 3)
    inputs = [obs, *(state[name.removeprefix("state.")] for name in names[1:])]
    exported = torch.export.load("policy.pt2").module()(*inputs)
    hidden = agent.memory.step(agent.features(obs), state)[1]["hidden"]
    assert any(output.shape == hidden.shape and torch.allclose(output, hidden, atol=1e-5) for output in exported)


class PaysByRank(tasks.Bandit):
    def __init__(self):
        super().__init__(DISCRETE, lambda *_: 1 + 99 * int(os.environ["LOCAL_RANK"]))


def test_all_ranks_use_the_scale_of_the_one_with_the_largest_returns():
    ranks = ["--config=ddp", "--trainer.devices=2", "--trainer.accelerator=cpu", "--evaluation.episodes=0"]
    sizes = ["--data.total_steps=64", "--data.warmup_steps=32", "--data.batch_size=4"]
    on_two_ranks("fit", "--model=DQN", "--data.env=test_units:PaysByRank", *ranks, *sizes, "--run_dir=run")
    assert metrics("run")[-1]["train/reward_scale"] == pytest.approx(4 / 100)


def test_a_scale_that_is_given_stays_and_batches_keep_the_environment_s_rewards():
    batches = []
    agent = lit_rl.DQN(**SMALL, reward_scale=0.25, n_step=1)
    fit(agent, paid(tasks.Counter, 1000), 44, callbacks=[keeping(batches)])
    assert agent.reward_scale == 0.25 and (batches[0].reward == 1000).all()


def test_a_bad_scale_or_support_is_refused():
    run = ["fit", "--model=C51", "--data.env=CartPole-v1"]
    assert "reward_scale" in refuse(*run, "--model.reward_scale=big")
    assert "reward_scale must be" in refuse(*run, "--model.reward_scale=0")
    assert "Give both" in refuse(*run, "--model.v_max=-5")
    assert "reward_scale: 0.01" in succeed(*run, "--model.reward_scale=1e-2", "--print_config")
