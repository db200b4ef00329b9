"""Saved weights as the start of a new run."""

import os
import re
import warnings
from collections.abc import Mapping

from torch import nn

from lit_rl.agents.groups import MODULE
from lit_rl.agents.resuming import warn_of_new_meaning
from lit_rl.core.errors import CheckpointError
from lit_rl.runs.checkpoints import AGENT_KEY, read_weights
from lit_rl.spaces import Spaces

HOW_TO_LOAD_SOME = "To load the layers that fit, add --init_partial true, or call agent.init_from(path, partial=True)."


class InitialWeights:
    def __init__(self, path: str | os.PathLike[str], *, partial: bool) -> None:
        checkpoint = read_weights(path)
        self._path, self._partial = path, partial
        self._weights, self._options = checkpoint["state_dict"], checkpoint["hyper_parameters"]
        self._spaces = Spaces.from_plain(checkpoint[AGENT_KEY]["spaces"])

    def spaces_for(self, run: Spaces) -> Spaces:
        """Those to build the agent for."""
        return run if self._partial else kept_spaces(self._spaces, run, f"The agent in {self._path}")

    def copy_into(self, networks: nn.Module, options: Mapping[str, object], *, announce: bool) -> None:
        """A layer is loaded whole or not at all. Normalisers and target networks are layers like any other."""
        own = networks.state_dict()
        # A target network that was not saved starts as a copy of its online network.
        twins = {re.sub(rf"^({MODULE}\.\d+\.)?", r"\1target_", name): value for name, value in self._weights.items()}
        weights = {name: value for name, value in twins.items() if name in own}
        weights.update(self._weights)
        ours, theirs = _layers(own), _layers(weights)
        new = [layer for layer in ours if ours[layer] != theirs.get(layer)]
        unused = [layer for layer in theirs if layer not in ours]
        lists = {"These start anew": new, "These saved ones are not used": unused}
        report = " ".join(f"{label}: {', '.join(layers)}." for label, layers in lists.items() if layers)
        if len(new) == len(ours):
            raise CheckpointError(f"No layer in {self._path} fits this agent. Give it the same hidden_sizes.")
        if report and not self._partial:
            raise CheckpointError(
                f"The networks in {self._path} differ from this agent's, first at {(new + unused)[0]}. "
                + HOW_TO_LOAD_SOME
            )
        fitting = {name: value for name, value in weights.items() if _layer_of(name) not in new + unused}
        networks.load_state_dict(fitting, strict=False)
        if announce:
            warn_of_new_meaning(self._options, options)
        if announce and report:
            warnings.warn(
                f"Loaded {len(ours) - len(new)} of {len(ours)} layers from {self._path}. {report}", stacklevel=1
            )


def kept_spaces(own: Spaces, run: Spaces, owner: str) -> Spaces:
    """Weights mean what they did only with the bounds that they were trained for, such as those of a data set."""
    if not own.trains_in(run):
        raise CheckpointError(f"{owner} is for {own}, but this run has {run}. {HOW_TO_LOAD_SOME}")
    ours, theirs = own.actions, run.actions
    if not ours.discrete and ((ours.low > theirs.low) | (ours.high < theirs.high)).any():
        warnings.warn(
            f"{owner} keeps its action bounds, {ours.low} to {ours.high}, "
            f"within the run's {theirs.low} to {theirs.high}.",
            stacklevel=1,
        )
    return own


def _layer_of(name: str) -> str:
    return name.rpartition(".")[0] or name


def _layers(weights: Mapping[str, object]) -> dict[str, dict[str, object]]:
    """The shapes of each layer's tensors."""
    layers: dict[str, dict[str, object]] = {}
    for name, value in weights.items():
        layers.setdefault(_layer_of(name), {})[name] = getattr(value, "shape", None)
    return layers
