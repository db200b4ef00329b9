"""What keeps a graph true to its code. A graph holds each Python value that the code read as a constant.

So only classes that promise `pure = True` are compiled: as under `jax.jit`, what they compute depends on tensors and
on their attributes alone. `Attributes` tells when one of those is set, and `Tripwires` catches the usual ways in which
the promise is broken by mistake.
"""

import contextlib
import functools
import inspect
import itertools
import operator
import random
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lit_rl.backend.lightning_internals import HOOK_COUNT, HOOK_NAME, TRAINER
from lit_rl.backend.modules import outside_sealed
from lit_rl.backend.promises import answering_base, promises
from lit_rl.backend.torch_internals import version_of

_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
_SET_BY_EVERY_HOOK = (HOOK_NAME, HOOK_COUNT)
_CONSTANT_IN_A_RUN = ("world_size", "global_rank", "local_rank")
_SHAPED_BY_VALUES = ("nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount")


class _Table(NamedTuple):
    """The attributes of an object, or the entries of a list or a dictionary among them."""

    label: str
    live: dict[Any, object] | list[object]
    saved: dict[Any, object]
    takes_new_names: bool


class Attributes:
    """The attributes of an agent as they are now, with those of its modules and of its parts that have a `pure`."""

    def __init__(self, roots: Mapping[str, nn.Module], state: Collection[Tensor]) -> None:
        """`roots` has the agent first. Changes within the tensors of `state` reach a graph."""
        self._state = set(state)
        self._objects: list[object] = []
        self._tables: list[_Table] = []
        self._probes: list[tuple[str, Callable[[], object], object]] = []
        modules = [pair for label, root in roots.items() for pair in root.named_modules(prefix=label)]
        self._seen = {id(module) for _, module in modules}
        watched = set(outside_sealed(module for _, module in modules))
        for label, module in modules:
            if module in watched:
                self._add_object(label, module)
        self._views = [table.live.values() if isinstance(table.live, dict) else table.live for table in self._tables]
        self._values = list(itertools.chain.from_iterable(self._views))
        self._unread = [place for place, name in enumerate(self._tables[0].saved) if name in _SET_BY_EVERY_HOOK]

    def impure(self) -> str | None:
        """What makes no promise to be pure, in words."""
        classes = sorted({type(part).__name__ for part in self._objects if not _is_pure(type(part))})
        if classes:
            return f"only classes that say `pure = True` are compiled, and these do not: {', '.join(classes)}"
        for part in self._objects:
            for name, value in vars(part).items():
                method = getattr(type(part), name, None)
                if inspect.isfunction(method) and callable(value) and getattr(value, "__func__", None) is not method:
                    return f"{type(part).__name__}.{name} has been replaced on the instance"
        return None

    def watch(self, label: str, probe: Callable[[], object]) -> None:
        """Also watch what `probe` gives, which `==` can compare."""
        self._probes.append((label, probe, probe()))

    def are_untouched(self) -> bool:
        """A quick test. If it fails, `changed` and `added` say whether that matters."""
        values = list(itertools.chain.from_iterable(self._views))
        if len(values) != len(self._values):
            return False
        for place in self._unread:
            self._values[place] = values[place]
        before = self._values
        self._values = values
        return all(map(operator.is_, values, before)) and all(probe() == value for _, probe, value in self._probes)

    def changed(self) -> str | None:
        """The name of something that has another value now."""
        for table in self._tables:
            entries = _entries(table.live)
            if len(entries) > len(table.saved) and not table.takes_new_names:
                return table.label
            for name, saved in table.saved.items():
                if name not in _SET_BY_EVERY_HOOK and (name not in entries or not _is_same(entries[name], saved)):
                    return f"{table.label}.{name}"
        return next((label for label, probe, value in self._probes if probe() != value), None)

    def added(self) -> str | None:
        """The name of an attribute that is new."""
        for table in self._tables:
            for name in _entries(table.live):
                if name not in table.saved:
                    return f"{table.label}.{name}"
        return None

    def _add_object(self, label: str, part: object) -> None:
        self._objects.append(part)
        self._tables.append(_Table(label, vars(part), dict(vars(part)), takes_new_names=True))
        for name, value in vars(part).items():
            if name not in _OF_EVERY_MODULE:
                self._add_value(f"{label}.{name}", value)
            elif value:  # the tables of parameters, buffers and submodules; hooks are watched elsewhere
                self._add_value(label, value)

    def _add_value(self, label: str, value: object) -> None:
        if id(value) in self._seen:
            return
        self._seen.add(id(value))
        if isinstance(value, Tensor):
            self.watch(label, functools.partial(_place_of if value in self._state else _place_and_version_of, value))
        elif isinstance(value, np.ndarray):
            self.watch(label, value.tobytes)
        elif isinstance(value, dict | list | tuple):
            if not isinstance(value, tuple):
                self._tables.append(_Table(label, value, _entries(value), takes_new_names=False))
            for key, item in _entries(value).items():
                self._add_value(f"{label}.{key}", item)
        elif (isinstance(value, nn.Module) or hasattr(type(value), "pure")) and hasattr(value, "__dict__"):
            self._add_object(label, value)


