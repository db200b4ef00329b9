"""Twin delayed DDPG. It uses only what `lit_rl` exports, so a copy of this file is a start for your own agent."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lit_rl.errors import check_count, check_number
from lit_rl.functional import bellman_target, weighted_mean
from lit_rl.networks import MLP, ActionScale
from lit_rl.networks.ensembles import Ensemble
from lit_rl.policies.exploration import Exploration, GaussianNoise
from lit_rl.runs.options.recipes import to_part
from lit_rl.training.off_policy import OffPolicyAgent
from lit_rl.training.phases import Phase
from lit_rl.types.batches import Observation, Transition
from lit_rl.types.protocols import Loss


class TD3(OffPolicyAgent):
    """A deterministic policy for Box actions, judged by twin critics (Fujimoto et al., 2018)."""

    followed, reads_critic_obs = ("actor", "critic"), True

    def __init__(
        self,
        hidden_sizes: Sequence[int] = (128, 128),
        layer_norm: bool = False,
        exploration: Exploration = GaussianNoise(0.1),
        target_noise: float = 0.2,
        target_noise_clip: float = 0.5,
        actor_every_updates: int = 2,
        actor_lr_scale: float = 1.0,
        target_tau: float = 0.02,
        target_every_updates: int | None = None,
        ensemble: Ensemble = Ensemble(),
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
        """
        self.delay, every = check_count("actor_every_updates", actor_every_updates), target_every_updates
        super().__init__(target_tau=target_tau, target_every_updates=self.delay if every is None else every, **kwargs)
        self.hidden_sizes, self.layer_norm, self.exploration = hidden_sizes, layer_norm, exploration
        self.ensemble = to_part(ensemble, Ensemble, "ensemble")
        self.target_noise = check_number("target_noise", target_noise, "[0, inf)")
        self.target_noise_clip = check_number("target_noise_clip", target_noise_clip, "[0, inf)")
        self.actor_lr_scale = check_number("actor_lr_scale", actor_lr_scale, "(0, inf)")

    def make_networks(self, features: int) -> None:
        self.scale, options = ActionScale(self.spaces.actions, type(self).__name__), (self.activation, self.layer_norm)
        sizes, dims, seen = self.hidden_sizes, self.scale.dims, self.width_for_critic(features)
        self.actor = nn.Sequential(MLP(features, sizes, dims, *options, residual=self.residual), nn.Tanh())
        self.critic = MLP(seen + dims, sizes, 1, *options, self.ensemble.members, self.residual)

    def make_exploration(self) -> Exploration:
        return self.exploration

    def lr_scales(self) -> dict[str, float]:
        return {"actor": self.actor_lr_scale}

    def phases(self) -> list[Phase[Transition]]:
        critic = Phase(self.critic_loss, trains=[self.encoder, self.critic], name="critic")
        return [critic, Phase(self.actor_loss, trains=[self.actor], every_updates=self.delay, name="actor")]

    def critic_loss(self, batch: Transition) -> Loss:
        with torch.no_grad():
            features, limit = self.target_features(batch.next_obs), self.target_noise_clip
            noise = (self.target_noise * torch.randn_like(batch.action)).clamp(-limit, limit)
            seen = self.with_critic_obs(features, batch.next_critic_obs)
            q = self.ensemble.reduce_values(self.score(self.target_critic, seen, self.target_actor(features) + noise))
        target = bellman_target(batch.reward * self.reward_scale, batch.discount, q)
        seen, taken = self.with_critic_obs(self.features(batch.obs), batch.critic_obs), self.scale.to_unit(batch.action)
        errors = self.fit_errors(values := self.score(self.critic, seen, taken), target, batch.weight)
        return Loss(weighted_mean(errors.square().sum(0), batch.weight), errors.abs().mean(0), {"q": values})

    def actor_loss(self, batch: Transition) -> Loss:
        return Loss(-weighted_mean(self.greedy_values(batch.obs, None, batch.critic_obs), batch.weight))

    def greedy_values(self, obs: Observation, mask: Tensor | None, critic_obs: Observation | None) -> Tensor:
        seen = self.with_critic_obs(features := self.features(obs).detach(), critic_obs)
        return self.ensemble.for_actor(self.score(self.critic, seen, self.actor(features)))

    def act(self, obs: Observation, mask: Tensor | None, exploring: bool) -> Tensor:
        return self.scale.from_unit(self.actor(self.features(obs)))

    def score(self, critic: nn.Module, features: Tensor, unit_actions: Tensor) -> Tensor:
        return torch.squeeze(critic(torch.cat([features, self.scale.clip_unit(unit_actions)], -1)), -1)  # [M, B]
