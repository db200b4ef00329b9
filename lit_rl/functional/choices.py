"""Choosing among discrete actions. A mask is True where an action is legal; None means that all are."""

import torch
from torch import Tensor


def mask_values(values: Tensor, mask: Tensor | None) -> Tensor:
    """`values [..., K]` with −inf for illegal actions."""
    return values if mask is None else torch.where(mask, values, -torch.inf)


def masked_argmax(values: Tensor, mask: Tensor | None = None) -> Tensor:
    """The best legal action `[...]` of `values [..., K]`; action 0 where none is legal."""
    return mask_values(values, mask).argmax(-1)


def near_tie_argmax(values: Tensor, mask: Tensor | None = None, tolerance: float = 1e-4) -> Tensor:
    """A random one `[...]` of the legal actions within `tolerance` of the best of `values [..., K]`."""
    values = mask_values(values, mask)
    tied = values >= values.amax(-1, keepdim=True) - tolerance
    return torch.where(tied, torch.rand_like(values), -1.0).argmax(-1)


def masked_log_softmax(logits: Tensor, mask: Tensor | None = None) -> Tensor:
    """Log-probabilities `[..., K]`. Illegal actions get a finite value whose `exp` is 0, so `p·log p` is 0."""
    if mask is not None:
        logits = torch.where(mask, logits, -1e9)
    return logits.log_softmax(-1)


def pick(values: Tensor, actions: Tensor, keepdim: bool = False) -> Tensor:
    """The entries of `actions [B]`: `[B]` from `values [B, K]`, or `[B, N]` from `values [B, K, N]`.

    B may be several axes. `keepdim` leaves an action axis of size 1.
    """
    axis = actions.ndim
    index = actions.view(*actions.shape, *[1] * (values.ndim - axis))
    picked = values.gather(axis, index.expand(*actions.shape, 1, *values.shape[axis + 1 :]))
    return picked if keepdim else picked.squeeze(axis)


def dueling(value: Tensor, advantage: Tensor, mask: Tensor | None = None) -> Tensor:
    """The action values `Q = V + A − mean(A)`, `[..., K, N]` (Wang et al., 2016).

    Args:
        value: V, `[..., 1, N]`.
        advantage: A, `[..., K, N]`.
        mask: The legal actions `[..., K]`, over which the mean is taken.
    """
    if mask is None:
        return advantage + (value - advantage.mean(-2, keepdim=True))
    share = mask / mask.sum(-1, keepdim=True).clamp(min=1)
    return advantage + (value - (advantage * share.unsqueeze(-1)).sum(-2, keepdim=True))
