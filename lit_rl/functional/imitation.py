"""Losses that favour recorded actions. Each takes those as `actions [...]`, and gives `[...]`."""

from torch import Tensor

from lit_rl.functional.choices import masked_log_softmax, pick


def margin_loss(values: Tensor, actions: Tensor, margin: float | Tensor, mask: Tensor | None = None) -> Tensor:
    """The mean over legal `values [..., K]` of `max(0, margin + Q − Q[action])` (Seo et al., 2024)."""
    return _legal_mean((margin + values - pick(values, actions, keepdim=True)).relu(), mask)


def dominance_loss(probabilities: Tensor, actions: Tensor, mask: Tensor | None = None) -> Tensor:
    """How far the action's distribution is from dominating each legal one of `probabilities [..., K, N]`.

    It is the mean over actions of `Σ max(0, CDF[action] − CDF)`, which is 0 under first-order stochastic dominance.
    """
    cumulative = probabilities.cumsum(-1)
    return _legal_mean((pick(cumulative, actions, keepdim=True) - cumulative).relu().sum(-1), mask)


def conservative_loss(values: Tensor, actions: Tensor, mask: Tensor | None = None) -> Tensor:
    """`logsumexp(Q) − Q[action]` over legal `values [..., K]` (Kumar et al., 2020)."""
    return -pick(masked_log_softmax(values, mask), actions)


def _legal_mean(losses: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return losses.mean(-1)
    return (losses * mask).sum(-1) / mask.sum(-1).clamp(min=1)
