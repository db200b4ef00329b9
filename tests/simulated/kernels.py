"""Each of torch's operations on the device: CUDA's checks, and then the CPU's kernel."""

import functools
import random

import torch
from torch import Tensor

from simulated import generators, memory
from simulated.events import note
from simulated.memory import CPU, CPU_KEY, aten
from simulated.rules import RULES

# The host needs a value, or the size of the result, before it can go on.
SYNCS = {"_local_scalar_dense", "bincount", "equal", "masked_select", "nonzero", "_unique2", "unique_consecutive"}
SYNCS |= {"_unique", "unique_dim"}
INDEXING = {"index", "_index_put_impl_"}
METADATA = {"as_strided", "view", "_reshape_alias", "unfold", "set_", "view_as_real", "view_as_complex", "is_set_to"}
WITHOUT_CPU_ENTRY = {"convolution", "convolution_backward"}
FOR_EACH = {"_foreach_copy_", "_foreach_lerp_.Scalar", "_foreach_add_.Scalar", "_foreach_mul_.Tensor"}
NOT_ON_MPS = {"_fused_adagrad_"}

_SEQUENCES = (list, tuple)
_last_filled = None
_scheduler = random.Random(0)


def install(library):
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    for full_name in torch._C._dispatch_get_all_op_names():
        space, _, short_name = full_name.partition("::")
        name, _, overload = short_name.partition(".")
        if space != "aten" or name in ("resize_", "is_pinned") or has_kernel(full_name, "CompositeImplicitAutograd"):
            continue
        if has_kernel(full_name, "CPU") or short_name in WITHOUT_CPU_ENTRY | FOR_EACH:
            op = getattr(getattr(aten, name), overload or "default")
            run = functools.partial(op.redispatch, CPU_KEY) if name in METADATA else functools.partial(_run, op, name)
            library.impl(op, run, "PrivateUse1")
    library.impl("_copy_from", memory.copy_from, "PrivateUse1")
    library.impl("resize_", memory.resize_, "PrivateUse1")
    for key in ("AutogradPrivateUse1", "PrivateUse1"):
        library.impl("_thnn_fused_lstm_cell", _lstm_cell, key)
        library.impl("_thnn_fused_gru_cell", _gru_cell, key)


def tensors_in(value):
    if isinstance(value, _SEQUENCES):
        return [tensor for part in value for tensor in tensors_in(part)]
    return [value] if isinstance(value, Tensor) else []


def map_tensors(function, value):
    if isinstance(value, _SEQUENCES):
        return type(value)([map_tensors(function, part) for part in value])
    return function(value) if isinstance(value, Tensor) else value


def call_on_host(op, args, kwargs):
    if op._overloadname == "Tensor" and any(type(value) in (int, float, bool) for value in args[:2]):
        return op.overloadpacket(*args, **kwargs)  # a number that torch had wrapped reaches Python as a number
    if RULES.races and not torch.are_deterministic_algorithms_enabled():
        args = _in_any_order(op, args)
    if torch.Tag.nondeterministic_seeded in op.tags:
        return generators.draw(op, args, kwargs)
    return op(*args, **kwargs)


def _in_any_order(op, args):
    if op not in (aten.index_copy_.default, aten.scatter_add_.default):
        return args
    target, axis, index, source = args
    count = source.shape[axis]
    order = torch.tensor(_scheduler.sample(range(count), count))
    index_axis = 0 if op is aten.index_copy_.default else axis
    return target, axis, index.index_select(index_axis, order), source.index_select(axis, order)


def _launches(name, args):
    """CUDA takes a list of tensors in one launch only if all are dense, of one dtype, and laid out in pairs."""
    if name.startswith("empty") or name == "_local_scalar_dense":
        return 0
    if not name.startswith("_foreach"):
        return 1
    lists = [value for value in args if isinstance(value, _SEQUENCES)]
    dense = [torch.empty_like(tensor, device="meta") for tensor in lists[0]]
    are_alike = all(len(set(map(_layout, own))) == 1 for own in zip(dense, *lists, strict=True))
    return 1 if are_alike and len({tensor.dtype for tensor in dense}) == 1 else len(dense)


