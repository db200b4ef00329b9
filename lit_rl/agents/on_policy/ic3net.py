"""Teams that learn what to tell one another, and when."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_rl import functional as maths
from lit_rl.backend.torch_internals import is_being_traced
from lit_rl.errors import ConfigError, check_choice, check_count, check_number
from lit_rl.networks.communication import CommunicationCore
from lit_rl.networks.layers import Layers
from lit_rl.networks.policies import binary_policy
from lit_rl.policies.actor import Advanced, Sampled, TensorState
from lit_rl.training.on_policy import OnPolicyAgent
from lit_rl.types.batches import Observation, Rollout, fields_of, from_fields, map_fields
from lit_rl.types.needs import RolloutNeeds
from lit_rl.types.protocols import ABSENT, TALKING, Loss, PolicyState


class IC3Net(OnPolicyAgent):
    """Singh et al., 2019. All players share one network, which REINFORCE trains on whole episodes."""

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
        """
        super().__init__(gamma=gamma, **kwargs)
        self.hidden_size = check_count("hidden_size", hidden_size)
        check_choice("communication", communication, ("gated", "always", "none"))
        self.gated, self.average_messages = communication == "gated", average_messages
        self.rows_interact = communication != "none"
        passes = check_count("communication_passes", communication_passes)
        self._core_options = (recurrent, self.rows_interact, passes, share_passes)
        self._initial_gate_rate = check_number("initial_gate_rate", initial_gate_rate, "(0, 1)")
        self.team_share = check_number("team_share", team_share, "[0, 1]")
        self.backprop_steps = None if backprop_steps is None else check_count("backprop_steps", backprop_steps)

    def make_networks(self, features: int) -> None:
        size, block = self.hidden_size, Layers([self.hidden_size], activation=self.activation, residual=True)
        self.embed = block.trunk(features)[0] if self.residual else nn.Linear(features, size)
        self.critic = nn.Linear(size, 1)
        self.core = CommunicationCore(self.hidden_size, *self._core_options)
        self.policy = self.make_policy(self.hidden_size)
        self.gate = binary_policy(self.hidden_size, self._initial_gate_rate) if self.gated else None

    def data_needs(self) -> RolloutNeeds:
        return RolloutNeeds(whole_episodes=True)

    def initial_state(self, batch_size: int) -> PolicyState:
        if self.rows_interact and batch_size % self.spaces.team_size:
            raise ConfigError(
                f"Players talk, so IC3Net needs the observations of all {self.spaces.team_size} together: as a "
                f"dictionary by name, or as that many rows for each environment. It got {batch_size}."
            )
        widths = dict.fromkeys(self.core.state_names, self.hidden_size)
        widths.update({TALKING: 1, ABSENT: 1} if self.rows_interact else {})
        return {name: np.zeros((batch_size, width), np.float32) for name, width in widths.items()}

    def advance(self, obs: Observation, mask: Tensor | None, state: TensorState, exploring: bool) -> Advanced:
        names, team, hearing = self.core.state_names, self.spaces.team_size, None
        if self.rows_interact:
            hearing = self._hearing(state[TALKING].view(-1, team), 1 - state[ABSENT].view(-1, team))
        hidden, memory = self.core(self.embed(self.features(obs)), hearing, tuple(state[name] for name in names))
        choice = self.policy.choose(hidden, mask, exploring=exploring)
        actions, state = self.policy.to_action(choice), {**state, **dict(zip(names, memory, strict=True))}
        if self.gate is not None:
            opens = self.gate.choose(hidden, None, exploring=exploring)
            choice, state[TALKING] = torch.cat([choice, opens], -1), opens.float()
        elif TALKING in state:
            state[TALKING] = torch.ones_like(state[TALKING])
        return Sampled(actions, state, choice) if exploring else (actions, state)

    @torch.no_grad()
    def prepare_rollout(self, rollout: Rollout) -> Rollout:
        reward = rollout.reward * self.reward_scale
        present = rollout.presence()
        goes_on = present * ~(rollout.ended | rollout.terminated)
        returns = maths.discounted_returns(reward * present, self.gamma * goes_on)
        if self.team_share:
            mean = reward.mean(-1, keepdim=True)
            returns = returns.lerp(maths.discounted_returns(mean, torch.full_like(mean, self.gamma)), self.team_share)
        return from_fields(Rollout, {**fields_of(rollout), "returns": returns})

    def loss(self, batch: Rollout) -> Loss:
        rows, hidden = self.unroll(batch)
        choice, weight = rows["choice"], rows["weight"] / rows["weight"].sum().clamp(min=1)
        log_prob, entropy = self.policy.assess(hidden, rows.get("mask"), choice[:, : self.spaces.actions.dims])
        stats = {"entropy": weight.dot(entropy.detach())}
        if self.gate is not None:
            # Its entropy earns nothing: that would close the gates of players to whom talking makes no difference.
            log_prob = log_prob + self.gate.assess(hidden, None, choice[:, -1:].long())[0]
            stats["gate_open_rate"] = weight.dot(choice[:, -1].float())
        error = -self.fit_errors(self.critic(hidden).float().squeeze(-1), rows["returns"], weight)
        policy_loss = weight.dot(-self.scaled_advantage(error.detach(), weight) * log_prob)
        value_loss = weight.dot(error.square())
        total = policy_loss + self.value_weight * value_loss - self.entropy_weight * weight.dot(entropy)
        return Loss(total, stats={**stats, "policy_loss": policy_loss.detach(), "value_loss": value_loss.detach()})

    def unroll(self, batch: Rollout) -> tuple[dict[str, Any], Tensor]:
        """The fields and hidden features `[R, ...]` of every player in every step, time first.

        The CPU leaves out what follows an episode's end. A graph has fixed shapes, and an accelerator would make the
        host wait to learn where episodes end, so these give it a weight of 0.
        """
        team, running = self.spaces.team_size, batch.running[..., 0]
        packs = running.is_cpu and not is_being_traced()
        episodes, times, counts = _steps_taken(running) if packs else _all_steps(running)
        sources = times if packs else times * running[episodes, times]  # padding need not be a valid observation
        rows = map_fields(lambda tensor: tensor[episodes, sources].flatten(0, 1), fields_of(batch))
        if not packs:
            rows["weight"] = (batch.weight * batch.running)[episodes, times].flatten()
        # What a player brings from the step before, unless it is new.
        present = batch.presence() * batch.running
        stays = (present * ~batch.ended)[episodes, times - 1] * (times > 0).unsqueeze(1)
        hearing: Sequence[Tensor | None] = [None] * len(counts)
        if self.rows_interact:
            talking = stays * batch.choice[episodes, times - 1, :, -1]
            hearing = self._hearing(talking, present[episodes, times]).split(counts)
        sizes, turnover = [count * team for count in counts], not packs or not stays[counts[0] :].all()
        inputs = self.embed(self.features(rows["obs"]))
        memory = tuple(inputs.new_zeros(sizes[0], self.hidden_size).float() for _ in self.core.state_names)
        hidden = []
        for time, (own, kept) in enumerate(zip(inputs.split(sizes), stays.view(-1, 1).split(sizes), strict=True)):
            if self.backprop_steps and time % self.backprop_steps == 0:
                memory = tuple(part.detach() for part in memory)
            memory = tuple(part if len(part) == len(own) else part[: len(own)] for part in memory)
            features, memory = self.core(own, hearing[time], tuple(p * kept for p in memory) if turnover else memory)
            hidden.append(features)
        return rows, torch.cat(hidden)

    def _hearing(self, talking: Tensor, alive: Tensor) -> Tensor:
        return maths.hearing_weights(talking if self.gated else alive, alive, self.average_messages)


def _steps_taken(running: Tensor) -> tuple[Tensor, Tensor, list[int]]:
    """The episode and time of each step, and the number of steps at each time.

    Episodes are sorted longest first, so those still running at a time are the first ones of the time before.
    """
    order = running.sum(1).argsort(descending=True, stable=True)
    times, ranks = running[order].T.nonzero().unbind(1)
    return order[ranks], times, times.bincount().tolist()


def _all_steps(running: Tensor) -> tuple[Tensor, Tensor, list[int]]:
    (episodes, length), steps = running.shape, torch.arange(running.numel(), device=running.device)
    return steps % episodes, steps // episodes, [episodes] * length
