"""CUDA graphs, which replay all the kernels of a function in one launch."""

import contextlib
import functools
import gc
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar, cast

import torch
from torch import Tensor

from lit_rl.backend.devices import Function, keeping_generators
from lit_rl.backend.packing import Packing
from lit_rl.backend.trees import map_tree, tree_leaves
from lit_rl.errors import first_line

T = TypeVar("T")

TUNING_RUNS = 2  # libraries allocate and tune on their first calls, and may wait for the device then
MAX_JOBS = 32  # each graph keeps the memory of its own tensors


class CudaGraph:
    """Records the kernels of `function`, which runs it a few times.

    A call takes three launches at most: one copy of all inputs, the replay, and one copy of all outputs.
    """

    def __init__(self, function: Function, inputs: Sequence[Tensor], device: torch.device) -> None:
        self._function = function  # the graph points into its kernels and constants
        self._input_packing = Packing(inputs, device)
        self._inputs = self._input_packing.pack(inputs, self._input_packing.empty())
        run = functools.partial(function, self._input_packing.views(self._inputs))
        cuda = torch.get_device_module(device)
        with cuda.device(device):
            stream = cuda.Stream()  # torch's own for captures stays on the first device that had one
            self._output_packing = Packing(_warm_up(run, stream, device), device)
            self._outputs = self._output_packing.empty()
            self._graph = cuda.CUDAGraph()
            gc.collect()  # an old graph that is freed during a capture makes it fail
            with _recovering(device), cuda.graph(self._graph, stream=stream):
                self._output_packing.pack(run(), self._outputs)

    def __call__(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        self._input_packing.pack(inputs, self._inputs)
        self._graph.replay()
        if not len(self._outputs):
            return []
        return self._output_packing.views(self._outputs.clone())

    def release(self) -> None:
        """Give its memory back. It cannot be called any more."""
        del self._graph, self._function, self._inputs, self._outputs


class CudaGraphs:
    """The graphs of one run. There are none before `start` and after `stop`."""

    def __init__(self) -> None:
        self._device: torch.device | None = None
        self._on_failure: Callable[[str], None] | None = None
        self._graphs: weakref.WeakSet[CudaGraph] = weakref.WeakSet()
        self._jobs: dict[Hashable, tuple[CudaGraph, object]] = {}  # each with a tree like its outputs
        self._met: set[Hashable] = set()

    @property
    def are_in_use(self) -> bool:
        return self._device is not None

    def start(self, device: torch.device, on_failure: Callable[[str], None]) -> None:
        """`on_failure` is told why a job could not be recorded, which has stopped all graphs."""
        self._device = device
        self._on_failure = on_failure

    def stop(self) -> None:
        for graph in list(self._graphs):
            graph.release()
        self._graphs.clear()
        self._jobs.clear()
        self._met.clear()
        self._device = None
        self._on_failure = None

    def record(self, function: Function, inputs: Sequence[Tensor]) -> CudaGraph:
        assert self._device is not None
        graph = CudaGraph(function, inputs, self._device)
        self._graphs.add(graph)
        return graph

    def run(self, job: Hashable, function: Callable[..., T], *inputs: Tensor, changes: Sequence[Tensor] = ()) -> T:
        """The function's outputs, a tree of tensors. While graphs are in use, a job that comes again is replayed.

        `job` must tell apart all that the function reads on the host, and the shapes of the inputs. Recording runs
        it several times. So `changes` must name each tensor that a second run would change again.
        """
        if job in self._met and job not in self._jobs and len(self._jobs) < MAX_JOBS:
            with _keeping(changes):
                self._record_job(job, function, inputs)
        if job not in self._jobs:
            if self.are_in_use:
                self._met.add(job)
            return function(*inputs)
        graph, tree = self._jobs[job]
        outputs = iter(graph(inputs))
        return cast(T, map_tree(lambda _: next(outputs), tree))

    def _record_job(self, job: Hashable, function: Callable[..., object], inputs: Sequence[Tensor]) -> None:
        assert self._device is not None
        assert self._on_failure is not None
        on_failure = self._on_failure
        tree: object = None

        def on_tensors(tensors: Sequence[Tensor]) -> list[Tensor]:
            nonlocal tree
            outputs = function(*tensors)
            tree = map_tree(Tensor.numel, outputs)  # its structure, without its memory
            return tree_leaves(outputs)

        try:
            with keeping_generators(self._device):
                graph = self.record(on_tensors, inputs)
        except RuntimeError as error:
            self.stop()
            on_failure(f"recording a CUDA graph failed ({first_line(error)})")
        else:
            self._jobs[job] = graph, tree


def _warm_up(run: Callable[[], Sequence[Tensor]], stream: torch.Stream, device: torch.device) -> Sequence[Tensor]:
    """The outputs of a last run on `stream`, which raises if it waits for the device.

    A capture would find that too, but one that fails can leave the allocator unusable.
    """
    cuda = torch.get_device_module(device)
    main = cuda.current_stream()
    stream.wait_stream(main)
    try:
        with cuda.stream(stream):
            for _ in range(TUNING_RUNS):
                run()
            with _refusing_waits(device):
                return run()
    finally:
        main.wait_stream(stream)


@contextlib.contextmanager
def _keeping(tensors: Sequence[Tensor]) -> Iterator[None]:
    values = [tensor.detach().clone() for tensor in tensors]
    yield
    for tensor, value in zip(tensors, values, strict=True):
        tensor.detach().copy_(value)


@contextlib.contextmanager
def _refusing_waits(device: torch.device) -> Iterator[None]:
    cuda = torch.get_device_module(device)
    before = cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        cuda.set_sync_debug_mode(before)


@contextlib.contextmanager
def _recovering(device: torch.device) -> Iterator[None]:
    """Torch stays on the stream of a capture that failed, and its generator then refuses to draw."""
    cuda = torch.get_device_module(device)
    main = cuda.current_stream()
    try:
        yield
    except Exception:
        cuda.set_stream(main)
        generator = cuda.default_generators[cuda.current_device()]
        generator.graphsafe_set_state(generator.clone_state())
        raise
