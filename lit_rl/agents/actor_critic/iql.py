"""Implicit Q-learning, which never asks for the value of an action that the data lacks."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lit_rl.errors import check_number, check_sizes
from lit_rl.functional import bellman_target, expectile_loss, weighted_mean
from lit_rl.networks.actors import ActionFeatures
from lit_rl.networks.ensembles import Ensemble
from lit_rl.networks.layers import MLP, Layers
from lit_rl.networks.policies import make_policy
from lit_rl.networks.units import Amount
from lit_rl.policies.heads import StochasticHead
from lit_rl.runs.options.recipes import to_part
from lit_rl.training.off_policy import OffPolicyAgent
from lit_rl.types.batches import Observation, Transition
from lit_rl.types.protocols import Loss

INITIAL_STD = 0.5
INVERSE_TEMPERATURE = 10.0  # for advantages in scaled rewards


class IQL(OffPolicyAgent):
    """Implicit Q-learning (Kostrikov et al., 2022), for every action space.

        advantage   A = min Q̄(s, a) − V(s)
        value       |τ − 1[A < 0]| · A²
        critics     (Q(s, a) − r − γ · V(s′))²
        actor       −min(exp(β · A), max_weight) · log π(a|s)

    Q̄ are the target critics, τ is `expectile` and β is `inverse_temperature`. All three take one joint step.
    """

    pure = True
    usual_data = "OfflineDataModule"
    takes_policies = True

    def __init__(
        self,
        expectile: float = 0.7,
        inverse_temperature: float | None = None,
        max_weight: float = 100.0,
        hidden_sizes: Sequence[int] = (128, 128),
        layer_norm: bool = False,
        ensemble: Ensemble = Ensemble(),
        actor_lr_scale: float = 1.0,
        **kwargs: Any,
    ) -> None:
        """Further options are those of `OffPolicyAgent`.

        Args:
            expectile: Which of the data's actions a state's value follows: 0.5 is their mean, and towards 1 the best.
            inverse_temperature: An action is cloned with the weight exp(this × its advantage). By default it
                follows the reward scale.
            max_weight: The limit of that weight.
            hidden_sizes: The widths of the hidden layers of the actor, the value and each critic.
            layer_norm: Normalise each hidden layer. On Hopper it then learns much less.
            ensemble: How many critics there are, and how their targets are combined.
            actor_lr_scale: The actor's learning rate, as a share of `lr`.
        """
        super().__init__(**kwargs)
        self.expectile = check_number("expectile", expectile, "(0, 1)")
        check_number("inverse_temperature", inverse_temperature or 0, "[0, inf)")
        self.inverse_temperature = inverse_temperature
        self.max_weight = check_number("max_weight", max_weight, "[1, inf)")
        self.layers = Layers(check_sizes(hidden_sizes), layer_norm, self.activation, residual=self.residual)
        self.ensemble = to_part(ensemble, Ensemble, "ensemble")
        self.actor_lr_scale = check_number("actor_lr_scale", actor_lr_scale, "(0, inf)")

    def make_networks(self, features: int) -> None:
        layers = self.layers
        mlp = functools.partial(MLP, activation=self.activation, layer_norm=layers.layer_norm, residual=self.residual)
        self.action_features = ActionFeatures(self.spaces.actions)
        self.critic = mlp(features + self.action_features.size, layers.hidden_sizes, 1, members=self.ensemble.members)
        self.value = mlp(features, layers.hidden_sizes, 1)
        self.actor, width = layers.trunk(features)
        self.policy = make_policy(width, self.spaces.actions, None, scale=1.0, initial_std=INITIAL_STD, squashes=True)

    def make_head(self) -> StochasticHead:
        return StochasticHead(self.actor, self.policy)

    def lr_scales(self) -> dict[str, float]:
        return {"actor": self.actor_lr_scale, "policy": self.actor_lr_scale}

    def loss(self, batch: Transition) -> Loss:
        features = self.features(batch.obs)
        actions = self.action_features(batch.action)
        with torch.no_grad():
            target_inputs = torch.cat([self.target_features(batch.obs), actions], -1)
            target_q = self.ensemble.reduce_values(self.target_critic(target_inputs).squeeze(-1))  # [B]
            with self.acting.evaluation_mode:
                next_values = self.value(self.features(batch.next_obs)).squeeze(-1)
            target = bellman_target(batch.reward * self.reward_scale, batch.discount, next_values)

        q = self.critic(torch.cat([features, actions], -1)).squeeze(-1)  # [M, B] for M critics
        errors = self.fit_errors(q, target, batch.weight)
        advantage = target_q - self.value(features).squeeze(-1)
        log_prob, _ = self.policy.assess(self.actor(features), batch.mask, self.policy.to_choice(batch.action))
        cloning_weight = (self._beta() * advantage.detach()).clamp(max=math.log(self.max_weight)).exp()

        losses = {
            "critic_loss": weighted_mean(errors.square().sum(0), batch.weight),
            "value_loss": weighted_mean(expectile_loss(advantage, self.expectile), batch.weight),
            "actor_loss": -weighted_mean(cloning_weight * log_prob, batch.weight),
        }
        total = torch.stack(list(losses.values())).sum()
        stats = {name: loss.detach() for name, loss in losses.items()}
        return Loss(total, errors.detach().abs().mean(0), {**stats, "q": q.detach()})

    def _beta(self) -> Amount:
        """β, for advantages in scaled rewards."""
        if self.inverse_temperature is None:
            return INVERSE_TEMPERATURE
        return self.inverse_temperature / self.reward_unit

    def greedy_values(self, obs: Observation, mask: Tensor | None, critic_obs: Observation | None) -> Tensor:
        values: Tensor = self.value(self.features(obs))
        return values.squeeze(-1)
