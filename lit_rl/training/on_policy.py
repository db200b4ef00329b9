"""The base of agents that learn a sampled policy from rollouts, like PPO and IC3Net."""

from typing import Any

import torch
from torch import Tensor

from lit_rl.errors import check_number
from lit_rl.networks.policies import CategoricalPolicy, PolicyHead, make_policy
from lit_rl.networks.units import Amount
from lit_rl.policies.exploration import linear
from lit_rl.policies.heads import assess_choice
from lit_rl.runs.options.recipes import optional_part
from lit_rl.spaces.codecs import GriddedBox
from lit_rl.training.agent import Agent
from lit_rl.types.batches import Batch, Fields, Rollout
from lit_rl.types.needs import Needs


class OnPolicyAgent(Agent):
    """Learns from rollouts. A subclass also defines `prepare_rollout`, and its policy gives a `choice`."""

    usual_data = "RolloutDataModule"
    entropy_weight: Amount

    def __init__(
        self,
        codec: GriddedBox | None = None,
        action_scale: float = 1.0,
        initial_std: float = 1.0,
        value_weight: float = 0.5,
        entropy_weight: float = 0.0,
        normalize_advantages: bool = True,
        end_entropy_weight: float | None = None,
        **kwargs: Any,
    ) -> None:
        """Further options are those of `Agent`.

        Args:
            codec: A GriddedBox, to choose Box actions from a grid and not from a Gaussian.
            action_scale: Multiplies a Gaussian sample before it is clipped to [−1, 1] and mapped to the bounds.
            initial_std: The Gaussian's standard deviation at first, before `action_scale`.
            value_weight: The weight of the value's squared error in the loss.
            entropy_weight: The weight of the entropy bonus in the loss.
            normalize_advantages: Give the advantages of each batch a mean of 0 and a deviation of 1.
            end_entropy_weight: The entropy's weight moves to this in a straight line over the run. By default it stays.
        """
        super().__init__(**kwargs)
        self._grid = optional_part(codec, GriddedBox, "codec")
        self._action_scale = check_number("action_scale", action_scale, "(0, inf)")
        self._initial_std = check_number("initial_std", initial_std, "(0, inf)")
        self.value_weight = check_number("value_weight", value_weight, "[0, inf)")
        self.normalize_advantages = normalize_advantages
        entropy_weight = check_number("entropy_weight", entropy_weight, "[0, inf)")
        self._entropy_ends: tuple[float, float] | None = None
        if end_entropy_weight is None:
            self.entropy_weight = entropy_weight
        else:  # a tensor, so that a compiled graph follows it
            self._entropy_ends = (entropy_weight, check_number("end_entropy_weight", end_entropy_weight, "[0, inf)"))
            self.register_buffer("entropy_weight", torch.tensor(entropy_weight), persistent=False)

    def data_needs(self) -> Needs:
        return Needs(on_policy=True)

    def prepare_rollout(self, rollout: Rollout) -> Rollout:
        """Add what the loss needs, and lay the rollout out so that batches are drawn along its first axis."""
        raise NotImplementedError

    def finish_rollout(self, prepared: Rollout) -> None:
        """Move the statistics of `normalize_obs`, once a rollout's updates are done."""
        self._move_normalizers(prepared, prepared.weight)

    def make_policy(self, width: int) -> PolicyHead:
        """The last layer for `width` hidden features, with `choose`, `to_action` and `assess`."""
        return make_policy(width, self.spaces.actions, self._grid, self._action_scale, self._initial_std)

    def assess_choice(
        self, hidden: Tensor, steps: Fields, policy: PolicyHead, gate: CategoricalPolicy | None
    ) -> tuple[Tensor, Tensor]:
        """The log-probability `[N]` of the steps' raw choice, with that of any gate, and the entropy `[N]`."""
        return assess_choice(hidden, steps.get("mask"), steps["choice"], policy, gate)

    def observe(self, batch: Batch) -> None:
        """Do nothing: statistics that moved before `finish_rollout` would change the policy that was sampled from."""

    def follow_progress(self, progress: float) -> None:
        if self._entropy_ends is not None and isinstance(self.entropy_weight, Tensor):
            self.entropy_weight.fill_(linear(*self._entropy_ends, progress))

    def take_metrics(self) -> dict[str, float]:
        metrics = super().take_metrics()
        if self._entropy_ends is not None:
            metrics["train/entropy_weight"] = linear(*self._entropy_ends, self.clock.progress)
        return metrics

    def scaled_entropy_weight(self) -> Amount:
        """`entropy_weight` in the units of `scaled_advantage`."""
        return self.in_advantage_units(self.entropy_weight)

    def in_advantage_units(self, weight: Amount) -> Amount:
        """The weight of a term that stands beside the policy's loss."""
        return weight if self.normalize_advantages else weight * self.reward_unit

    def scaled_advantage(self, advantage: Tensor, weight: Tensor) -> Tensor:
        """`advantage [B]`, standardised if `normalize_advantages`. `weight [B]` sums to 1."""
        if not self.normalize_advantages:
            return advantage
        centred = advantage - weight.dot(advantage)
        standardised = centred * (weight.dot(centred.square()) + 1e-12).rsqrt()
        # A lone step would come to 0. Padding is no company for it.
        return torch.where(weight.count_nonzero() > 1, standardised, advantage)
