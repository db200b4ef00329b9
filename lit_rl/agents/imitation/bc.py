"""Behaviour cloning."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from lit_rl.errors import ConfigError, check_number, check_sizes
from lit_rl.functional import weighted_mean
from lit_rl.networks.images import RandomShift
from lit_rl.networks.layers import ACTIVATIONS, Layers
from lit_rl.networks.memory.recurrence import Recurrence
from lit_rl.networks.policies import GaussianPolicy, make_policy
from lit_rl.policies.chunks import ActionSequence
from lit_rl.policies.heads import StochasticHead
from lit_rl.runs.options.recipes import optional_part
from lit_rl.spaces.codecs import GriddedBox
from lit_rl.training.cloning import CloningAgent
from lit_rl.types.batches import Transition, demonstration_weights
from lit_rl.types.protocols import Loss


class BC(CloningAgent):
    """Behaviour cloning: a policy that copies the data's actions.

        Box actions        (μ(s) − a)², in units of half the range
        discrete actions   −log π(a|s)

    It ignores rewards. Beside a replay, only the demonstrated rows are copied.
    """

    pure = True
    takes_policies = True

    def __init__(
        self,
        hidden_sizes: Sequence[int] = (128, 128),
        layer_norm: bool = False,
        codec: GriddedBox | None = None,
        augmentation: RandomShift | None = None,
        sampling_std: float = 0.1,
        normalize_obs: bool = True,
        recurrence: Recurrence | None = None,
        action_sequence: ActionSequence | None = None,
        **kwargs: Any,
    ) -> None:
        """Further options are those of `Agent`.

        Args:
            hidden_sizes: The widths of the hidden layers.
            layer_norm: Normalise each hidden layer. From few demonstrations, the policy then generalises worse.
            codec: A GriddedBox, to choose Box actions from a grid. Where demonstrations disagree, it then takes the
                commonest action and not their mean.
            augmentation: RandomShift, for the images of training batches.
            sampling_std: The noise on sampled Box actions, as a share of half the range. Greedy ones have none.
            normalize_obs: Scale Box observations, except images, by running statistics that are saved.
            recurrence: A memory. Data holds none, so each sequence starts from zeros before its burn-in.
            action_sequence: Plan several actions at a time.
        """
        super().__init__(
            augmentation=augmentation,
            recurrence=recurrence,
            action_sequence=action_sequence,
            normalize_obs=normalize_obs,
            **kwargs,
        )
        self.layers = Layers(check_sizes(hidden_sizes), layer_norm, self.activation, residual=self.residual)
        self.grid = optional_part(codec, GriddedBox, "codec")
        self.sampling_std = check_number("sampling_std", sampling_std, "(0, inf)")

    def make_networks(self, features: int) -> None:
        self.actor, width = self.layers.trunk(features)
        if self.action_sequence is not None:
            self._add_positions(int(self.action_sequence.length), width)
        self.policy = make_policy(
            width, self.spaces.actions, self.grid, scale=1.0, initial_std=self.sampling_std, squashes=True
        )
        for module in self.policy.modules():
            if isinstance(module, GaussianPolicy):
                module.fix_std()

    def make_head(self) -> StochasticHead:
        return StochasticHead(self.actor, self.policy, plan_length=self.data_needs().action_sequence)

    def loss(self, batch: Transition) -> Loss:
        hidden = self.actor(self.features(batch.obs))
        if self.action_sequence is None:
            errors = self._mismatch(hidden, batch.mask, batch.action)  # [B]
        else:
            plans, counted = self.action_sequence.targets(batch)  # [B, S, D] and [B, S]
            errors = self._mismatch(hidden, None, plans.flatten(0, 1)).view_as(counted)
            errors = (errors * counted).mean(1)
        weight = demonstration_weights(batch.weight, batch.demonstrated)
        return Loss(weighted_mean(errors, weight), errors.detach())

    def _mismatch(self, hidden: Tensor, mask: Tensor | None, actions: Tensor) -> Tensor:
        return self.policy.mismatch(hidden, mask, self.policy.to_choice(actions))

    def _add_positions(self, length: int, width: int) -> None:
        """End the trunk with a hidden layer for each action of a plan, so that it gives `[B × S, width]`."""
        if self.spaces.masked:
            raise ConfigError("A plan cannot heed the action masks of later steps. Drop action_sequence.")
        self.actor.append(nn.Linear(width, length * width))
        self.actor.append(ACTIVATIONS[self.activation]())
        self.actor.append(nn.Unflatten(1, (length, width)))
        self.actor.append(nn.Flatten(0, 1))
