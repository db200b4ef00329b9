"""One run among many. Its directory is an ordinary run's, and its log and its mark of success lie beside that."""

import contextlib
import hashlib
import io
import os
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightning as L

from lit_rl.analysis.settings import CIRCUMSTANCES, Options, changes, options_in, read_stored_config
from lit_rl.callbacks.stop_rules import met_limit
from lit_rl.cli import fit
from lit_rl.cli.stopping import exiting_on_signals
from lit_rl.errors import ConfigError, LitRLError, one_line_warning
from lit_rl.runs.layout import CONFIG, METRICS
from lit_rl.runs.record import Ending, read_record
from lit_rl.runs.trust import opening_runs, present_trust
from lit_rl.sweeps.failures import Failure, Fault, fault_of
from lit_rl.sweeps.inputs import Input
from lit_rl.sweeps.progress import last_count

LONGEST_NAME = 100
LENGTHS = {"data.total_steps": "env_steps", "data.total_updates": "updates"}


@dataclass(frozen=True)
class Job:
    """A run that is yet to be trained, or to be finished. Calling it trains it."""

    run_dir: Path
    arguments: tuple[str, ...]  # of `lit-rl fit`, for a new run
    config: dict[str, Any]  # what they come to
    options: Options  # the same by dotted keys
    inputs: tuple[Input, ...]
    group: str  # in W&B
    trusted: bool | None
    make_watcher: Callable[[], L.Callback] | None = None

    @property
    def log(self) -> Path:
        return self.run_dir.with_name(f"{self.run_dir.name}.log")

    @property
    def total(self) -> int:
        return int(self.options[self._length_key])

    def is_finished(self) -> bool:
        if not (self.run_dir / CONFIG).is_file():
            return False
        record = read_record(self.run_dir)
        if record is None:
            return self._mark.is_file() and self._mark.read_bytes() == str(self.total).encode()
        if record.ending is not Ending.FINISHED:
            return False
        if record.cause is not None:  # a rule ended it, so more steps would change nothing
            return True
        return options_in(read_stored_config(self.run_dir)).get(self._length_key) == str(self.total)

    def progress(self) -> int:
        return min(last_count(self.run_dir / METRICS, LENGTHS[self._length_key]), self.total)

    def check_directory(self) -> None:
        """Refuse a directory that holds anything but this run, or a shorter one of the same."""
        if not (self.run_dir / CONFIG).is_file():
            return
        for key, before, now in changes(read_stored_config(self.run_dir), self.options):
            if not (key in LENGTHS and before and now and int(now) > int(before)):
                raise ConfigError(
                    f"{self.run_dir} holds a run with {key}={before}, not {now}. Set it as it was, or choose another "
                    "--out."
                )

    def failure(self, fault: Fault, cause: str | None = None) -> Failure:
        """The failure with the run's last words, or with a `cause` if it could not say why it ended."""
        cause = cause or self._last_words().removeprefix("Error: ")
        return Failure(fault, f"{self.run_dir}. {cause} See {self.log}")

    def _last_words(self) -> str:
        """Its error, or else the end of its log."""
        if not self.log.exists():
            return "It said nothing."
        text = self.log.read_text(encoding="utf-8", errors="replace")
        lines = [line.strip() for line in text.rpartition(self._heading)[2].splitlines() if line.strip()]
        for line in lines:
            if line.startswith("Error: "):
                return line
        return lines[-1] if lines else "It said nothing."

    def __call__(self) -> int:
        """Train in this process, which is to do nothing else. Returns the exit status."""
        try:
            self._write_to_log()
            self._train()
        except Exception as error:  # a user's code may fail in any way
            with contextlib.suppress(OSError):  # the disk may be full
                if isinstance(error, LitRLError):
                    print(f"Error: {error}")
                else:
                    traceback.print_exc()
            return int(fault_of(error))
        return 0

    def _write_to_log(self) -> None:
        self.run_dir.parent.mkdir(parents=True, exist_ok=True)
        if self.log.is_symlink():  # in someone else's folder it could lead anywhere
            self.log.unlink()
        # Unbuffered, or text that a full disk refuses would fail again as the process ends, and change its status.
        file = self.log.open("ab", buffering=0)
        sys.stdout = io.TextIOWrapper(file, encoding="utf-8", errors="backslashreplace", write_through=True)
        sys.stderr = sys.stdout
        for stream in (1, 2):  # native code writes there
            os.dup2(file.fileno(), stream)
        warnings.formatwarning = one_line_warning
        print(self._heading)

    def _train(self) -> None:
        for one in self.inputs:
            one.check_unchanged()
        self._mark.unlink(missing_ok=True)  # of a run that was deleted, or is to be longer
        os.environ["WANDB_RUN_GROUP"] = self.group
        watchers = [self.make_watcher()] if self.make_watcher else []
        # The stored run may be unsigned. It may still name the user's own code, where the command names that too.
        with exiting_on_signals(), opening_runs(trusted=self.trusted, named=[self.config]):
            trainer = fit.run(self._fit_arguments(), watchers)
        end = read_record(self.run_dir) or met_limit(trainer)  # a limit may end it before it has a record
        if end is not None and end.ending is not Ending.FINISHED:
            raise LitRLError(f"It ended early: {end.cause}.")
        self._mark.write_text(str(self.total))

    @property
    def _mark(self) -> Path:
        return self.run_dir.with_name(f"{self.run_dir.name}.done")

    @property
    def _heading(self) -> str:
        return f"# {self.group}, {self.run_dir.name}"

    @property
    def _length_key(self) -> str:
        return next(key for key in LENGTHS if key in self.options)

    def _fit_arguments(self) -> list[str]:
        if not (self.run_dir / CONFIG).is_file():
            return [*self.arguments, f"--run_dir={self.run_dir}"]
        options = {"trainer.accelerator": "auto", **self.options}  # a config leaves out the Trainer's defaults
        flags = [f"--{key}={options.get(key, 'null')}" for key in (self._length_key, *CIRCUMSTANCES)]
        return [f"--resume={self.run_dir}", *flags]


def jobs_for(
    folder: Path, arguments: Sequence[str], config: dict[str, Any], inputs: tuple[Input, ...], seeds: Sequence[int]
) -> list[Job]:
    """The runs of one setting, in `folder/seed-N`. `config` is what the arguments come to."""
    options = options_in(config)
    group = f"{folder.parent.resolve().name[:25]}/{folder.name}"
    jobs = []
    for seed in seeds:
        job = Job(
            run_dir=folder / f"seed-{seed}",
            arguments=(*arguments, f"--seed_everything={seed}"),
            config=config,
            options=options,
            inputs=inputs,
            group=group,
            trusted=present_trust(),
        )
        job.check_directory()
        jobs.append(job)
    return jobs


def folder_name(name: str) -> str:
    """A name that is safe on every file system. One that had to change, even in case, ends in its checksum."""
    safe = re.sub(r"[^a-z0-9_.,=+-]+", "-", name.lower()).strip(".-")[: LONGEST_NAME - 9]
    if safe == name:
        return name
    return f"{safe}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"
