"""What a game's own rules decide: sides, ends, chance, and how it is played."""

import functools
import json

import gymnasium as gym
import numpy as np
import pytest
import torch
import zoo
from gymnasium import spaces
from helpers import SMALL, TINY_RUN, all_transitions, fit, refuse, succeed

import lit_rl
from lit_rl.envs import OpenSpielGame
from lit_rl.envs.factory import EnvFactory
from lit_rl.spaces import Spaces


def play(envs, seed):
    """One episode of the first legal moves, and the observations that it showed."""
    steps = envs.reset([0], [seed])
    shown = [steps.reached.obs]
    while not steps.episodes[0]:
        mask = steps.reached.mask
        steps = envs.step(np.zeros((steps.reached.rows, 1), int) if mask is None else mask.argmax(1)[:, None], [0])
        shown.append(steps.reached.obs)
    return steps.episodes[0], shown


def at_the_end(*totals):
    return lambda move: totals if move == len(totals) - 1 else [0] * len(totals)


@pytest.mark.parametrize(
    ("pay", "sides", "results"),
    [
        (at_the_end(1, -1, 1, -1), None, [1, -1, 1, -1]),
        (at_the_end(0, 0, 0, 0), None, [0, 0, 0, 0]),
        (at_the_end(-2, 1, 1), None, [-1, 1, 1]),
        (at_the_end(3, 2, 2), None, [1, -1, -1]),
        (lambda move: [move == 0, move == 1, 0], None, [0, 0, -1]),
        (at_the_end(1, 1, -2), [0, 1, 2], [0, 0, -1]),
        (at_the_end(9, 6, 1, 6), "nene", [-1, 1, -1, 1]),
        (at_the_end(1, 1), None, [0, 0]),
    ],
)
def test_a_game_is_won_by_a_side(pay, sides, results):
    envs = EnvFactory(functools.partial(zoo.Table, pay, sides)).open(1)
    assert [play(envs, seat)[0].result for seat in range(len(results))] == results


def test_a_partnership_wins_when_it_scores_and_one_seat_has_no_result():
    envs = EnvFactory("openspiel/tiny_bridge_4p").open(1)
    episodes = [play(envs, seed)[0] for seed in range(40)]
    assert [episode.result for episode in episodes] == [np.sign(episode.score) for episode in episodes]
    assert {1, -1} <= {episode.result for episode in episodes}
    assert play(EnvFactory("openspiel/catch").open(1), 0)[0].result is None


def test_flags_end_the_part_of_a_player_who_stays_in_agents():
    data = fit(lit_rl.DQN(**SMALL), zoo.Lingers, 3, num_envs=1)
    batch = all_transitions(data)
    rows = sorted(zip(batch.obs.tolist(), batch.terminated.tolist(), strict=True))
    assert rows == [([0, 0], True), ([0, 1], False), ([1, 1], False), ([2, 1], False)]
    assert data.trainer.callback_metrics["train/return_mean"] == (1 + 3) / 2


@pytest.mark.parametrize(
    "flags",
    [
        lambda time: (dict.fromkeys("ab", time >= 3), {}),
        lambda time: ({}, dict.fromkeys("ab", time == 3)),
        lambda time: ({"__all__": time == 3}, {}),
    ],
)
def test_flags_end_a_team_s_episode(flags):
    episode, _ = play(EnvFactory(functools.partial(zoo.Lingers, flags)).open(1), 0)
    assert (episode.score, episode.length) == (3, 3)


def test_flags_count_in_a_turn_based_game():
    match, team = (EnvFactory(zoo.Skipped, cooperative=together).open(1) for together in (False, True))
    assert play(match, 0)[0][:2] == (1, 1)
    assert play(team, 0)[0][:2] == ((1 + 4) / 2, 4)
    with pytest.raises(lit_rl.EnvError, match="the turn of a again"):
        play(EnvFactory(functools.partial(zoo.Skipped, passes_turn=False)).open(1), 1)


@pytest.mark.parametrize("parameters", [{}, {"rng_seed": 5}])
def test_a_game_that_samples_its_own_chance_follows_the_seed(parameters, monkeypatch):
    used, fresh = (EnvFactory("openspiel/negotiation", parameters).open(1) for _ in range(2))
    deals = [play(used, seed)[1][0]["observation"].tobytes() for seed in range(0, 20, 2)]
    assert len(set(deals)) == 10
    assert play(fresh, 18)[1][0]["observation"].tobytes() == deals[-1]
    monkeypatch.setattr("lit_rl.envs.games.openspiel.SEED_PARAMETER", "another")
    with pytest.raises(lit_rl.ConfigError, match="negotiation samples its own chance"):
        OpenSpielGame("negotiation")


