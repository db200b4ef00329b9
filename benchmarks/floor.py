"""The matrix products and convolutions of some work, with nothing else."""

import contextlib
from unittest import mock

import torch
from sides import train_ours
from torch.utils._python_dispatch import TorchDispatchMode
from workloads import WARMUP_STEPS

PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward"}


class _Recording(TorchDispatchMode):
    """Calls of the same shapes share their arguments, so they find them in the cache."""

    def __init__(self):
        super().__init__()
        self.calls = []
        self._arguments = {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket.__name__ in PRODUCTS:
            key = repr((func, [(x.shape, x.stride()) if torch.is_tensor(x) else x for x in args]))
            if key not in self._arguments:
                self._arguments[key] = [x.detach().clone() if torch.is_tensor(x) else x for x in args]
            self.calls.append((func, self._arguments[key]))
        return func(*args, **(kwargs or {}))


class _Recorded(Exception):
    pass


def products_of(work):
    """A function that makes those of one uncompiled slice."""
    recording = _Recording()
    starts = []

    def after_update(steps):
        if not starts and steps > WARMUP_STEPS:
            starts.append(steps)
            stack.enter_context(recording)
        elif starts and steps >= starts[0] + work.slice_steps:
            stack.close()
            raise _Recorded

    # Inference mode would hide the products of acting within larger operations.
    with (
        contextlib.ExitStack() as stack,
        contextlib.suppress(_Recorded),
        mock.patch("torch.inference_mode", torch.no_grad),
    ):
        train_ours(work, after_update, fast=False)

    def replay():
        for function, arguments in recording.calls:
            function(*arguments)

    torch.set_flush_denormal(True)
    return replay
