"""Keeps workers busy, and shows the progress of all their runs."""

import signal
import sys
import time
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

from tqdm.auto import tqdm

from lit_rl.callbacks.signals import STOPS, Interrupted
from lit_rl.cli.many.jobs import Job
from lit_rl.cli.many.workers import Workers
from lit_rl.core.processes import handling

POLL_SECONDS = 0.05


class Ended(NamedTuple):
    job: Job
    failure: str | None


def drive(
    workers: Workers, take: Callable[[], Job | None], runs: int, earlier: int = 0
) -> Generator[Ended, None, None]:
    """Run what `take` gives, until it has nothing and nothing is running. `earlier` of the `runs` need no work."""
    interval = 1.0 if sys.stderr.isatty() else 30.0
    form = "{desc}{percentage:3.0f}%|{bar}| [{elapsed}<{remaining}]"
    done, failed, drawn, passed_on = earlier, 0, time.monotonic(), 0
    received: list[int] = []
    noting_signals = handling(STOPS, lambda number, _: received.append(number))
    with noting_signals, tqdm(total=runs, initial=earlier, bar_format=form, dynamic_ncols=True) as bar:
        try:
            while True:
                for job, cause in workers.collect():
                    if job.is_finished() or not received:
                        failure = None if job.is_finished() else job.failure(cause)
                        done, failed = done + 1, failed + (failure is not None)
                        yield Ended(job, failure)
                if len(received) > passed_on:  # a second signal makes the runs end without saving
                    passed_on = len(received)
                    workers.stop()
                starting: list[Job] = []
                while not received and len(starting) < workers.room and (job_to_start := take()) is not None:
                    starting.append(job_to_start)
                if starting:
                    workers.start(starting)
                if not workers.running or time.monotonic() > drawn + interval:
                    drawn = time.monotonic()
                    bar.n = min(done + sum(one.progress() / one.total for one in workers.running), runs)
                    bar.set_description_str(
                        f"{done - failed} of {runs} runs finished" + f", {failed} failed" * bool(failed) + " "
                    )
                if not workers.running:
                    break
                time.sleep(POLL_SECONDS)
        finally:
            workers.stop()
    if received:
        print(f"Stopped by {signal.Signals(received[0]).name}. The same command goes on from here.", file=sys.stderr)
        raise Interrupted(128 + received[0])


def run_all(workers: Workers, jobs: Sequence[Job]) -> list[Ended]:
    """Those that are not finished yet. Returns the ones that failed."""
    waiting = [job for job in jobs if not job.is_finished()]
    queue, earlier = iter(waiting), len(jobs) - len(waiting)
    failed = [one for one in drive(workers, lambda: next(queue, None), len(jobs), earlier) if one.failure]
    print(
        f"Finished {len(jobs) - len(failed)} of {len(jobs)} runs" + f", {earlier} of them earlier" * bool(earlier) + "."
    )
    for one in failed:
        print(f"Failed: {one.failure}")
    return failed
