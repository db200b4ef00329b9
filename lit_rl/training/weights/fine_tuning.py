"""Saved weights as the start of a new run."""

import dataclasses
import os
import re
import warnings
from collections.abc import Mapping
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from lit_rl.errors import CheckpointError
from lit_rl.networks.encoders import LeafEncoder
from lit_rl.networks.inputs import Inputs
from lit_rl.networks.pretrained import Pretrained, check_same_backbone, name_in
from lit_rl.runs.checkpoints import read_weights
from lit_rl.runs.layout import AGENT_KEY
from lit_rl.runs.options.recipes import SHAPE_OF_POLICY
from lit_rl.spaces import ActionLayout, Spaces
from lit_rl.training.groups import MODULE
from lit_rl.training.weights.layer_norm import LAYER_NORM, saved_layer_norm
from lit_rl.training.weights.policy_transfer import Weights, fold_normalizer, is_of_policy, layout_of, transferred
from lit_rl.training.weights.resuming import change_of_meaning

HOW_TO_LOAD_SOME = "To load the layers that fit, add --init_partial true, or call agent.init_from(path, partial=True)."


class Receiver(Protocol):
    """What saved weights use of the agent that takes them."""

    spaces: Spaces
    inputs: Inputs
    encoder: nn.Module

    @property
    def device(self) -> torch.device: ...

    def state_dict(self) -> Weights: ...

    def load_state_dict(self, state_dict: Weights, strict: bool) -> object: ...


