"""Runs as settings, each with the independent seeds that it has on one task."""

import collections
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from lit_rl.analysis.settings import FINGERPRINT, Options, named_option, numbered_apart, telling_keys
from lit_rl.analysis.stored_runs import StoredRun
from lit_rl.analysis.tasks import TASK_KEYS, name_tasks
from lit_rl.runs.record import Ending

SHORT_RUN = 0.9  # of the length that it is measured against


class Setting(NamedTuple):
    """The runs on one task that differ only in their seed, sorted by how they ended."""

    task: str
    label: str
    scored: list[StoredRun]
    failed: list[StoredRun]
    unfinished: list[StoredRun]  # running, stopped or killed, and without a score that compares with the others'

    @property
    def runs(self) -> list[StoredRun]:
        return [*self.scored, *self.failed, *self.unfinished]


def group_runs(runs: Sequence[StoredRun], longest_value: int | None = None) -> list[Setting]:
    """Group runs into settings, each labelled by its agent or by the user, and by the options that set it apart."""
    by_task = collections.defaultdict(list)
    for task, run in zip(name_tasks([run.task for run in runs], longest_value), runs, strict=True):
        by_task[task].append(run)
    settings = []
    for task, task_runs in by_task.items():
        groups = _alike(task_runs)
        for label, (_, members) in zip(_labels(groups, longest_value), groups, strict=True):
            settings.append(_sorted_by_ending(task, label, _independent(members)))
    unknown = [run for run in runs if not run.is_described and run.label is None]
    if len(unknown) > 1:
        warnings.warn(
            f"Nothing stored shows whether runs such as {unknown[0].path} had the same code, so each stands alone. "
            "To pool some, label their folder: LABEL=DIR.",
            stacklevel=1,
        )
    return settings


def _alike(runs: Sequence[StoredRun]) -> list[tuple[Options, list[StoredRun]]]:
    """The runs of one task, grouped by all that decides how they learn."""
    by_options = collections.defaultdict(list)
    for run in runs:
        options = {key: value for key, value in run.history.options.items() if not _belongs_to_task(key, value)}
        if not run.is_described and run.label is None:
            options["run.path"] = str(run.path)
        by_options[run.label, frozenset(options.items())].append(run)
    groups = []
    for (_, items), members in by_options.items():
        fingerprints = list(dict.fromkeys(run.data for run in members))
        if len(set(fingerprints) - {None}) <= 1:
            groups.append((dict(items), members))
            continue
        for data in fingerprints:  # the demonstrations under one path were replaced
            options = {**dict(items), f"run.data.{FINGERPRINT}": data or "unknown"}
            groups.append((options, [run for run in members if run.data == data]))
    return groups


def _belongs_to_task(key: str, value: str) -> bool:
    """Whether the task settles this option. One that changed on the way stays, as a task is what the run had last."""
    return ".".join(key.split(".")[:2]) in TASK_KEYS and " then " not in value


def _labels(groups: Sequence[tuple[Options, list[StoredRun]]], longest_value: int | None) -> list[str]:
    by_name = collections.defaultdict(list)
    for index, (options, (run, *_)) in enumerate(groups):
        agent = options.get("model.class_path", run.path.resolve().name)
        by_name[run.label or agent.removeprefix("lit_rl.")].append(index)
    labels = [""] * len(groups)
    for name, indices in by_name.items():
        rivals = [groups[index][0] for index in indices]
        for index, options, keys in zip(indices, rivals, telling_keys(rivals), strict=True):
            parts = [named_option(key, options.get(key, "none"), longest_value) for key in keys]
            labels[index] = ", ".join([name, *parts])
    return numbered_apart(labels)


def _independent(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """The runs that count as seeds. Of copies, forks and runs with one seed, that is the one that got furthest."""

    def standing(run: StoredRun) -> tuple[float, bool, bool]:
        return run.progress, run.ending in (Ending.FINISHED, Ending.FAILED), not run.history.is_fork

    counted_for: dict[str, StoredRun] = {}
    kept = set()
    for run in sorted(runs, key=standing, reverse=True):
        relatives = [counted_for[mark] for mark in sorted(run.history.lineage) if mark in counted_for]
        if relatives:
            counted = relatives[0]
            warnings.warn(
                f"{run.path} shares its seed or its origin with {counted.path}, so only that one counts.", stacklevel=1
            )
        else:
            counted = run
            kept.add(run.path)
        for mark in run.history.lineage:
            counted_for.setdefault(mark, counted)
    return [run for run in runs if run.path in kept]


def _sorted_by_ending(task: str, label: str, runs: Sequence[StoredRun]) -> Setting:
    """Sort runs into scored, failed and unfinished. Until one has finished, the furthest are scored where they are."""
    setting = Setting(task, label, scored=[], failed=[], unfinished=[])
    full_length = 0.0
    for run in runs:
        if run.ending is not Ending.FAILED:
            full_length = max(full_length, run.scored_at)
        if run.stopped_by_rule:
            full_length = max(full_length, run.planned)
    for run in runs:
        if run.ending is Ending.FAILED:
            setting.failed.append(run)
        elif len(run.values) and (run.ending is Ending.FINISHED or run.scored_at >= SHORT_RUN * full_length):
            setting.scored.append(run)
        else:
            setting.unfinished.append(run)
    return setting
