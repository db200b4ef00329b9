"""What a critic's predictions mean, and which bins they recommend."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from torch import Tensor

from lit_rl import functional as maths
from lit_rl.networks.critics import Choose
from lit_rl.networks.ensembles import Ensemble
from lit_rl.networks.heads import ReturnHead, Returns, ValueScale
from lit_rl.networks.readouts import Prediction


class Critic(Protocol):
    def __call__(
        self, features: Tensor, legal: Tensor | None, path: Tensor | None = None, *, learning: bool = False
    ) -> Prediction:
        """The prediction for all bins. A critic with several levels needs the `path` of bins through them."""

    def search(self, features: Tensor, legal: Tensor | None, choose: Choose) -> tuple[Tensor, Prediction]:
        """The chosen bins, and the prediction along them."""


class Values(NamedTuple):
    head: ReturnHead
    ensemble: Ensemble
    scale: ValueScale
    cvar: float | None = None
    constraint: Callable[[Tensor, Tensor | None], Tensor] | None = None  # from features and legal bins to fewer bins

    def returns(self, prediction: Prediction) -> Returns:
        """A prediction as returns of scaled rewards."""
        returns = self.head.returns(prediction)
        return Returns(self.scale.from_network(returns.atoms), returns.weights) if self.scale.rescales else returns

    def utility(self, prediction: Prediction) -> Tensor:
        """What acting maximises, `[..., D, K]`: the mean or the CVaR, averaged over an ensemble."""
        returns = self.returns(prediction)
        return self.ensemble.average(returns.mean() if self.cvar is None else maths.cvar(*returns, self.cvar))

    def chooser(self, features: Tensor, legal: Tensor | None, tie_tolerance: float = 0.0) -> Choose:
        """How to pick bins for these features. With a tolerance, near ties are broken at random."""
        if self.constraint is not None:
            legal = self.constraint(features, legal)
        if tie_tolerance:
            return lambda prediction: maths.near_tie_argmax(self.utility(prediction), legal, tie_tolerance)
        return lambda prediction: maths.masked_argmax(self.utility(prediction), legal)
