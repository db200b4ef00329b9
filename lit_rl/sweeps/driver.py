"""Keeps workers busy, and shows the progress of all their runs."""

import collections
import contextlib
import signal
import sys
import time
from collections.abc import Callable, Generator, Sequence
from pathlib import Path

from tqdm.auto import tqdm

from lit_rl.backend.processes import handling
from lit_rl.callbacks.signals import STOPS, Interrupted
from lit_rl.runs.signatures import private_key
from lit_rl.sweeps.failures import Failure
from lit_rl.sweeps.jobs import Job
from lit_rl.sweeps.workers import Ended, Workers

POLL_SECONDS = 0.05


def drive(
    workers: Workers, take: Callable[[], Job | None], runs: int, *, earlier: int = 0, attempts: int = 1
) -> Generator[Ended, None, None]:
    """Run what `take` gives, until it has nothing and nothing is running.

    `earlier` of the `runs` need no work. A run that is killed or finds the disk full has so many `attempts`.
    """
    private_key()  # runs that start together must find the same one
    failures: collections.Counter[Path] = collections.Counter()
    received: list[int] = []
    passed_on = 0
    progress = _Progress(runs, earlier)
    with handling(STOPS, lambda number, _: received.append(number)), contextlib.closing(progress):
        try:
            while True:
                starting: list[Job] = []
                for ended in workers.collect():
                    if ended.failure is not None:
                        if received:
                            continue
                        failures[ended.job.run_dir] += 1
                        if ended.failure.fault.may_pass and failures[ended.job.run_dir] < attempts:
                            starting.append(ended.job)
                            continue
                    progress.count(ended)
                    yield ended
                if len(received) > passed_on:  # a second signal makes the runs end without saving
                    passed_on = len(received)
                    workers.stop()
                while not received and len(starting) < workers.room:
                    job = take()
                    if job is None:
                        break
                    starting.append(job)
                if starting and not received:
                    workers.start(starting)
                progress.show(workers.running)
                if not workers.running:
                    break
                time.sleep(POLL_SECONDS)
        finally:
            if not passed_on:
                workers.stop()
            while workers.running:  # they are saving
                workers.collect()
                time.sleep(POLL_SECONDS)
    if received:
        print(f"Stopped by {signal.Signals(received[0]).name}. The same command goes on from here.", file=sys.stderr)
        raise Interrupted(128 + received[0])


def run_all(workers: Workers, jobs: Sequence[Job], *, attempts: int = 1) -> list[Failure]:
    """Run the jobs that are not finished yet, and return the failures."""
    waiting = [job for job in jobs if not job.is_finished()]
    queue = iter(waiting)
    earlier = len(jobs) - len(waiting)
    endings = drive(workers, lambda: next(queue, None), len(jobs), earlier=earlier, attempts=attempts)
    failures = [ended.failure for ended in endings if ended.failure is not None]
    summary = f"Finished {len(jobs) - len(failures)} of {len(jobs)} runs"
    if earlier:
        summary += f", {earlier} of them earlier"
    print(f"{summary}.")
    for failure in failures:
        print(f"Failed: {failure.message}")
    return failures


class _Progress:
    """One bar for all runs."""

    def __init__(self, runs: int, earlier: int) -> None:
        self._runs = runs
        self._finished = earlier
        self._failed = 0
        self._interval = 1.0 if sys.stderr.isatty() else 30.0
        self._drawn_at = time.monotonic()
        form = "{desc}{percentage:3.0f}%|{bar}| [{elapsed}<{remaining}]"
        self._bar = tqdm(total=runs, initial=earlier, bar_format=form, dynamic_ncols=True)

    def close(self) -> None:
        self._bar.close()

    def count(self, ended: Ended) -> None:
        if ended.failure is None:
            self._finished += 1
        else:
            self._failed += 1

    def show(self, running: Sequence[Job]) -> None:
        if running and time.monotonic() < self._drawn_at + self._interval:
            return
        under_way = sum(job.progress() / job.total for job in running)
        self._bar.n = min(self._finished + self._failed + under_way, self._runs)
        text = f"{self._finished} of {self._runs} runs finished"
        if self._failed:
            text += f", {self._failed} failed"
        self._bar.set_description_str(f"{text} ")
        self._drawn_at = time.monotonic()
