"""The base of our own layers, and the switch to evaluation mode for all others."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from torch import Tensor, nn

from lit_rl.backend.torch_internals import quickest_call

# Those of torch's layers that our networks use. None behaves differently in evaluation mode.
_WITHOUT_MODES = {
    *(nn.Sequential, nn.ModuleList, nn.Flatten, nn.Linear, nn.Conv2d, nn.MaxPool2d, nn.LayerNorm, nn.GroupNorm),
    *(nn.ReLU, nn.SiLU, nn.GELU, nn.ELU, nn.Tanh, nn.LSTMCell),
}


class Module(nn.Module):
    """mypy checks its attributes, and it is cheap to call: at small widths torch's call costs as much as a layer."""

    if TYPE_CHECKING:
        __getattr__: None  # type: ignore[assignment, misc]  # torch's would let any misspelled name pass
    else:
        __call__ = property(quickest_call)


class Sequential(Module, nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        for layer in self:
            x = quickest_call(layer)(x)
        return x


def may_have_modes(module: nn.Module) -> bool:
    """Whether the module itself, leaving aside its parts, may behave differently in evaluation mode."""
    if type(module) in (nn.LSTM, nn.GRU):
        return bool(module.dropout)
    return type(module) not in _WITHOUT_MODES and not type(module).__module__.startswith("lit_rl.")


class EvaluationMode:
    """A context that can be entered for every step, as it touches only the modules that may have modes."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self.modules = list(filter(may_have_modes, modules))
        self._switched: list[list[nn.Module]] = []

    def __enter__(self) -> None:
        if self.modules:
            self._switched.append([module for module in self.modules if module.training])
            for module in self._switched[-1]:
                vars(module)["training"] = False

    def __exit__(self, *_: object) -> None:
        if self.modules:
            for module in self._switched.pop():
                vars(module)["training"] = True
