"""Return distributions: atoms with weights. Weights of None are equal."""

import torch
from torch import Tensor


def quantile_fractions(count: int) -> Tensor:
    """The midpoints `(i + ½) / count`, shape `[count]`."""
    return (torch.arange(count) + 0.5) / count


def quantile_loss(
    quantiles: Tensor, fractions: Tensor, targets: Tensor, weights: Tensor | None = None, kappa: float = 1.0
) -> Tensor:
    """The quantile Huber loss `Σᵢ Eⱼ[|τᵢ − 1[u < 0]| · huber(u) / κ]`, `[...]` (Dabney et al., 2018).

    Here `u` is target j minus prediction i.

    Args:
        quantiles: Predictions `[..., N]`, the only argument that gets a gradient.
        fractions: The τ of each, broadcastable to `[..., N]`.
        targets: `[..., M]`.
        weights: The targets' probabilities `[..., M]`.
        kappa: Where the loss turns from quadratic to linear. Only 0 gives unbiased quantiles.
    """
    # The slope is known in closed form, which spares autograd a pass over every [N, M] pair.
    with torch.no_grad():
        errors = targets.unsqueeze(-2) - quantiles.unsqueeze(-1)
        clipped = errors.clamp(-kappa, kappa) if kappa else errors.sign()
        pulls = torch.addcmul(clipped, clipped.abs(), 2 * fractions.unsqueeze(-1) - 1)
        scale = 0.5 / (kappa or 1)
        if weights is None:
            scale /= targets.shape[-1]
        else:
            pulls *= weights.unsqueeze(-2)
        if kappa:
            errors.sub_(clipped, alpha=0.5)
        value = errors.mul_(pulls).sum((-2, -1))
        slope = pulls.sum(-1)
    return scale * (value + ((quantiles.detach() - quantiles) * slope).sum(-1))


def fraction_loss(edges: Tensor, edge_quantiles: Tensor, quantiles: Tensor) -> Tensor:
    """A loss `[...]` whose gradient in `edges` is that of the 1-Wasserstein error (Yang et al., 2019).

    Args:
        edges: The inner fractions τ₁ … τ_{N−1}, `[..., N−1]`.
        edge_quantiles: The quantiles there, `[..., N−1]`.
        quantiles: The quantiles at the N midpoints, `[..., N]`.
    """
    slope = 2 * edge_quantiles - quantiles[..., :-1] - quantiles[..., 1:]
    return (slope.detach() * edges).sum(-1)


def project(atoms: Tensor, weights: Tensor | None, support: Tensor) -> Tensor:
    """Share the mass of `atoms [..., M]` between their neighbours on an even `support [N]`: `[..., N]`."""
    last = support.shape[0] - 1
    position = ((atoms - support[0]) * (last / (support[-1] - support[0]))).clamp(0, last)
    # NaN must reach the loss, where it is reported, and not the index.
    lower = position.nan_to_num().floor().clamp(max=last - 1)
    mass = 1 / atoms.shape[-1] if weights is None else weights
    upper_mass = (position - lower) * mass
    index = lower.long().expand_as(upper_mass)
    projected = upper_mass.new_zeros(*upper_mass.shape[:-1], last + 1)
    return projected.scatter_add_(-1, index, mass - upper_mass).scatter_add_(-1, index + 1, upper_mass)


def categorical_loss(logits: Tensor, target: Tensor) -> Tensor:
    """KL(target ‖ softmax(logits)), `[...]` from `[..., N]`. It has the gradient of the cross-entropy."""
    return (target * (target.clamp(min=1e-30).log() - logits.log_softmax(-1))).sum(-1)


def cvar(atoms: Tensor, weights: Tensor | None, level: float) -> Tensor:
    """The mean `[...]` of the worst `level` share of `atoms [..., N]`. Level 1 gives the mean."""
    if weights is None:
        weights = atoms.new_full(atoms.shape[-1:], 1 / atoms.shape[-1])
    atoms, weights = torch.broadcast_tensors(atoms, weights)
    atoms, order = atoms.sort(-1)
    weights = weights.gather(-1, order)
    room = (level - (weights.cumsum(-1) - weights)).clamp(min=0)
    return (atoms * torch.minimum(weights, room)).sum(-1) / level