@pytest.mark.parametrize(
    ("env", "options", "players"),
    [
        ("openspiel/tiny_hanabi", {}, 2),
        ("openspiel/lewis_signaling", {}, 2),
        ("openspiel/tiny_hanabi", {"kwargs": {"ignore_type": True}}, 0),
        ("openspiel/kuhn_poker", {"kwargs": {"ignore_type": True}, "cooperative": True}, 2),
        ("openspiel/sheriff", {}, 0),
        ("openspiel/sheriff", {"cooperative": True}, 2),
        (functools.partial(OpenSpielGame, "tiny_hanabi"), {}, 2),
    ],
)
def test_a_game_s_type_decides_whether_it_is_a_team(env, options, players):
    assert len(EnvFactory(env, **options).open(1).spaces.players) == players


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data.env=openspiel/tiny_hanabi --data.opponent=self", "is a cooperative game"),
        ("--data.env=openspiel/kuhn_poker --data.cooperative=true", "another's loss"),
        ("--data.env=classic/tictactoe-v3 --data.cooperative=true", "another's loss"),
        ("--data.env=zoo:Dize", "zoo has no such id, class or function. Did you mean Dice"),
    ],
)
def test_what_contradicts_a_game_is_refused(flags, message):
    assert message in refuse("fit", "--model=DQN", *TINY_RUN, *flags.split())


def test_an_attribute_named_state_leaves_the_joined_observations_to_the_critic():
    data = fit(lit_rl.QMIX(**SMALL), zoo.Lingers, 44)
    assert data.spaces.critic_space[0].shape == (2, 2)


@pytest.mark.parametrize("flags", [[], pytest.param(["--data.cooperative=true"], marks=pytest.mark.exhaustive)])
def test_a_class_with_global_dice_trains_by_name_and_resumes_with_new_games(flags):
    succeed("fit", "--model=DQN", "--data.env=zoo:Dice", *TINY_RUN, *flags, "--run_dir=run")
    with pytest.warns(UserWarning, match="did not return to the saved observation"):
        succeed("fit", "--resume=run", "--data.total_steps=300")
    assert lit_rl.load("run").env_steps == 300
    assert json.loads(succeed("evaluate", "run", "--json", "--episodes=2"))["return_mean"] == 0


def test_an_agent_does_not_act_without_the_masks_that_it_was_trained_with():
    agent = lit_rl.DQN(**SMALL)
    agent.build(Spaces(spaces.Discrete(2), spaces.Discrete(3), masked=True, players=("a", "b")))
    only_last = {"action_mask": [0, 0, 1]}
    for ask in (
        lambda: agent.predict(0),
        lambda: agent.predict(0, infos={}),
        lambda: agent.predict({"a": 0, "b": 1}, infos={"a": only_last, "b": {}}),
        lambda: agent(torch.tensor(0)),
    ):
        with pytest.raises(lit_rl.ConfigError, match="Pass action_masks"):
            ask()
    assert agent.predict({"a": 0}, infos={"a": only_last})[0] == {"a": 2}
    assert np.isfinite(agent.q_values(0)).all()


def test_a_call_with_tensors_needs_a_new_last_reward_each_time():
    agent = lit_rl.DQN(**SMALL, recurrence={"hidden_size": 8, "last_reward": True})
    agent.build(Spaces(spaces.Discrete(2), spaces.Discrete(3)))
    state = {}
    agent(torch.tensor(0), state=state)
    with pytest.raises(lit_rl.ConfigError, match="last_reward"):
        agent(torch.tensor(1), state=state)
    state["last_reward"] = torch.tensor([[2.0]])
    agent(torch.tensor(1), state=state)
    expected = agent.predict(1, agent.predict(0)[1], reward=2.0)[1]
    assert state["hidden"].numpy() == pytest.approx(expected["hidden"])


@pytest.mark.parametrize("cls", [lit_rl.DQN, lit_rl.PQN])
def test_values_need_the_last_reward_as_actions_do(cls):
    agent = cls(**SMALL, recurrence={"hidden_size": 8, "last_reward": True})
    agent.build(Spaces(gym.spaces.Box(-1, 1, (4,)), gym.spaces.Discrete(2)))
    _, state = agent.predict(obs := np.zeros(4))
    with pytest.raises(lit_rl.ConfigError, match="pass reward"):
        agent.q_values(obs, state=state)
    assert (agent.q_values(obs, state=state, reward=5) != agent.q_values(obs, state=state, reward=0)).all()
