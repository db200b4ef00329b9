"""A W&B run that holds each row of a training once, and ends as the training did."""

import atexit
import contextlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import lightning as L
from lightning.pytorch.loggers import WandbLogger
from lit_rl.callbacks.run_directory import run_directory
from lit_rl.callbacks.wandb_client import drop_service, finish_run, open_run, say, sync_command

from lit_rl.backend.wandb_internals import init_arguments, logged_name, replace_finish, set_experiment, started_run
from lit_rl.data.base import run_data
from lit_rl.runs.metrics_file import MetricsFile
from lit_rl.runs.metrics_rows import number_in, read_rows
from lit_rl.runs.record import Ending
from lit_rl.runs.wandb_logs import earlier_logs, is_offline, mend, read_history

if TYPE_CHECKING:
    from wandb import Run

LAST_ROW = "last_row_at"  # in the run's summary: the step of the last row of metrics that it holds
COUNTS = ("env_steps", "updates")
ID_LENGTH = 12
FINISH_SECONDS = 60.0
FINISH_SECONDS_PER_WEIGHT = 16e-6  # a checkpoint has about 16 bytes for each, and a slow link takes 1 MB a second

_UNFINISHED: dict[str, "TrackedRun"] = {}  # by the id of their W&B run


class TrackedRun:
    """Takes the place of `logger.experiment` during a fit, and passes on to W&B's run whatever it is asked.

    That run is opened at its first use, so a fit that is refused leaves W&B as it was. It stays open after the fit.
    """

    def __init__(self, logger: WandbLogger, trainer: L.Trainer) -> None:
        self._logger = logger
        self._trainer = trainer
        self._run: Run | None = None
        self._ending: Ending | None = None  # until the fit has ended
        self._best: Path | None = None
        self._best_score: float | None = None
        self._skip_until = -1  # an earlier part of the run got as far as this step, and W&B has its rows
        self._skipped_row: dict[str, Any] = {}  # the latest row, if it was skipped
        self._has_service = True
        run = started_run(logger)
        if run is not None:
            self._adopt(run)
        set_experiment(logger, self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # copying asks for these
            raise AttributeError(name)
        return getattr(self.run, name)

    @property
    def run(self) -> "Run":
        """W&B's own object."""
        if self._run is not None:
            return self._run
        overrides: dict[str, object] = {}
        arguments = init_arguments(self._logger)
        is_named = arguments["id"] or arguments.get("resume_from") or os.environ.get("WANDB_RUN_ID")
        if arguments["resume"] == "allow" and not is_named:
            overrides["id"] = run_directory(self._trainer).record.id[:ID_LENGTH]  # which a resume keeps
        return self._adopt(open_run(self._logger, overrides, self._finish_seconds))

    @property
    def axis(self) -> str:
        """The metric that is the x-axis of all others."""
        return logged_name(self._logger, run_data(self._trainer).clock.unit)

    def begin(self) -> None:
        """Set the x-axis, and send the rows that an earlier part of the run wrote but W&B did not get."""
        if self.run.disabled:
            return
        self._set_axis()
        held = 0
        if self._goes_on():
            held = self._last_held_row()
        self.run.summary[LAST_ROW] = held
        if run_directory(self._trainer).continues:
            self._send_rows_after(held)
        if held > run_data(self._trainer).clock.now:
            self._skip_until = held
            say(f"W&B has this run's rows up to step {held:,}, and gets those after it.")

    def log(self, data: dict[str, Any], step: int | None = None, commit: bool | None = None) -> None:
        """As `Run.log`, but it skips what W&B holds already."""
        if self.axis in data and data[self.axis] <= self._skip_until:
            if self._is_row(data):
                self._skipped_row = data
            return
        if not self._has_service:
            return
        try:
            self.run.log(data, step=step, commit=commit)
            if self._is_row(data):
                self._skipped_row = {}
                # The summary that W&B makes of a row can reach the server long before the row. This one follows it.
                self.run.summary[LAST_ROW] = data[self.axis]
        except ConnectionError:  # a scheduler's SIGTERM also ends the service, and the checkpoint is still to come
            self._has_service = False
            say("W&B's service process has ended. W&B gets the remaining rows when the run ends.")

    def note_preemption(self) -> None:
        """Tell W&B at once, as the scheduler may not leave the time to finish."""
        if self._is_open:
            with contextlib.suppress(ConnectionError):
                self.run.mark_preempting()

    def end(self, ending: Ending, best: Path | None, best_score: float | None) -> None:
        """Send the results of the fit, and give the logger its run back."""
        self._ending = ending
        self._best = best
        self._best_score = best_score
        try:
            if self._is_open and self._service_answers():
                self._send_results()
            elif self._is_open:
                self._reopen()
        except Exception as error:  # W&B's failure must not take the place of the run's own ending
            self._report(error)
        finally:
            set_experiment(self._logger, self._run)

    def finish(self, exit_code: int | None = None) -> None:
        """Finish W&B's run. It succeeds only if the training has finished, as a W&B sweep then takes its score."""
        exit_code = exit_code or int(self._ending not in (None, Ending.FINISHED))
        try:
            self._finish(exit_code)
        except Exception:  # the client has many errors for a service that has ended
            try:
                self._reopen()
                self._finish(exit_code)
            except Exception as error:
                self._report(error)

    def _finish(self, exit_code: int) -> None:
        _UNFINISHED.pop(self.run.id, None)
        preempted = self._ending is Ending.STOPPED
        finish_run(self.run, exit_code, preempted=preempted, finish_seconds=self._finish_seconds)

    @property
    def _is_open(self) -> bool:
        return self in _UNFINISHED.values()

    @property
    def _finish_seconds(self) -> float:
        weights = sum(parameter.numel() for parameter in self._trainer.lightning_module.parameters())
        return FINISH_SECONDS + weights * FINISH_SECONDS_PER_WEIGHT

    def _adopt(self, run: "Run") -> "Run":
        self._run = run
        if not run.disabled:
            _UNFINISHED[run.id] = self
            replace_finish(run, self.finish)
            atexit.unregister(_finish_at_exit)
            atexit.register(_finish_at_exit)  # after wandb's own hook, so that it runs before that
        return run

    def _service_answers(self) -> bool:
        try:
            self.run.summary.get(LAST_ROW)
        except Exception:
            return False
        return True

    def _reopen(self) -> None:
        """Go on with the run in a new service, and send it all that the old one has lost."""
        ended = self.run
        drop_service()
        overrides: dict[str, object] = {
            "id": ended.id,
            "project": ended.project,
            "entity": ended.entity or None,
            "dir": ended.settings.root_dir,
            "mode": ended.settings.mode,
            "resume": "allow",
            "resume_from": None,
            "fork_from": None,
        }
        self._adopt(open_run(self._logger, overrides, self._finish_seconds))
        self._has_service = True
        self._set_axis()
        self._send_rows_after(self._last_held_row())
        self._send_results()

    def _set_axis(self) -> None:
        self.run.define_metric(self.axis)
        self.run.define_metric("*", step_metric=self.axis)

    def _is_row(self, data: dict[str, Any]) -> bool:
        """Whether it is a row of `metrics.csv`, and not what some callback logs between them."""
        return self.axis in data and logged_name(self._logger, "wall_time") in data

    def _goes_on(self) -> bool:
        """Whether what W&B holds is of this training, and not of another to which the user gave the same id."""
        run_dir = run_directory(self._trainer).path
        is_in_run_dir = run_dir is not None and run_dir.resolve() in Path(self.run.sync_dir).resolve().parents
        return bool(self._trainer.ckpt_path or self.run.sweep_id or is_in_run_dir)

    def _last_held_row(self) -> int:
        """The step of the last row that the server has, or will have once the offline parts are uploaded."""
        summary = self.run.summary
        steps = [summary.get(LAST_ROW, summary.get(self.axis, 0))]  # on the server, a run of format 1 has only the axis
        logs = earlier_logs(Path(self.run.sync_dir), self.run.id)
        if self.run.offline and not logs:  # any earlier parts were uploaded and deleted
            steps.append(run_data(self._trainer).clock.now)
        for log in logs:
            if self.run.offline or is_offline(log):
                steps += [data[self.axis] for data in read_history(log) if self._is_row(data)]
            if is_offline(log):
                mend(log)
        return int(max(steps))

    def _send_rows_after(self, held: int) -> None:
        clock = run_data(self._trainer).clock
        paths = [logger.path for logger in self._trainer.loggers if isinstance(logger, MetricsFile)]
        if not paths or held >= clock.now:
            return
        for texts in read_rows(paths[0]):
            if not texts.get("wall_time"):  # it is not of a fit
                continue
            row = {name: number_in(texts, name, paths[0]) for name, text in texts.items() if text}
            row.update({name: int(row[name]) for name in COUNTS})
            if held < row[clock.unit] <= clock.now:
                self.log({logged_name(self._logger, name): value for name, value in row.items()})

    def _send_results(self) -> None:
        import wandb

        self.run.summary.update(self._skipped_row)
        if self._best is None:
            return
        artifact = wandb.Artifact(f"model-{self.run.id}", type="model", metadata={"score": self._best_score})
        artifact.add_file(str(self._best), name="best.ckpt")
        try:
            self.run.log_artifact(artifact, aliases=["best"])
        except wandb.errors.CommError:
            say(f"W&B's server does not answer, so it does not get {self._best}.")

    def _report(self, error: Exception) -> None:
        say(f"W&B failed ({type(error).__name__}: {error}). Upload what is on disk with: {sync_command(self.run)}")


def finish_wandb_runs(exit_code: int = 0) -> None:
    """Finish the W&B run of each fit in this process."""
    for tracked in list(_UNFINISHED.values()):
        tracked.finish(exit_code)


def _finish_at_exit() -> None:
    has_crashed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    finish_wandb_runs(exit_code=int(has_crashed))
