"""`lit-rl arena`, and a game against a person."""

import csv
import io
import json
import os
import pty
import subprocess
import sys

import numpy as np
import pytest
from helpers import SETUPS, refuse, succeed
from trees import Dice, RandomTree

from lit_rl.analysis.ratings import Match, elo_ratings, mean_over_deals
from lit_rl.cli.human import Human
from lit_rl.envs.factory import EnvFactory
from lit_rl.envs.games.opponents import make_opponent
from lit_rl.evaluation.arena import play_tournament
from lit_rl.evaluation.tables import Seating, open_tables

PERFECT = "lit_rl.envs:perfect_tictactoe"


def first_move(obs, mask, rng):
    return mask.argmax()


def last_move(obs, mask, rng):
    return mask.nonzero()[0][-1]


def tournament(env, players, deals=20, **options):
    return play_tournament(
        EnvFactory(env, options.pop("kwargs", {})), list(map(make_opponent, players)), deals, 0, **options
    )


def arena(*arguments):
    return json.loads(succeed("arena", *arguments, "--json"))


@pytest.mark.parametrize(
    ("env", "kwargs", "opening_moves", "seatings"),
    [
        ("openspiel/backgammon", {}, 0, 2),
        ("openspiel/connect_four", {}, 2, 2),
        ("classic/tictactoe-v3", {}, 2, 2),
        ("openspiel/tiny_bridge_4p", {}, 0, 2),
        ("openspiel/kuhn_poker", {"players": 3}, 0, 6),
    ],
)
def test_equal_players_cancel_on_every_deal_though_the_deals_differ(env, kwargs, opening_moves, seatings):
    played = tournament(env, [last_move, last_move], 12, kwargs=kwargs)
    ((_, _, returns, others),) = played.pairings
    assert (played.opening_moves, returns.shape) == (opening_moves, (12, seatings))
    assert (returns - others).sum(1) == pytest.approx(0) and len(np.unique(returns, axis=0)) > 1


def test_the_returns_are_those_of_the_players_own_seats():
    game = RandomTree(3, pays_early=True, seats=4, sides=[[0, 3], [1, 2]])

    def total(first_side, second_side):
        state = 0
        while game.nodes[state].children:
            node = game.nodes[state]
            state = node.children[(first_side if game.signs[node.mover] > 0 else second_side)(node.children)]
        return game.nodes[state].total

    ((_, _, returns, others),) = tournament(game, [first_move, last_move], 1, opening_moves=0).pairings
    assert returns.tolist() == [[total(min, max), -total(max, min)]] == (-others).tolist()
    assert total(min, max) != total(max, min)


def test_more_deals_than_tables_and_further_players_change_no_result():
    alone = tournament(Dice, ["random", first_move], 70).pairings[0]
    among_others = tournament(Dice, ["random", last_move, first_move], 40).pairings[1]
    np.testing.assert_array_equal(alone.first_returns[:40], among_others.first_returns)


def test_ratings_recover_known_strengths_and_their_intervals_hold():
    true = {"a": 300, "b": 100, "c": 0}
    rng = np.random.default_rng(0)

    def match(first, second, deals):
        wins = rng.random((deals, 2)) < 1 / (1 + 10 ** ((true[second] - true[first]) / 400))
        return Match(first, second, 2.0 * wins - 1, 1 - 2.0 * wins)

    def rate(deals):
        return elo_ratings(list(true), [match(*pair, deals) for pair in ("ab", "ac", "bc")])

    assert {name: rating.value for name, rating in rate(20_000).items()} == pytest.approx(true, abs=6)
    assert np.mean([low < 300 < high for low, high in (rate(30)["a"].interval for _ in range(200))]) > 0.94
    sweep = elo_ratings(["a", "b"], [Match("a", "b", np.ones((50, 2)), -np.ones((50, 2)))])
    assert sweep["a"].value == pytest.approx(400 * np.log10(50.5 / 0.5))


def test_a_mean_s_interval_counts_a_deal_once():
    value, (low, high) = mean_over_deals(np.array([[0, 2], [3, 1], [5, 1.0]]))
    assert (value, high - value, value - low) == pytest.approx((2, 4.3027 / 3**0.5, 4.3027 / 3**0.5), abs=1e-3)
    assert mean_over_deals(np.array([[1, -1], [-1, 1.0]])) == (0, None)


def test_the_command_prints_results_and_ratings_in_every_format():
    flags = [PERFECT, "random", "--env=classic/tictactoe-v3", "--deals=30", "--opening_moves=0"]
    report = arena(*flags)
    (match,) = report["matches"]
    assert (match["games"], match["losses"], match["wins"] + match["draws"]) == (60, 0, 60)
    assert match["score_low"] < match["score"] == pytest.approx(1 - match["draws"] / 120)
    assert [row["player"] for row in report["ratings"]] == [PERFECT, "random"] and report["ratings"][0][
        "rating_low"
    ] > 0
    (row,) = csv.DictReader(io.StringIO(succeed("arena", *flags, "--format=csv")))
    assert (int(row["wins"]), float(row["rating"])) == (match["wins"], report["ratings"][0]["rating"])
    assert "Elo" in succeed("arena", *flags)
    assert r"| lit\_rl.envs:perfect\_tictactoe" in succeed("arena", *flags, "--format=markdown")
    assert r"\begin{tabular}" in succeed("arena", *flags, "--format=latex")


