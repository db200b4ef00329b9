"""The search trees of many games, as one set of arrays.

Shapes: N nodes, each with K slots for its legal moves or its outcomes of chance.
"""

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Generic, NamedTuple

import numpy as np

from lit_rl.types.games import Game, State, first_sides_results, seat_signs

NO_NODE = 0  # it has no visits, and stands for a child that has not been made
NO_MOVE = -1

_PER_NODE = ("parent", "sign", "visits", "value", "estimate", "is_proven", "next_slot")
_PER_SLOT = {"moves": NO_MOVE, "log_prior": -np.inf, "children": NO_NODE}  # each with what an empty slot holds


class Estimates(NamedTuple):
    """What a network makes of N positions."""

    logits: np.ndarray  # [N, K], for the legal moves; those of empty slots are ignored
    values: np.ndarray  # [N], for the mover, from −1 to 1


Evaluate = Callable[[Game[State], Sequence[State], np.ndarray, np.ndarray], Estimates]
"""From a game, its states, their movers `[N]` and their legal moves `[N, K]`."""


class Tree(Generic[State]):
    """Nodes of any number of games. Values are the first side's, so backing one up changes no sign.

    Attributes:
        parent: `[N]`.
        sign: `[N]`: 1 where the first side moves, −1 where the second does, and 0 for chance and at the end.
        visits: `[N]`, the simulations that have reached the node.
        value: `[N]`, the mean of what they found, or the exact value once it `is_proven`.
        estimate: `[N]`, the network's own value.
        is_proven: `[N]`.
        next_slot: `[N]`, where the next simulation goes on. The search keeps it up to date.
        moves: `[N, K]`.
        log_prior: `[N, K]`, of the network's policy or of chance.
        children: `[N, K]`.
    """

    def __init__(self, game: Game[State], evaluate: Evaluate[State], capacity: int, rng: np.random.Generator) -> None:
        """`capacity` is the number of nodes to make room for at first, and `rng` orders the outcomes of chance."""
        self.game = game
        self.states: dict[int, State] = {}
        self._evaluate = evaluate
        self._rng = rng
        self._seat_signs = seat_signs(game)
        size = capacity + 1
        self.parent = np.zeros(size, np.intp)
        self.sign = np.zeros(size, np.float32)
        self.visits = np.zeros(size, np.float32)
        self.value = np.zeros(size, np.float32)
        self.estimate = np.zeros(size, np.float32)
        self.is_proven = np.zeros(size, bool)
        self.next_slot = np.zeros(size, np.intp)
        self.moves = np.zeros((size, 0), np.int32)
        self.log_prior = np.zeros((size, 0), np.float32)
        self.children = np.zeros((size, 0), np.int32)

    def add_roots(self, states: Sequence[State]) -> np.ndarray:
        """The new nodes for states in which a seat is to move."""
        roots, movers = self._add(states)
        self._estimate(roots, movers)
        return roots

    def descend(self, nodes: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """Go from `nodes` through their `slots`, and on to a new or a proven node. Returns those leaves.

        A new node of chance is no leaf: an outcome is taken, and so on, until a seat is to move or the game is over.
        """
        proven = []
        last_nodes = []
        last_slots = []
        while len(nodes):
            children = self.children[nodes, slots]
            is_new = children == NO_NODE
            is_proven = self.is_proven[children]
            last_nodes.append(nodes[is_new])
            last_slots.append(slots[is_new])
            proven.append(children[is_proven])
            nodes = children[~(is_new | is_proven)]
            slots = self.next_slot[nodes]
        return np.concatenate([*proven, self._expand(np.concatenate(last_nodes), np.concatenate(last_slots))])

    def back_up(self, leaves: np.ndarray, *, proves: bool) -> np.ndarray:
        """Add each leaf's value to all nodes above it. Returns the nodes on those paths, without the roots."""
        nodes = leaves
        values = self.value[leaves]
        paths = []
        while len(nodes):
            self.visits[nodes] += 1
            self.value[nodes] += (values - self.value[nodes]) / self.visits[nodes]
            has_parent = self.parent[nodes] != NO_NODE
            below = nodes[has_parent]
            paths.append(below)
            nodes = self.parent[below]
            values = values[has_parent]
            if proves and self.is_proven[below].any():
                self._prove(nodes[self.is_proven[below]])
                values = np.where(self.is_proven[nodes], self.value[nodes], values)
        return np.concatenate(paths)

    def likeliest_outcomes(self, nodes: np.ndarray) -> np.ndarray:
        """For nodes of chance: the slot whose visits lag furthest behind its probability.

        The random term breaks ties, or every first visit would throw the same number.
        """
        visits = self.visits[self.children[nodes]]
        slots: np.ndarray = (np.exp(self.log_prior[nodes]) / (visits + 1 - self._rng.random(visits.shape))).argmax(1)
        return slots

    def _expand(self, parents: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """Make these children, go on through any chance, and estimate all new positions in one batch."""
        if not len(parents):
            return parents
        reached = []
        reached_movers = []
        while len(parents):
            states = self.game.children(self._states_of(parents), self.moves[parents, slots].tolist())
            nodes, movers = self._add(states)
            self.parent[nodes] = parents
            self.children[parents, slots] = nodes
            is_chance = movers == Game.CHANCE
            reached.append(nodes[~is_chance])
            reached_movers.append(movers[~is_chance])
            parents = nodes[is_chance]
            if len(parents):
                self._list_outcomes(parents)
                slots = self.likeliest_outcomes(parents)

        leaves = np.concatenate(reached)
        movers = np.concatenate(reached_movers)
        is_over = movers == Game.OVER
        if is_over.any():
            self.value[leaves[is_over]] = first_sides_results(self.game, self._states_of(leaves[is_over]))
            self.is_proven[leaves[is_over]] = True
        if not is_over.all():
            self._estimate(leaves[~is_over], movers[~is_over])
        return leaves

    def _add(self, states: Sequence[State]) -> tuple[np.ndarray, np.ndarray]:
        """New nodes for these states, and their movers."""
        start = len(self.states) + 1
        end = start + len(states)
        if end > len(self.parent):
            self._add_room(max(len(states), len(self.parent) // 2), slots=0)
        self.states.update(zip(range(start, end), states, strict=True))
        return np.arange(start, end), np.asarray(self.game.movers(states))

    def _estimate(self, nodes: np.ndarray, movers: np.ndarray) -> None:
        states = self._states_of(nodes)
        moves = padded(self.game.legal_moves(states))
        logits, values = self._evaluate(self.game, states, movers, moves)
        self._fill_slots(nodes, moves, log_softmax(np.where(moves == NO_MOVE, -np.inf, logits)))
        self.sign[nodes] = self._seat_signs[movers]
        self.estimate[nodes] = values * self.sign[nodes]
        self.value[nodes] = self.estimate[nodes]

    def _list_outcomes(self, nodes: np.ndarray) -> None:
        chances = [
            {outcome: chance for outcome, chance in of_node.items() if chance}
            for of_node in self.game.chances(self._states_of(nodes))
        ]
        outcomes = padded(chances)
        log_prior = np.full(outcomes.shape, -np.inf, np.float32)
        log_prior[outcomes != NO_MOVE] = np.log([chance for of_node in chances for chance in of_node.values()])
        self._fill_slots(nodes, outcomes, log_prior)

    def _prove(self, nodes: np.ndarray) -> None:
        """Settle those nodes whose children prove a value: by a win for the mover, or as all are proven."""
        children = self.children[nodes]
        is_proven = self.is_proven[children]
        sign = self.sign[nodes]
        best = np.where(is_proven, sign[:, None] * self.value[children], -1).max(1)
        expected = (np.exp(self.log_prior[nodes]) * self.value[children]).sum(1)
        is_settled = (best >= 1) | (is_proven | (self.moves[nodes] == NO_MOVE)).all(1)
        self.value[nodes[is_settled]] = np.where(sign == 0, expected, sign * best)[is_settled]
        self.is_proven[nodes[is_settled]] = True

    def _fill_slots(self, nodes: np.ndarray, moves: np.ndarray, log_prior: np.ndarray) -> None:
        width = moves.shape[1]
        if width > self.moves.shape[1]:
            self._add_room(0, slots=width - self.moves.shape[1])
        self.moves[nodes, :width] = moves
        self.log_prior[nodes, :width] = log_prior

    def _add_room(self, nodes: int, *, slots: int) -> None:
        for name in _PER_NODE:
            setattr(self, name, np.pad(getattr(self, name), (0, nodes)))
        for name, empty in _PER_SLOT.items():
            setattr(self, name, np.pad(getattr(self, name), ((0, nodes), (0, slots)), constant_values=empty))

    def _states_of(self, nodes: np.ndarray) -> list[State]:
        return list(map(self.states.__getitem__, nodes.tolist()))


def padded(moves: Sequence[Collection[int]]) -> np.ndarray:
    """`[N, K]` from N lists of moves, with `NO_MOVE` after the end of each."""
    counts = np.fromiter(map(len, moves), np.intp, len(moves))
    table = np.full((len(moves), counts.max()), NO_MOVE, np.intp)
    table[np.arange(table.shape[1]) < counts[:, None]] = np.fromiter(itertools.chain.from_iterable(moves), np.intp)
    return table


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Over the last axis of `logits [N, K]`, of which some may be −inf."""
    shifted = logits - logits.max(1, keepdims=True)
    log_policy: np.ndarray = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    return log_policy
