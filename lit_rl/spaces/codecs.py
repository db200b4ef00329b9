"""Every action space as levels × dimensions × bins."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lit_rl.backend.arrays import arrays_of
from lit_rl.backend.modules import Module
from lit_rl.errors import ConfigError, check_count, check_number
from lit_rl.functional import decode_bins, encode_bins
from lit_rl.runs.options.recipes import Part
from lit_rl.spaces import ActionLayout


class Codec(Module):
    """Translates between flat actions `[B, D]` and bin indices. As it is, it serves discrete spaces."""

    levels: int | None = None
    tie_tolerance = 0.0
    exists: Tensor  # [D, K], False where a dimension has fewer than K bins
    mask_index: Tensor  # [D, K], each bin's entry in a flat mask
    is_choice: Tensor | None  # [D], the discrete dimensions of a space that also has others

    def __init__(self, layout: ActionLayout, counts: np.ndarray) -> None:
        super().__init__()
        self.layout = layout
        self.counts = counts  # the bins of each dimension
        self.dims = len(counts)
        self.bins = int(counts.max())
        self.ragged = bool(counts.min() < self.bins)
        exists = np.arange(self.bins) < counts[:, None]
        mask_index = (np.cumsum(counts) - counts)[:, None] + np.arange(self.bins)
        self.register_buffer("exists", torch.tensor(exists), persistent=False)
        self.register_buffer("mask_index", torch.tensor(mask_index * exists), persistent=False)
        self.register_buffer("is_choice", torch.tensor(layout.is_choice) if layout.mixed else None, persistent=False)

    def legal(self, mask: Tensor | None) -> Tensor | None:
        """Which bins may be chosen, `[B, D, K]` or `[D, K]`, from a flat mask. None if all may."""
        if mask is None:
            return self.exists if self.ragged else None
        if self.ragged:
            return mask[:, self.mask_index] & self.exists
        return mask.view(-1, self.dims, self.bins)

    def encode(self, actions: Tensor) -> Tensor:
        return actions

    def decode(self, indices: Tensor) -> Tensor:
        return indices

    def snap(self, actions: np.ndarray) -> np.ndarray:
        """The nearest actions `[B, D]` that the bins can express."""
        return actions

    def sample(self, rng: np.random.Generator, batch_size: int, mask: np.ndarray | None) -> np.ndarray:
        """Uniformly random legal actions `[B, D]`."""
        return self.layout.sample(rng, batch_size, mask)


class _BoxCodec(Codec):
    """Points that are evenly spaced in each dimension, `inset` spacings away from the bounds.

    The points of a discrete dimension are its choices.
    """

    low: Tensor
    high: Tensor

    def __init__(self, layout: ActionLayout, counts: np.ndarray, points: np.ndarray, inset: float) -> None:
        super().__init__(layout, counts)
        self._points = points
        insets = inset * ~layout.is_choice
        self._spacing = (layout.high.astype(np.float64) - layout.low) / np.maximum(points - 1 + 2 * insets, 1)
        self._first = layout.low + insets * self._spacing
        self._divisor = np.where(self._spacing > 0, self._spacing, 1)
        resolution = np.maximum(abs(layout.low), abs(layout.high)) * 2.0**-21
        if ((self._spacing > 0) & (self._spacing < resolution)).any():
            raise ConfigError(
                f"{points.max():,} cells are finer than float32 resolves in {layout.space}. Use fewer levels or bins."
            )
        self.register_buffer("low", torch.tensor(layout.low), persistent=False)
        self.register_buffer("high", torch.tensor(layout.high), persistent=False)

    def snap(self, actions: np.ndarray) -> np.ndarray:
        xp = arrays_of(actions)
        index = ((actions - xp.constant(self._first)) / xp.constant(self._divisor)).round()
        return self._point(xp.minimum(xp.maximum(index, 0), xp.constant(self._points - 1.0)))

    def sample(self, rng: np.random.Generator, batch_size: int, mask: np.ndarray | None) -> np.ndarray:
        xp = arrays_of(rng)
        return self._point(xp.floor(rng.random((batch_size, self.dims)) * xp.constant(self._points)))

    def _point(self, index: np.ndarray) -> np.ndarray:
        xp = arrays_of(index)
        return xp.cast(xp.constant(self._first) + index * xp.constant(self._spacing), np.float32)


class GridCodec(_BoxCodec):
    """One bin for each point of a grid that includes both bounds."""

    pure = True
    ignores_mode = True
    spacing: Tensor

    def __init__(self, layout: ActionLayout, counts: np.ndarray) -> None:
        super().__init__(layout, counts, counts, inset=0.0)
        self.register_buffer("spacing", torch.tensor(self._spacing, dtype=torch.float32), persistent=False)

    def encode(self, actions: Tensor) -> Tensor:
        inside = actions.clamp(self.low, self.high)
        return ((inside - self.low) / torch.where(self.spacing > 0, self.spacing, 1.0)).round().long()

    def decode(self, indices: Tensor) -> Tensor:
        return torch.minimum(self.low + indices * self.spacing, self.high)


class ZoomCodec(_BoxCodec):
    """One bin for each level of zoom: `[B, L, D]`, or `[B, L, S, D]` for sequences of S actions.

    A discrete dimension makes its choice at the first level, and repeats it at the others.
    """

    pure = True
    ignores_mode = True
    levels: int

    def __init__(self, layout: ActionLayout, levels: int, bins: int, tie_tolerance: float) -> None:
        most = layout.counts_or(bins).max()
        if most > bins:
            raise ConfigError(f"A discrete part of {layout.space} has {most} choices, so set bins to {most} or more.")
        super().__init__(layout, layout.counts_or(bins), layout.counts_or(min(bins**levels, 2**62)), inset=0.5)
        self.levels = levels
        self.tie_tolerance = tie_tolerance

    def encode(self, actions: Tensor) -> Tensor:
        indices = encode_bins(actions, self.low, self.high, self.levels, self.bins, check=False).movedim(-2, 1)
        if self.is_choice is None:
            return indices
        return torch.where(self.is_choice, actions.long().unsqueeze(1), indices)

    def decode(self, indices: Tensor) -> Tensor:
        actions = decode_bins(indices.movedim(1, -2), self.low, self.high, self.bins)
        if self.is_choice is None:
            return actions
        return torch.where(self.is_choice, indices[:, 0].to(actions), actions)


class ActionCodec(Part):
    """How a Q agent cuts a Box action space into bins."""

    def bind(self, layout: ActionLayout) -> Codec:
        raise NotImplementedError


@dataclass(frozen=True)
class GriddedBox(ActionCodec):
    """Evenly spaced actions in each dimension, both bounds included.

    Args:
        bins: The number of actions for every Box dimension, or a list with one number for each.
    """

    bins: int | list[int] = 5

    pure = True

    def __post_init__(self) -> None:
        for count in np.ravel(self.bins).tolist():
            check_count("GriddedBox: bins", count, minimum=2)

    def bind(self, layout: ActionLayout) -> Codec:
        check_bounded_box(layout, "GriddedBox")
        dims = np.count_nonzero(~layout.is_choice)
        if np.ndim(self.bins) and np.size(self.bins) != dims:
            raise ConfigError(f"GriddedBox: bins has {np.size(self.bins)} entries for {dims} dimensions.")
        return GridCodec(layout, layout.counts_or(self.bins))


@dataclass(frozen=True)
class CoarseToFine(ActionCodec):
    """Zooms into each dimension level by level, which gives `bins ** levels` cells.

    Args:
        levels: How often an interval is cut.
        bins: The number of bins at each level.
        tie_tolerance: While exploring, bins whose values are this close to the best are equally likely.
    """

    levels: int = 3
    bins: int = 5
    tie_tolerance: float = 1e-4

    pure = True

    def __post_init__(self) -> None:
        check_count("levels", self.levels)
        check_count("bins", self.bins, minimum=2)
        check_number("tie_tolerance", self.tie_tolerance, "[0, inf)")

    def bind(self, layout: ActionLayout) -> Codec:
        check_bounded_box(layout, "Coarse-to-fine Q-learning")
        return ZoomCodec(layout, int(self.levels), int(self.bins), self.tie_tolerance)


def identity_codec(layout: ActionLayout) -> Codec:
    """The codec that changes nothing, for an agent that gives the space's own actions."""
    return Codec(layout, layout.counts if layout.discrete else np.ones(layout.dims, np.int64))


def make_codec(codec: ActionCodec | None, layout: ActionLayout, agent: str) -> Codec:
    if codec is not None:
        return codec.bind(layout)
    if not layout.discrete:
        raise ConfigError(
            f"{agent} needs discrete actions, but the action space is {layout.space}. "
            "Use CQN or SAC, or put a grid on the space with codec=GriddedBox."
        )
    return identity_codec(layout)


def check_bounded_box(layout: ActionLayout, user: str) -> None:
    if layout.discrete:
        raise ConfigError(f"{user} needs a Box action space, not {layout.space}. Use DQN or QRDQN as they are.")
    if not (np.isfinite(layout.low).all() and np.isfinite(layout.high).all()):
        raise ConfigError(
            f"{user} needs finite action bounds, not {layout.space}. Give the Box its real limits, or set "
            "data.action_range, such as [-1, 1]."
        )
