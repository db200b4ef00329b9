"""Finding runs, and grouping those that differ only in their seed."""

import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from lit_rl.core.errors import ConfigError, did_you_mean
from lit_rl.runs.layout import CHECKPOINTS, CONFIG, FORKED_FROM, FORMAT_KEY, FROM_PYTHON, METRICS
from lit_rl.runs.metrics_rows import number_in, read_rows

SEED_KEYS = ("data.seed", "seed_everything")
# These say how a run was kept or watched, not how it learned.
_WATCHING = ("data.save_replay", "data.info_keys", "trainer.logger", "trainer.enable_", "checkpoint.")
IGNORED_KEYS = (*_WATCHING, *SEED_KEYS, FORKED_FROM, FROM_PYTHON, FORMAT_KEY)
CIRCUMSTANCES = ("trainer.accelerator", "trainer.max_time", "model.threads")  # a run may go on with others
SHORT_RUN = 0.9  # of the longest of its setting
# Under these, a config holds only what was given.
_OPEN_ENDED = re.compile(
    r"^trainer\.|^init_|\.(env_kwargs|encoder|optimizer|lr_scheduler|groups|opponent|dataset_keys)\."
)
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

Options = dict[str, str]
"""A config by dotted keys, with its values as text."""

Curve = tuple[np.ndarray, np.ndarray]


class Run(NamedTuple):
    path: Path
    options: Options  # without the ignored ones
    seed: str | None
    label: str | None  # the user's

    @property
    def is_offline(self) -> bool:
        return any(key == "data.dataset" or key.startswith("data.dataset.") for key in self.options)

    def curve(self, column: str, metric: str) -> Curve:
        rows = read_rows(path := self.path / METRICS)
        points = [(number_in(row, column, path), number_in(row, metric, path)) for row in rows if row.get(metric)]
        if not points:
            raise ConfigError(f"{self.path} has logged no {metric}.{did_you_mean(metric, rows[0] if rows else ())}")
        x, y = np.array(points).T
        return x, y


class Setting(NamedTuple):
    task: str
    label: str
    runs: list[Run]

    def curves(self, column: str, metric: str) -> dict[Path, Curve]:
        """A run that has not logged the metric is left out, unless none has."""
        curves, problems = {}, []
        for run in self.runs:
            try:
                curves[run.path] = run.curve(column, metric)
            except ConfigError as error:
                problems.append(error)
        if not curves:
            raise problems[0]
        for problem in problems:
            warnings.warn(f"{problem} It is left out.", stacklevel=1)
        return curves


def find_runs(sources: Sequence[str | Path]) -> list[Run]:
    """Each source is a run, a folder with runs at any depth, or `LABEL=` before either."""
    runs: dict[Path, Run] = {}
    for source in sources:
        label, folder = split_label(str(source))
        if not (found := list(_runs_in(folder))):
            raise ConfigError(f"{folder} is not a run directory, and holds none: there is no {METRICS}.")
        for path in found:
            runs.setdefault(path.resolve(), _read_run(path, label))
    return list(runs.values())


def split_label(source: str) -> tuple[str | None, Path]:
    """Both a label and a folder's name may hold an equals sign, so what exists decides."""
    cuts = [(None, source), *((source[:at], source[at + 1 :]) for at, sign in enumerate(source) if sign == "=")]
    label, folder = next((cut for cut in cuts if cut[1] and os.path.exists(os.path.expanduser(cut[1]))), cuts[0])
    return label, Path(folder).expanduser()


def group_runs(runs: Sequence[Run], longest_value: int | None = None) -> list[Setting]:
    """Each setting is labelled by its agent, or by the user, and by enough options to tell it from the others."""
    tasks: dict[tuple[str, bool], dict[object, list[Run]]] = {}
    for run in runs:
        alike = tasks.setdefault((task_of(run.options), run.is_offline), {})
        alike.setdefault((run.label, *sorted(run.options.items())), []).append(run)
    return [
        Setting(task, _label(members[0], [own[0] for own in groups.values()], longest_value), members)
        for (task, _), groups in tasks.items()
        for members in groups.values()
    ]