class InitialWeights:
    """What `init_from` has read, until the agent has networks to take it."""

    def __init__(self, path: str | os.PathLike[str], *, partial: bool) -> None:
        checkpoint = read_weights(path)
        self._path = path
        self._partial = partial
        self._weights: Weights = checkpoint["state_dict"]
        self._options = checkpoint["hyper_parameters"]
        self.defaults_format: int = checkpoint[AGENT_KEY]["defaults_format"]
        self.layer_norm = saved_layer_norm(checkpoint)
        self._backbone: str | None = checkpoint[AGENT_KEY]["backbone"]
        self._spaces = Spaces.from_plain(checkpoint[AGENT_KEY]["spaces"])

    @property
    def tasks(self) -> tuple[str, ...]:
        """Those whose numbers the new data must keep. With `partial` it may have others."""
        return () if self._partial else self._spaces.tasks

    def backbone_for(self, wanted: Pretrained | None) -> str | None:
        """The description of the saved pretrained encoder, if all its weights are sure to be loaded."""
        if not self._partial:
            check_same_backbone(self._backbone, wanted)
            return self._backbone
        if self._backbone is not None and wanted is not None and name_in(self._backbone) != wanted.name:
            self._weights = {name: value for name, value in self._weights.items() if ".backbone." not in name}
        return None

    def spaces_for(self, run: Spaces) -> Spaces:
        """Those to build the agent for."""
        owner = f"The agent in {self._path}"
        has_other_tasks = bool(run.tasks) and run.tasks != self._spaces.tasks
        if not self._partial or (self._spaces.trains_in(run) and not has_other_tasks):
            return kept_spaces(self._spaces, run, owner)
        return _with_trained_bounds(self._spaces, run, owner)

    def copy_into(self, agent: Receiver, options: Mapping[str, object], *, announce: bool) -> None:
        """A layer is loaded whole or not at all. Normalisers and target networks are layers like any other."""
        own = agent.state_dict()
        changes_kind = _is_of_other_kind(self._weights, own)
        saved = self._as_policy_of(agent) if changes_kind else self._weights
        weights = _with_missing_targets(saved, own)
        ours = _layers(own)
        theirs = _layers(weights)
        new = [layer for layer in ours if ours[layer] != theirs.get(layer)]
        unused = [layer for layer in theirs if layer not in ours]
        if len(new) == len(ours):
            raise CheckpointError(f"No layer in {self._path} fits this agent. Give it the same hidden_sizes.")

        # Another kind of agent has critics of its own, so only the policy has to carry over.
        misfits = [layer for layer in new + unused if not changes_kind or _shapes_policy(layer, ours, theirs)]
        change = change_of_meaning(self._options, options, only_policy=changes_kind and not _has_critic(saved))
        if changes_kind and not agent.spaces.actions.discrete and _clips(self._options) != _clips(options):
            change = "PPO clips Box actions where other agents apply tanh, so the weights give other actions here."
        if change is not None and not self._partial:
            raise CheckpointError(f"{change} {HOW_TO_LOAD_SOME}")
        if misfits and not self._partial:
            raise CheckpointError(
                f"The networks in {self._path} differ from this agent's, first at {misfits[0]}."
                f"{self._other_options(options)} {HOW_TO_LOAD_SOME}"
            )

        fitting = {name: value for name, value in weights.items() if _layer_of(name) not in new + unused}
        if new or change is not None:
            fitting = _without_reward_scales(fitting)
        agent.load_state_dict(fitting, strict=False)
        if announce and change is not None:
            warnings.warn(change, stacklevel=1)
        if announce and (new or unused):
            report = f"Loaded {len(ours) - len(new)} of {len(ours)} layers from {self._path}."
            if new:
                report += f" These start anew: {', '.join(new)}."
            if unused:
                report += f" These saved ones are not used: {', '.join(unused)}."
            warnings.warn(report, stacklevel=1)

    def _as_policy_of(self, agent: Receiver) -> Weights:
        """The saved weights in the layout of an agent of another kind."""
        own = agent.state_dict()
        weights = transferred(self._weights, own, discrete=agent.spaces.actions.discrete)
        normalizers = [name for name in weights if name.startswith("inputs.")]
        if not normalizers or agent.inputs.normalizes or not self._spaces.suits(agent.spaces):
            return weights
        if not isinstance(agent.encoder, LeafEncoder) or not _has_same_features(weights, own):
            return weights
        # The agent has no normaliser, so its first layer takes that work over. Saved critics would need it too.
        layout = layout_of(own)
        assert layout is not None
        shift, scale = _feature_statistics(agent, agent.encoder, weights)
        policy = {name: value for name, value in weights.items() if name.startswith(("encoder.", "actor.", "policy."))}
        fold_normalizer(policy, layout, shift, scale)
        return policy

    def _other_options(self, options: Mapping[str, object]) -> str:
        """A sentence, with a leading space, on the options that shape a policy and differ from the saved ones."""
        saved = self._options if self.layer_norm is None else {**self._options, LAYER_NORM: self.layer_norm}
        shared = [name for name in SHAPE_OF_POLICY if name in saved and name in options]
        differing = [f"{name}={saved[name]}" for name in shared if saved[name] != options[name]]
        return f" It was trained with {', '.join(differing)}." if differing else ""


def kept_spaces(own: Spaces, run: Spaces, owner: str) -> Spaces:
    """Weights mean what they did only with the bounds that they were trained for, such as those of a data set."""
    if not own.trains_in(run):
        raise CheckpointError(f"{owner} is for {own}, but this run has {run}. {HOW_TO_LOAD_SOME}")
    if _has_other_bounds(own.actions, run.actions):
        _warn_of_kept_bounds(own.actions, run.actions, owner)
    return dataclasses.replace(own, masked=run.masked, samples=run.samples)


def _with_trained_bounds(own: Spaces, run: Spaces, owner: str) -> Spaces:
    """The run's spaces, with the saved action bounds where the layer that gives actions will be loaded."""
    if not _has_other_bounds(own.actions, run.actions):
        return run
    ours, theirs = own.actions, run.actions
    if own.groups or run.groups or (ours.low < theirs.low).any() or (ours.high > theirs.high).any():
        raise CheckpointError(
            f"{owner} acts from {ours.low} to {ours.high}, but this run from {theirs.low} to {theirs.high}, so its "
            "weights would give other actions. Give the environment the old bounds, as with the wrapper RescaleAction."
        )
    _warn_of_kept_bounds(ours, theirs, owner)
    return dataclasses.replace(run, action_bounds=(ours.low.tolist(), ours.high.tolist()))


