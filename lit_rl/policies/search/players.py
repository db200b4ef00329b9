"""Policies that are shown a game's position, and play it by its rules.

Shapes: N positions, each with K slots for its legal moves, out of the game's A moves.
"""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_rl.backend.transfers import download, upload
from lit_rl.errors import ConfigError, DivergenceError
from lit_rl.functional import masked_log_softmax
from lit_rl.networks.boards import BoardNetwork, Mirror, value_of
from lit_rl.networks.inputs import Inputs
from lit_rl.networks.memory.base import Memory
from lit_rl.policies.actor import Actor, Sampled, TensorState
from lit_rl.policies.policy import ActionHead, Policy
from lit_rl.policies.queries import Request
from lit_rl.policies.search.gumbel import GumbelSearch
from lit_rl.policies.search.tree import NO_MOVE, Estimates, padded
from lit_rl.spaces import Spaces
from lit_rl.types.batches import Observation
from lit_rl.types.games import POSITION_KEY, Game, Position, State, first_sides_results, next_signs, seat_signs
from lit_rl.types.protocols import Decision, Exploring, Observed, Planned, PolicyState

PLAY_TEMPERATURE = 2.0  # self-play makes the prior too sure of itself for the positions that a stranger brings
CERTAIN = 30.0  # a gap between two logits
AFTERSTATE_TEMPERATURE = 0.1  # turns the values of afterstates into a prior for the search

NO_SEARCH = "simulations is for agents that look ahead: AlphaZero and AfterstateTD. Drop it."
NEEDS_POSITION = (
    "This agent plays by a game's rules, so it needs the position beside the observation. Use an OpenSpiel game or a "
    "lit_rl.Game, and pass the mover's info: agent.predict(obs, infos=info)."
)


