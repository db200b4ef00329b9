"""Small games that are written out as trees, so that their values can be worked out."""

import functools
from typing import NamedTuple

import numpy as np

import lit_rl

CHANCE = lit_rl.Game.CHANCE
OVER = lit_rl.Game.OVER


class Node(NamedTuple):
    mover: int
    children: dict  # by move or outcome
    chances: dict
    total: float  # what the first side has earned so far


class RandomTree(lit_rl.Game):
    """A state is the number of a node. Seats move in any order, some moves are illegal, and games differ in length."""

    def __init__(self, seed=0, depth=3, moves=3, chance=0.0, seats=2, sides=None, pays_early=False, is_full=False):
        self.moves = moves
        self.seats = seats
        self.sides = sides
        self.signs = np.array([1 if seat in (sides or [[0]])[0] else -1 for seat in range(seats)])
        self.nodes = []
        rng = np.random.default_rng(seed)

        def grow(level, total):
            number = len(self.nodes)
            self.nodes.append(None)
            is_over = level == depth or (level > 1 and rng.random() < 0.15)
            if is_over or (pays_early and level):
                total += rng.choice([-1, -0.5, 0, 0.5, 1])
            if is_over:
                self.nodes[number] = Node(OVER, {}, {}, total)
                return number
            mover = CHANCE if level and rng.random() < chance else int(rng.integers(seats))
            count = moves if is_full else rng.integers(2, moves + 1)
            legal = sorted(rng.choice(moves, count, replace=False).tolist())
            chances = dict(zip(legal, rng.dirichlet([8] * count), strict=True))
            self.nodes[number] = Node(mover, {move: grow(level + 1, total) for move in legal}, chances, total)
            return number

        grow(0, 0.0)
        self.observation_shape = (len(self.nodes),)
        self.decisions = [number for number, node in enumerate(self.nodes) if node.mover >= 0]

    def new_state(self):
        return 0

    def movers(self, states):
        return [self.nodes[state].mover for state in states]

    def legal_moves(self, states):
        return [list(self.nodes[state].children) for state in states]

    def chances(self, states):
        return [self.nodes[state].chances for state in states]

    def children(self, states, moves):
        return [self.nodes[state].children[move] for state, move in zip(states, moves, strict=True)]

    def observations(self, states, seats):
        return np.eye(len(self.nodes), dtype=np.float32)[list(states)]

    def returns(self, states):
        return [self.nodes[state].total * self.signs for state in states]

    def value(self, state, gamma=1.0):
        """What the first side has yet to earn under perfect play, by expectimax."""
        node = self.nodes[state]
        if node.mover == OVER:
            return 0.0
        after = {move: self.value_of_move(state, move, gamma) for move in node.children}
        if node.mover == CHANCE:
            return sum(node.chances[move] * after[move] for move in after)
        return (max if self.signs[node.mover] > 0 else min)(after.values())

    def value_of_move(self, state, move, gamma=1.0):
        child = self.nodes[state].children[move]
        discount = gamma if self.nodes[child].mover >= 0 else 1
        return self.nodes[child].total - self.nodes[state].total + discount * self.value(child, gamma)

    def q_values(self, state, gamma=1.0):
        """For the mover, with −inf for illegal moves."""
        node = self.nodes[state]
        values = np.full(self.moves, -np.inf)
        for move in node.children:
            values[move] = self.signs[node.mover] * self.value_of_move(state, move, gamma)
        return values

    def shown(self, state):
        """The environment's observation."""
        return {"observation": self.observations([state], [0])[0], "action_mask": np.isfinite(self.q_values(state))}


class SecretTree(RandomTree):
    """It claims to hide something, so each seat is given values of its own."""

    perfect_information = False


Dice = functools.partial(RandomTree, seed=5, depth=4, chance=0.3)
