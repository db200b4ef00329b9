"""Return heads: how a critic represents returns, and its loss against a target made of weighted atoms."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lit_rl import functional as maths
from lit_rl.errors import ConfigError, check_count, check_number
from lit_rl.networks.readouts import FixedReadout, ImplicitReadout, Outputs, Prediction, ProposedReadout
from lit_rl.networks.units import SUPPORT, Amount, RewardScaler, ValueScale
from lit_rl.runs.options.recipes import Part

KAPPA = 1.0  # of quantile heads, in scaled rewards


class Returns(NamedTuple):
    """A distribution of returns. The two fields broadcast to `[..., N]`; weights of None are equal."""

    atoms: Tensor
    weights: Tensor | None = None

    def mean(self) -> Tensor:
        if self.weights is not None:
            return (self.atoms * self.weights).sum(-1)
        return self.atoms.squeeze(-1) if self.atoms.shape[-1] == 1 else self.atoms.mean(-1)

    def in_full(self) -> tuple[Tensor, Tensor]:
        """Atoms and weights of one shape."""
        atoms, weights = self
        if weights is None:
            weights = atoms.new_full(atoms.shape[-1:], 1 / atoms.shape[-1])
        atoms, weights = torch.broadcast_tensors(atoms, weights)
        return atoms, weights


class ReturnHead(Part):
    """A representation of returns."""

    degree: ClassVar[int]  # its loss grows with this power of the rewards' scale

    def adapt(self, rewards: RewardScaler) -> None:
        """Tell the agent's reward scale what it needs, before any network is made."""

    def readout(self, outputs: Outputs, scale: ValueScale) -> nn.Module:
        """Make a critic's last layer."""
        raise NotImplementedError

    def returns(self, prediction: Prediction) -> Returns:
        """The distribution that a prediction stands for, in the network's units."""
        return Returns(prediction.values)

    def loss(self, prediction: Prediction, target: Returns, unit: Amount = 1.0) -> Tensor:
        """The loss `[...]` of a picked prediction. `unit` is what 1 in its options comes to in the network's units."""
        raise NotImplementedError

    def error(self, prediction: Prediction, target: Returns, loss: Tensor) -> Tensor:
        """How far off `[...]` the prediction is, for prioritized replay."""
        return (self.returns(prediction).mean() - target.mean()).abs()

    def stats(self, prediction: Prediction, target: Returns) -> dict[str, Tensor]:
        """Further statistics to log."""
        return {}

    def slope(self, error: Tensor, unit: Amount) -> Tensor:
        """About how steeply the loss rises where the expected return is off by `error`, to weigh others against it."""
        raise NotImplementedError


@dataclass(frozen=True)
class MeanHead(ReturnHead):
    """The expected return alone.

    Args:
        kappa: The error at which the loss turns from quadratic to linear. None gives the squared error.
    """

    kappa: float | None = None

    pure = True
    degree = 2

    def __post_init__(self) -> None:
        if self.kappa is not None:
            check_number("kappa", self.kappa, "(0, inf)")

    def readout(self, outputs: Outputs, scale: ValueScale) -> nn.Module:
        return FixedReadout(outputs, None)

    def loss(self, prediction: Prediction, target: Returns, unit: Amount = 1.0) -> Tensor:
        predicted = prediction.values.squeeze(-1)
        wanted = target.mean()
        if wanted.shape != predicted.shape:
            wanted = wanted.expand_as(predicted)
        if self.kappa is None:
            return F.mse_loss(predicted, wanted, reduction="none")
        return F.huber_loss(predicted / unit, wanted / unit, reduction="none", delta=self.kappa) * unit**2

    def slope(self, error: Tensor, unit: Amount) -> Tensor:
        return 2 * error if self.kappa is None else error.clamp(max=self.kappa * unit)


@dataclass(frozen=True)
class CategoricalHead(ReturnHead):
    """Probabilities on a fixed support (Bellemare et al., 2017).

    Args:
        atoms: Points in the support.
        v_min: The lowest discounted return, in the environment's reward units. By default the support follows the
            reward scale, or if one end is given, the other mirrors it. An end of 0 leaves the other to the scale.
        v_max: The highest discounted return.
    """

    atoms: int = 51
    v_min: float | None = None
    v_max: float | None = None

    pure = True
    degree = 0

    def __post_init__(self) -> None:
        check_count("atoms", self.atoms, minimum=2)
        check_number("v_min", self.v_min or 0)
        check_number("v_max", self.v_max or 0)
        low, high = self._ends(self._given_size() or 1.0)
        if low >= high:
            raise ConfigError(f"v_min must be below v_max; got {low:g} and {high:g}. Give both.")

    def adapt(self, rewards: RewardScaler) -> None:
        rewards.fill_support(self._given_size())

    def support(self, reward_scale: Tensor) -> Tensor:
        """The lowest and the highest atom, in scaled rewards."""
        largest = self._given_size()
        if largest is None:
            return torch.tensor(self._ends(SUPPORT))
        return torch.tensor(self._ends(largest)) * reward_scale.cpu()

    def readout(self, outputs: Outputs, scale: ValueScale) -> nn.Module:
        low, high = scale.to_network(self.support(scale.rewards.factor)).tolist()
        return FixedReadout(outputs, torch.linspace(low, high, int(self.atoms)))

    def returns(self, prediction: Prediction) -> Returns:
        return Returns(_grid(prediction), prediction.values.softmax(-1))

    def loss(self, prediction: Prediction, target: Returns, unit: Amount = 1.0) -> Tensor:
        return maths.categorical_loss(prediction.values, maths.project(*target, _grid(prediction)))

    def error(self, prediction: Prediction, target: Returns, loss: Tensor) -> Tensor:
        return loss.abs()

    def slope(self, error: Tensor, unit: Amount) -> Tensor:
        return 1 / error  # a cross-entropy has no unit

    def stats(self, prediction: Prediction, target: Returns) -> dict[str, Tensor]:
        support = _grid(prediction)
        atoms, weights = target.in_full()
        slack = 1e-4 * (support[1] - support[0])
        outside = atoms != atoms.clamp(support[0] - slack, support[-1] + slack)
        return {"outside_support": (weights * outside).sum(-1), "target": target.mean()}

    def _given_size(self) -> float | None:
        return max(abs(self.v_min or 0), abs(self.v_max or 0)) or None

    def _ends(self, size: float) -> tuple[float, float]:
        """`v_min` and `v_max`, of which a missing one is `size` away from 0."""
        low = -size if self.v_min is None else float(self.v_min)
        high = size if self.v_max is None else float(self.v_max)
        return low, high


