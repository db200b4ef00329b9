"""Returns and losses of on-policy learning. Time is the second axis: `[B, T, ...]`."""

import torch
from torch import Tensor


def discounted_returns(rewards: Tensor, discounts: Tensor) -> Tensor:
    """`G[t] = rewards[t] + discounts[t] · G[t + 1]`, with nothing after the last step."""
    following, returns = torch.zeros_like(rewards[:, 0]), []
    for reward, discount in zip(reversed(rewards.unbind(1)), reversed(discounts.unbind(1)), strict=True):
        returns.append(following := torch.addcmul(reward, discount, following))
    return torch.stack(returns[::-1], 1)


def generalized_advantages(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    ended: Tensor,
    gamma: float,
    gae_lambda: float | Tensor,
) -> Tensor:
    """GAE (Schulman et al., 2016). A step that `ended` its episode still bootstraps, unless it `terminated`.

    `gae_lambda` is one number, or one for each step.
    """
    errors = rewards + gamma * next_values * ~terminated - values
    return discounted_returns(errors, gamma * gae_lambda * ~(ended | terminated))


def lambda_returns(
    rewards: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    ended: Tensor,
    gamma: float,
    q_lambda: float,
    real: Tensor | None = None,
) -> Tensor:
    """`G[t] = r[t] + γ · (λ · G[t + 1] + (1 − λ) · next_values[t])` (Peng and Williams, 1996).

    The last step, and one that `ended` its episode, bootstrap from `next_values` alone, unless they `terminated`.
    A step that is not `real` gets 0, and is no part of any other return. `next_values [B, T, ...]` may have more
    axes than the other tensors, and the result has its shape.
    """
    real = torch.ones_like(ended) if real is None else real
    continues = ~(ended | terminated) & real & torch.cat([real[:, 1:], torch.zeros_like(real[:, :1])], 1)
    shape = (*rewards.shape, *[1] * (next_values.ndim - rewards.ndim))
    traced = q_lambda * continues.view(shape)
    own = rewards.view(shape) + gamma * (1 - traced) * next_values.masked_fill(terminated.view(shape), 0)
    return discounted_returns(torch.where(real.view(shape), own, 0), gamma * traced)


def clipped_policy_loss(log_ratio: Tensor, advantage: Tensor, clip_range: float) -> Tensor:
    """PPO's loss for each entry (Schulman et al., 2017)."""
    ratio = log_ratio.exp()
    free, clipped = ratio * advantage, ratio.detach().clamp(1 - clip_range, 1 + clip_range) * advantage
    # The minimum, with a cheaper backward pass: where the clipped term is the smaller, it is flat in the ratio.
    return -torch.where(clipped < free, clipped, free)


def hearing_weights(talking: Tensor, alive: Tensor, average: bool = True) -> Tensor:
    """`[..., P, P]`: how much of player j's message player i hears, from flags `[..., P]` (Singh et al., 2019).

    Nobody hears itself, and a silent or absent player neither speaks nor hears. With `average`, a message is
    divided by the number of other players who are alive.
    """
    open_line = (talking * alive).float()
    others = 1 - torch.eye(alive.shape[-1], device=alive.device)
    listening = open_line / (alive.sum(-1, keepdim=True) - 1).clamp(min=1) if average else open_line
    return listening.unsqueeze(-1) * open_line.unsqueeze(-2) * others
