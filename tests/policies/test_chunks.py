"""Plans of several actions, for built-in agents and for a user's."""

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from helpers import SMALL, all_transitions, make_trainer

import lit_rl
from lit_rl.data.datasets.loading import load_dataset
from lit_rl.functional import weighted_mean
from lit_rl.networks import MLP
from lit_rl.spaces import Spaces
from lit_rl.types.needs import Needs

BOXES = Spaces(spaces.Box(-9, 9, (1,)), spaces.Box(-1, 1, (1,)))
OPEN_LOOP = lit_rl.ActionSequence(3, temporal_ensemble=False)


class Planner(lit_rl.OffPolicyAgent):
    followed = ()

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.action_sequence = OPEN_LOOP

    def make_networks(self, features):
        self.net = MLP(features, [32], 3)

    def act(self, obs, mask, exploring):
        return self.net(self.features(obs)).unsqueeze(-1)

    def loss(self, batch):
        errors = (self.act(batch.obs, None, False) - batch.action).square().sum(-1)
        return lit_rl.Loss(weighted_mean((errors * batch.action_valid).mean(1), batch.weight))


def episode(first_obs, actions):
    steps = len(actions)
    seen = first_obs + np.arange(steps + 1.0)[:, None]
    return {
        "obs": seen,
        "actions": np.array(actions),
        "rewards": np.zeros(steps),
        "terminals": np.arange(steps) == steps - 1,
    }


def play(agent, obs, steps):
    state = None
    actions = []
    for _ in range(steps):
        action, state = agent.predict(obs, state)
        actions.append(action)
    return np.ravel(actions)


@pytest.mark.parametrize("sequences", [False, True])
def test_a_batch_says_which_actions_of_a_plan_are_real(sequences):
    loaded = load_dataset(
        [episode(0, [0.1, 0.2, 0.3, 0.4])], needs=Needs(sequences=sequences, sequence_length=4, stride=4)
    )
    batch = all_transitions(loaded.storage, action_sequence=3)
    valid = batch.action_valid[0, :4, 0] if sequences else batch.action_valid
    assert valid.int().tolist() == [[1, 1, 1], [1, 1, 1], [1, 1, 0], [1, 0, 0]]


@pytest.mark.parametrize(
    ("padding", "actions", "weights"),
    [
        (None, [0.3, 0.4, 0.4], [1.5, 1.5, 0]),
        ("repeat", [0.3, 0.4, 0.4], [1, 1, 1]),
        ("zeros", [0.3, 0.4, 0], [1, 1, 1]),
    ],
)
def test_padding(padding, actions, weights):
    batch = all_transitions(load_dataset([episode(0, [0.1, 0.2, 0.3, 0.4])]).storage, action_sequence=3)
    plans, counted = lit_rl.ActionSequence(3, padding=padding).targets(batch)
    assert plans[2, :, 0].tolist() == pytest.approx(actions)
    assert counted[2].tolist() == weights


@pytest.mark.parametrize(
    "make",
    [
        lambda: Planner(lr=1e-2),
        lambda: lit_rl.BC([32], action_sequence=OPEN_LOOP, lr=1e-2),
        lambda: lit_rl.CQNAS(3, False, hidden_sizes=[32], imitation=lit_rl.Imitation(), lr=1e-2),
    ],
)
def test_padded_actions_are_not_learned(make):
    """Most episodes end after one step, and their padding would outvote the one that goes on."""
    episodes = [episode(0, [0.8])] * 4 + [episode(0, [0.8, -0.8, 0.2]), episode(4, [-1, 1])]
    agent = make()
    make_trainer().fit(agent, lit_rl.OfflineDataModule(episodes, 200, batch_size=32))
    np.testing.assert_allclose(play(agent, np.zeros(1), 3), [0.8, -0.8, 0.2], atol=0.1)


