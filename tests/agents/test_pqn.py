"""PQN: its returns by hand, and the values that it learns."""

import functools
import math

import numpy as np
import pytest
import simulated
import tasks
import torch
import zoo
from gymnasium import spaces
from helpers import UNSCALED, decay_over, keeping, make_trainer, metrics, refuse, succeed
from hypothesis import given
from hypothesis import strategies as st
from lit_rl.callbacks import Evaluation
from torch import nn

import lit_rl
from lit_rl import functional as maths
from lit_rl.networks.convolutions import ChannelNorm
from lit_rl.spaces import Spaces
from lit_rl.types.batches import fields_of, from_fields, map_fields

RANDOM = lit_rl.EpsilonGreedy(1, 1)


def train(agent, env, steps, *callbacks, **options):
    make_trainer(*callbacks).fit(agent, lit_rl.RolloutDataModule(env, steps, seed=0, **options))


def learn(env, rollouts=40, batches=2, length=16, **options):
    """Train a small agent on a toy task, with a falling rate."""
    schedule = decay_over(rollouts * batches * 2)
    usual = {"hidden_sizes": [32], "lr": 0.02, "lr_scheduler": schedule, "passes": 2, "exploration": RANDOM}
    agent = lit_rl.PQN(**{**usual, **options})
    train(agent, env, rollouts * 2 * length, num_envs=2, rollout_length=length, batch_size=2 * length // batches)
    return agent


def by_hand():
    """An agent whose two values for the observation x are x and 2x, and a rollout of seven steps.

    Step 1 meets a time limit, step 2 is no real step, and step 4 terminates. Action 1 is illegal after step 5.
    """
    agent = lit_rl.PQN(hidden_sizes=[], dueling=False, gamma=0.5, q_lambda=0.25)
    agent.build(Spaces(spaces.Box(0, 99, (1,)), spaces.Discrete(2), True))
    weight, bias = agent.parameters()
    weight.data, bias.data = torch.tensor([[1.0], [2]]), torch.zeros(2)
    columns = {
        "obs": [[1.0], [2], [8], [3], [4], [5], [6]],
        "next_obs": [[2.0], [8], [3], [4], [9], [6], [7]],
        "choice": [[0], [1], [0], [1], [0], [1], [0]],
        "reward": [1.0, 2, 50, 3, 4, 5, 6],
        "terminated": [step == 4 for step in range(7)],
        "ended": [step in (1, 4) for step in range(7)],
        "weight": [float(step != 2) for step in range(7)],
        "running": [True] * 7,
        "mask": [[True, step != 6] for step in range(7)],
        "next_mask": [[True, step != 5] for step in range(7)],
    }
    return agent, from_fields(lit_rl.Rollout, {k: torch.tensor(v)[None, :, None] for k, v in columns.items()})


def test_the_returns_and_the_loss_of_a_rollout_that_is_worked_by_hand():
    agent, rollout = by_hand()
    prepared = agent.prepare_rollout(rollout)
    returns = [
        1 + 0.5 * (0.25 * 10 + 0.75 * 4),
        2 + 0.5 * 16,  # the true last observation, and nothing of the next episode
        0,
        3 + 0.5 * (0.25 * 4 + 0.75 * 8),
        4,
        5 + 0.5 * (0.25 * 13 + 0.75 * 6),  # the best legal value is 6, not 12
        6 + 0.5 * 14,
    ]
    assert prepared.returns.flatten().tolist() == returns
    errors = np.delete(np.subtract([1, 4, 8, 6, 4, 10, 6], returns), 2)
    loss = agent.loss(prepared)
    assert loss.total.item() == pytest.approx(np.square(errors).mean())
    assert loss.stats["q"].mean().item() == pytest.approx(31 / 6)


def test_a_step_of_no_weight_gets_no_gradient():
    agent, rollout = by_hand()
    prepared = agent.prepare_rollout(rollout)
    agent.loss(prepared[2:3]).total.backward()
    assert not any(parameter.grad.any() for parameter in agent.parameters())


@simulated.on("cuda")
def test_preparing_and_learning_never_wait_for_the_device():
    for recurrence in (None, lit_rl.Recurrence(sequence_length=3, last_reward=True)):
        agent, fields = lit_rl.PQN(recurrence=recurrence), fields_of(by_hand()[1])
        agent.build(Spaces(spaces.Box(0, 99, (1,)), spaces.Discrete(2), True))
        if recurrence:
            fields.update(action=fields["choice"], valid=fields["weight"] > 0)
            fields["state"] = {k: torch.tensor(v)[None, :, None] for k, v in agent.initial_state(7).items()}
        rollout = from_fields(lit_rl.Rollout, map_fields(lambda tensor: tensor.to(simulated.device()), fields))
        agent.to(simulated.device())
        with simulated.counting() as events:
            agent.loss(agent.prepare_rollout(rollout)).total.backward()
        assert not events.of(*simulated.WAITS)


@given(
    st.lists(st.tuples(*[st.floats(-3, 3)] * 2, st.sampled_from("...txl-")), min_size=1, max_size=8), st.floats(0, 1)
)
def test_lambda_returns_match_a_naive_twin(steps, lam):
    """`t` marks a time limit, `x` a termination, `l` one after which the episode goes on, and `-` no real step."""

    def twin(at):
        reward, value, end = steps[at]
        goes_on = end == "." and at + 1 < len(steps) and steps[at + 1][2] != "-"
        following = lam * twin(at + 1) + (1 - lam) * value if goes_on else value * (end in ".t")
        return 0 if end == "-" else reward + 0.9 * following

    rewards, values, ends = zip(*steps, strict=True)
    terminated, ended, real = (torch.tensor([[end in marks for end in ends]]) for marks in ("xl", "tx", ".txl"))
    rewards, values = (torch.tensor([column]).masked_fill(~real, math.nan) for column in (rewards, values))
    found = maths.lambda_returns(rewards, values, terminated, ended, 0.9, lam, real)
    assert found[0].tolist() == pytest.approx(list(map(twin, range(len(steps)))), abs=1e-4)


@pytest.mark.parametrize(("terminates", "values"), [(False, [2, 2, 2]), (True, [1.75, 1.5, 1])])
def test_it_bootstraps_through_a_time_limit_only(terminates, values):
    agent = learn(functools.partial(tasks.Counter, 3, terminates, not terminates), gamma=0.5, **UNSCALED)
    assert agent.q_values(np.float32([[0], [1], [2]])).mean(1) == pytest.approx(values, abs=0.1)


def test_it_neither_takes_an_illegal_action_nor_bootstraps_from_one():
    agent = lit_rl.PQN(hidden_sizes=[], dueling=False, gamma=0.5, q_lambda=0, lr=0.1, exploration=RANDOM)
    agent.build(Spaces(spaces.Discrete(3), spaces.Discrete(3), True))
    next(agent.parameters()).data[1, 1] = 100
    train(agent, tasks.Corridor, 400, num_envs=2, rollout_length=16)
    values = agent.q_values(np.array([0, 1]), tasks.Corridor.MASKS[:2])
    np.testing.assert_allclose(values, [[1, 1, 1], [1, -np.inf, 2]], atol=0.05)


@pytest.mark.parametrize(
    ("space", "codec", "best", "shape"),
    [
        (spaces.Discrete(3, start=-1), None, [-1], (3,)),
        (spaces.MultiDiscrete([2, 4]), None, [1, 2], (2, 4)),
        (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]), None, [0, 2], (2, 3)),
        (spaces.Box(-2, 2, (2,)), lit_rl.GriddedBox([5, 3]), [1, -2], (2, 5)),
        (spaces.Box(0, 4, (1,)), lit_rl.CoarseToFine(2, 2), [2.5], (2, 1, 2)),
    ],
)
def test_it_finds_the_best_action_in_every_space(space, codec, best, shape):
    env = functools.partial(tasks.Bandit, space, lambda action, _: 1 - np.abs(np.ravel(action) - best).sum())
    agent = learn(env, 20, codec=codec, exploration=lit_rl.EpsilonGreedy(1, 0, 400))
    values = agent.q_values(tasks.ZERO)
    assert np.ravel(agent.predict(tasks.ZERO)[0]).tolist() == best and values.shape == shape
    assert values.max(-1) == pytest.approx(1, abs=0.15)


