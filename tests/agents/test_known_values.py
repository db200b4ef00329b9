"""Agents learn the right numbers on tasks whose answers are known."""

import functools

import numpy as np
import pytest
import tasks
import torch
from gymnasium import spaces
from helpers import learn
from return_heads import HEADS

import lit_rl

ORIGIN = tasks.ZERO
UNIFORM = lit_rl.EpsilonGreedy(1, 1)
DISTRIBUTIONAL = list(HEADS)[1:]


def bandit(space, pay):
    return functools.partial(tasks.Bandit, space, pay)


@pytest.mark.parametrize(("terminates", "length", "value"), [(False, 5, 10), (True, 1, 1)])
@pytest.mark.parametrize("name", ["DQN", "QRDQN"])
def test_a_time_limit_is_bootstrapped_and_a_termination_is_not(name, terminates, length, value):
    env = functools.partial(tasks.Counter, length, terminates, scale=0)
    agent = learn(getattr(lit_rl, name), env, 200, gamma=0.9, reward_scale=0.2)
    assert agent.q_values(ORIGIN) == pytest.approx([value] * 2, rel=0.03)


@pytest.mark.quick_cases(0, 1)
@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("info", {}),
        ("observation", {"double": False, "dueling": False}),
        ("method", {"head": HEADS["quantile"], "prioritized": True}),
        ("info", {"head": HEADS["categorical"], "ensemble": lit_rl.Ensemble(3, "mix"), "noisy": True}),
    ],
)
def test_masks_reach_acting_exploration_and_the_target(source, options):
    task = tasks.Corridor(source)
    agent = learn(lit_rl.QAgent, lambda: tasks.Corridor(source), 200, gamma=0.5, n_step=1, **options)
    first, second = (agent.q_values(task.view(position)[0], task.MASKS[position]) for position in (0, 1))
    assert first == pytest.approx([1, 1, 1], abs=0.1)
    assert second == pytest.approx([1, -np.inf, 2], abs=0.1)


def test_discrete_actions_may_start_anywhere():
    agent = learn(lit_rl.DQN, bandit(spaces.Discrete(3, start=-1), lambda a, _: a == -1), 80)
    assert agent.predict(ORIGIN)[0] == -1


def test_each_dimension_of_a_nested_action_space_finds_its_best_choice():
    space = spaces.Dict(a=spaces.MultiDiscrete([2, 4], start=[5, 0]), b=spaces.Tuple([spaces.MultiBinary(2)]))
    agent = learn(lit_rl.DQN, bandit(space, lambda a, _: sum(a["a"] == [6, 2]) + sum(a["b"][0] == [1, 0])), 150)
    action = agent.predict(ORIGIN)[0]
    assert (action["a"].tolist(), action["b"][0].tolist()) == ([6, 2], [1, 0])


def test_quantiles_of_a_uniform_reward_are_learned():
    env = bandit(spaces.Discrete(1), lambda _, rng: rng.random())
    agent = learn(lit_rl.QRDQN, env, quantiles=4, kappa=0, data={"batch_size": 256})
    atoms, weights = agent.return_distribution(ORIGIN)
    assert atoms[0] == pytest.approx([1 / 8, 3 / 8, 5 / 8, 7 / 8], abs=0.05) and (weights == 0.25).all()


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("head", DISTRIBUTIONAL)
def test_two_peaks_are_learned_and_cvar_takes_the_safe_arm(head):
    env = bandit(spaces.Discrete(2), lambda risky, rng: rng.choice([0, 10]) if risky else 3)
    agent = learn(lit_rl.QAgent, env, 400, head=HEADS[head], exploration=UNIFORM, reward_scale=0.2)
    atoms, weights = agent.return_distribution(ORIGIN)
    mass = [weights[arm][abs(atoms[arm] - peak) < 1.5].sum() for arm, peak in [(0, 3), (1, 0), (1, 10)]]
    assert mass == pytest.approx([1, 0.5, 0.5], abs=0.15)
    assert agent.predict(ORIGIN)[0] == 1
    agent.trainer.save_checkpoint("agent.ckpt")
    assert lit_rl.load("agent.ckpt", cvar=0.25).predict(ORIGIN)[0] == 0


def test_importance_weights_undo_the_bias_of_priorities():
    env = bandit(spaces.Discrete(1), lambda _, rng: rng.random() < 0.1)
    samplers = [lit_rl.PrioritizedSampler(alpha=1, beta_start=beta, beta_end=beta) for beta in (1, 0)]
    corrected, biased = (learn(lit_rl.DQN, env, 200, data={"sampler": s}).q_values(ORIGIN).item() for s in samplers)
    assert corrected == pytest.approx(0.1, abs=0.04) and biased > 0.2


