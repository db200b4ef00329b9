"""Turns a tensor function, backward pass and in-place changes included, into one compiled graph."""

import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from typing import cast

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from lit_rl.backend.devices import Function, generator_state, in_float32, set_generator_state
from lit_rl.backend.torch_internals import without_fake_values
from lit_rl.training.compile.graph_cache import compile_graph

INDUCTOR_OPTIONS = {
    "fallback_random": True,  # the same random numbers as the uncompiled path
    "pattern_matcher": False,  # it would undo the rewrites for the CPU
    "size_asserts": False,
    "alignment_asserts": False,
}
INDUCTOR_REORDERS_DRAWS = torch.__version__ < "2.13"
SHAPE_ONLY_DRAWS = {getattr(torch.ops.aten, name) for name in ("rand", "rand_like", "randint", "randn", "randn_like")}


class Savepoint:
    """Some tensors and torch's random generators as they are now."""

    def __init__(self, tensors: Sequence[Tensor], device: torch.device) -> None:
        self._saved = [(tensor.detach(), tensor.detach().clone()) for tensor in tensors]
        self._device = device
        self._host_generator = torch.get_rng_state()
        self._device_generator = generator_state(device)

    def restore(self) -> None:
        for tensor, value in self._saved:
            tensor.copy_(value)
        torch.set_rng_state(self._host_generator)
        if self._device_generator is not None:
            set_generator_state(self._device_generator, self._device)


def trace(function: Function, inputs: Sequence[Tensor], state: Sequence[Tensor]) -> torch.fx.GraphModule:
    """Run `function` once, and note its operations. `state` is every tensor that it uses beside its inputs."""
    # The tracer follows tensors by identity, so modules need not be called in a functional form.
    with without_fake_values() if inputs[0].is_cpu else contextlib.nullcontext():
        graph = make_fx(lambda *tensors: list(function(tensors[: len(inputs)])))(*inputs, *state)
    graph.graph.eliminate_dead_code()
    return graph


def compile_trace(graph: torch.fx.GraphModule, inputs: Sequence[Tensor], state: Sequence[Tensor]) -> Function:
    """The traced function for inputs of these shapes. Compiling may draw random numbers."""
    graph.graph.set_codegen(torch.fx.CodeGen())  # plain positional arguments, of which some are dropped below
    aliases = []
    placeholders = [node for node in graph.graph.nodes if node.op == "placeholder"]
    for node, tensor in zip(placeholders[len(inputs) :], state, strict=True):
        if node.users:
            aliases.append(tensor.detach())
        else:
            graph.graph.erase_node(node)
    aliases += _lift_constants(graph, inputs[0].device)
    draws = _lift_draws(graph.graph) if INDUCTOR_REORDERS_DRAWS else []
    graph.recompile()
    # The trace holds the casts of mixed precision already, and leaves them out where they must not be.
    with torch.no_grad(), in_float32(inputs[0].device):
        compiled = compile_graph(graph, [*(draw() for draw in draws), *inputs, *aliases], INDUCTOR_OPTIONS)

    def call(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        return compiled([*map(operator.call, draws), *tensors, *aliases])

    kind = inputs[0].device.type
    if torch.is_autocast_enabled(kind):
        return cast(Function, torch.autocast(kind, enabled=False)(call))
    return call


def _lift_constants(graph: torch.fx.GraphModule, device: torch.device) -> list[Tensor]:
    """Turn the other tensors that the function read into the graph's last inputs, or it would keep copies of them."""
    lifted: dict[Tensor, torch.fx.Node] = {}
    last = graph.graph.find_nodes(op="placeholder", sort=True)[-1]
    for node in graph.graph.find_nodes(op="get_attr"):
        tensor = getattr(graph, node.target)
        is_literal = any(user.target is torch.ops.aten.lift_fresh_copy.default for user in node.users)
        if isinstance(tensor, Tensor) and tensor.device == device and not is_literal:
            if tensor not in lifted:
                with graph.graph.inserting_after(last):
                    last = lifted[tensor] = graph.graph.placeholder(f"constant_{len(lifted)}")
            node.replace_all_uses_with(lifted[tensor], propagate_meta=not lifted[tensor].meta)
            graph.graph.erase_node(node)
    return [tensor.detach() for tensor in lifted]


def _lift_draws(graph: torch.fx.Graph) -> list[Callable[[], Tensor]]:
    """Turn random draws into the graph's first inputs. Returns what makes them, in the program's order."""

    def blank(node: torch.fx.Node) -> Tensor:
        like = node.meta["val"]
        return torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=like.device)

    draws: list[Callable[[], Tensor]] = []
    nodes = list(graph.nodes)
    for node in nodes:
        if getattr(node.target, "overloadpacket", None) in SHAPE_ONLY_DRAWS:
            draws.append(functools.partial(node.target, *torch.fx.map_arg(node.args, blank), **node.kwargs))
            with graph.inserting_before(nodes[0]):
                node.replace_all_uses_with(graph.placeholder(f"draw_{len(draws)}"), propagate_meta=True)
            graph.erase_node(node)
    return draws
