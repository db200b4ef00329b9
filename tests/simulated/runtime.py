"""`torch.sim`, with the part of `torch.cuda` that torch and lit_rl call."""

import contextlib
import types

import torch

from simulated.events import note
from simulated.generators import DEFAULT
from simulated.kernels import call_on_host, tensors_in
from simulated.rules import RULES


class Stream:
    def wait_stream(self, other):
        """Kernels run at once, so none is ever waited for."""


class CUDAGraph:
    """Replays the recorded kernels on the recorded memory, with the host's values as they were."""

    def replay(self):
        note("replay")
        with torch.inference_mode():
            for op, args, kwargs, result in self.kernels:
                for old, new in zip(tensors_in(result), tensors_in(call_on_host(op, args, kwargs)), strict=False):
                    if old.data_ptr() != new.data_ptr():
                        old.copy_(new)


_streams = types.SimpleNamespace(current=Stream())
default_generators = (DEFAULT,)
_utils = types.SimpleNamespace(_get_device_index=lambda *_, **__: 0)


def current_stream(device=None):
    return _streams.current


def set_stream(new):
    _streams.current = new


@contextlib.contextmanager
def stream(new):
    before, _streams.current = _streams.current, new
    try:
        yield
    finally:
        _streams.current = before


@contextlib.contextmanager
def graph(recorded, stream=None):
    """As in torch, a capture that fails leaves its own stream as the current one, and the generator unusable."""
    before, _streams.current = _streams.current, stream or Stream()
    recorded.kernels = RULES.recording = []
    DEFAULT.is_capturing = True
    try:
        yield
    except Exception:
        RULES.failed_captures += 1
        raise
    finally:
        RULES.recording = None
    _streams.current, DEFAULT.is_capturing = before, False


def is_current_stream_capturing():
    return RULES.recording is not None


def get_sync_debug_mode():
    return RULES.sync_debug_mode


def set_sync_debug_mode(mode):
    RULES.sync_debug_mode = mode


def device(index):
    return contextlib.nullcontext()


def synchronize(device=None):
    note("sync")


def mem_get_info(device=None):
    return RULES.free_memory, RULES.total_memory


def get_device_name(device=None):
    return "simulated"


def manual_seed_all(seed):
    DEFAULT.manual_seed(seed)


def get_rng_state(device=None):
    return DEFAULT.get_state()


def set_rng_state(state, device=None):
    DEFAULT.set_state(state)


def get_amp_supported_dtype():
    return [torch.bfloat16]


def is_available():
    return True


is_initialized = is_available


def current_device():
    return 0


def device_count():
    return 1


def _is_in_bad_fork():
    return False