def _is_pure(cls: type) -> bool:
    """Whether it promises so, or its code is that of one of torch's layers."""
    base = answering_base(cls, "pure")
    return promises(cls, "pure") or getattr(nn, base.__name__, None) is base


def _entries(container: dict[Any, object] | Sequence[object]) -> dict[Any, object]:
    return dict(container) if isinstance(container, dict) else dict(enumerate(container))


def _is_same(value: object, saved: object) -> bool:
    """Whether it is the same object, or an equal number, text or bound method."""
    is_plain = isinstance(saved, int | float | str) or inspect.ismethod(saved)
    return value is saved or (is_plain and type(value) is type(saved) and value == saved)


def _place_of(tensor: Tensor) -> object:
    return tensor.data_ptr(), tensor.requires_grad


def _place_and_version_of(tensor: Tensor) -> object:
    """For a tensor that is no part of the state, whose `float()` a trace would take as a constant."""
    return tensor.data_ptr(), tensor.is_inference() or version_of(tensor)


class Tripwires(TorchFunctionMode):
    """Notes where traced code reads the run's progress or global random numbers, or takes values out of tensors."""

    def __init__(self) -> None:
        super().__init__()
        self.tripped: str | None = None

    @contextlib.contextmanager
    def around(self, agent: nn.Module) -> Iterator[None]:
        attributes = vars(agent)
        real = {name: attributes[name] for name in ("clock", TRAINER)}
        draws = _global_draws()
        attributes.update({name: _Watched(value, self) for name, value in real.items()})
        try:
            with self:
                yield
        finally:
            attributes.update(real)
        if _global_draws() != draws:
            self.tripped = "Python's or NumPy's random numbers"

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        name = getattr(func, "__name__", "")
        if name == "tolist":
            self.tripped = "a tensor's tolist()"
        elif name in ("numpy", "__array__"):
            self.tripped = "a tensor as a NumPy array"
        elif name in ("tensor", "as_tensor", "asarray", "new_tensor") and any(True for _ in _listed_tensors(args)):
            self.tripped = f"torch.{name} of a list of tensors"
        elif name in _SHAPED_BY_VALUES or (name == "where" and len(args) == 1 and not kwargs):
            self.tripped = f"the shape of {name}()"
        elif name == "__getitem__" and any(index.dtype == torch.bool for index in _listed_tensors([args[1:]])):
            self.tripped = "the shape of a tensor that is indexed by a mask"
        return func(*args, **(kwargs or {}))


class _Watched:
    """Stands in for the Trainer or the clock, and reports what is read of it."""

    def __init__(self, real: object, tripwires: Tripwires) -> None:
        self._real = real
        self._tripwires = tripwires

    def __getattr__(self, name: str) -> object:
        if name not in _CONSTANT_IN_A_RUN:
            self._tripwires.tripped = f"the run's {name}"
        return getattr(self._real, name)


def _listed_tensors(values: Iterable[object]) -> Iterator[Tensor]:
    """Those within the lists and tuples among `values`, at any depth."""
    for value in values:
        if isinstance(value, list | tuple):
            yield from (item for item in value if isinstance(item, Tensor))
            yield from _listed_tensors(value)


def _global_draws() -> object:
    state = np.random.get_state(legacy=False)["state"]
    return random.getstate(), state["pos"], state["key"].tobytes()
