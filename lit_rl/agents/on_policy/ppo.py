"""Proximal policy optimisation."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lit_rl import functional as maths
from lit_rl.errors import ConfigError, check_count, check_number, check_sizes
from lit_rl.networks.inputs import ValueNorm
from lit_rl.networks.layers import Layers
from lit_rl.networks.memory.recurrence import Recurrence, after_action
from lit_rl.policies.actor import Advanced, Sampled, TensorState
from lit_rl.runs.options.recipes import optional_part
from lit_rl.training.on_policy import OnPolicyAgent
from lit_rl.training.rollout_steps import Fields, by_player, cut_into_sequences, following_state, in_parts, unrolled
from lit_rl.types.batches import Observation, Rollout, fields_of, from_fields, is_table, map_fields
from lit_rl.types.needs import RolloutNeeds
from lit_rl.types.protocols import Loss

ROWS_AT_A_TIME = 2048


class PPO(OnPolicyAgent):
    """Schulman et al., 2017. Policy and value share the encoder and any memory."""

    reads_critic_obs = True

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
        recurrence: Recurrence | None = None,
        normalize_values: bool = False,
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
            recurrence: A memory, learned from sequences that are cut from each rollout.
            normalize_values: The critic learns returns that are scaled by their running mean and deviation.
        """
        super().__init__(activation=activation, max_grad_norm=max_grad_norm, **kwargs)
        self.layers = Layers(check_sizes(hidden_sizes), layer_norm, self.activation, residual=self.residual)
        self.passes, self.clip_range = check_count("passes", passes), check_number("clip_range", clip_range, "(0, inf)")
        self.gae_lambda = check_number("gae_lambda", gae_lambda, "[0, 1]")
        self.max_kl = None if max_kl is None else check_number("max_kl", max_kl, "(0, inf)")
        self._recurrence = optional_part(recurrence, Recurrence, "recurrence")
        self.return_scaler = ValueNorm() if normalize_values else None
        if self._recurrence is not None:
            self._recurrence.check_for_rollouts()
            if not self._recurrence.stored_state:
                raise ConfigError(
                    "PPO compares its policy with the one that acted, so it needs recurrence.stored_state."
                )

    def make_networks(self, features: int) -> None:
        (self.actor, width), (self.critic, critic_width) = (
            self.layers.trunk(features),
            self.layers.trunk(self.width_for_critic(features)),
        )
        self.critic.append(nn.Linear(critic_width, 1))
        for layer in (*self.actor, *self.critic):
            if isinstance(layer, nn.Linear):
                nn.init.orthogonal_(layer.weight, 1 if layer is self.critic[-1] else nn.init.calculate_gain("relu"))
                nn.init.zeros_(layer.bias)
        self.policy = self.make_policy(width)

    def data_needs(self) -> RolloutNeeds:
        needs = RolloutNeeds(passes=self.passes, max_kl=self.max_kl, state_tables=True)
        memory = self._recurrence
        if memory is None:
            return needs
        return dataclasses.replace(needs, stored_state=memory.state_names(), sequence_length=memory.needs().length)

    def advance(self, obs: Observation, mask: Tensor | None, state: TensorState, exploring: bool) -> Advanced:
        features, state = self._remember(obs, state)
        choice = self.policy.choose(self.actor(features), mask, exploring=exploring)
        state = after_action(state, actions := self.policy.to_action(choice))
        return Sampled(actions, state, choice) if exploring else (actions, state)

    @torch.no_grad()
    def prepare_rollout(self, rollout: Rollout) -> Rollout:
        """Rows of single steps, or with a memory of sequences `[R, S, ...]`."""
        steps = map_fields(lambda tensor: tensor.flatten(0, 2), fields := fields_of(rollout))
        with self.acting.evaluation_mode:
            parts = [self._assess(part) for part in in_parts(steps, ROWS_AT_A_TIME)]
            log_prob, values = (torch.cat(part).view_as(rollout.reward) for part in zip(*parts, strict=True))
            next_values = self._next_values(steps, rollout, values)
        ends = (rollout.terminated, rollout.ended)
        reward = rollout.reward * self.reward_scale
        advantage = maths.generalized_advantages(reward, values, next_values, *ends, self.gamma, self._lambdas(rollout))
        fields = {name: field for name, field in fields.items() if not name.startswith("next_")}
        fields.update(advantage=advantage, returns=advantage + values, log_prob=log_prob)
        if self.return_scaler is not None:
            self.return_scaler.observe(fields["returns"], rollout.weight)
        if self._recurrence is None:
            return from_fields(Rollout, map_fields(lambda tensor: tensor.flatten(0, 2), fields))
        size = self.data_needs().steps_per_row(rollout.reward.shape[1])
        return from_fields(Rollout, cut_into_sequences(by_player(fields), self.memory, size))

    def loss(self, batch: Rollout) -> Loss:
        if self._recurrence is None:
            steps, features = fields_of(batch), self.features(batch.obs)
        else:
            steps, features = unrolled(batch, self.memory, self.features)
        weight = steps["weight"] / steps["weight"].sum().clamp(min=1)
        log_prob, entropy = self.policy.assess(self.actor(features), steps.get("mask"), steps["choice"])
        log_ratio, advantage = log_prob - steps["log_prob"], self.scaled_advantage(steps["advantage"], weight)
        if self._recurrence is not None:  # padding is met with another memory, and its ratio could overflow
            log_ratio = torch.where(weight > 0, log_ratio, 0.0)
        returns = steps["returns"] if self.return_scaler is None else self.return_scaler.scaled(steps["returns"])
        policy_loss = maths.clipped_policy_loss(log_ratio, advantage, self.clip_range)
        value_loss = self.fit_errors(self._critic_output(features, steps.get("critic_obs")), returns, weight).square()
        losses = policy_loss.add(value_loss, alpha=self.value_weight)
        total = weight.dot(losses.sub(entropy, alpha=self.entropy_weight) if self.entropy_weight else losses)
        with torch.no_grad():
            change = log_ratio.expm1()
            rows = torch.stack([policy_loss, value_loss, entropy, change - log_ratio, change.abs() > self.clip_range])
            names = ("policy_loss", "value_loss", "entropy", "kl", "clipped_share")
            stats = dict(zip(names, (rows * weight).sum(1), strict=True))
        return Loss(total, stats=stats)

    def greedy_values(self, obs: Observation, mask: Tensor | None, critic_obs: Observation | None) -> Tensor:
        return self._value(self.features(obs), critic_obs)

    def _lambdas(self, rollout: Rollout) -> float | Tensor:
        """No value is learned where an action was replaced, so the step before takes the rewards that follow."""
        if rollout.intervened is None:
            return self.gae_lambda
        return torch.where(rollout.intervened.roll(-1, 1), 1.0, self.gae_lambda)

    def _remember(self, obs: Observation, state: TensorState) -> tuple[Tensor, TensorState]:
        features = self.features(obs)
        return (features, state) if self._recurrence is None else self.memory.remember(features, state)

    def _critic_output(self, features: Tensor, critic_obs: Observation | None) -> Tensor:
        values = self.layers.run(self.critic, self._critic_input(features, critic_obs))
        return values.float().squeeze(-1)

    def _value(self, features: Tensor, critic_obs: Observation | None) -> Tensor:
        values = self._critic_output(features, critic_obs)
        return values if self.return_scaler is None else self.return_scaler.unscaled(values)

    def _assess(self, steps: Fields) -> tuple[Tensor, Tensor]:
        features, _ = self._remember(steps["obs"], steps.get("state", {}))
        log_prob, _ = self.policy.assess(self.actor(features), steps.get("mask"), steps["choice"])
        return log_prob, self._value(features, steps.get("critic_obs"))

    def _next_values(self, steps: Fields, rollout: Rollout, values: Tensor) -> Tensor:
        """Within an episode they are the values of the next step. Only the CPU can pick the others out for free.

        Rows that are picked out of a large team would each need its whole state.
        """
        if not values.is_cpu or is_table(rollout.critic_obs):
            return self._values_after(steps).view_as(values)
        is_last = rollout.ended | (rollout.weight.roll(-1, 1) == 0)
        is_last[:, -1] = True
        last = is_last.flatten().nonzero().squeeze(1)
        own = self._values_after(map_fields(lambda tensor: tensor.index_select(0, last), steps))
        return values.roll(-1, 1).flatten().index_copy_(0, last, own).view_as(values)

    def _values_after(self, steps: Fields) -> Tensor:
        values = []
        for part in in_parts(steps, ROWS_AT_A_TIME):
            if state := part.get("state", {}):
                actions = part["action"] if "action" in part else self.policy.to_action(part["choice"])
                state = following_state(self._remember(part["obs"], state)[1], actions, part["reward"])
            values.append(self._value(self._remember(part["next_obs"], state)[0], part.get("next_critic_obs")))
        return torch.cat(values)


class MAPPO(PPO):
    """PPO for a team, with a critic that also reads the team's state (Yu et al., 2022)."""

    def __init__(
        self, normalize_values: bool = True, normalize_obs: bool = True, entropy_weight: float = 0.01, **kwargs: Any
    ) -> None:
        """Further options are those of `PPO`.

        Args:
            normalize_values: The critic learns returns that are scaled by their running mean and deviation.
            normalize_obs: Scale Box observations and the state, except images, by running statistics that are saved.
            entropy_weight: The weight of the entropy bonus in the loss.
        """
        super().__init__(
            normalize_values=normalize_values, normalize_obs=normalize_obs, entropy_weight=entropy_weight, **kwargs
        )

    def data_needs(self) -> RolloutNeeds:
        return dataclasses.replace(super().data_needs(), team_state=True)
