"""One run among many. Its directory is an ordinary run's, and its log and its mark of success lie beside that."""

import hashlib
import os
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import lightning as L
from lightning.pytorch.callbacks import Timer

from lit_rl.cli import fit
from lit_rl.cli.saved_policy import UNTRUSTED
from lit_rl.cli.stopping import exiting_on_signals
from lit_rl.core.errors import ConfigError, LitRLError, one_line_warning
from lit_rl.core.lightning_internals import callbacks_of
from lit_rl.data.base import run_data
from lit_rl.results.settings import CIRCUMSTANCES, Options, changes, options_in, read_stored_config
from lit_rl.runs.layout import CONFIG, METRICS
from lit_rl.runs.metrics_rows import number_in, read_rows

LONGEST_NAME = 100
LENGTHS = {"data.total_steps": "env_steps", "data.total_updates": "updates"}


@dataclass(frozen=True)
class Job:
    run_dir: Path
    arguments: tuple[str, ...]  # of `lit-rl fit`, for a new run
    options: Options  # what they come to
    group: str  # in W&B
    make_watcher: Callable[[], L.Callback] | None = None

    @property
    def log(self) -> Path:
        return self.run_dir.with_name(f"{self.run_dir.name}.log")

    @property
    def total(self) -> int:
        return int(self.options[self._length_key])

    def is_finished(self) -> bool:
        return self._mark.is_file() and (self.run_dir / CONFIG).is_file() and self._mark.read_text() == str(self.total)

    def progress(self) -> int:
        try:
            rows = read_rows(path := self.run_dir / METRICS)
            return min(int(number_in(rows[-1], LENGTHS[self._length_key], path)), self.total) if rows else 0
        except LitRLError:  # the run itself will say so
            return 0

    def check_directory(self) -> None:
        """What is there must be this run, or a shorter one of the same."""
        if not (self.run_dir / CONFIG).is_file():
            return
        for key, before, now in changes(read_stored_config(self.run_dir), self.options):
            if not (key in LENGTHS and before and now and int(now) > int(before)):
                raise ConfigError(f"{self.run_dir} holds a run with {key}={before}, not {now}. Choose another --out.")

    def failure(self, cause: str | None) -> str:
        return f"{self.run_dir}. {(cause or self._last_words()).removeprefix('Error: ')} See {self.log}"

    def _last_words(self) -> str:
        """Its error, or else the end of its log."""
        text = self.log.read_text(encoding="utf-8", errors="replace") if self.log.exists() else ""
        lines = [line.strip() for line in text.rpartition(self._heading)[2].splitlines() if line.strip()]
        return next((line for line in lines if line.startswith("Error: ")), lines[-1] if lines else "It said nothing.")

    def __call__(self) -> int:
        """Train in this process, which is to do nothing else. Returns the exit status."""
        self.run_dir.parent.mkdir(parents=True, exist_ok=True)
        self._mark.unlink(missing_ok=True)  # of a run that was deleted, or is to be longer
        sys.stdout = sys.stderr = self.log.open("a", buffering=1, encoding="utf-8", errors="backslashreplace")
        for stream in (1, 2):  # native code writes there
            os.dup2(sys.stdout.fileno(), stream)
        print(self._heading)
        os.environ["WANDB_RUN_GROUP"], warnings.formatwarning = self.group, one_line_warning
        try:
            with exiting_on_signals():
                trainer = fit.run(self._fit_arguments(), [self.make_watcher()] if self.make_watcher else [])
        except LitRLError as error:
            print(f"Error: {error}")
            return 1
        except Exception:  # a user's code may fail in any way
            traceback.print_exc()
            return 1
        if not run_data(trainer).clock.finished and any(_has_run_out(timer) for timer in callbacks_of(trainer, Timer)):
            print("Error: trainer.max_time has passed.")
            return 1
        self._mark.write_text(str(self.total))
        return 0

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
        return [f"--resume={self.run_dir}", *flags, *[UNTRUSTED] * (UNTRUSTED in self.arguments)]


def jobs_for(out: Path, name: str, arguments: Sequence[str], seeds: Sequence[int]) -> list[Job]:
    """The runs of one setting, in `out/name/seed-N`. What the parser would refuse is refused now."""
    options, folder = options_in(fit.config_of(list(arguments))), out / folder_name(name)
    group = f"{out.resolve().name[:25]}/{folder.name}"
    jobs = [Job(folder / f"seed-{seed}", (*arguments, f"--seed_everything={seed}"), options, group) for seed in seeds]
    for job in jobs:
        job.check_directory()
    return jobs


def folder_name(name: str) -> str:
    """Safe on every file system. A name that had to change, or that differs only by case, ends in its checksum."""
    safe = re.sub(r"[^a-z0-9_.,=+-]+", "-", name.lower()).strip(".-")[: LONGEST_NAME - 9]
    return safe if safe == name else f"{safe}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"


def _has_run_out(timer: Timer) -> bool:
    return (remaining := timer.time_remaining()) is not None and remaining <= 0
