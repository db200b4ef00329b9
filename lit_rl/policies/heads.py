"""The action heads that several agents share."""

import numpy as np
import torch
from torch import Tensor, nn

from lit_rl.errors import ConfigError
from lit_rl.networks.communication import Channel
from lit_rl.networks.policies import CategoricalPolicy, PolicyHead
from lit_rl.policies.actor import Sampled, TensorState
from lit_rl.policies.policy import ActionHead
from lit_rl.types.protocols import ABSENT, LOG_PROB, TALKING, PolicyState


def assess_choice(
    hidden: Tensor, mask: Tensor | None, choice: Tensor, policy: PolicyHead, gate: CategoricalPolicy | None
) -> tuple[Tensor, Tensor]:
    """The log-probability `[N]` of a raw choice, with that of any gate, and the action's entropy `[N]`.

    A gate's entropy earns nothing: that would close the gates of players to whom talking makes no difference.
    """
    if gate is None:
        return policy.assess(hidden, mask, choice)
    log_prob, entropy = policy.assess(hidden, mask, choice[:, :-1])
    gate_log_prob, _ = gate.assess(hidden, None, choice[:, -1:].long())
    return log_prob + gate_log_prob, entropy


class StochasticHead(ActionHead):
    """Hidden layers and a distribution over actions. It samples while exploring, and otherwise takes the mode.

    With `emits_choice`, an exploring step also gives the raw sample, which a rollout records. With a `plan_length`,
    the trunk gives that many rows for each that it takes, and they become a plan.
    """

    pure = True
    ignores_mode = True

    def __init__(
        self, trunk: nn.Module, distribution: PolicyHead, *, emits_choice: bool = False, plan_length: int | None = None
    ) -> None:
        super().__init__()
        self.trunk = trunk
        self.distribution = distribution
        self.emits_choice = emits_choice
        self.plan_length = plan_length

    def forward(self, features: Tensor, mask: Tensor | None, state: TensorState, exploring: bool) -> Sampled:
        hidden = self.trunk(features)
        choice = self.distribution.choose(hidden, mask, exploring=exploring)
        actions = self.distribution.to_action(choice)
        if self.plan_length is not None:
            actions = actions.unflatten(0, (-1, self.plan_length))
        if not (exploring and self.emits_choice):
            return Sampled(actions, state)
        if not self.lags:
            return Sampled(actions, state, choice)
        log_prob, _ = assess_choice(hidden, mask, choice, self.distribution, None)
        return Sampled(actions, state, choice, {LOG_PROB: log_prob})

    def probabilities(self, features: Tensor, mask: Tensor | None, state: TensorState) -> Tensor:
        assert isinstance(self.distribution, CategoricalPolicy)
        first_of_each_plan = slice(None, None, self.plan_length)
        return self.distribution.log_policy(self.trunk(features), mask)[first_of_each_plan].exp()


class TalkingHead(ActionHead):
    """The head of players who pass messages: in its `channel`, or without one in their memory.

    A `gate` chooses whether a player talks in the next step. That choice follows the action's in the raw sample.
    """

    pure = True
    ignores_mode = True
    rows_interact = True

    def __init__(
        self,
        team_size: int,
        channel: Channel | None,
        trunk: nn.Module,
        distribution: PolicyHead,
        gate: CategoricalPolicy | None,
    ) -> None:
        super().__init__()
        self.team_size = team_size
        self.channel = channel
        self.trunk = trunk
        self.distribution = distribution
        self.gate = gate

    def initial_state(self, batch_size: int) -> PolicyState:
        if batch_size % self.team_size:
            raise ConfigError(
                f"Players talk, so the agent needs the observations of all {self.team_size} together: as a "
                f"dictionary by name, or as that many rows for each environment. It got {batch_size}."
            )
        names = [ABSENT] if self.gate is None else [TALKING, ABSENT]
        return {name: np.zeros((batch_size, 1), np.float32) for name in names}

    def forward(self, features: Tensor, mask: Tensor | None, state: TensorState, exploring: bool) -> Sampled:
        hidden = self._hidden(features, state)
        choice = self.distribution.choose(hidden, mask, exploring=exploring)
        actions = self.distribution.to_action(choice)
        if self.gate is not None:
            opens = self.gate.choose(hidden, None, exploring=exploring)
            choice = torch.cat([choice, opens], -1)
            state = {**state, TALKING: opens.float()}
        elif TALKING in state:
            state = {**state, TALKING: torch.ones_like(state[TALKING])}
        if not exploring:
            return Sampled(actions, state)
        if not self.lags:
            return Sampled(actions, state, choice)
        log_prob, _ = assess_choice(hidden, mask, choice, self.distribution, self.gate)
        return Sampled(actions, state, choice, {LOG_PROB: log_prob})

    def probabilities(self, features: Tensor, mask: Tensor | None, state: TensorState) -> Tensor:
        assert isinstance(self.distribution, CategoricalPolicy)
        return self.distribution.log_policy(self._hidden(features, state), mask).exp()

    def _hidden(self, features: Tensor, state: TensorState) -> Tensor:
        if self.channel is None:
            hidden: Tensor = self.trunk(features)
            return hidden
        teams = self.channel.messages.teams(state).packed()
        heard = self.channel(teams.kept(features), teams)
        return teams.restored(self.trunk(heard), features.shape[0])
