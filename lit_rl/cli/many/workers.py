"""Where jobs run: in processes on this machine, or on a SLURM cluster."""

import gc
import importlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Mapping
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, Protocol

import psutil
import torch

from lit_rl.cli.many.jobs import Job
from lit_rl.core.devices import visible_gpus
from lit_rl.core.errors import ConfigError, first_line, import_extra
from lit_rl.core.processes import die_with_parent

PRELOADED = ["lit_rl.cli.many.workers", "torch._dynamo"]  # optimizers import the second at their first use


class Workers(Protocol):
    @property
    def room(self) -> int:
        """How many more jobs it can take now."""

    @property
    def running(self) -> list[Job]: ...

    def start(self, jobs: list[Job]) -> None: ...

    def collect(self) -> list[tuple[Job, str | None]]:
        """The jobs that have ended since the last call, each with the cause if it ended without a word."""

    def stop(self) -> None:
        """Ask all jobs to save and end."""


class LocalWorkers:
    """Each job gets a new process, so that it meets nothing of another. That is forked with its imports done."""

    def __init__(self, count: int | None) -> None:
        self._gpus, self._cores = visible_gpus(), _usable_cores()
        self._slots: list[tuple[Job, BaseProcess] | None] = [None] * (count or len(self._gpus) or len(self._cores))
        method = {"linux": "fork", "win32": "spawn"}.get(sys.platform, "forkserver")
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
            at, count = self._slots.index(None), len(self._slots)
            cores = self._cores[at::count] if count <= len(self._cores) else []
            gpu = self._gpus[at % len(self._gpus)] if self._gpus else None
            in_main_thread = threading.current_thread() is threading.main_thread()
            process = self._context.Process(target=_work, args=(job, cores, gpu, in_main_thread))
            process.start()
            self._slots[at] = job, process

    def collect(self) -> list[tuple[Job, str | None]]:
        ended = []
        for at, slot in enumerate(self._slots):
            if slot and (code := slot[1].exitcode) is not None:
                ended.append((slot[0], f"It was killed by {signal.Signals(-code).name}." if code < 0 else None))
                slot[1].close()
                self._slots[at] = None
        return ended

    def stop(self) -> None:
        for _, process in filter(None, self._slots):
            process.terminate()


class SlurmWorkers:
    """Submits all jobs as one array. One that nears its time limit, or is preempted, saves and is queued again."""

    room = sys.maxsize

    def __init__(self, count: int | None, parameters: Mapping[str, object], folder: Path) -> None:
        submitit = import_extra("submitit", "--slurm", "slurm")
        self._submitted: list[tuple[Job, Any]] = []
        try:
            self._executor = submitit.SlurmExecutor(folder)
        except RuntimeError as error:
            raise ConfigError("--slurm needs SLURM's commands, but this machine has no srun.") from error
        others: Any = parameters.get("additional_parameters") or {}
        requeued = {"signal": "USR1@120", "requeue": True, **others}
        given = {"job_name": "lit-rl", **({"array_parallelism": count} if count else {}), **parameters}
        try:
            self._executor.update_parameters(**{**given, "additional_parameters": requeued})
        except (ValueError, TypeError, AssertionError) as error:
            raise ConfigError(f"--slurm: {' '.join(str(error).split())}") from error

    @property
    def running(self) -> list[Job]:
        return [job for job, _ in self._submitted]

    def start(self, jobs: list[Job]) -> None:
        try:
            self._submitted += zip(jobs, self._executor.submit_array(jobs), strict=True)
        except RuntimeError as error:
            raise ConfigError(f"SLURM refused the sweep: {first_line(error)}") from error

    def collect(self) -> list[tuple[Job, str | None]]:
        ended = [pair for pair in self._submitted if pair[1].done()]
        self._submitted = [pair for pair in self._submitted if pair not in ended]
        return [
            (job, None if own.paths.result_pickle.exists() else f"SLURM ended it: {own.state}.") for job, own in ended
        ]

    def stop(self) -> None:
        while self._submitted:
            self._submitted.pop()[1].cancel(check=False)


def _usable_cores() -> list[int]:
    process = psutil.Process()
    return process.cpu_affinity() if hasattr(process, "cpu_affinity") else list(range(os.cpu_count() or 1))


def _work(job: Job, cores: list[int], gpu: str | None, from_main_thread: bool) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # the parent's handlers came along
        signal.signal(number, signal.SIG_DFL)
    die_with_parent(from_main_thread=from_main_thread)
    if hasattr(os, "setpgrp"):
        os.setpgrp()  # so that Ctrl-C reaches it once, through the parent
    if cores and hasattr(process := psutil.Process(), "cpu_affinity"):
        process.cpu_affinity(cores)
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(min(len(cores), torch.get_num_threads()) or 1)
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    gc.freeze()  # collecting would copy every page that the imports filled
    sys.exit(job())
