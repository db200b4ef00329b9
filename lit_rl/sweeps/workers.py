"""What runs jobs, and the workers that do so in processes on this machine."""

import contextlib
import gc
import importlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterable
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import psutil
import torch

from lit_rl.analysis.settings import Options
from lit_rl.backend.devices import share_gpu, visible_gpus
from lit_rl.backend.processes import die_with_parent
from lit_rl.sweeps.failures import Failure, Fault
from lit_rl.sweeps.jobs import Job

PRELOADED = ["lit_rl.sweeps.workers", "torch._dynamo"]  # optimizers import the second at their first use


class Ended(NamedTuple):
    job: Job
    failure: Failure | None  # None if it is finished


class _Gpu(NamedTuple):
    name: str  # for CUDA_VISIBLE_DEVICES
    jobs: int  # that may run on it at once


class Workers(Protocol):
    """Runs jobs, on this machine or on a cluster."""

    @property
    def room(self) -> int:
        """How many more jobs it can take now."""

    @property
    def running(self) -> list[Job]: ...

    def start(self, jobs: list[Job]) -> None: ...

    def collect(self) -> list[Ended]:
        """The jobs that have ended since the last call."""

    def stop(self) -> None:
        """Ask all jobs to save and end."""


class LocalWorkers:
    """Runs each job in a new process, which is forked with its imports done where that is safe."""

    def __init__(self, count: int | None, settings: Iterable[Options]) -> None:
        """`settings` are the options of the jobs to come, which say whether GPUs will be used."""
        on_cpu = all(options.get("trainer.accelerator") == "cpu" for options in settings)
        self._gpus = [] if on_cpu else visible_gpus()
        self._cores = _usable_cores()
        self._slots: list[tuple[Job, BaseProcess] | None] = [None] * (count or len(self._gpus) or len(self._cores))
        method = _start_method()
        self._context: Any = multiprocessing.get_context(method)
        if method == "forkserver":
            self._context.set_forkserver_preload(PRELOADED)
        importlib.import_module(PRELOADED[-1])

    @property
    def room(self) -> int:
        return self._slots.count(None)

    @property
    def running(self) -> list[Job]:
        return [slot[0] for slot in self._slots if slot]

    def start(self, jobs: list[Job]) -> None:
        for job in jobs:
            at = self._slots.index(None)
            count = len(self._slots)
            cores = self._cores[at::count] if count <= len(self._cores) else []
            in_main_thread = threading.current_thread() is threading.main_thread()
            process = self._context.Process(target=_work, args=(job, cores, self._gpu_of(at), in_main_thread))
            process.start()
            self._slots[at] = job, process

    def collect(self) -> list[Ended]:
        ended = []
        for at, slot in enumerate(self._slots):
            if slot is None:
                continue
            job, process = slot
            if process.exitcode is not None:
                ended.append(Ended(job, _failure(job, process.exitcode)))
                process.close()
                self._slots[at] = None
        return ended

    def stop(self) -> None:
        for _, process in filter(None, self._slots):
            process.terminate()

    def _gpu_of(self, slot: int) -> _Gpu | None:
        if not self._gpus:
            return None
        position = slot % len(self._gpus)
        return _Gpu(self._gpus[position], jobs=len(self._slots[position :: len(self._gpus)]))


def _failure(job: Job, status: int) -> Failure | None:
    if job.is_finished():
        return None
    if status < 0:
        return job.failure(Fault.KILLED, f"It was killed by {signal.Signals(-status).name}.")
    if status - 128 in (signal.SIGINT, signal.SIGTERM):
        return job.failure(Fault.KILLED, f"It was stopped by {signal.Signals(status - 128).name}.")
    if status == Fault.DISK_FULL:
        return job.failure(Fault.DISK_FULL, "The disk has no room for its files.")
    if status == Fault.FILES:
        return job.failure(Fault.FILES)
    return job.failure(Fault.OPTIONS)


def _start_method() -> str:
    if sys.platform == "win32":
        return "spawn"
    if sys.platform == "linux" and not torch.cuda.is_initialized() and not _has_rendered():
        return "fork"
    return "forkserver"


def _has_rendered() -> bool:
    """Whether Mesa has started its threads here. A fork would lack them, and wait for them for ever."""
    for name in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):  # that thread has just ended
            if name.read_bytes().startswith(b"llvmpipe"):
                return True
    return False


def _usable_cores() -> list[int]:
    process = psutil.Process()
    return process.cpu_affinity() if hasattr(process, "cpu_affinity") else list(range(os.cpu_count() or 1))


def _work(job: Job, cores: list[int], gpu: _Gpu | None, from_main_thread: bool) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # the parent's handlers came along
        signal.signal(number, signal.SIG_DFL)
    die_with_parent(from_main_thread=from_main_thread)
    if hasattr(os, "setpgrp"):
        os.setpgrp()  # so that Ctrl-C reaches it once, through the parent
    if cores and hasattr(psutil.Process, "cpu_affinity"):
        psutil.Process().cpu_affinity(cores)
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(min(len(cores), torch.get_num_threads()) or 1)
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu.name
        share_gpu(gpu.jobs)
    gc.freeze()  # collecting would copy every page that the imports filled
    sys.exit(job())
