"""AlphaZero and AfterstateTD: their targets by hand, the values that they learn, and what they refuse."""

import json
import pickle

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import SETUPS, SMALL, make_trainer, refuse, succeed
from trees import Dice, RandomTree, SecretTree

import lit_rl
from lit_rl import functional as maths
from lit_rl.data.collection.games import RunningGames
from lit_rl.data.replay.positions import PositionRing
from lit_rl.envs import GameEnv, OpenSpielGame
from lit_rl.envs.games.openspiel import OpenSpielRules
from lit_rl.policies.search.tree import padded
from lit_rl.types.batches import from_fields
from lit_rl.types.games import next_signs

BOTH = [lit_rl.AlphaZero, lit_rl.AfterstateTD]
TINY = {"num_envs": 4, "rollout_length": 4, "batch_size": 8, "updates_per_step": 0.25, "seed": 0}


def train(agent, game, steps=32, **options):
    data = lit_rl.SelfPlayDataModule(game, steps, **{**TINY, **options})
    make_trainer().fit(agent, data)
    return data


def estimates(agent, game, states):
    moves = padded(game.legal_moves(states))
    return moves, agent.game_policy.estimate(game, states, np.array(game.movers(states)), moves)


def test_returns_change_sign_with_the_side_and_stop_at_a_game_s_end():
    values = torch.tensor([[0.2, 0.4, -0.6, 0.8, 0.1]])
    results = torch.tensor([[0, 0, 1.0, 0, 0]])
    terminated = torch.tensor([[False, False, True, False, False]])
    sign = torch.tensor([[-1.0, 1, -1, -1, 1]])
    returns = maths.game_returns(values, results, terminated, sign, 0.5)
    assert returns[0].tolist() == pytest.approx([0.1 - 0.15, 0.2 + 0.1, -0.3 + 0.5, 0.4 - 0.05, 0.1])


def test_an_afterstate_learns_what_follows_it_and_nothing_passes_back_through_a_random_move():
    fields = {
        "obs": torch.zeros(1, 4, 1),
        "reward": torch.tensor([[0, 0, 1.0, 0]]),
        "terminated": torch.tensor([[False, False, True, False]]),
        "next_sign": torch.tensor([[-1.0, -1, -1, -1]]),
        "extras": {
            "value": torch.tensor([[0.2, 0.4, 0.6, 0.8]]),
            "is_greedy": torch.tensor([[True, False, True, True]]),
        },
    }
    prepared = lit_rl.AfterstateTD(trace_lambda=0.5).prepare_rollout(from_fields(lit_rl.Rollout, fields, (1, 4)))
    assert prepared.returns[:3].tolist() == pytest.approx([-0.4, -0.8, 1])
    assert prepared.weight.tolist() == [1, 1, 1, 0]


@pytest.mark.quick_cases(0, 3)
@pytest.mark.parametrize("sides", [{}, {"seats": 4, "sides": [[0, 2], [1, 3]]}], ids=["two seats", "partners"])
@pytest.mark.parametrize("cls", BOTH)
def test_it_learns_the_values_and_moves_of_expectimax(cls, sides):
    game = Dice(**sides)
    agent = cls(hidden_sizes=[32], residual=False, trace_lambda=0.3, lr=0.01)
    train(agent, game, 16_000, num_envs=250, batch_size=256, updates_per_step=0.03, opening_moves=3, capacity=6000)
    moves, (logits, values) = estimates(agent, game, game.decisions)
    q = np.array([game.q_values(state) for state in game.decisions])
    assert np.abs(values - q.max(1)).mean() < 0.06 < 0.3 < np.abs(q.max(1)).mean()
    chosen = moves[np.arange(len(q)), np.where(moves >= 0, logits, -np.inf).argmax(1)]
    assert (q.max(1) - q[np.arange(len(q)), chosen]).mean() < 0.02


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["AlphaZero", "AfterstateTD"])
def test_with_its_defaults_it_never_loses_at_tic_tac_toe(name):
    succeed("fit", f"--model={name}", "--data.env=openspiel/tic_tac_toe", "--run_dir=run")
    for opponent in ("random", "mcts-1000"):
        assert lit_rl.evaluate("run", opponent=opponent).loss_rate == 0


