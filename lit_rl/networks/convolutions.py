"""Convolutional encoders. Each takes `[B, C, H, W]`."""

from collections.abc import Callable

from torch import Tensor, nn

from lit_rl.backend.modules import Module
from lit_rl.networks.layers import Residual


def nature(channels: int) -> nn.Sequential:
    """DQN's network (Mnih et al., 2015), for images of at least 36 pixels."""
    layers = nn.Sequential()
    for width, kernel, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
        layers.extend([nn.Conv2d(channels, width, kernel, stride), nn.ReLU()])
        channels = width
    return layers


def grid(channels: int) -> nn.Sequential:
    """One small convolution, for boards and MinAtar (Young and Tian, 2019)."""
    return nn.Sequential(nn.Conv2d(channels, 16, 3), nn.ReLU())


def drq(channels: int) -> nn.Sequential:
    """DrQ's network with group normalisation, as CQN uses it (Seo et al., 2024)."""
    layers = nn.Sequential()
    for stride in (2, 1, 1, 1):
        layers.extend([nn.Conv2d(channels, 32, 3, stride), nn.GroupNorm(1, 32), nn.SiLU()])
        channels = 32
    return layers


def cqnas(channels: int) -> nn.Sequential:
    """CQN-AS's network, which halves the picture four times (Seo and Abbeel, 2024)."""
    layers = nn.Sequential()
    for width in (32, 64, 128, 256):
        layers.extend([nn.Conv2d(channels, width, 4, 2, padding=1), ChannelNorm(width), nn.SiLU()])
        channels = width
    return layers


def impala(channels: int) -> nn.Sequential:
    """IMPALA's residual network (Espeholt et al., 2018)."""
    layers = nn.Sequential()
    for width in (16, 32, 32):
        layers.extend([nn.Conv2d(channels, width, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)])
        for _ in range(2):
            first = nn.Conv2d(width, width, 3, padding=1)
            second = nn.Conv2d(width, width, 3, padding=1)
            layers.append(Residual(nn.ReLU(), first, nn.ReLU(), second))
        channels = width
    return layers.append(nn.ReLU())


class ChannelNorm(Module):
    """Layer normalisation over the channels of each pixel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)

    def forward(self, x: Tensor) -> Tensor:
        normalized: Tensor = self.norm(x.permute(0, 2, 3, 1))
        return normalized.permute(0, 3, 1, 2)


def normalize_before_relus(layers: nn.Sequential, channels: int) -> None:
    """Put a `ChannelNorm` before each ReLU of `layers`, whose input has `channels` (Gallici et al., 2025)."""
    for index, layer in enumerate(list(layers)):
        if isinstance(layer, nn.Conv2d):
            channels = layer.out_channels
        elif isinstance(layer, Residual):
            normalize_before_relus(layer, channels)
        elif isinstance(layer, nn.ReLU):
            layers[index] = nn.Sequential(ChannelNorm(channels), layer)


CONVOLUTIONS: dict[str, Callable[[int], nn.Sequential]] = {
    "nature": nature,
    "impala": impala,
    "grid": grid,
    "drq": drq,
    "cqnas": cqnas,
}
