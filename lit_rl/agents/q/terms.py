"""Terms that pull a Q agent towards the actions in its data."""

import dataclasses
import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from lit_rl import functional as maths
from lit_rl.errors import check_number
from lit_rl.networks.actors import CategoricalActor
from lit_rl.networks.ensembles import SINGLE, Ensemble
from lit_rl.networks.heads import CategoricalHead, ReturnHead, Returns
from lit_rl.runs.options.recipes import Part
from lit_rl.types.batches import demonstration_weights

RELATIVE_WEIGHT = 10.0  # over the pull of a Bellman error of one margin


class Scored(NamedTuple):
    """R steps as the online networks see them."""

    features: Tensor  # [R, F]
    returns: Returns  # [R, ..., D, K, N] of all bins, after the member axis of an ensemble
    bins: Tensor  # [R, ..., D], those that were taken
    legal: Tensor | None
    weight: Tensor | None  # [R]
    demonstrated: Tensor | None  # [R]
    ensemble: Ensemble


class Term(Protocol):
    def __call__(self, steps: Scored) -> dict[str, Tensor]:
        """A scalar to add to the loss, under the name by which it is logged."""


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

    def __post_init__(self) -> None:
        for name in ("margin", "margin_weight", "dominance_weight"):
            check_number(f"imitation.{name}", getattr(self, name), "[0, inf)")
        if self.relative_margin is not None:
            check_number("imitation.relative_margin", self.relative_margin, "(0, inf)")

    def for_returns_of(self, size: float, head: ReturnHead) -> "Imitation":
        """With a relative margin worked out, for returns of about this size in the network's units."""
        if self.relative_margin is None:
            return self
        # Without a support to scale them, a network's outputs jitter too much to keep a tiny margin.
        margin = self.relative_margin * (size if isinstance(head, CategoricalHead) else max(size, 1))
        weight = self.margin_weight * head.slope(margin) * RELATIVE_WEIGHT
        return dataclasses.replace(self, margin=margin, margin_weight=weight, relative_margin=None)

    def __call__(self, steps: Scored) -> dict[str, Tensor]:
        returns, bins, legal = steps.returns, steps.ensemble.spread(steps.bins), steps.legal
        loss = self.margin_weight * maths.margin_loss(returns.mean(), bins, self.margin, legal)
        if self.dominance_weight and returns.weights is not None:
            loss = loss + self.dominance_weight * maths.dominance_loss(returns.weights, bins, legal)
        weight = demonstration_weights(steps.weight, steps.demonstrated)
        return {"imitation_loss": steps.ensemble.batch_loss(loss, weight)}


@dataclass(frozen=True)
class Conservative(Part):
    """Lowers the values of actions that the data lacks (Kumar et al., 2020).

    Args:
        weight: Of this term, beside a Bellman loss of weight 1.
    """

    weight: float = 1.0

    def __post_init__(self) -> None:
        check_number("conservative.weight", self.weight, "[0, inf)")

    def __call__(self, steps: Scored) -> dict[str, Tensor]:
        losses = maths.conservative_loss(steps.returns.mean(), steps.ensemble.spread(steps.bins), steps.legal)
        return {"conservative_loss": steps.ensemble.batch_loss(self.weight * losses, steps.weight)}


@dataclass(frozen=True)
class BatchConstraint(Part):
    """Learns the data's policy, and considers only actions that it finds likely (Fujimoto et al., 2019).

    Args:
        threshold: The least probability of an action, as a share of the likeliest legal one's.
        penalty_weight: The weight of the mean squared log-probability, which keeps that policy from certainty.
    """

    threshold: float = 0.3
    penalty_weight: float = 0.01

    def __post_init__(self) -> None:
        check_number("constraint.threshold", self.threshold, "(0, 1]")
        check_number("constraint.penalty_weight", self.penalty_weight, "[0, inf)")


@dataclass(frozen=True)
class BehaviourModel:
    """A `BatchConstraint` with the network that learns the data's policy."""

    options: BatchConstraint
    network: CategoricalActor

    def __call__(self, steps: Scored) -> dict[str, Tensor]:
        log_policy, legal = self.network(steps.features, steps.legal), steps.legal
        counted = torch.ones_like(log_policy) if legal is None else legal.expand_as(log_policy)
        squares = (log_policy * counted).square().sum(-1) / counted.sum(-1).clamp(min=1)
        losses = self.options.penalty_weight * squares - maths.pick(log_policy, steps.bins)
        return {"behaviour_loss": SINGLE.batch_loss(losses, steps.weight)}

    def allowed(self, features: Tensor, legal: Tensor | None) -> Tensor:
        """The bins `[B, D, K]` that the data makes likely enough."""
        log_policy: Tensor = self.network(features, legal)
        return log_policy >= log_policy.amax(-1, keepdim=True) + math.log(self.options.threshold)
