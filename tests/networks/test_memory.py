"""A memory for PPO, the actor-critics and cloning."""

import functools

import numpy as np
import pytest
import tasks
import torch
import zoo
from gymnasium import spaces
from helpers import SMALL, UNSCALED, all_transitions, fit, learn, make_trainer
from rollouts import train

import lit_rl
from lit_rl.envs import TrafficJunction
from lit_rl.networks.memory import rnn
from lit_rl.networks.memory.base import History, unroll
from lit_rl.spaces import ActionLayout
from lit_rl.training.rollout_steps import unrolled
from lit_rl.types.batches import fields_of, from_fields

MEMORY = {"hidden_size": 8, "last_reward": True}
STEERING = functools.partial(tasks.Cue, 3, continuous=True)


@pytest.mark.parametrize(
    ("env", "cell"),
    [("Taxi-v4", "lstm"), (STEERING, "gru"), (functools.partial(TrafficJunction, add_rate=0.9), "gru")],
    ids=["masks", "short episodes", "a changing team"],
)
def test_ppo_s_unroll_equals_stepping_one_at_a_time(env, cell):
    agent = lit_rl.PPO(recurrence={**MEMORY, "cell": cell, "sequence_length": 6}, passes=1, lr=1e-30, **UNSCALED)
    train(agent, env, 1, num_envs=2, rollout_length=16)
    torch.nn.init.normal_(agent.policy.last.weight)  # so that the memory matters
    for batch in train(agent, env, 64, num_envs=2, rollout_length=16):
        steps, features = unrolled(batch, agent.memory, agent.features)
        log_prob, _ = agent.policy.assess(agent.actor(features), steps.get("mask"), steps["choice"])
        real = steps["weight"] > 0
        torch.testing.assert_close(log_prob[real], steps["log_prob"][real], atol=1e-4, rtol=0)
        assert log_prob[real].std() > 0.01 or not real.any()


def test_ppo_s_padding_gets_no_gradient():
    agent = lit_rl.PPO(recurrence={**MEMORY, "sequence_length": 5}, passes=1, entropy_weight=1)
    batches = train(agent, "CartPole-v1", 14, num_envs=2, rollout_length=7, batch_size=14)
    batch = next(batch for batch in batches if not batch.weight.all())
    batch.obs.requires_grad_()
    agent.loss(batch).total.backward()
    assert torch.equal(batch.obs.grad.abs().sum(-1) > 0, batch.weight > 0)


def test_ppo_bootstraps_a_time_limit_with_the_memory_before_the_reset():
    memory = {**MEMORY, "sequence_length": None}
    agent = lit_rl.PPO(
        recurrence=memory, gamma=0.5, gae_lambda=1, passes=1, lr=1e-30, normalize_values=False, **UNSCALED
    )
    env = functools.partial(tasks.Counter, 2, terminates=False, truncates=True)
    (batch,) = train(agent, env, 4, num_envs=1, rollout_length=4, batch_size=4)
    state = {name: torch.from_numpy(zeros) for name, zeros in agent.initial_state(1).items()}
    for time in range(2):
        state = agent.memory.step(batch.obs[:, time], state)[1]
        state.update(
            last_action=batch.choice[:, time], last_reward=batch.reward[:, time, None], started=torch.ones(1, 1)
        )
    last = agent.critic(agent.memory.step(torch.tensor([[2.0]]), state)[0]).item()
    assert batch.returns[0, 1].item() == pytest.approx(batch.reward[0, 1].item() + 0.5 * last, abs=1e-6)


@pytest.mark.parametrize("cls", [lit_rl.SAC, lit_rl.TD3, lit_rl.IQL])
def test_a_replayed_unroll_equals_stepping_and_padding_gets_no_gradient(cls):
    agent = cls(**SMALL, recurrence={**MEMORY, "sequence_length": 5, "burn_in": 0, "stride": 5})
    data = fit(agent, STEERING, 44)
    batch = all_transitions(data).padded_to(5)[:4]
    features = unroll(agent.memory, agent.features, batch)[:, :, 0]
    state = None
    for time in range(3):
        reward = batch.state["last_reward"][:, time, 0, 0].numpy()
        acted, state = agent.predict(batch.obs[:, time, 0].numpy(), state, reward=reward)
        unrolled_actions = agent.acting.policy.head(features[:, time], None, {}, False).actions
        assert unrolled_actions.detach().numpy() == pytest.approx(acted, abs=1e-5)
        state["last_action"] = batch.action[:, time, 0].numpy()
    obs = batch.obs.clone().requires_grad_()
    loss = agent._complete_phases()[0].loss(from_fields(lit_rl.Trajectory, {**fields_of(batch), "obs": obs}))
    loss.total.backward()
    assert (obs.grad.abs().sum((-2, -1)) > 0).tolist() == [[True] * 3 + [False] * 3] * 4
    assert loss.errors.shape == (4,)


