"""The batch that replay agents learn from."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from tensordict import TensorClass, TensorDict
from torch import Tensor


class Transition(TensorClass["tensor_only"]):  # type: ignore[type-arg,name-defined]
    """B windows of up to n steps. Indexing, `.to(device)` and the rest of `tensordict` apply.

    Attributes:
        obs: `[B, ...]` in the space's own dtype. For a Dict or Tuple space, one entry for each dotted leaf.
        action: `[B, D]`: zero-based indices, or Box actions. `[B, S, D]` for action sequences.
        reward: `[B]`, the discounted sum over the window.
        discount: `[B]`, the weight of the value of `next_obs`: γ to the window's length, 0 if it terminated.
        next_obs: What followed the window. At the end of an episode, its true last observation.
        terminated: `[B]`. False at a time limit.
        weight: `[B]`, each row's share in the loss: an importance weight, or 0 for padding. None means 1.
        mask: `[B, choices]`, the legal actions at `obs`, one dimension after another. None if all are.
        next_mask: The same for `next_obs`.
    """

    obs: Tensor | TensorDict
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_obs: Tensor | TensorDict
    terminated: Tensor
    weight: Tensor | None = None
    mask: Tensor | None = None
    next_mask: Tensor | None = None

    @staticmethod
    def collate(items: Sequence[Any], dim: int = 0) -> Any:
        """Stack transitions, or plain (nested) dictionaries of tensors, along the new axis `dim`."""
        if not isinstance(items[0], Transition):
            if isinstance(items[0], Tensor):
                return torch.stack(list(items), dim)
            return {key: Transition.collate([item[key] for item in items], dim) for key in items[0].keys()}  # noqa: SIM118
        rows = [fields_of(item) for item in items]
        if any("weight" in row for row in rows):
            rows = [{"weight": torch.ones_like(row["reward"]), **row} for row in rows]
        return from_fields(Transition.collate(rows, dim))

    def padding(self) -> "Transition":
        """An element of this shape that adds nothing to a loss: zeros, terminated, and of weight 0."""
        zeros = _map(torch.zeros_like, fields_of(self))
        return from_fields({**zeros, "terminated": ~zeros["terminated"], "weight": zeros["reward"].clone()})

    def flat_dict(self) -> dict[str, Tensor]:
        """One tensor for each name. A leaf is named like `obs.position`, so it never hides a field."""
        flat = {}
        for field, value in fields_of(self).items():
            flat.update(_flatten(field, value))
        return flat


def fields_of(batch: Transition) -> dict[str, Any]:
    """The fields that are set, with nested observations as plain dictionaries."""
    values = {name: getattr(batch, name) for name in FIELDS}
    return {
        name: value if isinstance(value, Tensor) else dict(value.items())
        for name, value in values.items()
        if value is not None
    }


def from_fields(fields: dict[str, Any]) -> Transition:
    """The inverse of `fields_of`. It skips tensordict's checks, which cost as much as sampling does."""
    size = fields["reward"].shape
    if not isinstance(fields["obs"], Tensor):
        fields = {**fields, **{name: TensorDict(fields[name], size) for name in ("obs", "next_obs")}}
    return Transition._from_tensordict(TensorDict._new_unsafe(fields, batch_size=size))


FIELDS = ("obs", "action", "reward", "discount", "next_obs", "terminated", "weight", "mask", "next_mask")


def _map(function: Any, value: Any) -> Any:
    return function(value) if isinstance(value, Tensor) else {k: _map(function, v) for k, v in value.items()}


def _flatten(name: str, value: Tensor | Mapping[str, Any]) -> dict[str, Tensor]:
    if isinstance(value, Tensor):
        return {name: value}
    return {key: leaf for child, inner in value.items() for key, leaf in _flatten(f"{name}.{child}", inner).items()}
