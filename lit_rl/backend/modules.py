"""The base of our own layers, and the switch to evaluation mode for all others."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar

from torch import nn

from lit_rl.backend.promises import promises

# Those of torch's layers that our networks use. None behaves differently in evaluation mode.
_WITHOUT_MODES = {
    *(nn.Module, nn.Sequential, nn.ModuleList, nn.ModuleDict),
    *(nn.Flatten, nn.Unflatten, nn.Linear, nn.Conv2d, nn.MaxPool2d, nn.LayerNorm, nn.GroupNorm),
    *(nn.ReLU, nn.SiLU, nn.GELU, nn.ELU, nn.Tanh, nn.LSTMCell, nn.GRUCell, nn.Identity, nn.Embedding),
}


class Module(nn.Module):
    """The base of our own layers, whose attributes mypy checks.

    A class that derives from it directly makes two promises, unless it says otherwise. A class further down that adds
    methods repeats those that it keeps.
    """

    pure: ClassVar[bool]  # what it computes depends on its tensors and its attributes alone, so it can be compiled
    ignores_mode: ClassVar[bool]  # it does the same in evaluation mode, leaving aside its parts
    sealed: ClassVar[bool] = False  # its promises cover its parts too, which are another library's

    if TYPE_CHECKING:
        __getattr__: None  # type: ignore[assignment, misc]  # torch's would let any misspelled name pass

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if Module in cls.__bases__:
            cls.pure = vars(cls).get("pure", True)
            cls.ignores_mode = vars(cls).get("ignores_mode", True)


def outside_sealed(modules: Iterable[nn.Module]) -> list[nn.Module]:
    """The modules without the parts of sealed ones."""
    modules = list(modules)
    sealed = [module for module in modules if isinstance(module, Module) and module.sealed]
    within = {part for module in sealed for child in module.children() for part in child.modules()}
    return [module for module in modules if module not in within]


def may_have_modes(module: nn.Module) -> bool:
    """Whether the module itself, leaving aside its parts, may behave differently in evaluation mode."""
    if type(module) in (nn.LSTM, nn.GRU):
        return bool(module.dropout)
    return type(module) not in _WITHOUT_MODES and not promises(type(module), "ignores_mode")


class EvaluationMode:
    """A context that can be entered for every step, as it touches only the modules that may have modes."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self.modules = list(filter(may_have_modes, outside_sealed(modules)))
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
