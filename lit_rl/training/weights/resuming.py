"""Whether a checkpoint's weights suit the agent that is about to take them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from torch import nn

from lit_rl.errors import CheckpointError
from lit_rl.runs.layout import AGENT_KEY
from lit_rl.spaces import Spaces

# These change what weights mean, and not their shapes.
MEANING_OF_POLICY = ("activation", "codec", "action_scale", "average_messages", "communication")
MEANING_OF_VALUES = ("reward_scale", "head", "v_min", "v_max", "value_rescaling", "vdn")
# A part's other options only change how it learns, or its shapes.
MEANING_WITHIN_PARTS = ("v_min", "v_max", "bins", "levels", "join", "heads")


def check_holds_all_weights(checkpoint: dict[str, Any], networks: nn.Module) -> None:
    """Refuse to write a checkpoint that these networks could not take back."""
    missing = sorted(set(networks.state_dict()) - set(checkpoint["state_dict"]))
    if missing:
        raise CheckpointError(f"A callback has taken {missing[0]} out of the checkpoint, so it is not written.")


def check_holds_run(checkpoint: dict[str, Any]) -> None:
    if "optimization" not in checkpoint[AGENT_KEY] or "optimizer_states" not in checkpoint:
        raise CheckpointError("The checkpoint holds weights alone, and no run to resume. Use init_from.")


def spaces_to_load(checkpoint: dict[str, Any], own: Spaces | None) -> Spaces:
    """The checkpoint's spaces, which must suit the agent's `own` if it has any."""
    saved = Spaces.from_plain(checkpoint[AGENT_KEY]["spaces"])
    if own is None:
        return saved
    if not saved.suits(own):
        raise CheckpointError(f"The checkpoint is for {saved}, but this run has {own}.")
    return dataclasses.replace(saved, masked=own.masked)  # it may go on with masks that it lacked


def check_weights_fit(checkpoint: dict[str, Any], networks: nn.Module, options: Mapping[str, object]) -> None:
    """Refuse weights that have other shapes than these networks', or that mean something else with these options."""
    change = change_of_meaning(checkpoint["hyper_parameters"], options)
    if change is not None:
        raise CheckpointError(
            f"{change} Keep the option, or start a new run from them with --init_from and --init_partial true."
        )
    theirs = {name: value.shape for name, value in checkpoint["state_dict"].items()}
    ours = {name: value.shape for name, value in networks.state_dict().items()}
    different = sorted(name for name in {*theirs, *ours} if theirs.get(name) != ours.get(name))
    if different:
        raise CheckpointError(
            f"The checkpoint's networks differ from this agent's, first at {different[0]}. "
            "Options that shape the networks cannot change once a run has begun."
        )


def trains_other_parameters(checkpoint: dict[str, Any], options: Mapping[str, object]) -> bool:
    """Then the saved optimizer's state does not fit, though the weights do."""
    return bool(checkpoint["hyper_parameters"].get("learn_temperature") != options.get("learn_temperature"))


def change_of_meaning(
    saved: Mapping[str, object], options: Mapping[str, object], *, only_policy: bool = False
) -> str | None:
    """In words, the first option with which the saved weights would give other actions or values."""
    for name in MEANING_OF_POLICY if only_policy else MEANING_OF_POLICY + MEANING_OF_VALUES:
        if name in saved and name in options and _differ(saved[name], options[name]):
            return (
                f"The checkpoint's weights were trained with {name}={saved[name]}. With {options[name]} they give "
                "other values."
            )
    return None


def _differ(first: object, second: object) -> bool:
    """A part may be given by its name, its arguments or both, so only what both values state is compared."""
    if first is None or second is None or isinstance(first, int | float):
        return first != second
    ours = _stated(first)
    theirs = _stated(second)
    return any(ours[name] != theirs[name] for name in ours.keys() & theirs.keys())


def _stated(option: object) -> dict[str, object]:
    if not isinstance(option, Mapping):
        return {"name": str(option).rpartition(".")[2]}
    if "class_path" not in option:
        return {name: value for name, value in option.items() if name in MEANING_WITHIN_PARTS}
    return _stated(option["class_path"]) | _stated(option.get("init_args") or {})
