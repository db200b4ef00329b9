"""Rollouts, policy heads, PPO and IC3Net."""

import functools
import json
import math

import lightning as L
import numpy as np
import pytest
import tasks
import torch
import zoo
from gymnasium import spaces
from helpers import SETUPS, UNSCALED, make_data, make_trainer, metrics, refuse, succeed
from hypothesis import given
from hypothesis import strategies as st
from lit_rl.callbacks import Evaluation, RunCheckpoint
from rollouts import train

import lit_rl
from lit_rl import functional as maths
from lit_rl.envs import PredatorPrey, TrafficJunction
from lit_rl.envs.factory import EnvFactory
from lit_rl.evaluation.episodes import play_episodes
from lit_rl.networks.policies import make_policy
from lit_rl.spaces import ActionLayout, Spaces
from lit_rl.types.protocols import Observed


@given(st.lists(st.tuples(*[st.floats(-3, 3)] * 3, st.sampled_from("..txl")), min_size=1, max_size=8), st.floats(0, 1))
def test_advantages_match_a_naive_twin(steps, lam):
    """`t` marks a time limit, `x` a termination, and `l` one after which the episode goes on, as a lost life."""
    expected = []
    for start in range(len(steps)):
        total = 0
        for ahead, (reward, value, following, end) in enumerate(steps[start:]):
            total += (0.9 * lam) ** ahead * (reward + 0.9 * following * (end in ".t") - value)
            if end != ".":
                break
        expected.append(total)
    *numbers, ends = zip(*steps, strict=True)
    flags = ([end in "xl" for end in ends], [end in "tx" for end in ends])
    found = maths.generalized_advantages(*(torch.tensor([column]) for column in (*numbers, *flags)), 0.9, lam)
    assert found[0].tolist() == pytest.approx(expected, abs=1e-4)


def test_the_clipped_loss_stops_pushing_beyond_the_range():
    log_ratio = torch.tensor([1.5, 1.5, 0.5, 0.5, 1.1]).log().requires_grad_()
    loss = maths.clipped_policy_loss(log_ratio, torch.tensor([1.0, -1, 1, -1, 2]), 0.2)
    loss.sum().backward()
    assert loss.tolist() == pytest.approx([-1.2, 1.5, -0.5, 0.8, -2.2])
    assert log_ratio.grad.tolist() == pytest.approx([0, 1.5, -0.5, 0, -2.2])


@pytest.mark.parametrize("padding", [0, 3])
@pytest.mark.parametrize(("advantage", "scaled"), [([-2.0], [-2.0]), ([1.0, 5.0], [-1.0, 1.0])])
def test_rows_without_weight_leave_the_standardised_advantages_alone(advantage, scaled, padding):
    steps = len(advantage)
    weight = torch.tensor([1 / steps] * steps + [0.0] * padding)
    found = lit_rl.PPO().scaled_advantage(torch.tensor(advantage + [7.0] * padding), weight)
    assert found[:steps].tolist() == pytest.approx(scaled)


def test_the_gaussian_head_executes_clipped_actions_and_learns_from_raw_ones():
    policy = make_policy(1, ActionLayout(spaces.Box(0, 10, (1,))), None, 1.0, 1.0)
    raw = torch.tensor([[-3.0], [0], [0.5]])
    log_prob, entropy = policy.assess(torch.zeros(3, 1), None, raw)
    assert policy.to_action(raw).flatten().tolist() == [0, 5, 7.5]
    torch.testing.assert_close(log_prob, torch.distributions.Normal(0, 1).log_prob(raw[:, 0]))
    assert entropy.tolist() == pytest.approx([math.log(2 * math.pi * math.e) / 2] * 3)
    assert make_policy(1, ActionLayout(spaces.Box(0, 10, (1,))), None, 0.5, 1.0).to_action(raw[2]) == 6.25


def test_the_gaussian_head_has_a_deviation_for_each_dimension():
    policy, std = make_policy(2, ActionLayout(spaces.Box(-1, 1, (3,))), None, 1.0, 1.0), torch.tensor([0.2, 1, 3])
    policy.log_std.data = std.log()
    hidden, raw = torch.tensor([[50.0, -80], [0, 20]]), torch.tensor([[0.3, -2, 1], [0, 0.5, -4]])
    log_prob, entropy = policy.assess(hidden, None, raw)
    twin = torch.distributions.Normal(policy.last(hidden), std)
    torch.testing.assert_close((log_prob, entropy), (twin.log_prob(raw).sum(-1), twin.entropy().sum(-1)))


