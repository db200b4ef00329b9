"""Raw observations as the tensors that an encoder takes."""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from lit_rl.backend.distributed import average_
from lit_rl.backend.modules import Module
from lit_rl.errors import ConfigError, check_count
from lit_rl.networks.units import Amount
from lit_rl.runs.options.recipes import Part
from lit_rl.spaces import ObservationLayout
from lit_rl.types.batches import Observation

ROUNDING = 2e-6  # a smaller spread is what rounding leaves in float32
LARGE_MEAN = 3  # above it that spread grows with the mean, and stays at a few of float32's steps
MIN_RETURN_DEVIATION = 0.01  # returns that are all alike would otherwise be blown up


@dataclass(frozen=True)
class RandomShift(Part):
    """Moves each training image by a random number of pixels, repeating its border (Kostrikov et al., 2021).

    Args:
        pixels: The largest shift in each direction.
    """

    pixels: int = 4

    pure = True

    def __post_init__(self) -> None:
        check_count("RandomShift: pixels", self.pixels)

    def __call__(self, images: Tensor) -> Tensor:
        """Shift `images [B, C, H, W]`, each by its own amount."""
        if images.dtype in (torch.uint16, torch.uint32, torch.uint64):  # torch cannot gather these
            images = images.float()
        for axis, shape in ((2, (-1, 1, images.shape[2], 1)), (3, (-1, 1, 1, images.shape[3]))):
            size = images.shape[axis]
            shift = torch.randint(-self.pixels, self.pixels + 1, (len(images), 1), device=images.device)
            index = (torch.arange(size, device=images.device) + shift).clamp(0, size - 1)
            images = images.gather(axis, index.view(shape).expand_as(images))
        return images


class OneHot(Module):
    """Discrete or MultiDiscrete values as one-hot vectors, side by side."""

    offsets: Tensor

    def __init__(self, space: spaces.Discrete | spaces.MultiDiscrete) -> None:
        super().__init__()
        starts, counts = _ranges(space)
        self.shape = (int(counts.sum()),)
        offsets = np.cumsum(counts) - counts - starts
        self.register_buffer("offsets", torch.tensor(offsets), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        index = x.reshape(x.shape[0], -1).long() + self.offsets
        return torch.zeros(x.shape[0], *self.shape, device=x.device).scatter_(1, index, 1.0)


class Indices(Module):
    """Discrete or MultiDiscrete values as indices `[B, entries]`.

    The entries with over `most_one_hot` values come first, as rows of a table that those with equal ranges share. The
    others are places in a one-hot vector, as a lookup would only widen them.

    Attributes:
        looked_up: How many entries are rows.
        rows: How many rows the table needs.
        one_hot_size: The length of that vector.
    """

    order: Tensor
    offsets: Tensor

    def __init__(self, space: spaces.Discrete | spaces.MultiDiscrete, most_one_hot: int) -> None:
        super().__init__()
        starts, counts = _ranges(space)
        large = np.flatnonzero(counts > most_one_hot)
        small = np.flatnonzero(counts <= most_one_hot)
        ranges, range_of_entry = np.unique(np.stack([starts, counts], 1)[large], axis=0, return_inverse=True)
        sizes = ranges[:, 1]
        first_rows = (np.cumsum(sizes) - sizes)[range_of_entry.ravel()]
        first_places = np.cumsum(counts[small]) - counts[small]
        order = np.concatenate([large, small])
        offsets = np.concatenate([first_rows, first_places]) - starts[order]
        self.shape = (len(counts),)
        self.looked_up = len(large)
        self.rows = int(sizes.sum())
        self.one_hot_size = int(counts[small].sum())
        self.register_buffer("order", torch.tensor(order), persistent=False)
        self.register_buffer("offsets", torch.tensor(offsets), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        entries = x.reshape(x.shape[0], -1).long()
        if self.one_hot_size:
            entries = entries.index_select(1, self.order)
        return entries + self.offsets


class Floats(Module):
    """Values as they are, in float32."""

    def __init__(self, space: Any) -> None:
        super().__init__()
        self.shape = space.shape

    def forward(self, x: Tensor) -> Tensor:
        return x if x.dtype is torch.float32 else x.float()


class RunningMoments(Module):
    """The mean and variance of all training batches so far, on all ranks."""

    mean: Tensor
    variance: Tensor
    batches: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))
        self.register_buffer("batches", torch.zeros((), dtype=torch.int64))

    def observe(self, x: Tensor, counted: Tensor | None) -> None:
        """Take in a batch, or its `counted` rows. Every batch that has any rows weighs the same."""
        x = x.float()
        weights = None
        if counted is None:
            share = 1 / self.batches.add_(1)
        else:
            x = x.reshape(-1, *self.shape)
            counted = counted.flatten().float()
            count = counted.sum()
            average_([count])
            weights = counted / count.clamp(min=1e-8)
            has_rows = count > 0
            share = has_rows / self.batches.add_(has_rows).clamp(min=1)
        mean = _mean_over_ranks(x, weights)
        variance = _mean_over_ranks((x - mean).square(), weights)
        self.variance.lerp_(variance + (1 - share) * (mean - self.mean).square(), share)
        self.mean.lerp_(mean, share)


