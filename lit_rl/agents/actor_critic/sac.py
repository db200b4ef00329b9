"""Soft actor-critic, for continuous and for discrete actions.

Shapes: B rows, M critics, D action dimensions, K choices in a discrete dimension, N atoms of a return distribution.
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_rl import functional as maths
from lit_rl.errors import ConfigError, check_count, check_number, check_sizes
from lit_rl.networks.actors import ActionScale, CategoricalActor, SquashedGaussianActor, Temperature
from lit_rl.networks.critics import FlatCritic
from lit_rl.networks.ensembles import Ensemble
from lit_rl.networks.heads import CategoricalHead, ImplicitQuantileHead, MeanHead, QuantileHead, ReturnHead, Returns
from lit_rl.networks.layers import Layers
from lit_rl.networks.readouts import Prediction
from lit_rl.networks.team_input import CriticInput, with_actions
from lit_rl.networks.units import ValueScale
from lit_rl.policies.actor import Sampled, TensorState
from lit_rl.policies.policy import ActionHead
from lit_rl.runs.options.recipes import to_part
from lit_rl.spaces.codecs import Codec, identity_codec
from lit_rl.training.bellman import SupportWatch, backed_up, note_fit
from lit_rl.training.encoding import features_of
from lit_rl.training.off_policy import OffPolicyAgent
from lit_rl.training.phases import Phase
from lit_rl.types.batches import Observation, Transition
from lit_rl.types.protocols import Loss

DISCRETE_ENTROPY_SHARE = 0.5  # of the uniform policy's entropy
TEMPERATURE = 0.01  # at the start, in scaled rewards


class SAC(OffPolicyAgent):
    """Soft actor-critic (Haarnoja et al., 2018).

    The critics Q learn the return of a policy π that is also paid α for each nat of its entropy H:

        target        y = r + γ · (min Q̄(s′, a′) − α · log π(a′|s′))    with a′ ~ π(s′)
        critics       (Q(s, a) − y)²
        actor         −(min Q(s, ã) + α · H)                            with ã ~ π(s) and H = −log π(ã|s)
        temperature   log α · (H − target_entropy)

    Q̄ are the target critics. Another `head` replaces the squared error, and another `ensemble` the minimum.
    Discrete actions are not sampled: the expectations over them are exact (Christodoulou, 2019).
    All three losses take one joint step, or with `actor_every_updates` above 1, two.
    """

    pure = True
    actor: CategoricalActor | SquashedGaussianActor
    reads_critic_obs = True
    takes_policies = True
    usual_updates_per_step = 1.0

    def __init__(
        self,
        head: ReturnHead = MeanHead(),
        ensemble: Ensemble = Ensemble(),
        dropped_quantiles: int | None = None,
        hidden_sizes: Sequence[int] = (128, 128),
        layer_norm: bool = True,
        temperature: float | None = None,
        learn_temperature: bool = True,
        target_entropy: float | None = None,
        actor_lr_scale: float = 1.0,
        temperature_lr_scale: float = 1.0,
        actor_every_updates: int = 1,
        actor_hidden_sizes: Sequence[int] | None = None,
        entropy_in_target: bool = True,
        spherical: bool = False,
        lr: float = 2e-3,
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
            temperature: The reward for one nat of entropy, at the start. By default it follows the reward scale.
            learn_temperature: Steer the temperature so that the policy's entropy meets its target.
            target_entropy: In nats. By default −1 for each Box dimension, or half the entropy of a uniform
                choice among the legal discrete actions.
            actor_lr_scale: The actor's learning rate, as a share of `lr`.
            temperature_lr_scale: The temperature's learning rate, as a share of `lr`.
            actor_every_updates: Updates of the critics for each one of the actor and the temperature.
            actor_hidden_sizes: In place of `hidden_sizes`, for the actor.
            entropy_in_target: The critics count future entropy as a reward. Turn it off for sparse rewards, which
                the entropy would outweigh.
            spherical: SimbaV2's network: each of the equal `hidden_sizes` is a block, and features and weights have
                unit length. It needs no `layer_norm`.
            lr: The learning rate at the start.
        """
        super().__init__(lr=lr, **kwargs)
        self.head = to_part(head, ReturnHead, "head")
        self.ensemble = to_part(ensemble, Ensemble, "ensemble")
        self.dropped_quantiles = _check_dropped_quantiles(dropped_quantiles, self.head, self.ensemble)
        members = int(self.ensemble.members)
        if spherical and not isinstance(self.head, MeanHead | CategoricalHead) and type(self.head) is not QuantileHead:
            raise ConfigError("A spherical network takes a MeanHead, a CategoricalHead or a QuantileHead.")
        self.layers = Layers(
            check_sizes(hidden_sizes), layer_norm, self.activation, members, residual=self.residual, spherical=spherical
        )
        self.actor_hidden_sizes = check_sizes(hidden_sizes if actor_hidden_sizes is None else actor_hidden_sizes)
        self.actor_every_updates = check_count("actor_every_updates", actor_every_updates)
        self.entropy_in_target = entropy_in_target
        self.target_entropy = None if target_entropy is None else check_number("target_entropy", target_entropy)
        self.actor_lr_scale = check_number("actor_lr_scale", actor_lr_scale, "(0, inf)")
        self.temperature_lr_scale = check_number("temperature_lr_scale", temperature_lr_scale, "(0, inf)")
        initial = TEMPERATURE if temperature is None else check_number("temperature", temperature, "(0, inf)")
        self.temperature = Temperature(
            initial,
            learned=learn_temperature,
            is_given=temperature is not None,
            units_differ=self.reward_scaler.is_automatic,
        )
        self._support_watch = SupportWatch()
        self.head.adapt(self.reward_scaler)

    def make_networks(self, features: int) -> None:
        actor_layers = dataclasses.replace(self.layers, hidden_sizes=self.actor_hidden_sizes, members=1)
        actions = self.spaces.actions
        critic_width = self.width_for_critic(features)
        scale = ValueScale(self.reward_scaler)
        self.codec = identity_codec(actions)
        if not actions.discrete:  # a critic reads the action, and gives one value
            self.actor = SquashedGaussianActor(features, actor_layers, ActionScale(actions, "SAC"))
            self.critic = FlatCritic(critic_width + actions.dims, self.layers, self.head, scale, dims=1, bins=1)
        else:  # it gives a value for each action
            self.actor = CategoricalActor(features, actor_layers, self.codec.dims, self.codec.bins)
            self.critic = FlatCritic(critic_width, self.layers, self.head, scale, self.codec.dims, self.codec.bins)
        self._critic_parameters = list(self.critic.parameters())

    def make_head(self) -> "SoftActorHead":
        return SoftActorHead(self.actor, self.codec)

    def lr_scales(self) -> dict[str, float]:
        return {"actor": self.actor_lr_scale, "temperature": self.temperature_lr_scale}

    def phases(self) -> list[Phase[Transition]]:
        if self.actor_every_updates == 1:
            return [Phase(self.loss)]
        return [
            Phase(self.critic_loss, trains=[self.encoder, self.critic]),
            Phase(self.actor_loss, trains=[self.actor, self.temperature], every_updates=self.actor_every_updates),
        ]

    def loss(self, batch: Transition) -> Loss:
        """The sum of all three losses. The critics alone train the encoder."""
        features = self.features(batch.obs)
        predicted, all_actions = self._predict(features, batch)
        actor = self._actor_loss(features.detach(), batch, all_actions)
        critic = self._critic_loss(predicted, batch)
        return Loss(critic.total + actor.total, critic.errors, {**critic.stats, **actor.stats})

    def critic_loss(self, batch: Transition) -> Loss:
        predicted, _ = self._predict(self.features(batch.obs), batch)
        return self._critic_loss(predicted, batch)

    def actor_loss(self, batch: Transition) -> Loss:
        with torch.no_grad():
            features = self.features(batch.obs)
        return self._actor_loss(features, batch)

    # The critics.

    def _predict(self, features: Tensor, batch: Transition) -> tuple[Prediction, Prediction | None]:
        """Q(s, a) for the actions that were taken, `[M, B, D, N]`, and for all discrete actions if there are any."""
        state = self._critic_input(features, batch.critic_obs)
        if isinstance(self.actor, SquashedGaussianActor):
            return _q(self.critic, state, self.actor.scale.to_unit(batch.action), learning=True), None
        all_actions = self.critic(state, None, learning=True)
        return all_actions.pick(batch.action), all_actions

    def _critic_loss(self, predicted: Prediction, batch: Transition) -> Loss:
        with torch.no_grad():
            target = backed_up(self._next_soft_returns(batch), batch.reward, batch.discount, self.reward_scale)
        losses = self.head.loss(predicted, target, self.reward_unit)  # [M, B, D]
        total = self.ensemble.batch_loss(losses, batch.weight)

        note_fit(self.head, self.ensemble, predicted, target, batch.weight)
        with torch.no_grad():
            stats = {"critic_loss": total.detach(), "q": self.head.returns(predicted).mean().detach()}
            stats.update(self.head.stats(predicted, target))
            errors = None
            if batch.weight is not None:
                errors = self.ensemble.per_row(self.head.error(predicted, target, losses))
        return Loss(total, errors, stats)

    def _next_soft_returns(self, batch: Transition) -> Returns:
        """`min Q̄(s′, a′) − α · log π(a′|s′)`, as a distribution `[B, D, N]`."""
        alpha = self.temperature.scaled(self.reward_unit) * self.entropy_in_target
        encoded = features_of(batch.next_obs, self._encoders(), learning=False)
        features = encoded.online()
        state = self._critic_input(encoded.target(), batch.next_critic_obs)
        if isinstance(self.actor, SquashedGaussianActor):
            actions, log_prob = self.actor(features)
            atoms, weights = self._reduce_critics(_q(self.target_critic, state, actions))
            return Returns(atoms - (alpha * log_prob).view(-1, 1, 1), weights)
        log_policy = self.actor(features, self.codec.legal(batch.next_mask))  # [B, D, K]
        atoms, weights = self._reduce_critics(self.target_critic(state, None))
        return Returns(*maths.soft_mixture(atoms, weights, log_policy, alpha))

    def _reduce_critics(self, prediction: Prediction) -> Returns:
        """One distribution from the M target critics': the ensemble's minimum, or TQC's lowest pooled quantiles."""
        returns = self.head.returns(prediction)
        if self.dropped_quantiles is None:
            return self.ensemble.reduce(returns)
        pooled = returns.atoms
        if self.layers.members > 1:
            pooled = pooled.movedim(0, -2).flatten(-2)
        kept = pooled.shape[-1] - self.dropped_quantiles * self.layers.members
        return Returns(pooled.sort(-1).values[..., :kept])

    # The actor and the temperature.

    def _actor_loss(self, features: Tensor, batch: Transition, all_actions: Prediction | None = None) -> Loss:
        """The actor's loss plus the temperature's. `all_actions` spares discrete critics a second pass."""
        alpha = self.temperature.scaled(self.reward_unit)
        state = self._critic_input(features, batch.critic_obs).detach()
        legal = self.codec.legal(batch.mask)
        if isinstance(self.actor, SquashedGaussianActor):
            actions, log_prob = self.actor(features)  # [B, D] and [B]
            with _frozen(self._critic_parameters):
                prediction = _q(self.critic, state, actions)
            value = self._value_for_actor(prediction).squeeze(-1)
            entropy = -log_prob
        else:
            # A minimum over random quantile fractions would be biased.
            if all_actions is None or isinstance(self.head, ImplicitQuantileHead):
                all_actions = self.critic(state, None)
            log_policy = self.actor(features, legal)  # [B, D, K]
            with torch.no_grad():
                values = self._value_for_actor(all_actions).detach()
            policy = log_policy.exp()
            value = (policy * values).sum((-2, -1))
            entropy = -(policy * log_policy).sum((-2, -1))

        actor_loss = -maths.weighted_mean(torch.addcmul(value, alpha, entropy), batch.weight)
        excess_entropy = maths.weighted_mean(entropy.detach() - self._target_entropy(legal), batch.weight)
        temperature_loss = self.temperature.log * excess_entropy
        temperature = alpha / self.reward_unit
        stats = {"actor_loss": actor_loss.detach(), "entropy": entropy.detach(), "temperature": temperature}
        return Loss(actor_loss + temperature_loss, stats=stats)

    def _value_for_actor(self, prediction: Prediction) -> Tensor:
        """The expected return that the actor raises: the critics' minimum, or under TQC or a subset their mean."""
        returns = self.head.returns(prediction)
        if self.dropped_quantiles is None and self.ensemble.subset is None:
            return self.ensemble.reduce(returns).mean()
        return self.ensemble.average(returns.mean())

    def _target_entropy(self, legal: Tensor | None) -> Tensor | float:
        if self.target_entropy is not None:
            return self.target_entropy
        if isinstance(self.actor, SquashedGaussianActor):
            return -self.actor.scale.free_dims
        if legal is None:
            return DISCRETE_ENTROPY_SHARE * float(np.log(self.codec.counts).sum())
        return DISCRETE_ENTROPY_SHARE * legal.sum(-1).clamp(min=1).log().sum(-1)

    # Diagnostics and hooks.

    def greedy_values(self, obs: Observation, mask: Tensor | None, critic_obs: Observation | None) -> Tensor:
        features = self.features(obs)
        state = self._critic_input(features, critic_obs)
        if isinstance(self.actor, SquashedGaussianActor):
            actions = self.actor.scale.to_unit(self.actor.act(features, exploring=False))
            return self._value_for_actor(_q(self.critic, state, actions)).squeeze(-1)
        actions = self.actor.act(features, self.codec.legal(mask), exploring=False)
        return self._value_for_actor(self.critic(state, None).pick(actions)).mean(-1)

    def take_metrics(self) -> dict[str, float]:
        metrics = super().take_metrics()
        self._support_watch.check(self.head, metrics, self.global_rank)
        return metrics

    def _prepare_fit(self) -> None:
        self.temperature.keep_if_fixed()


