"""Compiled graphs that outlast a run. For the CPU each is a shared library, which a later run only has to load."""

import atexit
import functools
import hashlib
import inspect
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import platformdirs
import torch
from filelock import FileLock
from torch import Tensor

from lit_rl.backend import torch_internals as internals
from lit_rl.backend.private_files import make_private_folder
from lit_rl.training.compile import cpu_rewrites
from lit_rl.training.compile.watchdog import watching_compiler


def compile_graph(
    graph: torch.fx.GraphModule, examples: list[Tensor], options: dict[str, bool]
) -> Callable[[list[Tensor]], Sequence[Tensor]]:
    folder = cache_folder()
    what = f"a graph of {count_operations(graph):,} operations"
    if not all(tensor.is_cpu for tensor in examples):
        with watching_compiler(what), internals.compiling_in(folder / "inductor"):
            return internals.compile_in_process(graph, examples, options)
    library = folder / f"{_fingerprint(graph, examples, options)}.so"
    if not _is_whole(library):
        with FileLock(library.with_suffix(".lock")):  # so that of several ranks or runs only one compiles
            if not _is_whole(library):
                with watching_compiler(what), internals.compiling_in(folder / "inductor"):
                    built = internals.build_library(cpu_rewrites.rewritten(graph, examples), examples, options)
                _store(built, library)
    return internals.load_library(library)


def count_operations(graph: torch.fx.GraphModule) -> int:
    return sum(node.op == "call_function" for node in graph.graph.nodes)


def cache_folder() -> Path:
    """A folder that no other account can write to, as what lies there is run."""
    candidates = [platformdirs.user_cache_path("lit_rl", appauthor=False) / "graphs"]
    chosen = internals.chosen_compiler_cache()
    if chosen is not None:
        candidates.insert(0, chosen / "lit_rl")
    for folder in candidates:
        if make_private_folder(folder):
            return folder
        warnings.warn(f"Compiled graphs are not kept in {folder}: it is no folder of yours alone.", stacklevel=1)
    return _folder_of_this_process()


@functools.cache
def _folder_of_this_process() -> Path:
    folder = tempfile.mkdtemp(prefix="lit_rl-graphs-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _store(built: Path, library: Path) -> None:
    if built.with_suffix(".json").exists():
        shutil.copy(built.with_suffix(".json"), library.with_suffix(".json"))
    os.replace(shutil.copy(built, library.with_suffix(".partial")), library)
    library.with_suffix(".sha256").write_bytes(_checksum(library))


def _is_whole(library: Path) -> bool:
    """Whether it matches its checksum. Loading one that a crash has cut short would kill the process."""
    try:
        return library.with_suffix(".sha256").read_bytes() == _checksum(library)
    except FileNotFoundError:
        return False


def _checksum(library: Path) -> bytes:
    calls = library.with_suffix(".json")
    return hashlib.sha256(library.read_bytes() + (calls.read_bytes() if calls.exists() else b"")).digest()


def _fingerprint(graph: torch.fx.GraphModule, examples: list[Tensor], options: dict[str, bool]) -> str:
    """A digest of all that the library depends on. Nodes that share the folder may differ in processors."""
    constants = [getattr(graph, str(node.target)) for node in graph.graph.nodes if node.op == "get_attr"]
    layouts = [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in (*examples, *constants)]
    machine = torch.__version__, sorted(torch.cpu.get_capabilities().items()), torch.get_num_threads()
    switches = torch.are_deterministic_algorithms_enabled(), torch.get_float32_matmul_precision()
    digest = hashlib.sha256(repr((graph.code, layouts, options, machine, switches)).encode())
    digest.update(inspect.getsource(cpu_rewrites).encode())
    for constant in constants:
        digest.update(constant.detach().contiguous().view(-1).view(torch.uint8).numpy())
    return digest.hexdigest()
