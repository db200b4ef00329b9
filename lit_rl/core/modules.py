"""The base of our own layers, and the switch to evaluation mode for all others."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from torch import nn

# Those of torch's layers that our networks use. None behaves differently in evaluation mode.
_WITHOUT_MODES = {
    *(nn.Sequential, nn.ModuleList, nn.Flatten, nn.Linear, nn.Conv2d, nn.MaxPool2d, nn.LayerNorm, nn.GroupNorm),
    *(nn.ReLU, nn.SiLU, nn.GELU, nn.ELU, nn.Tanh, nn.LSTMCell),
}


class Module(nn.Module):
    """A module whose attributes mypy checks."""

    if TYPE_CHECKING:
        __getattr__: None  # type: ignore[assignment, misc]  # torch's would let any misspelled name pass


def may_have_modes(module: nn.Module) -> bool:
    """Whether the module itself, leaving aside its parts, may behave differently in evaluation mode."""
    if type(module) in (nn.LSTM, nn.GRU):
        return bool(module.dropout)
    return type(module) not in _WITHOUT_MODES and not type(module).__module__.startswith("lit_rl.")


class EvaluationMode:
    """A context that can be entered for every step, as it touches only the modules that may have modes."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self._modules = list(filter(may_have_modes, modules))
        self._switched: list[list[nn.Module]] = []

    def __enter__(self) -> None:
        if self._modules:
            self._switched.append([module for module in self._modules if module.training])
            for module in self._switched[-1]:
                vars(module)["training"] = False

    def __exit__(self, *_: object) -> None:
        if self._modules:
            for module in self._switched.pop():
                vars(module)["training"] = True
