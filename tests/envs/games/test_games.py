"""Turn-based games against opponents, and teams that share one Q function."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import zoo
from helpers import SMALL, TINY_RUN, all_transitions, assert_same_weights, fit, learn, metrics, refuse, succeed
from lit_rl.callbacks import SelfPlay
from pettingzoo.test import api_test, seed_test

import lit_rl
from lit_rl.envs import OpenSpielGame, perfect_tictactoe
from lit_rl.envs.factory import EnvFactory
from lit_rl.envs.games.opponents import AgentOpponent

TICTACTOE = ["--model=DQN", "--data.env=classic/tictactoe-v3", *TINY_RUN]
PERFECT = "lit_rl.envs:perfect_tictactoe"


def test_rewards_from_other_moves_reach_the_right_transition_and_seats_alternate():
    game = functools.partial(zoo.Scripted, lambda move, _: (10**move, -2 * 10**move))
    data = fit(lit_rl.DQN(**SMALL), game, 8, num_envs=1)
    batch = all_transitions(data)
    rows = list(zip(*(x.tolist() for x in (batch.obs, batch.reward, batch.next_obs, batch.terminated)), strict=True))
    assert rows == [(0, 11, 2, False), (2, 1100, 4, True), (1, -222, 3, False), (3, -2000, 4, True)] * 2
    logged = data.trainer.callback_metrics
    assert (logged["train/win_rate"], logged["train/draw_rate"], logged["train/loss_rate"]) == (0.5, 0, 0.5)


def test_the_value_of_a_move_includes_the_reply():
    """`a` earns its own action and loses 3 times that of `b`, who here always plays 1."""
    game = functools.partial(zoo.Scripted, lambda move, action: (-3 * action if move % 2 else action, 0))
    agent = learn(lit_rl.DQN, game, gamma=0.5, n_step=1, data={"opponent": lambda obs, mask, rng: 1})
    assert agent.q_values(0, [1, 1, 0]) == pytest.approx([-4, -3, -np.inf], abs=0.1)


@pytest.mark.parametrize(("move", "problem"), [(2, "illegal move 2"), (7, "not in Discrete")])
def test_an_opponent_cannot_play_an_illegal_move(move, problem):
    with pytest.raises(lit_rl.EnvError, match=problem):
        fit(lit_rl.DQN(), functools.partial(zoo.Scripted, lambda *_: (0, 0)), opponent=lambda *_: move)


def test_the_perfect_player_never_loses_and_draws_against_itself():
    envs, rng = EnvFactory("classic/tictactoe-v3").open(1, opponent=PERFECT), np.random.default_rng(0)

    def result(seed, choose):
        steps = envs.reset([0], [seed])
        while not steps.episodes[0]:
            move = choose({"observation": steps.reached.obs["observation"][0]}, steps.reached.mask[0], rng)
            steps = envs.step(np.array([[move]]), [0])
        return steps.episodes[0].result

    assert {result(seed, lambda _, mask, rng: rng.choice(mask.nonzero()[0])) for seed in range(100)} == {0, -1}
    assert {result(seed, perfect_tictactoe) for seed in range(20)} == {0}


def test_self_play_keeps_a_ring_of_frozen_snapshots_and_plays_them(monkeypatch):
    agent, pool, movers = lit_rl.DQN(**SMALL), SelfPlay(every_steps=40, pool_size=2, share=1), []
    move = AgentOpponent.move
    monkeypatch.setattr(AgentOpponent, "move", lambda self, turn: movers.append(self.policy) or move(self, turn))
    fit(agent, "classic/tictactoe-v3", 200, [pool])
    assert len(set(movers) - {agent.acting}) == 4 and len(pool.pool) == 2  # the fifth came with the last update
    newest, older = (policy.agent_weights() for policy in pool.pool)
    name = "critic.trunk.0.weight"
    assert all(torch.equal(weight, agent.state_dict()[key]) for key, weight in newest.items())
    assert torch.equal(newest[name], agent.state_dict()[name]) and not torch.equal(newest[name], older[name])


def test_self_play_is_the_same_in_worker_processes():
    agents = []
    for vectorization in ("sync", "async"):
        torch.manual_seed(0)
        agents.append(lit_rl.DQN(**SMALL))
        fit(agents[-1], "classic/tictactoe-v3", 120, [SelfPlay(30)], vectorization=vectorization)
    assert_same_weights(*agents)


def test_results_are_reported_for_each_opponent_and_a_game_can_be_watched():
    succeed("fit", *TICTACTOE, "--run_dir=first", "--data.opponent=self")
    rivals = f"--evaluation.opponents={json.dumps(['random', PERFECT, 'first'])}"
    succeed("fit", *TICTACTOE, "--run_dir=second", "--data.opponent=first", rivals, "--evaluation.episodes=10")
    row = metrics("second")[-1]
    for name in ("random", "perfect_tictactoe", "first"):
        wins, draws, losses = (row[f"eval/{name}/{kind}_rate"] for kind in ("win", "draw", "loss"))
        assert wins + draws + losses == pytest.approx(1) and row[f"eval/{name}/return_mean"] == pytest.approx(
            wins - losses
        )
    assert row["eval/perfect_tictactoe/win_rate"] == 0 and row["eval/return_mean"] == row["eval/random/return_mean"]
    seats = [json.loads(succeed("evaluate", "first", "--json", "--opponent=self", f"--seat={n}")) for n in (0, 1)]
    assert seats[0]["return_mean"] == -seats[1]["return_mean"] and seats[0]["return_std"] == 0
    assert "Video" in succeed("play", "second", "--video=game.gif") and Path("game.gif").stat().st_size
    assert "below 2" in refuse("evaluate", "first", "--seat=2")
    assert "is for observations" in refuse(
        "fit", *TICTACTOE, "--data.env=classic/connect_four-v3", "--data.opponent=first"
    )


def test_an_openspiel_game_is_shown_as_text_to_its_end():
    succeed("fit", *TICTACTOE, "--data.env=openspiel/tic_tac_toe", "--run_dir=run")
    *boards, last_line = succeed("play", "run").split("\n\n")
    assert boards[0] == "...\n...\n..." and boards[-1].count("x") >= 3 and ", a " in last_line
    succeed("play", "run", "--video=game.gif")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("game", ["backgammon", "hanabi", "kuhn_poker"])
def test_openspiel_games_pass_the_pettingzoo_tests(game):
    api_test(OpenSpielGame(game), num_cycles=100)
    seed_test(functools.partial(OpenSpielGame, game), num_cycles=50)


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--data.opponent=nobody", "An opponent is"),
        ("--data.opponent=lit_rl.envs:nobody", "Cannot import the opponent"),
        ("--data.env=CartPole-v1 --data.opponent=self", "needs a turn-based game"),
        ("--data.env=CartPole-v1 --data.cooperative=true", "one player"),
        ("--data.env=openspiel/tiny_hanabi --evaluation.opponents=[random]", "is a cooperative game"),
        ("--data.frame_stack=2", "are for Gymnasium"),
        ("--data.env=openspiel/backgamon", "Did you mean backgammon"),
        ("--data.env=openspiel/hanabi --data.env_kwargs={colours:2}", "no parameter colours"),
        ("--data.env=openspiel/goofspiel", "not a turn-based game"),
        ("--model.vdn=true", "needs a team"),
        ("--model=C51 --model.vdn=true", "needs a MeanHead"),
        ("--data.env=lit_rl/TrafficJunction-v0 --model.vdn=true", "join within an episode"),
    ],
)
def test_what_cannot_work_is_refused(flags, advice):
    assert advice in refuse("fit", *TICTACTOE, *(flag.replace(":2", ": 2") for flag in flags.split()))


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(
    "options", [{}, {"head": lit_rl.QuantileHead(4)}, {"recurrence": lit_rl.Recurrence(hidden_size=8)}]
)
def test_vdn_splits_a_shared_reward_and_iql_gives_each_the_whole(options):
    obs = np.eye(2, dtype=np.float32)
    summed = learn(lit_rl.QAgent, zoo.Shares, 150, vdn=True, prioritized=True, **options).q_values(obs)
    assert summed[0][:, None] + summed[1] == pytest.approx(np.array([[0, 2], [1, 3]]), abs=0.1)
    if not options:
        always_random = lit_rl.EpsilonGreedy(end=1)
        alone = learn(lit_rl.DQN, zoo.Shares, exploration=always_random)
        assert alone.q_values(obs) == pytest.approx(np.array([[1, 2], [0.5, 2.5]]), abs=0.15)
        assert alone.predict({"b": obs[1]}) == ({"b": 1}, None)


def test_a_team_keeps_its_masks_at_a_time_limit():
    class Limited(zoo.Shares):
        def reset(self, seed=None, options=None):
            return super().reset()[0], self.each({"action_mask": [1, 0]})

        def step(self, actions):
            return *super().step(actions)[:2], self.each(False), self.each(True), self.each({"action_mask": [1, 0]})

    batch = all_transitions(fit(lit_rl.DQN(**SMALL), Limited, 2))
    assert batch.next_mask.tolist() == [[True, False]] * 4 and batch.discount.tolist() == [0.5] * 4


def test_a_cooperative_team_takes_turns_and_those_who_wait_pass():
    game = functools.partial(zoo.Scripted, lambda move, action: (float(action == move // 2),) * 2)
    agent = learn(lit_rl.DQN, game, gamma=0.5, n_step=2, vdn=True, data={"cooperative": True})
    for move in range(4):
        moving, waiting = agent.q_values(move, [1, 1, 0]), agent.q_values(move, [0, 0, 0])
        assert moving.argmax() == move // 2 and np.isfinite(waiting).tolist() == [False] * 3 + [True]
        assert moving.max() + waiting[3] == pytest.approx(2 - 0.5 ** (3 - move), abs=0.3)
