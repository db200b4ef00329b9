"""BC, IQL and TD3+BC against hand-worked losses and data with known answers."""

import functools

import numpy as np
import pytest
import tasks
import torch
from gymnasium import spaces
from helpers import SMALL, all_transitions, decay_over, fit, make_trainer
from one_step_data import one_step

import lit_rl

BOX = spaces.Box(-1, 3, (2,))


def train(cls, arrays, env, updates=300, lr=1e-2, **options):
    torch.manual_seed(0)
    agent = cls(**{"hidden_sizes": [32], "lr": lr, "lr_scheduler": decay_over(updates), **options})
    make_trainer().fit(agent, lit_rl.OfflineDataModule(arrays, updates, env=env))
    return agent


def noise(actions, masked=False, observations=tasks.Bandit.observation_space):
    return functools.partial(tasks.Noise, observations, actions, masked)


SHOWN = {
    "box": (BOX, [[2.5, 0], [-0.5, 1]]),
    "unbounded": (spaces.Box(-np.inf, np.inf, (1,)), [[4], [-2]]),
    "discrete": (spaces.Discrete(3, start=5), [7, 5]),
    "several": (spaces.MultiDiscrete([2, 4]), [[1, 3], [0, 2]]),
    "mixed": (tasks.GRIPPER, {"arm": [[1, -1], [0, 1.5]], "grip": [3, 1], "wrist": [[3], [1]]}),
}


@pytest.mark.parametrize("name", SHOWN)
@pytest.mark.parametrize("cls", [lit_rl.BC, pytest.param(lit_rl.IQL, marks=pytest.mark.exhaustive)])
def test_two_shown_actions_are_copied_in_every_space(cls, name):
    space, shown = SHOWN[name]
    agent = train(cls, one_step(obs := np.float32([[-1], [1]]), shown), noise(space), 200)
    actions = agent.predict(obs)[0]
    for key, wanted in shown.items() if name == "mixed" else [(None, shown)]:
        np.testing.assert_allclose(actions[key] if key else actions, wanted, atol=0.05)


def test_bc_takes_the_mean_of_two_ways_and_on_a_grid_the_commoner():
    arrays, env = one_step(np.zeros((4, 1)), [[-1, -1], [3, 3], [3, 3], [3, 3]]), noise(BOX)
    assert train(lit_rl.BC, arrays, env, 150).predict(tasks.ZERO)[0] == pytest.approx([2, 2], abs=0.1)
    assert train(lit_rl.BC, arrays, env, 50, codec=lit_rl.GriddedBox(3)).predict(tasks.ZERO)[0].tolist() == [3, 3]


def test_bc_learns_from_pixels_and_keeps_to_masks():
    rng = np.random.default_rng(0)
    sides, images = rng.integers(2, size=64), rng.integers(50, size=(64, 8, 8, 1), dtype=np.uint8)
    images[sides == 1, :, 4:] += 200
    env = noise(spaces.Discrete(3), True, spaces.Box(0, 255, (8, 8, 1), np.uint8))
    agent = train(
        lit_rl.BC, one_step(images, sides, action_masks=np.ones((64, 3))), env, 30, augmentation={"pixels": 1}
    )
    assert (agent.predict(images, action_masks=np.ones((64, 3)))[0] == sides).all()
    assert (agent.predict(images, action_masks=np.tile([0, 0, 1], (64, 1)))[0] == 2).all()


def test_beside_a_replay_only_demonstrations_are_copied():
    agent, shown = lit_rl.BC(**SMALL, lr=2e-2, normalize_obs=False), one_step(np.zeros((1, 1)), [[2.5, 0]])
    env = functools.partial(tasks.Bandit, BOX, lambda *_: 0)
    fit(agent, env, 600, warmup_steps=400, updates_per_step=1, demonstrations={"dataset": shown, "share": 0.25})
    assert agent.predict(tasks.ZERO)[0] == pytest.approx([2.5, 0], abs=0.05)


def trained_a_little(cls, **options):
    agent = cls(**SMALL, reward_scale=2, normalize_obs=False, **options)
    batch = all_transitions(fit(agent, functools.partial(tasks.Noise, None, BOX), 80), n_step=2)[:12]
    batch.weight = torch.rand(12)
    return agent, batch, (batch.action - 1) / 2