class Normalized(RunningMoments):
    """Standardises observations, and clips them to ±10.

    A dimension that has never varied gives 0: nothing was learned of it, and dividing by its spread would blow the
    slightest change up.
    """

    pure = True
    ignores_mode = True
    scale: Tensor
    rounding: Tensor  # it is saved, as it is part of what the weights mean

    def __init__(self, space: Any) -> None:
        super().__init__(space.shape)
        self.register_buffer("scale", torch.ones(self.shape))
        self.register_buffer("rounding", torch.tensor(ROUNDING))

    def forward(self, x: Tensor) -> Tensor:
        return ((x.float() - self.mean) * self.scale).clamp(-10, 10)

    def observe(self, x: Tensor, counted: Tensor | None) -> None:
        super().observe(x, counted)
        least_spread = self.rounding * (self.mean.abs() / LARGE_MEAN).clamp(min=1)
        varies = self.variance >= least_spread.square()
        self.scale.copy_((self.variance + 1e-8).rsqrt() * varies)


class ValueNorm(RunningMoments):
    """Standardises returns of scaled rewards.

    Its moments are divided by the scale's `unit`, so that they stay true when the scale moves.
    """

    pure = True
    ignores_mode = True

    def __init__(self) -> None:
        super().__init__(())

    def observe_returns(self, returns: Tensor, counted: Tensor, unit: Amount) -> None:
        self.observe(returns / unit, counted)

    def scaled(self, returns: Tensor, unit: Amount) -> Tensor:
        return (returns - self.mean * unit) / self._deviation(unit)

    def unscaled(self, values: Tensor, unit: Amount) -> Tensor:
        return values * self._deviation(unit) + self.mean * unit

    def _deviation(self, unit: Amount) -> Tensor:
        deviation = torch.where(self.batches > 0, self.variance.sqrt() * unit, 1.0)
        return deviation.clamp(min=MIN_RETURN_DEVIATION)