def test_the_critic_s_phase_trains_the_memory_and_the_actor_s_does_not():
    agent = lit_rl.TD3(**SMALL, recurrence=MEMORY)
    fit(agent, STEERING, 44)
    memory = set(agent.memory.parameters())
    assert [memory <= set(own) for own in agent.run_state.learner.trained_by.values()] == [True, False]
    assert (agent.memory, agent.target_memory) in agent.target_pairs()


def test_ppo_recalls_a_cue():
    agent = lit_rl.PPO([16], recurrence={"hidden_size": 16, "sequence_length": 8}, passes=4, lr=1e-2)
    train(agent, tasks.Cue, 2560, num_envs=8, rollout_length=16)
    assert lit_rl.evaluate(agent, tasks.Cue, 40).return_mean == 1


@pytest.mark.parametrize("cls", [lit_rl.SAC, pytest.param(lit_rl.TD3, marks=pytest.mark.exhaustive)])
def test_an_actor_critic_recalls_a_cue(cls):
    memory = {"hidden_size": 16, "sequence_length": 3, "burn_in": 0, "last_action": False}
    agent = learn(cls, STEERING, 250, recurrence=memory, actor_lr_scale=0.3, data={"batch_size": 32})
    assert lit_rl.evaluate(agent, STEERING, 40).return_mean == 1


def test_cloning_recalls_a_cue():
    def episode(cue):
        obs = np.float32([[cue, 0], [0, 0.25], [0, 0.5], [0, 0.75], [0, 1]])
        ends = {"rewards": np.zeros(4), "terminals": np.arange(4) == 3}
        return {"observations": obs, "actions": np.array([0, 0, 0, cue > 0], int), **ends}

    agent = lit_rl.BC([16], recurrence={"hidden_size": 16, "sequence_length": None}, lr=2e-2)
    make_trainer().fit(agent, lit_rl.OfflineDataModule([episode(-1), episode(1)], 100, batch_size=8, env=tasks.Cue))
    assert lit_rl.evaluate(agent, tasks.Cue, 40).return_mean == 1


def test_players_who_join_start_sequences_with_a_clear_memory():
    agent = lit_rl.SAC(**SMALL, recurrence={**MEMORY, "sequence_length": 4, "stride": 4, "burn_in": 0})
    batch = all_transitions(fit(agent, zoo.Shifts, 8, num_envs=1, warmup_steps=4))
    assert batch.n_step_reward[:, :-1, 0].tolist() == [[1, 1, 0], [10, 10, 10]] * 2
    assert not batch.state["hidden"].any()
    assert batch.state["started"][:, :2, 0, 0].tolist() == [[0, 1]] * 4


@pytest.mark.parametrize(
    ("options", "message"), [({"burn_in": 2}, "no replay"), ({"stored_state": False}, "stored_state")]
)
def test_ppo_refuses_what_only_a_replay_can_do(options, message):
    with pytest.raises(lit_rl.ConfigError, match=message):
        lit_rl.PPO(recurrence=options)


def test_an_unbounded_last_action_is_fed_in_as_it_is():
    env = functools.partial(tasks.Noise, None, spaces.Box(-np.inf, np.inf, (1,)))
    train(agent := lit_rl.PPO(recurrence=MEMORY, passes=1), env, 16, num_envs=1, rollout_length=16)
    assert (agent.memory.centre.item(), agent.memory.radius.item()) == (0, 1)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_fused_stretches_between_ends_give_the_values_and_gradients_of_stepping(cell, monkeypatch):
    options = lit_rl.Recurrence(cell=cell, hidden_size=5, layers=2, last_action=False)
    core = options.make(3, ActionLayout(spaces.Discrete(2)), "tanh", 1.0)
    features, ended = torch.randn(4, 16, 3), torch.zeros(4, 16, dtype=torch.bool)
    state = {name: torch.randn(4, 2, 5) for name in core.stored}
    ended[0, 0] = ended[1, 6] = ended[2, 6] = ended[3, 15] = True
    assert rnn._unbroken_stretches(ended) == [1, 6, 9]

    def outcome():
        output = core.unroll(features, History(state, ended=ended))
        return output, torch.autograd.grad(output.square().sum(), list(core.parameters()))

    fused = outcome()
    monkeypatch.setattr(rnn, "MIN_FUSED_STEPS", 99)
    torch.testing.assert_close(fused, outcome(), rtol=1e-4, atol=1e-4)
