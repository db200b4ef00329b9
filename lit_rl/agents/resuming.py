"""Whether a checkpoint's weights suit the agent that is about to take them."""

import warnings
from collections.abc import Mapping
from typing import Any

from torch import nn

from lit_rl.core.errors import CheckpointError

# These change what weights mean, and not their shapes.
MEANING_OF_WEIGHTS = (
    *("activation", "reward_scale", "head", "v_min", "v_max", "codec", "value_rescaling", "vdn"),
    *("action_scale", "average_messages"),
)


def check_weights_fit(checkpoint: dict[str, Any], networks: nn.Module, options: Mapping[str, object]) -> None:
    theirs, ours = ({k: v.shape for k, v in d.items()} for d in (checkpoint["state_dict"], networks.state_dict()))
    if different := sorted(name for name in {*theirs, *ours} if theirs.get(name) != ours.get(name)):
        raise CheckpointError(
            f"The checkpoint's networks differ from this agent's, first at {different[0]}. "
            "Options that shape the networks cannot change once a run has begun."
        )
    warn_of_new_meaning(checkpoint["hyper_parameters"], options)


def trains_other_parameters(checkpoint: dict[str, Any], options: Mapping[str, object]) -> bool:
    """Then the saved optimizer's state does not fit, though the weights do."""
    return bool(checkpoint["hyper_parameters"].get("learn_temperature") != options.get("learn_temperature"))


def warn_of_new_meaning(saved: Mapping[str, object], options: Mapping[str, object]) -> None:
    for name in MEANING_OF_WEIGHTS:
        if name in saved and name in options and saved[name] != options[name]:
            warnings.warn(
                f"The checkpoint's weights were trained with {name}={saved[name]}. With {options[name]} they give "
                "other values, until they are trained again.",
                stacklevel=1,
            )