class GamePolicy(Policy):
    """A network and the search that it guides. A subclass says what the network makes of a position."""

    pure = True
    ignores_mode = True
    acting: "GameActor"

    def __init__(
        self,
        spaces: Spaces,
        inputs: Inputs,
        encoder: nn.Module,
        mirror: Mirror,
        network: BoardNetwork,
        search: GumbelSearch,
    ) -> None:
        super().__init__(spaces, inputs, encoder, Memory(0), ActionHead())
        self.mirror = mirror
        self.network = network
        self.search = search
        self.acting = GameActor(self)

    def estimate(self, game: Game[State], states: Sequence[State], seats: np.ndarray, moves: np.ndarray) -> Estimates:
        """For states in which `seats [N]` are to move, with their legal `moves [N, K]`."""
        raise NotImplementedError

    def plan(self, game: Game[State], states: Sequence[State], rng: np.random.Generator) -> Planned:
        """Moves as in training, with what is to be learned from them."""
        raise NotImplementedError

    def best_moves(self, game: Game[State], states: Sequence[State]) -> np.ndarray:
        """`[N]`, with no exploration."""
        estimate = self.careful_estimate if self.search.simulations else self.estimate
        return self.search.run(game, states, estimate, None).chosen

    def careful_estimate(
        self, game: Game[State], states: Sequence[State], seats: np.ndarray, moves: np.ndarray
    ) -> Estimates:
        """`estimate` for play, which may cost more than training can afford."""
        return self.estimate(game, states, seats, moves)

    def logits(self, obs: Tensor, side: Tensor, next_sign: Tensor) -> tuple[Tensor, Tensor | None]:
        """The logit of the chance that `side [B]` wins, and any logits `[B, A]` of its moves, from raw observations."""
        features = self.encoder(self.inputs(self.packed(self.mirror(obs, side))))
        win_logit, move_logits = self.network(features, side, next_sign)
        if move_logits is None:
            return win_logit, None
        return win_logit, self.mirror.back(move_logits, side)

    def packed(self, obs: Tensor) -> Observation:
        """A batch of the game's observations, in the form that the environment's space has."""
        layout = self.spaces.observations
        packed: Observation = layout.pack(dict.fromkeys(layout.leaves, obs))
        return packed

    def step(self, obs: Observation, mask: Tensor | None, state: TensorState, exploring: bool = False) -> Sampled:
        raise ConfigError(NEEDS_POSITION)

    def action_probabilities(self, obs: Any, action_masks: Any = None, state: PolicyState | None = None) -> np.ndarray:
        raise ConfigError("An agent that looks ahead chooses by the position, so it has no action_probabilities.")

    def _run(self, obs: np.ndarray, signs: np.ndarray, next_sign: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The values `[N]`, and any logits `[N, A]`, on the host."""
        given: Any = (obs, (signs < 0).astype(np.int64), next_sign)
        with torch.inference_mode(), self.acting.evaluation_mode:
            win_logit, move_logits = self.logits(*upload(given, self.acting.device))
            outputs: Any = download((value_of(win_logit), move_logits))
        values, logits = outputs
        if np.isnan(values).any():
            raise DivergenceError("The network gave a NaN value: its weights have diverged. Try a lower lr.")
        return values, logits


class SearchPolicy(GamePolicy):
    """AlphaZero's: the network gives a position's value and a prior over its moves."""

    pure = True
    ignores_mode = True

    def estimate(self, game: Game[State], states: Sequence[State], seats: np.ndarray, moves: np.ndarray) -> Estimates:
        values, logits = self._run(
            _observe(game, states, seats), seat_signs(game)[seats], np.ones(len(states), np.float32)
        )
        assert logits is not None
        return Estimates(np.take_along_axis(logits, moves, 1), values)

    def careful_estimate(
        self, game: Game[State], states: Sequence[State], seats: np.ndarray, moves: np.ndarray
    ) -> Estimates:
        """The mean over the game's symmetries, with a flatter prior, and with no doubt where a move wins at once."""
        obs = _observe(game, states, seats)
        signs = seat_signs(game)[seats]
        to_move = np.ones(len(states), np.float32)
        views = [(np.arange(obs[0].size), np.arange(game.moves)), *(game.symmetries or ())]
        logits = np.zeros(moves.shape, np.float32)
        values = np.zeros(len(states), np.float32)
        for entries, moves_in_view in views:
            view = obs.reshape(len(obs), -1).take(entries, 1).reshape(obs.shape)
            view_values, view_logits = self._run(view, signs, to_move)
            assert view_logits is not None
            logits += np.take_along_axis(view_logits, np.argsort(moves_in_view)[moves], 1)
            values += view_values / len(views)
        logits /= len(views) * PLAY_TEMPERATURE

        wins = _wins_at_once(game, states, signs, moves)
        can_win = wins.any(1)
        logits[can_win] = np.where(wins[can_win], 0, -CERTAIN)
        values[can_win] = 1
        return Estimates(logits, values)

    def plan(self, game: Game[State], states: Sequence[State], rng: np.random.Generator) -> Planned:
        searched = self.search.run(game, states, self.estimate, rng)
        rows, slots = np.nonzero(searched.moves != NO_MOVE)
        moves = searched.moves[rows, slots]
        mask = np.zeros((len(states), game.moves), bool)
        mask[rows, moves] = True
        policy = np.zeros(mask.shape, np.float32)
        policy[rows, moves] = searched.policy[rows, slots]
        obs = _observe(game, states, np.asarray(game.movers(states)))
        return Planned(searched.chosen, obs, mask, {"value": searched.values.astype(np.float32), "policy": policy})

    def log_policy(self, obs: Tensor, side: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """The logit `[B]` of the mover's chance of winning, and the log-probabilities `[B, A]` of its moves."""
        win_logit, move_logits = self.logits(obs, side, torch.ones_like(side))
        assert move_logits is not None
        return win_logit, masked_log_softmax(move_logits, mask)


class AfterstatePolicy(GamePolicy):
    """TD-Gammon's: the network gives the value of the position after a move, for the side that made it."""

    pure = True
    ignores_mode = True
    epsilon = 0.0  # the share of random moves in training

    def estimate(self, game: Game[State], states: Sequence[State], seats: np.ndarray, moves: np.ndarray) -> Estimates:
        values = self._afterstate_values(game, states, seats, moves)
        return Estimates(values / AFTERSTATE_TEMPERATURE, values.max(1))

    def plan(self, game: Game[State], states: Sequence[State], rng: np.random.Generator) -> Planned:
        seats = np.asarray(game.movers(states))
        moves = padded(game.legal_moves(states))
        values = self._afterstate_values(game, states, seats, moves)
        best_values = values.max(1)
        random_slots = rng.integers((moves != NO_MOVE).sum(1))
        slots = np.where(rng.random(len(states)) < self.epsilon, random_slots, values.argmax(1))
        rows = np.arange(len(states))
        chosen = moves[rows, slots]

        afterstates = game.children(states, chosen.tolist())
        extras = {
            "value": best_values,
            "is_greedy": values[rows, slots] == best_values,
            "next_sign": next_signs(game, seats, np.asarray(game.movers(afterstates))),
        }
        return Planned(chosen, _observe(game, afterstates, seats), None, extras)

    def _afterstate_values(
        self, game: Game[State], states: Sequence[State], seats: np.ndarray, moves: np.ndarray
    ) -> np.ndarray:
        """`[N, K]`, from one batch of all legal moves: −inf in empty slots, and the true result where a game ends."""
        rows, slots = np.nonzero(moves != NO_MOVE)
        legal = [row[:count] for row, count in zip(moves.tolist(), np.bincount(rows).tolist(), strict=True)]
        obs, next_movers = map(np.asarray, game.afterstates(states, legal, seats.tolist()))
        signs = seat_signs(game)[seats[rows]]
        values, _ = self._run(np.asarray(obs, np.float32), signs, next_signs(game, seats[rows], next_movers))
        over = np.flatnonzero(next_movers == Game.OVER)
        table = np.full(moves.shape, -np.inf, np.float32)
        table[rows, slots] = values
        if len(over):
            ends = game.children([states[row] for row in rows[over]], moves[rows[over], slots[over]].tolist())
            table[rows[over], slots[over]] = signs[over] * first_sides_results(game, ends)
        return table


class GameActor(Actor):
    """Asks for the positions behind the observations, and has a `GamePolicy` play them."""

    policy: GamePolicy

    def __init__(self, policy: GamePolicy) -> None:
        super().__init__(policy, exploration=None, weight=policy.network.value.weight)

    def with_simulations(self, simulations: int) -> "GameActor":
        """An actor with the same networks, and a search of another size."""
        policy = copy.copy(self.policy)
        policy.search = dataclasses.replace(policy.search, simulations=simulations)
        policy.acting = GameActor(policy)
        return policy.acting

    def decide(self, observed: Observed, state: PolicyState, exploring: Exploring | None = None) -> Decision:
        positions = [None] if observed.positions is None else observed.positions()
        return Decision(self._moves(positions, None if exploring is None else exploring.rng)[:, None], state)

    def predict(self, request: Request, state: PolicyState | None) -> tuple[Any, PolicyState | None]:
        """A batch of observations comes with a list of infos."""
        rng = None if request.deterministic else self.rng
        if isinstance(request.infos, Sequence):
            return self._moves([info.get(POSITION_KEY) for info in request.infos], rng), None
        return self._moves([(request.infos or {}).get(POSITION_KEY)], rng)[0], None

    def _moves(self, positions: Sequence[Position[State] | None], rng: np.random.Generator | None) -> np.ndarray:
        known = [position for position in positions if position is not None]
        if not known or len(known) < len(positions):
            raise ConfigError(NEEDS_POSITION)
        game = known[0].game
        states = [position.state for position in known]
        check_searchable(game, self.spaces)
        if min(game.movers(states)) < 0:
            raise ConfigError("The game is over, so there is no move to choose.")
        if rng is None:
            return self.policy.best_moves(game, states)
        return self.policy.plan(game, states, rng).moves


def check_searchable(game: Game[State], spaces: Spaces | None = None) -> None:
    """Refuse a game that cannot be played by looking ahead, or not with networks for these `spaces`."""
    instead = "Use PPO or DQN, with data.opponent: live."
    if not game.perfect_information:
        raise ConfigError(f"The game hides information, and looking ahead by its rules would reveal it. {instead}")
    sides = game.seats if game.sides is None else len(game.sides)
    if sides != 2:
        raise ConfigError(f"Looking ahead needs two sides, and the game has {sides}. Set data.sides. Or: {instead}")
    if not game.zero_sum:
        raise ConfigError(f"Looking ahead needs a game in which one side's gain is the other's loss. {instead}")
    if spaces is not None:
        shapes = [leaf.shape for leaf in spaces.observations.leaves.values()]
        if shapes != [tuple(game.observation_shape)] or spaces.actions.mask_size != game.moves:
            raise ConfigError(f"The agent is for {spaces}, but the game has other observations or moves.")


def _wins_at_once(game: Game[State], states: Sequence[State], signs: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """`[N, K]`: whether a move ends the game with the best result for its side, whose `signs [N]` are given."""
    rows, slots = np.nonzero(moves != NO_MOVE)
    children = game.children([states[row] for row in rows.tolist()], moves[rows, slots].tolist())
    over = np.flatnonzero(np.asarray(game.movers(children)) == Game.OVER)
    wins = np.zeros(moves.shape, bool)
    if len(over):
        results = first_sides_results(game, [children[index] for index in over.tolist()])
        wins[rows[over], slots[over]] = signs[rows[over]] * results >= 1
    return wins


def _observe(game: Game[State], states: Sequence[State], seats: np.ndarray) -> np.ndarray:
    return np.asarray(game.observations(states, seats.tolist()), np.float32)