def test_players_who_join_and_leave_each_learn_their_own_returns():
    agent = learn(zoo.Shifts, gamma=0.5, reward_scale=0.3)
    first, second = (agent.q_values(np.float32([[time, b] for time in range(5)])).max(1) for b in (0, 1))
    assert first[:2] == pytest.approx([1.5, 1], abs=0.3)
    assert second[1:4] == pytest.approx(10 + 0.5 * second[2:], abs=0.3)


def test_it_remembers_a_cue():
    """Episodes of three steps begin anywhere in a sequence of four."""
    agent = learn(functools.partial(tasks.Cue, 3), gamma=0.5, recurrence={"hidden_size": 16, "sequence_length": 4})
    for cue in (-1, 1):
        state = None
        for obs in ([cue, 0], [0, 1 / 3]):
            _, state = agent.predict(np.float32(obs), state)
        assert agent.q_values(np.float32([0, 2 / 3]), state=state) == pytest.approx(
            [int(cue < 0), int(cue > 0)], abs=0.2
        )


class Watched(lit_rl.PQN):
    def prepare_rollout(self, rollout):
        self.seen = rollout, super().prepare_rollout(rollout)
        return self.seen[1]


@pytest.mark.parametrize(("cell", "length"), [("lstm", 7), ("gru", None)])
def test_values_and_returns_with_memory_are_those_of_stepping_one_at_a_time(cell, length):
    """Through time limits, terminations, cuts between sequences, and padding."""
    memory = lit_rl.Recurrence(cell, 8, layers=2, last_reward=True, sequence_length=length)
    agent = Watched(
        recurrence=memory, hidden_sizes=[8], gamma=0.5, q_lambda=0, lr=1e-30, exploration=RANDOM, **UNSCALED
    )
    train(agent, functools.partial(tasks.Noise, masked=True), 60, num_envs=2, rollout_length=30)
    (rollout, prepared), values, returns = agent.seen, [], []
    assert (rollout.ended & ~rollout.terminated).any() and rollout.terminated.any()
    for steps in rollout:
        state = None
        columns = ("obs", "mask", "choice", "reward", "next_obs", "next_mask", "terminated", "ended")
        rows = zip(*(getattr(steps, name)[:, 0].numpy() for name in columns), strict=True)
        for obs, mask, action, reward, next_obs, next_mask, terminated, ended in rows:
            values.append(agent.q_values(obs, mask, state)[action[0]])
            _, state = agent.predict(obs, state, action_masks=mask, reward=state and state["last_reward"][0])
            state.update(last_action=action[None], last_reward=np.float32([[reward]]))
            returns.append(reward + 0.5 * agent.q_values(next_obs, next_mask, state).max() * ~terminated)
            state = None if ended else state
    real = prepared.weight.flatten() > 0
    assert prepared.weight.shape == ((10, 7) if length else (2, 30))
    assert agent.loss(prepared).stats["q"].flatten()[real].tolist() == pytest.approx(values, abs=1e-5)
    assert prepared.returns.flatten()[real].tolist() == pytest.approx(returns, abs=1e-5)


