"""Any action space as a flat vector of D numbers."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from torch import Tensor

from lit_rl.core.arrays import HOST, arrays_of
from lit_rl.core.errors import ConfigError
from lit_rl.spaces.description import follow, walk


class ActionLayout:
    """Flat actions `[D]`: zero-based indices for discrete spaces, the environment's own units for Box.

    A mask is flat too: `[sum(counts)]` booleans, the choices of each dimension in turn.
    """

    def __init__(self, space: Space, bounds: Any = None) -> None:
        self.space = space
        leaves = [leaf for _, leaf in walk(space)]
        boxes = [isinstance(leaf, spaces.Box) for leaf in leaves]
        if not leaves or any(boxes) != all(boxes):
            raise ConfigError(f"The action space must be all discrete or all Box; wrap {space} so that it is.")
        self.discrete = not boxes[0]
        edges = [0, *itertools.accumulate(int(np.prod(leaf.shape)) for leaf in leaves)]
        self.dims, self._columns = edges[-1], [slice(*pair) for pair in itertools.pairwise(edges)]
        self.dtype: np.dtype = np.dtype(np.int64 if self.discrete else np.float32)
        self._start = int(space.start) if isinstance(space, spaces.Discrete) else None
        if self.discrete:
            self.counts = np.concatenate([np.ravel(_counts(leaf)) for leaf in leaves]).astype(np.int64)
            self.mask_size = int(self.counts.sum())
            self.offsets = np.cumsum(self.counts) - self.counts
            self._choices = [slice(*pair) for pair in itertools.pairwise([*self.offsets.tolist(), self.mask_size])]
        else:
            self.low = np.concatenate([leaf.low.ravel() for leaf in leaves]).astype(np.float32)
            self.high = np.concatenate([leaf.high.ravel() for leaf in leaves]).astype(np.float32)
            if bounds is not None:
                self.low, self.high = np.array(bounds, np.float32)

    def one_to_env(self, action: list[Any]) -> Any:
        """What `env.step` takes, from one flat action."""
        if self._start is not None:
            return action[0] + self._start
        return self.to_env(np.array(action, dtype=self.dtype))

    def to_env(self, actions: np.ndarray) -> Any:
        """Values of the space from flat actions `[..., D]`. Leading axes stay on every leaf."""
        return _assemble(self.space, (actions[..., columns] for columns in self._columns))

    def from_env(self, actions: Any, leading: tuple[int, ...] = ()) -> np.ndarray:
        """The inverse of `to_env`. It checks nothing, and keeps the dtype."""
        columns = [
            np.reshape(follow(actions, path), (*leading, -1)) - np.ravel(getattr(leaf, "start", np.int8(0)))
            for path, leaf in walk(self.space)
        ]
        return np.concatenate(columns, axis=-1)

    def flatten_mask(self, mask: Any, leading: tuple[int, ...] = ()) -> np.ndarray:
        """Booleans `[*leading, mask_size]` from a flat mask, or one nested like the space."""
        if not self.discrete:
            raise ConfigError(f"Action masks need a discrete action space, not {self.space}.")
        flat = _flatten_mask(mask, self.space, leading)
        if flat.shape[-1] != self.mask_size:
            raise ConfigError(
                f"The action mask has {flat.shape[-1]} entries, but {self.space} needs {self.mask_size}: "
                "one for each choice of each dimension."
            )
        return flat

    def has_legal_action(self, mask: np.ndarray) -> Any:
        """For masks `[..., mask_size]`, whether every dimension has a choice left."""
        if isinstance(mask, np.ndarray):
            return np.logical_or.reduceat(mask, self.offsets, axis=-1).all(-1)
        return arrays_of(mask).stack([mask[..., choices].any(-1) for choices in self._choices]).all(0)

    def sample(self, rng: np.random.Generator, batch_size: int, mask: np.ndarray | None = None) -> np.ndarray:
        """Uniformly random legal actions `[B, D]`."""
        xp = arrays_of(rng)
        if mask is not None:
            scores = xp.where(mask, rng.random(mask.shape), -1.0)
            return xp.stack([scores[:, choices].argmax(1) for choices in self._choices], 1)
        uniform = rng.random((batch_size, self.dims))
        if self.discrete:
            return xp.cast(uniform * xp.constant(self.counts), np.int64)
        return xp.cast(xp.constant(self.low) + uniform * xp.constant(self.high - self.low), np.float32)


def _counts(leaf: Any) -> Any:
    if isinstance(leaf, spaces.MultiBinary):
        return np.full(leaf.shape, 2)
    return leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec


def _assemble(space: Any, parts: Iterator[np.ndarray]) -> Any:
    """`parts` gives the columns `[..., size]` of each leaf in turn."""
    if isinstance(space, spaces.Dict):
        return {key: _assemble(child, parts) for key, child in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_assemble(child, parts) for child in space.spaces)
    own = next(parts)
    values, xp = own.reshape((*own.shape[:-1], *space.shape)), arrays_of(own)
    if isinstance(space, spaces.Box):
        if space.dtype.kind != "f":
            values = values.round()
        # float32 rounding can step just outside float64 bounds.
        inside = xp.cast(values, space.dtype).clip(xp.constant(space.low), xp.constant(space.high))
        return np.asarray(inside) if xp is HOST else inside
    values = xp.cast(values + xp.constant(getattr(space, "start", 0)), space.dtype)
    return values[()] if xp is HOST else values


def _flatten_mask(mask: Any, space: Any, leading: tuple[int, ...]) -> np.ndarray:
    if isinstance(mask, Mapping):
        parts = [_flatten_mask(mask[key], child, leading) for key, child in space.spaces.items()]
    elif isinstance(mask, tuple) and not isinstance(space, spaces.Discrete) and not np.isscalar(mask[0]):
        children = space.spaces if isinstance(space, spaces.Tuple) else [None] * len(mask)
        parts = [_flatten_mask(part, child, leading) for part, child in zip(mask, children, strict=True)]
    else:
        flags = mask != 0 if isinstance(mask, Tensor) else np.array(mask, dtype=bool, order="C")
        return flags.reshape(*leading, -1)  # type: ignore[return-value]
    return arrays_of(parts[0]).concatenate(parts, -1)
