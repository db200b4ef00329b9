"""Sampling in proportion to changing weights, a whole batch at a time."""

import math

import numpy as np

from lit_rl.backend.arrays import HOST, Array, Arrays

# The cost of an array call hardly depends on its size, so the tree is wide and shallow.
FAN_OUT = 32
MAX_TOP = 1024


class SumTree:
    """A tree whose leaves are `weights`, and whose other nodes are the sums of their children.

    Sums are always recomputed from the children, so rounding errors do not build up.
    """

    def __init__(self, size: int, arrays: Arrays = HOST) -> None:
        sizes = [size]
        while sizes[-1] > MAX_TOP:
            sizes.append(math.ceil(sizes[-1] / FAN_OUT))
        self._arrays = arrays
        self._top_size = sizes[-1]
        self._levels = [arrays.zeros(math.ceil(size / FAN_OUT) * FAN_OUT, np.float64) for size in sizes]
        self._families = [level.reshape(-1, FAN_OUT) for level in self._levels[:-1]]
        self.weights = self._levels[0][:size]
        self._changed: list[Array] = []

    def set(self, indices: Array, weights: Array | float) -> None:
        self._arrays.put(self.weights, indices, weights)
        self._changed.append(indices)
        if self._arrays is not HOST:  # a recorded graph cannot take over work that the host has put off
            self._propagate()

    def find(self, shares: Array) -> Array:
        """The indices at which the running sum passes `shares` of the total. None has a weight of 0, unless all do."""
        self._propagate()
        xp = self._arrays
        top = self._levels[-1]
        running = top.cumsum(0)
        targets = xp.minimum(shares, 1 - 1e-15) * running[-1]
        nodes = xp.minimum(xp.count_up_to(running, targets), self._top_size - 1)
        targets += top.take(nodes) - running.take(nodes)
        starts = xp.arange(len(shares)) * FAN_OUT
        for families in reversed(self._families):
            children = xp.take(families, nodes)
            running = children.cumsum(1)
            targets = xp.minimum(xp.maximum(targets, 0), running[:, -1] * (1 - 1e-15))
            child = xp.first_true(running > targets[:, None])
            chosen = starts + child
            targets += children.take(chosen) - running.take(chosen)
            nodes = nodes * FAN_OUT + child
        return nodes

    def _propagate(self) -> None:
        if not self._changed:
            return
        xp = self._arrays
        nodes = xp.concatenate(self._changed)
        self._changed = []
        for families, parents in zip(self._families, self._levels[1:], strict=True):
            nodes = nodes // FAN_OUT
            if len(nodes) > len(families):
                nodes = xp.arange(len(families))
            elif xp is HOST and len(nodes) > 1024:
                nodes = np.unique(nodes)
            xp.put(parents, nodes, xp.take(families, nodes).sum(1))
