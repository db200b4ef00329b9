"""From plans of several actions to the action for now."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lit_rl.errors import ConfigError, check_choice, check_count, check_number
from lit_rl.runs.options.recipes import Part
from lit_rl.types.batches import Transition
from lit_rl.types.protocols import PolicyState

PLAN_STATE = ("plan", "plan_weight", "plan_count")  # all zeros when nothing is planned


@dataclass(frozen=True)
class ActionSequence(Part):
    """Makes an agent plan several actions at a time, which is also called action chunking.

    Args:
        length: Actions in a plan.
        temporal_ensemble: Plan at every step, and average all that was planned for now. Otherwise each plan
            is followed to its end, and nothing is computed meanwhile.
        decay: The i-th plan for a step, counted from the oldest, has the weight exp(−decay·i).
        played: Use only the first so many actions of each plan. By default all.
        padding: What is learned of a plan's actions past the end of an episode: `zeros`, or the last action again
            (`repeat`). By default nothing is (`masked`).
    """

    pure = True

    length: int = 4
    temporal_ensemble: bool = True
    decay: float = 0.01
    played: int | None = None
    padding: str | None = None

    def __post_init__(self) -> None:
        check_count("The length of an action sequence", self.length)
        check_number("The decay of the temporal ensemble", self.decay, "[0, inf)")
        check_choice("The padding of an action sequence", self.padding or "masked", ("masked", "zeros", "repeat"))
        if self.played is not None and check_count("The played actions of a sequence", self.played) > self.length:
            raise ConfigError(f"A plan of {self.length} actions cannot have {self.played} played. Raise its length.")

    def targets(self, batch: Transition) -> tuple[Tensor, Tensor]:
        """A batch's plans `[B, S, D]`, and the weight `[B, S]` of each action in a loss. A plan's weights average 1."""
        assert batch.action_valid is not None
        valid = batch.action_valid.float()
        if self.padding in (None, "masked"):
            return batch.action, valid * (self.length / valid.sum(1, keepdim=True).clamp(min=1))
        if self.padding == "zeros":
            return batch.action * batch.action_valid.unsqueeze(-1), torch.ones_like(valid)
        return batch.action, torch.ones_like(valid)

    def initial_state(self, batch_size: int, dims: int) -> PolicyState:
        """For each coming step: the average plan so far, its total weight, and the number of plans in it."""
        steps = int(self.played or self.length)
        widths = {"plan": dims, "plan_weight": 1, "plan_count": 1}
        return {name: np.zeros((batch_size, steps, width), np.float32) for name, width in widths.items()}

    def follow(
        self, plan: Tensor, state: dict[str, Tensor], is_choice: Tensor | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The actions `[B, D]` for now and the next state, given a new `plan [B, S, D]`.

        Choices have no average, so a discrete plan and the dimensions in `is_choice [D]` follow the newest that counts.
        """
        if plan.ndim != 3 or plan.shape[1] != self.length:
            raise ConfigError(
                f"With an action_sequence the policy must give plans of shape [batch, {self.length}, dimensions]; got "
                f"{list(plan.shape)}."
            )
        new = plan[:, : state["plan"].shape[1]].float()
        if self.temporal_ensemble:
            weight = torch.exp(-self.decay * state["plan_count"])
        else:
            weight = (state["plan_weight"][:, :1] == 0).float()
        total = state["plan_weight"] + weight
        newest = torch.where(weight > 0, new, state["plan"])
        if plan.is_floating_point():
            merged = state["plan"] + (new - state["plan"]) * (weight / total.clamp(min=1))
            if is_choice is not None:
                merged = torch.where(is_choice, newest, merged)
            actions = merged[:, 0]
        else:
            merged = newest
            actions = merged[:, 0].long()
        after = {"plan": merged, "plan_weight": total, "plan_count": state["plan_count"] + 1}
        return actions, {name: _one_step_on(steps) for name, steps in after.items()}


def needs_plan(state: PolicyState) -> np.ndarray:
    """`[B]`, whether nothing is planned for now."""
    has_none: np.ndarray = state["plan_weight"][:, 0, 0] == 0
    return has_none


def play_on(state: PolicyState) -> tuple[np.ndarray, PolicyState]:
    """What `follow` gives for rows that are in the middle of a plan, without a temporal ensemble."""
    after = {**state, "plan_count": state["plan_count"] + 1}
    for name in PLAN_STATE:
        steps = after[name]
        after[name] = np.concatenate([steps[:, 1:], np.zeros_like(steps[:, :1])], 1)
    return state["plan"][:, 0], after


def _one_step_on(steps: Tensor) -> Tensor:
    """`[B, S, ...]` without its first step, and with nothing planned for its new last one."""
    return torch.cat([steps[:, 1:], torch.zeros_like(steps[:, :1])], 1)