def _run(op, name, /, *args, **kwargs):
    tensors = tensors_in((*args, *kwargs.values()))
    _check(op, name, args, kwargs, tensors)
    if RULES.recording is None:
        for _ in range(_launches(name, args)):
            note("kernel")
    with torch._C._AutoDispatchBelowADInplaceOrView():
        hosts = {id(tensor): memory.on_host(tensor) for tensor in tensors}
        for out in kwargs.values():
            if isinstance(out, Tensor) and not out.numel():  # borrowed memory cannot grow
                hosts[id(out)] = torch.empty(0, dtype=out.dtype)
        args, values = map_tensors(lambda tensor: hosts[id(tensor)], (args, list(kwargs.values())))
        kwargs = {key: CPU if key == "device" else value for key, value in zip(kwargs, values, strict=True)}
        result = call_on_host(op, args, kwargs)
        if RULES.recording is not None and not name.startswith("empty"):
            RULES.recording.append((op, args, kwargs, result))
        given = {id(hosts[id(tensor)]): tensor for tensor in tensors}
        return map_tensors(
            lambda host: memory.follow(given[id(host)], host) if id(host) in given else memory.on_device(host), result
        )


def _check(op, name, args, kwargs, tensors):
    global _last_filled
    if name in INDEXING:
        _check_indexing(*args[:3])
    elif any(tensor.is_cpu and (tensor.ndim or name.startswith("_fused")) for tensor in tensors):
        raise RuntimeError(f"Expected all tensors to be on the same device, but found the CPU's too in {op}")
    elif name.endswith("_") and isinstance(args[0], Tensor) and args[0].is_cpu:
        raise RuntimeError(f"{op} writes a value of the device into a CPU tensor")
    if name in SYNCS or (name == "repeat_interleave" and kwargs.get("output_size") is None):
        note("sync")
    if name == "normal" and isinstance(args[1], Tensor):  # it checks that no deviation is negative
        note("sync")
    if name in NOT_ON_MPS and RULES.kind == "mps":
        raise NotImplementedError(f"The operator '{op}' is not currently implemented for the MPS device.")
    if name.startswith("_fused_adam") and any(len(set(map(_layout, own))) > 1 for own in zip(*args[:4], strict=True)):
        raise RuntimeError("params, grads, exp_avgs, and exp_avg_sqs must have same dtype, device, and layout")
    _last_filled = args[0].data_ptr() if name == "fill_" else None


def _check_indexing(tensor, indices, value=None):
    indices = tensors_in(indices)
    if tensor.is_cpu:
        raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor (cpu)")
    if value is not None and value.is_cpu and value.ndim:
        raise RuntimeError("Expected all tensors to be on the same device, but the values are on the CPU")
    # In `tensor[indices] = 1`, CUDA leaves the number on the host, while here it has just been filled into a tensor.
    is_number = value is not None and not value.ndim and (value.is_cpu or value.data_ptr() == _last_filled)
    masks = [index for index in indices if index.dtype == torch.bool]
    is_masked_fill = is_number and len(masks) == len(indices) == 1
    if masks and not is_masked_fill:
        note("sync")
    if any(index.is_cpu for index in indices) or (is_number and not is_masked_fill):
        note("h2d-blocking")


def _layout(tensor):
    return tensor.dtype, tuple(stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1)


def _lstm_cell(input_gates, hidden_gates, cell, input_bias=None, hidden_bias=None):
    gates = input_gates + hidden_gates
    admit, keep, new, show = (gates if input_bias is None else gates + input_bias + hidden_bias).chunk(4, 1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * new.tanh()
    return show.sigmoid() * cell.tanh(), cell, cell


def _gru_cell(input_gates, hidden_gates, hidden, input_bias=None, hidden_bias=None):
    if input_bias is not None:
        input_gates, hidden_gates = input_gates + input_bias, hidden_gates + hidden_bias
    given, own = input_gates.chunk(3, 1), hidden_gates.chunk(3, 1)
    new = (given[2] + (given[0] + own[0]).sigmoid() * own[2]).tanh()
    return new + (given[1] + own[1]).sigmoid() * (hidden - new), hidden
