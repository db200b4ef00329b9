"""Proximal policy optimisation."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lit_rl import functional as maths
from lit_rl.acting.actor import Advanced, Sampled, TensorState
from lit_rl.agents.on_policy.base import OnPolicyAgent
from lit_rl.core.batches import Observation, Rollout, fields_of, from_fields, map_fields
from lit_rl.core.contracts import Loss
from lit_rl.core.errors import check_count, check_number, check_sizes
from lit_rl.core.needs import RolloutNeeds
from lit_rl.networks.layers import Layers

ROWS_AT_A_TIME = 2048  # so that a rollout of images need not fit on the device as floats


class PPO(OnPolicyAgent):
    """Schulman et al., 2017. Policy and value share the encoder, and the players of a team share everything."""

    def __init__(
        self,
        hidden_sizes: Sequence[int] = (64, 64),
        layer_norm: bool = False,
        passes: int = 10,
        clip_range: float = 0.2,
        gae_lambda: float = 0.95,
        max_kl: float | None = None,
        activation: str = "tanh",
        max_grad_norm: float | None = 0.5,
        **kwargs: Any,
    ) -> None:
        """Further options are those of `OnPolicyAgent`.

        Args:
            hidden_sizes: The widths of the hidden layers of the policy and of the value.
            layer_norm: Normalise each hidden layer.
            passes: Shuffled passes over each rollout.
            clip_range: How far from 1 the ratio of new to old probability still earns anything.
            gae_lambda: From 0, which trusts the value after one step, to 1, which waits for the episode's end.
            max_kl: Drop the rest of a rollout once a batch shows the policy this many nats from the one that
                collected it.
            activation: `relu`, `silu`, `gelu`, `elu` or `tanh`.
            max_grad_norm: Clip the gradient to this norm.
        """
        super().__init__(activation=activation, max_grad_norm=max_grad_norm, **kwargs)
        self.layers = Layers(check_sizes(hidden_sizes), layer_norm, self.activation, residual=self.residual)
        self.passes, self.clip_range = check_count("passes", passes), check_number("clip_range", clip_range, "(0, inf)")
        self.gae_lambda = check_number("gae_lambda", gae_lambda, "[0, 1]")
        self.max_kl = None if max_kl is None else check_number("max_kl", max_kl, "(0, inf)")

    def make_networks(self, features: int) -> None:
        (self.actor, width), (self.critic, _) = self.layers.trunk(features), self.layers.trunk(features)
        self.critic.append(nn.Linear(width, 1))
        for layer in (*self.actor, *self.critic):
            if isinstance(layer, nn.Linear):
                nn.init.orthogonal_(layer.weight, 1 if layer is self.critic[-1] else nn.init.calculate_gain("relu"))
                nn.init.zeros_(layer.bias)
        self.policy = self.make_policy(width)

    def data_needs(self) -> RolloutNeeds:
        return RolloutNeeds(passes=self.passes, max_kl=self.max_kl)

    def advance(self, obs: Observation, mask: Tensor | None, state: TensorState, exploring: bool) -> Advanced:
        choice = self.policy.choose(self.actor(self.features(obs)), mask, exploring=exploring)
        actions = self.policy.to_action(choice)
        return Sampled(actions, state, choice) if exploring else (actions, state)

    @torch.no_grad()
    def prepare_rollout(self, rollout: Rollout) -> Rollout:
        rows = map_fields(lambda tensor: tensor.flatten(0, 2), fields_of(rollout))
        with self.acting.evaluation_mode:
            parts = [self._assess(part) for part in _in_parts(rows)]
            log_prob, values = (torch.cat(part).view_as(rollout.reward) for part in zip(*parts, strict=True))
            next_values = self._next_values(rows["next_obs"], rollout, values)
        ends = (rollout.terminated, rollout.ended)
        reward = rollout.reward * self.reward_scale
        advantage = maths.generalized_advantages(reward, values, next_values, *ends, self.gamma, self.gae_lambda)
        rows.update(advantage=advantage.flatten(), returns=(advantage + values).flatten(), log_prob=log_prob.flatten())
        del rows["next_obs"]
        return from_fields(Rollout, rows)

    def loss(self, batch: Rollout) -> Loss:
        assert batch.log_prob is not None and batch.advantage is not None and batch.returns is not None
        features, weight = self.features(batch.obs), batch.weight / batch.weight.sum().clamp(min=1)
        log_prob, entropy = self.policy.assess(self.actor(features), batch.mask, batch.choice)
        log_ratio, advantage = log_prob - batch.log_prob, self.scaled_advantage(batch.advantage, weight)
        policy_loss = maths.clipped_policy_loss(log_ratio, advantage, self.clip_range)
        value_loss = (self._value(features) - batch.returns).square()
        losses = policy_loss.add(value_loss, alpha=self.value_weight)
        total = weight.dot(losses.sub(entropy, alpha=self.entropy_weight) if self.entropy_weight else losses)
        with torch.no_grad():
            change = log_ratio.expm1()
            rows = torch.stack([policy_loss, value_loss, entropy, change - log_ratio, change.abs() > self.clip_range])
            names = ("policy_loss", "value_loss", "entropy", "kl", "clipped_share")
            stats = dict(zip(names, (rows * weight).sum(1), strict=True))
        return Loss(total, stats=stats)

    def _value(self, features: Tensor) -> Tensor:
        values: Tensor = self.critic(features)
        return values.float().squeeze(-1)

    def _assess(self, rows: dict[str, Any]) -> tuple[Tensor, Tensor]:
        features = self.features(rows["obs"])
        log_prob, _ = self.policy.assess(self.actor(features), rows.get("mask"), rows["choice"])
        return log_prob, self._value(features)

    def _next_values(self, next_obs: Observation, rollout: Rollout, values: Tensor) -> Tensor:
        """Within an episode they are the values of the next step. Only the CPU can pick the others out for free."""
        if not values.is_cpu:
            return self._values_of(next_obs).view_as(values)
        is_last = rollout.ended | (rollout.weight.roll(-1, 1) == 0)
        is_last[:, -1] = True
        last = is_last.flatten().nonzero().squeeze(1)
        own = self._values_of(map_fields(lambda tensor: tensor.index_select(0, last), next_obs))
        return values.roll(-1, 1).flatten().index_copy_(0, last, own).view_as(values)

    def _values_of(self, obs: Observation) -> Tensor:
        return torch.cat([self._value(self.features(part["obs"])) for part in _in_parts({"obs": obs})])


def _in_parts(rows: dict[str, Any]) -> Iterator[dict[str, Any]]:
    obs = rows["obs"]
    for start in range(0, len(obs if isinstance(obs, Tensor) else next(iter(obs.values()))), ROWS_AT_A_TIME):
        yield map_fields(operator.itemgetter(slice(start, start + ROWS_AT_A_TIME)), rows)
