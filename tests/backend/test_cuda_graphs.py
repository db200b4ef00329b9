"""Recording CUDA graphs: what crosses their border, their streams, their memory, and captures that fail."""

import gc
import warnings
import weakref

import pytest
import simulated
import torch
from helpers import SMALL, assert_close_weights, fit, make_agent, make_data, make_trainer
from lightning.pytorch.callbacks import LambdaCallback
from simulated.rules import RULES
from torch import nn

import lit_rl
from lit_rl.backend import cuda_graphs
from lit_rl.backend.cuda_graphs import CudaGraph, CudaGraphs
from lit_rl.backend.packing import copied_together
from lit_rl.training.compile import fast_path

ON_BOTH = pytest.mark.parametrize("kind", ["cuda", pytest.param("gpu", marks=pytest.mark.gpu)])


def runtime():
    return torch.get_device_module(simulated.device())


def test_packed_tensors_keep_their_values_and_the_order_of_their_axes():
    images = torch.rand(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    tensors = [
        images,
        torch.tensor(True),
        torch.arange(7)[::2],
        torch.zeros(0, 3),
        torch.rand(3, 5, dtype=torch.float64)[:1, 2],
        torch.rand(1, dtype=torch.bfloat16).expand(3),
    ]
    copies = copied_together(tensors)
    torch.testing.assert_close(copies, tensors, rtol=0, atol=0)
    assert copies[0].stride() == images.stride()
    assert len({copy.untyped_storage().data_ptr() for copy in copies}) == 1
    assert copies[0].data_ptr() != images.data_ptr()


@simulated.on("cuda", "gpu")
def test_a_graph_is_captured_on_its_warm_stream_after_the_garbage_is_collected():
    class Cycle:
        pass

    garbage = Cycle()
    garbage.itself = garbage
    reference = weakref.ref(garbage)
    del garbage
    streams = set()
    while_capturing = []

    def note(inputs):
        streams.add(runtime().current_stream())
        if runtime().is_current_stream_capturing():
            while_capturing.append(reference())
        return [inputs[0] + 1]

    gc.disable()
    try:
        CudaGraph(note, [torch.zeros(2, device=simulated.device())], simulated.device())
    finally:
        gc.enable()
    assert while_capturing == [None]
    assert len(streams) == 1
    assert runtime().current_stream() not in streams


@simulated.on("cuda", "gpu")
def test_a_run_frees_its_graphs_and_a_second_run_records_its_own(monkeypatch):
    made = []

    class Watched(runtime().CUDAGraph):
        def replay(self):
            made.append(weakref.ref(self))
            super().replay()

    monkeypatch.setattr(runtime(), "CUDAGraph", Watched)
    agents = []
    for _ in range(2):
        made.clear()
        agents.append(make_agent("DQN", fast=True))
        fit(agents[-1], "CartPole-v1", 52)
        assert made
        assert not any(graph() for graph in made)
    assert_close_weights(*agents)


@simulated.on("cuda", "gpu")
def test_statistics_do_not_keep_large_gradients_alive(monkeypatch):
    monkeypatch.setattr(fast_path, "MAX_KEPT_BYTES", 0)
    buffers = []

    def look(trainer, agent, outputs, *_):
        gradient = next(parameter.grad for parameter in agent.parameters() if parameter.requires_grad)
        buffers.append({tensor.untyped_storage().data_ptr() for tensor in (gradient, outputs["loss"])})

    agent = make_agent("DQN", fast=True, optimizer="SGD")
    fit(agent, "CartPole-v1", 48, [LambdaCallback(on_train_batch_end=look)])
    assert agent.run_state.fast_path.is_on
    assert len(buffers[-1]) == 2


@pytest.mark.gpu
@pytest.mark.filterwarnings("error:.*The fast path")
def test_one_process_records_on_one_gpu_and_then_on_another():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    agents = []
    with torch.cuda.device(0):  # Lightning leaves the last one selected
        for index in range(2):
            agents.append(make_agent("DQN", fast=True))
            make_trainer(accelerator="cuda", devices=[index]).fit(agents[-1], make_data("CartPole-v1", 52))
    assert_close_weights(*agents)


@simulated.on("cuda", "gpu")
def test_a_job_is_recorded_when_it_comes_again_and_recording_changes_nothing(monkeypatch):
    monkeypatch.setattr(cuda_graphs, "MAX_JOBS", 1)
    device = simulated.device()
    total = torch.zeros(2, device=device)
    calls = []

    def add(amount):
        calls.append(None)
        return {"total": total.add_(amount + torch.rand(2, device=device)).clone()}

    def four_sums(graphs, job):
        torch.manual_seed(0)
        total.zero_()
        amounts = torch.arange(4.0, device=device)
        return [graphs.run(job, add, amount, changes=[total]) for amount in amounts]

    graphs = CudaGraphs()
    expected = four_sums(graphs, "first")
    graphs.start(device, pytest.fail)
    for job, calls_once_met in (("first", 0), ("one too many", 4)):
        torch.testing.assert_close(four_sums(graphs, job), expected, rtol=0, atol=0)
        calls.clear()
        four_sums(graphs, job)
        assert len(calls) == calls_once_met


@simulated.on("cuda", "gpu")
def test_a_job_that_waits_is_never_captured_and_stops_all_graphs():
    values = torch.ones(2, device=simulated.device())
    mode = runtime().get_sync_debug_mode()
    reasons = []

    def wait():
        assert not runtime().is_current_stream_capturing()
        return values * values.sum().item()

    graphs = CudaGraphs()
    graphs.start(simulated.device(), reasons.append)
    assert [graphs.run("wait", wait).tolist() for _ in range(3)] == [[2, 2]] * 3
    (reason,) = reasons
    assert "synchronizing" in reason
    assert not graphs.are_in_use
    assert runtime().get_sync_debug_mode() == mode


class Waits(nn.Module):
    """A GRU is not traced on CUDA, so only recording finds that this waits for the device."""

    pure = True

    def __init__(self, only_when_captured):
        super().__init__()
        self.only_when_captured = only_when_captured
        self.rnn = nn.GRU(4, 4)
        self.noise = nn.Dropout(0.1)

    def forward(self, x):
        if not x.is_cpu and (runtime().is_current_stream_capturing() or not self.only_when_captured):
            x.sum().item()
        return self.noise(self.rnn(x[None])[0][0])


def fall_back(only_when_captured):
    """The warning's text, and the captures that failed on the simulated device."""
    stream = runtime().current_stream()
    agents = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for fast in (False, True):
            torch.manual_seed(0)
            agents.append(lit_rl.DQN(**SMALL, encoder=Waits(only_when_captured), fast=fast))
            fit(agents[-1], "CartPole-v1", 48)
    (text,) = (str(warning.message) for warning in caught if "The run goes on uncompiled" in str(warning.message))
    assert runtime().current_stream() == stream
    torch.testing.assert_close(agents[0].state_dict(), agents[1].state_dict())
    return text, RULES.failed_captures


@ON_BOTH
def test_an_encoder_that_waits_is_found_before_any_capture(kind):
    text, failed_captures = simulated.run(fall_back, only_when_captured=False, kind=kind)
    assert "called a synchronizing CUDA operation" in text
    assert not failed_captures


@ON_BOTH
def test_after_a_failed_capture_the_run_goes_on_the_first_stream(kind):
    text, failed_captures = simulated.run_alone(fall_back, only_when_captured=True, kind=kind)
    assert "captur" in text
    assert failed_captures == 1 or kind == "gpu"  # which does not count them
