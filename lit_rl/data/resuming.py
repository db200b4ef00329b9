"""What a checkpoint holds of a run's data, and what the user is told when that differs from the present task."""

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from lightning.pytorch.utilities import rank_zero_only

from lit_rl.backend.distributed import gather
from lit_rl.data.datasets.loading import Dataset
from lit_rl.errors import CheckpointError
from lit_rl.evaluation.description import describe, differences
from lit_rl.runs.layout import DATA_KEY
from lit_rl.spaces import Spaces

NEW_RUN_FIX = (
    "Resume with the options that it had, or start a new run from its weights with --init_from "
    "(in Python, agent.init_from(path) in place of ckpt_path)."
)


def data_states(checkpoint: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """What `save_run` gave, by the name of the DataModule's class, under which Lightning files it."""
    states = {name: state for name, state in checkpoint.items() if isinstance(state, dict)}
    return {name: state[DATA_KEY] for name, state in states.items() if DATA_KEY in state}


def state_to_resume(checkpoint: Mapping[str, Any], name: str) -> dict[str, Any] | None:
    """That of the DataModule class of this name. None if the checkpoint holds no DataModule's."""
    states = data_states(checkpoint)
    if states and name not in states:
        raise CheckpointError(f"The run learned from a {next(iter(states))}, not a {name}. {NEW_RUN_FIX}")
    return states.get(name)


def check_same_task(saved: Mapping[str, Any], now: Mapping[str, Any], recorded: Dataset | None) -> None:
    """Refuse another environment, opponent or data set than the saved ones. All ranks must call this."""
    changes: list[str] = []
    if saved["env"] is not None and now["env"] is not None:
        changes = differences(describe(saved["env"], saved["opponent"]), describe(now["env"], now["opponent"]))
    if not _is_same_data(saved["data"], recorded):
        changes.append("the episodes of its data set or demonstrations differ")
    changes = gather(changes)[0]  # the checkpoint has the first rank's options, and others may have their own
    if changes:
        raise CheckpointError(f"The run cannot go on with another task: {'; '.join(changes)}. {NEW_RUN_FIX}")


def _is_same_data(fingerprint: str | None, recorded: Dataset | None) -> bool:
    if fingerprint is None or recorded is None:
        return fingerprint is None and recorded is None
    return recorded.had_fingerprint(int(fingerprint, 16))


def check_same_spaces(saved: Mapping[str, Any], own: Spaces) -> None:
    """Refuse other spaces than the saved ones. A run may gain masks."""
    theirs = Spaces.from_plain(saved["spaces"])
    if not own.matches(dataclasses.replace(theirs, masked=theirs.masked or own.masked)):
        raise CheckpointError(f"The checkpoint is for {theirs}, but this run has {own}. {NEW_RUN_FIX}")


@rank_zero_only
def announce_copies(paths: Sequence[str]) -> None:
    for path in paths:
        print(f"The opponent {path} has changed or gone, so the run plays its own copy, as before.", file=sys.stderr)
