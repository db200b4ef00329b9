"""A search for good options: the trials, and then the best of them again on fresh seeds."""

import contextlib
import dataclasses
import itertools
import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from optuna.trial import TrialState

from lit_rl.analysis.comparison import compare
from lit_rl.analysis.scores import SeedScores
from lit_rl.analysis.tables import FORMATS
from lit_rl.analysis.tasks import clues_of, name_tasks
from lit_rl.cli.config_files import as_yaml
from lit_rl.errors import LitRLError
from lit_rl.runs.directory import write_config
from lit_rl.runs.metrics_rows import read_curve
from lit_rl.runs.trust import signed_config
from lit_rl.sweeps.driver import drive, run_all
from lit_rl.sweeps.failures import Failure, Fault, fault_of
from lit_rl.sweeps.flags import AS_GIVEN
from lit_rl.sweeps.inputs import InputFinder
from lit_rl.sweeps.jobs import Job, jobs_for
from lit_rl.sweeps.kept_defaults import earlier_defaults_of_runs, left_to_default
from lit_rl.sweeps.search_space import as_texts
from lit_rl.sweeps.settings import ConfigCache, as_flags
from lit_rl.sweeps.study import Study
from lit_rl.sweeps.workers import Workers

# Far from the seeds that people count from, so that those stay unseen.
FIRST_TRIAL_SEED = 1_000_000
FIRST_FINAL_SEED = 2_000_000
WINNER = "best.yaml"
FAILURES_TO_GIVE_UP = 5  # if no trial has succeeded by then
ATTEMPTS = 3  # of a run that is killed, or finds the disk full


