"""Ranks on the device. Gloo carries their tensors, under NCCL's rule that none may be on the CPU."""

import torch.distributed as dist

from simulated.events import note
from simulated.memory import on_host


def install():
    dist.all_reduce, dist.broadcast = _through_host(dist.all_reduce), _through_host(dist.broadcast)
    dist.all_gather_object = _waiting(dist.all_gather_object)
    join = dist.init_process_group
    dist.init_process_group = lambda *args, device_id=None, **kwargs: join(*args, **kwargs)


def _through_host(collective):
    def run(tensor, *args, **kwargs):
        if tensor.is_cpu:
            raise RuntimeError("No backend type associated with device type cpu")
        return collective(on_host(tensor), *args, **kwargs)

    return run


def _waiting(collective):
    """NCCL sends objects as tensors of the device, and reads them back."""

    def run(*args, **kwargs):
        note("sync")
        return collective(*args, **kwargs)

    return run
