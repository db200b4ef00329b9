"""An agent from its checkpoint alone."""

import os
from typing import Any

from lit_rl.agents.base import Agent
from lit_rl.core.recipes import import_class
from lit_rl.runs.checkpoints import AGENT_KEY, read_checkpoint


def load(path: str | os.PathLike[str], device: str = "cpu", **overrides: Any) -> Any:
    """Load any agent, without an environment and without unpickling code.

    Args:
        path: A checkpoint, or a run directory, which means its `last.ckpt`.
        device: Where the networks go.
        **overrides: Options to change, such as `cvar`, or an `encoder` that was passed as an object.
    """
    return agent_from(read_checkpoint(path), **overrides).to(device)


def agent_from(checkpoint: dict[str, Any], **overrides: Any) -> Agent:
    cls = import_class(checkpoint[AGENT_KEY]["class_path"], Agent, "The checkpoint's agent")
    agent = cls(**{**checkpoint["hyper_parameters"], **overrides})
    agent.on_load_checkpoint(checkpoint)
    agent.load_state_dict(checkpoint["state_dict"])
    return agent
