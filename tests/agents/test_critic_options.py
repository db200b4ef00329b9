"""What RLPD and SimBa add: random subsets of critics, a delayed actor, and residual networks."""

import collections
import functools

import numpy as np
import pytest
import tasks
import torch
from gymnasium import spaces
from helpers import SMALL, all_transitions, fit, learn, make_trainer
from lightning.pytorch.callbacks import LambdaCallback
from torch.nn import functional as F

import lit_rl
from lit_rl.networks import MLP
from lit_rl.networks.heads import Returns
from lit_rl.networks.layers import Residual

BOX = spaces.Box(-1, 1, (1,))


def test_a_target_is_the_least_of_a_random_pair():
    torch.manual_seed(0)
    ensemble, values = lit_rl.Ensemble(4, subset=2), torch.arange(4.0).view(4, 1)
    counts = collections.Counter(ensemble.reduce_values(values).item() for _ in range(1800))
    assert [counts[value] / 1800 for value in range(4)] == pytest.approx([3 / 6, 2 / 6, 1 / 6, 0], abs=0.03)
    assert ensemble.reduce(Returns(values), "mean").mean() == 1.5
    assert lit_rl.Ensemble(4, "mean", 1).reduce(Returns(torch.arange(2.0), torch.tensor([[0.0, 1]] * 4))).mean() == 1
    with pytest.raises(lit_rl.ConfigError, match="subset"):
        lit_rl.Ensemble(2, subset=3)


@pytest.mark.parametrize("actions", [BOX, spaces.Discrete(3)])
def test_sac_s_two_phases_add_up_to_its_joint_loss_and_the_actor_waits(actions):
    agent, stepped = lit_rl.SAC(**SMALL, actor_every_updates=3, actor_hidden_sizes=[5]), []
    watch = LambdaCallback(
        on_before_optimizer_step=lambda *_: stepped.append(
            {n.split(".")[0] for n, p in agent.named_parameters() if p.grad is not None}
        )
    )
    batch = all_transitions(fit(agent, functools.partial(tasks.Noise, None, actions), 64, [watch]))
    assert stepped == ([{"critic"}] * 3 + [{"actor", "temperature"}]) * 2 and agent.actor.last.in_features == 5
    torch.manual_seed(0)
    joint = agent.loss(batch).total
    torch.manual_seed(0)
    torch.testing.assert_close(agent.actor_loss(batch).total + agent.critic_loss(batch).total, joint)


def test_without_entropy_in_the_target_sac_learns_the_plain_return():
    torch.manual_seed(0)
    options = {"gamma": 0.5, "temperature": 1.0, "learn_temperature": False, "entropy_in_target": False}
    agent = learn(lit_rl.SAC, functools.partial(tasks.Counter, 2, True, False), 200, **options)
    values = agent.critic(agent.features(torch.zeros(1, 1)), None).values / agent.reward_scale
    assert values.flatten().tolist() == pytest.approx([1.5] * 4, abs=0.05)


@pytest.mark.parametrize("cls", [lit_rl.SAC, lit_rl.TD3])
def test_rlpd_s_settings_find_the_best_action(cls):
    torch.manual_seed(0)
    env = functools.partial(tasks.Bandit, BOX, lambda action, _: -4 * (action[0] - 0.5) ** 2)
    options = {"ensemble": lit_rl.Ensemble(4, subset=2), "actor_every_updates": 2, "actor_lr_scale": 0.3}
    assert learn(cls, env, 300, hidden_sizes=[32, 32], layer_norm=True, **options).predict(tasks.ZERO)[
        0
    ] == pytest.approx(0.5, abs=0.12)


def test_a_residual_network_is_simba_s():
    network, x = MLP(3, [8, 8], 2, residual=True), torch.randn(5, 3)
    first, *blocks, _ = network.trunk
    hidden = first(x)
    for _, widen, _, narrow in blocks:
        hidden = hidden + narrow(widen(F.layer_norm(hidden, [8])).relu())
    torch.testing.assert_close(network(x), network.last(F.layer_norm(hidden, [8])))
    assert len(blocks) == 2 and widen.out_features == 32
    with pytest.raises(lit_rl.ConfigError, match="all are equal"):
        lit_rl.SAC(hidden_sizes=[8, 16], residual=True)


@pytest.mark.parametrize("name", ["Rainbow", "CQN", "SAC", "TD3", "IQL", "BC", "PPO", "PQN", "IC3Net"])
def test_every_agent_trains_its_residual_blocks(name):
    agent = getattr(lit_rl, name)(residual=True, **({} if name == "IC3Net" else SMALL))
    env = functools.partial(tasks.Noise, None, None if name in ("Rainbow", "PQN") else BOX)
    if agent.usual_data == "RolloutDataModule":
        data = lit_rl.RolloutDataModule(
            "lit_rl/PredatorPrey-v0", 32, num_envs=2, **({} if name == "IC3Net" else {"rollout_length": 8})
        )
    else:
        arrays = {"observations": np.eye(3), "actions": np.zeros(3), "rewards": np.ones(3), "terminals": np.ones(3)}
        data = lit_rl.OfflineDataModule(arrays, 4, env=env)
    make_trainer().fit(agent, data)
    blocks = [module for name, module in agent.named_modules() if isinstance(module, Residual) and "target" not in name]
    assert blocks and all(block[0].bias.any() for block in blocks)
