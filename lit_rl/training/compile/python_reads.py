"""The Python values that traced code has read. Its graph holds them as constants, and is stale once one changes.

While the code runs, a profile hook collects the names that its functions mention. Whatever those names lead to,
from the agent and from the functions' globals and closures, is noted with the value that it had at first sight.
That is more than was read, which at worst sends a run to the default path.
"""

import collections
import contextlib
import cProfile
import functools
import gc
import operator
import random
import sys
import types
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lit_rl.backend.torch_internals import MODULE_REGISTERS, version_of

Probe = Callable[[], object]

_LIBRARIES = {
    "torch",
    "tensordict",
    "numpy",
    "sympy",
    "mpmath",
    "optree",
    "typing_extensions",
    *sys.stdlib_module_names,
}
_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic)
_CODE = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType, property, staticmethod, classmethod)
_WRITTEN_IN_C = (types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)
_COLLECTIONS = (list, tuple, set, frozenset, collections.deque)
MAX_ITEMS = 2000  # of one container, as all are compared before every call
_SHAPED_BY_VALUES = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"}


class _ValuesIntoPython(TorchFunctionMode):
    """Reports the calls through which a tensor's values leave the trace."""

    def __init__(self, report: Callable[[str], None]) -> None:
        super().__init__()
        self._report = report

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        name = getattr(func, "__name__", "")
        if name in ("tolist", "numpy", "__array__"):
            self._report("a tensor's tolist()" if name == "tolist" else "a tensor as a NumPy array")
        elif name in ("tensor", "as_tensor", "asarray", "new_tensor") and _listed_tensors(args):
            self._report(f"torch.{name} of a list of tensors")
        elif name in _SHAPED_BY_VALUES or (name == "where" and len(args) == 1 and not kwargs):
            self._report(f"the shape of {name}()")
        elif name == "__getitem__" and any(index.dtype == torch.bool for index in _listed_tensors([args[1:]])):
            self._report("the shape of a tensor that is indexed by a mask")
        if not isinstance(func, _WRITTEN_IN_C) or any(map(callable, args)):
            return func(*args, **(kwargs or {}))
        hook = sys.getprofile()
        sys.setprofile(None)  # only the tracer runs within it, and the hook would make that several times slower
        try:
            return func(*args, **(kwargs or {}))
        finally:
            sys.setprofile(hook)