def test_the_gridded_head_serves_any_number_of_rows():
    layout = ActionLayout(spaces.Box(-2, 2, (3,)))
    policy = make_policy(1, layout, lit_rl.GriddedBox([5, 5, 2]), 1, 1)
    assert policy.to_action(torch.tensor([[0, 2, 1]] * 4)).tolist() == [[-2, 0, 2]] * 4
    choices = policy.choose(torch.zeros(500, 1), None, exploring=True)
    assert [len(column.unique()) for column in choices.T] == [5, 5, 2]
    assert policy.assess(torch.zeros(500, 1), None, choices)[0].tolist() == pytest.approx([-math.log(50)] * 500)


def test_each_pass_sees_every_step_once():
    agent = lit_rl.PPO(passes=3)
    batches = train(agent, functools.partial(tasks.Counter, 99), 12, num_envs=1, rollout_length=12, batch_size=4)
    orders = [torch.cat([batch.obs for batch in batches[at : at + 3]]).flatten().tolist() for at in (0, 3, 6)]
    assert len(batches) == 9 and [sorted(order) for order in orders] == [list(range(12))] * 3
    assert orders[0] != orders[1]


def test_normalisation_moves_only_between_rollouts():
    agent, means = lit_rl.PPO(passes=2, normalize_obs=True), []
    note = L.pytorch.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_: means.append(agent.inputs.leaves[0].mean.item())
    )
    train(agent, functools.partial(tasks.Counter, 99), 12, note, num_envs=1, rollout_length=4, batch_size=4)
    assert means == [0, 0, 1.5, 1.5, 3.5, 3.5]


def test_the_kl_limit_drops_the_rest_of_a_rollout():
    counts = [len(train(lit_rl.PPO(max_kl=limit), "CartPole-v1", 64, rollout_length=4)) for limit in (1e-10, 9)]
    assert counts == [2 * 2, 2 * 40]


@pytest.mark.parametrize(
    ("terminates", "value"), [(False, 10), (True, np.mean([(1 - 0.9**k) / 0.1 for k in range(1, 6)]))]
)
def test_ppo_bootstraps_through_a_time_limit_only(terminates, value):
    agent = lit_rl.PPO(hidden_sizes=[8], gamma=0.9, gae_lambda=1, lr=0.03, passes=2, max_grad_norm=None)
    env = functools.partial(tasks.Counter, 5, terminates, scale=0)
    train(agent, env, 1600, num_envs=2, rollout_length=10, batch_size=20)
    assert (agent.greedy_values(torch.zeros(1, 1), None, None) / agent.reward_scale).item() == pytest.approx(
        value, abs=0.2
    )


@pytest.mark.parametrize("make", [functools.partial(lit_rl.PPO, hidden_sizes=[8], passes=1), lit_rl.IC3Net])
@pytest.mark.parametrize(
    ("space", "codec", "best"),
    [
        (spaces.Discrete(3, start=-1), None, -1),
        (spaces.MultiDiscrete([2, 4]), None, [1, 2]),
        (spaces.Box(0, 10, (2,)), None, [3, 10]),
        (spaces.Box(-2, 2, (2,)), lit_rl.GriddedBox([5, 3]), [1, -2]),
    ],
)
def test_both_agents_find_the_best_action_in_every_kind_of_space(make, space, codec, best):
    agent = make(codec=codec, lr=0.01, initial_std=0.5)
    env = functools.partial(tasks.Bandit, space, lambda action, _: -np.abs(action - best).sum())
    length = {} if make is lit_rl.IC3Net else {"rollout_length": 1, "batch_size": 32}
    train(agent, env, 2500, num_envs=32, **length)
    assert agent.predict(tasks.ZERO)[0] == pytest.approx(best, abs=0.6)


@pytest.mark.parametrize("make", [lit_rl.PPO, lit_rl.IC3Net])
def test_masks_hold_while_learning(make):
    agent = make(lr=0.01)
    train(agent, tasks.Corridor, 1024, **({"rollout_length": 32} if make is lit_rl.PPO else {}))
    state = agent.predict(0, action_masks=[1, 1, 1])[1]
    assert agent.predict(1, state, infos={"action_mask": [1, 0, 1]})[0] == 2


@pytest.mark.parametrize(
    ("share", "first", "second"),
    [(0, [2, 1], [30, 20, 10]), (1, [16, 15.5], [15.5, 10, 5]), (0.5, [9, 8.25], [22.75, 15, 7.5])],
)
def test_returns_of_players_who_join_and_leave(share, first, second):
    (episode,) = train(lit_rl.IC3Net(team_share=share, **UNSCALED), zoo.Shifts, 4, num_envs=1)[0]
    assert episode.weight.T.tolist() == [[1, 1, 0, 0], [0, 1, 1, 1]]
    assert episode.terminated.nonzero().tolist() == [[1, 0]] and episode.ended.nonzero().tolist() == [[1, 0], [3, 1]]
    assert (episode.returns[:2, 0].tolist(), episode.returns[1:, 1].tolist()) == (first, second)


