"""One policy in every seat: what is stored, and the values that are learned from it."""

import functools
import json

import numpy as np
import pytest
import torch
from helpers import (
    SETUPS,
    SMALL,
    UNSCALED,
    all_transitions,
    collect,
    fit,
    keeping,
    make_trainer,
    metrics,
    refuse,
    succeed,
)
from lit_rl.callbacks import Evaluation, Exploitability, PenaltyCurriculum
from pettingzoo.utils import BaseWrapper
from scipy.special import rel_entr
from trees import RandomTree, SecretTree

import lit_rl
from lit_rl.envs import GameEnv
from lit_rl.envs.games.openspiel import OpenSpielRules
from lit_rl.evaluation.exploitability import InformationStates

PARTNERS = {"seats": 4, "sides": [[0, 2], [1, 3]]}


class Logged(BaseWrapper):
    """Lists each game's moves as (node, seat, move, rewards), and cuts a game after `limit` moves."""

    def __init__(self, game, games, limit=None):
        super().__init__(GameEnv(game))
        self.games = games
        self.limit = limit

    def reset(self, seed=None, options=None):
        super().reset(seed, options)
        self.moves = []
        self.games.append(self.moves)

    def step(self, action):
        node = self.observe(self.agent_selection)["observation"].argmax()
        seat = self.possible_agents.index(self.agent_selection)
        super().step(action)
        reached = self.observe(self.agent_selection)["observation"].argmax()
        is_over = all(self.terminations.values())
        is_cut = len(self.moves) + 1 == self.limit and not is_over
        self.env.truncations = dict.fromkeys(self.agents, is_cut)
        next_seat = self.possible_agents.index(self.agent_selection)
        self.moves.append((node, seat, int(action), list(self.rewards.values()), reached, next_seat, is_over, is_cut))


def steps_of_seats(games):
    """The naive way: from each move on, add up the seat's rewards until it is to move again."""
    steps = []
    for moves in games:
        for start, (node, seat, move, *_) in enumerate(moves):
            earned = 0
            for *_, rewards, reached, next_seat, is_over, is_cut in moves[start:]:
                earned += rewards[seat]
                if next_seat == seat or is_over or is_cut:
                    steps.append((node, move, earned, -1 if is_over else reached))
                    break
    return sorted(steps)


def as_steps(obs, action, reward, next_obs, terminated):
    reached = torch.where(terminated, -1, next_obs["observation"].argmax(-1))
    columns = (obs["observation"].argmax(-1), action[..., 0], reward, reached)
    return sorted(zip(*(column.tolist() for column in columns), strict=True))


class Keeping(lit_rl.PPO):
    """Its own `prepare_rollout` might not know of signs, and it does not say that it does."""

    def prepare_rollout(self, rollout):
        self.rollouts = [*getattr(self, "rollouts", []), rollout]
        return super().prepare_rollout(rollout)


@pytest.mark.parametrize("limit", [None, 3])
@pytest.mark.parametrize("seats", [{}, PARTNERS], ids=["two", "four"])
def test_with_secrets_a_replay_links_each_move_to_its_seat_s_next_turn(seats, limit):
    games = []
    game = SecretTree(1, depth=6, chance=0.2, pays_early=True, **seats)
    data = collect(lambda: Logged(game, games, limit), 300, opponent="live", num_envs=3)
    stored = all_transitions(data)
    steps = as_steps(stored.obs, stored.action, stored.reward, stored.next_obs, stored.terminated)
    assert steps == steps_of_seats(games) and len(steps) > 285
    assert stored.discount.min() >= 0


@pytest.mark.parametrize("limit", [None, 3])
@pytest.mark.parametrize("kind", [SecretTree, RandomTree])
def test_a_rollout_has_each_seat_s_moves_as_an_episode_unless_the_agent_takes_signs(kind, limit):
    games = []
    game = kind(1, depth=6, chance=0.2, pays_early=True, **PARTNERS)
    agent = Keeping(**SMALL, passes=1)
    options = {"opponent": "live", "num_envs": 3, "rollout_length": 40}
    make_trainer().fit(agent, lit_rl.RolloutDataModule(lambda: Logged(game, games, limit), 120, **options))
    (rollout,) = agent.rollouts
    known = rollout[rollout.valid]
    steps = as_steps(known.obs, known.action, known.reward, known.next_obs, known.terminated)
    assert steps == steps_of_seats(games) and len(steps) > 110 and rollout.next_sign is None
    goes_on = ~rollout.ended[:, :-1]
    assert torch.equal(rollout.next_obs["observation"][:, :-1][goes_on], rollout.obs["observation"][:, 1:][goes_on])
    assert goes_on.any() and not rollout.terminated[:, :-1][goes_on].any()


