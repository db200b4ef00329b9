"""Which observations are pictures, and how a camera's frames are cropped and resized."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from lit_rl.errors import ConfigError, check_count

Frames = TypeVar("Frames", np.ndarray, Tensor)
Crop = Sequence[int]  # top, left, height, width
MIN_SIDE = 5


def has_channels_last(shape: tuple[int, ...]) -> bool:
    if len(shape) < 3:
        return False
    if (shape[-3] == shape[-2]) != (shape[-2] == shape[-1]):
        return shape[-3] == shape[-2]  # a square picture tells, however many channels it has
    return shape[-3] >= shape[-1]


def height_axis(shape: tuple[int, ...]) -> int:
    """Counted from the end. The width's axis follows it."""
    return -3 if has_channels_last(shape) else -2


def is_image(space: Any) -> bool:
    """Whether a leaf of an observation is read as a picture."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return False
    shape = space.shape
    if len(shape) < 3:
        return len(shape) == 2 and space.dtype == np.uint8 and min(shape) >= 32
    return min(_sides(shape, height_axis(shape))) >= MIN_SIDE


def resized(pictures: Tensor, size: Sequence[int], axis: int = -2) -> Tensor:
    """Pictures with the height on `axis`, at another size. Each new pixel is the mean of the area that it covers.

    Whole numbers stay whole, and then come out the same on every device, at every batch size and in an export.
    """
    dtype = pictures.dtype
    if dtype is not torch.uint8:
        pictures = pictures.float()
    for along, length in zip((axis, axis + 1), size, strict=True):
        old_length = pictures.shape[along]
        if old_length == length:
            continue
        total = _area_sums(pictures, along, length)
        pictures = total / old_length if dtype.is_floating_point else ((total + old_length // 2) / old_length).floor()
    return pictures.to(dtype)


@dataclass(frozen=True)
class Resize:
    """Brings one camera's frames to the size that the agent sees. Those that have it already stay as they are."""

    axis: int  # of the height
    camera: tuple[int, int]
    size: tuple[int, int]
    crop: Crop | None

    def __call__(self, frames: Frames) -> Frames:
        if _sides(tuple(frames.shape), self.axis) == self.size:
            return frames
        if isinstance(frames, np.ndarray):
            return self(torch.from_numpy(np.require(frames, requirements=["C", "W"]))).numpy()
        if self.crop is not None:
            top, left, height, width = self.crop
            frames = frames.narrow(self.axis, top, height).narrow(self.axis + 1, left, width)
        return resized(frames, self.size, self.axis)

    def takes(self, shape: tuple[int, ...]) -> bool:
        """Whether recorded frames of this shape can be the camera's: at another resolution only if none is cropped."""
        if len(shape) < -self.axis:
            return False
        height, width = _sides(shape, self.axis)
        if self.crop is not None:
            return (height, width) == self.camera
        return math.isclose(height * self.camera[1], width * self.camera[0], rel_tol=0.01)

    def shape_of(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """What becomes of frames of this shape."""
        changed = list(shape)
        changed[self.axis] = self.size[0]
        changed[self.axis + 1] = self.size[1]
        return tuple(changed)

    def space_of(self, space: spaces.Box) -> spaces.Box:
        return spaces.Box(space.low.min(), space.high.max(), self.shape_of(space.shape), space.dtype.type)


@dataclass(frozen=True)
class Framing:
    """The options `image_size` and `image_crop`, as plain lists."""

    size: list[int] | None = None
    crop: list[int] | dict[str, list[int]] | None = None

    @classmethod
    def checked(cls, size: Sequence[int] | None, crop: Crop | Mapping[str, Crop] | None) -> "Framing":
        if size is not None:
            size = _numbers("image_size", size, "[height, width]", (MIN_SIDE, MIN_SIDE))
        if isinstance(crop, Mapping):
            return cls(size, {str(camera): _crop(one) for camera, one in crop.items()})
        return cls(size, None if crop is None else _crop(crop))

    def resizes(self, leaves: Mapping[str, Any]) -> dict[str, Resize]:
        """What is done to each camera among an observation's leaves, even if that is nothing."""
        if self.size is None and self.crop is None:
            return {}
        cameras = {name: leaf for name, leaf in leaves.items() if isinstance(leaf, spaces.Box) and is_image(leaf)}
        if not cameras:
            raise ConfigError(f"image_size and image_crop need images, but the observation has {dict(leaves)}.")
        crops = self.crop if isinstance(self.crop, dict) else dict.fromkeys(cameras, self.crop)
        for name in crops.keys() - cameras.keys():
            raise ConfigError(f"image_crop: there is no camera {name}. The observation has {', '.join(cameras)}.")
        return {name: self._resize(name or "the image", leaf.shape, crops.get(name)) for name, leaf in cameras.items()}

    def _resize(self, name: str, shape: tuple[int, ...], crop: Crop | None) -> Resize:
        axis = height_axis(shape)
        camera = _sides(shape, axis)
        height, width = self.size or (camera if crop is None else crop[2:])
        if crop is None or list(crop) == [0, 0, *camera]:
            return Resize(axis, camera, (height, width), None)
        if crop[0] + crop[2] > camera[0] or crop[1] + crop[3] > camera[1]:
            raise ConfigError(
                f"image_crop {list(crop)} is [top, left, height, width], and reaches beyond {name}, which is "
                f"{camera[0]} high and {camera[1]} wide."
            )
        if (height, width) == camera:
            raise ConfigError(f"image_size would blow the crop of {name} up to its full size. Choose a smaller one.")
        return Resize(axis, camera, (height, width), crop)

    def __str__(self) -> str:
        parts = []
        if self.crop is not None:
            parts.append(f"cropped to {self.crop}")
        if self.size is not None:
            parts.append(f"resized to {self.size}")
        return " and ".join(parts)


UNCHANGED = Framing()


def _sides(shape: tuple[int, ...], axis: int) -> tuple[int, int]:
    return shape[axis], shape[axis + 1]


def _area_sums(pictures: Tensor, axis: int, length: int) -> Tensor:
    """For each of `length` new pixels, the old ones times their overlap with it. An old pixel is `length` wide."""
    old_length = pictures.shape[axis]
    starts = torch.arange(length, device=pictures.device) * old_length
    most_covered = math.ceil(old_length / length) + bool(old_length % length)
    total = torch.zeros((), device=pictures.device)
    for offset in range(most_covered):
        old = starts // length + offset
        overlap = torch.minimum((old + 1) * length, starts + old_length) - torch.maximum(old * length, starts)
        weight = overlap.clamp(min=0).float().view(-1, *[1] * (-axis - 1))
        total = total + pictures.index_select(axis, old.clamp(max=old_length - 1)).float() * weight
    return total


def _crop(given: Crop) -> list[int]:
    return _numbers("image_crop", given, "[top, left, height, width]", (0, 0, MIN_SIDE, MIN_SIDE))


def _numbers(option: str, given: Sequence[int], form: str, minima: tuple[int, ...]) -> list[int]:
    if np.shape(given) != (len(minima),):
        raise ConfigError(f"{option} must be {form}, in pixels; got {given!r}.")
    return [check_count(option, number, minimum=least) for number, least in zip(given, minima, strict=True)]
