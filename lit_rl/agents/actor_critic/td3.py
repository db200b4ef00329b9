"""Twin delayed DDPG. It uses only what `lit_rl` exports, so a copy of this file is a start for your own agent."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lit_rl.errors import check_count, check_number
from lit_rl.functional import bellman_target, weighted_mean
from lit_rl.networks import MLP, ActionScale
from lit_rl.networks.ensembles import Ensemble
from lit_rl.policies.actor import Sampled
from lit_rl.policies.exploration import Exploration, GaussianNoise
from lit_rl.policies.policy import ActionHead
from lit_rl.runs.options.recipes import to_part
from lit_rl.training.off_policy import OffPolicyAgent
from lit_rl.training.phases import Phase
from lit_rl.types.batches import Observation, Transition
from lit_rl.types.protocols import Loss

SATURATION = 2.0  # from this input on, tanh is over 0.96


class TD3(OffPolicyAgent):
    """A deterministic policy μ for Box actions, judged by twin critics Q (Fujimoto et al., 2018).

        target    y = r + γ · min Q̄(s′, μ̄(s′) + clipped noise)
        critics   (Q(s, a) − y)²
        actor     −Q₁(s, μ(s)) + saturation_weight · max(0, |u| − 2)²    with μ = tanh u

    A bar marks a target network. The networks work in unit actions, which lie in [−1, 1].
    """

    pure = True
    followed = ("actor", "critic")
    reads_critic_obs = True
    takes_policies = True
    usual_updates_per_step = 1.0

    def __init__(
        self,
        hidden_sizes: Sequence[int] = (128, 128),
        layer_norm: bool = True,
        exploration: Exploration = GaussianNoise(0.1),
        target_noise: float = 0.2,
        target_noise_clip: float = 0.5,
        actor_every_updates: int = 2,
        actor_lr_scale: float = 1.0,
        target_tau: float = 0.02,
        target_every_updates: int | None = None,
        ensemble: Ensemble = Ensemble(),
        saturation_weight: float = 0.01,
        lr: float = 2e-3,
        **kwargs: Any,
    ) -> None:
        """Further options are those of `OffPolicyAgent`.

        Args:
            hidden_sizes: The widths of the hidden layers of the actor and of each critic.
            layer_norm: Normalise each hidden layer.
            exploration: What disturbs the actor's actions during training.
            target_noise: The deviation of the noise on the target's action, as a share of half the range.
            target_noise_clip: The most that this noise moves it.
            actor_every_updates: Updates of the critics for each one of the actor.
            actor_lr_scale: The actor's learning rate, as a share of `lr`.
            target_tau: The share of the online weights in a target update.
            target_every_updates: Updates between target updates. By default they come with the actor's.
            ensemble: How many critics there are, and how their targets are combined.
            saturation_weight: Of a penalty that keeps the actor's tanh from saturating, where it would stop learning.
            lr: The learning rate at the start.
        """
        actor_every_updates = check_count("actor_every_updates", actor_every_updates)
        if target_every_updates is None:
            target_every_updates = actor_every_updates
        super().__init__(lr=lr, target_tau=target_tau, target_every_updates=target_every_updates, **kwargs)
        self.actor_every_updates = actor_every_updates
        self.hidden_sizes = hidden_sizes
        self.layer_norm = layer_norm
        self.exploration = exploration
        self.ensemble = to_part(ensemble, Ensemble, "ensemble")
        self.target_noise = check_number("target_noise", target_noise, "[0, inf)")
        self.target_noise_clip = check_number("target_noise_clip", target_noise_clip, "[0, inf)")
        self.actor_lr_scale = check_number("actor_lr_scale", actor_lr_scale, "(0, inf)")
        self.saturation_weight = check_number("saturation_weight", saturation_weight, "[0, inf)")

    def make_networks(self, features: int) -> None:
        self.scale = ActionScale(self.spaces.actions, type(self).__name__)
        mlp = functools.partial(MLP, activation=self.activation, layer_norm=self.layer_norm, residual=self.residual)
        self.actor = nn.Sequential(mlp(features, self.hidden_sizes, self.scale.dims), nn.Tanh())
        critic_inputs = self.width_for_critic(features) + self.scale.dims
        self.critic = mlp(critic_inputs, self.hidden_sizes, 1, members=self.ensemble.members)

    def make_head(self) -> ActionHead:
        return DeterministicHead(self.actor, self.scale)

    def make_exploration(self) -> Exploration:
        return self.exploration

    def lr_scales(self) -> dict[str, float]:
        return {"actor": self.actor_lr_scale}

    def phases(self) -> list[Phase[Transition]]:
        return [
            Phase(self.critic_loss, trains=[self.encoder, self.critic], name="critic"),
            Phase(self.actor_loss, trains=[self.actor], every_updates=self.actor_every_updates, name="actor"),
        ]

    def critic_loss(self, batch: Transition) -> Loss:
        with torch.no_grad():
            next_features = self.target_features(batch.next_obs)
            noise = self.target_noise * torch.randn_like(batch.action)
            noise = noise.clamp(-self.target_noise_clip, self.target_noise_clip)
            next_state = self.with_critic_obs(next_features, batch.next_critic_obs)
            next_actions = self.target_actor(next_features) + noise  # [B, D]
            next_values = self.ensemble.reduce_values(self.score(self.target_critic, next_state, next_actions))
            target = bellman_target(batch.reward * self.reward_scale, batch.discount, next_values)  # [B]
        state = self.with_critic_obs(self.features(batch.obs), batch.critic_obs)
        values = self.score(self.critic, state, self.scale.to_unit(batch.action))  # [M, B]
        errors = self.fit_errors(values, target, batch.weight)
        total = weighted_mean(errors.square().sum(0), batch.weight)
        return Loss(total, errors.abs().mean(0), {"q": values})

    def actor_loss(self, batch: Transition) -> Loss:
        _, values, penalty = self.judge_actor(batch)
        return Loss(penalty - weighted_mean(values, batch.weight))

    def judge_actor(self, batch: Transition) -> tuple[Tensor, Tensor, Tensor]:
        """The actor's unit actions μ(s), `[B, D]`, their values Q₁(s, μ(s)), `[B]`, and the saturation's penalty."""
        with torch.no_grad():
            features = self.features(batch.obs)
            state = self.with_critic_obs(features, batch.critic_obs)
        unsquashed = self.actor[0](features)
        actions = unsquashed.tanh()
        values = self.ensemble.for_actor(self.score(self.critic, state, actions))
        saturation = (unsquashed.abs() - SATURATION).relu().square().sum(-1)
        return actions, values, self.saturation_weight * weighted_mean(saturation, batch.weight)

    def score(self, critic: nn.Module, state: Tensor, unit_actions: Tensor) -> Tensor:
        """Q(s, a) of each of the M critics, `[M, B]`."""
        values: Tensor = critic(torch.cat([state, self.scale.clip_unit(unit_actions)], -1))
        return values.squeeze(-1)

    def greedy_values(self, obs: Observation, mask: Tensor | None, critic_obs: Observation | None) -> Tensor:
        features = self.features(obs)
        state = self.with_critic_obs(features, critic_obs)
        return self.ensemble.for_actor(self.score(self.critic, state, self.actor(features)))


class DeterministicHead(ActionHead):
    """Takes the actor's unit actions to the environment's bounds."""

    pure = True
    ignores_mode = True

    def __init__(self, actor: nn.Module, scale: ActionScale) -> None:
        super().__init__()
        self.actor = actor
        self.scale = scale

    def forward(self, features: Tensor, mask: Tensor | None, state: dict[str, Tensor], exploring: bool) -> Sampled:
        return Sampled(self.scale.from_unit(self.actor(features)), state)
