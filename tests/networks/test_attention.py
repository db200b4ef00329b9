"""Attention as a memory."""

import functools

import lightning as L
import numpy as np
import pytest
import tasks
import torch
from gymnasium import spaces
from helpers import SMALL, UNSCALED, all_transitions, fit, make_trainer
from rollouts import train

import lit_rl
from lit_rl.envs import TrafficJunction
from lit_rl.networks.memory.base import History, Memory, unroll
from lit_rl.networks.memory.recurrence import Cell, StateLayout
from lit_rl.spaces import ActionLayout
from lit_rl.training.rollout_steps import unrolled

ATTENTION = {"cell": "attention", "hidden_size": 8, "heads": 2, "window": 4, "layers": 2, "last_reward": True}
REACH = 6  # of those two blocks together
JUNCTION = functools.partial(TrafficJunction, add_rate=0.9, max_episode_steps=11)
slow = functools.partial(pytest.param, marks=pytest.mark.exhaustive)


def make_memory(**options):
    torch.manual_seed(0)
    recurrence = lit_rl.Recurrence(**{**ATTENTION, "last_action": False, "last_reward": False, **options})
    memory = recurrence.make(3, ActionLayout(spaces.Discrete(2)), "tanh", 1.0)
    for block in memory.blocks:
        torch.nn.init.normal_(block.lag_bias, std=0.1)
    return memory


def stepped(memory, features):
    """The outputs `[B, T, size]` of acting from an episode's start, and the state before each step."""
    states = [{name: torch.from_numpy(zeros) for name, zeros in memory.initial_state(len(features)).items()}]
    outputs = []
    for step in features.unbind(1):
        output, state = memory.step(step, states[-1])
        outputs.append(output)
        states.append(state)
    return torch.stack(outputs, 1), states[:-1]


@pytest.mark.parametrize("layers", [1, 3])
@pytest.mark.parametrize("start", [0, 2, 11])
def test_stepping_equals_the_unroll_of_a_sequence_after_its_context(layers, start):
    memory = make_memory(layers=layers)
    episode = torch.randn(2, 16, 3)
    expected, states = stepped(memory, episode)
    features = torch.cat([torch.randn(2, memory.context, 3), episode], 1)[:, start:]
    history = History({}, memory.context, real_context=torch.full((2,), min(start, memory.context)))
    torch.testing.assert_close(memory.unroll(features, history), expected[:, start:])
    if start >= memory.context:
        cache = memory.caches(features, history)(torch.tensor([0, 1]), torch.tensor([2, 2]))
        torch.testing.assert_close(cache, {name: states[start + 2][name] for name in ("keys", "values")})


@pytest.mark.parametrize(("age", "first_read"), [(0, 12), (2, 10), (12, 12 - REACH)])
def test_a_step_reads_its_window_and_nothing_before_its_episode_or_after_itself(age, first_read):
    features = torch.randn(1, 15, 3, requires_grad=True)
    ages = torch.cat([torch.arange(12 - age), torch.arange(age + 3)]).clamp(max=3)
    outputs = make_memory().unroll(features, History({"age": ages.view(1, -1, 1)}))
    outputs[0, 12, 0].backward()
    assert features.grad[0].abs().sum(1).nonzero().flatten().tolist() == list(range(first_read, 13))


@pytest.mark.parametrize("env", ["Taxi-v4", JUNCTION, slow("CartPole-v1")], ids=["masks", "a changing team", "ends"])
def test_ppo_s_ratio_is_1_before_any_update_also_where_episodes_began_in_an_earlier_rollout(env):
    """Its weights change a lot between rollouts, which are shorter than the context."""
    agent = lit_rl.PPO([8], recurrence={**ATTENTION, "sequence_length": 2}, passes=1, lr=0.05, **UNSCALED)
    acted = []
    checked = []

    def choose(hidden, *rest, exploring):
        if exploring:
            acted.append(hidden.clone())
        return type(agent.policy).choose(agent.policy, hidden, *rest, exploring=exploring)

    def check(trainer, _, batch, index):
        steps, features = unrolled(batch, agent.memory, agent.features)
        real = steps["weight"] > 0
        hidden = agent.actor(features)
        log_prob, _ = agent.policy.assess(hidden, steps.get("mask"), steps["choice"])
        torch.testing.assert_close(log_prob[real], steps["log_prob"][real], atol=1e-5, rtol=0)
        distances = (hidden[real, None] - torch.cat(acted)).abs().amax(-1).amin(1)
        assert (distances < 1e-5).all()
        assert not {"keys", "values"} & set(batch.state.keys())
        checked.append(int(real.sum()))

    spy = L.pytorch.callbacks.LambdaCallback(
        on_train_start=lambda *_: setattr(agent.policy, "choose", choose), on_train_batch_start=check
    )
    players = 1 if isinstance(env, str) else len(env().possible_agents)
    train(agent, env, 48, spy, num_envs=2, rollout_length=4, batch_size=8 * players)
    assert len(checked) >= 6 and sum(checked) > 16