class PythonReads:
    def __init__(self, state: list[Tensor]) -> None:
        """Changes within the tensors of `state` reach the graph."""
        self._state, self._ignored = set(state), set[str]()
        self._unwatchable: str | None = None
        self.ran_users_code = False
        self._names: set[str] = set()
        self._followed: dict[types.CodeType, bool] = {}
        self._seen: dict[int, object] = {}
        self._namespaces: list[tuple[Mapping[str, object], str]] = []
        self._keys: list[set[str]] = []
        self._sizes: list[int] = []
        self._probes: list[Probe] = []
        self._values: list[object] = []
        self._labels: list[str] = []

    def ignore(self, name: str) -> None:
        self._ignored.add(name)

    def watch(self, label: str, probe: Probe) -> None:
        """`probe` gives a value that `==` can compare."""
        self._probes.append(probe)
        self._values.append(probe())
        self._labels.append(label)

    @contextlib.contextmanager
    def recording(self, *roots: object) -> Iterator[None]:
        for root in roots:
            self._visit(root, "self")
        drawn, other_hook, collects = _global_draws(), sys.getprofile(), gc.isenabled()
        gc.disable()  # finalisers and the collector's callbacks would count as the agent's code
        sys.setprofile(self._on_event)
        try:
            with _ValuesIntoPython(functools.partial(setattr, self, "_unwatchable")):
                yield
        finally:
            other_hook.enable() if isinstance(other_hook, cProfile.Profile) else sys.setprofile(other_hook)
            if collects:
                gc.enable()
        if _global_draws() != drawn:
            self._unwatchable = "Python's or NumPy's random numbers"

    def changed(self) -> str | None:
        """What is no longer as it was, or cannot be told to be."""
        if self._unwatchable is not None:
            return self._unwatchable
        with contextlib.suppress(LookupError, AttributeError):
            if list(map(operator.call, self._probes)) == self._values:
                return self._new_name()
        probes = zip(self._labels, self._probes, self._values, strict=True)
        return next(label for label, probe, value in probes if _differs(probe, value))

    def _new_name(self) -> str | None:
        """One that was missing, or was looked up in a class, and has been set since."""
        if (sizes := [len(names) for names, _ in self._namespaces]) == self._sizes:
            return None
        self._sizes = sizes
        for (names, label), before in zip(self._namespaces, self._keys, strict=True):
            if new := [name for name in (names.keys() - before) & self._names if _is_watched(names[name], label)]:
                return _joined(label, min(new))
        return None

    def _on_event(self, frame: types.FrameType, event: str, called: object) -> None:
        if event == "call":
            if frame.f_code not in self._followed:
                self._enter(frame)
            if not self._followed[frame.f_code] and frame.f_back and self._followed.get(frame.f_back.f_code):
                self._enter_library(frame)
        elif event == "c_call" and self._followed.get(frame.f_code):
            name = getattr(called, "__name__", "")
            if getattr(called, "__module__", None) == "time" or name in ("now", "urandom"):
                self._unwatchable = f"{name}()"

    def _enter(self, frame: types.FrameType) -> None:
        code = frame.f_code
        self._followed[code] = not _is_library(module := frame.f_globals.get("__name__"))
        if self._followed[code]:
            is_import = code.co_name == "find_spec"
            self.ran_users_code |= not (is_import or str(module).startswith(("lit_rl.", "torch.", "namedtuple_")))
            self._add_names(code)
            self._add_namespace(frame.f_globals, "")

    def _enter_library(self, frame: types.FrameType) -> None:
        """A library's method may read the state of an object that the agent holds, as a schedule's does."""
        if frame.f_globals.get("__name__") == "random":
            self._unwatchable = "Python's or NumPy's random numbers"
        elif id(owner := frame.f_locals.get("self")) in self._seen and not isinstance(owner, nn.Module | Tensor):
            self._add_names(frame.f_code)

    def _add_names(self, code: types.CodeType) -> None:
        texts = (constant for constant in code.co_consts if isinstance(constant, str))  # as for `getattr`
        new = {code.co_name, *code.co_names, *texts} - self._names - self._ignored
        self._names |= new
        for names, label in list(self._namespaces):
            self._follow(names, label, new)

    def _add_namespace(self, names: Mapping[str, object], label: str) -> None:
        if self._is_new(names):
            self._namespaces.append((names, label))
            self._keys.append(set(names))
            self._sizes.append(len(names))
            self._follow(names, label, self._names)

    def _follow(self, names: Mapping[str, object], label: str, wanted: set[str]) -> None:
        for name in sorted(wanted.intersection(names)):
            if _is_watched(names[name], label):
                self._watch_entry(functools.partial(operator.getitem, names, name), _joined(label, name))
            else:
                self._visit(names[name], _joined(label, name))

    def _watch_entry(self, read: Probe, label: str) -> None:
        if isinstance(value := read(), _PLAIN):
            self.watch(label, read)
        else:
            self.watch(label, lambda: read() is value)
            self._visit(value, label)

    def _visit(self, value: object, label: str) -> None:
        if isinstance(value, _PLAIN) or not self._is_new(value):
            return
        if isinstance(value, Tensor):
            self._visit_tensor(value, label)
        elif isinstance(value, np.ndarray):
            self.watch(label, value.tobytes)
        elif isinstance(value, np.random.Generator):
            self.watch(label, lambda: str(value.bit_generator.state))
        elif isinstance(value, np.random.RandomState | random.Random | Iterator):
            self._unwatchable = label
        elif isinstance(value, types.FunctionType):
            self._visit_function(value, label)
        elif isinstance(value, type):
            if not _is_library(value.__module__):
                self._add_namespace(vars(value), value.__name__)
            for base in value.__bases__:
                self._visit(base, label)
        elif isinstance(value, types.ModuleType):
            if not _is_library(value.__name__):
                self._add_namespace(vars(value), value.__name__)
        else:
            self._visit_object(value, label)

    def _visit_tensor(self, tensor: Tensor, label: str) -> None:
        if tensor in self._state:
            self.watch(label, lambda: (tensor.data_ptr(), tensor.requires_grad))
        else:
            self.watch(label, lambda: (tensor.data_ptr(), tensor.is_inference() or version_of(tensor)))

    def _visit_function(self, function: types.FunctionType, label: str) -> None:
        if _is_library(function.__module__):
            return
        self._visit(function.__defaults__, label)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # an empty cell
                self._watch_entry(functools.partial(getattr, cell, "cell_contents"), name)

    def _visit_object(self, value: object, label: str) -> None:
        if isinstance(value, (dict, *_COLLECTIONS)):
            self._visit_items(value, label)
        elif isinstance(
            value, types.MethodType | types.BuiltinMethodType | functools.partial | property | staticmethod
        ):
            for name in ("__self__", "__func__", "func", "args", "keywords", "fget"):
                self._visit(getattr(value, name, None), label)
        for name in (name for name in getattr(type(value), "__slots__", ()) if hasattr(value, name)):
            if not _is_library(type(value).__module__):
                self._watch_entry(functools.partial(getattr, value, name), _joined(label, name))
        for names in (own := getattr(value, "__dict__", {}), *(own[key] for key in MODULE_REGISTERS if key in own)):
            if names or isinstance(value, nn.Module):
                self._add_namespace(names, label)
        if isinstance(value, nn.Sequential | nn.ModuleList | nn.ModuleDict):
            for name, child in value.named_children():
                self._visit(child, _joined(label, name))
        self._visit(type(value), label)

    def _visit_items(self, items: Collection[object], label: str) -> None:
        if len(items) > MAX_ITEMS:
            self._unwatchable = label
        elif isinstance(items, tuple | frozenset):
            for item in items:
                self._visit(item, label)
        elif isinstance(items, set):
            self.watch(label, items.copy)
        else:
            self.watch(label, items.__len__)
            for key in list(items) if isinstance(items, dict) else range(len(items)):
                self._watch_entry(functools.partial(_item, items, key), f"{label}[{key!r}]")

    def _is_new(self, value: object) -> bool:
        if id(value) in self._seen:
            return False
        self._seen[id(value)] = value  # held, so that its id is not used again
        return True