@dataclass
class Search:
    """Runs a study's trials on some workers, and then its finals."""

    out: Path
    flags: Sequence[str]  # of `lit-rl fit`, before those of a trial
    study: Study
    workers: Workers
    configs: ConfigCache
    inputs: InputFinder
    metric: str
    minimize: bool
    _numbers: dict[Path, int] = field(default_factory=dict)  # of the trials, by their runs' directories
    _failures: list[Failure] = field(default_factory=list)

    def run_trials(self, trials: int) -> bool:
        """Run trials until there are so many. Returns False if another process still has the last ones."""
        earlier = len(self.study.trials()) - len(self.study.trials(TrialState.RUNNING))
        total = max(trials, earlier)
        endings = drive(self.workers, lambda: self._take(trials), total, earlier=earlier, attempts=ATTEMPTS)
        try:
            with contextlib.closing(endings):
                for job, failure in endings:
                    if failure is None:
                        self.study.tell(self._numbers[job.run_dir], self._score(job))
                    else:
                        self._fail(self._numbers[job.run_dir], failure)
        finally:
            self.study.release()
        complete = len(self.study.trials(TrialState.COMPLETE))
        pruned = len(self.study.trials(TrialState.PRUNED))
        print(f"Trials: {complete} complete, {pruned} pruned, {len(self.study.trials(TrialState.FAIL))} failed.")
        for failure in self._failures:
            print(f"Failed: {failure.message}")
        _stop_for_the_user(self._failures)
        if self.study.trials(TrialState.RUNNING):
            return False
        if not complete:
            raise LitRLError("No trial has succeeded. Mend the cause, and choose another --out.")
        return True

    def run_finals(self, top: int, seeds: int) -> None:
        """Run the best trials and the options as given on fresh seeds, as the best trial is partly the luckiest."""
        sign = 1 if self.minimize else -1
        ranked = sorted(self.study.trials(TrialState.COMPLETE), key=lambda trial: sign * (trial.value or 0))
        finalists: dict[str, dict[str, str]] = {AS_GIVEN: {}}
        finalists |= {f"trial-{trial.number}": as_texts(trial.params) for trial in ranked[:top]}
        fresh = range(FIRST_FINAL_SEED, FIRST_FINAL_SEED + seeds)
        jobs = {name: self._jobs(self.out / "finals" / name, varied, fresh) for name, varied in finalists.items()}
        _stop_for_the_user(run_all(self.workers, list(itertools.chain(*jobs.values())), attempts=ATTEMPTS))
        tasks = name_tasks([clues_of(runs[0].config, None, self.metric) for runs in jobs.values()], None)
        scored = []
        for task, (name, runs) in zip(tasks, jobs.items(), strict=True):
            scores = np.array([self._score(job) if job.is_finished() else math.nan for job in runs])
            failed = np.count_nonzero(~np.isfinite(scores))
            if failed:
                print(f"{name} cannot win: it failed on {failed} of {seeds} seeds.")
            else:
                scored.append(SeedScores(task, name, scores))
        if not scored:
            raise LitRLError("No setting finished on all fresh seeds, so there is no winner. Raise --top or --trials.")
        comparison = compare(scored, minimize=self.minimize)
        # The space may change the task. The score still picks the winner, but the table gives no verdict across tasks.
        winner = compare([one._replace(task="") for one in scored], minimize=self.minimize).summaries[0].label
        write_config(self.out, as_yaml(signed_config(jobs[winner][0].config)), WINNER)
        print(f"\n{FORMATS['table'](comparison)}\n")
        print(f"The best is {winner}. {shlex.join(as_flags(finalists[winner]))}".rstrip())
        print(f"Train it with: lit-rl fit --config {shlex.quote(str(self.out / WINNER))}")

    def _take(self, most: int) -> Job | None:
        while self._may_go_on():
            trial = self.study.take(most)
            if trial is None:
                break
            varied = as_texts(trial.params)
            try:
                self.configs.config_of(self.flags, varied)
            except LitRLError as error:  # values that are fine apart may not go together
                self._fail(trial.number, Failure(fault_of(error), f"Trial {trial.number}: {error}"))
                continue
            try:
                (job,) = self._jobs(self.out / "trials" / str(trial.number), varied, [FIRST_TRIAL_SEED + trial.number])
                is_finished = job.is_finished()
            except LitRLError as error:  # about what its folder holds
                self._fail(trial.number, Failure(Fault.FILES, f"Trial {trial.number}: {error}"))
                continue
            if not is_finished:
                self._numbers[job.run_dir] = trial.number
                return dataclasses.replace(job, make_watcher=self.study.watcher_for(trial.number, self.metric))
            self.study.tell(trial.number, self._score(job))
        return None

    def _jobs(self, folder: Path, varied: Mapping[str, str], seeds: Sequence[int]) -> list[Job]:
        config = self.configs.config_of(self.flags, varied)
        # Of the parts that only a trial's values bring in, the study knows no defaults.
        kept = left_to_default(earlier_defaults_of_runs(folder, config), config, [*self.flags, *as_flags(varied)])
        if kept:
            varied = {**varied, **kept}
            config = self.configs.config_of(self.flags, varied)
        return jobs_for(folder, [*self.flags, *as_flags(varied)], config, self.inputs.named_by(config), seeds)

    def _fail(self, number: int, failure: Failure) -> None:
        """Note a failure. A trial whose options are not to blame stays open, for the next command."""
        self._failures.append(failure)
        if not failure.fault.needs_the_user:
            self.study.tell(number, None)

    def _may_go_on(self) -> bool:
        if any(failure.fault.needs_the_user for failure in self._failures):
            return False
        return len(self._failures) < FAILURES_TO_GIVE_UP or bool(self.study.trials(TrialState.COMPLETE))

    def _score(self, job: Job) -> float:
        """The mean over the last quarter of its evaluations, which is less luck than the very last."""
        _, scores = read_curve(job.run_dir, "env_steps", self.metric)
        return float(scores[-max(len(scores) // 4, 1) :].mean())


def _stop_for_the_user(failures: Sequence[Failure]) -> None:
    for failure in failures:
        if failure.fault.needs_the_user:
            raise LitRLError(
                f"The search has stopped at {failure.message}\n"
                "Once that is mended, the same command goes on. A run whose directory is deleted starts over."
            )
