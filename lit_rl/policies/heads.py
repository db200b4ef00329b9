"""An action head that several agents share."""

from torch import Tensor, nn

from lit_rl.networks.policies import PolicyHead
from lit_rl.policies.actor import Sampled, TensorState
from lit_rl.policies.policy import ActionHead


class StochasticHead(ActionHead):
    """Hidden layers and a distribution over actions. It samples while exploring, and otherwise takes the mode."""

    pure = True
    ignores_mode = True

    def __init__(self, trunk: nn.Module, distribution: PolicyHead) -> None:
        super().__init__()
        self.trunk = trunk
        self.distribution = distribution

    def forward(self, features: Tensor, mask: Tensor | None, state: TensorState, exploring: bool) -> Sampled:
        choice = self.distribution.choose(self.trunk(features), mask, exploring=exploring)
        return Sampled(self.distribution.to_action(choice), state, choice)
