"""Critics that read what the policy does not: named entries, a team's state, or its joined observations."""

import functools

import gymnasium as gym
import numpy as np
import pytest
import tasks
import torch
import zoo
from helpers import SMALL, UNSCALED, all_transitions, fit, learn, refuse
from rollouts import train

import lit_rl

HIDDEN = {"critic_keys": ["hidden.number"]}
START, NUMBERS = torch.zeros(2, 1), {"hidden.number": torch.tensor([[-2.0], [2.0]])}


class Blind(gym.Wrapper):
    """As a real robot is, without the simulator's entries."""

    def __init__(self):
        super().__init__(gym.wrappers.FilterObservation(tasks.Secret(), ["time"]))


def test_ppo_s_critic_learns_the_hidden_number_and_its_policy_needs_none():
    agent = lit_rl.PPO([16], gamma=1, lr=1e-2, passes=4, normalize_values=True)
    train(agent, tasks.Secret, 3072, rollout_length=16, **HIDDEN)
    assert (agent.greedy_values({"time": START}, None, NUMBERS) / agent.reward_scale).tolist() == pytest.approx(
        [-1, 3], abs=0.25
    )
    assert (agent.return_scaler.variance.sqrt().item(), agent.return_scaler.mean.item()) == pytest.approx(
        (2, 0.9), abs=0.2
    )
    assert agent.predict({"time": [1]})[0] > 0
    assert lit_rl.evaluate(agent, Blind, 9).returns == lit_rl.evaluate(agent, tasks.Secret, 9).returns
    assert lit_rl.export(agent, "policy.pt2")[0] == ["obs.time"]


@pytest.mark.parametrize(
    "memory", [None, pytest.param({"hidden_size": 8, "sequence_length": 2}, marks=pytest.mark.exhaustive)]
)
def test_td3_s_critic_learns_it_a_step_ahead(memory):
    agent = learn(
        lit_rl.TD3, tasks.Secret, 400, gamma=1, recurrence=memory, actor_lr_scale=0.2, **UNSCALED, data=HIDDEN
    )
    state = {name: torch.from_numpy(zeros) for name, zeros in agent.initial_state(2).items()}
    seen = agent.with_critic_obs(agent.memory.step(START, state)[0] if memory else START, NUMBERS)
    assert agent.score(agent.critic, seen, torch.zeros(2, 1))[0].tolist() == pytest.approx([-1, 3], abs=0.3)


def test_sac_s_critic_learns_it_a_step_ahead():
    env = functools.partial(tasks.Secret, continuous=False)
    agent = learn(
        lit_rl.SAC,
        env,
        gamma=1,
        entropy_in_target=False,
        temperature=0.02,
        learn_temperature=False,
        **UNSCALED,
        data=HIDDEN,
    )
    seen = agent.with_critic_obs(START, NUMBERS)
    assert agent.critic(seen, None).values.mean((0, 2, 3, 4)).tolist() == pytest.approx([-1, 3], abs=0.2)


@pytest.mark.parametrize("stack", [1, 2])
@pytest.mark.parametrize("mode", [None, "SameStep", "NextStep"])
def test_each_source_stores_the_critic_s_entries_beside_their_steps(mode, stack):
    env = (
        tasks.Secret
        if mode is None
        else lambda num_envs: gym.vector.SyncVectorEnv([tasks.Secret] * num_envs, autoreset_mode=mode)
    )
    batch = all_transitions(fit(lit_rl.SAC(**SMALL), env, 48, frame_stack=stack, **HIDDEN))
    number, last = batch.critic_obs["hidden.number"], batch.terminated
    assert list(batch.obs.keys()) == ["time"] and torch.equal(number, batch.next_critic_obs["hidden.number"])
    assert torch.equal(batch.reward[last], number.flatten(1)[last, -1] + (batch.action[last, 0] > 0)) and last.any()


def test_mappo_reads_the_state_up_to_the_last_one_or_else_the_joined_observations():
    rollouts = []

    class Keeping(lit_rl.MAPPO):
        def prepare_rollout(self, rollout):
            rollouts.append(rollout)
            return super().prepare_rollout(rollout)

    for env in (zoo.TwoStep, zoo.Shares, lit_rl.envs.PredatorPrey):
        train(Keeping(passes=1), env, 4, num_envs=2, rollout_length=2)
    stated, shares, hunt = rollouts
    assert torch.equal(stated.critic_obs.argmax(-1), stated.obs[..., 0])
    assert torch.equal(stated.next_critic_obs.argmax(-1), stated.next_obs[..., 0])
    assert shares.critic_obs["0"].reshape(-1, 4).tolist() == [[1, 0, 0, 1]] * 8
    assert all(torch.equal(hunt.next_critic_obs["0"][:, :, player], hunt.next_obs) for player in range(3))


def test_mappo_s_value_knows_the_coin_that_only_another_player_sees():
    agent = lit_rl.MAPPO(hidden_sizes=[16], gamma=1, lr=1e-2, passes=4)
    agent.make_policy = lambda width: lit_rl.networks.policies.binary_policy(width, 0.999).requires_grad_(False)
    train(agent, zoo.Signal, 1536, rollout_length=12)
    joined = torch.tensor([[[1.0, coin], [-1, 0]] for coin in (-1, 1)])
    assert (agent.greedy_values(joined[:, 1], None, {"0": joined}) / agent.reward_scale).tolist() == pytest.approx(
        [0, 1], abs=0.1
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model=PPO", "--data.critic_keys=[hiden]"], "there is no hiden"),
        (["--model=PPO", "--data.critic_keys=[hidden, time]"], "nothing to see"),
        (["--model=PPO", "--data.critic_state=true"], "needs a team"),
        (["--model=CQN", "--data.critic_keys=[hidden]"], "has no critic"),
        (["--model=SAC", "--data.critic_keys=[hidden]", "--data.hindsight=true"], "drop critic_keys"),
    ],
)
def test_what_cannot_be_read_is_refused(flags, message):
    assert message in refuse("fit", "--data.env=tasks:Secret-v0", *flags)


def test_a_key_that_both_lists_name_is_seen_by_both():
    data = fit(lit_rl.SAC(**SMALL), tasks.Secret, 44, observation_keys=["time"], critic_keys=["time", "hidden"])
    assert np.array_equal(data.storage.leaves["time"], data.storage.leaves["/critic/time"])


@pytest.mark.parametrize("groups", [None, "each"])
def test_the_state_is_normalised_even_if_nothing_of_the_policy_s_is(groups):
    fit(agent := lit_rl.QMIX(**SMALL, normalize_obs=True), zoo.TwoStep, 60, groups=groups)
    (state,) = (agent.group("a") if groups else agent).critic_reader.inputs.leaves
    assert state.batches == 5 and state.mean.sum().item() == pytest.approx(1)
