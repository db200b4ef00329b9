"""How an agent does on recorded steps that it has not learned from."""

from collections.abc import Sequence
from typing import Never, Protocol, cast

import numpy as np
import torch
from torch import Tensor

from lit_rl.policies.actor import Actor
from lit_rl.policies.policy import Policy
from lit_rl.spaces import ActionLayout
from lit_rl.training.encoding import EncodedSteps
from lit_rl.training.phases import Phase
from lit_rl.types.batches import Batch, Observation, Trajectory, Transition
from lit_rl.types.protocols import HeldOutErrors


class Validated(Protocol):
    """What validation uses of an agent."""

    @property
    def acting(self) -> Actor: ...

    def act(self, obs: Observation, mask: Tensor | None, exploring: bool, /) -> Tensor: ...

    def _encode_sequences(self, batch: Trajectory, /) -> EncodedSteps: ...


def held_out_errors(agent: Validated, phases: Sequence[Phase[Never]], batch: Batch) -> HeldOutErrors:
    losses = [cast(Phase[Batch], phase).loss(batch).total.detach() for phase in phases]
    if isinstance(batch, Trajectory):
        steps, real = agent._encode_sequences(batch)
        chosen = agent.act(steps.obs, steps.mask, False)
        counted = real.flatten()
    else:
        assert isinstance(batch, Transition)
        steps = batch
        policy = cast(Policy, agent.acting.policy)
        chosen = policy.step(steps.obs, steps.mask, policy.initial_state(len(steps))).actions
        counted = torch.ones_like(steps.terminated)
    errors = action_errors(_first_of_plans(chosen), _first_of_plans(steps.action), agent.acting.spaces.actions)
    return HeldOutErrors(torch.stack(losses).sum(), errors, counted)


def action_errors(chosen: Tensor, recorded: Tensor, layout: ActionLayout) -> Tensor:
    """`[B]`, the mean over the dimensions of the distance in half ranges. A choice counts 1 if it differs."""
    if layout.discrete:
        return (chosen != recorded).float().mean(1)
    half_range = layout.high / 2 - layout.low / 2
    half_range = np.where(np.isfinite(half_range) & (half_range > 0), half_range, 1)
    distance = (chosen - recorded).abs() / recorded.new_tensor(half_range)
    is_choice = torch.tensor(layout.is_choice, device=recorded.device)
    return torch.where(is_choice, (chosen != recorded).float(), distance).mean(1)


def _first_of_plans(actions: Tensor) -> Tensor:
    return actions[:, 0] if actions.ndim == 3 else actions
