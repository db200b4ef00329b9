"""Requests to stop, noted when they come and acted on between updates."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
import warnings
from collections.abc import Callable

from lit_rl.backend.processes import handling

STOPS = (signal.SIGTERM, signal.SIGINT)
ECHO_SECONDS = 0.1  # launchers such as `timeout` send one SIGTERM to the process, and another to its group


class Interrupted(SystemExit):
    """Ends the process after a signal."""

    @classmethod
    def by(cls, number: int) -> "Interrupted":
        """With the exit code that a shell gives a process which that signal has ended."""
        return cls(128 + number)

    @property
    def signal_name(self) -> str:
        if isinstance(self.code, int) and self.code > 128:
            return signal.Signals(self.code - 128).name
        return "a signal"


class StopSignals:
    """Notes the latest signal in `received`. Lightning's handlers act within an update, and can hang under DDP."""

    def __init__(self) -> None:
        self.at_once: Callable[[], None] = _do_nothing  # is called as a signal comes
        self.received = 0
        self._received_at = 0.0
        self._earlier: dict[int, object] = {}

    def installed(self, requeue_signal: int | None) -> contextlib.AbstractContextManager[None]:
        self.received = 0
        numbers = {*STOPS, requeue_signal or getattr(signal, "SIGUSR1", signal.SIGTERM)}
        self._earlier = {number: signal.getsignal(number) for number in numbers}
        return handling(numbers, self._note)

    def pass_on(self, number: int) -> None:
        """Call the handler that the program had for a signal, as Lightning would. The exit code stays ours."""
        earlier = self._earlier.get(number)
        if callable(earlier):
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                earlier(number, None)

    def _note(self, number: int, frame: object) -> None:
        is_echo = number == signal.SIGTERM and time.monotonic() < self._received_at + ECHO_SECONDS
        if self.received in STOPS and number in STOPS and not is_echo:
            print(f"\nStopped at once by a second {signal.Signals(number).name}, without saving.", file=sys.stderr)
            raise Interrupted.by(number)
        self.received = number
        self._received_at = time.monotonic()
        self.at_once()


def _do_nothing() -> None:
    pass


def exiting_on_ctrl_c() -> contextlib.AbstractContextManager[None]:
    """For the start of a run from Python. Lightning would exit with 1, and ignore every later Ctrl-C."""

    def end(number: int, frame: object) -> None:
        raise Interrupted.by(number)

    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return contextlib.nullcontext()
    return handling([signal.SIGINT], end)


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
