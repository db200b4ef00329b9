"""Continuous actions as one bin for each level of zoom (Seo et al., 2024).

Bounds are finite and broadcast against the actions. A dimension with `low == high` decodes to that value.
"""

import torch
from torch import Tensor


def encode_bins(actions: Tensor, low: Tensor, high: Tensor, levels: int, bins: int, check: bool = True) -> Tensor:
    """The bins `[..., L, D]`, coarsest first, that hold `actions [..., D]`. Outliers get the outermost.

    `check` refuses NaN actions and infinite bounds. It reads the tensors, so turn it off in compiled code.
    """
    if levels < 1 or bins < 2 or bins**levels > 0.5 / torch.finfo(low.dtype).eps:
        raise ValueError(f"encode_bins needs 1+ levels of 2+ bins, no finer than {low.dtype} resolves.")
    if check and (actions.isnan().any() or not (low.isfinite() & high.isfinite() & (low <= high)).all()):
        raise ValueError("encode_bins needs actions without NaN, and finite bounds with low <= high.")
    centre, radius = _centre_and_radius(low, high)
    unit = (actions - centre) / torch.where(radius > 0, radius, 1.0)
    cells = bins**levels
    cell = ((unit.clamp(-1, 1) + 1) * (cells / 2)).long().clamp(0, cells - 1)
    return torch.stack([cell // bins**finer for finer in reversed(range(levels))], -2) % bins


def decode_bins(indices: Tensor, low: Tensor, high: Tensor, bins: int) -> Tensor:
    """The centre `[..., D]` of the finest cell that `indices [..., L, D]` lead to."""
    centre, radius = _centre_and_radius(low, high)
    levels = indices.shape[-2]
    cell, *finer_levels = indices.long().unbind(-2)
    for finer in finer_levels:
        cell = finer.add(cell, alpha=bins)
    return centre + radius * ((2 * cell + 1 - bins**levels).to(radius.dtype) / bins**levels)


def zoom_in(low: Tensor, high: Tensor, indices: Tensor, bins: int) -> tuple[Tensor, Tensor]:
    """The bounds `[..., D]` of the bins `indices [..., D]`, when `[low, high]` is cut into `bins`."""
    centre, radius = _centre_and_radius(low, high)
    start = (2 * indices - bins).to(radius.dtype)
    return centre + radius * (start / bins), centre + radius * ((start + 2) / bins)


def _centre_and_radius(low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    return low / 2 + high / 2, high / 2 - low / 2  # halved first, as high − low can overflow
