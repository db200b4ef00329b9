"""Requests to stop, noted when they come and acted on between updates."""

import os
import re
import signal
import subprocess
import threading
import warnings
from typing import Any


class Interrupted(SystemExit):
    """Ends the process after a signal, once the run is saved."""


class StopSignals:
    """Lightning's own handlers act in the middle of an update, and under DDP they can hang."""

    def __init__(self) -> None:
        self.received = 0
        self._replaced: dict[int, Any] = {}

    def install(self, requeue_signal: int | None) -> None:
        self.received = 0
        if threading.current_thread() is threading.main_thread():
            numbers = {
                signal.SIGTERM,
                signal.SIGINT,
                requeue_signal or getattr(signal, "SIGUSR1", signal.SIGTERM),
            }
            self._replaced = {number: signal.signal(number, self._note) for number in numbers}

    def remove(self) -> None:
        while self._replaced:
            number, handler = self._replaced.popitem()
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, frame: object) -> None:
        if self.received == number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait
        self.received = number


def requeue_slurm_job() -> None:
    job = os.environ.get("SLURM_JOB_ID", "")
    if "SLURM_ARRAY_JOB_ID" in os.environ:
        job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    if not re.fullmatch(r"[0-9_]+", job):
        return
    try:
        subprocess.run(["scontrol", "requeue", job], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        warnings.warn(f"The run is saved, but job {job} could not be requeued: {error}", stacklevel=1)