def test_discrete_actions_are_planned_too():
    agent = lit_rl.BC([32], action_sequence=lit_rl.ActionSequence(3, False, played=2), lr=1e-2)
    make_trainer().fit(agent, lit_rl.OfflineDataModule([episode(0, [2, 0, 1])], 60))
    actions = play(agent, np.zeros(1), 4)
    assert actions.dtype.kind == "i" and actions.tolist() == [2, 0, 2, 0]
    with pytest.raises(lit_rl.ConfigError, match="cannot heed the action masks"):
        agent.predict(np.zeros(1), action_masks=[1, 0, 0])


@pytest.mark.parametrize("make", [Planner, lambda: lit_rl.FlowBC(OPEN_LOOP, **SMALL)])
def test_only_rows_that_need_a_plan_are_computed(make):
    agent = make()
    agent.build(BOXES)
    policy = agent.snapshot()
    rows = []
    agent.encoder.register_forward_hook(lambda module, given, features: rows.append(len(features)))
    state = None
    whole_state = policy.initial_state(2)
    for step, obs in enumerate(np.random.default_rng(0).normal(size=(6, 2, 1)).astype(np.float32)):
        restarts = np.array([False, step == 1])
        actions, state = agent.predict(obs, state, episode_start=restarts)
        for entry in whole_state.values():
            entry[restarts] = 0
        wanted, whole_state, _, _ = policy.step(torch.from_numpy(obs), None, whole_state)
        np.testing.assert_allclose(actions, wanted.clamp(-1, 1), atol=1e-6)
    assert rows == [2, 1, 1, 1]


@pytest.fixture(scope="module")
def two_ways():
    """A flow policy for demonstrations that go left twice in a quarter of the episodes, and else right twice."""
    torch.manual_seed(0)
    episodes = [episode(0, [-0.7, -0.7])] + [episode(0, [0.7, 0.7])] * 3 + [episode(5, [-1, 1])]
    agent = lit_rl.FlowBC(lit_rl.ActionSequence(2, False), hidden_sizes=[32, 32], flow_steps=16, lr=1e-2)
    make_trainer().fit(agent, lit_rl.OfflineDataModule(episodes, 700, pauses="keep"))
    return agent


def test_a_flow_policy_takes_each_way_as_often_as_the_demonstrations(two_ways):
    obs = np.zeros((2000, 1))
    first, state = two_ways.predict(obs, deterministic=False)
    second, _ = two_ways.predict(obs, state, deterministic=False)
    assert np.mean(abs(abs(first) - 0.7) < 0.15) > 0.9
    assert np.mean(first < 0) == pytest.approx(0.25, abs=0.07)
    assert np.mean(first * second > 0) > 0.97
    np.testing.assert_allclose(play(two_ways, np.zeros(1), 2), 0.7, atol=0.1)


def test_its_export_takes_the_noise_as_an_input(two_ways):
    inputs, outputs = lit_rl.export(two_ways, "policy.onnx")
    assert inputs[-1] == "noise" and not any("noise" in name for name in outputs)
    obs = np.zeros((50, 1), np.float32)
    state = {f"state.{name}": zeros for name, zeros in two_ways.initial_state(50).items()}
    torch.manual_seed(1)
    noise = torch.randn(50, 2, 1).numpy()
    torch.manual_seed(1)
    wanted, _ = two_ways.predict(obs, deterministic=False)
    actions, *_ = onnxruntime.InferenceSession("policy.onnx").run(None, {"obs": obs, "noise": noise, **state})
    np.testing.assert_allclose(actions, wanted, atol=1e-3)
    assert actions.min() < 0 < actions.max()


def test_cqnas_can_act_by_its_target_and_weigh_its_bellman_loss():
    batch = all_transitions(load_dataset([episode(0, [0.1, -0.2, 0.3])], BOXES).storage, action_sequence=4)
    losses = []
    for options in ({}, {"bellman_weight": 0.1, "act_with_target": True}):
        torch.manual_seed(0)
        agent = lit_rl.CQNAS(**SMALL, **options)
        agent.build(BOXES)
        losses.append(agent.loss(batch).total)
        before = agent.q_values(np.zeros(1))
        torch.nn.init.normal_(agent.critic.from_interval.weight)
        assert np.array_equal(before, agent.q_values(np.zeros(1))) == bool(options)
    torch.testing.assert_close(losses[1], 0.1 * losses[0])
