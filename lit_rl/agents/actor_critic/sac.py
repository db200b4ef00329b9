"""Soft actor-critic, for continuous and for discrete actions."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_rl import functional as maths
from lit_rl.errors import ConfigError, check_count, check_number, check_sizes
from lit_rl.networks.actors import ActionScale, CategoricalActor, SquashedGaussianActor, Temperature
from lit_rl.networks.critics import FlatCritic
from lit_rl.networks.ensembles import SINGLE, Ensemble
from lit_rl.networks.heads import ImplicitQuantileHead, MeanHead, QuantileHead, ReturnHead, Returns, ValueScale
from lit_rl.networks.layers import Layers
from lit_rl.networks.readouts import Outputs, Prediction
from lit_rl.networks.team_input import CriticInput, with_actions
from lit_rl.runs.options.recipes import to_part
from lit_rl.spaces.codecs import identity_codec
from lit_rl.training.bellman import SupportWatch, backed_up, note_fit
from lit_rl.training.encoding import features_of
from lit_rl.training.off_policy import OffPolicyAgent
from lit_rl.training.phases import Phase
from lit_rl.types.batches import Observation, Remembered, Transition
from lit_rl.types.protocols import Loss

DISCRETE_ENTROPY_SHARE = 0.5  # of the uniform policy's entropy


class SAC(OffPolicyAgent):
    """Soft actor-critic (Haarnoja et al., 2018). Actor, critics and temperature take one joint step.

    With `actor_every_updates` above 1 they are two phases.
    """

    actor: CategoricalActor | SquashedGaussianActor
    reads_critic_obs = True

    def __init__(
        self,
        head: ReturnHead = MeanHead(),
        ensemble: Ensemble = Ensemble(),
        dropped_quantiles: int | None = None,
        hidden_sizes: Sequence[int] = (128, 128),
        layer_norm: bool = False,
        temperature: float = 0.2,
        learn_temperature: bool = True,
        target_entropy: float | None = None,
        actor_lr_scale: float = 1.0,
        temperature_lr_scale: float = 1.0,
        actor_every_updates: int = 1,
        actor_hidden_sizes: Sequence[int] | None = None,
        entropy_in_target: bool = True,
        **kwargs: Any,
    ) -> None:
        """Further options are those of `OffPolicyAgent`.

        Args:
            head: How the critics represent returns.
            ensemble: How many critics there are, and how their targets are combined.
            dropped_quantiles: TQC (Kuznetsov et al., 2020): pool the critics' quantiles and drop this many for
                each critic from the top, in place of the ensemble's reduction. It needs a QuantileHead.
            hidden_sizes: The widths of the hidden layers of the actor and of each critic.
            layer_norm: Normalise each hidden layer.
            temperature: The reward for one nat of entropy, at the start, in scaled reward units.
            learn_temperature: Steer the temperature so that the policy's entropy meets its target.
            target_entropy: In nats. By default −1 for each Box dimension, or half the entropy of a uniform
                choice among the legal discrete actions.
            actor_lr_scale: The actor's learning rate, as a share of `lr`.
            temperature_lr_scale: The temperature's learning rate, as a share of `lr`.
            actor_every_updates: Updates of the critics for each one of the actor and the temperature.
            actor_hidden_sizes: In place of `hidden_sizes`, for the actor.
            entropy_in_target: The critics count future entropy as a reward. Turn it off for sparse rewards, which
                the entropy would outweigh.
        """
        super().__init__(**kwargs)
        self.head, self.ensemble = to_part(head, ReturnHead, "head"), to_part(ensemble, Ensemble, "ensemble")
        members, actor_sizes = (
            int(self.ensemble.members),
            check_sizes(hidden_sizes if actor_hidden_sizes is None else actor_hidden_sizes),
        )
        self.layers = Layers(check_sizes(hidden_sizes), layer_norm, self.activation, members, residual=self.residual)
        self._actor_layers = dataclasses.replace(self.layers, hidden_sizes=actor_sizes, members=1)
        self.actor_every_updates = check_count("actor_every_updates", actor_every_updates)
        self.entropy_in_target = entropy_in_target
        self.target_entropy = None if target_entropy is None else check_number("target_entropy", target_entropy)
        self._lr_scales = {
            "actor": check_number("actor_lr_scale", actor_lr_scale, "(0, inf)"),
            "temperature": check_number("temperature_lr_scale", temperature_lr_scale, "(0, inf)"),
        }
        self.temperature = Temperature(check_number("temperature", temperature, "(0, inf)"), learned=learn_temperature)
        self._fixed_log_temperature = None if learn_temperature else self.temperature.log.item()
        self._support, self._kept_quantiles = SupportWatch(), None
        if dropped_quantiles is not None:
            if type(self.head) is not QuantileHead:
                raise ConfigError("dropped_quantiles needs head=QuantileHead.")
            if self.ensemble.subset is not None:
                raise ConfigError("dropped_quantiles pools all critics, so it takes no ensemble.subset.")
            check_number("dropped_quantiles", dropped_quantiles, f"[0, {self.head.quantiles})")
            kept = self.head.quantiles - check_count("dropped_quantiles", dropped_quantiles, minimum=0)
            self._kept_quantiles = int(kept * self.layers.members)

    def make_networks(self, features: int) -> None:
        layout, single = self.spaces.actions, self._actor_layers
        if layout.discrete:
            self.codec = identity_codec(layout)
            inputs, dims, bins = self.width_for_critic(features), self.codec.dims, self.codec.bins
            self.actor = CategoricalActor(features, single, dims, bins)
        else:
            inputs, dims, bins = self.width_for_critic(features) + layout.dims, 1, 1
            self.actor = SquashedGaussianActor(features, single, ActionScale(layout, "SAC"))
        scale = ValueScale(self.reward_scale)
        self.critic = FlatCritic(
            inputs,
            self.layers,
            lambda width: self.head.readout(Outputs(self.layers, width, dims, bins, dueling=False), scale),
        )
        self._critic_parameters = list(self.critic.parameters())

    def lr_scales(self) -> dict[str, float]:
        return self._lr_scales

    def phases(self) -> list[Phase[Transition]]:
        if self.actor_every_updates == 1:
            return [Phase(self.loss)]
        return [
            Phase(self.critic_loss, trains=[self.encoder, self.critic]),
            Phase(self.actor_loss, trains=[self.actor, self.temperature], every_updates=self.actor_every_updates),
        ]

    def loss(self, batch: Transition) -> Loss:
        features = self.features(batch.obs)
        predicted, everything = self._predict(features, batch)
        actor = self._actor_loss(features.detach(), everything, batch)  # the critics alone train the encoder
        critic = self._critic_loss(predicted, batch)
        return Loss(critic.total + actor.total, critic.errors, {**critic.stats, **actor.stats})

    def critic_loss(self, batch: Transition) -> Loss:
        return self._critic_loss(self._predict(self.features(batch.obs), batch)[0], batch)

    def actor_loss(self, batch: Transition) -> Loss:
        with torch.no_grad():
            features = self.features(batch.obs)
        return self._actor_loss(features, None, batch)

    def act(self, obs: Observation, mask: Tensor | None, exploring: bool) -> Tensor:
        features = self.features(obs)
        if isinstance(self.actor, CategoricalActor):
            return self.actor.act(features, self.codec.legal(mask), exploring=exploring)
        return self.actor.act(features, exploring=exploring)

    def greedy_values(self, obs: Observation, mask: Tensor | None, critic_obs: Observation | None) -> Tensor:
        seen, actions = self._critic_input(self.features(obs), critic_obs), self.act(obs, mask, False)
        if isinstance(self.actor, CategoricalActor):
            return self._expected(self.critic(seen, None).pick(actions)).mean(-1)
        return self._expected(_score(self.critic, seen, self.actor.scale.to_unit(actions), learning=False)).squeeze(-1)

    def _prepare_fit(self) -> None:
        if self._fixed_log_temperature is not None:  # an option, which loaded weights do not change
            nn.init.constant_(self.temperature.log, self._fixed_log_temperature)

    def take_metrics(self) -> dict[str, float]:
        metrics = super().take_metrics()
        self._support.check(self.head, metrics, self.global_rank)
        return metrics

    def _predict(self, features: Tensor, batch: Transition) -> tuple[Prediction, Prediction | None]:
        """For the actions that were taken, and for all discrete ones if the actor can use that too."""
        seen = self._critic_input(features, batch.critic_obs)
        if isinstance(self.actor, SquashedGaussianActor):
            return _score(self.critic, seen, self.actor.scale.to_unit(batch.action), learning=True), None
        everything = self.critic(seen, None, learning=True)
        # A minimum over random fractions would be biased.
        return everything.pick(batch.action), None if isinstance(self.head, ImplicitQuantileHead) else everything

    def _critic_loss(self, predicted: Prediction, batch: Transition) -> Loss:
        head, weight = self.head, batch.weight
        with torch.no_grad():
            temperature = self.temperature.log.exp() if self.entropy_in_target else self.temperature.log.new_zeros(())
            target = backed_up(self._soft_returns(batch, temperature), batch.reward, batch.discount, self.reward_scale)
        losses = head.loss(predicted, target)
        total = self.ensemble.batch_loss(losses, weight)
        note_fit(head, self.ensemble, predicted, target, weight)
        with torch.no_grad():
            stats = {"critic_loss": total, "q": head.returns(predicted).mean(), **head.stats(predicted, target)}
            errors = None if weight is None else self.ensemble.per_row(head.error(predicted, target, losses))
            return Loss(total, errors, {name: value.detach() for name, value in stats.items()})

    def _actor_loss(self, features: Tensor, everything: Prediction | None, batch: Transition) -> Loss:
        """With that of the temperature."""
        temperature, weight = self.temperature.log.detach().exp(), batch.weight
        seen = self._critic_input(features, batch.critic_obs).detach()
        wanted_entropy: Tensor | float
        if isinstance(self.actor, CategoricalActor):
            legal = self.codec.legal(batch.mask)
            value, entropy = self._discrete_policy_value(features, legal, everything or self.critic(seen, None))
            wanted_entropy = self._discrete_target_entropy(legal)
        else:
            value, entropy = self._continuous_policy_value(features, seen)
            wanted_entropy = -self.actor.scale.free_dims if self.target_entropy is None else self.target_entropy
        actor_loss = -SINGLE.batch_loss(torch.addcmul(value, temperature, entropy), weight)
        temperature_loss = self.temperature.log * SINGLE.batch_loss(entropy.detach() - wanted_entropy, weight)
        stats = {"actor_loss": actor_loss.detach(), "entropy": entropy.detach(), "temperature": temperature}
        return Loss(actor_loss + temperature_loss, stats=stats)

    def _continuous_policy_value(self, features: Tensor, seen: CriticInput) -> tuple[Tensor, Tensor]:
        """What the critics expect of the policy `[B]`, and its entropy `[B]`. Only the actor gets a gradient."""
        actions, log_density = self.actor(features)
        trained = [parameter for parameter in self._critic_parameters if parameter.requires_grad]
        for parameter in trained:
            parameter.requires_grad_(False)
        try:
            prediction = _score(self.critic, seen, actions, learning=False)
        finally:
            for parameter in trained:
                parameter.requires_grad_(True)
        return self._expected(prediction).squeeze(-1), -log_density

    def _discrete_policy_value(
        self, features: Tensor, legal: Tensor | None, prediction: Prediction
    ) -> tuple[Tensor, Tensor]:
        log_policy = self.actor(features, legal)
        with torch.no_grad():
            values = self._expected(prediction).detach()
        policy = log_policy.exp()
        return (policy * values).sum((-2, -1)), -(policy * log_policy).sum((-2, -1))

    def _discrete_target_entropy(self, legal: Tensor | None) -> Tensor | float:
        if self.target_entropy is not None:
            return self.target_entropy
        if legal is None:
            return DISCRETE_ENTROPY_SHARE * float(np.log(self.codec.counts).sum())
        return DISCRETE_ENTROPY_SHARE * legal.sum(-1).clamp(min=1).log().sum(-1)

    def _expected(self, prediction: Prediction) -> Tensor:
        returns = self.head.returns(prediction)
        if self._kept_quantiles is not None or self.ensemble.subset is not None:
            return self.ensemble.average(returns.mean())
        return self.ensemble.reduce(returns).mean()

    def _soft_returns(self, batch: Transition, temperature: Tensor) -> Returns:
        """The returns `[B, D, N]` from `next_obs` on, with the policy's entropy there as a reward."""
        online, features = self._next_features(batch.next_obs)
        seen = self._critic_input(features, batch.next_critic_obs)
        if self.spaces.actions.discrete:
            log_policy = self.actor(online, self.codec.legal(batch.next_mask))
            returns = self._combined(self.target_critic(seen, None))
            return Returns(*maths.soft_mixture(*returns, log_policy, temperature))
        actions, log_density = self.actor(online)
        atoms, weights = self._combined(_score(self.target_critic, seen, actions, learning=False))
        return Returns(atoms - (temperature * log_density).view(-1, 1, 1), weights)

    def _next_features(self, raw: Observation) -> tuple[Tensor, Tensor]:
        """For the actor and for the target critics, from the same augmented images."""
        if type(raw) is Remembered:
            return raw["online"], raw["target"]
        online, target = features_of(raw, self._encoders(), learning=False)
        return online(), target()

    def _combined(self, prediction: Prediction) -> Returns:
        returns = self.head.returns(prediction)
        if self._kept_quantiles is None:
            return self.ensemble.reduce(returns)
        pooled = returns.atoms if self.layers.members == 1 else returns.atoms.movedim(0, -2).flatten(-2)
        return Returns(pooled.sort(-1).values[..., : self._kept_quantiles])


def _score(critic: nn.Module, seen: CriticInput, unit_actions: Tensor, *, learning: bool) -> Prediction:
    """A state-action critic's prediction `[B, 1, N]`: one dimension, whose only bin is picked."""
    prediction = critic(with_actions(seen, unit_actions), None, learning=learning)
    return Prediction(*(field if field is None or field.ndim == 1 else field.squeeze(-2) for field in prediction))
