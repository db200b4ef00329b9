"""A simulated accelerator. It computes with the CPU's kernels, and keeps CUDA's or MPS's rules about devices.

    @simulated.on("cuda")  # or "mps"; several make one test of each, and "gpu" is a real CUDA device
    def test_an_update_stays_on_the_device():
        simulated.set_free_memory(2**30)
        counter = simulated.CountUpdates(start=3, stop=9)  # or `with simulated.counting() as events:`
        fit(make_agent("DQN"), "Taxi-v4", callbacks=[counter])
        assert not counter.events.of("sync", "d2h", "h2d-blocking")

Such a test runs in another process, where every Trainer goes to `simulated.device()` whatever it asks for. Its
arguments must pickle, except `monkeypatch`. `run(function, *arguments)` does the same for any function at the top of a
module, and returns its result. `run_alone` does so in a new process, and `on_two_ranks` in two that gloo joins.

The device refuses tensors and generators of other devices, and a wait for the host within a recorded graph. It cannot
show races between streams, missing kernels, cuDNN, Triton, NCCL, memory use or speed.
"""

from simulated.events import LAUNCHES, WAITS, CountUpdates, Events, counting
from simulated.process import on, on_two_ranks, run, run_alone
from simulated.rules import allow_races, device, set_free_memory

__all__ = [
    "LAUNCHES",
    "WAITS",
    "CountUpdates",
    "Events",
    "allow_races",
    "counting",
    "device",
    "on",
    "on_two_ranks",
    "run",
    "run_alone",
    "set_free_memory",
]
