"""Every private call into torch. tests/backend/test_internals.py holds each to its job."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn.modules import module as module_hooks
from torch.optim import optimizer as optimizer_hooks

COMPILER_CACHE = "TORCHINDUCTOR_CACHE_DIR"

T = TypeVar("T")

# One call for a whole list of tensors.
copy_each_ = torch._foreach_copy_
lerp_each_ = torch._foreach_lerp_
add_to_each_ = torch._foreach_add_
multiply_each_ = torch._foreach_mul_
fused_adam_ = torch._fused_adam_
fused_adamw_ = torch._fused_adamw_

_MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


_GLOBAL_HOOKS = [getattr(module_hooks, f"_global{name}") for name in _MODULE_HOOKS]


def module_hook_tables(module: nn.Module) -> list[Mapping[int, object]]:
    """The live tables of hooks that run when the module or one of its parts is called."""
    return _GLOBAL_HOOKS + [getattr(part, name) for part in module.modules() for name in _MODULE_HOOKS]


def step_hook_tables(optimizer: torch.optim.Optimizer) -> list[Mapping[int, object]]:
    """The live tables of hooks that run round the optimizer's step."""
    return [
        optimizer._optimizer_step_pre_hooks,
        optimizer._optimizer_step_post_hooks,
        optimizer_hooks._global_optimizer_pre_hooks,
        optimizer_hooks._global_optimizer_post_hooks,
    ]


def has_gradient_hooks(tensor: Tensor) -> bool:
    return bool(tensor._backward_hooks or tensor._post_accumulate_grad_hooks)


def runs_its_own_hooks(step: T) -> T:
    """Keep torch from wrapping an optimizer's `step` in a profiler range, which costs as much as a small step."""
    vars(step)["hooked"] = True
    return step


def mark_as_stepped(optimizer: torch.optim.Optimizer) -> None:
    """Keep schedules from warning that the optimizer never steps."""
    vars(optimizer)["_opt_called"] = True


def nested_schedulers(scheduler: torch.optim.lr_scheduler.LRScheduler) -> Sequence[object]:
    return getattr(scheduler, "_schedulers", ())


def version_of(tensor: Tensor) -> int:
    """A count that rises with each change in place."""
    return tensor._version


@contextlib.contextmanager
def without_fake_values() -> Iterator[None]:
    """Within it, the tracer notes each node's real value. Making a fake one instead takes most of its time."""
    from torch.fx.experimental import proxy_tensor

    before = proxy_tensor.extract_val
    vars(proxy_tensor)["extract_val"] = lambda value, **_: value
    try:
        yield
    finally:
        vars(proxy_tensor)["extract_val"] = before


def is_being_traced() -> bool:
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None


def chosen_compiler_cache() -> Path | None:
    """`TORCHINDUCTOR_CACHE_DIR`, unless it is the folder among the temporary files that torch puts there itself."""
    chosen = os.environ.get(COMPILER_CACHE)
    if not chosen:
        return None
    folder = Path(chosen).absolute()
    is_default = folder.name.startswith("torchinductor_") and folder.parent == Path(tempfile.gettempdir())
    return None if is_default else folder


@contextlib.contextmanager
def compiling_in(folder: Path) -> Iterator[None]:
    """The compiler keeps the code that it builds in `folder`, and reuses none from elsewhere."""
    from torch._inductor import codecache

    headers = folder / "precompiled_headers"  # these would stay among the temporary files
    places = {"_HEADER_DIR": str(headers), "_HEADER_LOCK_DIR": str(headers / "locks")}
    places_before = {name: vars(codecache)[name] for name in places}
    cache_before = os.environ.get(COMPILER_CACHE)
    vars(codecache).update(places)
    os.environ[COMPILER_CACHE] = str(folder)
    try:
        yield
    finally:
        vars(codecache).update(places_before)
        del os.environ[COMPILER_CACHE]
        if cache_before is not None:
            os.environ[COMPILER_CACHE] = cache_before


def stored_by_rows(tensor: Tensor) -> Tensor:
    """A contiguous tensor that the compiler really stores. It would fold a plain copy into the loops that read it."""
    from torch._inductor.inductor_prims import force_stride_order

    copy = tensor.contiguous()
    return tensor if copy is tensor else cast(Tensor, force_stride_order(copy, copy.stride()))


def onednn_linear(inputs: Tensor, weight: Tensor) -> Tensor:
    """`inputs @ weight.T` by oneDNN, on plain tensors and without gradients."""
    return cast(Tensor, torch.ops.mkldnn._linear_pointwise(inputs, weight, None, "none", [], ""))


def build_library(graph: torch.fx.GraphModule, examples: list[Tensor], options: dict[str, bool]) -> Path:
    """A shared library for the CPU. Where it calls back into torch, a JSON file of the same stem lies beside it."""
    import torch._inductor

    for node in graph.graph.nodes:
        node.meta.clear()  # the tracer's fake tensors are not the compiler's
    return Path(str(torch._inductor.aot_compile(graph, tuple(examples), options=dict(options))))


def load_library(path: Path) -> Callable[[list[Tensor]], Sequence[Tensor]]:
    """The function in a built library. It needs none of the compiler's modules, which take seconds to import."""
    return torch._C._aoti.AOTIModelContainerRunnerCpu(str(path), 1).run


def compile_in_process(
    graph: torch.fx.GraphModule, examples: list[Tensor], options: dict[str, bool]
) -> Callable[[list[Tensor]], Sequence[Tensor]]:
    import torch._inductor

    compiled = cast(Callable[..., Sequence[Tensor]], torch._inductor.compile(graph, list(examples), options=options))
    return lambda tensors: compiled(*tensors)
