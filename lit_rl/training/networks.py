"""An agent's networks apart from the agent, as one group of a team or a snapshot has them.

An agent's class is written for one set of networks, which its methods find on `self`. Here the same methods run on
another set, and no LightningModule is cloned for that.
"""

import functools
import inspect
from typing import Any, cast

import torch
from torch import nn

REGISTERS = ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set")  # where a module holds its parts


class Networks(nn.Module):
    """Holds what `make_networks` makes. It reads any other attribute from its agent, and has that agent's methods.

    A snapshot's has no agent, and holds a copy of the agent's attributes instead.
    """

    pure = True  # leaving aside the agent's class

    def __init__(self, agent_class: type, agent: nn.Module | None = None) -> None:
        super().__init__()
        vars(self).update(agent_class=agent_class, agent=agent)  # the agent holds it, and is no submodule

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, *args: object, **kwargs: object) -> object:
        return self.__getattr__("forward")(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        state = vars(self)
        for register in ("_modules", "_parameters", "_buffers"):
            if name in state[register]:
                return state[register][name]
        if name.startswith("__"):  # copying and pickling must not find the agent's way of doing that
            raise AttributeError(name)

        agent = state["agent"]
        agent_class = state["agent_class"]
        if agent is not None and name in vars(agent):
            return vars(agent)[name]
        for base in agent_class.__mro__:
            if name in vars(base):
                found = vars(base)[name]
                is_bound = hasattr(found, "__get__")  # as methods and properties are
                return found.__get__(_view_class(agent_class)(self), agent_class) if is_bound else found
        if agent is None:
            raise AttributeError(f"A snapshot of {agent_class.__name__} has no attribute {name!r}.")
        return getattr(agent, name)

    def __reduce__(self) -> tuple[Any, ...]:
        """It knows its class before its attributes are restored, as methods among these are looked up in it."""
        return Networks, (self.agent_class,), self.__getstate__()  # type: ignore[no-untyped-call]


class _View:
    """The `self` of an agent's methods while they run on `Networks`, to which it hands every attribute on.

    It claims to be of the agent's class, because `super()` refuses anything else.
    """

    def __init__(self, networks: Networks) -> None:
        vars(self)["networks_behind_view"] = networks

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self.networks_behind_view.agent_class

    def __getattr__(self, name: str) -> Any:
        return getattr(self.networks_behind_view, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.networks_behind_view, name, value)

    def __call__(self, *args: object, **kwargs: object) -> object:
        return self.networks_behind_view(*args, **kwargs)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _view_of, (self.networks_behind_view,)


class _ViewType(type):
    """Lets `type(self).name` find a class attribute of the agent."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(inspect.getattr_static(cls, "viewed_class"), name)


@functools.cache
def _view_class(agent_class: type) -> type[_View]:
    """A `_View` with the name of the agent's class, which error messages give."""
    return cast(type[_View], _ViewType(agent_class.__name__, (_View,), {"viewed_class": agent_class}))


def behind(agent: object) -> object:
    """What a method's `self` stands for: the agent itself, or the `Networks` that the method runs on."""
    return agent.networks_behind_view if isinstance(agent, _View) else agent


def _view_of(networks: Networks) -> _View:
    return _view_class(networks.agent_class)(networks)