class SoftActorHead(ActionHead):
    """Samples the actor's distribution while exploring, and otherwise takes its mode."""

    pure = True
    ignores_mode = True
    codec: Codec

    def __init__(self, actor: SquashedGaussianActor | CategoricalActor, codec: Codec) -> None:
        super().__init__()
        self.actor = actor
        self.codec = codec

    def forward(self, features: Tensor, mask: Tensor | None, state: TensorState, exploring: bool) -> Sampled:
        if isinstance(self.actor, SquashedGaussianActor):
            return Sampled(self.actor.act(features, exploring=exploring), state)
        return Sampled(self.actor.act(features, self.codec.legal(mask), exploring=exploring), state)

    def probabilities(self, features: Tensor, mask: Tensor | None, state: TensorState) -> Tensor:
        log_policy: Tensor = self.actor(features, self.codec.legal(mask))
        return log_policy.exp()


def _q(critic: nn.Module, state: CriticInput, unit_actions: Tensor, *, learning: bool = False) -> Prediction:
    """Q(s, a) for Box actions in [−1, 1], `[M, B, 1, N]`. Such a critic has one dimension with one bin."""
    prediction: Prediction = critic(with_actions(state, unit_actions), None, learning=learning)
    return prediction.only_bin()


@contextlib.contextmanager
def _frozen(parameters: list[nn.Parameter]) -> Iterator[None]:
    """A context in which gradients pass through these parameters' layers, and do not reach the parameters."""
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    for parameter in trained:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in trained:
            parameter.requires_grad_(True)


def _check_dropped_quantiles(dropped: int | None, head: ReturnHead, ensemble: Ensemble) -> int | None:
    if dropped is None:
        return None
    if type(head) is not QuantileHead:
        raise ConfigError("dropped_quantiles needs head=QuantileHead.")
    if ensemble.subset is not None:
        raise ConfigError("dropped_quantiles pools all critics, so it takes no ensemble.subset.")
    check_number("dropped_quantiles", dropped, f"[0, {head.quantiles})")
    return check_count("dropped_quantiles", dropped, minimum=0)
