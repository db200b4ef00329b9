"""A camera's frames as the pictures that an encoder takes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_rl.backend.modules import Module
from lit_rl.errors import check_count
from lit_rl.runs.options.recipes import Part
from lit_rl.spaces.images import Resize, height_axis, is_image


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


class Image(Module):
    """Images as `[B, C, H, W]`, with stacked frames among the channels. A real upper bound is scaled to 1.

    Attributes:
        views: How many cameras share the array. The channels are those of one view after another.
        is_colour: Whether the channels are those of RGB pictures.
    """

    def __init__(
        self, space: Any, resize: Resize | None = None, frame_stack: int = 1, *, split_views: bool = False
    ) -> None:
        """`space` has the size that the agent sees."""
        super().__init__()
        axis = height_axis(space.shape) if resize is None else resize.axis
        height = space.shape[axis]
        width = space.shape[axis + 1]
        frame = space.shape[1:] if frame_stack > 1 else space.shape
        self.resize = resize
        self.channels_last = axis == -3
        self.shape = (math.prod(space.shape) // (height * width), height, width)
        self.frame_stack = frame_stack
        self.views = math.prod(frame[:-3]) if split_views else 1
        self.is_colour = len(frame) >= 3 and frame[-1 if self.channels_last else -3] % 3 == 0
        high = float(np.max(getattr(space, "high", 1)))
        self.scale = 1 / high if 1 < high < 2**16 else 1.0

    def forward(self, x: Tensor, augmentation: RandomShift | None = None) -> Tensor:
        rows = x.shape[0]
        size = self.shape[1:]
        if self.resize is not None:
            x = self.resize(x)
        if self.channels_last:
            x = x.movedim(-1, -3)
        if self.views > 1:
            x = x.reshape(rows, self.frame_stack, self.views, -1, *size).transpose(1, 2)
        if augmentation is not None:  # each view moves by itself
            x = augmentation(x.reshape(rows * self.views, -1, *size))
        x = x.reshape(rows, -1, *size)
        x = x.contiguous(memory_format=torch.channels_last).float()  # convolutions are faster this way
        return x if self.scale == 1 else x * self.scale


class Cameras(NamedTuple):
    """How the images of an observation are read."""

    resizes: Mapping[str, Resize] = {}
    frame_stack: int = 1
    split_views: bool = False

    def image(self, name: str, space: Any) -> Image | None:
        """What converts a leaf, if it is an image."""
        if name not in self.resizes and not is_image(space):
            return None
        return Image(space, self.resizes.get(name), self.frame_stack, split_views=self.split_views)
