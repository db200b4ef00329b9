"""Mixed precision as on CUDA, for the main operations: products are cast down, and normalisations and losses up."""

import functools

import torch

from simulated.kernels import map_tensors
from simulated.memory import aten
from simulated.rules import NAME

KEY = "AutocastPrivateUse1"
NARROW = (aten.linear, aten.matmul, aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten.conv2d)
WIDE = (aten.layer_norm, aten.group_norm, aten.mse_loss, aten.huber_loss, aten.exp, aten.log, aten.softplus)


def install(library):
    """The fallback for all other operations lasts as long as what this returns."""
    for operations, dtype in ((NARROW, torch.bfloat16), (WIDE, torch.float32)):
        for operation in operations:
            library.impl(operation.default, functools.partial(_cast_and_run, operation.default, dtype), KEY)
    fallback = torch.library.Library("_", "IMPL")
    fallback.fallback(torch.library.fallthrough_kernel, KEY)
    return fallback


def _cast_and_run(op, dtype, *args, **kwargs):
    with torch.autocast(NAME, enabled=False):
        return op(*map_tensors(lambda tensor: tensor.to(dtype), args), **kwargs)