def test_munchausen_widens_the_action_gap_by_the_known_factor():
    options = lit_rl.Munchausen(temperature=0.1, scale=0.5, floor=-10)
    agent = learn(lit_rl.DQN, bandit(spaces.Discrete(2), lambda a, _: a), 200, munchausen=options, exploration=UNIFORM)
    assert agent.q_values(ORIGIN) == pytest.approx([-1, 1], abs=0.05)  # a gap of 1 / (1 − scale)


LOPSIDED = spaces.Box(np.float32([-1]), np.float32([9]))
BEST = 7.1  # the nearest centres are 8 at one level, and 7.12 at three, whose cells are 0.08 wide


def miss(cls, updates=500, **options):
    agent = learn(cls, bandit(LOPSIDED, lambda a, _: -abs(a[0] - BEST)), updates, **options)
    return abs(agent.predict(ORIGIN)[0].item() - BEST)


def test_three_levels_land_within_a_few_finest_cells_and_one_cannot():
    options = {"hidden_sizes": [32, 32], "exploration": lit_rl.GaussianNoise(0.3, 0.03, 1000)}
    assert miss(lit_rl.CQN, levels=3, **options) <= 0.2
    assert miss(lit_rl.CQN, 100, levels=1, **options) > 0.85


@pytest.mark.quick_cases(0, 1)
@pytest.mark.parametrize("head", DISTRIBUTIONAL)
def test_coarse_to_fine_learns_the_value_at_every_level_with_any_head(head):
    class Continuous(tasks.Counter):
        action_space = spaces.Box(-1, 1, (2,))

    options = {"gamma": 0.5, "n_step": 1, "levels": 2, "bins": 2, "exploration": UNIFORM}
    agent = learn(lit_rl.CQN, lambda: Continuous(scale=0), 150, head=HEADS[head], **options)
    np.testing.assert_allclose(agent.q_values(ORIGIN), np.full((2, 2, 2), 2), atol=0.15)


def test_a_plan_holds_the_action_for_each_later_step():
    class Alternating(tasks.Counter):
        action_space = spaces.Box(-1, 1, (1,))

        def step(self, action):
            wanted = 0.5 if self.steps % 2 else -0.5
            obs, _, *rest = super().step(action)
            return obs % 2, -abs(action[0] - wanted), *rest

    options = {
        "plan_length": 2,
        "temporal_ensemble": False,
        "levels": 1,
        "bins": 2,
        "n_step": 2,
        "gamma": 0.8,
    }
    agent = learn(lit_rl.CQNAS, lambda: Alternating(20), 200, exploration=UNIFORM, **options)
    first, state = agent.predict(ORIGIN)
    second, _ = agent.predict(ORIGIN, state)  # the same observation, so this comes from the plan
    again, _ = agent.predict(ORIGIN, state, episode_start=True)
    assert [first.item(), second.item(), again.item()] == [-0.5, 0.5, -0.5]


def test_a_grid_lets_a_discrete_agent_control_a_box():
    assert miss(lit_rl.QRDQN, 150, codec=lit_rl.GriddedBox(6)) == pytest.approx(0.1, abs=1e-5)


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("options", [{}, {"head": lit_rl.QuantileHead(5), "dropped_quantiles": 1}])
def test_sac_finds_the_best_action_and_meets_its_entropy_target(options):
    env = bandit(LOPSIDED, lambda a, _: -abs(a[0] - BEST))
    agent = learn(lit_rl.SAC, env, 500, hidden_sizes=[32, 32], temperature=0.5, **options)
    assert agent.predict(ORIGIN)[0].item() == pytest.approx(BEST, abs=0.3)
    assert agent.trainer.callback_metrics["train/entropy"] == pytest.approx(-1, abs=0.25)


def test_discrete_sac_learns_the_soft_optimum_under_masks():
    agent = learn(lit_rl.SAC, tasks.Corridor, 200, gamma=0.5, temperature=1, learn_temperature=False)
    actions, _ = agent.predict(np.ones(3000, int), deterministic=False, action_masks=np.tile([1, 0, 1], (3000, 1)))
    assert np.bincount(actions) / 3000 == pytest.approx([1 / (1 + np.e), 0, np.e / (1 + np.e)], abs=0.04)
    values = agent.critic(agent.features(torch.tensor([0])), None).values
    np.testing.assert_allclose(values.detach() / agent.reward_scale, 0.5 * np.log(np.e + np.e**2), atol=0.05)


@pytest.mark.exhaustive
def test_cqn_learns_to_reach_from_pixels():
    evaluation = lit_rl.callbacks.Evaluation(episodes=100)
    data = {"callbacks": [evaluation], "num_envs": 4}
    agent = learn(lit_rl.CQN, tasks.Reacher, 2000, lr=3e-3, levels=2, hidden_sizes=[64], data=data)
    assert agent.trainer.callback_metrics["eval/return_mean"] > -0.2