class Image(Module):
    """Images as `[B, C, H, W]`, with stacked frames among the channels. A real upper bound is scaled to 1."""

    def __init__(self, space: Any) -> None:
        super().__init__()
        self.channels_last = _channels_last(space.shape)
        height, width = space.shape[-3:-1] if self.channels_last else space.shape[-2:]
        self.shape = (int(np.prod(space.shape)) // (height * width), height, width)
        high = float(np.max(getattr(space, "high", 1)))
        self.scale = 1 / high if 1 < high < 2**16 else 1.0

    def forward(self, x: Tensor, augmentation: RandomShift | None = None) -> Tensor:
        if self.channels_last:
            x = x.movedim(-1, -3)
        x = x.reshape(-1, *self.shape)
        if augmentation is not None:
            x = augmentation(x)
        x = x.contiguous(memory_format=torch.channels_last).float()  # convolutions are faster this way
        return x if self.scale == 1 else x * self.scale


class Inputs(Module):
    """Converts each leaf of an observation. Online and target networks share it."""

    def __init__(
        self,
        layout: ObservationLayout,
        *,
        normalize: bool,
        embedding_size: int | None = None,
        left_out: Collection[str] = (),
    ) -> None:
        """A discrete leaf with more values than `embedding_size` becomes indices, and any other one-hot."""
        super().__init__()
        self.nested = layout.nested
        self.embedding_size = embedding_size
        self.space = layout.space
        if isinstance(self.space, spaces.Dict) and left_out:
            self.space = spaces.Dict([(key, entry) for key, entry in self.space.items() if key not in left_out])
        self.augmentation: RandomShift | None = None  # set while a loss is computed
        self.by_name: dict[str, Any] = {
            name: _input_for(leaf, embedding_size, normalize=normalize)
            for name, leaf in layout.leaves.items()
            if name not in left_out
        }
        self.leaves = nn.ModuleList(self.by_name.values())
        self.normalizes = any(isinstance(leaf, Normalized) for leaf in self.leaves)  # so `observe` is needed
        self.has_images = any(isinstance(leaf, Image) for leaf in self.leaves)

    def forward(self, obs: Any) -> Observation:
        if self.nested:
            return {name: _convert(leaf, obs[name], self.augmentation) for name, leaf in self.by_name.items()}
        if self.augmentation is None:
            return self.by_name[""](obs)
        return _convert(self.by_name[""], obs, self.augmentation)

    def check_augmentation(self, augmentation: RandomShift | None) -> None:
        if augmentation is not None and not self.has_images:
            raise ConfigError(f"augmentation needs images, but observations are {self.space}.")

    @contextlib.contextmanager
    def augmenting(self, augmentation: RandomShift | None) -> Iterator[None]:
        self.augmentation = augmentation
        try:
            yield
        finally:
            self.augmentation = None

    def observe(self, obs: Any, counted: Tensor | None = None) -> None:
        """Move the normalisers towards a training batch, or its `counted` rows. All ranks must call this."""
        for name, leaf in self.by_name.items():
            if isinstance(leaf, Normalized):
                leaf.observe(obs[name] if self.nested else obs, counted)

    def example(self, device: torch.device | None = None) -> Observation:
        """A converted batch of two rows."""
        zeros = {}
        for name, leaf in self.by_name.items():
            dtype = torch.int64 if isinstance(leaf, Indices) else torch.float32
            zeros[name] = torch.zeros(2, *leaf.shape, dtype=dtype, device=device)
        return zeros if self.nested else zeros[""]


def _mean_over_ranks(rows: Tensor, weights: Tensor | None) -> Tensor:
    if weights is None:
        mean = rows.mean(0)
    else:  # a matrix product would round so much that a constant seemed to vary
        weights = weights.view(-1, *[1] * (rows.ndim - 1))
        mean = (weights * rows).sum(0)
    average_([mean])
    return mean


def _convert(leaf: nn.Module, x: Tensor, augmentation: RandomShift | None) -> Tensor:
    return leaf(x, augmentation) if type(leaf) is Image else leaf(x)


def _ranges(space: spaces.Discrete | spaces.MultiDiscrete) -> tuple[np.ndarray, np.ndarray]:
    """The first value of each entry, and the number of its values."""
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(space.start).astype(np.int64), np.ravel(counts).astype(np.int64)


def _input_for(space: Any, embedding_size: int | None, *, normalize: bool) -> nn.Module:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        _, counts = _ranges(space)
        if embedding_size is not None and counts.max() > embedding_size:
            return Indices(space, embedding_size)
        return OneHot(space)
    if is_image(space):
        return Image(space)
    if normalize and isinstance(space, spaces.Box):
        return Normalized(space)
    return Floats(space)


def _channels_last(shape: tuple[int, ...]) -> bool:
    if len(shape) < 3:
        return False
    if (shape[-3] == shape[-2]) != (shape[-2] == shape[-1]):
        return shape[-3] == shape[-2]  # a square picture tells, however many channels it has
    return shape[-3] >= shape[-1]


def is_image(space: Any) -> bool:
    """Whether a leaf of an observation is read as a picture."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return False
    shape = space.shape
    if len(shape) < 3:
        return len(shape) == 2 and space.dtype == np.uint8 and min(shape) >= 32
    return min(shape[-3:-1] if _channels_last(shape) else shape[-2:]) >= 5