def _is_watched(value: object, owner: str) -> bool:
    """A module's functions and classes are not, so one that is imported lazily is no change."""
    return owner.startswith("self") or not isinstance(value, _CODE)


def _is_library(module: str | None) -> bool:
    """Of torch, only the layers have options that a user may change."""
    if module is None or module == __name__:
        return True
    is_layer = module.startswith("torch.nn.modules.") and module != "torch.nn.modules.module"
    return module.partition(".")[0] in _LIBRARIES and not is_layer


def _listed_tensors(values: Sequence[object]) -> list[Tensor]:
    """Those within the lists and tuples among `values`, at any depth."""
    items = [item for value in values if isinstance(value, list | tuple) for item in value]
    return [item for item in items if isinstance(item, Tensor)] + (_listed_tensors(items) if items else [])


def _global_draws() -> str:
    state = np.random.get_state(legacy=False)["state"]
    return f"{hash(random.getstate())} {state['pos']} {hash(state['key'].tobytes())}"


def _item(items: Any, key: object) -> object:
    return items[key]


def _differs(probe: Probe, value: object) -> bool:
    try:
        return bool([probe()] != [value])
    except (LookupError, AttributeError):
        return True


def _joined(label: str, name: str) -> str:
    return f"{label}.{name}" if label else name
