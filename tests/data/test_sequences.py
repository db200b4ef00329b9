"""Sequences out of the storage, and the agents that learn from them."""

import functools

import gymnasium as gym
import numpy as np
import pytest
import tasks
import torch
from gymnasium import spaces
from helpers import UNSCALED, all_transitions, fit, learn
from hypothesis import given
from hypothesis import strategies as st

import lit_rl
from lit_rl import functional as maths
from lit_rl.data.replay.storage import Storage
from lit_rl.policies.exploration import Moment
from lit_rl.spaces import Spaces
from lit_rl.training.encoding import sequence_errors
from lit_rl.types.batches import Trajectory, fields_of, from_fields
from lit_rl.types.needs import Needs


def sequences(length, context=0, stride=1):
    memory = {"stored_state": ("last_action", "started"), "memory_shapes": {"hidden": (1,)}}
    return Needs(sequences=True, sequence_length=length, context=context, stride=stride, **memory)


def stored(episodes, needs, capacity=1000):
    """Episodes of (length, terminated). A row's observation, reward, action and state all tell its id."""
    storage = Storage(Spaces(spaces.Box(0, np.inf, ()), spaces.Discrete(200)), capacity, needs=needs)
    for length, terminated in episodes:
        for age in range(length + 1):
            row = storage.written
            values = {"obs/": row, "action": [row], "reward": row * (age > 0), "back": age > 0, "state/hidden": [row]}
            values.update(terminated=terminated and age == length, opens=storage.opens(np.array(age)))
            storage.append({name: [value] for name, value in values.items()})
    return storage


@given(
    episodes=st.lists(st.tuples(st.integers(1, 12), st.booleans()), min_size=4, max_size=8),
    length=st.none() | st.integers(1, 6),
    burn_in=st.integers(0, 4),
    stride=st.integers(1, 4),
    n_step=st.integers(1, 4),
    capacity=st.integers(14, 60),
    fixed=st.booleans(),
)
def test_sequences_match_a_naive_twin(episodes, length, burn_in, stride, n_step, capacity, fixed):
    storage = stored(episodes, sequences(length, burn_in, stride), capacity)
    batch, expected, first = all_transitions(storage, n_step=n_step), [], 0
    if fixed and length:
        batch = batch.padded_to(storage.needs.most_replayed_steps)
    for steps, terminated in episodes:
        ages = range(0, steps, stride) if length else [0]
        expected += [(first + age, age, steps - age, terminated) for age in ages if first + age >= storage.oldest]
        first += steps + 1
    assert len(batch) == len(expected)
    for one, (start, age, left, terminated) in zip(batch, expected, strict=True):
        size, warm = min(left, length or left), min(age, burn_in) * (start - min(age, burn_in) >= storage.oldest)
        times = range(-burn_in, len(one.valid) - burn_in)
        assert one.valid[:, 0].tolist() == [-warm <= time < size for time in times]
        assert one.weight[:, 0].tolist() == [0 <= time < size for time in times]
        assert one.obs[:, 0].tolist() == [start + min(max(time, -warm), size) for time in times]
        assert one.reward[:, 0].tolist() == [(start + time + 1) * (-warm <= time < size) for time in times]
        assert one.state["hidden"] == start - warm
        assert one.state["started"][burn_in] == (age > 0) and one.state["last_action"][burn_in] == start
        for step in range(size):
            entry, count = burn_in + step, min(n_step, size - step)
            ends = terminated and step + count == left
            summed = sum(0.5**k * (start + step + k + 1) for k in range(count))
            assert one.n_step_reward[entry].item() == pytest.approx(summed)
            assert one.action[entry] == start + step + 1
            assert (one.ahead[entry], one.bootstrap[entry]) == (step + count, not ends)
            assert one.discount[entry] == (0 if ends else 0.5**count)
            assert one.terminated[entry] == (terminated and step + 1 == left)
        padding = slice(burn_in + size, None)
        assert one.terminated[padding].all() and not (one.bootstrap[padding].any() or one.n_step_reward[padding].any())


def test_flags_and_operations_of_whole_episodes():
    batch = all_transitions(stored([(5, True), (3, False)], sequences(None)), n_step=3)
    assert batch.steps == 5 and batch.ended is None
    assert batch.terminated[..., 0].int().tolist() == [[0, 0, 0, 0, 1, 1], [0, 0, 0, 1, 1, 1]]
    assert batch.bootstrap[..., 0].int().tolist() == [[1, 1, 0, 0, 0, 0], [1, 1, 1, 0, 0, 0]]
    joined = Trajectory.collate([batch[1], batch[0].padding()]).to("cpu")
    assert type(joined) is Trajectory
    assert joined.valid.sum((1, 2)).tolist() == joined.weight.sum((1, 2)).tolist() == [3, 0]
    assert joined[1].terminated.all() and not joined[1].bootstrap.any()
    short = all_transitions(stored([(2, False)], sequences(None)), n_step=3)[0]
    assert Trajectory.collate([short, batch[0]])[0].bootstrap[:, 0].int().tolist() == [1, 1, 0, 0, 0, 0]
    assert short.padded_to(4).obs[:, 0].tolist() == [0, 1, 2, 2, 2] and short.padded_to(4).terminated[2:].all()
    assert joined.flat_dict()["state.hidden"].flatten().tolist() == [6, 0]


