"""QMIX, and replay agents whose players leave or join."""

import functools
import itertools

import numpy as np
import pytest
import torch
import zoo
from helpers import SMALL, all_transitions, fit, learn
from hypothesis import given
from hypothesis import strategies as st

import lit_rl
from lit_rl.envs import TrafficJunction
from lit_rl.networks.mixing import MixingNetwork

AT_RANDOM = {"exploration": lit_rl.EpsilonGreedy(1, 1), "n_step": 1}


def mixture(agent, values, states):
    """The mixer's output for the players' values, all in the environment's units."""
    (normalizer,) = agent.critic_reader.inputs.leaves
    seen = normalizer(states.view(-1, *normalizer.shape)).flatten(1)
    return agent.mixer(values * agent.reward_scale, seen) / agent.reward_scale


def team_values(agent, stage):
    """`[a's action, b's action]`."""
    own = agent.q_values(np.array([[stage, 0], [stage, 1]]))
    pairs = torch.tensor(list(itertools.product(*own)))
    mixed = pairs.sum(1) if agent.vdn else mixture(agent, pairs, torch.eye(3)[[stage] * 4])
    return mixed.detach().view(2, 2).numpy()


def test_qmix_learns_the_true_payoffs_of_the_two_step_game_and_earns_8():
    agent = learn(lit_rl.QMIX, zoo.TwoStep, 600, lr=5e-3, **AT_RANDOM)
    for stage, payoffs in enumerate([[[6.93] * 2, [7.92] * 2], [[7] * 2] * 2, zoo.TwoStep.PAYOFFS]):
        assert team_values(agent, stage) == pytest.approx(np.array(payoffs), abs=0.15)
    assert lit_rl.evaluate(agent, zoo.TwoStep, 2).return_mean == 8


def test_vdn_cannot_and_earns_7():
    agent = learn(
        lit_rl.DQN, zoo.TwoStep, 600, vdn=True, data={"warmup_steps": 1000, "updates_per_step": 1}, **AT_RANDOM
    )
    assert team_values(agent, 2) == pytest.approx(np.array([[-1.5, 2.5], [2.5, 6.5]]), abs=0.5)
    assert lit_rl.evaluate(agent, zoo.TwoStep, 2).return_mean == 7


@pytest.mark.exhaustive
def test_qmix_also_does_with_memory_and_priorities():
    memory = {"cell": "gru", "hidden_size": 16, "sequence_length": 2, "burn_in": 0}
    agent = learn(lit_rl.QMIX, zoo.TwoStep, 600, lr=5e-3, recurrence=memory, prioritized=True, **AT_RANDOM)
    assert lit_rl.evaluate(agent, zoo.TwoStep, 2).return_mean == 8


@given(st.integers(0, 1000))
def test_the_mixture_never_falls_as_a_player_s_value_rises(seed):
    torch.manual_seed(seed)
    values = (5 * torch.randn(16, 3, 2)).requires_grad_()
    MixingNetwork(lit_rl.Mixing(4, 4), 3, 5)(values, torch.randn(16, 5)).sum().backward()
    assert (values.grad >= 0).all() and values.grad.any()


@pytest.mark.parametrize("cut", [False, True])
def test_a_player_s_windows_end_where_it_leaves(cut):
    data = fit(lit_rl.DQN(**SMALL), functools.partial(zoo.Leaves, cut), 4, num_envs=1, warmup_steps=2)
    batch = all_transitions(data, n_step=3)
    rows = torch.cat([batch.obs, batch.reward[:, None], batch.discount[:, None], batch.next_obs[:, :1]], 1).tolist()
    assert [row for row in rows if not row[1]] == [[0, 0, 1.5, 0.25 * cut, 2], [1, 0, 1, 0.5 * cut, 2]]
    assert [row[2:4] for row in rows if row[1]] == [[17.5, 0.125], [17.5, 0], [15, 0], [10, 0]]


def test_the_replay_holds_each_car_s_own_steps():
    env = functools.partial(TrafficJunction, cars=2, add_rate=1)
    batch = all_transitions(fit(lit_rl.DQN(**SMALL), env, 200, warmup_steps=190))
    goes_on = batch[~batch.terminated]
    assert torch.equal(goes_on.obs[:, 1], goes_on.next_obs[:, 1]) and batch.terminated.any()  # its route
    assert batch.obs.any(1).all() and len(batch) == 2 * (200 - 10)  # the road is empty only at an episode's start


@pytest.mark.parametrize(
    "options",
    [
        {"vdn": True, "n_step": 1},
        {"mixing": lit_rl.Mixing(), "n_step": 3},
        pytest.param(
            {"vdn": True, "recurrence": {"hidden_size": 16, "sequence_length": 2}}, marks=pytest.mark.exhaustive
        ),
    ],
    ids=["VDN", "QMIX", "memory"],
)
def test_a_team_s_value_goes_on_without_the_player_who_left(options):
    agent = learn(
        lit_rl.DQN, zoo.Leaves, 400, gamma=0.5, layer_norm=False, hidden_sizes=[32, 32], **{**AT_RANDOM, **options}
    )
    state, found = None, []
    for time in range(4):
        obs = np.float32([[time, 0], [time, 1]]) * np.float32([[time <= 2], [1]])
        own = torch.tensor(agent.q_values(obs, state=state).mean(1) * [time < 2, 1]).float()
        found.append((own.sum() if agent.vdn else mixture(agent, own[None], torch.tensor(obs).view(1, 4))).item())
        state = agent.predict(obs, state)[1]
    assert found == pytest.approx([10.125, 9.25, 7.5, 5], abs=0.25)


def test_what_cannot_be_mixed_is_refused():
    with pytest.raises(lit_rl.EnvError, match="join within an episode"):
        fit(lit_rl.QMIX(**SMALL), zoo.Shifts, 44)
    with pytest.raises(lit_rl.ConfigError, match="QMIX needs a team"):
        fit(lit_rl.QMIX(**SMALL), "CartPole-v1", 44)
    with pytest.raises(lit_rl.ConfigError, match="MeanHead"):
        lit_rl.QMIX(head=lit_rl.QuantileHead())
