"""A saved policy in the layout of another kind of agent, as from cloning to SAC."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from lit_rl.networks.policies import MIN_LOG_STD

Weights = dict[str, Tensor]

CLONED_STD = 0.1  # of a policy that has learned none, in unit actions
BEFORE_POLICY = ("inputs", "encoder", "memory", "channel", "gate")  # the modules that every kind of agent names alike


class PolicyLayout(NamedTuple):
    """The prefixes of a policy's weights in an agent's `state_dict`."""

    trunk: str
    last: str
    last_of_critic: str  # where its critic scores a Box action with one number
    gives_std: bool = False  # for Box actions, the last layer gives the means and then the logs of σ


SEPARATE_HEAD = PolicyLayout("actor.", "policy.last.", "critic.last.")  # BC, IQL and PPO
SOFT = PolicyLayout("actor.trunk.", "actor.last.", "critic.readout.values.linear.", gives_std=True)  # SAC
DETERMINISTIC = PolicyLayout("actor.0.trunk.", "actor.0.last.", "critic.last.")  # TD3 and TD3BC


def layout_of(weights: Mapping[str, Tensor]) -> PolicyLayout | None:
    """None for an agent that has no policy network of a known layout."""
    for layout in (SEPARATE_HEAD, SOFT, DETERMINISTIC):
        if f"{layout.last}weight" in weights:
            return layout
    return None


def is_of_policy(name: str) -> bool:
    """Whether the greedy action depends on this weight."""
    return name.partition(".")[0] in (*BEFORE_POLICY, "actor", "policy") and name != "policy.log_std"


def transferred(saved: Weights, own: Weights, *, discrete: bool) -> Weights:
    """The `saved` weights under the names of `own`. Both must have a layout.

    All of the policy is kept. Any other network is kept only if it fits whole, and target networks are left out.
    """
    source, target = layout_of(saved), layout_of(own)
    assert source is not None and target is not None
    renamed = {_renamed(name, source, target): value for name, value in saved.items()}
    if not discrete and source.gives_std != target.gives_std:
        _resize_last_layer(renamed, target)
    if "policy.log_std" not in own:
        renamed.pop("policy.log_std", None)
    kept = {name: value for name, value in renamed.items() if is_of_policy(name) or name == "policy.log_std"}
    for network in {name.partition(".")[0] for name in renamed if name not in kept}:
        theirs = _of_network(renamed, network)
        if not network.startswith("target_") and _shapes(theirs) == _shapes(_of_network(own, network)):
            kept.update(theirs)
    return kept


def fold_normalizer(weights: Weights, layout: PolicyLayout, shift: Tensor, scale: Tensor) -> None:
    """Make the policy's first layer take raw features x, where it took `(x − shift) · scale`. Both are `[F]`."""
    first = layout.trunk + "0." if f"{layout.trunk}0.weight" in weights else layout.last
    scaled = weights[f"{first}weight"] * scale
    weights[f"{first}weight"] = scaled
    weights[f"{first}bias"] = weights[f"{first}bias"] - scaled @ shift


def _renamed(name: str, source: PolicyLayout, target: PolicyLayout) -> str:
    moves = ((source.last, target.last), (source.trunk, target.trunk), (source.last_of_critic, target.last_of_critic))
    for old, new in moves:
        if name.startswith(old):
            return new + name.removeprefix(old)
    return name


def _resize_last_layer(weights: Weights, target: PolicyLayout) -> None:
    """Add or drop the rows that give σ. The rows of the means stay as they are."""
    weight = weights[f"{target.last}weight"]  # [outputs, width]
    bias = weights[f"{target.last}bias"]
    if target.gives_std:
        log_std = weights.get("policy.log_std", torch.full_like(bias, math.log(CLONED_STD)))
        weight = torch.cat([weight, torch.zeros_like(weight)])
        bias = torch.cat([bias, log_std.clamp(min=MIN_LOG_STD)])
    else:
        weight = weight[: len(weight) // 2]
        bias = bias[: len(bias) // 2]
    weights[f"{target.last}weight"] = weight
    weights[f"{target.last}bias"] = bias


def _of_network(weights: Weights, network: str) -> Weights:
    return {name: value for name, value in weights.items() if name.partition(".")[0] == network}


def _shapes(weights: Weights) -> dict[str, torch.Size]:
    return {name: value.shape for name, value in weights.items()}
