"""The callback that keeps a run's config and record. `lit-rl fit` and `Trainer.fit` both go through it."""

import contextlib
import dataclasses
import uuid
import warnings
from pathlib import Path
from typing import Any

import lightning as L
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.callbacks.early_stopping import EarlyStoppingReason
from lit_rl.callbacks.base import RunCallback
from lit_rl.callbacks.description import PythonConfig
from lit_rl.callbacks.evaluation import Evaluation
from lit_rl.callbacks.loop import TrainingLoop
from lit_rl.callbacks.signals import Interrupted
from lit_rl.callbacks.stop_rules import BY_CALLBACK, End, describe_rule, met_goal, met_limit, users_callbacks

from lit_rl.backend.distributed import gather
from lit_rl.backend.lightning_internals import callbacks_of, datamodule_of
from lit_rl.data.base import RunData, run_data
from lit_rl.errors import CheckpointError, ConfigError, LitRLError, first_line
from lit_rl.runs.directory import is_last_checkpoint, store_python_config, write_config, write_record
from lit_rl.runs.layout import RUN_KEY
from lit_rl.runs.record import Ending, RunRecord, read_record


class RunDirectory(RunCallback):
    """Knows where a run is kept, which run it is, and how it ended.

    Nothing stored is changed before `begin`, which follows every check. It is the last callback, so the run is whole
    while the others save it after an error.
    """

    def __init__(self, config: str | None = None) -> None:
        """`config` is the text that `lit-rl fit` stores. A run from Python gets a description of its objects."""
        self.path: Path | None = None  # None if the Trainer keeps nothing
        self.record = _new_record()
        self.continues = False  # the run that was in the directory
        self.has_begun = False
        self.refusal: LitRLError | None = None  # what rank zero has met before the ranks could talk
        self.undo = contextlib.ExitStack()  # puts back what was changed for the run, in the process or the Trainer
        self.stock_checkpoint: ModelCheckpoint | None = None  # the one that Lightning added by itself
        self.config: str | PythonConfig | None = config
        self._stored: RunRecord | None = None
        self._rules: list[str] = []  # the user's callbacks, as they were given
        self._ended_by: list[str] = []  # the same, if one of them has ended the run
        self._is_recording = False

    @property
    def is_from_command(self) -> bool:
        return isinstance(self.config, str)

    def use(self, path: Path, *, resumes: bool) -> None:
        """Keep the run in a directory that this process holds. If it `resumes` the run there, it keeps its id."""
        self.path = path
        self._stored = read_record(path)
        self.record = _new_record()
        if resumes and self._stored is not None:
            self.record = RunRecord(self._stored.id, self._stored.origin)

    def setup(self, trainer: L.Trainer, pl_module: L.LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        refusal, self.path, self.record, self._stored = gather((self.refusal, self.path, self.record, self._stored))[0]
        self.refusal = None
        if refusal is not None:
            raise refusal
        for evaluation in callbacks_of(trainer, Evaluation):
            evaluation.run_dir = self.path
        self.continues = False
        self._rules = [describe_rule(callback) for callback in users_callbacks(trainer)]
        self._ended_by = []

    def on_save_checkpoint(self, trainer: L.Trainer, pl_module: L.LightningModule, checkpoint: dict[str, Any]) -> None:
        ended_by = self._ended_by
        if self._is_recording and trainer.should_stop and self._end_of(trainer) == BY_CALLBACK:
            ended_by = self._rules
        checkpoint[RUN_KEY] = {"id": self.record.id, "origin": self.record.origin, "ended_by": ended_by}

    def on_load_checkpoint(self, trainer: L.Trainer, pl_module: L.LightningModule, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn != "fit":
            return
        saved = checkpoint[RUN_KEY]
        is_stored_run = self._stored is not None and self._stored.id == saved["id"]
        self.continues = self.path is None or is_stored_run or is_last_checkpoint(trainer.ckpt_path, self.path)
        run_id = self.record.id
        if self.continues and saved["id"] is not None:
            run_id = saved["id"]
        self.record = RunRecord(run_id, saved["origin"])
        if set(saved["ended_by"]) <= set(self._rules):
            self._ended_by = saved["ended_by"]

    def begin(self, trainer: L.Trainer) -> None:
        """Store the config and the record, as nothing can refuse the run any more. A finished run is left alone."""
        self.has_begun = True
        end = met_goal(trainer)
        if end is None and self._ended_by:
            end = BY_CALLBACK
        if end is None:
            for rule in callbacks_of(trainer, EarlyStopping):
                rule.stopping_reason = EarlyStoppingReason.NOT_STOPPED
        else:
            self._stay_finished(trainer, end)
            if self.continues:
                return
        evaluations = callbacks_of(trainer, Evaluation)
        scorer = next((evaluation for evaluation in evaluations if evaluation.episodes), evaluations[0])
        data = run_data(trainer).data_fingerprint
        self.record = dataclasses.replace(self.record, task=scorer.describe_task(), data=data)
        is_other_run = self._stored is not None and self._stored.id != self.record.id
        for loop in callbacks_of(trainer, TrainingLoop):
            loop.log_config()
            loop.rewind_metrics(to_start=is_other_run)
        self._is_recording = True
        self._note(trainer, End(Ending.RUNNING))  # first, so that a longer config never lies beside `finished`
        if self.path is not None and trainer.is_global_zero:
            if isinstance(self.config, str):
                write_config(self.path, self.config)
            elif self.config is not None:
                store_python_config(self.path, self.config.completed())

    def on_train_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        if self._is_recording:
            self._is_recording = False
            end = self._end_of(trainer)
            if end == BY_CALLBACK:
                self._ended_by = self._rules
            self._note(trainer, end)

    def teardown(self, trainer: L.Trainer, pl_module: L.LightningModule, stage: str) -> None:
        self.undo.close()

    def on_exception(self, trainer: L.Trainer, pl_module: L.LightningModule, exception: BaseException) -> None:
        with self.undo:
            data = datamodule_of(trainer)
            if isinstance(data, RunData):
                self.undo.callback(data.close)
            if self._is_recording:
                self._is_recording = False
                with contextlib.suppress(CheckpointError):  # on a full disk, the first error is the one to show
                    self._note(trainer, End(ending_after(exception), _cause_of(exception)))

    def _end_of(self, trainer: L.Trainer) -> End:
        """Why the Trainer stops. A callback's rule goes by an evaluation, so within an epoch it only pauses the run."""
        end = met_goal(trainer) or met_limit(trainer)
        if end is not None:
            return end
        if self._ended_by or run_data(trainer).clock.at_boundary:
            return BY_CALLBACK
        return End(Ending.STOPPED, BY_CALLBACK.cause)

    def _stay_finished(self, trainer: L.Trainer, end: End) -> None:
        trainer.should_stop = True
        self.record = dataclasses.replace(self._stored or self.record, id=self.record.id, origin=self.record.origin)
        if self.continues and self._stored is not None and self._stored.ending != end.ending:
            self._note(trainer, end)  # it was stopped between its last checkpoint and its record
        self.record = dataclasses.replace(self.record, ending=end.ending, cause=end.cause)
        if trainer.is_global_zero:
            clock = run_data(trainer).clock
            state = f"has ended, as {end.cause}" if end.cause else f"has already had {clock.now:,} {clock.noun}"
            advice = f"{end.way_on} to go on; until then its options stay as they were."
            warnings.warn(f"The run {state}. {advice}", stacklevel=1)

    def _note(self, trainer: L.Trainer, end: End) -> None:
        self.record = dataclasses.replace(self.record, ending=end.ending, cause=end.cause)
        if self.path is not None and trainer.is_global_zero:
            write_record(self.path, self.record)


def run_directory(trainer: L.Trainer) -> RunDirectory:
    for directory in callbacks_of(trainer, RunDirectory):
        return directory
    raise ConfigError("An override of configure_callbacks must also return what super() gives.")


def ending_after(exception: BaseException) -> Ending:
    """A request to stop is no failure."""
    if isinstance(exception, Interrupted | KeyboardInterrupt):
        return Ending.STOPPED
    return Ending.FAILED


def _cause_of(exception: BaseException) -> str:
    if isinstance(exception, Interrupted):
        return exception.signal_name
    if isinstance(exception, Exception) and str(exception).strip():
        return f"{type(exception).__name__}: {first_line(exception)}"
    return type(exception).__name__


def _new_record() -> RunRecord:
    run_id = uuid.uuid4().hex
    return RunRecord(id=run_id, origin=run_id)
