"""Workers on a SLURM cluster."""

import getpass
import subprocess
import sys
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lit_rl.errors import ConfigError, first_line, import_extra
from lit_rl.sweeps.failures import Fault
from lit_rl.sweeps.jobs import Job
from lit_rl.sweeps.workers import Ended

if TYPE_CHECKING:
    import submitit

FINAL_STATES = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "TIMEOUT"}
# Only the queue can tell whether these jobs go on: a cluster may keep no accounts, or not requeue what it preempts.
OPEN_STATES = {"UNKNOWN", "PREEMPTED"}
SHORTEST_PAUSE = 1.0  # between questions to SLURM, in seconds
LONGEST_PAUSE = 60.0


class SlurmWorkers:
    """Submits all jobs as one array. One that nears its time limit, or is preempted, saves and is queued again."""

    room = sys.maxsize

    def __init__(self, count: int | None, parameters: Mapping[str, object], folder: Path) -> None:
        library = import_extra("submitit", "--slurm", "slurm")
        self._submitted: list[tuple[Job, submitit.Job[int]]] = []
        self._started_at = time.monotonic()
        self._ask_at = self._started_at
        # A job unpickles the file that is named after its id, so it must find none of an earlier submission.
        fresh = folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:12]}"
        try:
            self._executor = library.SlurmExecutor(fresh)
        except RuntimeError as error:
            raise ConfigError("--slurm needs SLURM's commands, but this machine has no srun.") from error
        given: dict[str, Any] = {"job_name": "lit-rl", **parameters}
        if count:
            given.setdefault("array_parallelism", count)
        try:
            others = given.get("additional_parameters") or {}
            given["additional_parameters"] = {"signal": "USR1@120", "requeue": True, **others}
            self._executor.update_parameters(**given)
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

    def collect(self) -> list[Ended]:
        now = time.monotonic()
        if not self._submitted or now < self._ask_at:
            return []
        self._ask_at = now + min(max((now - self._started_at) / 10, SHORTEST_PAUSE), LONGEST_PAUSE)
        queued = _queued_ids()
        # submitit takes a state that it does not know, such as SUSPENDED, for final, and would never ask again.
        self._submitted[0][1].watcher.clear()
        ended = []
        waiting = []
        for job, submitted in self._submitted:
            if _is_over(submitted, queued):
                ended.append(_ended(job, submitted))
            else:
                waiting.append((job, submitted))
        self._submitted = waiting
        return ended

    def stop(self) -> None:
        while self._submitted:
            self._submitted.pop()[1].cancel(check=False)


def _queued_ids() -> set[str] | None:
    """The user's jobs that are not over, in whatever state. None if SLURM does not answer."""
    try:
        command = ["squeue", "--noheader", "--all", "--array", "--format=%i", f"--user={getpass.getuser()}"]
        return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    except (OSError, KeyError, subprocess.CalledProcessError):
        return None


def _is_over(submitted: "submitit.Job[int]", queued: set[str] | None) -> bool:
    if submitted.paths.result_pickle.exists():
        return True
    if queued is not None and submitted.job_id in queued:
        return False
    state = submitted.state.split()[0]  # as in `CANCELLED by 1000`
    return state in FINAL_STATES or (state in OPEN_STATES and queued is not None)


def _ended(job: Job, submitted: "submitit.Job[int]") -> Ended:
    if job.is_finished():
        return Ended(job, None)
    if submitted.paths.result_pickle.exists():
        return Ended(job, job.failure(Fault.OPTIONS))
    return Ended(job, job.failure(Fault.KILLED, f"SLURM ended it: {submitted.state}."))
