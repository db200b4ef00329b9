"""Behaviour cloning."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from lit_rl.errors import check_number, check_sizes
from lit_rl.functional import weighted_mean
from lit_rl.networks.inputs import RandomShift
from lit_rl.networks.layers import Layers
from lit_rl.networks.memory.recurrence import Recurrence
from lit_rl.networks.policies import GaussianPolicy, make_policy
from lit_rl.policies.heads import StochasticHead
from lit_rl.runs.options.recipes import optional_part
from lit_rl.spaces.codecs import GriddedBox
from lit_rl.training.agent import Agent
from lit_rl.training.encoding import EncodedSteps, Encoders, encode_sequences
from lit_rl.types.batches import Batch, Trajectory, Transition, demonstration_weights
from lit_rl.types.needs import Needs
from lit_rl.types.protocols import Loss


class BC(Agent):
    """Behaviour cloning: a policy that copies the data's actions.

        Box actions        (μ(s) − a)², in units of half the range
        discrete actions   −log π(a|s)

    It ignores rewards. Beside a replay, only the demonstrated rows are copied.
    """

    pure = True
    usual_data = "OfflineDataModule"

    def __init__(
        self,
        hidden_sizes: Sequence[int] = (128, 128),
        layer_norm: bool = True,
        codec: GriddedBox | None = None,
        augmentation: RandomShift | None = None,
        sampling_std: float = 0.1,
        normalize_obs: bool = True,
        recurrence: Recurrence | None = None,
        **kwargs: Any,
    ) -> None:
        """Further options are those of `Agent`.

        Args:
            hidden_sizes: The widths of the hidden layers.
            layer_norm: Normalise each hidden layer.
            codec: A GriddedBox, to choose Box actions from a grid. Where demonstrations disagree, it then takes the
                commonest action and not their mean.
            augmentation: RandomShift, for the images of training batches.
            sampling_std: The noise on sampled Box actions, as a share of half the range. Greedy ones have none.
            normalize_obs: Scale Box observations, except images, by running statistics that are saved.
            recurrence: A memory. Data holds none, so each sequence starts from zeros before its burn-in.
        """
        super().__init__(normalize_obs=normalize_obs, **kwargs)
        self.layers = Layers(check_sizes(hidden_sizes), layer_norm, self.activation, residual=self.residual)
        self.augmentation = optional_part(augmentation, RandomShift, "augmentation")
        self.grid = optional_part(codec, GriddedBox, "codec")
        self.sampling_std = check_number("sampling_std", sampling_std, "(0, inf)")
        self.recurrence = optional_part(recurrence, Recurrence, "recurrence")

    def make_networks(self, features: int) -> None:
        self.inputs.check_augmentation(self.augmentation)
        self.actor, width = self.layers.trunk(features)
        self.policy = make_policy(
            width, self.spaces.actions, self.grid, scale=1.0, initial_std=self.sampling_std, squashes=True
        )
        for module in self.policy.modules():
            if isinstance(module, GaussianPolicy):
                module.fix_std()

    def make_head(self) -> StochasticHead:
        return StochasticHead(self.actor, self.policy)

    def data_needs(self) -> Needs:
        needs = Needs() if self.recurrence is None else self.recurrence.needs()
        return dataclasses.replace(
            needs, gamma=self.gamma, fixed_shapes=self.fast, demonstrations=True, learns_values=False
        )

    def observe(self, batch: Batch) -> None:
        self._observe_replayed(batch)

    def loss(self, batch: Transition) -> Loss:
        hidden = self.actor(self.features(batch.obs))
        errors = self.policy.mismatch(hidden, batch.mask, self.policy.to_choice(batch.action))  # [B]
        weight = demonstration_weights(batch.weight, batch.demonstrated)
        return Loss(weighted_mean(errors, weight), errors.detach())

    def _encode_sequences(self, batch: Trajectory) -> EncodedSteps:
        encoders = Encoders(self.inputs, self.encoder, None, self.acting.evaluation_mode)
        return encode_sequences(batch, encoders, self.memory, None)
