"""An Optuna study in a folder, which several machines can share and which outlives any of them."""

import contextlib
import functools
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import lightning as L
import optuna
from filelock import BaseFileLock, Timeout
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    distribution_to_json,
    json_to_distribution,
)
from optuna.storages.journal import JournalStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, Trial, TrialState, create_trial

from lit_rl.analysis.settings import changes, options_in
from lit_rl.callbacks.base import RunCallback
from lit_rl.data.base import run_data
from lit_rl.errors import ConfigError, LitRLError, did_you_mean
from lit_rl.runs.layout import FORMAT_KEY, FORMAT_VERSION, check_format
from lit_rl.runs.migrate import migrated_study
from lit_rl.sweeps.journal import JOURNAL, damaged, lock_in, mend_journal, open_journal
from lit_rl.sweeps.search_space import Space, have_same_ends

NAME = "lit-rl"
IDENTITY = "identity"
STUDY_LOCK = "study"
PRUNED = "pruned"
PARTS = 100  # trials are compared at equal shares of their length
# Nothing is pruned before so many trials are complete, or in the first third of a trial.
PRUNER = optuna.pruners.MedianPruner(n_startup_trials=5, n_warmup_steps=PARTS // 3, n_min_trials=3)


class Study:
    """Hands out trials. Whoever runs one holds its lock, so one that nobody holds was cut short, and goes on."""

    def __init__(self, folder: Path, space: Space, config: Mapping[str, Any], metric: str, *, minimize: bool) -> None:
        """Begin the study, or join one that has the same arguments. `config` is a run's before a trial's values."""
        self.space = dict(space)
        self._folder = folder
        self._seed = int(config["seed_everything"])
        self._held: dict[int, BaseFileLock] = {}
        with _opening(folder) as self._storage:
            self.study = _load_or_create(self._storage, minimize=minimize)
            self._check_identity(config, {"--metric": metric, "--minimize": minimize})
            self._check_trials()

    def lock(self, name: str = STUDY_LOCK) -> BaseFileLock:
        return lock_in(self._folder, name)

    def trials(self, *states: TrialState) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False, states=states or None)

    def take(self, most: int) -> FrozenTrial | None:
        """A trial for this process to run, unless the study has had the `most` that it should."""
        with self.lock():
            running = (trial.number for trial in self.trials(TrialState.RUNNING))
            number = next(filter(self._try_to_hold, running), None)
            if number is None:
                if len(self.trials()) >= most:
                    return None
                number = self.study.ask().number
                self._try_to_hold(number)
            self._give_values(number)
            return self.trials()[number]

    def tell(self, number: int, score: float | None) -> None:
        """End a trial with its score, or with None if it failed."""
        with self.lock():
            if score is None or not math.isfinite(score):
                self.study.tell(number, state=TrialState.FAIL)
            elif self.trials()[number].user_attrs.get(PRUNED):
                self.study.tell(number, state=TrialState.PRUNED)
            else:
                self.study.tell(number, score)
            self._held.pop(number).release()

    def release(self) -> None:
        while self._held:
            self._held.popitem()[1].release()

    def watcher_for(self, number: int, metric: str) -> "functools.partial[Pruning]":
        return functools.partial(Pruning, self._folder, number, metric)

    def _try_to_hold(self, number: int) -> bool:
        if number in self._held:
            return False
        lock = self.lock(str(number))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return False
        self._held[number] = lock
        return True

    def _give_values(self, number: int) -> None:
        """Sample the values that a trial does not have yet."""
        missing = [key for key in self.space if key not in self.trials()[number].params]
        if not missing:
            return
        # Machines that share a seed must not suggest the same.
        sampler = optuna.samplers.TPESampler(seed=(self._seed + 1_000_003 * number) % 2**32, constant_liar=True)
        history = optuna.create_study(sampler=sampler, direction=self.study.direction)
        history.add_trials(_for_sampler(trial) for trial in self.trials() if trial.number != number)
        values = history.ask(self.space).params
        trial_id = _trial_id(self._storage, number)
        for key in missing:
            self._storage.set_trial_param(trial_id, key, self.space[key].to_internal_repr(values[key]), self.space[key])

    def _check_identity(self, config: Mapping[str, Any], goal: Mapping[str, object]) -> None:
        stored = _identity(self.study, self._folder)
        if stored is None:
            identity = {"config": config, "search": self._search(goal), "keeps_ranges": False}
            self.study.set_user_attr(IDENTITY, {FORMAT_KEY: FORMAT_VERSION, **identity})
            return
        if stored["keeps_ranges"]:
            self._keep_ranges(stored["search"])
        search = self._search(goal)
        pairs = ((key, stored["search"].get(key), search.get(key)) for key in sorted({*stored["search"], *search}))
        for key, before, now in (*changes(stored["config"], options_in(config)), *pairs):
            if before != now:
                raise ConfigError(
                    f"{self._folder} holds a study whose {key} is {before}, not {now}. Set it as it was, or choose "
                    "another --out."
                )

    def _search(self, goal: Mapping[str, object]) -> dict[str, object]:
        space = {f"space for {key}": json.loads(distribution_to_json(values)) for key, values in self.space.items()}
        return {**space, **goal}

    def _keep_ranges(self, stored_search: Mapping[str, object]) -> None:
        """Let a stored range with the same ends decide between whole numbers and fractions."""
        for key, given in self.space.items():
            if f"space for {key}" in stored_search:
                stored = json_to_distribution(json.dumps(stored_search[f"space for {key}"]))
                if have_same_ends(stored, given):
                    self.space[key] = stored

    def _check_trials(self) -> None:
        """Refuse values that are not in this command's space, since they become flags, which may name code."""
        for trial in self.trials():
            for key, value in trial.params.items():
                if trial.distributions[key] != self.space.get(key) or not _holds(self.space[key], value):
                    raise ConfigError(
                        f"Trial {trial.number} of {self._folder / JOURNAL} has {key}={value}, which is not in the "
                        "study's space. Choose another --out."
                    )


