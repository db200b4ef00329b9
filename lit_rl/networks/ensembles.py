"""Several Q functions, and how their targets are combined."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lit_rl.errors import check_choice, check_count, check_number
from lit_rl.networks.heads import Returns
from lit_rl.runs.options.recipes import Part

MIX_SHARE_OF_MIN = 0.75


@dataclass(frozen=True)
class Ensemble(Part):
    """Q functions that share the encoder and run in one batched pass. Acting uses their mean.

    Args:
        members: How many.
        reduction: Which gives the target: the `min` or `max` member by expected return, the `mean` of all, or
            a `mix` of 0.75 min and 0.25 max.
        subset: Make each target from only this many members, drawn at random for each update (Chen et al., 2021).
            An actor then follows the mean of all.
    """

    members: int = 2
    reduction: str = "min"
    subset: int | None = None

    pure = True

    def __post_init__(self) -> None:
        check_count("ensemble.members", self.members)
        check_choice("ensemble.reduction", self.reduction, ("min", "mean", "max", "mix"))
        if self.subset is not None:
            check_number("ensemble.subset", check_count("ensemble.subset", self.subset), f"[1, {self.members}]")

    def average(self, values: Tensor) -> Tensor:
        """The mean of the members' `values [M, ...]`. A single member has no such axis."""
        return values if self.members == 1 else values.mean(0)

    def spread(self, shared: Tensor) -> Tensor:
        """The same tensor for every member."""
        return shared if self.members == 1 else shared.expand(self.members, *shared.shape)

    def per_row(self, values: Tensor) -> Tensor:
        """The mean `[B]` of each member's `values [B, ...]`."""
        values = self.average(values)
        if values.numel() == len(values):
            return values.reshape(-1)
        return values.flatten(1).mean(1)

    def batch_loss(self, losses: Tensor, weight: Tensor | None) -> Tensor:
        """One number from each member's `losses [B, ...]`. The members' losses add."""
        if weight is not None:
            losses = self.per_row(losses) * weight
        mean = losses.mean()
        return mean if self.members == 1 else mean * self.members

    def for_actor(self, values: Tensor) -> Tensor:
        """What a deterministic actor maximises, from the members' `values [M, ...]`."""
        return values[0] if self.subset is None else values.mean(0)

    def reduce_values(self, values: Tensor) -> Tensor:
        """The target's value `[...]` from the members' `[M, ...]`."""
        if self.members == 1:
            return values[0]
        return self.reduce(Returns(values.unsqueeze(-1))).mean()

    def reduce(self, returns: Returns, reduction: str | None = None) -> Returns:
        """One distribution `[..., N′]` from the members' `[M, ..., N]`. Averages are mixtures.

        Without a `reduction` it is the target's, and so of the subset.
        """
        if self.members == 1:
            return returns
        if reduction is None and self.subset is not None:
            returns = self._random_subset(returns)
        reduction = reduction or self.reduction
        if reduction in ("min", "max"):
            return _extreme(returns, lowest=reduction == "min")
        if reduction == "mean":
            atoms, weights = returns.in_full()
            return Returns(atoms.movedim(0, -2).flatten(-2), weights.movedim(0, -2).flatten(-2) / len(weights))
        low, low_weights = _extreme(returns, lowest=True).in_full()
        high, high_weights = _extreme(returns, lowest=False).in_full()
        weights = torch.cat([MIX_SHARE_OF_MIN * low_weights, (1 - MIX_SHARE_OF_MIN) * high_weights], -1)
        return Returns(torch.cat([low, high], -1), weights)

    def _random_subset(self, returns: Returns) -> Returns:
        drawn = torch.rand(int(self.members), device=returns.atoms.device).argsort()[: int(self.subset or 0)]
        if returns.weights is None:
            return Returns(returns.atoms.index_select(0, drawn))
        return Returns(*(field.index_select(0, drawn) for field in returns.in_full()))


SINGLE = Ensemble(1)


def _extreme(returns: Returns, *, lowest: bool) -> Returns:
    """For each entry, the whole distribution of the member with the lowest or the highest mean."""
    if returns.weights is None and returns.atoms.shape[-1] == 1:
        return Returns(returns.atoms.amin(0) if lowest else returns.atoms.amax(0))
    means = returns.mean()
    member = means.argmin(0, keepdim=True) if lowest else means.argmax(0, keepdim=True)
    atoms, weights = (field.take_along_dim(member.unsqueeze(-1), 0).squeeze(0) for field in returns.in_full())
    return Returns(atoms, None if returns.weights is None else weights)
