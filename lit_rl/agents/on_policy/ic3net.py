"""Teams that learn what to tell one another, and when."""

from typing import Any

import torch
from torch import Tensor, nn

from lit_rl import functional as maths
from lit_rl.backend.torch_internals import is_being_traced
from lit_rl.errors import check_choice, check_count, check_number
from lit_rl.networks.communication import Communication
from lit_rl.networks.layers import Layers
from lit_rl.networks.memory.team import Packing, TeamMemory
from lit_rl.networks.policies import binary_policy
from lit_rl.policies.heads import StochasticHead, TalkingHead
from lit_rl.policies.policy import ActionHead
from lit_rl.training.on_policy import OnPolicyAgent
from lit_rl.types.batches import Fields, Rollout, fields_of, from_fields, map_fields
from lit_rl.types.needs import Needs
from lit_rl.types.protocols import Loss


class IC3Net(OnPolicyAgent):
    """Singh et al., 2019. All players share one network, which REINFORCE trains on whole episodes."""

    pure = True
    memory: TeamMemory

    def __init__(
        self,
        hidden_size: int = 64,
        recurrent: bool = True,
        communication: str = "gated",
        communication_passes: int = 1,
        share_passes: bool = False,
        average_messages: bool = True,
        initial_gate_rate: float = 0.5,
        team_share: float = 0.0,
        backprop_steps: int | None = 10,
        gamma: float = 1.0,
        value_weight: float = 0.01,
        **kwargs: Any,
    ) -> None:
        """Further options are those of `OnPolicyAgent`.

        Args:
            hidden_size: The width of the hidden state, which is also the message.
            recurrent: Keep that state in an LSTM. Otherwise it is made anew at each step.
            communication: `gated` learns when to talk, `always` is CommNet's way, and `none` is IC's and IRIC's.
            communication_passes: Rounds of messages in each step.
            share_passes: Use the same weights in every round.
            average_messages: Divide what a player hears by the number of others. Otherwise it is their sum.
            initial_gate_rate: How often gates open before any learning. Nothing is heard through closed ones, so
                a higher rate finds a use for messages sooner.
            team_share: How much of a player's return is the team's mean: 0 in IC3Net and IRIC, 1 in CommNet and IC.
            backprop_steps: Cut the gradient through time after each this many environment steps. None is never.
            gamma: The discount for one environment step.
            value_weight: The weight of the value's squared error, which trains the policy's layers too.
        """
        super().__init__(gamma=gamma, value_weight=value_weight, **kwargs)
        self.hidden_size = check_count("hidden_size", hidden_size)
        self.communication = check_choice("communication", communication, ("gated", "always", "none"))
        self._players_talk = communication != "none"
        self.recurrent = recurrent
        self.communication_passes = check_count("communication_passes", communication_passes)
        self.share_passes = share_passes
        self.average_messages = average_messages
        self.initial_gate_rate = check_number("initial_gate_rate", initial_gate_rate, "(0, 1)")
        self.team_share = check_number("team_share", team_share, "[0, 1]")
        self.backprop_steps = None if backprop_steps is None else check_count("backprop_steps", backprop_steps)

    def make_networks(self, features: int) -> None:
        size = self.hidden_size
        gated = self.communication == "gated"
        layers = 1 if self.share_passes else self.communication_passes
        self.embed: nn.Module
        if self.residual:
            self.embed, _ = Layers([size], activation=self.activation, residual=True).trunk(features)
        else:
            self.embed = nn.Linear(features, size)
        self.critic = nn.Linear(size, 1)
        self.memory = TeamMemory(
            size,
            self.spaces.team_size,
            recurrent=self.recurrent,
            rounds=self.communication_passes,
            layers=layers,
            backprop_steps=self.backprop_steps,
        )
        if self._players_talk:
            join = "mean" if self.average_messages else "sum"
            part = Communication(join, hidden_size=size, message_size=size, gated=gated)
            self.memory.messages = part.messages(self.spaces, layers=layers)
        self.policy = self.make_policy(size)
        self.gate = binary_policy(size, self.initial_gate_rate) if gated else None

    def policy_encoder(self) -> nn.Module:
        return nn.Sequential(self.encoder, self.embed)

    def make_head(self) -> ActionHead:
        if not self._players_talk:
            return StochasticHead(nn.Identity(), self.policy, emits_choice=True)
        return TalkingHead(self.spaces.team_size, None, nn.Identity(), self.policy, self.gate)

    def data_needs(self) -> Needs:
        return Needs(on_policy=True, whole_episodes=True)

    @torch.no_grad()
    def prepare_rollout(self, rollout: Rollout) -> Rollout:
        """Add each player's returns. A row stays one episode of the whole team."""
        reward = rollout.reward * self.reward_scale
        present = rollout.valid.float()
        goes_on = present * ~(rollout.ended | rollout.terminated)
        returns = maths.discounted_returns(reward * present, self.gamma * goes_on)
        if self.team_share:
            mean = reward.mean(-1, keepdim=True)
            team_returns = maths.discounted_returns(mean, torch.full_like(mean, self.gamma))
            returns = returns.lerp(team_returns, self.team_share)
        return from_fields(Rollout, {**fields_of(rollout), "returns": returns})

    def loss(self, batch: Rollout) -> Loss:
        """REINFORCE for actions and gates, with the critic's value as the baseline."""
        steps, hidden = self.unroll(batch)
        weight = steps["weight"] / steps["weight"].sum().clamp(min=1)
        log_prob, entropy = self.assess_choice(hidden, steps, self.policy, self.gate)
        stats = {"entropy": weight.dot(entropy.detach())}
        if self.gate is not None:
            stats["gate_open_rate"] = weight.dot(steps["choice"][:, -1].float())

        values = self.critic(hidden).float().squeeze(-1)
        advantage = -self.fit_errors(values, steps["returns"], weight)
        policy_loss = weight.dot(-self.scaled_advantage(advantage.detach(), weight) * log_prob)
        value_loss = weight.dot(advantage.square())
        total = policy_loss + self.value_weight * value_loss - self.scaled_entropy_weight() * weight.dot(entropy)
        return Loss(total, stats={**stats, "policy_loss": policy_loss.detach(), "value_loss": value_loss.detach()})

    def unroll(self, batch: Rollout) -> tuple[Fields, Tensor]:
        """The fields and hidden features `[N, ...]` of every player in every step, time first.

        The CPU leaves out what follows an episode's end. A graph has fixed shapes, and an accelerator would make the
        host wait to learn where episodes end, so these give it a weight of 0.
        """
        running = batch.running[..., 0]
        if running.is_cpu and not is_being_traced():
            packing = Packing.of_running(running)
        else:
            packing = Packing.of_all(len(running), running.shape[1], running.device)
        episodes = packing.episodes
        times = packing.times
        if packing.is_padded:  # padding need not be a valid observation, so the first step stands in for it
            times = times * running[episodes, times]
        steps = map_fields(lambda tensor: tensor[episodes, times].flatten(0, 1), fields_of(batch))
        if packing.is_padded:
            steps["weight"] = (batch.weight * batch.running)[episodes, packing.times].flatten()
        features = self.embed(self.features(steps["obs"]))
        return steps, self.memory.unroll_packed(features, self.memory.history(batch), packing)
