"""The content of a checkpoint: its form in a file, and opening one without running another person's code."""

import contextlib
import functools
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import yaml

from lit_rl.errors import CheckpointError
from lit_rl.metrics.logbook import SavedEntries
from lit_rl.metrics.summaries import Pending
from lit_rl.runs.files import from_storable, read_file, to_storable
from lit_rl.runs.layout import (
    AGENT_KEY,
    CHECKPOINTS,
    CONFIG,
    DATA_KEY,
    FORMAT_KEY,
    FORMAT_VERSION,
    SAVED_AGENT,
    TASK_KEY,
    check_format,
)
from lit_rl.runs.migrate import migrated_checkpoint, migrated_config
from lit_rl.runs.options.typed_values import UNSAVED, from_typed
from lit_rl.runs.remote import local_checkpoint
from lit_rl.runs.replay_files import located, replay_entries
from lit_rl.runs.signatures import signed
from lit_rl.runs.trust import is_trusted, refuse_foreign

RECIPES = ("encoder", "optimizer", "lr_scheduler")  # among the arguments of an agent
WEIGHTS = "state_dict"

Checkpoint = dict[str, Any]
"""Lightning's dictionary, with our entries under `AGENT_KEY` and `DATA_KEY`."""


class SavedRun(TypedDict):
    """The entries under `AGENT_KEY` that only a resumed run needs."""

    total_steps: NotRequired[int]  # the agent adds it
    optimization: dict[str, Any]
    statistics: Pending | None
    generators: list[dict[str, Any]]  # of each rank
    logbook: list[list[SavedEntries]]
    compiles: bool  # whether the run is on the fast path
    stale: str | None  # why the run has left the fast path


def stored_form(checkpoint: Checkpoint) -> Checkpoint:
    """What goes into the file: tensors and plain data, with the format's version and this user's signature."""
    stored: Checkpoint = {}
    for name, entry in checkpoint.items():
        if name == WEIGHTS:  # a copy would lose the versions of its layers
            stored[name] = entry
        elif name == "callbacks":
            stored[name] = {key: to_storable(state, f"The state of {key}") for key, state in entry.items()}
        else:
            stored[name] = to_storable(entry, f"The checkpoint's entry {name}")
    return signed({**stored, FORMAT_KEY: FORMAT_VERSION})


def opened(stored: Checkpoint, path: Path) -> tuple[Checkpoint, bool]:
    """The inverse of `stored_form`, for a file of any format at `path`, and whether what it names may be built."""
    check_format(stored, str(path), "checkpoint")
    if AGENT_KEY not in stored:
        raise CheckpointError(f"{path} is not a lit_rl checkpoint: it holds no agent.")
    trusted = is_trusted(stored)
    stored = {"hyper_parameters": {}, **stored}  # Lightning leaves them out for an agent that takes no arguments
    try:
        stored = migrated_checkpoint(stored, functools.partial(_config_beside, path))
        checkpoint = {name: entry if name == WEIGHTS else from_storable(entry) for name, entry in stored.items()}
        for entry in replay_entries(checkpoint):
            entry["folder"] = str(located(entry["folder"], path.resolve().parent))
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise CheckpointError(f"{path} is not as lit_rl wrote it ({error!r}). Restore it from a copy.") from error
    return checkpoint, trusted


def read_checkpoint(run_or_checkpoint: str | os.PathLike[str], replaced: Collection[str] = ()) -> Checkpoint:
    """Load a checkpoint to build from, which is looked over unless it is trusted.

    Args:
        run_or_checkpoint: A path or an fsspec URL. A run directory means its `last.ckpt`.
        replaced: The agent's arguments that will not be used, and `class_path` if the caller has the class.
    """
    with local_checkpoint(run_or_checkpoint) as path:
        checkpoint, trusted = opened(read_file(path, "checkpoint"), path)
        if not trusted:
            refuse_foreign(path, [*_agent_as_configs(checkpoint, replaced), *_environments_as_configs(checkpoint)])
    return checkpoint


def read_weights(run_or_checkpoint: str | os.PathLike[str]) -> Checkpoint:
    """Load a checkpoint for its numbers. It is not looked over, so nothing that it names may be imported or built."""
    with local_checkpoint(run_or_checkpoint) as path:
        checkpoint, _ = opened(read_file(path, "checkpoint"), path)
    return checkpoint