@dataclass(frozen=True)
class QuantileHead(ReturnHead):
    """Quantiles at fixed fractions (Dabney et al., 2018).

    Args:
        quantiles: How many.
        kappa: The error at which the loss turns from quadratic to linear. Only 0 gives unbiased quantiles.
            By default it follows the reward scale.
    """

    quantiles: int = 16
    kappa: float | None = None

    pure = True
    degree = 1

    def __post_init__(self) -> None:
        check_count("quantiles", self.quantiles)
        check_number("kappa", self.kappa or 0, "[0, inf)")

    def readout(self, outputs: Outputs, scale: ValueScale) -> nn.Module:
        return FixedReadout(outputs, maths.quantile_fractions(int(self.quantiles)))

    def loss(self, prediction: Prediction, target: Returns, unit: Amount = 1.0) -> Tensor:
        fractions = _grid(prediction)
        if self.kappa is None:
            return maths.quantile_loss(prediction.values, fractions, *target, kappa=KAPPA)
        atoms = target.atoms / unit
        return unit * maths.quantile_loss(prediction.values / unit, fractions, atoms, target.weights, self.kappa)

    def slope(self, error: Tensor, unit: Amount) -> Tensor:
        kappa = KAPPA if self.kappa is None else self.kappa * unit
        return self.quantiles / 2 * error / error.clamp(min=kappa)


@dataclass(frozen=True)
class ImplicitQuantileHead(QuantileHead):
    """A quantile function that is trained at random fractions (IQN).

    Args:
        quantiles: Evenly spaced fractions used for acting.
        kappa: The error at which the loss turns from quadratic to linear. Only 0 gives unbiased quantiles.
            By default it follows the reward scale.
        samples: Random fractions for each row of a training batch.
    """

    samples: int = 8

    pure = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("samples", self.samples)

    def readout(self, outputs: Outputs, scale: ValueScale) -> nn.Module:
        return ImplicitReadout(outputs, int(self.samples), int(self.quantiles))


@dataclass(frozen=True)
class LearnedFractionHead(QuantileHead):
    """A quantile function whose fractions are learned too (FQF).

    Args:
        quantiles: Fractions for each state.
        kappa: The error at which the loss turns from quadratic to linear. Only 0 gives unbiased quantiles.
            By default it follows the reward scale.
        fraction_lr_scale: The learning rate of the fractions, as a share of the agent's.
        fraction_entropy_weight: How strongly the fractions are drawn towards even spacing.
    """

    fraction_lr_scale: float = 0.01
    fraction_entropy_weight: float = 0.0

    pure = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("quantiles", self.quantiles, minimum=2)
        check_number("fraction_lr_scale", self.fraction_lr_scale, "(0, inf)")
        check_number("fraction_entropy_weight", self.fraction_entropy_weight, "[0, inf)")

    def readout(self, outputs: Outputs, scale: ValueScale) -> nn.Module:
        return ProposedReadout(outputs, int(self.quantiles), self.fraction_lr_scale)

    def returns(self, prediction: Prediction) -> Returns:
        assert prediction.edges is not None
        return Returns(prediction.values, prediction.edges.detach().diff())

    def loss(self, prediction: Prediction, target: Returns, unit: Amount = 1.0) -> Tensor:
        values, _, edges, edge_values = prediction
        assert edges is not None
        loss = super().loss(prediction, target, unit)
        if edge_values is None:
            return loss
        steering = maths.fraction_loss(edges[..., 1:-1], edge_values, values)
        if self.fraction_entropy_weight:
            widths = edges.diff().clamp(min=1e-12)
            steering = steering + self.fraction_entropy_weight * (widths * widths.log()).sum(-1)
        return loss + (steering - steering.detach())  # only its gradient means anything


def _grid(prediction: Prediction) -> Tensor:
    assert prediction.grid is not None
    return prediction.grid