def test_running_games_open_at_random_never_rest_at_chance_and_come_back_from_their_moves():
    game = Dice()
    games = RunningGames(game, 200, 2, np.random.default_rng(0))
    assert len(set(games.states)) > 3 and 0 in games.states
    for _ in range(5):
        before = games.states.copy()
        outcome = games.play(np.array([moves[0] for moves in game.legal_moves(before)]))
        assert min(game.movers(games.states)) >= 0
        assert outcome.side.tolist() == game.movers(before)
        same_side = np.equal(game.movers(before), game.movers(games.states))
        assert ((outcome.sign > 0) == same_side)[~outcome.terminated].all()
    twin = RunningGames(game, 200, 0, np.random.default_rng(1))
    twin.load_state_dict(games.state_dict())
    assert twin.states == games.states and len(games.finished) > 200


def test_a_batch_shows_each_position_in_its_symmetries_with_its_policy():
    game = OpenSpielRules("tic_tac_toe")
    ring = PositionRing(4, game.symmetries, 1)
    state = game.new_state().child(1)
    mask = np.isin(np.arange(9), state.legal_actions())
    row = {"obs": game.observations([state], [1]), "mask": mask[None], "action": np.array([[0]]), "reward": np.zeros(1)}
    ring.append({**row, "extras": {"policy": np.eye(9)[:1]}})
    rows = ring.draw(np.random.default_rng(0), 200)
    taken = rows["obs"][:, 2].reshape(-1, 9).argmax(1)
    pairs = set(zip(taken.tolist(), rows["extras"]["policy"].argmax(1).tolist(), strict=True))
    assert pairs == {(1, 0), (1, 2), (3, 0), (3, 6), (5, 2), (5, 8), (7, 6), (7, 8)}
    assert (rows["mask"].argmin(1) == taken).all() and (
        rows["action"][:, 0] == rows["extras"]["policy"].argmax(1)
    ).all()


@pytest.mark.parametrize(("capacity", "kept"), [(4, [2, 3, 4, 5]), (3, [3, 4, 5]), (9, [2, 3, 4, 5])])
def test_saved_positions_come_back_also_into_a_ring_of_another_size(capacity, kept):
    ring = PositionRing(4, [], 1)
    for start in (0, 3):
        ring.append({"reward": np.arange(start, start + 3.0)})
    twin = PositionRing(capacity, [], 1)
    twin.load_state_dict(ring.state_dict())
    assert np.unique(twin.draw(np.random.default_rng(0), 100)["reward"]).tolist() == kept


def test_in_play_estimates_are_symmetric_and_sure_of_a_win_in_one_move():
    agent = lit_rl.AlphaZero(**SMALL, lr=0.1)
    game = train(agent, "openspiel/tic_tac_toe").game
    states = [game.new_state().child(1), game.new_state().child(3), game.new_state()]
    for move in (0, 3, 1, 4):
        states[2] = states[2].child(move)
    moves, plain = estimates(agent, game, states)
    logits, values = agent.game_policy.careful_estimate(game, states, np.array(game.movers(states)), moves)
    assert values[0] == pytest.approx(values[1], abs=1e-5) and plain.values[0] != pytest.approx(
        plain.values[1], abs=1e-5
    )
    assert logits[0, moves[0] == 2] == pytest.approx(logits[1, moves[1] == 6], abs=1e-5)
    assert values[2] == 1 and moves[2, logits[2] > -10].tolist() == [2]


def test_the_positions_of_two_ranks_go_into_one_ring():
    joined = PositionRing(8, [], 1)
    for rank in range(2):
        ring = PositionRing(4, [], 1)
        ring.append({"reward": np.arange(4.0) + 4 * rank})
        joined.load_state_dict(ring.state_dict())
    assert np.unique(joined.draw(np.random.default_rng(0), 200)["reward"]).tolist() == list(range(8))


