"""LayerNorm follows saved weights, since agents that pass a policy to one another differ in its default."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from lit_rl.networks.layers import Layers
from lit_rl.runs.layout import AGENT_KEY
from lit_rl.runs.options.earlier_defaults import Recorded

OPTION = "layer_norm"


def layer_norm_of(agent: Recorded) -> bool | None:
    """Whether its hidden layers are normalised. None for an agent that makes its networks in another way."""
    layers = vars(agent).get("layers")
    return layers.layer_norm if isinstance(layers, Layers) else None


def saved_layer_norm(checkpoint: Mapping[str, Any]) -> bool | None:
    """The same for a checkpoint. The options of a subclass that passes none on do not tell."""
    saved: bool | None = checkpoint[AGENT_KEY].get(OPTION, checkpoint["hyper_parameters"].get(OPTION))
    return saved


def follow_layer_norm(agent: Recorded, saved: bool | None) -> None:
    """Give an agent that has no networks yet the saved choice, unless it was given its own."""
    if saved is None or layer_norm_of(agent) is None or not agent.left_at_default.get(OPTION):
        return
    attributes = vars(agent)
    attributes["layers"] = dataclasses.replace(attributes["layers"], layer_norm=saved)
    if OPTION in agent.arguments:
        agent.arguments[OPTION] = saved