@pytest.mark.parametrize("n_step", [1, 3])
def test_without_secrets_a_window_adds_both_sides_rewards_with_their_signs(n_step):
    games = []
    game = RandomTree(1, depth=6, chance=0.2, pays_early=True, **PARTNERS)
    stored = all_transitions(collect(lambda: Logged(game, games), 200, opponent="live"), n_step=n_step)
    expected = []
    for moves in games:
        for start, (node, seat, *_) in enumerate(moves):
            window = moves[start : start + n_step]
            reward = sum(0.5**time * rewards[seat] for time, (_, _, _, rewards, *_) in enumerate(window))
            *_, next_seat, is_over, _ = window[-1]
            expected.append(
                (node, reward, 0.5 ** len(window) * game.signs[seat] * game.signs[next_seat] * (not is_over))
            )
    found = zip(
        stored.obs["observation"].argmax(1).tolist(), stored.reward.tolist(), stored.discount.tolist(), strict=True
    )
    assert sorted(found) == sorted(expected) and len(expected) == 200
    assert stored.discount.min() < 0 < stored.discount.max()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("DQN", {}),
        ("C51", {}),
        ("PQN", {"q_lambda": 0}),
        pytest.param("QRDQN", {"kappa": 10}, marks=pytest.mark.exhaustive),
        pytest.param("IQN", {"kappa": 10}, marks=pytest.mark.exhaustive),
    ],
)
def test_q_agents_learn_minimax_from_random_play(name, options):
    game = RandomTree(3, pays_early=True, **PARTNERS)
    exploration = lit_rl.EpsilonGreedy(end=1)
    options = {**options, "hidden_sizes": [32], "gamma": 0.8, "lr": 0.01, "exploration": exploration}
    if name == "PQN":
        agent = lit_rl.PQN(**options)
        make_trainer().fit(agent, lit_rl.RolloutDataModule(game, 6000, opponent="live", rollout_length=24))
    else:
        agent = getattr(lit_rl, name)(**options, n_step=1, target_tau=0.3)
        fit(agent, game, 1600, opponent="live", batch_size=64, warmup_steps=400, updates_per_step=0.4)
    for state in game.decisions:
        assert agent.q_values(game.shown(state)) == pytest.approx(game.q_values(state, gamma=0.8), abs=0.08)


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("kind", [RandomTree, SecretTree])
def test_ppo_finds_the_line_of_perfect_play_and_its_value(kind):
    game = kind(3, pays_early=True)
    agent = lit_rl.PPO(hidden_sizes=[32], gamma=1, lr=0.01, passes=4)
    make_trainer().fit(agent, lit_rl.RolloutDataModule(game, 8000, opponent="live", rollout_length=32))
    state = 0
    while game.movers([state])[0] >= 0:
        q = game.q_values(state)
        probabilities = agent.action_probabilities(game.shown(state))
        assert probabilities[q == q.max()].sum() > 0.9 and not probabilities[np.isinf(q)].any()
        obs = {"observation": torch.from_numpy(game.observations([state], [0]))}
        value = agent.greedy_values(obs, None, None) / agent.reward_scale
        assert value.item() == pytest.approx(q.max(), abs=0.15)
        (state,) = game.children([state], [probabilities.argmax()])


def test_with_secrets_every_seat_samples_in_evaluation_and_as_an_opponent():
    succeed("fit", *SETUPS["live-secrets"], "--run_dir=run")
    succeed("fit", *SETUPS["live"], "--run_dir=open")
    assert "(opponent: random, sampled)" in succeed("evaluate", "run", "--episodes=2")
    assert "(opponent: random, greedy)" in succeed("evaluate", "open", "--episodes=2")
    assert "greedy" in succeed("evaluate", "run", "--episodes=2", "--greedy")

    agent = lit_rl.PPO(**SMALL)
    make_trainer().fit(agent, lit_rl.RolloutDataModule(SecretTree, 16, opponent="live", rollout_length=2))
    games = []
    lit_rl.evaluate(
        agent, lambda: Logged(SecretTree(), games), opponent=agent, sampled=False, seat=1 - SecretTree().movers([0])[0]
    )
    assert len({moves[0][2] for moves in games if moves}) > 1


