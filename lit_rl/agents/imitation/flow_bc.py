"""Behaviour cloning by flow matching.

Shapes: B rows, F features, S actions in a plan, D action dimensions.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from lit_rl.errors import check_count, check_sizes
from lit_rl.functional import weighted_mean
from lit_rl.networks import MLP, ActionScale
from lit_rl.policies.actor import Sampled, TensorState
from lit_rl.policies.chunks import ActionSequence
from lit_rl.policies.policy import ActionHead
from lit_rl.runs.options.recipes import to_part
from lit_rl.training.cloning import CloningAgent
from lit_rl.types.batches import Transition, demonstration_weights
from lit_rl.types.protocols import NOISE, Loss

PLANS = ActionSequence(8, temporal_ensemble=False)  # an ensemble would average the ways again


class FlowBC(CloningAgent):
    """Cloning by flow matching (Lipman et al., 2023), for demonstrations that do a task in several ways.

        xₜ = (1 − t) · x₀ + t · x₁      from noise x₀ ~ N(0, I) to a demonstrated plan x₁, with t ~ U(0, 1)
        loss   (f(s, xₜ, t) − x₁)²

    The network guesses the clean plan, so the flow's velocity is (f − xₜ) / (1 − t). To act, it follows that from
    noise to a plan. So it takes one of the demonstrated ways, where `BC` would take their mean.
    """

    pure = True
    action_sequence: ActionSequence

    def __init__(
        self,
        action_sequence: ActionSequence = PLANS,
        flow_steps: int = 8,
        hidden_sizes: Sequence[int] = (128, 128, 128),
        layer_norm: bool = True,
        activation: str = "gelu",
        lr: float = 2e-3,
        **kwargs: Any,
    ) -> None:
        """Further options are `augmentation` and `recurrence`, as in `BC`, and those of `Agent`.

        Args:
            action_sequence: How many actions are planned at a time, and how plans are played.
            flow_steps: Euler steps from noise to a plan.
            hidden_sizes: The widths of the hidden layers.
            layer_norm: Normalise each hidden layer.
            activation: `relu`, `silu`, `gelu`, `elu` or `tanh`.
            lr: The learning rate at the start.
        """
        given: object = action_sequence
        if isinstance(given, Mapping) and "class_path" not in given:  # it changes only what it names
            given = {**dataclasses.asdict(PLANS), **given}
        action_sequence = to_part(given, ActionSequence, "action_sequence")
        super().__init__(action_sequence=action_sequence, activation=activation, lr=lr, **kwargs)
        self.flow_steps = check_count("flow_steps", flow_steps)
        self.hidden_sizes = check_sizes(hidden_sizes)
        self.layer_norm = layer_norm

    def make_networks(self, features: int) -> None:
        scale = ActionScale(self.spaces.actions, "FlowBC")
        length = int(self.action_sequence.length)
        plan_size = length * scale.dims
        network = MLP(
            features + plan_size + 1,
            self.hidden_sizes,
            plan_size,
            self.activation,
            self.layer_norm,
            residual=self.residual,
        )
        self.flow = Flow(network, scale, length, self.flow_steps)

    def make_head(self) -> "Flow":
        return self.flow

    def loss(self, batch: Transition) -> Loss:
        plans, counted = self.action_sequence.targets(batch)  # [B, S, D] and [B, S]
        clean = self.flow.scale.to_unit(plans)
        time = torch.rand_like(clean[:, :1, :1])
        noisy = torch.lerp(torch.randn_like(clean), clean, time)
        guess = self.flow.guess(self.features(batch.obs), noisy, time)
        errors = ((guess - clean).square().sum(2) * counted).mean(1)  # [B]
        weight = demonstration_weights(batch.weight, batch.demonstrated)
        return Loss(weighted_mean(errors, weight), errors.detach())


class Flow(ActionHead):
    """Carries noise to a plan. While it explores it draws the noise, and otherwise it starts from the noise's mode."""

    pure = True
    ignores_mode = True
    noise_shape: tuple[int, int]

    def __init__(self, network: MLP, scale: ActionScale, length: int, steps: int) -> None:
        super().__init__()
        self.network = network
        self.scale = scale
        self.steps = steps
        self.noise_shape = (length, scale.dims)

    def guess(self, features: Tensor, noisy: Tensor, time: Tensor) -> Tensor:
        """The clean plans `[B, S, D]` in [−1, 1], from `features [B, F]` and `noisy` ones at a `time [B, 1, 1]`."""
        flat: Tensor = self.network(torch.cat([features, noisy.flatten(1), time.flatten(1)], 1))
        return flat.float().view_as(noisy)

    def forward(self, features: Tensor, mask: Tensor | None, state: TensorState, exploring: bool) -> Sampled:
        plans = state.get(NOISE)
        if plans is None:
            draw = torch.randn if exploring else torch.zeros
            plans = draw(features.shape[0], *self.noise_shape, device=features.device)
        for step in range(self.steps):
            time = torch.full_like(plans[:, :1, :1], step / self.steps)
            plans = plans + (self.guess(features, plans, time) - plans) / (self.steps - step)
        return Sampled(self.scale.from_unit(self.scale.clip_unit(plans)), state)
