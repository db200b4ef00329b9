"""What the tests of sweeps and studies share."""

import collections
import errno
import functools
import os
import signal
from pathlib import Path

import gymnasium as gym
import tasks
import yaml
from forking import forked

from lit_rl.cli import fit
from lit_rl.runs.record import Ending, RunRecord
from lit_rl.runs.trust import signed_config
from lit_rl.sweeps import driver, workers

KILLED = -signal.SIGKILL


def ended(*arguments, status=0):
    with forked(*arguments) as process:
        out, err = process.communicate()
    assert process.returncode == status and "Traceback" not in err, out + err
    return out + err


def write_finished_run(job, score=0.0, cause=None):
    job.run_dir.mkdir(parents=True, exist_ok=True)
    (job.run_dir / "config.yaml").write_text(yaml.safe_dump(signed_config(job.config)))
    (job.run_dir / "metrics.csv").write_text(f"env_steps,eval/return_mean\n{job.total},{score}\n")
    (job.run_dir / "run.json").write_text(RunRecord("a", "a", Ending.FINISHED, cause).to_json())


def without_training(monkeypatch, outcome=lambda job, attempt: 0.0):
    """`outcome` gives each job's score as a float, or else its exit status. Returns the attempts by run."""
    attempts = collections.Counter()

    class Workers:
        def __init__(self, count, settings):
            self.running = []

        @property
        def room(self):
            return 1 - len(self.running)

        def start(self, jobs):
            self.running += jobs

        def collect(self):
            return [self._end(self.running.pop())] if self.running else []

        def stop(self):
            self.running.clear()

        def _end(self, job):
            name = job.run_dir.relative_to("out").as_posix()
            attempts[name] += 1
            result = outcome(job, attempts[name])
            if isinstance(result, float):
                write_finished_run(job, result)
            return workers.Ended(job, workers._failure(job, result))

    monkeypatch.setattr(workers, "LocalWorkers", Workers)
    parsed = functools.cache(lambda *argv, parse=fit.parsed: parse(list(argv)))  # which is most of the time left
    monkeypatch.setattr(fit, "parsed", lambda argv: parsed(*argv))
    monkeypatch.setattr(driver, "POLL_SECONDS", 0)
    return attempts


class Unlucky(tasks.Peak):
    """At its next step it is killed, or finds the disk full, if there is a file of that name."""

    def step(self, action):
        if Path("kill").exists():
            Path("kill").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        if Path("full").exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        return super().step(action)


gym.register("Unlucky-v0", Unlucky)
