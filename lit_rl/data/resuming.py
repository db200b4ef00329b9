"""What a checkpoint holds of a run's data, and what the user is told when that differs from the present task."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from lightning.pytorch.utilities import rank_zero_only

from lit_rl.runs.layout import DATA_KEY

NEW_RUN_FIX = (
    "Resume with the options that it had, or start a new run from its weights with --init_from "
    "(in Python, agent.init_from(path) in place of ckpt_path)."
)


def data_states(checkpoint: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """What `save_run` gave, by the name of the DataModule's class, under which Lightning files it."""
    states = {name: state for name, state in checkpoint.items() if isinstance(state, dict)}
    return {name: state[DATA_KEY] for name, state in states.items() if DATA_KEY in state}


@rank_zero_only
def announce_copies(paths: Sequence[str]) -> None:
    for path in paths:
        print(f"The opponent {path} has changed or gone, so the run plays its own copy, as before.", file=sys.stderr)
