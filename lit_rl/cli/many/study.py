"""An Optuna study in a folder, which several machines can share and which outlives any of them."""

import functools
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import lightning as L
import optuna
from filelock import BaseFileLock, FileLock, Timeout
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution, distribution_to_json
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, Trial, TrialState

from lit_rl.cli.many.search_space import Space
from lit_rl.core.errors import ConfigError, did_you_mean
from lit_rl.data.base import run_data
from lit_rl.results.settings import changes, options_in
from lit_rl.runs.layout import FORMAT_KEY, FORMAT_VERSION, check_format

NAME, JOURNAL = "lit-rl", "study.log"
PRUNED = "pruned"
PARTS = 100  # trials are compared at equal shares of their length
# Nothing is pruned before so many trials are complete, or in the first third of a trial.
PRUNER = optuna.pruners.MedianPruner(n_startup_trials=5, n_warmup_steps=PARTS // 3, n_min_trials=3)


class Study:
    """Whoever runs a trial holds its lock. A running trial that nobody holds was cut short, and is taken up again."""

    def __init__(self, folder: Path, space: Space, config: Mapping[str, Any], metric: str, *, minimize: bool) -> None:
        """A later command can join only with the same arguments. `config` is a run's before any trial's values."""
        self._folder, self._space, self._seed = folder, space, int(config["seed_everything"])
        search = {f"space for {key}": json.loads(distribution_to_json(own)) for key, own in space.items()}
        search |= {"--metric": metric, "--minimize": minimize}
        self._held: dict[int, BaseFileLock] = {}
        with self.alone():
            direction = StudyDirection.MINIMIZE if minimize else StudyDirection.MAXIMIZE
            try:
                self._storage = _storage(folder)
                self.study = optuna.create_study(
                    storage=self._storage, study_name=NAME, direction=direction, load_if_exists=True
                )
            except (ValueError, KeyError, TypeError) as error:
                raise ConfigError(f"{folder / JOURNAL} is damaged, or is no study. Choose another --out.") from error
            self._check_identity(config, search)

    def alone(self, name: object = "study") -> BaseFileLock:
        return FileLock(self._folder / ".locks" / str(name))

    def trials(self, *states: TrialState) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False, states=states or None)

    def take(self, most: int) -> Trial | None:
        """A trial for this process to run, unless the study has had the `most` that it should."""
        with self.alone():
            count = len(self.trials())
            number = next((one.number for one in self.trials(TrialState.RUNNING) if self._claim(one.number)), None)
            if number is None and count >= most:
                return None
            # Machines that share a seed must not suggest the same.
            seed = (self._seed + 1_000_003 * (count if number is None else number)) % 2**32
            self.study.sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)
            trial = self.study.ask() if number is None else _trial(self.study, self._storage, number)
            for key, distribution in self._space.items():  # what a trial has been given stays
                _suggest(trial, key, distribution)
            if number is None:
                self._claim(trial.number)
        return trial

    def tell(self, number: int, score: float | None) -> None:
        """None is for a run that failed."""
        with self.alone():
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

    def _claim(self, number: int) -> bool:
        if number in self._held:
            return False
        try:
            (lock := self.alone(number)).acquire(blocking=False)
        except Timeout:
            return False
        self._held[number] = lock
        return True

    def _check_identity(self, config: Mapping[str, Any], search: Mapping[str, object]) -> None:
        if (stored := self.study.user_attrs.get("identity")) is None:
            return self.study.set_user_attr(
                "identity", {FORMAT_KEY: FORMAT_VERSION, "config": config, "search": search}
            )
        check_format(stored, str(self._folder / JOURNAL), "study")
        pairs = ((key, stored["search"].get(key), search.get(key)) for key in sorted({*stored["search"], *search}))
        for key, before, now in (*changes(stored["config"], options_in(config)), *pairs):
            if before != now:
                raise ConfigError(
                    f"{self._folder} holds a study whose {key} is {before}, not {now}. Choose another --out."
                )


class Pruning(L.Callback):
    """Tells the study each evaluation's score, and ends a run that lags behind the median of the complete ones."""

    def __init__(self, folder: Path, number: int, metric: str) -> None:
        storage = _storage(folder)
        study = optuna.load_study(study_name=NAME, storage=storage, pruner=PRUNER)
        self._trial, self._metric = _trial(study, storage, number), metric
        self._reported = set(study.get_trials(deepcopy=False)[number].intermediate_values)

    def on_train_epoch_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        clock, score = run_data(trainer).clock, trainer.callback_metrics.get(self._metric)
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


def _storage(folder: Path) -> JournalStorage:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return JournalStorage(JournalFileBackend(os.fspath(folder / JOURNAL)))


def _trial(study: optuna.Study, storage: JournalStorage, number: int) -> Trial:
    return Trial(study, storage.get_trial_id_from_study_id_trial_number(storage.get_study_id_from_name(NAME), number))


def _suggest(trial: Trial, key: str, distribution: BaseDistribution) -> None:
    if isinstance(distribution, CategoricalDistribution):
        trial.suggest_categorical(key, distribution.choices)
    else:
        suggest = trial.suggest_int if isinstance(distribution, IntDistribution) else trial.suggest_float
        suggest(key, **vars(distribution))
