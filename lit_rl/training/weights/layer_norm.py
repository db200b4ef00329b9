"""LayerNorm follows saved weights, since agents that pass a policy to one another differ in its default."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Protocol

from lit_rl.networks.layers import Layers
from lit_rl.runs.layout import AGENT_KEY
from lit_rl.training.weights.policy_transfer import layout_of

LAYER_NORM = "layer_norm"


class Follower(Protocol):
    """An agent. If it takes policies, it keeps the option in its `layers`, or else under the option's name."""

    takes_policies: bool
    arguments: dict[str, Any]
    has_our_default: dict[str, bool]


def layer_norm_of(agent: Follower) -> bool | None:
    """Whether its hidden layers are normalised. None if it takes no policies."""
    if not agent.takes_policies:
        return None
    layers = vars(agent).get("layers")
    return layers.layer_norm if isinstance(layers, Layers) else vars(agent).get(LAYER_NORM)


def saved_layer_norm(checkpoint: Mapping[str, Any]) -> bool | None:
    """The same for a checkpoint. The options of a subclass that passes none on do not tell."""
    if layout_of(checkpoint["state_dict"]) is None:
        return None
    saved: bool | None = checkpoint[AGENT_KEY].get(LAYER_NORM, checkpoint["hyper_parameters"].get(LAYER_NORM))
    return saved


def follow_layer_norm(agent: Follower, saved: bool | None) -> None:
    """Give an agent that has no networks yet the saved choice, unless its user or a subclass has made one."""
    if saved is None or not agent.takes_policies or not agent.has_our_default.get(LAYER_NORM):
        return
    attributes = vars(agent)
    if isinstance(attributes.get("layers"), Layers):
        attributes["layers"] = dataclasses.replace(attributes["layers"], layer_norm=saved)
    else:
        attributes[LAYER_NORM] = saved
    if LAYER_NORM in agent.arguments:
        agent.arguments[LAYER_NORM] = saved
