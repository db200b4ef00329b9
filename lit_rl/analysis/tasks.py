"""Which runs were scored on the same thing, and what to call it."""

import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lit_rl.analysis.settings import Options, flatten, named_option, numbered_apart, task_of, telling_keys
from lit_rl.evaluation.harmless import HARMLESS_KWARGS
from lit_rl.runs.record import RunRecord

# A task settles these, so they tell no two of its settings apart.
TASK_KEYS = (
    "data.dataset",
    "evaluation.env",
    "evaluation.env_kwargs",
    "evaluation.wrappers",
    "evaluation.opponents",
    "evaluation.sampled",
    "evaluation.max_episode_steps",
)
_USUAL = ("[]", "False", "30000")  # the same as no value; the number is the default cap on an episode

Identity = frozenset[tuple[str, str]]


class TaskClues(NamedTuple):
    """What is known of the task that a run was scored on."""

    described: Options  # by the config, as if the evaluation's options were the DataModule's
    recorded: Options  # by the run's record, which also knows code and files by their content; it may be empty


def clues_of(config: Mapping[str, object], record: RunRecord | None, metric: str) -> TaskClues:
    data = _section(config, "data")
    described = _described(data, _section(config, "evaluation"))
    training: Options = {}
    if not metric.startswith("eval/"):  # then the training environment decides the score as well
        parts = {key: data.get(key) for key in ("env", "env_kwargs", "wrappers", "opponent")}
        training = flatten(parts, "with.training.")
    described |= training
    if record is None or record.task is None:
        return TaskClues(described, {})
    recorded = flatten(record.task, "record.") | training
    if data.get("dataset") is not None:
        if record.data is None:  # it failed before it had read them
            return TaskClues(described, {})
        recorded["fingerprints.dataset.fingerprint"] = record.data
    return TaskClues(described, recorded)


def name_tasks(clues: Sequence[TaskClues], longest_value: int | None) -> list[str]:
    """Each run's task by name: its environment, and whatever else tells it from the other tasks here."""
    identities = _identities(clues)
    details: dict[Identity, Options] = {}
    for identity, (described, recorded) in zip(identities, clues, strict=True):
        if recorded or identity not in details:
            details[identity] = described | recorded
    by_env = collections.defaultdict(list)
    for identity, options in details.items():
        by_env[task_of(options)].append(identity)
    names = {}
    for env, rivals in by_env.items():
        telling = telling_keys([details[identity] for identity in rivals])
        for identity, keys in zip(rivals, telling, strict=True):
            options = details[identity]
            parts = [named_option(key, options[key], longest_value) for key in keys if key in options]
            names[identity] = ", ".join([env, *parts])
    unique = dict(zip(names, numbered_apart(list(names.values())), strict=True))
    return [unique[identity] for identity in identities]


def _identities(clues: Sequence[TaskClues]) -> list[Identity]:
    """For each run, a value that is equal for equal tasks.

    Records decide. A run without one joins a recorded task, if just one fits its config.
    """
    fitting: dict[Identity, set[Identity]] = collections.defaultdict(set)
    found = {}
    for index in sorted(range(len(clues)), key=lambda at: not clues[at].recorded):
        described = frozenset(clues[index].described.items())
        if clues[index].recorded:
            identity = frozenset(clues[index].recorded.items())
        elif len(fitting[described]) == 1:
            (identity,) = fitting[described]
        else:
            identity = described
        found[index] = identity
        fitting[described].add(identity)
    return [found[index] for index in range(len(clues))]


def _described(data: Mapping[str, object], evaluation: Mapping[str, object]) -> Options:
    """What `Evaluation` makes of its own options and the DataModule's."""
    played = {key: data.get(key) for key in ("env", "wrappers", "opponent", "cooperative", "success_key", "dataset")}
    for key in ("env", "wrappers", "sampled", "max_episode_steps"):
        if evaluation.get(key) is not None:
            played[key] = evaluation[key]
    arguments = _section(evaluation, "env_kwargs")
    if evaluation.get("env") is None or evaluation.get("env_kwargs") is None:
        arguments = {**_section(data, "env_kwargs"), **arguments}
    opponents = evaluation.get("opponents")
    if isinstance(opponents, list) and opponents:
        played["opponent"] = opponents[0]
    if played["opponent"] in ("random", "self", "live"):
        played["opponent"] = None
    options = {key: value for key, value in flatten(played, "data.").items() if value not in _USUAL}
    arguments = {name: value for name, value in arguments.items() if name not in HARMLESS_KWARGS}
    return options | flatten(arguments, "data.env_kwargs.")


def _section(config: Mapping[str, object], name: str) -> Mapping[str, object]:
    section = config.get(name)
    if isinstance(section, Mapping) and "init_args" in section:  # beside a `class_path`, as LightningCLI writes it
        section = section["init_args"]
    if not isinstance(section, Mapping):
        return {}
    return section
