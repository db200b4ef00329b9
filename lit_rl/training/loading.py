"""An agent from its checkpoint alone."""

import os
from typing import Any, cast

from lit_rl.policies.saved import restored_agent
from lit_rl.runs.checkpoints import read_checkpoint
from lit_rl.runs.layout import AGENT_KEY
from lit_rl.runs.trust import opening_runs
from lit_rl.training.agent import Agent


def load(path: str | os.PathLike[str], device: str = "cpu", *, trusted: bool | None = None, **overrides: Any) -> Agent:
    """Load any agent, without an environment and without unpickling code.

    To `fit` it is a new run from its weights. To continue the old run, pass the checkpoint as `ckpt_path`.

    Args:
        path: A checkpoint, or a run directory, which means its `last.ckpt`. It may be an fsspec URL.
        device: Where the networks go.
        trusted: By default another person's checkpoint is refused if it names any class but lit_rl's own and
            registered environments. True builds whatever it names, and False looks even your own over.
        **overrides: Options to change, such as `cvar`, or an `encoder` that was passed as an object.
    """
    with opening_runs(trusted=trusted):
        checkpoint = read_checkpoint(path, replaced=set(overrides) - {"class_path"})
    for name in overrides:  # they were not looked over, so even their types must not be restored
        checkpoint[AGENT_KEY]["arguments"].pop(name, None)
    return cast(Agent, restored_agent(checkpoint, **overrides)).to(device)
