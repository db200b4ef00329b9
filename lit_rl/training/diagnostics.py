"""What is measured on one update for each logged row, to tell why an agent is not learning."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor, nn

from lit_rl.metrics.probe import probing
from lit_rl.networks.critics import ZoomCritic
from lit_rl.networks.layers import ACTIVATIONS, NoisyLinear, StackedLinear

DORMANT_BELOW = 0.025  # of its layer's mean activity (Sokar et al., 2023)
_ACTIVATIONS = (*ACTIVATIONS.values(), nn.ReLU, nn.LeakyReLU)
_UNIT_AXES = {nn.Linear: (-1,), nn.Conv2d: (1,), StackedLinear: (0, -1)}


class Diagnostics:
    """Finds the share of dormant units, and gathers what losses note with `probe`."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self._unit_axes: dict[nn.Module, tuple[int, ...]] = {}  # for each activation that follows a layer
        modules = list(modules)
        split_off = {module.trunk: module.from_features for module in modules if isinstance(module, ZoomCritic)}
        for sequence in (module for module in modules if isinstance(module, nn.Sequential)):
            axes = _unit_axes(split_off[sequence]) if sequence in split_off else ()
            for layer in sequence:
                if isinstance(layer, _ACTIVATIONS) and axes:
                    self._unit_axes[layer] = axes
                axes = _unit_axes(layer) or axes

    @contextlib.contextmanager
    def watching(self, found: dict[str, Tensor]) -> Iterator[None]:
        """Adds to `found` what a loss that runs within it shows. What is there already stays."""
        dormant: dict[nn.Module, Tensor] = {}
        with contextlib.ExitStack() as hooks, probing() as noted:
            for layer in self._unit_axes:
                hooks.enter_context(layer.register_forward_hook(functools.partial(self._count, dormant)))
            yield
        if dormant:
            noted["dormant_share"] = torch.cat(list(dormant.values())).float().mean()
        found.update({**noted, **found})

    def _count(self, dormant: dict[nn.Module, Tensor], layer: nn.Module, _: object, output: Tensor) -> None:
        if output.requires_grad and layer not in dormant:  # which leaves out the target networks
            units = [axis % output.ndim for axis in self._unit_axes[layer]]
            activity = output.detach().abs().float().mean([axis for axis in range(output.ndim) if axis not in units])
            dormant[layer] = (activity <= DORMANT_BELOW * activity.mean(-1, keepdim=True)).flatten()


def gradient_norm(gradients: Sequence[Tensor]) -> Tensor:
    return torch.stack([gradient.float().square().sum() for gradient in gradients]).sum().sqrt()


def _unit_axes(layer: nn.Module) -> tuple[int, ...]:
    """The axes of a layer's output that tell its units apart; none for what has no units of its own."""
    if isinstance(layer, NoisyLinear):
        layer = layer.mean
    for cls, axes in _UNIT_AXES.items():
        if isinstance(layer, cls):
            return axes
    return ()
