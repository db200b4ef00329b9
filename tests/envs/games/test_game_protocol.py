"""Rules that break the protocol are refused with the cause, and OpenSpiel's keep it."""

import copy
import pickle
import random

import numpy as np
import pyspiel
import pytest
from helpers import SETUPS, refuse
from pettingzoo.test import api_test
from trees import Dice, RandomTree

import lit_rl
from lit_rl.envs import GameEnv
from lit_rl.envs.games.game_checks import check_game
from lit_rl.envs.games.openspiel import OpenSpielRules
from lit_rl.envs.games.search_checks import check_for_search, check_symmetries


def changed(**members):
    return type("Broken", (RandomTree,), members)(seed=5, depth=4, chance=0.3)


def random_states(game, rng, most=60):
    state = game.new_state()
    for _ in range(most):
        if state.is_terminal():
            return
        if not state.is_chance_node():
            yield state
        state = state.child(rng.choice(state.legal_actions()))


class Count(lit_rl.Game):
    """It changes its states in place."""

    moves = 2
    observation_shape = (1,)

    def new_state(self):
        return [0]

    def movers(self, states):
        return [self.OVER if count > 5 else 0 for (count,) in states]

    def legal_moves(self, states):
        return [[0, 1]] * len(states)

    def children(self, states, moves):
        for state in states:
            state[0] += 1
        return states

    def observations(self, states, seats):
        return states

    def returns(self, states):
        return np.zeros((len(states), 2))


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"movers": lambda _, states: [2] * len(states)}, "movers gave 2. Give a seat from 0 to 1"),
        ({"movers": lambda _, states: 0}, "one entry for each state"),
        ({"legal_moves": lambda _, states: [[]] * len(states)}, "Add a move that passes"),
        ({"legal_moves": lambda _, states: [[True, False, True]] * len(states)}, "not a mask"),
        ({"legal_moves": lambda _, states: [[1, 0, 1]] * len(states)}, "not a mask"),
        ({"legal_moves": lambda _, states: [[3]] * len(states)}, "from 0 to 2"),
        ({"chances": lambda _, states: [{0: 0.5, 1: 0.4}] * len(states)}, "add up to 1"),
        ({"chances": lambda _, states: [[0.5, 0.5]] * len(states)}, "Give a dictionary"),
        ({"chances": lit_rl.Game.chances}, "must define `chances`"),
        ({"observations": lambda _, states, seats: np.zeros((len(states), 2))}, r"the shape \[4, 2\]"),
        ({"observations": lambda self, states, _: np.full((len(states), len(self.nodes)), np.nan)}, "NaN"),
        ({"returns": lambda _, states: [1.0] * len(states)}, r"returns gave the shape \[4\]"),
        ({"returns": lambda _, states: [[1, 0]] * len(states)}, "zero_sum = False"),
        ({"children": lambda _, states, moves: [1 // 0]}, "raised ZeroDivisionError"),
        ({"children": lambda self, states, _: [random.choice(self.decisions) for _ in states]}, "throw the dice"),
        ({"new_state": lambda self: random.choice(self.decisions)}, "draw no random numbers"),
        ({"max_return": 0}, "max_return"),
    ],
)
def test_each_break_of_the_protocol_is_named(members, cause):
    random.seed(0)
    check_game(changed())
    with pytest.raises(lit_rl.LitRLError, match=cause):
        check_game(changed(**members))


def test_the_command_line_refuses_a_broken_game_before_it_trains():
    for flags in (SETUPS["AlphaZero"], SETUPS["live"]):
        assert "changed in place" in refuse("fit", *flags, "--data.env=test_game_protocol:Count")
    assert "abstract" in refuse("fit", *SETUPS["AlphaZero"], "--data.env=lit_rl:Game")


def test_a_false_symmetry_is_refused():
    game = OpenSpielRules("connect_four")
    (reflection,) = game.symmetries
    game.symmetries = [reflection._replace(moves=np.arange(7))]
    with pytest.raises(lit_rl.EnvError, match=r"symmetries\[0\] of OpenSpielRules is none"):
        check_symmetries(game)
    game.symmetries = []
    game.mirror = reflection._replace(moves=[0] * 7)
    with pytest.raises(lit_rl.EnvError, match="two permutations"):
        check_symmetries(game)


@pytest.mark.parametrize(
    ("name", "parameters", "symmetries"),
    [
        ("tic_tac_toe", {}, 7),
        ("connect_four", {"rows": 5}, 1),
        ("connect_four", {"egocentric_obs_tensor": True}, 1),
        ("breakthrough", {"rows": 6, "columns": 5}, 1),
        ("hex", {"board_size": 4}, 1),
        ("hex", {"num_rows": 3, "num_cols": 4}, 0),
        ("othello", {}, 3),
        ("backgammon", {}, 0),
    ],
)
def test_openspiel_s_games_keep_the_protocol_and_their_symmetries_hold(name, parameters, symmetries):
    game = pickle.loads(pickle.dumps(OpenSpielRules(name, **parameters)))
    check_game(game)
    check_for_search(game, afterstates=True)
    assert len({symmetry.observation.tobytes() for symmetry in game.symmetries}) == symmetries


@pytest.mark.parametrize("name", ["tic_tac_toe", "connect_four", "hex", "breakthrough", "backgammon"])
def test_in_the_mirror_the_second_seat_s_first_move_looks_like_the_first_seat_s(name):
    game = OpenSpielRules(name)
    if name == "backgammon":  # the first throw says who begins
        starts = [game.new_state().child(outcome) for outcome in (2, 3)]
        moves = [start.legal_actions() for start in starts]
        assert sorted(game.mirror.moves[moves[0]]) == moves[1]
        first, second = game.observations(game.children(starts, [moves[0][2], game.mirror.moves[moves[0][2]]]), [0, 1])
    else:  # the first seat's move, and the second's answer, as seen by either
        move = game.new_state().legal_actions()[1]
        state = game.new_state().child(move)
        answer = game.mirror.moves[move]
        if name in ("tic_tac_toe", "connect_four"):  # only the colours change
            first = game.observations([state.child(2)], [0])[0]
            second = game.observations([game.new_state().child(2).child(move)], [1])[0]
        else:
            first, second = game.observations([state.child(answer)] * 2, [0, 1])
    np.testing.assert_array_equal(first.ravel(), second.ravel()[game.mirror.observation])


def test_afterstates_by_taking_moves_back_equal_those_of_copies():
    game = OpenSpielRules("backgammon")
    states = [state for seed in range(3) for state in random_states(game, random.Random(seed), most=400)]
    before = [state.history() for state in states]
    arguments = states, game.legal_moves(states), game.movers(states)
    np.testing.assert_equal(game.afterstates(*arguments), lit_rl.Game.afterstates(game, *arguments))
    assert len(states) > 200 and before == [state.history() for state in states]


def test_the_quick_observations_are_openspiel_s_own_in_every_game():
    checked = 0
    for kind in pyspiel.registered_games():
        if not (kind.default_loadable and kind.provides_observation_tensor):
            continue
        try:
            game = OpenSpielRules(kind.short_name)
        except lit_rl.ConfigError:
            continue
        checked += 1
        for state in random_states(game, random.Random(0), most=8):
            seat = state.current_player()
            expected = np.array(state.observation_tensor(seat), np.float32)
            np.testing.assert_array_equal(game.observations([state], [seat]).ravel(), expected, kind.short_name)
    assert checked > 50


def test_the_information_state_tells_apart_what_leduc_s_observation_merges():
    def distinct(**options):
        game = OpenSpielRules("leduc_poker", **options)
        states = [state for seed in range(1500) for state in random_states(game, random.Random(seed))]
        return len(np.unique(game.observations(states, game.movers(states)), axis=0))

    assert distinct() <= 576 < distinct(information_state=True)
    with pytest.raises(lit_rl.ConfigError, match="no information state"):
        OpenSpielRules("backgammon", information_state=True)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_game_is_a_pettingzoo_environment_that_refuses_illegal_moves():
    api_test(GameEnv(Dice()), num_cycles=20)
    env = GameEnv(Dice())
    env.reset(seed=0)
    twin = copy.deepcopy(env)
    with pytest.raises(lit_rl.ConfigError, match="cannot play 7"):
        env.step(7)
    np.testing.assert_equal(env.last()[0], twin.last()[0])
