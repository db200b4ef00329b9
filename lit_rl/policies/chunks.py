"""From plans of several actions to the action for now."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lit_rl.errors import check_count, check_number
from lit_rl.runs.options.recipes import Part
from lit_rl.types.protocols import PolicyState

PLAN_STATE = ("plan", "plan_weight", "plan_count")  # all zeros when nothing is planned


@dataclass(frozen=True)
class ActionSequence(Part):
    """Makes a coarse-to-fine agent plan several actions at a time.

    Args:
        length: Actions in a plan.
        temporal_ensemble: Plan at every step, and average all that was planned for now. Otherwise each plan
            is followed to its end.
        decay: The i-th plan for a step, counted from the oldest, has the weight exp(−decay·i).
    """

    pure = True

    length: int = 4
    temporal_ensemble: bool = True
    decay: float = 0.01

    def __post_init__(self) -> None:
        check_count("The length of an action sequence", self.length)
        check_number("The decay of the temporal ensemble", self.decay, "[0, inf)")

    def initial_state(self, batch_size: int, dims: int) -> PolicyState:
        """For each coming step: the average plan so far, its total weight, and the number of plans in it."""
        widths = {"plan": dims, "plan_weight": 1, "plan_count": 1}
        return {name: np.zeros((batch_size, self.length, width), np.float32) for name, width in widths.items()}

    def follow(
        self, plan: Tensor, state: dict[str, Tensor], is_choice: Tensor | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The actions `[B, D]` for now and the next state, given a new `plan [B, S, D]`.

        Choices have no average, so the dimensions in `is_choice [D]` follow the newest plan that counts.
        """
        if self.temporal_ensemble:
            weight = torch.exp(-self.decay * state["plan_count"])
        else:
            weight = (state["plan_weight"][:, :1] == 0).float()
        total = state["plan_weight"] + weight
        average = state["plan"] + (plan - state["plan"]) * (weight / total.clamp(min=1))
        if is_choice is not None:
            average = torch.where(is_choice, torch.where(weight > 0, plan, state["plan"]), average)
        merged = {"plan": average, "plan_weight": total, "plan_count": state["plan_count"] + 1}
        return average[:, 0], {name: _one_step_on(steps) for name, steps in merged.items()}


def _one_step_on(steps: Tensor) -> Tensor:
    """`[B, S, ...]` without its first step, and with nothing planned for its new last one."""
    return torch.cat([steps[:, 1:], torch.zeros_like(steps[:, :1])], 1)