def test_ppo_ignores_empty_places_and_bootstraps_only_the_truncated_player():
    agent = lit_rl.PPO(gamma=1, gae_lambda=1, passes=1, lr=1e-30, **UNSCALED)
    (batch,) = train(agent, zoo.Shifts, 4, num_envs=1, rollout_length=4, batch_size=8)
    real, last = batch[batch.weight > 0], agent.critic(torch.tensor([4.0, 1])).item()
    assert sorted(real.returns.tolist()) == pytest.approx([1, 2, 10 + last, 20 + last, 30 + last])
    assert agent.loss(batch).total.item() == pytest.approx(agent.loss(real).total.item())


def test_who_hears_whom():
    talking, alive = torch.tensor([1.0, 1, 0, 1]), torch.tensor([1.0, 1, 1, 0])
    assert maths.hearing_weights(talking, alive).tolist() == [[0, 0.5, 0, 0], [0.5, 0, 0, 0], [0] * 4, [0] * 4]
    assert maths.hearing_weights(talking, alive, average=False)[0].tolist() == [0, 1, 0, 0]
    assert not maths.hearing_weights(torch.ones(2), torch.tensor([1.0, 0])).any()


@pytest.mark.parametrize("recurrent", [True, False])
@pytest.mark.parametrize(("talks", "present", "is_heard"), [(1, True, True), (0, True, False), (1, False, False)])
def test_a_closed_gate_or_an_absent_player_has_no_effect_on_the_others(recurrent, talks, present, is_heard):
    agent, heard = lit_rl.IC3Net(8, recurrent, communication_passes=2), []
    agent.build(Spaces(spaces.Box(-9, 9, (2,)), spaces.Discrete(2), players=("a", "b", "c")))
    agent.memory.register_forward_hook(lambda _, __, output: heard.append(output[0][:2]))
    for secret in (1, 5):
        state = {name: np.ones_like(array) for name, array in agent.initial_state(3).items()}
        state["talking"][2] = talks
        state.get("hidden", np.zeros(3))[2] = secret
        agent.acting.decide(
            Observed({"": np.float32([[0, 1], [1, 0], [secret, 0]])}, alive=np.array([True, True, present])), state
        )
    assert torch.equal(*heard) != is_heard


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (functools.partial(TrafficJunction, cars=2, add_rate=0.9), {"communication_passes": 2}),
        (functools.partial(TrafficJunction, cars=3), {"communication": "always", "recurrent": False}),
        (functools.partial(PredatorPrey, size=2, predators=2), {"share_passes": True, "communication_passes": 2}),
    ],
)
def test_learning_sees_the_hidden_states_that_acting_had(env, options):
    """So a place's memory and gate are cleared alike in both, when a new car takes it."""
    agent, acted = lit_rl.IC3Net(8, lr=1e-30, **UNSCALED, **options), []

    def choose(hidden, *rest, **options):
        acted.append(hidden.clone())
        return type(agent.policy).choose(agent.policy, hidden, *rest, **options)

    spy = L.pytorch.callbacks.LambdaCallback(on_train_start=lambda *_: setattr(agent.policy, "choose", choose))
    (batch,) = train(agent, env, 1, spy, num_envs=6)
    rows, hidden = agent.unroll(batch)
    distance = (hidden[rows["weight"] > 0, None] - torch.cat(acted)).abs().amax(-1).amin(1)
    assert distance.max() < 1e-6 and batch.ended[:, :-1].any()


def test_predict_gives_a_player_who_joins_a_clear_memory():
    train(agent := lit_rl.IC3Net(communication="none"), zoo.Shifts, 1)
    obs = np.ones(2, np.float32)
    joined = agent.predict({"a": obs, "b": obs}, agent.predict({"a": obs})[1])[1]["hidden"]
    fresh = agent.predict({"a": obs, "b": obs})[1]["hidden"]
    assert np.array_equal(joined[1], fresh[1]) and not np.allclose(joined[0], fresh[0])


