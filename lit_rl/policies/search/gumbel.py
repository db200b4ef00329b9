"""Gumbel search (Danihelka et al., 2022), with chance and with proven results.

Shapes: G games or N nodes, each with K slots for its legal moves.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lit_rl.errors import check_count, check_number
from lit_rl.policies.search.tree import NO_MOVE, Evaluate, Tree, log_softmax
from lit_rl.types.games import Game, State

PRIOR_VISITS = 50  # the values count as if they had had so many visits more
LAST_RESORT = -1e6  # in halving, the score of a move that is proven to be worse


class Searched(NamedTuple):
    """What a search has found in G positions."""

    chosen: np.ndarray  # [G], the move to play
    values: np.ndarray  # [G], for the mover, under the improved policy
    moves: np.ndarray  # [G, K], the legal ones, and then `NO_MOVE`
    policy: np.ndarray  # [G, K], the improved policy, which a network is trained on
    visits: np.ndarray  # [G, K]


class _Moves(NamedTuple):
    """What is known of the moves of N nodes, each `[N, K]`."""

    visits: np.ndarray
    q: np.ndarray  # for the mover; a move without visits has a guess
    logits: np.ndarray  # of the improved policy: −inf in empty slots, and where a move is proven to be worse


@dataclass(frozen=True)
class GumbelSearch:
    """Improves on a network's policy, even with few simulations.

    The improved policy is softmax(ℓ + σ), for the network's logits ℓ and σ = `value_scale` · (50 + most visits) · q.
    The root samples moves by adding Gumbel noise to ℓ, and halves them in rounds. Every other node takes the move
    whose visits lag furthest behind the improved policy.
    """

    simulations: int = 16
    considered_moves: int = 16
    value_scale: float = 0.15
    rescale_values: bool = False
    proves: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "simulations", check_count("simulations", self.simulations, minimum=0))
        object.__setattr__(self, "considered_moves", check_count("considered_moves", self.considered_moves))
        check_number("value_scale", self.value_scale, "(0, inf)")

    def run(
        self,
        game: Game[State],
        states: Sequence[State],
        evaluate: Evaluate[State],
        rng: np.random.Generator | None,
    ) -> Searched:
        """Search these states, in each of which a seat is to move. Without `rng` the roots have no noise."""
        tree = Tree(game, evaluate, len(states) * (self.simulations + 1), rng or np.random.default_rng(0))
        roots = tree.add_roots(states)
        moves = tree.moves[roots]
        width = moves.shape[1]
        noise = np.zeros(moves.shape) if rng is None else rng.gumbel(size=moves.shape)
        considered = np.minimum((moves != NO_MOVE).sum(1), self.considered_moves)
        schedule = np.array([halving_schedule(count, self.simulations) for count in considered.tolist()])

        turns = np.zeros(moves.shape)  # how often halving has picked each move
        for simulation in range(self.simulations):
            games = np.flatnonzero(~tree.is_proven[roots])
            if not len(games):
                break
            known = self._moves_of(tree, roots[games], width)
            is_due = (turns[games] == schedule[games, simulation, None]) & (moves[games] != NO_MOVE)
            slots = np.where(is_due, np.maximum(noise[games] + known.logits, LAST_RESORT), -np.inf).argmax(1)
            turns[games, slots] += 1
            if self.proves:
                slots = _past_proven_moves(tree, roots[games], slots, known)
            leaves = tree.descend(roots[games], slots)
            self._choose_next_slots(tree, tree.back_up(leaves, proves=self.proves))

        visits, q, logits = self._moves_of(tree, roots, width)
        is_allowed = logits > -np.inf
        is_finalist = np.maximum(turns, visits) >= np.where(is_allowed, turns, 0).max(1, keepdims=True)
        if self.proves:
            is_finalist |= tree.is_proven[tree.children[roots, :width]]
        slots = np.where(is_finalist, noise + logits, -np.inf).argmax(1)
        policy = np.exp(log_softmax(logits))
        return Searched(moves[np.arange(len(moves)), slots], (policy * q).sum(1), moves, policy, visits)

    def _choose_next_slots(self, tree: Tree[State], nodes: np.ndarray) -> None:
        nodes = nodes[~tree.is_proven[nodes]]
        is_chance = tree.sign[nodes] == 0
        if is_chance.any():
            tree.next_slot[nodes[is_chance]] = tree.likeliest_outcomes(nodes[is_chance])
            nodes = nodes[~is_chance]
        visits, _, logits = self._moves_of(tree, nodes, tree.moves.shape[1])
        tree.next_slot[nodes] = _lagging_slots(visits, logits)

    def _moves_of(self, tree: Tree[State], nodes: np.ndarray, width: int) -> _Moves:
        """A move without visits gets the value (v + S · q̄) / (1 + S).

        v is the network's value, S the node's visits, and q̄ the mean of the visited moves, weighted by their priors.
        """
        children = tree.children[nodes, :width]
        log_prior = tree.log_prior[nodes, :width]
        sign = tree.sign[nodes, None]
        visits = tree.visits[children]
        q = sign * tree.value[children]
        is_visited = visits > 0

        weights = np.where(is_visited, np.exp(np.maximum(log_prior, -80)), 0)
        visited_mean = (weights * q).sum(1, keepdims=True) / np.maximum(weights.sum(1, keepdims=True), 1e-37)
        total = visits.sum(1, keepdims=True)
        guess = (sign * tree.estimate[nodes, None] + total * visited_mean) / (1 + total)
        q = np.where(is_visited, q, guess)

        scaled = _between_0_and_1(q, log_prior > -np.inf) if self.rescale_values else q
        logits = log_prior + self.value_scale * (PRIOR_VISITS + visits.max(1, keepdims=True)) * scaled
        if self.proves:
            logits[_proven_worse(tree, nodes, children, q)] = -np.inf
        return _Moves(visits, q, logits)


@functools.cache
def halving_schedule(moves: int, simulations: int) -> list[int]:
    """For each simulation: how many visits the root's move that it takes has had before.

    There are ⌈log₂ moves⌉ phases of equal size, and each keeps the better half of the moves.
    """
    if moves == 1:
        return list(range(simulations))
    phases = math.ceil(math.log2(moves))
    schedule: list[int] = []
    visits = 0
    while len(schedule) < simulations:
        for _ in range(max(simulations // (phases * moves), 1)):
            schedule += [visits] * moves
            visits += 1
        moves = max(moves // 2, 2)
    return schedule[:simulations]


def _lagging_slots(visits: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """`[N]`: the move whose share of the visits is furthest below its probability."""
    lag = np.exp(log_softmax(logits)) - visits / (1 + visits.sum(1, keepdims=True))
    slots: np.ndarray = np.where(logits > -np.inf, lag, -np.inf).argmax(1)
    return slots


def _past_proven_moves(tree: Tree[State], roots: np.ndarray, slots: np.ndarray, known: _Moves) -> np.ndarray:
    """A proven move has nothing more to show, so its simulation goes to one that is still open."""
    rows = np.flatnonzero(tree.is_proven[tree.children[roots, slots]])
    if not len(rows):
        return slots
    is_proven = tree.is_proven[tree.children[roots[rows], : known.logits.shape[1]]]
    slots = slots.copy()
    slots[rows] = _lagging_slots(known.visits[rows] * ~is_proven, np.where(is_proven, -np.inf, known.logits[rows]))
    return slots


def _between_0_and_1(q: np.ndarray, is_legal: np.ndarray) -> np.ndarray:
    lowest = np.where(is_legal, q, np.inf).min(1, keepdims=True)
    highest = np.where(is_legal, q, -np.inf).max(1, keepdims=True)
    scaled: np.ndarray = (q - lowest) / np.maximum(highest - lowest, 1e-8)
    return scaled


def _proven_worse(tree: Tree[State], nodes: np.ndarray, children: np.ndarray, q: np.ndarray) -> np.ndarray:
    """`[N, K]`: proven losses, and at a proven node all but the best moves. Some legal move always remains."""
    is_proven = tree.is_proven[children]
    is_worse: np.ndarray = is_proven & (q <= -1)
    settled = np.flatnonzero(tree.is_proven[nodes])
    if len(settled):
        exact = np.where(is_proven[settled], q[settled], -np.inf)
        is_worse[settled] = exact < exact.max(1, keepdims=True)
    return is_worse
