"""Proximal policy optimisation."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lit_rl import functional as maths
from lit_rl.errors import ConfigError, check_count, check_number, check_sizes
from lit_rl.networks.communication import Channel, Communication
from lit_rl.networks.inputs import ValueNorm
from lit_rl.networks.layers import Layers
from lit_rl.networks.memory.base import by_player
from lit_rl.networks.memory.recurrence import Recurrence
from lit_rl.networks.policies import CategoricalPolicy, binary_policy
from lit_rl.policies.heads import StochasticHead, TalkingHead
from lit_rl.policies.policy import ActionHead
from lit_rl.runs.options.recipes import optional_part
from lit_rl.spaces import Spaces
from lit_rl.training.on_policy import OnPolicyAgent
from lit_rl.training.rollout_steps import (
    RememberedRollout,
    cut_into_sequences,
    single_steps,
    teams_together,
    unrolled,
)
from lit_rl.types.batches import Fields, Observation, Rollout, fields_of, from_fields, is_table, map_fields
from lit_rl.types.needs import Needs
from lit_rl.types.protocols import LOG_PROB, TALKING, Loss


class PPO(OnPolicyAgent):
    """Proximal policy optimisation (Schulman et al., 2017). Policy and value share all up to their hidden layers."""

    pure = True
    takes_signs = True
    takes_lag = True
    reads_critic_obs = True
    takes_policies = True
    loss_takes_sequences = True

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
        normalize_values: bool = True,
        magnet_weight: float = 0.0,
        magnet_tau: float = 1e-3,
        communication: Communication | None = None,
        saturation_weight: float = 0.0,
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
            magnet_weight: The weight of the policy's KL divergence from a slowly following copy, in the entropy's
                units. In self-play with hidden information it keeps the policy from circling round an equilibrium.
            magnet_tau: How far that copy moves towards the policy in each update.
            communication: In a team: learned messages between the players, which follow any memory.
            saturation_weight: Of a penalty on logits that lie over 4 below the best, in the entropy's units. It keeps
                an action or a gate in play that is nearly always wrong, where the entropy's gradient has vanished.
        """
        super().__init__(activation=activation, max_grad_norm=max_grad_norm, **kwargs)
        self.layers = Layers(check_sizes(hidden_sizes), layer_norm, self.activation, residual=self.residual)
        self.passes = check_count("passes", passes)
        self.clip_range = check_number("clip_range", clip_range, "(0, inf)")
        self.gae_lambda = check_number("gae_lambda", gae_lambda, "[0, 1]")
        self.max_kl = None if max_kl is None else check_number("max_kl", max_kl, "(0, inf)")
        self.recurrence = optional_part(recurrence, Recurrence, "recurrence")
        self.return_scaler = ValueNorm() if normalize_values else None
        self.magnet_weight = check_number("magnet_weight", magnet_weight, "[0, inf)")
        self.magnet_tau = check_number("magnet_tau", magnet_tau, "(0, 1]")
        self.communication = optional_part(communication, Communication, "communication")
        self.saturation_weight = check_number("saturation_weight", saturation_weight, "[0, inf)")
        if communication is not None and self.arguments.get("communication") is communication:
            self.arguments["communication"] = self.communication  # with its defaults, which say what its weights mean
        self._players_talk = self.communication is not None
        self._is_gated = self.communication is not None and self.communication.gated
        if self.recurrence is not None:
            self.recurrence.check_for_rollouts()
            if not self.recurrence.stored_state:
                raise ConfigError(
                    "PPO compares its policy with the one that acted, so it needs recurrence.stored_state."
                )

    def build(self, spaces: Spaces) -> None:
        if self.communication is not None:
            self.communication.check_team(spaces)
        super().build(spaces)

    def make_networks(self, features: int) -> None:
        if self.communication is not None:
            self.channel = Channel(self.communication, self.spaces, features, self.activation)
            features = self.channel.size
        self.actor, actor_width = self.layers.trunk(features)
        self.critic, critic_width = self.layers.trunk(self.width_for_critic(features))
        self.critic.append(nn.Linear(critic_width, 1))
        for layer in (*self.actor, *self.critic):
            if isinstance(layer, nn.Linear):
                nn.init.orthogonal_(layer.weight, 1 if layer is self.critic[-1] else nn.init.calculate_gain("relu"))
                nn.init.zeros_(layer.bias)
        self.policy = self.make_policy(actor_width)
        for option in ("magnet_weight", "saturation_weight"):
            if getattr(self, option) and not isinstance(self.policy, CategoricalPolicy):
                raise ConfigError(f"{option} needs discrete actions, or a codec that puts a Box on a grid.")
        if self.communication is not None and self.communication.gated:
            self.gate = binary_policy(actor_width, self.communication.initial_gate_rate)

    def _add_targets(self) -> None:
        """The magnet of Sokota et al. (2023). It reads the present encoder's features."""
        if not self.magnet_weight:
            return
        assert isinstance(self.policy, CategoricalPolicy)
        self.target_actor = copy.deepcopy(self.actor).requires_grad_(False)
        self.target_policy = copy.deepcopy(self.policy).requires_grad_(False)

    def target_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        if not self.magnet_weight:
            return []
        return [(self.actor, self.target_actor), (self.policy, self.target_policy)]

    def target_schedule(self) -> tuple[float, int] | None:
        return (self.magnet_tau, 1) if self.magnet_weight else None

    def make_head(self) -> ActionHead:
        if self.communication is None:
            return StochasticHead(self.actor, self.policy, emits_choice=True)
        if not isinstance(getattr(self, "channel", None), Channel):
            raise ConfigError(
                f"communication needs PPO's networks, so {type(self).__name__}.make_networks must call super()."
            )
        return TalkingHead(self.spaces.team_size, self.channel, self.actor, self.policy, self._gate())

    def data_needs(self) -> Needs:
        needs = Needs(on_policy=True) if self.recurrence is None else self.recurrence.rollout_needs()
        if self._is_gated:
            needs = dataclasses.replace(needs, stored_state=(*needs.stored_state, TALKING))
        return dataclasses.replace(
            needs,
            passes=self.passes,
            max_kl=self.max_kl,
            state_tables=not needs.context,  # a table of states cannot be cut off from its context
            whole_teams=self.communication is not None,
        )

    @torch.no_grad()
    def prepare_rollout(self, rollout: Rollout) -> Rollout:
        """Add advantages, returns and log-probabilities. Rows are single steps, or with a memory sequences."""
        with self.acting.evaluation_mode:
            remembered = RememberedRollout(rollout, self.memory, self.features, self._channel())
            log_prob, values = self._log_probs_and_values(remembered)
            next_values = self._next_values(remembered, values)
        steps = remembered.steps
        if self._live_policy().head.lags:  # the ratio is to the older policy that acted
            log_prob = torch.where(steps["emitted"], steps["extras"][LOG_PROB], log_prob)
        advantage = maths.generalized_advantages(
            steps["reward"] * self.reward_scale,
            values,
            next_values,
            steps["terminated"],
            steps["ended"],
            self.gamma * steps.get("next_sign", 1),
            self._lambdas(steps),
        )
        computed = {"advantage": advantage, "returns": advantage + values, "log_prob": log_prob}
        if self.return_scaler is not None:
            self.return_scaler.observe_returns(computed["returns"], steps["weight"], self.reward_unit)

        fields = {name: field for name, field in fields_of(rollout).items() if not name.startswith("next_")}
        if self.recurrence is None:
            return from_fields(Rollout, map_fields(single_steps, fields | computed))
        size = self.data_needs().steps_per_row(advantage.shape[1])
        rows = cut_into_sequences(map_fields(by_player, fields), map_fields(by_player, computed), self.memory, size)
        if self._players_talk:
            rows = teams_together(rows, len(advantage), self.spaces.team_size)
        return from_fields(Rollout, rows)

    def loss(self, batch: Rollout) -> Loss:
        """The clipped policy loss, plus the value's squared error, minus the entropy bonus."""
        steps, features = unrolled(batch, self.memory, self.features, self._channel())
        weight = steps["weight"] / steps["weight"].sum().clamp(min=1)

        hidden = self.actor(features)
        log_prob, entropy = self.assess_choice(hidden, steps, self.policy, self._gate())
        log_ratio = log_prob - steps["log_prob"]
        if self.recurrence is not None:  # padding is met with another memory, and its ratio could overflow
            log_ratio = torch.where(weight > 0, log_ratio, 0.0)
        advantage = self.scaled_advantage(steps["advantage"], weight)
        policy_loss = maths.clipped_policy_loss(log_ratio, advantage, self.clip_range)

        returns = steps["returns"]
        if self.return_scaler is not None:
            returns = self.return_scaler.scaled(returns, self.reward_unit)
        values = self._critic_output(features, steps.get("critic_obs"))
        value_loss = self.fit_errors(values, returns, weight).square()

        losses = policy_loss.add(value_loss, alpha=self.value_weight)
        if isinstance(self.entropy_weight, Tensor) or self.entropy_weight:
            losses = losses - self.scaled_entropy_weight() * entropy
        if self.magnet_weight:
            losses = losses + self.in_advantage_units(self.magnet_weight) * self._kl_from_magnet(
                features, hidden, steps
            )
        if self.saturation_weight:
            losses = losses + self.in_advantage_units(self.saturation_weight) * self._saturation(hidden, steps)
        total = weight.dot(losses)
        with torch.no_grad():
            change = log_ratio.expm1()
            stats = {
                "policy_loss": policy_loss,
                "value_loss": value_loss,
                "entropy": entropy,
                "kl": change - log_ratio,
                "clipped_share": change.abs() > self.clip_range,
            }
            if self._is_gated:
                stats["gate_open_rate"] = steps["choice"][:, -1]
            means = (torch.stack(list(stats.values())) * weight).sum(1)
        return Loss(total, stats=dict(zip(stats, means, strict=True)))

    def greedy_values(self, obs: Observation, mask: Tensor | None, critic_obs: Observation | None) -> Tensor:
        return self._value(self.features(obs), critic_obs)

    def _channel(self) -> Channel | None:
        return None if self.communication is None else self.channel

    def _gate(self) -> CategoricalPolicy | None:
        return self.gate if self._is_gated else None

    def _kl_from_magnet(self, features: Tensor, hidden: Tensor, steps: Fields) -> Tensor:
        """KL(π ‖ magnet), `[N]`."""
        assert isinstance(self.policy, CategoricalPolicy)
        log_policy = self.policy.log_policy(hidden, steps.get("mask"))
        with torch.no_grad():
            log_magnet = self.target_policy.log_policy(self.target_actor(features), steps.get("mask"))
        return (log_policy.exp() * (log_policy - log_magnet)).sum((-2, -1))

    def _saturation(self, hidden: Tensor, steps: Fields) -> Tensor:
        """That of the policy's logits and of any gate's, `[N]`."""
        assert isinstance(self.policy, CategoricalPolicy)
        saturation = self.policy.saturation(hidden, steps.get("mask"))
        return saturation + self.gate.saturation(hidden, None) if self._is_gated else saturation

    def _critic_output(self, features: Tensor, critic_obs: Observation | None) -> Tensor:
        values = self.layers.run(self.critic, self._critic_input(features, critic_obs))
        return values.float().squeeze(-1)

    def _value(self, features: Tensor, critic_obs: Observation | None) -> Tensor:
        """`[N]`, in the units of the scaled rewards."""
        values = self._critic_output(features, critic_obs)
        return values if self.return_scaler is None else self.return_scaler.unscaled(values, self.reward_unit)

    def _lambdas(self, steps: Fields) -> float | Tensor:
        """GAE's λ. No value is learned where an action was replaced, so the step before takes the later rewards."""
        if "intervened" not in steps:
            return self.gae_lambda
        return torch.where(steps["intervened"].roll(-1, 1), 1.0, self.gae_lambda)

    def _log_probs_and_values(self, rollout: RememberedRollout) -> tuple[Tensor, Tensor]:
        """Both `[B, T, P]`, before any update."""

        def both(steps: Fields, features: Tensor) -> Tensor:
            log_prob, _ = self.assess_choice(self.actor(features), steps, self.policy, self._gate())
            return torch.stack([log_prob, self._value(features, steps.get("critic_obs"))], -1)

        found = rollout.apply(both, map_fields(single_steps, rollout.steps))
        log_probs, values = found.T.contiguous().unflatten(1, rollout.steps["reward"].shape)
        return log_probs, values

    def _next_values(self, rollout: RememberedRollout, values: Tensor) -> Tensor:
        """The values `[B, T, P]` of `next_obs`. Within an episode they are the `values` of the next step."""

        def next_value(steps: Fields, features: Tensor) -> Tensor:
            return self._value(features, steps.get("next_critic_obs"))

        steps = map_fields(single_steps, rollout.steps)
        # Only the CPU can pick rows out for free, and rows of a large team would each need its whole state.
        if not values.is_cpu or is_table(steps.get("critic_obs")):
            return rollout.apply(next_value, steps, to_next=True).view_as(values)
        is_last = rollout.steps["ended"] | (rollout.steps["weight"].roll(-1, 1) == 0)
        if self._players_talk:  # a player's value takes the whole team to work out
            is_last &= rollout.steps["valid"] & ~rollout.steps["terminated"]
            is_last = is_last.any(-1, keepdim=True).expand_as(is_last).clone()
        is_last[:, -1] = True
        last = is_last.flatten().nonzero().squeeze(1)
        after_last = rollout.apply(
            next_value, map_fields(lambda tensor: tensor.index_select(0, last), steps), to_next=True
        )
        return values.roll(-1, 1).flatten().index_copy_(0, last, after_last).view_as(values)


class MAPPO(PPO):
    """PPO for a team, with a critic that also reads the team's state (Yu et al., 2022)."""

    pure = True
    takes_signs = True
    takes_lag = True

    def __init__(self, entropy_weight: float = 0.01, **kwargs: Any) -> None:
        """Further options are those of `PPO`.

        Args:
            entropy_weight: The weight of the entropy bonus in the loss.
        """
        super().__init__(entropy_weight=entropy_weight, **kwargs)

    def data_needs(self) -> Needs:
        return dataclasses.replace(super().data_needs(), team_state=True)
