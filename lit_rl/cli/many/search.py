"""A search for good options: the trials, and then the best of them again on fresh seeds."""

import contextlib
import dataclasses
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from optuna.trial import TrialState

from lit_rl.cli import fit
from lit_rl.cli.config_files import as_yaml
from lit_rl.cli.many.driver import drive, run_all
from lit_rl.cli.many.flags import AS_GIVEN
from lit_rl.cli.many.jobs import Job, jobs_for
from lit_rl.cli.many.search_space import as_flags
from lit_rl.cli.many.study import Study
from lit_rl.cli.many.workers import Workers
from lit_rl.core.errors import LitRLError
from lit_rl.results.comparison import compare
from lit_rl.results.scores import Scored
from lit_rl.results.settings import Run, task_of
from lit_rl.results.tables import FORMATS
from lit_rl.runs.directory import write_config
from lit_rl.runs.layout import FORMAT_KEY, FORMAT_VERSION

# Far from the seeds that people count from, so that those stay unseen.
FIRST_TRIAL_SEED, FIRST_FINAL_SEED = 1_000_000, 2_000_000
WINNER = "best.yaml"
FAILURES_TO_GIVE_UP = 5  # if no trial has succeeded by then


@dataclass
class Search:
    out: Path
    flags: Sequence[str]  # of `lit-rl fit`, before those of a trial
    study: Study
    workers: Workers
    metric: str
    minimize: bool

    def run_trials(self, trials: int) -> bool:
        """Returns whether all are over. If not, another process has the last ones."""
        numbers: dict[Path, int] = {}
        failures: list[str] = []

        def take() -> Job | None:
            while not self._is_hopeless(failures) and (trial := self.study.take(trials)) is not None:
                try:
                    arguments = [*self.flags, *as_flags(trial.params)]
                    (job,) = jobs_for(
                        self.out / "trials", str(trial.number), arguments, [FIRST_TRIAL_SEED + trial.number]
                    )
                except LitRLError as error:  # values that are fine apart may not go together
                    failures.append(f"Trial {trial.number}: {error}")
                    self.study.tell(trial.number, None)
                    continue
                numbers[job.run_dir] = trial.number
                if not job.is_finished():
                    return dataclasses.replace(job, make_watcher=self.study.watcher_for(trial.number, self.metric))
                self.study.tell(trial.number, self._score(job))
            return None

        earlier = len(self.study.trials()) - len(self.study.trials(TrialState.RUNNING))
        with contextlib.ExitStack() as held:
            held.callback(self.study.release)
            for job, failure in held.enter_context(
                contextlib.closing(drive(self.workers, take, max(trials, earlier), earlier))
            ):
                failures += [failure] if failure else []
                self.study.tell(numbers[job.run_dir], None if failure else self._score(job))
        counts = [len(self.study.trials(state)) for state in (TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL)]
        print(
            "Trials: {} complete, {} pruned, {} failed.".format(*counts),
            *(f"Failed: {why}" for why in failures),
            sep="\n",
        )
        if self.study.trials(TrialState.RUNNING):
            return False
        if not counts[0]:
            raise LitRLError("No trial has succeeded. Mend the cause, and choose another --out.")
        return True

    def run_finals(self, top: int, seeds: int) -> None:
        """The best trial is partly the luckiest, so fresh seeds decide. The options as they were given take part."""
        ranked = sorted(
            self.study.trials(TrialState.COMPLETE), key=lambda one: (one.value or 0) * (1 if self.minimize else -1)
        )
        settings = {AS_GIVEN: list[str]()} | {f"trial-{one.number}": as_flags(one.params) for one in ranked[:top]}
        fresh = range(FIRST_FINAL_SEED, FIRST_FINAL_SEED + seeds)
        jobs = {name: jobs_for(self.out / "finals", name, [*self.flags, *own], fresh) for name, own in settings.items()}
        failed = run_all(self.workers, [job for own in jobs.values() for job in own])
        sound = {name: own for name, own in jobs.items() if all(job.is_finished() for job in own)}
        if not sound:
            raise LitRLError(
                f"{len(failed)} of the last runs failed, so there is no winner. The same command tries them again."
            )
        scored = [
            Scored(task_of(jobs[AS_GIVEN][0].options), name, np.array(list(map(self._score, own))))
            for name, own in sound.items()
        ]
        comparison = compare(scored, minimize=self.minimize)
        winner = comparison.summaries[0].label
        config = fit.config_of([*self.flags, *settings[winner]])
        write_config(self.out, as_yaml({FORMAT_KEY: FORMAT_VERSION, **config}), WINNER)
        print(f"\n{FORMATS['table'](comparison)}\n\nThe best is {winner}. {shlex.join(settings[winner])}".rstrip())
        print(f"Train it with: lit-rl fit --config {shlex.quote(str(self.out / WINNER))}")

    def _is_hopeless(self, failures: list[str]) -> bool:
        return len(failures) >= FAILURES_TO_GIVE_UP and not self.study.trials(TrialState.COMPLETE)

    def _score(self, job: Job) -> float:
        """The mean over the last quarter of its evaluations, which is less luck than the very last."""
        _, scores = Run(job.run_dir, job.options, None, None).curve("env_steps", self.metric)
        return float(scores[-max(len(scores) // 4, 1) :].mean())
