"""The steps that make up one update."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from torch import nn

from lit_rl.errors import ConfigError, check_count
from lit_rl.types.protocols import Loss

B_contra = TypeVar("B_contra", contravariant=True)


@dataclass(frozen=True, eq=False)
class Phase(Generic[B_contra]):
    """A loss, and one optimizer step on it. Each phase sees the weights that the one before has left.

    Args:
        loss: From a batch to a `Loss`.
        trains: The modules or parameters that get its gradient, and no others do. By default all.
        every_updates: Run it in each update whose number, counted from 1, is a multiple of this.
        name: Its loss is logged as `train/<name>_loss`.
    """

    loss: Callable[[B_contra], Loss]
    trains: Sequence[nn.Module | nn.Parameter] | None = None
    every_updates: int = 1
    name: str | None = None

    def __post_init__(self) -> None:
        check_count("A phase's every_updates", self.every_updates)

    def parts(self) -> list[nn.Module | nn.Parameter]:
        """`trains` as a list, which is empty if it is None."""
        if isinstance(self.trains, nn.Module | nn.Parameter):
            return [self.trains]
        return list(self.trains or ())

    def trained_among(self, trainable: list[nn.Parameter]) -> list[nn.Parameter]:
        """Those of the optimizer's parameters that it trains, in the optimizer's order."""
        if self.trains is None:
            return trainable
        named: set[nn.Parameter] = set()
        for part in self.parts():
            if isinstance(part, nn.Module):
                named.update(part.parameters())
            elif isinstance(part, nn.Parameter):
                named.add(part)
            else:
                raise ConfigError(
                    f"A phase's `trains` lists modules or parameters, such as [self.actor]; got {self.parts()!r}."
                )
        trained = [parameter for parameter in trainable if parameter in named]
        if not trained:
            raise ConfigError("A phase trains nothing: its modules are frozen, empty, or no part of the agent.")
        return trained