@pytest.mark.parametrize("sampler", [lit_rl.UniformSampler(), lit_rl.PrioritizedSampler()])
def test_samplers_draw_only_the_starts_of_sequences(sampler):
    row_sampler = sampler.bind(stored([(9, True), (2, True)], sequences(8, stride=4)))
    assert set(row_sampler.sample(np.random.default_rng(0), 100, 0)[0].tolist()) == {0, 4, 8, 10}
    with pytest.raises(lit_rl.ConfigError, match="Raise warmup_steps and capacity"):
        sampler.bind(stored([(30, True)], sequences(None), 20)).sample(np.random.default_rng(0), 4, 0)


def test_priorities_mix_the_largest_and_the_mean_error_of_real_steps():
    errors, real = torch.tensor([[1.0, 2], [3, 99], [2, 99]]), torch.tensor([[1, 1], [1, 0], [1, 0]]).bool()
    assert sequence_errors(errors.flatten(), real, 0.9).tolist() == pytest.approx([0.9 * 3 + 0.1 * 2, 2])


def test_value_rescaling():
    assert maths.rescale(torch.tensor([-8.0, 0, 3])).tolist() == pytest.approx([-2.008, 0, 1.003])
    values = torch.tensor([-1e5, -1, -1e-4, 0, 1e-6, 0.5, 300])
    torch.testing.assert_close(maths.unrescale(maths.rescale(values)), values, rtol=1e-5, atol=0)


def frozen(env, **memory):
    """An untrained agent after warm-up, and every sequence that it stored."""
    agent = lit_rl.R2D2(
        lit_rl.Recurrence(**{"hidden_size": 8, "last_reward": True, **memory}), hidden_sizes=[8], **UNSCALED
    )
    data = fit(agent, env, 120, warmup_steps=200)
    return agent, all_transitions(data)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_stepping_one_at_a_time_equals_the_batched_unroll(cell):
    agent, batch = frozen(functools.partial(tasks.Noise, masked=True), cell=cell, layers=2, sequence_length=None)
    steps = agent._encode_sequences(batch).transitions
    unrolled = agent.q_function.utility(agent.critic(steps.obs["online"], agent.codec.legal(steps.mask)))
    for row, episode in enumerate(batch):
        state = None
        for time in range(episode.valid.sum()):
            obs, mask = episode.obs[time, 0].numpy(), episode.mask[time, 0].numpy()
            wanted = unrolled[time * len(batch) + row, 0].detach().numpy()
            reward = state and state["last_reward"][0]
            assert agent.q_values(obs, mask, state, reward)[mask] == pytest.approx(wanted[mask], abs=1e-5)
            _, state = agent.predict(obs, state, action_masks=mask, reward=reward)
            state["last_action"][:], state["last_reward"][:] = episode.action[time], episode.reward[time]


@pytest.mark.parametrize("start", [{"burn_in": 0}, {"burn_in": 3}, {"burn_in": 9, "stored_state": False}])
def test_a_stored_state_or_a_burn_in_carries_the_episode_so_far_into_a_sequence(start):
    env, features = functools.partial(tasks.Counter, 9), []
    for memory in ({"sequence_length": None}, {"sequence_length": 2, "stride": 2, **start}):
        torch.manual_seed(0)
        agent, batch = frozen(env, **memory)
        steps, real = agent._encode_sequences(batch)
        features.append(steps.obs["online"][real.flatten()].sort(0).values)
    torch.testing.assert_close(*features, atol=1e-3, rtol=0)


def test_padding_and_burn_in_get_no_gradient():
    agent, batch = frozen(functools.partial(tasks.Noise, masked=True), sequence_length=6, burn_in=2)
    padded = Trajectory.collate([*batch, batch[0].padding()])
    obs = padded.obs.clone().requires_grad_()
    loss_of = agent._complete_phases()[0].loss
    loss = loss_of(from_fields(Trajectory, {**fields_of(padded), "obs": obs})).total
    loss.backward()
    assert padded.valid[:, :2].any() and not batch.valid[:, 2:-1].all()
    assert torch.equal(obs.grad.abs().sum(-1) > 0, padded.weight > 0)
    assert loss.item() == pytest.approx(loss_of(batch).total.item(), rel=1e-5)
    assert all(parameter.grad.isfinite().all() for parameter in agent.memory.parameters())