def _has_other_bounds(ours: ActionLayout, theirs: ActionLayout) -> bool:
    if ours.discrete or theirs.discrete or ours.dims != theirs.dims:
        return False
    return not (np.array_equal(ours.low, theirs.low) and np.array_equal(ours.high, theirs.high))


def _warn_of_kept_bounds(ours: ActionLayout, theirs: ActionLayout, owner: str) -> None:
    warnings.warn(
        f"{owner} keeps its action bounds, {ours.low} to {ours.high}, within the run's {theirs.low} to {theirs.high}.",
        stacklevel=1,
    )


def _is_of_other_kind(saved: Weights, own: Weights) -> bool:
    """Whether both have a policy, and differ in its layout or in the networks beside it."""
    source, target = layout_of(saved), layout_of(own)
    if source is None or target is None:
        return False
    return source != target or _networks(saved) != _networks(own)


def _clips(options: Mapping[str, object]) -> bool:
    """Whether it is an on-policy agent with a Gaussian policy."""
    return "action_scale" in options and options.get("codec") is None


def _has_critic(weights: Weights) -> bool:
    return any(name.startswith("critic.") for name in weights)


def _networks(weights: Weights) -> set[str]:
    return {name.partition(".")[0] for name in weights if not is_of_policy(name) and not name.startswith("target_")}


def _has_same_features(saved: Weights, own: Weights) -> bool:
    """Whether both policies read their encoder's features directly, and the encoders are alike."""
    if any(name.startswith(("memory.", "channel.")) for name in (*saved, *own)):
        return False
    ours, theirs = (
        _layers({name: value for name, value in weights.items() if name.startswith("encoder.")})
        for weights in (own, saved)
    )
    return ours == theirs


def _feature_statistics(agent: Receiver, encoder: LeafEncoder, saved: Weights) -> tuple[Tensor, Tensor]:
    """The saved normalisers as a shift `[F]` and a scale `[F]` of the encoder's features."""
    shifts = []
    scales = []
    example = agent.inputs.example(agent.device)
    leaves = {"": example} if isinstance(example, Tensor) else example
    for position, (name, leaf) in enumerate(leaves.items()):
        with torch.no_grad():
            zeros = encoder.encode_leaf(name, leaf)[0].zero_().cpu()
        shifts.append(saved.get(f"inputs.leaves.{position}.mean", zeros).flatten())
        scales.append(saved.get(f"inputs.leaves.{position}.scale", zeros + 1).flatten())
    return torch.cat(shifts), torch.cat(scales)


def _without_reward_scales(weights: Weights) -> Weights:
    """Values that have to be learned anew get the new task's scale, unless a memory reads rewards by the old one."""
    if any(re.search(r"(^|\.)memory\.reward_scaler\.", name) for name in weights):
        return weights
    return {name: value for name, value in weights.items() if not _layer_of(name).endswith("reward_scaler")}


def _with_missing_targets(saved: Weights, own: Weights) -> Weights:
    """A target network that was not saved starts as a copy of its online network."""
    twins = {re.sub(rf"^({MODULE}\.\d+\.)?", r"\1target_", name): value for name, value in saved.items()}
    return {name: value for name, value in twins.items() if name in own} | saved


def _shapes_policy(layer: str, *layouts: Mapping[str, Mapping[str, object]]) -> bool:
    return any(is_of_policy(name) for layers in layouts for name in layers.get(layer, ()))


def _layer_of(name: str) -> str:
    return name.rpartition(".")[0] or name


def _layers(weights: Mapping[str, object]) -> dict[str, dict[str, object]]:
    """The shapes of each layer's tensors."""
    layers: dict[str, dict[str, object]] = {}
    for name, value in weights.items():
        layers.setdefault(_layer_of(name), {})[name] = getattr(value, "shape", None)
    return layers
