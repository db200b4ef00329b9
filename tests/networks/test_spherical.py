"""SimbaV2's network, and the agent that is built from it."""

import functools

import numpy as np
import pytest
import tasks
import torch
from gymnasium import spaces
from helpers import fit, learn
from torch.nn import functional as F

import lit_rl
from lit_rl.networks.layers import Layers
from lit_rl.networks.spherical import UnitLinear

BOX = spaces.Box(-1, 1, (1,))


def test_each_member_of_a_trunk_matches_a_twin_of_the_paper_s_equations():
    trunk, _ = Layers([8], members=2, spherical=True).trunk(3)
    embedding, block = trunk
    x = torch.randn(5, 3)
    for member, found in enumerate(trunk(x.expand(2, 5, 3))):
        shifted = F.normalize(torch.cat([x, torch.full((5, 1), 3.0)], 1))
        hidden = F.normalize((2 / 8) ** 0.5 * shifted @ embedding.linear.weight[member])
        inner = ((2 / 32) ** 0.5 * hidden @ block.widen.weight[member]).relu()
        proposed = F.normalize(inner @ block.narrow.weight[member])
        torch.testing.assert_close(found, F.normalize(hidden + 0.5 * (proposed - hidden)))


@pytest.mark.parametrize("fast", [False, True])
def test_weights_keep_unit_length_while_they_learn(fast, uncompiled):
    agent = lit_rl.SimbaV2(hidden_sizes=[8, 8], lr=0.1, fast=fast)
    fit(agent, functools.partial(tasks.Noise, None, BOX))
    layers = [part for network in (agent.actor, agent.critic) for part in network.modules() if type(part) is UnitLinear]
    assert len(layers) == 14
    assert all(torch.allclose(layer.weight.norm(dim=-2), torch.ones(())) for layer in layers)


def test_it_finds_the_best_action_and_its_value():
    env = functools.partial(tasks.Bandit, BOX, lambda action, _: 300 - 200 * abs(action[0] - 0.4))
    agent = learn(lit_rl.SimbaV2, env, 400, hidden_sizes=[16], lr=3e-2)
    action = agent.predict(tasks.ZERO)[0].item()
    value = agent.greedy_values(torch.zeros(1, 1), None, None) / agent.reward_scale
    assert action == pytest.approx(0.4, abs=0.1) and value.item() == pytest.approx(300, abs=20)


def test_it_learns_from_hindsight_and_demonstrations_together():
    cells = np.float32([[0], [1]])
    obs = {"time": np.zeros((2, 2)), "achieved_goal": cells, "desired_goal": np.ones((2, 1))}
    shown = [{"observations": obs, "actions": [2], "rewards": [0.0], "terminals": [True]}]
    options = {"hindsight": {}, "demonstrations": {"dataset": shown, "share": 0.1}}
    agent = learn(lit_rl.SimbaV2, tasks.Line, 400, hidden_sizes=[16], gamma=0.9, lr=2e-2, data=options)
    assert lit_rl.evaluate(agent, tasks.Line, episodes=50).success_rate >= 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden_sizes": [8, 16]}, "all are equal"),
        ({"residual": True}, "Drop residual"),
        ({"head": "ImplicitQuantileHead"}, "takes a MeanHead"),
    ],
)
def test_what_it_cannot_be_is_refused(options, message):
    with pytest.raises(lit_rl.ConfigError, match=message):
        lit_rl.SimbaV2(**options)