def test_a_lost_life_leaves_the_memory_as_it_does_in_acting():
    agent = Watched(recurrence=lit_rl.Recurrence("gru", 8, sequence_length=4), lr=1e-30)
    train(agent, functools.partial(tasks.Counter, 99), 4, num_envs=1, rollout_length=4)
    prepared = agent.seen[1].clone()
    whole_life = agent.loss(prepared).stats["q"]
    prepared.terminated[0, 1] = True
    assert torch.equal(agent.loss(prepared).stats["q"], whole_life)


def test_a_batch_holds_whole_sequences_and_each_pass_sees_every_step():
    batches, agent = [], lit_rl.PQN(recurrence={"sequence_length": 4, "stored_state": False}, passes=1)
    keep = keeping(batches)
    train(agent, functools.partial(tasks.Counter, 99), 10, keep, num_envs=1, rollout_length=10, batch_size=7)
    assert sorted(batch.obs[batch.weight > 0].flatten().tolist() for batch in batches) == [
        [0, 1, 2, 3],
        [4, 5, 6, 7],
        [8, 9],
    ]
    assert not any(batch.state["hidden"].any() for batch in batches)


@pytest.mark.parametrize("encoder", ["auto", "grid", "impala"])
def test_a_layer_norm_precedes_each_relu_of_a_built_in_encoder(encoder):
    for layer_norm in (True, False):
        agent = lit_rl.PQN(encoder=encoder, layer_norm=layer_norm, hidden_sizes=[4])
        agent.build(Spaces(spaces.Box(0, 255, (36, 36, 3), np.uint8), spaces.Discrete(2)))
        kinds = [type(module) for module in agent.encoder.modules()]
        assert kinds.count(ChannelNorm) == kinds.count(nn.ReLU) * layer_norm
    pixels = ChannelNorm(8)(torch.rand(2, 8, 3, 3) * 10)
    torch.testing.assert_close(
        (pixels.mean(1), pixels.var(1, correction=0)), (torch.zeros(2, 3, 3), torch.ones(2, 3, 3))
    )


def test_the_command_line_gives_it_rollouts_and_epsilon_follows_the_steps():
    succeed(
        "fit",
        "--model=PQN",
        "--data.env=CartPole-v1",
        "--data.total_steps=1024",
        "--model.exploration.decay_steps=20000",
        "--run_dir=run",
    )
    assert (metrics("run")[-1]["updates"], metrics("run")[-1]["explore/epsilon"]) == (16, pytest.approx(0.95392))


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--model.q_lambda=2", "q_lambda must be"),
        ("--model.passes=0", "passes must be"),
        ("--model.recurrence={burn_in: 2}", "burn_in is for replayed sequences"),
        ("--data.env=Pendulum-v1", "codec=GriddedBox"),
    ],
)
def test_bad_options_are_refused(flag, message):
    assert message in refuse("fit", "--model=PQN", "--data.env=CartPole-v1", flag)


@pytest.mark.exhaustive
def test_it_learns_cartpole_with_its_defaults():
    """At a constant rate the score rises and falls, so the run ends once it is high."""
    train(agent := lit_rl.PQN(), "CartPole-v1", 100_000, Evaluation(stop_at_return=475))
    assert lit_rl.evaluate(agent, episodes=20).return_mean > 400
