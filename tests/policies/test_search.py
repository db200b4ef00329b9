"""The search against expectimax, against mctx, and by hand."""

import tracemalloc

import numpy as np
import pytest
from trees import Dice, Node, RandomTree

import lit_rl
from lit_rl.envs.games.openspiel import OpenSpielRules
from lit_rl.policies.search.gumbel import GumbelSearch, halving_schedule
from lit_rl.policies.search.tree import Estimates


def knowing_nothing(game, states, seats, moves):
    return Estimates(np.zeros(moves.shape, np.float32), np.zeros(len(states), np.float32))


class Table:
    """Random logits and values for each node."""

    def __init__(self, game, seed):
        rng = np.random.default_rng(seed)
        self.logits = rng.normal(size=(len(game.nodes), game.moves)).astype(np.float32)
        self.values = rng.uniform(-1, 1, len(game.nodes)).astype(np.float32)
        self.batches = []

    def __call__(self, game, states, seats, moves):
        self.batches.append(len(states))
        return Estimates(np.take_along_axis(self.logits[states], moves, 1), self.values[states])


def test_the_root_halves_its_moves_in_phases_of_equal_size():
    assert halving_schedule(16, 32) == [0] * 16 + [1] * 8 + [2] * 4 + [3] * 4
    assert halving_schedule(4, 8) == [0, 0, 0, 0, 1, 1, 2, 2]
    assert halving_schedule(1, 3) == [0, 1, 2]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("options", [{}, {"chance": 0.4}, {"seats": 4, "sides": [[0, 3], [1, 2]]}], ids=str)
def test_enough_simulations_prove_the_value_of_expectimax_whatever_the_network_says(seed, options):
    game = RandomTree(seed, **options)
    search = GumbelSearch(simulations=400, value_scale=0.001)
    found = search.run(game, game.decisions, Table(game, seed), np.random.default_rng(seed))
    for row, state in enumerate(game.decisions):
        q = game.q_values(state)
        assert found.values[row] == pytest.approx(q.max(), abs=1e-5)
        assert q[found.chosen[row]] == pytest.approx(q.max(), abs=1e-5)
        assert q[found.moves[row][found.policy[row] > 0]] == pytest.approx(q.max(), abs=1e-5)
    assert found.visits.sum(1).max() < 400  # a proven root is searched no further


def test_a_proven_loss_is_never_played_however_sure_the_prior_is():
    game = RandomTree(depth=1, moves=2, is_full=True)
    game.nodes = [Node(0, {0: 1, 1: 2}, {}, 0), Node(game.OVER, {}, {}, -1), Node(1, {0: 1}, {}, 0)]

    def sure_of_the_first(game, states, seats, moves):
        return Estimates(np.where(moves == 0, 50.0, 0.0), np.zeros(len(states)))

    assert GumbelSearch(1, proves=False).run(game, [0], sure_of_the_first, None).chosen == [0]
    found = GumbelSearch(1).run(game, [0], sure_of_the_first, None)
    assert (found.chosen.tolist(), found.policy.tolist(), found.visits.tolist()) == ([1], [[0, 1]], [[1, 0]])


def test_outcomes_of_chance_are_visited_by_their_probabilities_and_in_no_fixed_order():
    def game_with(chances):
        game = RandomTree(depth=1, moves=2)
        ends = [Node(game.OVER, {}, {}, total) for total in (1, 0, -1)]
        game.nodes = [Node(0, {0: 1}, {}, 0), Node(game.CHANCE, {0: 2, 1: 3, 2: 4}, dict(enumerate(chances)), 0), *ends]
        return game

    many = GumbelSearch(200, proves=False).run(game_with([0.6, 0.3, 0.1]), [0], knowing_nothing, None)
    assert many.values[0] == pytest.approx(0.5, abs=0.02)
    once = GumbelSearch(1).run(game_with([1 / 3] * 3), [0] * 3000, knowing_nothing, np.random.default_rng(0))
    assert once.values.mean() == pytest.approx(0, abs=0.05)


