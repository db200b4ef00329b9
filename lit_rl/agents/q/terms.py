"""Optional terms of a Q agent's loss and target. Each loss is given for every row, level and dimension."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lit_rl import functional as maths
from lit_rl.errors import check_number
from lit_rl.networks.heads import CategoricalHead, ReturnHead, Returns
from lit_rl.runs.options.recipes import Part

RELATIVE_WEIGHT = 10.0  # over the pull of a Bellman error of one margin


@dataclass(frozen=True)
class Munchausen(Part):
    """Bootstraps from a softmax policy, and adds its log-probability to the reward (Vieillard et al., 2020).

    Args:
        temperature: Of the softmax over Q-values, in scaled reward units.
        scale: The weight of the added log-probability.
        floor: The lowest value of temperature × log-probability.
    """

    temperature: float = 0.03
    scale: float = 0.9
    floor: float = -1.0

    pure = True

    def __post_init__(self) -> None:
        check_number("munchausen.temperature", self.temperature, "(0, inf)")
        check_number("munchausen.scale", self.scale, "[0, 1]")
        check_number("munchausen.floor", self.floor, "(-inf, 0]")


@dataclass(frozen=True)
class Imitation(Part):
    """Ranks a demonstrated action above the others (Seo et al., 2024). Offline, every row is a demonstration.

    Args:
        margin: By how much its value should lead, in scaled reward units.
        margin_weight: Of the margin loss, beside a Bellman loss of weight 1.
        dominance_weight: Of the loss for first-order stochastic dominance. It needs a CategoricalHead.
        relative_margin: In place of `margin`: a share of the size of the demonstrations' returns. The loss is then
            scaled to suit the head too, so that one setting, such as 0.1, serves all reward scales.
    """

    margin: float = 0.01
    margin_weight: float = 1.0
    dominance_weight: float = 0.0
    relative_margin: float | None = None

    pure = True

    def __post_init__(self) -> None:
        for name in ("margin", "margin_weight", "dominance_weight"):
            check_number(f"imitation.{name}", getattr(self, name), "[0, inf)")
        if self.relative_margin is not None:
            check_number("imitation.relative_margin", self.relative_margin, "(0, inf)")

    def margin_and_weight(self, head: ReturnHead, return_size: float | None) -> tuple[float, float]:
        """The margin and the weight of its loss, for returns of about this size in the network's units."""
        if self.relative_margin is None or return_size is None:
            return self.margin, self.margin_weight
        if not isinstance(head, CategoricalHead):
            # Without a support to scale them, a network's outputs jitter too much to keep a tiny margin.
            return_size = max(return_size, 1)
        margin = self.relative_margin * return_size
        return margin, self.margin_weight * head.slope(margin) * RELATIVE_WEIGHT

    def loss(
        self, returns: Returns, taken: Tensor, legal: Tensor | None, head: ReturnHead, return_size: float | None
    ) -> Tensor:
        """`[..., D]`, from the `returns [..., D, K, N]` of all bins and the bins that were `taken [..., D]`."""
        margin, margin_weight = self.margin_and_weight(head, return_size)
        loss = margin_weight * maths.margin_loss(returns.mean(), taken, margin, legal)
        if self.dominance_weight and returns.weights is not None:
            loss = loss + self.dominance_weight * maths.dominance_loss(returns.weights, taken, legal)
        return loss


@dataclass(frozen=True)
class Conservative(Part):
    """Lowers the values of actions that the data lacks (Kumar et al., 2020).

    Args:
        weight: Of this term, beside a Bellman loss of weight 1.
    """

    weight: float = 1.0

    pure = True

    def __post_init__(self) -> None:
        check_number("conservative.weight", self.weight, "[0, inf)")

    def loss(self, returns: Returns, taken: Tensor, legal: Tensor | None) -> Tensor:
        """`weight · (logsumexp Q − Q[taken])`, `[..., D]`, from the `returns [..., D, K, N]` of all bins."""
        return self.weight * maths.conservative_loss(returns.mean(), taken, legal)


@dataclass(frozen=True)
class BatchConstraint(Part):
    """Learns the data's policy, and considers only actions that it finds likely (Fujimoto et al., 2019).

    Args:
        threshold: The least probability of an action, as a share of the likeliest legal one's.
        penalty_weight: The weight of the mean squared log-probability, which keeps that policy from certainty.
    """

    threshold: float = 0.3
    penalty_weight: float = 0.01

    pure = True

    def __post_init__(self) -> None:
        check_number("constraint.threshold", self.threshold, "(0, 1]")
        check_number("constraint.penalty_weight", self.penalty_weight, "[0, inf)")

    def loss(self, log_policy: Tensor, taken: Tensor, legal: Tensor | None) -> Tensor:
        """The cross-entropy `[B, D]` of the model `log_policy [B, D, K]` of the data's policy, with its penalty."""
        counted = torch.ones_like(log_policy) if legal is None else legal.expand_as(log_policy)
        squares = (log_policy * counted).square().sum(-1) / counted.sum(-1).clamp(min=1)
        return self.penalty_weight * squares - maths.pick(log_policy, taken)

    def allowed(self, log_policy: Tensor) -> Tensor:
        """The bins `[B, D, K]` that the data makes likely enough."""
        return log_policy >= log_policy.amax(-1, keepdim=True) + math.log(self.threshold)
