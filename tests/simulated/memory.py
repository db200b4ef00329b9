"""A tensor of the device is a plain tensor whose storage points into the host's memory."""

import torch

from simulated.events import note
from simulated.rules import NAME, RULES

aten = torch.ops.aten
CPU, CPU_KEY = torch.device("cpu"), torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_set_storage, _empty = aten.set_.source_Storage_storage_offset.redispatch, torch.empty


def on_host(tensor):
    """The same memory, as a CPU tensor."""
    return tensor if tensor.is_cpu else _point(_empty(0, dtype=tensor.dtype), tensor)


def on_device(tensor):
    """The same memory, as a tensor of the device."""
    if tensor.dtype == torch.float64 and RULES.kind == "mps":
        raise TypeError("Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't support float64.")
    return _point(torch._C._acc.create_empty_tensor((0,), tensor.dtype), tensor)


def _point(tensor, target):
    """Make `tensor` a view of `target`, whatever their devices."""
    source = target.untyped_storage()
    if not hasattr(source, "on_host"):
        source = _borrowed(owner := source, torch.device(NAME, 0))
        source.on_host = _borrowed(owner, CPU)  # which no kernel can move by resizing it
        source.on_host.owner = owner
    storage = source.on_host if tensor.is_cpu else source
    _set_storage(CPU_KEY, tensor, storage, target.storage_offset(), target.shape, target.stride())
    return tensor


def _borrowed(storage, device):
    return torch._C._construct_storage_from_data_pointer(storage.data_ptr(), device, storage.nbytes())


def follow(tensor, host):
    """A kernel may have given new memory to an output that it had to enlarge."""
    return tensor if tensor.shape == host.shape else _point(tensor, host)


def resize_(tensor, size, memory_format=None):
    return _point(tensor, torch.empty(size, dtype=tensor.dtype))


def copy_from(source, target, non_blocking=False):
    if source.is_cpu:
        note("h2d-async" if non_blocking and is_pinned(source) else "h2d-blocking")
    elif target.is_cpu:
        note("d2h")
    elif RULES.recording is None:
        note("kernel")
    with torch._C._AutoDispatchBelowADInplaceOrView():
        pair = (on_host(target), on_host(source))
        aten.copy_.default(*pair)
    if RULES.recording is not None:
        RULES.recording.append((aten.copy_.default, pair, {}, None))
    return target


def is_pinned(tensor):
    return getattr(tensor.untyped_storage(), "is_page_locked", False)


def _pinned(tensor):
    tensor.untyped_storage().is_page_locked = True
    return tensor


def install():
    torch.Tensor.pin_memory = lambda tensor: tensor if is_pinned(tensor) else _pinned(tensor.clone())
    torch.Tensor.is_pinned = is_pinned
    for name in ("tensor", "empty", "zeros"):
        setattr(torch, name, _able_to_pin(getattr(torch, name)))
    torch.nn.Module._apply = _keeping_parameters(torch.nn.Module._apply)
    torch.Tensor.__deepcopy__ = _cloning_on_device(torch.Tensor.__deepcopy__)


def _cloning_on_device(deepcopy):
    """Torch would copy the storage, for which this device has no allocator."""
    return lambda tensor, memo: tensor.detach().clone() if tensor.device.type == NAME else deepcopy(tensor, memo)


def _able_to_pin(factory):
    def make(*args, pin_memory=False, **kwargs):
        tensor = factory(*args, **kwargs)
        return _pinned(tensor) if pin_memory else tensor

    return make


def _keeping_parameters(apply):
    """Parameters keep their identity when they move between the CPU, CUDA and MPS, but not other devices."""

    def apply_in_place(module, function, recurse=True):
        before = dict(module._parameters)
        apply(module, function, recurse)
        for name, old in before.items():
            if old is not (new := module._parameters[name]):
                torch._C._swap_tensor_impl(old, new)
                module._parameters[name] = old
        return module

    return apply_in_place
