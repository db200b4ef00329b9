"""The simulated device refuses and counts what a real one would, so that tests on it can fail."""

import numpy as np
import pytest
import simulated
import torch

from lit_rl.backend.cuda_graphs import CudaGraph
from lit_rl.backend.devices import free_memory, is_cuda, to_device, widest_float
from lit_rl.backend.torch_internals import copy_each_


def fail_on_the_device():
    assert torch.ones((), device=simulated.device()).item() == 2


def test_a_failure_is_reported_with_its_values():
    with pytest.raises(pytest.fail.Exception, match=r"assert 1\.0 == 2"):
        simulated.run(fail_on_the_device)


@simulated.on("cuda", "gpu")
def test_devices_do_not_mix():
    device = simulated.device()
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2, device=device) + torch.ones(2)
    with pytest.raises(RuntimeError, match="device type for generator"):
        torch.rand(2, device=device, generator=torch.Generator())
    own, host = torch.Generator(device).manual_seed(1), torch.get_rng_state()
    with pytest.raises(RuntimeError, match="wrong size"):
        own.set_state(host)
    state, first = own.get_state(), torch.randint(99, (9,), device=device, generator=own)
    own.set_state(state)
    torch.rand(2, device=device)
    assert torch.equal(first, torch.randint(99, (9,), device=device, generator=own))
    assert torch.equal(host, torch.get_rng_state())


@simulated.on("cuda", "gpu")
def test_each_wait_is_counted():
    device = simulated.device()
    values = torch.arange(4, device=device)
    waiting = [values.cpu, values.nonzero, values[0].item, lambda: values[values > 1], lambda: values[[0, 1]]]
    waiting += [lambda: torch.ones(2).to(device), lambda: values.__setitem__(values[:1].clone(), torch.tensor(0))]
    for action in waiting:
        with simulated.counting() as events:
            action()
        assert events.of(*simulated.WAITS).total() == 1, (waiting.index(action), events)
    with simulated.counting() as events:
        values[values > 1] = 0
        values[values.clone()] += to_device(np.arange(4), device)
    assert not events.of(*simulated.WAITS)


@simulated.on("cuda")
def test_it_poses_as_cuda():
    device = simulated.device()
    simulated.set_free_memory(123)
    assert is_cuda(device) and free_memory(device) == 123 and widest_float(device) == torch.float64
    factor = [2]
    graph = CudaGraph(lambda inputs: [inputs[0] * factor[0]], [torch.zeros(2, device=device)], device)
    factor[0] = 3
    with simulated.counting() as events:
        (doubled,) = graph([to_device(np.ones(2, np.float32), device)])
    assert doubled.tolist() == [2, 2]
    assert {kind: count for (kind, _), count in events.items()} == {"h2d-async": 1, "kernel": 2, "replay": 1}


@simulated.on("cuda")
def test_each_launch_is_counted():
    floats = [torch.ones(4, device=simulated.device()) for _ in range(4)]
    mixed = [floats[0], floats[1].long()]
    launches = {
        lambda: floats[0].view(2, 2).T.unsqueeze(0): 0,
        lambda: floats[0].new_empty(3): 0,
        lambda: floats[0].clone(): 1,
        lambda: (floats[0] + 1).sum(): 2,
        lambda: copy_each_(floats[:2], floats[2:]): 1,
        lambda: copy_each_(mixed, mixed): 2,
    }
    for number, (action, expected) in enumerate(launches.items()):
        with simulated.counting() as events:
            action()
        assert events.of(*simulated.LAUNCHES).total() == expected, number


@simulated.on("cuda", "gpu")
def test_mixed_precision_casts_products_down_and_normalisations_up():
    values = torch.ones(2, 2, device=simulated.device())
    with torch.autocast(simulated.device().type, torch.bfloat16):
        product = values @ values
        normalised = torch.layer_norm(product, [2])
    assert (product.dtype, normalised.dtype) == (torch.bfloat16, torch.float32)


@simulated.on("mps")
def test_it_poses_as_mps():
    device = simulated.device()
    assert not is_cuda(device) and to_device(np.ones(2), device).dtype == torch.float32
    with pytest.raises(TypeError, match="float64"):
        torch.ones(2, device=device).double()