def test_iql_s_losses_match_a_twin():
    agent, batch, unit = trained_a_little(lit_rl.IQL, expectile=0.8, inverse_temperature=50, max_weight=1.5)
    pairs = torch.cat([batch.obs, unit], 1)
    with torch.no_grad():  # so that advantages have both signs
        agent.value.last.bias += (agent.target_critic(pairs).amin(0) - agent.value(batch.obs)).median()
    advantage = torch.minimum(*agent.target_critic(pairs))[:, 0] - agent.value(batch.obs)[:, 0]
    target = 2 * batch.reward + batch.discount * agent.value(batch.next_obs)[:, 0].detach()
    normal = torch.distributions.Normal(agent.policy.last(agent.actor(batch.obs)).tanh(), agent.policy.log_std.exp())
    emphasis = (50 * advantage.detach()).exp().clamp(max=1.5)
    rows = (agent.critic(pairs)[..., 0] - target).square().sum(0) + (0.8 - (advantage < 0).float()).abs() * advantage**2
    wanted, trained = (
        (batch.weight * (rows - emphasis * normal.log_prob(unit).sum(1))).mean(),
        [p for p in agent.parameters() if p.requires_grad],
    )
    assert 0 < (emphasis == 1.5).sum() < 12
    torch.testing.assert_close(total := agent.loss(batch).total, wanted)
    torch.testing.assert_close(torch.autograd.grad(total, trained), torch.autograd.grad(wanted, trained))


def test_td3bc_s_actor_loss_matches_a_twin():
    agent, batch, unit = trained_a_little(lit_rl.TD3BC)
    batch.weight, actions, trained = torch.ones(12), agent.actor(batch.obs), list(agent.actor.parameters())
    values = agent.critic(torch.cat([batch.obs, actions], 1))[0]
    wanted = -2.5 * values.mean() / values.abs().mean().detach() + torch.nn.functional.mse_loss(actions, unit)
    torch.testing.assert_close(total := agent.actor_loss(batch).total, wanted)
    torch.testing.assert_close(torch.autograd.grad(total, trained), torch.autograd.grad(wanted, trained))


def test_iql_learns_the_expectile_and_carries_it_back_a_step():
    """The second of two steps pays 0 or 1 by its action, equally often. The 0.8 expectile of that is 0.8."""
    episodes = [
        {"observations": [[-1.0], [1.0]], "actions": [0, last], "rewards": [0, last], "terminals": [0, 1]}
        for last in range(2)
    ]
    agent = train(
        lit_rl.IQL, episodes, noise(spaces.Discrete(2)), expectile=0.8, inverse_temperature=3, gamma=0.5, target_tau=0.5
    )
    features = agent.features(torch.tensor([[-1.0], [1.0]]))
    assert (agent.value(features) / agent.reward_scale).flatten().tolist() == pytest.approx([0.4, 0.8], abs=0.03)
    sampled = agent.predict(np.ones((4000, 1)), deterministic=False)[0]
    assert sampled.mean() == pytest.approx(1 / (1 + np.exp(-3)), abs=0.02)


def test_td3bc_moves_from_the_data_s_mean_by_what_its_weight_allows():
    """With Q = 10 + a and actions around 0, the loss a² − 2.5·Q/|Q| is least at a = 1.25 / (10 + a)."""
    actions = np.linspace(-1, 1, 101)[:, None]
    arrays = one_step(np.zeros((101, 1)), actions, 10 + actions[:, 0])
    agent = train(lit_rl.TD3BC, arrays, noise(spaces.Box(-1, 1, (1,))), 600, lr=2e-2, actor_lr_scale=0.1)
    assert agent.predict(tasks.ZERO)[0].item() == pytest.approx(0.1235, abs=0.03)


@pytest.mark.parametrize("scale", [0.1, 1000])
def test_a_relative_margin_follows_the_rewards(scale):
    """Only action 1 is shown. Its value is the reward, and the others end at least a tenth of that below."""
    arrays = one_step(np.zeros((2, 1)), [1, 1], np.full(2, -scale))
    agent = train(lit_rl.DQN, arrays, noise(spaces.Discrete(3)), 400, imitation={"relative_margin": 0.1})
    others, shown = np.delete(values := agent.q_values(tasks.ZERO), 1), values[1]
    assert shown == pytest.approx(-scale, rel=0.02) and others.max() < shown - 0.099 * scale
