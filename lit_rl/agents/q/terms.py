"""Optional terms of a Q agent's loss and target. Each loss is given for every row, level and dimension."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lit_rl import functional as maths
from lit_rl.errors import check_number
from lit_rl.networks.heads import CategoricalHead, ReturnHead, Returns
from lit_rl.networks.units import Amount, RewardScaler
from lit_rl.runs.options.recipes import Part

RELATIVE_MARGIN = 0.1
RELATIVE_WEIGHT = 10.0  # over the pull of a Bellman error of one margin

# The defaults of options that have a unit, in scaled rewards.
SOFTMAX_TEMPERATURE = 0.03
LOWEST_BONUS = -1.0
CONSERVATIVE_WEIGHT = 1.0
# A categorical head can lower a value at little cost, by moving some mass to the far end of its support.
CATEGORICAL_CONSERVATIVE_WEIGHT = 0.1


@dataclass(frozen=True)
class Munchausen(Part):
    """Bootstraps from a softmax policy, and adds its log-probability to the reward (Vieillard et al., 2020).

    Args:
        temperature: Of the softmax over Q-values, in reward units. By default it follows the reward scale.
        scale: The weight of the added log-probability.
        floor: The lowest value of temperature × log-probability. By default it follows the reward scale.
    """

    temperature: float | None = None
    scale: float = 0.9
    floor: float | None = None

    pure = True

    def __post_init__(self) -> None:
        if self.temperature is not None:
            check_number("munchausen.temperature", self.temperature, "(0, inf)")
        check_number("munchausen.scale", self.scale, "[0, 1]")
        check_number("munchausen.floor", self.floor or 0, "(-inf, 0]")

    def scaled_temperature(self, rewards: RewardScaler) -> Amount:
        return rewards.amount(self.temperature, SOFTMAX_TEMPERATURE)

    def bonus(self, log_policy: Tensor, taken: Tensor, rewards: RewardScaler) -> Tensor:
        """What is added to the scaled reward, `[B, D]`, for the bins `taken [B, D]` under `log_policy [B, D, K]`."""
        floor = rewards.amount(self.floor, LOWEST_BONUS)
        return maths.munchausen_bonus(log_policy, taken, self.scaled_temperature(rewards), self.scale, floor)


@dataclass(frozen=True)
class Imitation(Part):
    """Ranks a demonstrated action above the others (Seo et al., 2024). Offline, every row is a demonstration.

    Args:
        margin: By how much its value should lead, in reward units. By default `relative_margin` decides.
        margin_weight: Of the margin loss, beside a Bellman loss of weight 1.
        dominance_weight: Of the loss for first-order stochastic dominance. It needs a CategoricalHead.
        relative_margin: In place of `margin`: a share of the size of the demonstrations' returns, by default 0.1.
            The loss is then scaled to suit the head too, so that one setting serves all tasks.
    """

    margin: float | None = None
    margin_weight: float = 1.0
    dominance_weight: float = 0.0
    relative_margin: float | None = None

    pure = True

    def __post_init__(self) -> None:
        check_number("imitation.margin", self.margin or 0, "[0, inf)")
        check_number("imitation.margin_weight", self.margin_weight, "[0, inf)")
        check_number("imitation.dominance_weight", self.dominance_weight, "[0, inf)")
        if self.relative_margin is not None:
            check_number("imitation.relative_margin", self.relative_margin, "(0, inf)")

    def margin_and_weight(self, head: ReturnHead, return_size: Tensor, unit: Amount) -> tuple[Amount, Amount]:
        """The margin and the weight of its loss. They, `return_size` and `unit` are in the network's units."""
        if self.margin is not None and self.relative_margin is None:
            return self.margin * unit, self.margin_weight * unit ** (head.degree - 1)
        if not isinstance(head, CategoricalHead):
            # Without a support to scale them, a network's outputs jitter too much to keep a tiny margin.
            return_size = return_size.clamp(min=1)
        margin = (self.relative_margin or RELATIVE_MARGIN) * return_size
        return margin, self.margin_weight * RELATIVE_WEIGHT * head.slope(margin, unit)

    def loss(
        self, returns: Returns, taken: Tensor, legal: Tensor | None, head: ReturnHead, return_size: Tensor, unit: Amount
    ) -> Tensor:
        """`[..., D]`, from the `returns [..., D, K, N]` of all bins and the bins that were `taken [..., D]`."""
        margin, margin_weight = self.margin_and_weight(head, return_size, unit)
        loss = margin_weight * maths.margin_loss(returns.mean(), taken, margin, legal)
        if self.dominance_weight and returns.weights is not None:
            loss = loss + self.dominance_weight * maths.dominance_loss(returns.weights, taken, legal)
        return loss


@dataclass(frozen=True)
class Conservative(Part):
    """Lowers the values of actions that the data lacks (Kumar et al., 2020).

    Args:
        weight: Of this term, beside a Bellman loss of weight 1, with both in reward units. By default it is 1, with
            both in scaled rewards, or 0.1 for a categorical head.
    """

    weight: float | None = None

    pure = True

    def __post_init__(self) -> None:
        check_number("conservative.weight", self.weight or 0, "[0, inf)")

    def loss(self, returns: Returns, taken: Tensor, legal: Tensor | None, head: ReturnHead, unit: Amount) -> Tensor:
        """`weight · (logsumexp Q − Q[taken])`, `[..., D]`, from the `returns [..., D, K, N]` of all bins."""
        if self.weight is None:
            weight = CATEGORICAL_CONSERVATIVE_WEIGHT if isinstance(head, CategoricalHead) else CONSERVATIVE_WEIGHT
            return weight * maths.conservative_loss(returns.mean(), taken, legal)
        return self.weight * unit**head.degree * maths.conservative_loss(returns.mean() / unit, taken, legal)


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