class Pruning(RunCallback):
    """Tells the study each evaluation's score, and ends a run that lags behind the median of the complete ones."""

    def __init__(self, folder: Path, number: int, metric: str) -> None:
        storage = open_journal(folder)
        study = optuna.load_study(study_name=NAME, storage=storage, pruner=PRUNER)
        self._trial = Trial(study, _trial_id(storage, number))
        self._metric = metric
        self._reported = set(study.get_trials(deepcopy=False)[number].intermediate_values)

    def on_train_epoch_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        clock = run_data(trainer).clock
        score = trainer.callback_metrics.get(self._metric)
        if score is None and clock.at_boundary and (clock.finished or self._metric.startswith("eval/")):
            raise ConfigError(
                f"--metric {self._metric} is not logged.{did_you_mean(self._metric, trainer.callback_metrics)}"
            )
        # The epoch's planned end, as rollouts of different lengths pass it at different steps.
        part = round(PARTS * min(clock.now // clock.per_epoch * clock.per_epoch / clock.total, 1))
        if score is None or not clock.at_boundary:
            return
        if part not in self._reported:
            self._reported.add(part)
            self._trial.report(float(score), part)
        if not clock.finished and self._trial.should_prune():
            self._trial.set_user_attr(PRUNED, True)
            trainer.should_stop = True


def stored_config(folder: Path) -> dict[str, Any] | None:
    """The config with which the study in a folder began, if there is one."""
    if not (folder / JOURNAL).exists():
        return None
    with _opening(folder) as storage:
        if NAME not in optuna.get_all_study_names(storage):
            return None
        identity = _identity(optuna.load_study(storage=storage, study_name=NAME), folder)
        return None if identity is None else dict(identity["config"])


@contextlib.contextmanager
def _opening(folder: Path) -> Iterator[JournalStorage]:
    """The journal, for this process alone. It may hold anything, so any error within means damage."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with lock_in(folder, STUDY_LOCK):
            mend_journal(folder)
            yield open_journal(folder)
    except LitRLError:
        raise
    except OSError as error:
        raise ConfigError(f"Cannot keep a study in {folder}: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError, AttributeError, AssertionError) as error:
        raise damaged(folder) from error


def _identity(study: optuna.Study, folder: Path) -> dict[str, Any] | None:
    stored = study.user_attrs.get(IDENTITY)
    if stored is None:
        return None
    check_format(stored, str(folder / JOURNAL), "study")
    return migrated_study(stored)


def _load_or_create(storage: JournalStorage, *, minimize: bool) -> optuna.Study:
    if NAME in optuna.get_all_study_names(storage):
        return optuna.load_study(storage=storage, study_name=NAME)
    direction = StudyDirection.MINIMIZE if minimize else StudyDirection.MAXIMIZE
    return optuna.create_study(storage=storage, study_name=NAME, direction=direction)


def _trial_id(storage: JournalStorage, number: int) -> int:
    return storage.get_trial_id_from_study_id_trial_number(storage.get_study_id_from_name(NAME), number)


def _for_sampler(trial: FrozenTrial) -> FrozenTrial:
    """A trial as the sampler should see it: a failed one as pruned, which ranks last and is not overlooked."""
    if trial.state is TrialState.FAIL:
        return create_trial(state=TrialState.PRUNED, params=trial.params, distributions=trial.distributions)
    return trial


def _holds(distribution: BaseDistribution, value: object) -> bool:
    if isinstance(distribution, CategoricalDistribution):
        return value in distribution.choices
    return isinstance(value, int | float) and vars(distribution)["low"] <= value <= vars(distribution)["high"]
