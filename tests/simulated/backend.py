"""Makes the device known to torch, to Lightning and to lit_rl."""

import contextlib
import functools
import os

import pytest
import torch
from helpers import run_as_traced
from lightning.pytorch.accelerators import Accelerator
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from lightning.pytorch.trainer.connectors.accelerator_connector import _AcceleratorConnector as Connector
from torch.utils import backend_registration

from lit_rl.backend import devices
from lit_rl.training.compile import tracing as compilation
from simulated import autocast, collectives, generators, kernels, memory, runtime
from simulated.rules import NAME, RULES, Rules, device

NEEDED = {
    backend_registration: ["_setup_privateuseone_for_python_backend"],
    torch._C: ["_acc", "_construct_storage_from_data_pointer", "_swap_tensor_impl"],
}


def missing():
    """What the device needs and this torch lacks."""
    return [name for module, names in NEEDED.items() for name in names if not hasattr(module, name)]


@functools.cache
def install():
    """There is no way back, so this needs a process of its own. The kernels last as long as what it returns."""
    backend_registration._setup_privateuseone_for_python_backend(NAME, runtime)
    torch.autograd.set_multithreading_enabled(False)
    torch.Generator = generators.Generator
    memory.install()
    collectives.install()
    kernels.install(library := torch.library.Library("aten", "IMPL"))
    return library, autocast.install(library)


@contextlib.contextmanager
def in_force(kind):
    """Every Trainer goes to a device of this kind."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in vars(Rules(kind, ranks=int(os.environ.get("WORLD_SIZE", 1)))).items():
            patch.setattr(RULES, name, value)
        if kind == "gpu":
            patch.setattr(torch.cuda, "mem_get_info", runtime.mem_get_info)
        else:
            install()
            patch.setattr(devices, "CUDA", NAME if kind == "cuda" else "cuda")
            patch.setattr(compilation, "compile_graph", run_as_traced)
        patch.setattr(Connector, "__init__", _redirected(Connector.__init__))
        torch.manual_seed(0)
        try:
            yield
        finally:
            torch.use_deterministic_algorithms(False)  # a Trainer sets it for the whole process


def _redirected(connect):
    def connect_to_the_device(connector, **options):
        ranks = RULES.ranks
        if RULES.kind == "gpu":
            strategy = "ddp" if ranks > 1 else "auto"
            return connect(connector, **{**options, "accelerator": "cuda", "strategy": strategy, "devices": ranks})
        if options.get("precision") == "bf16-mixed":  # Lightning would cast for CUDA
            options.update(precision=None, plugins=[MixedPrecision("bf16-mixed", NAME)])
        strategy = DDPStrategy(process_group_backend="gloo") if ranks > 1 else SingleDeviceStrategy(device())
        return connect(connector, **{**options, "accelerator": Simulated(), "strategy": strategy, "devices": ranks})

    return connect_to_the_device


class Simulated(Accelerator):
    setup_device = teardown = lambda *_: None
    parse_devices = staticmethod(int)
    get_parallel_devices = staticmethod(lambda count: [device()] * count)
    auto_device_count = staticmethod(runtime.device_count)
    is_available = staticmethod(runtime.is_available)
    name = staticmethod(lambda: NAME)
