"""Raw observations as the tensors that an encoder takes."""

import contextlib
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from lit_rl.backend.distributed import average_
from lit_rl.backend.modules import Module
from lit_rl.errors import ConfigError
from lit_rl.networks.images import Cameras, Image, RandomShift
from lit_rl.networks.pretrained import Backbone
from lit_rl.networks.units import Amount
from lit_rl.spaces import ObservationLayout
from lit_rl.types.batches import B, Observation, fields_of, from_fields

ROUNDING = 2e-6  # a smaller spread is what rounding leaves in float32
LARGE_MEAN = 3  # above it that spread grows with the mean, and stays at a few of float32's steps
PICTURES_AT_A_TIME = 64  # a whole rollout's activations in a backbone would fill the memory
MIN_RETURN_DEVIATION = 0.01  # returns that are all alike would otherwise be blown up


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


class FrozenFeatures(Module):
    """A camera as a frozen backbone's features `[B, F]`. It takes frames, or the features that were stored for them."""

    def __init__(self, image: Image, backbone: Backbone, *, normalize: bool) -> None:
        super().__init__()
        self.image = image
        self._of_pictures = backbone.forward  # the backbone belongs to `Inputs`, so that it is saved once
        self.shape = (image.shape[0] // 3 * backbone.size,)
        self.normalizer = Normalized(self) if normalize else None

    def forward(self, x: Tensor, augmentation: RandomShift | None = None) -> Tensor:
        features = self.features(x, 1, augmentation).flatten(1)
        return features if self.normalizer is None else self.normalizer(features)

    @torch.no_grad()
    def features(self, x: Tensor, batch_axes: int, augmentation: RandomShift | None = None) -> Tensor:
        """The backbone's features, before any normalisation, for frames that follow so many `batch_axes`."""
        if x.ndim - batch_axes < 3:  # they are features already, perhaps of a stack
            return x
        pictures = self.image(x.flatten(0, batch_axes - 1), augmentation)
        parts = [pictures] if torch.compiler.is_exporting() else pictures.split(PICTURES_AT_A_TIME)
        features = torch.cat([self._of_pictures(part) for part in parts])
        return features.unflatten(0, x.shape[:batch_axes])


class Inputs(Module):
    """Converts each leaf of an observation. Online and target networks share it, and with it any frozen `backbone`."""

    def __init__(
        self,
        layout: ObservationLayout,
        *,
        normalize: bool,
        embedding_size: int | None = None,
        left_out: Collection[str] = (),
        cameras: Cameras = Cameras(),
        backbone: Backbone | None = None,
    ) -> None:
        """A discrete leaf with more values than `embedding_size` becomes indices, and any other one-hot."""
        super().__init__()
        self.nested = layout.nested
        self.embedding_size = embedding_size
        self.space = layout.space
        if isinstance(self.space, spaces.Dict) and left_out:
            self.space = spaces.Dict([(key, entry) for key, entry in self.space.items() if key not in left_out])
        self.augmentation: RandomShift | None = None  # set while a loss is computed
        self.backbone = backbone
        self.by_name: dict[str, Any] = {}
        for name, leaf in layout.leaves.items():
            if name in left_out:
                continue
            image = cameras.image(name, leaf)
            if image is None:
                self.by_name[name] = _input_for(leaf, embedding_size, normalize=normalize)
            elif backbone is not None and image.is_colour:
                self.by_name[name] = FrozenFeatures(image, backbone, normalize=normalize)
            else:
                self.by_name[name] = image
        self.leaves = nn.ModuleList(self.by_name.values())
        self.frozen = {name: leaf for name, leaf in self.by_name.items() if isinstance(leaf, FrozenFeatures)}
        self.normalizes = any(isinstance(part, Normalized) for part in self.leaves.modules())  # so `observe` is needed
        self.has_images = any(isinstance(part, Image) for part in self.leaves.modules())

    def forward(self, obs: Any) -> Observation:
        if self.nested:
            return {name: _convert(leaf, obs[name], self.augmentation) for name, leaf in self.by_name.items()}
        if self.augmentation is None:
            return self.by_name[""](obs)
        return _convert(self.by_name[""], obs, self.augmentation)

    def with_frozen_features(self, obs: Any, batch_axes: int = 1, augmentation: RandomShift | None = None) -> Any:
        """Observations that give the same inputs, with the backbone's features in place of the frames that it reads."""
        if not self.frozen:
            return obs
        if not self.nested:
            return self.frozen[""].features(obs, batch_axes, augmentation)
        features = {name: leaf.features(obs[name], batch_axes, augmentation) for name, leaf in self.frozen.items()}
        return {**obs, **features}

    def encoded(self, batch: B, augmentation: RandomShift | None = None) -> B:
        """The same for a batch, so that the backbone runs once however many networks read it."""
        if not self.frozen:
            return batch
        fields = fields_of(batch)
        for name in ("obs", "next_obs"):
            if name in fields:
                fields[name] = self.with_frozen_features(fields[name], fields["reward"].ndim, augmentation)
        return from_fields(type(batch), fields, batch.batch_size)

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
        """Move the normalisers towards an `encoded` training batch, or its `counted` rows. All ranks must call this."""
        for name, leaf in self.by_name.items():
            if isinstance(leaf, Normalized):
                leaf.observe(obs[name] if self.nested else obs, counted)
            elif isinstance(leaf, FrozenFeatures) and leaf.normalizer is not None:
                features = obs[name] if self.nested else obs
                leaf.normalizer.observe(features.reshape(-1, *leaf.shape), counted)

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
    return leaf(x, augmentation) if type(leaf) in (Image, FrozenFeatures) else leaf(x)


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
    if normalize and isinstance(space, spaces.Box):
        return Normalized(space)
    return Floats(space)