def options_in(config: object) -> Options:
    return {key: value for key, value in flatten(config).items() if not key.startswith(IGNORED_KEYS)}


def changes(stored: object, options: Options) -> Iterator[tuple[str, str | None, str | None]]:
    """Each option that differs from a stored config's, with its old and its new value.

    A config spells out every option that its release had, so one that it lacks came later, and is no change.
    """
    before, known = options_in(stored), flatten(stored, unset="")
    for key in sorted({*before, *options} - set(CIRCUMSTANCES)):
        if before.get(key) != options.get(key) and (key in known or _OPEN_ENDED.search(key)):
            yield key, before.get(key), options.get(key)
    for key in (key for key, value in known.items() if not value and not key.startswith(IGNORED_KEYS)):
        if any(name.startswith(f"{key}.") for name in options):  # a part that was not there
            yield key, None, "set"


def flatten(value: object, path: str = "", unset: str | None = None) -> Options:
    """A value of None is left out, unless `unset` stands for it."""
    if not isinstance(value, Mapping):
        text = unset if value is None else str(value)
        return {} if text is None else {path.rstrip("."): text}
    unnamed = ("init_args", "unsaved_object", *(() if path == "model." else ("class_path",)))
    children = (flatten(child, path if key in unnamed else f"{path}{key}.", unset) for key, child in value.items())
    return {key: text for child in children for key, text in child.items()}


def read_stored_config(run: Path) -> dict[str, object]:
    try:
        config = yaml.load((run / CONFIG).read_text(encoding="utf-8"), _LOADER)
    except (yaml.YAMLError, UnicodeError) as error:
        raise ConfigError(f"{run / CONFIG} is damaged.") from error
    if not isinstance(config, dict):
        raise ConfigError(f"{run / CONFIG} is damaged.")
    return config


def task_of(options: Options) -> str:
    arguments = sorted(key for key in options if key.startswith(("data.env_kwargs.", "data.env.")))
    settings = [f"{key.rpartition('.')[2]}={options[key]}" for key in arguments]
    return ", ".join([options.get("data.env") or options.get("data.dataset", ""), *settings])


def _runs_in(folder: Path) -> Iterator[Path]:
    """Within a folder, other programs' metrics are passed by: a run has its config or its checkpoints beside them."""
    if (folder / METRICS).is_file():
        yield folder
    elif folder.is_dir():
        for child in sorted(child for child in folder.iterdir() if child.is_dir()):
            is_run = (child / METRICS).is_file()
            if (is_run and any((child / name).exists() for name in (CONFIG, CHECKPOINTS))) or not (
                is_run or child.is_symlink()
            ):
                yield from _runs_in(child)


def _read_run(path: Path, label: str | None) -> Run:
    if not (path / CONFIG).is_file():  # nothing is known of it, so it stands alone
        return Run(path, {"model.class_path": path.resolve().name, "run.path": str(path)}, None, label)
    flat = flatten(config := read_stored_config(path))
    options = {key: value for key, value in options_in(config).items() if key not in CIRCUMSTANCES}
    return Run(path, options, next((flat[key] for key in SEED_KEYS if key in flat), None), label)


def _label(run: Run, others: Sequence[Run], longest_value: int | None) -> str:
    def name(one: Run) -> str:
        return one.label or one.options.get("model.class_path", "").removeprefix("lit_rl.")

    rivals, named = [rival.options for rival in others if name(rival) == name(run)], []
    for key in sorted({key for rival in rivals for key in rival}):
        alike = [rival for rival in rivals if rival.get(key) == run.options.get(key)]
        if len(alike) < len(rivals):
            text = run.options.get(key, "none")
            text = text if longest_value is None or len(text) <= longest_value else "…" + text[1 - longest_value :]
            named.append(f"{key.partition('.')[2] or key}={text}")
        rivals = alike
    return ", ".join([name(run), *named])
