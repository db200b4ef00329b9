"""An agent from a checkpoint, for every layer that plays a saved one."""

from typing import Any

import lightning as L

from lit_rl.errors import CheckpointError
from lit_rl.runs.checkpoints import agent_arguments
from lit_rl.runs.layout import AGENT_KEY
from lit_rl.runs.options.recipes import import_class
from lit_rl.types.protocols import Learns


def restored_agent(checkpoint: dict[str, Any], **overrides: Any) -> Learns:
    """Build the agent that a checkpoint names. Only `read_checkpoint`, which looks it over, may have supplied it."""
    cls = import_class(checkpoint[AGENT_KEY]["class_path"], L.LightningModule, "The checkpoint's agent")
    if not issubclass(cls, Learns):  # type: ignore[misc]  # at run time the contract has only methods
        raise CheckpointError(f"The checkpoint names {cls.__name__}, which is not a subclass of Agent.")
    agent = cls(**{**agent_arguments(checkpoint), **overrides})
    agent.on_load_checkpoint(checkpoint)
    agent.load_state_dict(checkpoint["state_dict"])
    return agent
