"""An action head that several agents share."""

from torch import Tensor, nn

from lit_rl.networks.policies import CategoricalPolicy, PolicyHead
from lit_rl.policies.actor import Sampled, TensorState
from lit_rl.policies.policy import ActionHead


class StochasticHead(ActionHead):
    """Hidden layers and a distribution over actions. It samples while exploring, and otherwise takes the mode.

    With `emits_choice`, an exploring step also gives the raw sample, which a rollout records.
    """

    pure = True
    ignores_mode = True

    def __init__(self, trunk: nn.Module, distribution: PolicyHead, *, emits_choice: bool = False) -> None:
        super().__init__()
        self.trunk = trunk
        self.distribution = distribution
        self.emits_choice = emits_choice

    def forward(self, features: Tensor, mask: Tensor | None, state: TensorState, exploring: bool) -> Sampled:
        choice = self.distribution.choose(self.trunk(features), mask, exploring=exploring)
        actions = self.distribution.to_action(choice)
        if exploring and self.emits_choice:
            return Sampled(actions, state, choice)
        return Sampled(actions, state)

    def probabilities(self, features: Tensor, mask: Tensor | None) -> Tensor:
        assert isinstance(self.distribution, CategoricalPolicy)
        return self.distribution.log_policy(self.trunk(features), mask).exp()