def test_ppo_bootstraps_a_time_limit_with_the_steps_before_the_reset():
    memory = {**ATTENTION, "last_action": False, "last_reward": False, "sequence_length": None}
    agent = lit_rl.PPO(
        recurrence=memory, gamma=0.5, gae_lambda=1, passes=1, lr=1e-30, normalize_values=False, **UNSCALED
    )
    env = functools.partial(tasks.Counter, 2, terminates=False, truncates=True)
    (batch,) = train(agent, env, 4, num_envs=1, rollout_length=4, batch_size=4)
    features, _ = stepped(agent.memory, torch.tensor([[[0.0], [1.0], [2.0]]]))
    expected = batch.reward[0, REACH + 1] + 0.5 * agent.critic(features[0, 2])
    assert batch.returns[0, REACH + 1].item() == pytest.approx(expected.item(), abs=1e-5)


@pytest.mark.parametrize("cls", [lit_rl.DQN, slow(lit_rl.SAC)])
def test_replayed_sequences_equal_stepping_through_their_episode_and_rows_store_no_cache(cls):
    options = {**ATTENTION, "last_action": False, "last_reward": False, "sequence_length": 2, "stride": 2}
    agent = cls(**SMALL, **UNSCALED, recurrence=options)
    data = fit(agent, functools.partial(tasks.Counter, 12), 36, num_envs=1)
    assert not [name for name in data.storage.columns if name.endswith(("keys", "values", "age"))]
    batch = all_transitions(data)
    expected, _ = stepped(agent.memory, torch.arange(13.0).view(1, -1, 1))
    times = batch.obs[:, REACH:, 0, 0].long()
    assert times.max() == 12
    torch.testing.assert_close(unroll(agent.memory, agent.features, batch)[:, :, 0], expected[0, times])


@pytest.mark.exhaustive
def test_ppo_recalls_a_cue():
    memory = {"cell": "attention", "hidden_size": 16, "window": 8, "sequence_length": 8}
    agent = lit_rl.PPO([16], recurrence=memory, passes=4, lr=3e-3)
    train(agent, tasks.Cue, 2560, num_envs=8, rollout_length=16)
    assert lit_rl.evaluate(agent, tasks.Cue, 40).return_mean == 1


@pytest.mark.exhaustive
@pytest.mark.parametrize("sequence_length", [None, 1])
def test_cloning_recalls_a_cue_from_before_its_sequence(sequence_length):
    def episode(cue):
        obs = np.float32([[cue, 0], [0, 0.25], [0, 0.5], [0, 0.75], [0, 1]])
        ends = {"rewards": np.zeros(4), "terminals": np.arange(4) == 3}
        return {"observations": obs, "actions": np.array([0, 0, 0, cue > 0], int), **ends}

    memory = {"cell": "attention", "hidden_size": 16, "window": 4, "sequence_length": sequence_length}
    agent = lit_rl.BC([16], recurrence=memory, lr=1e-2)
    make_trainer().fit(agent, lit_rl.OfflineDataModule([episode(-1), episode(1)], 150, batch_size=8, env=tasks.Cue))
    assert lit_rl.evaluate(agent, tasks.Cue, 40).return_mean == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cell": "attention", "heads": 5}, "multiple of"),
        ({"cell": "attention", "window": 1}, "window"),
        ({"cell": "gru", "window": 8}, "for attention"),
        ({"cell": "transformer"}, "attention"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(lit_rl.ConfigError, match=message):
        lit_rl.Recurrence(**options)


def test_a_new_kind_of_memory_needs_only_its_own_class(monkeypatch):
    monkeypatch.setattr(Cell, "by_name", dict(Cell.by_name))

    class LastAction(Cell, name="last-action"):
        @classmethod
        def layout(cls, options):
            return StateLayout()

        def make_layers(self):
            pass

        def step(self, features, state):
            return self.inputs(features, state), state

        def unroll(self, features, history, *, time_first=False):
            inputs = self.inputs(features, history.state, time_first=time_first)
            return Memory.unroll(self, inputs, history, time_first=time_first)

    agent = lit_rl.PPO([8], recurrence={"cell": "last-action", "hidden_size": 8}, passes=1)
    train(agent, "CartPole-v1", 8, num_envs=1, rollout_length=8)
    assert type(agent.memory) is LastAction
