"""Returns and losses of on-policy learning. Time is the second axis: `[B, T, ...]`."""

import torch
from torch import Tensor


def discounted_returns(rewards: Tensor, discounts: Tensor) -> Tensor:
    """The returns `G[t] = rewards[t] + discounts[t] · G[t + 1]`, with nothing after the last step."""
    following = torch.zeros_like(rewards[:, 0])
    returns = []
    for reward, discount in zip(reversed(rewards.unbind(1)), reversed(discounts.unbind(1)), strict=True):
        following = torch.addcmul(reward, discount, following)
        returns.append(following)
    return torch.stack(returns[::-1], 1)


def generalized_advantages(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    ended: Tensor,
    gamma: float | Tensor,
    gae_lambda: float | Tensor,
) -> Tensor:
    """The advantages `A[t] = δ[t] + γλ · A[t + 1]`, where `δ = r + γ · V(s′) − V(s)` (Schulman et al., 2016).

    All tensors are `[B, T, ...]`, and `gamma` and `gae_lambda` may also be numbers. The sum stops at a step that
    `ended` its episode. That step still bootstraps from `next_values`, unless it `terminated`.
    """
    errors = rewards + gamma * next_values * ~terminated - values
    return discounted_returns(errors, gamma * gae_lambda * ~(ended | terminated))


def lambda_returns(
    rewards: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    ended: Tensor,
    gamma: float | Tensor,
    q_lambda: float,
    real: Tensor | None = None,
) -> Tensor:
    """The returns `G[t] = r[t] + γ · (λ · G[t + 1] + (1 − λ) · next_values[t])` (Peng and Williams, 1996).

    The last step, and one that `ended` its episode, bootstrap from `next_values` alone, unless they `terminated`.
    A step that is not `real` gets 0, and is no part of any other return. `next_values [B, T, ...]` may have more
    axes than the other tensors, and the result has its shape.
    """
    if real is None:
        real = torch.ones_like(ended)
    next_is_real = torch.cat([real[:, 1:], torch.zeros_like(real[:, :1])], 1)
    continues = ~(ended | terminated) & real & next_is_real
    shape = (*rewards.shape, *[1] * (next_values.ndim - rewards.ndim))
    if isinstance(gamma, Tensor):
        gamma = gamma.view(shape)
    trace = q_lambda * continues.view(shape)
    next_values = next_values.masked_fill(terminated.view(shape), 0)
    one_step = rewards.view(shape) + gamma * (1 - trace) * next_values
    return discounted_returns(torch.where(real.view(shape), one_step, 0), gamma * trace)


def game_returns(values: Tensor, results: Tensor, terminated: Tensor, sign: Tensor, trace: float | Tensor) -> Tensor:
    """The returns `G[t] = (1 − λ) · values[t] + λ · sign[t] · G[t + 1]` of a game's positions, each for its mover.

    All tensors are `[B, T]`, and `trace`, which is λ, may be one number. Where a move `terminated` the game, its entry
    of `results` takes the place of `sign · G[t + 1]`. Otherwise the last position has its own value alone.
    """
    traces = trace * torch.ones_like(values)
    traces[:, -1] *= terminated[:, -1]
    return discounted_returns(values.lerp(results * terminated, traces), traces * sign * ~terminated)


def clipped_policy_loss(log_ratio: Tensor, advantage: Tensor, clip_range: float) -> Tensor:
    """PPO's loss `−min(ρ · A, clip(ρ, 1 − ε, 1 + ε) · A)` for each entry (Schulman et al., 2017).

    Args:
        log_ratio: log ρ, the action's log-probability now minus that when it was taken, `[...]`.
        advantage: A, `[...]`.
        clip_range: ε.
    """
    ratio = log_ratio.exp()
    unclipped = ratio * advantage
    clipped = ratio.detach().clamp(1 - clip_range, 1 + clip_range) * advantage
    # The minimum, with a cheaper backward pass: where the clipped term is the smaller, it is flat in the ratio.
    return -torch.where(clipped < unclipped, clipped, unclipped)


def hearing_weights(talking: Tensor, alive: Tensor, average: bool = True) -> Tensor:
    """The weights `[..., P, P]` of player j's message in what player i receives (Singh et al., 2019).

    Args:
        talking: `[..., P]`. A silent player neither sends nor receives, and nobody receives its own message.
        alive: `[..., P]`. An absent player is silent.
        average: Divide a message by the number of other players who are alive.
    """
    sends = (talking * alive).float()
    receives = sends
    if average:
        receives = sends / (alive.sum(-1, keepdim=True) - 1).clamp(min=1)
    others = 1 - torch.eye(alive.shape[-1], device=alive.device)
    return receives.unsqueeze(-1) * sends.unsqueeze(-2) * others