def test_without_simulations_the_noise_samples_the_prior():
    game = RandomTree(is_full=True)
    table = Table(game, 0)
    prior = np.exp(table.logits[0]) / np.exp(table.logits[0]).sum()
    found = GumbelSearch(0).run(game, [0] * 5000, table, np.random.default_rng(0))
    assert np.bincount(found.chosen) / 5000 == pytest.approx(prior, abs=0.02)
    assert found.policy[0] == pytest.approx(prior, abs=1e-5)
    assert GumbelSearch(0).run(game, [0], table, None).chosen == [prior.argmax()]


def test_all_games_leaves_are_one_batch_for_each_simulation():
    game = Dice(depth=7)
    table = Table(game, 0)
    GumbelSearch(8).run(game, [0] * 20, table, np.random.default_rng(0))
    assert len(table.batches) <= 9 and table.batches[0] == 20


def test_it_finds_a_win_in_three_moves_of_tic_tac_toe_with_no_network():
    game = OpenSpielRules("tic_tac_toe")
    state = game.new_state()
    for move in (0, 1, 4, 8):  # 3 and 6 each threaten two lines
        state = state.child(move)
    found = GumbelSearch(100).run(game, [state], knowing_nothing, None)
    assert found.values[0] == 1 and found.chosen[0] in (3, 6)


def test_memory_is_linear_in_games_times_simulations():
    game = OpenSpielRules("connect_four")

    def peak(games, simulations):
        tracemalloc.start()
        GumbelSearch(simulations).run(game, [game.new_state()] * games, knowing_nothing, np.random.default_rng(0))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most / (games * simulations)

    assert max(peak(16, 128), peak(128, 16)) < 1.5 * peak(16, 16) < 1500


def test_bad_options_are_refused():
    for option in ("simulations", "considered_moves", "value_scale"):
        with pytest.raises(lit_rl.ConfigError, match=option):
            lit_rl.AlphaZero(**{option: 0})


class GivenNoise:
    def __init__(self, noise):
        self.noise = noise

    def gumbel(self, size):
        return self.noise


@pytest.mark.exhaustive
@pytest.mark.parametrize(("moves", "simulations", "considered"), [(3, 16, 16), (5, 32, 4), (6, 50, 16)])
def test_equal_noise_and_values_give_the_visits_and_targets_of_mctx(moves, simulations, considered):
    mctx = pytest.importorskip("mctx")
    jax = pytest.importorskip("jax")
    game = RandomTree(moves, depth=4, moves=moves, is_full=True)
    table = Table(game, 1)
    roots = np.array(game.decisions[:40])

    # In mctx a game goes on after its end, here in the same node and without rewards.
    children = np.array([list(node.children.values()) or [at] * moves for at, node in enumerate(game.nodes)])
    signs = np.array([game.signs[node.mover] if node.mover >= 0 else 0 for node in game.nodes], np.float32)
    totals = np.array([node.total for node in game.nodes], np.float32)
    children, signs, totals, logits, values = map(
        jax.numpy.array, (children, signs, totals, table.logits, table.values)
    )

    def step(_, key, move, node):
        child = children[node, move]
        reward = signs[node] * totals[child]
        return mctx.RecurrentFnOutput(
            reward=reward, discount=signs[node] * signs[child], prior_logits=logits[child], value=values[child]
        ), child

    root = mctx.RootFnOutput(prior_logits=logits[roots], value=values[roots], embedding=jax.numpy.array(roots))
    theirs = mctx.gumbel_muzero_policy(
        None, jax.random.PRNGKey(0), root, step, simulations, max_num_considered_actions=considered
    )
    noise = GivenNoise(np.array(theirs.search_tree.extra_data.root_gumbel))
    search = GumbelSearch(simulations, considered, value_scale=0.1, rescale_values=True, proves=False)
    ours = search.run(game, roots.tolist(), table, noise)
    np.testing.assert_array_equal(ours.visits, theirs.search_tree.summary().visit_counts)
    np.testing.assert_array_equal(ours.chosen, theirs.action)
    np.testing.assert_allclose(ours.policy, theirs.action_weights, atol=1e-4)