class Pig(lit_rl.Game):
    """Hold (0) or throw again (1), in a race to 6. A state is both scores, the turn's total, the seat, and a flag."""

    moves = 2
    observation_shape = (3,)
    symmetries = None
    begins_with_throw = False

    def new_state(self):
        return (0, 0), 0, 0, False

    def movers(self, states):
        return [
            self.OVER if max(scores) >= 6 else self.CHANCE if throws else seat for scores, _, seat, throws in states
        ]

    def legal_moves(self, states):
        return [[0, 1]] * len(states)

    def chances(self, states):
        return [{0: 0.25, 2: 0.75}] * len(states)

    def children(self, states, moves):
        return list(map(self.child, states, moves))

    def child(self, state, move):
        scores, total, seat, throws = state
        if move:
            return scores, total + move * throws, seat, not throws
        kept = 0 if throws else total
        return (scores[0] + kept * (1 - seat), scores[1] + kept * seat), 0, 1 - seat, self.begins_with_throw

    def observations(self, states, seats):
        return [
            (scores[seat], scores[1 - seat], total) for (scores, total, *_), seat in zip(states, seats, strict=True)
        ]

    def returns(self, states):
        return [np.sign(np.subtract(scores, scores[::-1])) * (max(scores) >= 6) for scores, *_ in states]


def test_afterstates_tell_throwing_again_from_holding():
    agent = lit_rl.AfterstateTD()
    train(agent, Pig, 8000, num_envs=100, batch_size=64, updates_per_step=0.05)
    assert agent.game_policy.best_moves(Pig(), [((0, 0), 0, 0, False), ((0, 0), 6, 1, False)]).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"begins_with_throw": True}, "whose throw"),
        ({"observations": lambda _, states, seats: [[None if state[3] else 1] * 3 for state in states]}, "NaN"),
        ({"afterstates": lambda _, states, moves, seats: (np.ones((2, 3)), [0, 0])}, "afterstates gave"),
        ({"max_return": 0.5}, "max_return is 0.5"),
        ({"symmetries": [([2, 1, 0], [0, 1])]}, r"symmetries\[0\]"),
    ],
)
def test_rules_that_afterstates_cannot_use_are_refused_before_the_first_move(members, cause):
    agent = lit_rl.AfterstateTD(**SMALL)
    with pytest.raises(lit_rl.LitRLError, match=cause):
        train(agent, type("Changed", (Pig,), members))
    assert agent.env_steps == 0


def test_weights_from_a_smaller_board_get_the_new_board_s_mirror():
    succeed("fit", *SETUPS["AlphaZero"], "--run_dir=run")
    agent = lit_rl.AlphaZero(hidden_sizes=[8]).init_from("run", partial=True)
    with pytest.warns(UserWarning, match="start anew"):
        game = train(agent, "openspiel/connect_four").game
    assert agent.mirror.observation.tolist() == game.mirror.observation.tolist()


