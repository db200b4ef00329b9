"""What lies behind a run's present config: resumes with other options, and the runs that it was forked from."""

import itertools
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from lit_rl.analysis.settings import (
    CIRCUMSTANCES,
    IGNORED_KEYS,
    SEED_KEYS,
    UNSAVED,
    Options,
    flatten,
    read_stored_config,
)
from lit_rl.errors import LitRLError
from lit_rl.runs.layout import CONFIG, FORKED_FROM, FROM_PYTHON, PYTHON_CALLBACKS, SIGNATURE
from lit_rl.runs.record import RunRecord

_NO_PART_OF_LEARNING = (*IGNORED_KEYS, *CIRCUMSTANCES, "trainer.log_every_n_steps", "evaluation.video_every_epochs")
# A run that is extended equals a longer one, and evaluation changes no weights.
_FREE_TO_CHANGE = ("data.total_", "trainer.max_", "evaluation.")
# A resume refuses another task, so these may only be written another way, as for data that was moved.
_CHECKED_ON_RESUME = ("data.dataset", "data.env", "data.wrappers", "data.opponent")
# Not every run from Python has stored its Trainer and its Evaluation.
_USUAL_IN_PYTHON = flatten(
    {"trainer": {"max_epochs": -1, "devices": 1}, "evaluation": {"episodes": 10, "num_envs": 10, "share_env": False}}
)
_BOOTSTRAP = "data.bootstrap_success"


class History(NamedTuple):
    """How a run came to be, over all its resumes and forks."""

    options: Options  # how the run learned; one that changed on the way reads `0.1 then 0.01`
    lineage: frozenset[str]  # its seeds, ids and directories; runs that share any are not independent
    is_fork: bool


def read_history(run_dir: Path, config: Mapping[str, object], record: RunRecord | None) -> History:
    configs = [*_earlier_configs(run_dir), flatten(config)]  # the oldest first
    lineage = {f"directory {run_dir.resolve()}"}
    is_fork = FORKED_FROM in configs[-1]
    knows_origin = True
    if record is not None:
        lineage |= {f"id {record.id}", f"id {record.origin}"}
        if record.origin != record.id and not is_fork:
            is_fork = True
            knows_origin = False

    checkpoint = configs[-1].get(FORKED_FROM)
    while checkpoint is not None:
        parent = Path(os.path.realpath(Path(checkpoint).parent.parent))
        inherited = []
        if f"directory {parent}" not in lineage:  # or else the forks lead round in a circle
            lineage.add(f"directory {parent}")
            inherited = _all_configs(parent)
        if not inherited:
            knows_origin = False
            break
        configs = [*inherited, *configs]
        checkpoint = inherited[-1].get(FORKED_FROM)

    lineage |= {f"seed {seed}" for seed in map(_seed_in, configs) if seed is not None}
    options = _merged(configs)
    if FROM_PYTHON in configs[-1]:
        options = _USUAL_IN_PYTHON | options
    if options.get(_BOOTSTRAP) == "False" and not _may_be_maniskill(configs[-1]):
        del options[_BOOTSTRAP]  # there it is the same as the default
    if not knows_origin:
        options["run.forked"] = "True"
    return History(options, frozenset(lineage), is_fork)


def _may_be_maniskill(config: Options) -> bool:
    """Whether the environment may be ManiSkill's. That needs its wrappers, which an id gets from `data.wrappers`."""
    is_id = re.fullmatch(r"[\w.]+/[\w-]+|.*-v\d+", config.get("data.env", "")) is not None
    wrappers = config.get("data.wrappers", "")
    return not is_id or "mani_skill" in wrappers or UNSAVED in wrappers


def _earlier_configs(run_dir: Path) -> list[Options]:
    """The configs before each resume with other options: `config.1.yaml` and so on, the oldest first."""
    numbered = {}
    for path in run_dir.glob("config.*.yaml"):
        number = path.stem.removeprefix("config.")
        if number.isdecimal():
            numbered[int(number)] = path.name
    return [flatten(read_stored_config(run_dir, numbered[number])) for number in sorted(numbered)]


def _all_configs(parent: Path) -> list[Options]:
    """A parent run's configs, the oldest first. There are none if it has been moved or damaged since."""
    if not os.path.isfile(parent / CONFIG):
        return []
    try:
        return [*_earlier_configs(parent), flatten(read_stored_config(parent))]
    except LitRLError:
        return []


def _seed_in(config: Options) -> str | None:
    for key in SEED_KEYS:
        if config.get(key) not in (None, "False", "True"):
            return config[key]
    return None


def _merged(configs: list[Options]) -> Options:
    """One set of options from successive configs, with each value that an option had: `0.1 then 0.01`."""
    free: tuple[str, ...] = _FREE_TO_CHANGE
    if all(SIGNATURE in config for config in configs[1:]):  # format 1, which signed none, went on with any task
        free = (*free, *_CHECKED_ON_RESUME)
    options = {}
    for key in {key for config in configs for key in config if not key.startswith(_NO_PART_OF_LEARNING)}:
        relevant = configs
        if key.startswith(free):
            relevant = configs[-1:]
        if key.startswith(("trainer.", PYTHON_CALLBACKS)):  # a Trainer that was code may not be described
            relevant = [config for config in relevant if key in config or FROM_PYTHON not in config]
        values = [value for value, _ in itertools.groupby(config.get(key) for config in relevant)]
        if any(value is not None for value in values):
            options[key] = " then ".join("none" if value is None else value for value in values)
    return options