def test_in_bridge_the_agent_is_scored_as_a_whole_partnership():
    flags = [*SETUPS["live-secrets"], "--data.env=openspiel/tiny_bridge_4p", "--run_dir=run"]
    succeed("fit", *[flag for flag in flags if "Exploitability" not in flag])
    assert json.loads(succeed("evaluate", "run", "--json", "--episodes=2"))["task"]["sides"] == [[0, 2], [1, 3]]

    games = []
    game = RandomTree(1, depth=6, pays_early=True, **PARTNERS)
    data = collect(lambda: Logged(game, games), 100, num_envs=1)
    stored = all_transitions(data)
    seats = game.movers(stored.obs["observation"].argmax(1).tolist())
    sides_by_game = np.split(np.array(seats) % 2, stored.terminated.nonzero()[:, 0].numpy() + 1)
    assert set(seats) == {0, 1, 2, 3} and all(len(set(sides)) <= 1 for sides in sides_by_game)


def test_given_sides_share_their_rewards():
    games = []
    game = SecretTree(1, depth=4, seats=3)
    game.zero_sum = False
    data = collect(lambda: Logged(game, games), 60, opponent="live", sides=[[0, 1], [2]])
    stored = all_transitions(data)
    seats = torch.tensor(game.movers(stored.obs["observation"].argmax(1).tolist()))
    assert not stored.reward[seats < 2].any() and stored.reward[seats == 2].any()  # seat 1 loses what seat 0 wins


def test_a_cooperative_game_is_one_chain_whose_critic_sees_the_other_seats_views():
    agent = Keeping(**SMALL, passes=1)
    Keeping.takes_signs = True
    try:
        data = lit_rl.RolloutDataModule("openspiel/hanabi", 32, opponent="live", critic_state=True, rollout_length=4)
        make_trainer(Evaluation(3)).fit(agent, data)
    finally:
        del Keeping.takes_signs
    (rollout,) = agent.rollouts
    assert rollout.valid.all() and (rollout.next_sign == 1).all()
    assert rollout.critic_obs["0"].shape == rollout.obs["observation"].shape
    assert not torch.equal(rollout.critic_obs["0"], rollout.obs["observation"])
    assert lit_rl.evaluate(agent, episodes=2).task["opponent"] == "live"


@pytest.mark.parametrize("env", ["classic/tictactoe-v3", "classic/leduc_holdem-v4", "classic/rps-v2"])
def test_pettingzoo_s_games_are_played_live(env):
    stored = all_transitions(collect(env, 200, opponent="live"))
    assert len(stored) > 190 and stored.reward.any()
    assert (stored.discount.min() < 0) == ("tictactoe" in env)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--model.recurrence={hidden_size: 8}"], "no memory"),
        (["--data.env=CartPole-v1"], "needs a turn-based game"),
        (["--data.sides=[[0], [2]]"], "each of the seats"),
        (["--data.hindsight=true"], "do not go with"),
        (["--evaluation.share_env=true"], "share_env"),
        (["--data.env=openspiel/hanabi", "--data.sides=[[0], [1]]"], "one team"),
        (["--trainer.callbacks+=lit_rl.callbacks.Exploitability"], "OpenSpiel"),
        (["--data.env=openspiel/connect_four", "--trainer.callbacks+=lit_rl.callbacks.Exploitability"], "histories"),
    ],
)
def test_what_cannot_work_is_refused(flags, cause):
    assert cause in refuse("fit", *SETUPS["live"], *flags)


def test_penalties_are_phased_in_and_scores_stay_true():
    games = []
    game = RandomTree(1, depth=6, pays_early=True)
    curriculum = PenaltyCurriculum(hold_share=0.5, ramp_share=0.25)
    agent = lit_rl.DQN(**SMALL, **UNSCALED)
    data = fit(agent, lambda: Logged(game, games), 200, [curriculum], opponent="live", num_envs=1)
    true = np.array([rewards[seat] for moves in games for _, seat, _, rewards, *_ in moves])
    weights = np.clip((np.arange(200) - 100) / 50, 0, 1)
    assert all_transitions(data).reward.numpy() == pytest.approx(np.where(true < 0, weights * true, true), abs=1e-6)
    assert agent.trainer.callback_metrics["train/penalty_weight"] == 1