def test_predict_with_infos_follows_the_policy_that_is_evaluated():
    train(agent := lit_rl.IC3Net(8, communication="always"), TrafficJunction, 1)
    env, state, evaluated = TrafficJunction(add_rate=0.9), None, []
    envs = EnvFactory(TrafficJunction, {"add_rate": 0.9}).open(1)
    play_episodes(
        agent.acting, envs, [3], watch=lambda _, step, state: evaluated.append((step, state["hidden"].copy()))
    )
    obs, infos = env.reset(seed=3)
    for step, hidden in evaluated[1:]:
        stayed = slice(None) if step.replaced is None else ~step.replaced
        actions, state = agent.predict(obs, state, infos=infos)
        obs, *_, infos = env.step(actions)
        assert np.allclose(state["hidden"][stayed], hidden[stayed], atol=1e-6)


def test_a_new_car_starts_with_a_clear_memory_and_gradients_are_cut():
    agent = lit_rl.IC3Net(8, communication="none", backprop_steps=4, lr=1e-30)
    (batch,) = train(agent, functools.partial(TrafficJunction, cars=1, add_rate=1, max_episode_steps=60), 1, num_envs=1)
    batch.obs.requires_grad_()
    hidden, arrivals = agent.unroll(batch)[1], 1 + batch.ended[0, :-1, 0].nonzero().flatten()
    assert len(arrivals) > 1 and all(torch.allclose(hidden[1], hidden[time]) for time in arrivals)
    hidden[6].sum().backward()
    assert batch.obs.grad[0].abs().sum((1, 2)).nonzero().flatten().tolist() == [4, 5, 6]


@pytest.mark.parametrize(
    ("options", "low", "high"), [({}, 0.95, 1), ({"recurrent": False}, 0.95, 1), ({"communication": "none"}, 0.4, 0.6)]
)
def test_a_signal_gets_through_only_with_communication(options, low, high):
    agent = lit_rl.IC3Net(16, lr=0.01, **options)
    train(agent, zoo.Signal, 15_000, Evaluation(200), num_envs=32, steps_per_epoch=15_000)
    logged = agent.trainer.callback_metrics
    assert low <= logged["eval/return_mean"] <= high
    assert logged.get("train/gate_open_rate", 1) > 0.52  # from a half; only one step of three needs open gates
    env, state = zoo.Signal(), None
    obs, _ = env.reset(seed=1)
    for _ in range(3):
        actions, state = agent.predict(obs, state)
    assert "communication" in options or actions["b"] == env.coin


def test_the_curriculum_raises_the_add_rate_and_talk_can_be_watched():
    succeed("fit", *SETUPS["IC3Net"], "--run_dir=run")
    rates = {row["env_steps"]: row["train/add_rate"] for row in metrics("run")}
    assert rates == pytest.approx({steps: min((steps - 25) / 1000, 0.3) for steps in rates}, abs=0.0051)
    assert len(rates) > 5
    assert "!" in "".join(succeed("play", "run", "--sampled", f"--seed={seed}") for seed in range(3))
    first, again, greedy = (
        json.loads(succeed("evaluate", "run", "--json", *how)) for how in (["--sampled"],) * 2 + ([],)
    )
    assert first == again != greedy


def test_what_cannot_work_is_refused():
    assert "whole episodes" in refuse("fit", *SETUPS["IC3Net"], "--data.rollout_length=5")
    assert "that a rollout has" in refuse("fit", *SETUPS["PPO"], "--data.batch_size=25")
    assert "TrafficJunction" in refuse("fit", *SETUPS["IC3Net"], "--data.env=lit_rl/PredatorPrey-v0")
    with pytest.raises(lit_rl.ConfigError, match="Use RolloutDataModule"):
        make_trainer().fit(lit_rl.PPO(), make_data("CartPole-v1"))
    with pytest.raises(lit_rl.ConfigError, match="Use ReplayDataModule"):
        train(lit_rl.DQN(), "CartPole-v1", 10)
    train(agent := lit_rl.IC3Net(), zoo.Signal, 1)
    with pytest.raises(lit_rl.ConfigError, match="all 2 together"):
        agent.predict(np.zeros(2))


def test_a_rollout_that_is_resumed_with_another_batch_size_ends_with_the_batches_that_it_had():
    batches = []
    keep = L.pytorch.callbacks.LambdaCallback(on_train_batch_start=lambda *given: batches.append(given[2]))
    for size, updates, source in ((4, 1, None), (8, 6, "run/last.ckpt")):
        data = lit_rl.RolloutDataModule("CartPole-v1", 99, num_envs=2, rollout_length=8, batch_size=size)
        make_trainer(keep, RunCheckpoint("run"), max_steps=updates).fit(
            lit_rl.PPO([8], passes=1), data, ckpt_path=source
        )
    assert [(len(batch), len(batch.obs)) for batch in batches] == [(4, 4)] * 4 + [(8, 8)] * 2
    assert len(torch.cat([batch.obs for batch in batches[:4]]).unique(dim=0)) == 16
