"""Bellman targets, and the mean of a batch's losses."""

import torch
from torch import Tensor

from lit_rl.functional.choices import pick


def bellman_target(reward: Tensor, discount: Tensor, next_values: Tensor) -> Tensor:
    """`reward [B] + discount [B] · next_values [B, ...]`. The discount is γⁿ, or 0 after termination."""
    shape = (-1, *[1] * (next_values.ndim - 1))
    return torch.addcmul(reward.view(shape), discount.view(shape), next_values)


def weighted_mean(losses: Tensor, weight: Tensor | None) -> Tensor:
    """The mean of `losses [..., B]`, each row counted by the batch's `weight [B]`. None counts all alike."""
    if weight is None:
        return losses.mean()
    return (losses * weight).mean()


def expectile_loss(errors: Tensor, expectile: float) -> Tensor:
    """`|τ − 1[u < 0]| · u²` for `errors` u, each a target minus its prediction (Newey and Powell, 1987)."""
    return torch.where(errors < 0, 1 - expectile, expectile) * errors.square()


def soft_mixture(
    atoms: Tensor, weights: Tensor | None, log_policy: Tensor, temperature: float | Tensor
) -> tuple[Tensor, Tensor]:
    """The distribution of the soft return `Z(a) + α · H(π)`, where the action a is drawn from π.

    Args:
        atoms: Each action's returns, `[..., K, N]`.
        weights: Their probabilities, `[..., K, N]`; None for equal ones.
        log_policy: `[..., K]`, finite.
        temperature: The reward for one nat of entropy.

    Returns:
        Atoms and weights, both `[..., K·N]`.
    """
    policy = log_policy.exp()
    entropy = -(policy * log_policy).sum(-1)
    atoms = atoms + temperature * entropy[..., None, None]
    mass = 1 / atoms.shape[-1] if weights is None else weights
    weights = policy.unsqueeze(-1) * mass
    atoms, weights = torch.broadcast_tensors(atoms, weights)
    return atoms.flatten(-2), weights.flatten(-2)


def munchausen_bonus(
    log_policy: Tensor, actions: Tensor, temperature: float | Tensor, scale: float = 0.9, floor: float | Tensor = -1.0
) -> Tensor:
    """The extra reward `scale · clip(temperature · log π(a), floor, 0)` (Vieillard et al., 2020).

    It is `[...]`, for `actions [...]` and `log_policy [..., K]`.
    """
    return scale * (temperature * pick(log_policy, actions)).clamp(min=floor).clamp(max=0.0)


def rescale(values: Tensor, epsilon: float = 1e-3) -> Tensor:
    """`sign(x)·(√(|x| + 1) − 1) + ε·x`, which brings large returns near small ones (Pohlen et al., 2018)."""
    return values * (1 / ((values.abs() + 1).sqrt() + 1) + epsilon)


def unrescale(values: Tensor, epsilon: float = 1e-3) -> Tensor:
    """The inverse of `rescale`, in a form that subtracts no nearly equal numbers."""
    slope = 1 + 2 * epsilon
    growth = 2 / (slope + (slope**2 + 4 * epsilon * values.abs()).sqrt())
    return values * growth * (values.abs() * growth + 2)