@pytest.mark.parametrize(("name", "expected"), [("kuhn_poker", 0.458), ("leduc_poker", 2.374)])
def test_uniform_play_is_as_exploitable_as_the_literature_says(name, expected):
    states = InformationStates(OpenSpielRules(name, information_state=True))
    assert states.exploitability(lambda obs: obs["action_mask"]) == pytest.approx(expected, abs=1e-3)


def test_kuhn_s_equilibrium_is_not_exploitable():
    def equilibrium(obs):
        seats, cards, bets = np.split(obs["observation"], [2, 5], 1)
        has_bet = bets[:, 1::2].any(1)
        # For the jack, the queen and the king: the chance to bet first, to bet after a check, and to call.
        chances = np.where(has_bet[:, None], [0, 1 / 3, 1], np.where(seats[:, :1], [0, 0, 0], [1 / 3, 0, 1]))
        bet = (chances * cards).sum(1)
        return np.stack([1 - bet, bet], 1)

    states = InformationStates(OpenSpielRules("kuhn_poker", information_state=True))
    assert states.exploitability(equilibrium) == pytest.approx(0, abs=1e-6)


def test_the_magnet_adds_the_divergence_from_a_copy_that_follows_slowly():
    batches = []
    agent = lit_rl.PPO(**SMALL, lr=0.03, magnet_weight=2, magnet_tau=0.01, passes=2)
    make_trainer(keeping(batches)).fit(
        agent, lit_rl.RolloutDataModule(SecretTree, 64, opponent="live", rollout_length=8)
    )
    batch = batches[-1]
    obs = {"observation": batch.obs["observation"].numpy(), "action_mask": batch.mask.numpy()}
    pulled = agent.loss(batch).total.item()
    policy = agent.action_probabilities(obs)
    agent.magnet_weight = 0
    free = agent.loss(batch).total.item()
    agent.actor.load_state_dict(agent.target_actor.state_dict())
    agent.policy.load_state_dict(agent.target_policy.state_dict())
    divergence = rel_entr(policy, agent.action_probabilities(obs)).sum(1)
    assert (
        pulled - free == pytest.approx(2 * np.average(divergence, weights=batch.weight), abs=1e-5)
        and pulled > free + 0.01
    )


@pytest.mark.exhaustive
def test_ppo_nears_the_equilibrium_of_kuhn_poker():
    succeed("fit", "--config=kuhn-poker/ppo", "--run_dir=run")
    assert metrics("run")[-1]["eval/exploitability"] < 0.05


def test_exploitability_is_logged_after_each_epoch():
    succeed("fit", *SETUPS["live-secrets"], "--run_dir=run")
    logged = [row["eval/exploitability"] for row in metrics("run") if "eval/return_mean" in row]
    states = InformationStates(OpenSpielRules("kuhn_poker"))
    assert len(logged) == 3 and logged[-1] == pytest.approx(
        states.exploitability(lit_rl.load("run").action_probabilities)
    )
    with pytest.raises(lit_rl.ConfigError, match="no memory"):
        fit(lit_rl.R2D2(**SMALL), "openspiel/kuhn_poker", callbacks=[Exploitability()])


@pytest.mark.parametrize("name", ["DQN", "SAC", "PPO"])
def test_action_probabilities_are_those_that_predict_draws_from(name):
    game = RandomTree(is_full=True)
    agent = getattr(lit_rl, name)(**SMALL, lr=0.01)
    make = functools.partial(lit_rl.RolloutDataModule, rollout_length=8) if name == "PPO" else lit_rl.ReplayDataModule
    make_trainer().fit(agent, make(game, 128))
    obs = {"observation": game.observations([0] * 4000, [0] * 4000), "action_mask": np.tile([1, 0, 1], (4000, 1))}
    actions, _ = agent.predict(obs, deterministic=name == "DQN")
    probabilities = agent.snapshot().action_probabilities(obs)
    assert probabilities.shape == (4000, 3)
    assert np.bincount(actions, minlength=3) / 4000 == pytest.approx(probabilities[0], abs=0.03)
