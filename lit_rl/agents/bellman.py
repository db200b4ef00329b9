"""The Bellman step that every return head shares."""

import warnings
from dataclasses import dataclass
from typing import Any

from lit_rl.core.errors import check_number
from lit_rl.core.recipes import Part
from lit_rl.functional import bellman_target
from lit_rl.networks.heads import CategoricalHead, ReturnHead, Returns

MAX_MASS_OUTSIDE_SUPPORT = 0.25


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

    def __post_init__(self) -> None:
        check_number("munchausen.temperature", self.temperature, "(0, inf)")
        check_number("munchausen.scale", self.scale, "[0, 1]")
        check_number("munchausen.floor", self.floor, "(-inf, 0]")


def backed_up(future: Returns, batch: Any, reward_scale: float) -> Returns:
    """The returns `[B, ..., N]` of a batch's windows, given those that follow them."""
    atoms, weights = future
    if weights is not None and atoms.ndim == 1:  # a support that all rows share
        atoms = atoms.view(*[1] * (weights.ndim - 1), -1)
    reward = batch.reward if reward_scale == 1 else batch.reward * reward_scale
    return Returns(bellman_target(reward, batch.discount, atoms), weights)


class SupportWatch:
    """Warns once if a categorical head's targets do not fit its support."""

    warned = False

    def check(self, head: ReturnHead, metrics: dict[str, float], rank: int) -> None:
        outside = metrics.get("train/outside_support", 0)
        if isinstance(head, CategoricalHead) and outside > MAX_MASS_OUTSIDE_SUPPORT and not (self.warned or rank):
            self.warned = True
            warnings.warn(
                f"{outside:.0%} of the targets' mass falls outside the support [{head.v_min:g}, {head.v_max:g}]. "
                f"Targets ranged from {metrics['train/target_min']:.4g} to {metrics['train/target_max']:.4g} even so. "
                "Widen v_min and v_max, or use a quantile head.",
                stacklevel=1,
            )
