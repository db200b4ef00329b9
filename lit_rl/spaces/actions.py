"""Any action space as a flat vector of D numbers."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import ArrayLike
from torch import Tensor

from lit_rl.backend.arrays import HOST, arrays_of
from lit_rl.errors import ConfigError
from lit_rl.spaces.description import follow, nested, walk
from lit_rl.spaces.values import MASK_FIX, MisfitError, choices_of, to_dtype

UNBOUNDED = 1e18  # a bound such as float32's largest number means that there is none; its square would overflow


class ActionLayout:
    """Flat actions `[D]`: zero-based indices for discrete spaces, the environment's own units for Box.

    A space that is `mixed` of both counts as a Box, whose discrete dimensions hold their indices as floats.

    A mask is flat too: `[sum(counts)]` booleans, the choices of each dimension in turn.
    """

    def __init__(self, space: Space, bounds: Any = None) -> None:
        self.space = space
        self._leaves = [leaf for _, leaf in walk(space)]
        if not self._leaves:
            raise ConfigError(f"The action space {space} is empty.")
        is_box = [isinstance(leaf, spaces.Box) for leaf in self._leaves]
        sizes = [int(np.prod(leaf.shape)) for leaf in self._leaves]
        self.discrete = not any(is_box)
        self.mixed = any(is_box) and not all(is_box)
        self.is_choice = ~np.repeat(is_box, sizes)  # [D], the discrete dimensions
        self.dims = sum(sizes)
        self.dtype: np.dtype = np.dtype(np.int64 if self.discrete else np.float32)
        self._columns = _slices(sizes)  # of each leaf in a flat action
        self._start = int(space.start) if isinstance(space, spaces.Discrete) else None
        self._vector: spaces.Box | None = None  # the space, if it is the usual vector of floats
        if isinstance(space, spaces.Box) and space.low.dtype.kind == "f" and space.low.ndim == 1:
            self._vector = space
        if self.discrete:
            self.counts = _counts(space)
            self.mask_size = int(self.counts.sum())
            self.offsets = np.cumsum(self.counts) - self.counts
            self._choices = _slices(self.counts.tolist())  # of each dimension in a flat mask
        else:
            low, high = np.concatenate([_ends(leaf) for leaf in self._leaves], 1)
            self.low = np.where(low <= -UNBOUNDED, -np.inf, low).astype(np.float32)
            self.high = np.where(high >= UNBOUNDED, np.inf, high).astype(np.float32)
            if bounds is not None:
                self.low, self.high = np.where(self.is_choice, [self.low, self.high], np.array(bounds, np.float32))

    def counts_or(self, others: ArrayLike) -> np.ndarray:
        """`[D]`: the number of choices in each discrete dimension of a Box or mixed space, and elsewhere `others`."""
        counts = np.where(self.is_choice, self.high + 1, 0).astype(np.int64)
        counts[~self.is_choice] = others
        return counts

    def one_to_env(self, action: list[Any]) -> Any:
        """What `env.step` takes, from one flat action."""
        if self._start is not None:
            return action[0] + self._start
        box = self._vector
        if box is not None:  # float32 rounding can step just outside float64 bounds
            return np.minimum(np.maximum(np.array(action, box.dtype), box.low), box.high)
        return self.to_env(np.array(action, dtype=self.dtype))

    def to_env(self, actions: np.ndarray) -> Any:
        """Values of the space from flat actions `[..., D]`. Leading axes stay on every leaf."""
        pairs = zip(self._leaves, self._columns, strict=True)
        return nested(self.space, (_leaf_values(leaf, actions[..., columns]) for leaf, columns in pairs))

    def from_env(self, actions: Any) -> np.ndarray:
        """The inverse of `one_to_env`. It checks nothing, and keeps the dtype."""
        columns = [
            np.ravel(follow(actions, path)) - np.ravel(getattr(leaf, "start", np.int8(0)))
            for path, leaf in walk(self.space)
        ]
        return np.concatenate(columns, axis=-1)

    def flatten_mask(self, mask: Any, leading: tuple[int, ...] = ()) -> np.ndarray:
        """Booleans `[*leading, mask_size]` from a flat mask, or one nested like the space."""
        if not self.discrete:
            raise ConfigError(f"Action masks need a discrete action space, not {self.space}.")
        is_usual = type(mask) is np.ndarray and mask.dtype == np.int8 and mask.shape == (*leading, self.mask_size)
        if is_usual and not mask.tobytes().strip(b"\0\1"):  # PettingZoo's form, for which the checks below are slow
            return mask.astype(bool)
        return _flatten_mask(mask, self.space, self.mask_size, leading)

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
        actions = xp.constant(self.low) + uniform * xp.constant(self.high - self.low)
        if self.mixed:
            actions = xp.where(xp.constant(self.is_choice), xp.floor(uniform * xp.constant(self.counts_or(0))), actions)
        return xp.cast(actions, np.float32)


def _slices(sizes: list[int]) -> list[slice]:
    """Consecutive slices of these sizes."""
    return [slice(start, stop) for start, stop in itertools.pairwise([0, *itertools.accumulate(sizes)])]


def _ends(leaf: Any) -> np.ndarray:
    """`[2, size]`: the lowest and the highest flat action."""
    if isinstance(leaf, spaces.Box):
        return np.array([leaf.low.ravel(), leaf.high.ravel()], np.float64)
    return np.outer([0.0, 1.0], choices_of(leaf)[1] - 1)


def _counts(part: Any) -> np.ndarray:
    """The choices of each dimension of a discrete space. Counts that are given as an array stay as they are."""
    if not isinstance(part, Space):
        return part
    return np.concatenate([choices_of(leaf)[1].ravel() for _, leaf in walk(part)])


def _leaf_values(space: Any, columns: np.ndarray) -> Any:
    """Values of one leaf space, from its `columns [..., size]` of the flat actions."""
    xp = arrays_of(columns)
    values = columns.reshape((*columns.shape[:-1], *space.shape))
    if isinstance(space, spaces.Box):
        if space.dtype.kind != "f":
            lowest = xp.constant(space.low.astype(np.float64))
            highest = xp.constant(space.high.astype(np.float64))
            values = xp.cast(values.round(), np.float64).clip(lowest, highest)  # a cast would wrap around
        # float32 rounding can step just outside float64 bounds.
        inside = xp.cast(values, space.dtype).clip(xp.constant(space.low), xp.constant(space.high))
        return np.asarray(inside) if xp is HOST else inside
    values = xp.cast(values + xp.constant(getattr(space, "start", 0)), space.dtype)
    return values[()] if xp is HOST else values


def _flatten_mask(mask: Any, part: Any, size: int, leading: tuple[int, ...]) -> np.ndarray:
    """The flat mask `[*leading, size]` for a `part`: a space, or the counts of some dimensions of one."""
    children = _by_child(mask, part)
    if children is not None:
        flats = [_flatten_mask(piece, child, int(_counts(child).sum()), leading) for piece, child in children]
        return arrays_of(flats[0]).concatenate(flats, -1)
    flags: Any
    if isinstance(mask, Tensor) and not mask.is_cpu:  # a simulator checks these without waiting
        flags = mask != 0
    else:
        flags = to_dtype(mask, bool, "an action mask", MASK_FIX)
    entries = math.prod(flags.shape)
    if entries != size * math.prod(leading):
        raise MisfitError(
            f"an action mask with {entries // math.prod(leading)} entries where the action space needs {size}",
            "Give one for each choice of each dimension",
        )
    return flags.reshape(*leading, size)


def _by_child(mask: Any, part: Any) -> list[tuple[Any, Any]] | None:
    """The parts of a nested mask, each with what it is for. None for a flat mask."""
    if isinstance(mask, Mapping):
        if not isinstance(part, spaces.Dict) or not set(part.spaces) <= set(mask):
            raise MisfitError(f"an action mask with the keys {list(mask)}", "Nest it like the action space")
        return [(mask[key], child) for key, child in part.spaces.items()]
    if not isinstance(mask, tuple | list) or isinstance(part, spaces.Discrete | np.integer):
        return None
    is_flat = all(map(np.isscalar, mask))
    if is_flat or (isinstance(mask, list) and _is_regular(mask)):  # a regular list may be a batch's rows
        return None
    if isinstance(part, spaces.Dict):
        children = list(part.spaces.values())
    elif isinstance(part, spaces.Tuple):
        children = list(part.spaces)
    elif isinstance(part, Space):
        children = list(choices_of(part)[1])
    else:
        children = list(part)
    if len(mask) != len(children):
        raise MisfitError(f"an action mask in {len(mask)} parts for {len(children)}", "Nest it like the action space")
    return list(zip(mask, children, strict=True))


def _is_regular(mask: list[Any]) -> bool:
    try:
        np.shape(mask)
    except ValueError:
        return False
    return True
