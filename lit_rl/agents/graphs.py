"""Turns a tensor function, backward pass and in-place changes included, into one compiled graph."""

import contextlib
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
    graph.recompile()
    with torch.no_grad():
        compiled: Any = torch._inductor.compile(graph, [*inputs, *aliases], options=INDUCTOR_OPTIONS)
    return lambda tensors: compiled(*tensors, *aliases)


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