def test_the_mirror_gives_both_sides_one_view_and_maps_the_moves_back():
    agent = lit_rl.AlphaZero(**SMALL, normalize_obs=False)
    game = train(agent, "openspiel/breakthrough", env_kwargs={"rows": 6, "columns": 5}).game
    with torch.no_grad():
        agent.network.trunk[0].weight[:, -2] = 0  # its only way to tell the sides apart
    first = game.new_state()
    obs = torch.from_numpy(game.observations([first, first], [0, 1]))
    win_logit, logits = agent.game_policy.logits(obs, torch.tensor([0, 1]), torch.ones(2))
    second = first.child(first.legal_actions()[0])
    by_name = {second.action_to_string(move): logits[1, move].item() for move in second.legal_actions()}
    for move in first.legal_actions():
        mirrored = first.action_to_string(move).translate(str.maketrans("54", "23"))
        assert by_name[mirrored] == pytest.approx(logits[0, move].item(), abs=1e-6)
    assert win_logit[0].item() == pytest.approx(win_logit[1].item(), abs=1e-6)


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("name", ["AlphaZero", "AfterstateTD"])
def test_a_stored_run_predicts_plays_as_an_opponent_and_is_exported(name):
    succeed("fit", *SETUPS[name], "--run_dir=run")
    agent = lit_rl.load("run")
    env = agent.make_env()
    env.reset(seed=0)
    if name == "AlphaZero":  # the second side's view is mirrored
        env.step(0)
    obs, *_, info = env.last()
    game = info["position"].game
    state = info["position"].state
    action, _ = agent.predict(obs, infos=info)
    assert action == pickle.loads(pickle.dumps(agent.snapshot())).predict(obs, infos=info)[0]
    assert obs["action_mask"][action] and agent.predict(None, infos=[info, info])[0].tolist() == [action] * 2
    with pytest.raises(lit_rl.ConfigError, match="infos=info"):
        agent.predict(obs)
    assert lit_rl.evaluate(agent, opponent="run", episodes=2).episodes == 2
    assert "simulations: 3" in succeed("play", "run", "--simulations=3")

    succeed("export", "run", "--out=policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    moves, (logits, values) = estimates(agent, game, [state])
    side = np.array(game.movers([state]))
    if name == "AlphaZero":
        inputs = {
            "obs.observation": obs["observation"][None],
            "side": side,
            "action_mask": obs["action_mask"][None] > 0,
        }
        best, value, probabilities = session.run(None, inputs)
        assert probabilities[0, moves[0]] == pytest.approx(torch.tensor(logits[0]).softmax(0).numpy(), abs=1e-5)
        assert (best[0], value[0]) == (moves[0, logits.argmax()], pytest.approx(values[0], abs=1e-5))
    else:
        after, movers = game.afterstates([state], moves.tolist(), side.tolist())
        inputs = {
            "obs.observation": after,
            "side": side.repeat(len(after)),
            "next_sign": next_signs(game, side.repeat(len(after)), np.array(movers)),
        }
        (value,) = session.run(None, inputs)
        assert (value.max(), moves[0, value.argmax()]) == (pytest.approx(values[0], abs=1e-5), action)


@pytest.mark.parametrize("cls", BOTH)
def test_simulations_make_an_untrained_agent_strong(cls):
    agent = cls(**SMALL)
    train(agent, "openspiel/tic_tac_toe", 16)
    weak, strong = (lit_rl.evaluate(agent, opponent="mcts-50", episodes=20, simulations=count) for count in (0, 200))
    assert strong.loss_rate < weak.loss_rate / 2
    assert strong.task["simulations"] == 200 and lit_rl.evaluate(agent, episodes=1).task["simulations"] in (0, 16)


def test_the_command_line_takes_a_game_by_its_module_and_evaluates_with_any_search():
    succeed("fit", *SETUPS["AfterstateTD"], "--run_dir=run")
    scores = json.loads(succeed("evaluate", "run", "--simulations=2", "--episodes=4", "--json"))
    assert (scores["task"]["env"], scores["task"]["simulations"], scores["episodes"]) == ("trees:Dice", 2, 4)
    succeed("fit", *SETUPS["live"], "--run_dir=plain")
    assert "agents that look ahead" in refuse("evaluate", "plain", "--simulations=2")


@pytest.mark.parametrize(
    ("game", "options", "cause"),
    [
        ("openspiel/kuhn_poker", {}, "hides information"),
        (SecretTree, {}, "hides information"),
        ("openspiel/pig", {"env_kwargs": {"players": 3}}, "two sides, and the game has 3"),
        ("openspiel/catch", {}, "two sides, and the game has 1"),
        ("classic/tictactoe-v3", {}, "needs a game's rules"),
        ("CartPole-v1", {}, "needs a game's rules"),
        ("openspiel/hex", {"sides": [[0], [0]]}, "each of the seats 0 to 1 once"),
        ("openspiel/hex", {"capacity": 3}, "less than the 16 moves"),
        (RandomTree(), {"env_kwargs": {"seed": 1}}, "Pass its class"),
        (lambda: RandomTree(pays_early=True), {}, "max_return is 1"),
    ],
)
def test_a_game_that_cannot_be_searched_is_refused(game, options, cause):
    with pytest.raises(lit_rl.ConfigError, match=cause):
        train(lit_rl.AlphaZero(**SMALL), game, **options)


def test_agents_and_datamodules_of_the_other_kind_are_refused():
    with pytest.raises(lit_rl.ConfigError, match="opponent: live"):
        train(lit_rl.PPO(), "openspiel/hex")
    for cls in (lit_rl.ReplayDataModule, lit_rl.RolloutDataModule):
        with pytest.raises(lit_rl.ConfigError, match="Use SelfPlayDataModule"):
            make_trainer().fit(lit_rl.AlphaZero(), cls("openspiel/hex"))
    assert "gamma" in refuse("fit", *SETUPS["AlphaZero"], "--model.gamma=0.9")


def test_a_position_of_another_game_is_refused():
    agent = lit_rl.AlphaZero(**SMALL)
    train(agent, "openspiel/tic_tac_toe")
    for env in (OpenSpielGame("connect_four"), GameEnv(RandomTree())):
        env.reset()
        obs, *_, info = env.last()
        with pytest.raises(lit_rl.ConfigError, match="other observations or moves"):
            agent.predict(obs, infos=info)