def test_runs_of_any_kind_meet_and_simulations_reach_those_that_search():
    succeed("fit", *SETUPS["AlphaZero"], "--run_dir=search")
    succeed("fit", *SETUPS["self-play"], "--data.env=openspiel/tic_tac_toe", "--run_dir=memory")
    weak, strong = (arena("search", "memory", "mcts-5", "--deals=10", f"--simulations={count}") for count in (0, 100))
    assert strong["ratings"][0]["player"] == "search" and strong["matches"][1]["score"] > weak["matches"][1]["score"]
    assert strong["matches"][2] == weak["matches"][2]

    succeed("fit", *SETUPS["live"], "--run_dir=other")
    assert "played different games" in refuse("arena", "search", "other")
    assert "but the game has" in refuse("arena", "other", "random", "--env=openspiel/hex")
    assert "look ahead" in refuse("arena", "memory", "random", "--simulations=2")
    assert "two players or more" in refuse("arena", "search")
    assert "listed twice" in refuse("arena", "search", "search")
    assert "no checkpoint at nowhere" in refuse("arena", "search", "nowhere")
    assert "Pass --env" in refuse("arena", "random", "mcts-5")
    assert "turn-based" in refuse("arena", "random", "mcts-5", "--env=CartPole-v1")


def test_a_cooperative_game_gets_the_cross_play_table_whose_diagonal_is_the_run_s_own_score():
    game = ["--data.env=openspiel/tiny_hanabi", "--data.total_steps=400"]
    succeed("fit", *SETUPS["VDN"], *game, "--run_dir=team")
    succeed("fit", *SETUPS["live"], *game, "--run_dir=solo")
    rows = arena("team", "solo", "random", "--deals=300")["cross_play"]
    assert [(row["player"], row["partner"]) for row in rows][:4] == [
        *[("team", partner) for partner in ("team", "solo", "random")],
        ("solo", "solo"),
    ]
    for row in (rows[0], rows[3]):
        assert row["return"] == pytest.approx(
            json.loads(succeed("evaluate", row["player"], "--episodes=300", "--json"))["return_mean"]
        )
    assert "With solo" in succeed("arena", "team", "solo", "--deals=2")


def typing(monkeypatch, *lines):
    monkeypatch.setattr(sys, "stdin", io.StringIO("".join(f"{line}\n" for line in lines)))


def test_a_person_moves_by_name_or_number_and_is_asked_again_after_a_mistake(monkeypatch):
    succeed("fit", *SETUPS["AlphaZero"], "--run_dir=run")
    typing(monkeypatch, "nonsense", "", " X(0,0) ", "0", *range(9))
    shown = succeed("play", "run", "--opponent=human", "--simulations=300")
    assert "Legal moves: [0] x(0,0), [1] x(0,1)" in shown and "Seat 1 plays o(" in shown and "x.." in shown
    for mistake in ("'nonsense'", "''", "'0'"):
        assert f"{mistake} is not a legal move" in shown
    assert shown.endswith("You lose. Your return is -1.\n")

    for lines in (["quit"], []):
        typing(monkeypatch, *lines)
        shown = succeed("play", "run", "--opponent=human", "--seat=0")
        assert shown.index("Seat 0 plays x") < shown.index("Legal moves") and shown.endswith("You left the game.\n")
    assert "Drop --video" in refuse("play", "run", "--opponent=human", "--video=game.gif")


def test_names_that_differ_only_in_case_are_different_moves(monkeypatch):
    game = type("Named", (RandomTree,), {"move_name": lambda _, state, move: ["bxc3", "Bxc3", "Qd1"][move]})(
        is_full=True
    )
    typing(monkeypatch, "Bxc3", "bxc3", "BXC3", "qd1")
    with open_tables(EnvFactory(game), 1) as (table,):
        table.begin(Seating([], 0))
        human = Human(table, table.mover)
        assert [human.move(table.turn_of(table.mover)) for _ in range(3)] == [[1], [0], [2]]


def test_a_person_is_not_shown_the_other_s_card(monkeypatch):
    succeed("fit", *SETUPS["live-secrets"], "--run_dir=run")
    typing(monkeypatch, "bet")
    before, after = succeed("play", "run", "--opponent=human", "--seed=1").split("Your move")
    (own_card,) = before.split("\n\n")[1].split()
    assert after.split("\n\n")[1].split()[0] == own_card and len(after.split("\n\n")[1].split()) == 3


@pytest.mark.exhaustive
def test_a_game_in_a_terminal():
    succeed("fit", *SETUPS["self-play"], "--run_dir=run")
    ours, theirs = pty.openpty()
    os.write(ours, b"what\n" + b"".join(b"%d\n" % cell for cell in range(9)))
    command = [sys.executable, "-m", "lit_rl", "play", "run", "--opponent=human"]
    subprocess.run(command, stdin=theirs, stdout=theirs, stderr=theirs, check=True, timeout=120)
    shown = os.read(ours, 2**16).decode()
    assert "'what' is not a legal move" in shown and "Your return is" in shown
