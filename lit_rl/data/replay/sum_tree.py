"""Sampling in proportion to changing weights, a whole batch at a time."""

import numpy as np

# NumPy's cost is per call, not per element, so the tree is wide and shallow.
FAN_OUT = 32
MAX_TOP = 1024


class SumTree:
    """Sums are always recomputed from their children, so rounding errors do not build up."""

    def __init__(self, size: int) -> None:
        sizes = [size]
        while sizes[-1] > MAX_TOP:
            sizes.append(-(-sizes[-1] // FAN_OUT))
        self._levels = [np.zeros(-(-size // FAN_OUT) * FAN_OUT) for size in sizes]
        self._families = [level.reshape(-1, FAN_OUT) for level in self._levels[:-1]]
        self.weights = self._levels[0][:size]
        self._changed: list[np.ndarray] = []

    def set(self, indices: np.ndarray, weights: np.ndarray | float) -> None:
        self.weights[indices] = weights
        self._changed.append(indices)

    def total(self) -> float:
        self._propagate()
        return float(self._levels[-1].sum())

    def find(self, shares: np.ndarray) -> np.ndarray:
        """The indices at which the running sum passes `shares` of the total. None has a weight of 0."""
        self._propagate()
        top = self._levels[-1]
        running = top.cumsum()
        targets = np.minimum(shares, 1 - 1e-15) * running[-1]
        nodes = running.searchsorted(targets, side="right")
        targets += top.take(nodes) - running.take(nodes)
        starts = np.arange(0, len(shares) * FAN_OUT, FAN_OUT)
        for families in reversed(self._families):
            children = families.take(nodes, 0)
            running = children.cumsum(1)
            targets = np.minimum(np.maximum(targets, 0), running[:, -1] * (1 - 1e-15))
            child = (running > targets[:, None]).argmax(1)
            chosen = starts + child
            targets += children.take(chosen) - running.take(chosen)
            nodes = nodes * FAN_OUT + child
        return nodes

    def _propagate(self) -> None:
        if not self._changed:
            return
        nodes, self._changed = np.concatenate(self._changed), []
        for families, parents in zip(self._families, self._levels[1:], strict=True):
            nodes = nodes // FAN_OUT
            if len(nodes) > 1024:
                nodes = np.unique(nodes)
            parents[nodes] = np.add.reduce(families.take(nodes, 0), 1)