def test_an_episode_start_clears_its_own_row_only():
    agent, _ = frozen(tasks.Noise, last_reward=False)
    obs = np.ones((2, 3), np.float32)
    first = agent.predict(obs)[1]
    second, restarted = (agent.predict(obs, first, starts)[1]["hidden"] for starts in (None, [True, False]))
    assert np.array_equal(restarted[0], first["hidden"][0]) and np.array_equal(restarted[1], second[1])
    assert not np.allclose(second, first["hidden"])
    with pytest.raises(lit_rl.ConfigError, match="pass reward"):
        (agent := frozen(tasks.Noise)[0]).predict(obs, agent.predict(obs)[1])


def score(agent, env, episodes=40):
    total = 0
    for seed in range(episodes):
        (obs, _), state, over = env.reset(seed=seed), None, False
        while not over:
            action, state = agent.predict(obs, state)
            obs, reward, over, _, _ = env.step(action)
            total += reward
    return total / episodes


def remembering(env=tasks.Cue, updates=150, **options):
    memory = lit_rl.Recurrence(hidden_size=16, **options.pop("memory", {"sequence_length": 4, "burn_in": 0}))
    return learn(lit_rl.R2D2, env, updates, gamma=0.9, recurrence=memory, data={"batch_size": 16}, **options)


def test_r2d2_remembers_a_cue_and_dqn_cannot():
    agent = remembering(updates=500, reward_scale=10, n_step=1)
    assert score(agent, tasks.Cue()) == 1 and agent.q_values([1, 0]).max() == pytest.approx(0.9**3, abs=0.08)
    assert score(learn(lit_rl.DQN, tasks.Cue, 150), tasks.Cue()) < 0.7


@pytest.mark.quick_cases(0, 5)
@pytest.mark.parametrize(
    "options",
    [
        {"head": lit_rl.CategoricalHead(11, 0, 1), "memory": {"cell": "gru", "sequence_length": None}},
        {"head": lit_rl.QuantileHead(4), "ensemble": lit_rl.Ensemble(), "normalize_obs": True},
        {"head": lit_rl.ImplicitQuantileHead(4, samples=4), "layer_norm": False, "n_step": 1, "updates": 250},
        {"head": lit_rl.LearnedFractionHead(4), "double": False},
        {"munchausen": lit_rl.Munchausen()},
        {"codec": lit_rl.CoarseToFine(2, 2)},
        pytest.param(
            {"codec": lit_rl.CoarseToFine(1, 2), "action_sequence": lit_rl.ActionSequence(2)},
            marks=pytest.mark.exhaustive,
        ),
        pytest.param({"codec": lit_rl.GriddedBox(2)}, marks=pytest.mark.exhaustive),
    ],
    ids=lambda options: "-".join(options),
)
def test_memory_combines_with_every_head_and_codec(options):
    env = functools.partial(tasks.Cue, 3, "codec" in options)
    assert score(remembering(env, **options), env(), 10) == 1


def test_a_time_limit_is_bootstrapped_through():
    endless = functools.partial(tasks.Counter, 5, scale=0)
    memory = lit_rl.Recurrence(hidden_size=8, sequence_length=5, burn_in=0, last_action=False)
    agent = learn(lit_rl.R2D2, endless, 200, gamma=0.9, recurrence=memory, data={"batch_size": 16})
    assert agent.q_values(tasks.ZERO) == pytest.approx([10, 10], abs=1)


def test_nested_stacked_images_train():
    space = spaces.Dict(image=spaces.Box(0, 255, (6, 6, 1), np.uint8), tile=spaces.Discrete(3))
    env = functools.partial(tasks.Noise, space, spaces.MultiDiscrete([2, 3]), masked=True)
    agent = lit_rl.R2D2(
        lit_rl.Recurrence(hidden_size=8, sequence_length=3, burn_in=1), augmentation=lit_rl.RandomShift(1)
    )
    agent.build(Spaces(gym.wrappers.FrameStackObservation(env(), 2).observation_space, env().action_space, True))
    before = [parameter.clone() for parameter in agent.encoder.parameters()]
    fit(agent, env, frame_stack=2)
    assert not any(map(torch.equal, before, agent.encoder.parameters()))


def test_the_ladder_gives_each_environment_its_own_epsilon():
    agent = lit_rl.DQN(exploration=lit_rl.EpsilonLadder(0.8, 0.05))
    data = fit(agent, tasks.Noise, 3, num_envs=3)
    now = Moment(0, np.random.default_rng(0), data.collector.behaviour.ladder.repeat(4000))
    taken = agent.exploration.perturb(np.full((12000, 1), -1), None, agent.codec, now, {})
    assert (taken >= 0).reshape(3, -1).mean(1) == pytest.approx([0.8, 0.2, 0.05], abs=0.02)