def agent_arguments(checkpoint: Checkpoint, replaced: Collection[str] = ()) -> dict[str, Any]:
    """`hyper_parameters`, and with their own types those that plain data would change. The `replaced` are left out."""
    arguments = {name: value for name, value in checkpoint["hyper_parameters"].items() if name not in replaced}
    for name, value in checkpoint[AGENT_KEY]["arguments"].items():
        if name not in replaced:
            arguments[name] = value if name in RECIPES else from_typed(value)
    return arguments


def drop_foreign_environments(checkpoint: Checkpoint) -> None:
    """Forget the task and the environments of a checkpoint if they name code that is not ours."""
    if _is_foreign(_environments_as_configs(checkpoint)):
        checkpoint[TASK_KEY] = None
        for state in _data_states(checkpoint):
            state.update(env=None, opponent=None)


def drop_foreign_opponents(checkpoint: Checkpoint) -> None:
    """Of an opponent's copy that names code that is not ours, keep the fingerprint alone."""
    for copy in _copies_in(_opponents(checkpoint)):
        if _is_foreign(_agent_as_configs(copy[SAVED_AGENT], ())):
            del copy[SAVED_AGENT]
            copy[UNSAVED] = "agent"


def _is_foreign(configs: Iterator[dict[str, Any]]) -> bool:
    try:
        refuse_foreign("", configs)
    except CheckpointError:
        return True
    return False


def _data_states(checkpoint: Checkpoint) -> list[dict[str, Any]]:
    return [state[DATA_KEY] for state in checkpoint.values() if isinstance(state, dict) and DATA_KEY in state]


def _agent_as_configs(checkpoint: Checkpoint, replaced: Collection[str]) -> Iterator[dict[str, Any]]:
    agent = checkpoint[AGENT_KEY]
    if "class_path" not in replaced:
        yield {"model": {"class_path": agent["class_path"]}}
    for arguments in (checkpoint["hyper_parameters"], agent["arguments"]):
        yield {"model": {name: value for name, value in arguments.items() if name not in replaced}}


def _environments_as_configs(checkpoint: Checkpoint) -> Iterator[dict[str, Any]]:
    for env in _environments(checkpoint):
        options = {name: value for name, value in env.items() if name not in ("kwargs", "scripted")}
        yield {"data": {**options, "env_kwargs": env["kwargs"]}}
    opponents = _opponents(checkpoint)
    yield {"data": {"opponent": _with_paths_for_copies(opponents)}}
    for copy in _copies_in(opponents):
        yield from _agent_as_configs(copy[SAVED_AGENT], ())


def _environments(checkpoint: Checkpoint) -> list[dict[str, Any]]:
    """The arguments of the factories for training and for evaluation."""
    holders = [*_data_states(checkpoint), checkpoint[TASK_KEY]]
    return [holder["env"] for holder in holders if holder and holder["env"]]


def _opponents(checkpoint: Checkpoint) -> list[object]:
    task = checkpoint[TASK_KEY]
    of_training = [state["opponent"] for state in _data_states(checkpoint)]
    of_groups = [env["scripted"] for env in _environments(checkpoint)]
    return [*of_training, *of_groups, task and task["opponents"]]


def _copies_in(opponents: object) -> list[dict[str, Any]]:
    if isinstance(opponents, dict):
        return [opponents] if SAVED_AGENT in opponents else _copies_in(list(opponents.values()))
    if isinstance(opponents, list | tuple):
        return [copy for opponent in opponents for copy in _copies_in(opponent)]
    return []


def _with_paths_for_copies(opponents: object) -> object:
    if isinstance(opponents, dict) and SAVED_AGENT in opponents:
        return opponents["path"]
    if isinstance(opponents, dict):
        return {group: _with_paths_for_copies(opponent) for group, opponent in opponents.items()}
    if isinstance(opponents, list | tuple):
        return list(map(_with_paths_for_copies, opponents))
    return opponents


def _config_beside(checkpoint_path: Path) -> dict[str, Any] | None:
    """The stored config of the run that a checkpoint lies in, if it has one that can be read."""
    folder = checkpoint_path.absolute().parent
    if folder.name != CHECKPOINTS:
        return None
    with contextlib.suppress(OSError, yaml.YAMLError):
        config = yaml.safe_load((folder.parent / CONFIG).read_bytes())
        if isinstance(config, dict) and FORMAT_KEY in config:
            return migrated_config(config)
    return None
