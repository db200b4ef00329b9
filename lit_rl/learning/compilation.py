"""Turns a tensor function, backward pass and in-place changes included, into one compiled graph."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch._inductor
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

Function = Callable[[Sequence[Tensor]], Sequence[Tensor]]

INDUCTOR_OPTIONS = {
    "fallback_random": True,  # the same random numbers as the default path
    "size_asserts": False,
    "alignment_asserts": False,
}
INDUCTOR_REORDERS_DRAWS = torch.__version__ < "2.13"
SHAPE_ONLY_DRAWS = {getattr(torch.ops.aten, name) for name in ("rand", "rand_like", "randint", "randn", "randn_like")}


def compile_function(function: Function, inputs: Sequence[Tensor], state: Sequence[Tensor]) -> Function:
    """Trace `function` once, for inputs of these shapes. Nothing is ever traced again.

    `state` is every tensor that it reads or changes beside its inputs. It is left as it was.
    """
    count = len(inputs)
    with _restoring(state):
        # The tracer follows tensors by identity, so modules need not be called in a functional form.
        graph = make_fx(lambda *tensors: list(function(tensors[:count])))(*inputs, *state)
    graph.graph.set_codegen(torch.fx.CodeGen())  # plain positional arguments, of which some are dropped below
    graph.graph.eliminate_dead_code()
    aliases = []
    placeholders = [node for node in graph.graph.nodes if node.op == "placeholder"]
    for node, tensor in zip(placeholders[count:], state, strict=True):
        if node.users:
            aliases.append(tensor.detach())
        else:
            graph.graph.erase_node(node)
    draws = _lift_draws(graph.graph) if INDUCTOR_REORDERS_DRAWS else []
    graph.recompile()
    with _restoring(state):
        examples: list[Any] = [*(draw() for draw in draws), *inputs, *aliases]
    with torch.no_grad():
        compiled: Any = torch._inductor.compile(graph, examples, options=INDUCTOR_OPTIONS)
    return lambda tensors: compiled(*[draw() for draw in draws], *tensors, *aliases)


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


class CudaGraph:
    """Records the kernels of `function` and replays them, which takes one launch."""

    def __init__(self, function: Function, inputs: Sequence[Tensor], state: Sequence[Tensor]) -> None:
        self._function = function  # the graph points into its kernels and constants
        self._inputs = [tensor.clone() for tensor in inputs]
        self._graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        with _restoring(state):
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                for _ in range(3):  # libraries allocate and tune on their first calls
                    function(self._inputs)
            torch.cuda.current_stream().wait_stream(side)
            with torch.cuda.graph(self._graph):
                self._outputs = function(self._inputs)

    def __call__(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        torch._foreach_copy_(self._inputs, list(inputs))
        self._graph.replay()
        return [output.clone() for output in self._outputs]


@contextlib.contextmanager
def _restoring(state: Sequence[Tensor]) -> Iterator[None]:
    saved = [tensor.detach().clone() for tensor in state]
    with torch.random.fork_rng(devices=[state[0].device] if state[0].is_cuda else []):
        try:
            yield
        finally:
            for tensor, value in zip(state, saved, strict=True):
                tensor.detach().copy_(value)
