"""The batches that agents learn from. Indexing, `.to(device)` and the rest of `tensordict` apply to all."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeGuard, TypeVar, dataclass_transform

import torch
from tensordict import TensorClass, TensorDict
from torch import Tensor

from lit_rl.backend.torch_internals import entries_of, unchecked_batch

NESTED = ("obs", "next_obs", "state", "critic_obs", "next_critic_obs", "groups")
NO_ROW = -1  # the id of a row that is not from the replay
STATE_ROWS = "/rows"
"""With this entry, a `critic_obs` is a table: its leaves `[N, ...]` hold each state of a large team once, and the entry
says which is each row's. `map_fields` changes only that entry."""

Observation = Tensor | Mapping[str, Tensor]
"""A batch of observations: a tensor, or for a Dict or Tuple space one tensor for each dotted leaf name."""

if TYPE_CHECKING:  # tensordict's own types let any attribute pass
    Nested = Mapping[str, Tensor]

    @dataclass_transform()
    class _TensorClass:
        batch_size: torch.Size

        def __len__(self) -> int: ...
        def __iter__(self) -> Iterator[Self]: ...
        def __getitem__(self, index: object) -> Self: ...
        def to(self, device: torch.device | str) -> Self: ...
else:
    Nested, _TensorClass = TensorDict, TensorClass["tensor_only"]

B = TypeVar("B", bound="Batch")


class Batch(_TensorClass):
    """Every field is batch-first. An observation of a Dict or Tuple space has one entry for each dotted leaf."""

    @classmethod
    def collate(cls, items: Sequence[Any], dim: int = 0) -> Any:
        """Stack batches of one kind, or plain (nested) dictionaries of tensors, along the new axis `dim`."""
        if not isinstance(items[0], Batch):
            return map_fields(lambda *tensors: torch.stack(tensors, dim), *items)
        if isinstance(items[0], Sequences):
            items = [item.padded_to(max(item.reward.shape[-1] for item in items)) for item in items]
        rows, size = [fields_of(item) for item in items], list(items[0].batch_size)
        if any("weight" in row for row in rows):
            rows = [{"weight": torch.ones(size, device=row["reward"].device), **row} for row in rows]
        size.insert(dim % (len(size) + 1), len(items))
        return from_fields(type(items[0]), cls.collate(rows, dim), size)

    def padding(self) -> Self:
        """An element of this shape that adds nothing to a loss: zeros, terminated, and of weight 0."""
        zeros = map_fields(torch.zeros_like, fields_of(self))
        zeros.update(terminated=~zeros["terminated"], weight=zeros["reward"].new_zeros(self.batch_size))
        if "row_ids" in zeros:
            zeros["row_ids"] += NO_ROW
        return from_fields(type(self), zeros, self.batch_size)

    def flat_dict(self) -> dict[str, Tensor]:
        """One tensor for each name. A leaf is named like `obs.position`, so it never hides a field."""
        flat: dict[str, Tensor] = {}
        for field, value in fields_of(self).items():
            flat.update({field: value} if isinstance(value, Tensor) else {f"{field}.{k}": v for k, v in value.items()})
        return flat


class Transition(Batch):
    """B windows of up to n steps.

    Attributes:
        obs: `[B, ...]` in the space's own dtype.
        action: `[B, D]`: zero-based indices, or Box actions. `[B, S, D]` for action sequences.
        reward: `[B]`, the discounted sum over the window.
        discount: `[B]`, the weight of the value of `next_obs`: γ to the window's length, 0 if it terminated.
        next_obs: What followed the window. At the end of an episode, its true last observation.
        terminated: `[B]`. False at a time limit.
        weight: `[B]`, each row's share in the loss: an importance weight, or 0 for padding. None means 1.
        mask: `[B, choices]`, the legal actions at `obs`, one dimension after another. None if all are.
        next_mask: The same for `next_obs`.
        demonstrated: `[B]`, whether the row comes from a demonstration. None if none does.
        row_ids: `[B]`, which row of the replay each window starts at; −1 for none. Only with priorities.
        critic_obs: What a critic reads beside `obs`, and the policy does not. None if there is nothing.
        next_critic_obs: The same for `next_obs`.
    """

    obs: Tensor | Nested
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_obs: Tensor | Nested
    terminated: Tensor
    weight: Tensor | None = None
    mask: Tensor | None = None
    next_mask: Tensor | None = None
    demonstrated: Tensor | None = None
    row_ids: Tensor | None = None
    critic_obs: Tensor | Nested | None = None
    next_critic_obs: Tensor | Nested | None = None


class Sequences(Batch):
    """B runs of up to T steps within one episode each, after room for U steps of burn-in.

    Steps past a run's length are padding: terminated, without bootstrap or reward. Its observations there repeat
    the last real one.

    Attributes:
        obs: `[B, U + T + 1, ...]`. Step t acts on entry U + t.
        last_action: `[B, U + T + 1, D]`, the action that led to each observation.
        last_reward: `[B, U + T + 1]`, its reward.
        started: `[B, U + T + 1]`, False for an episode's first observation, to which nothing led.
        action: `[B, T, D]`, or `[B, T, S, D]` for action sequences.
        reward: `[B, T]`, the discounted sum over n steps, or over as many as the run has left.
        discount: `[B, T]`, the weight of the value that follows those steps; 0 without a bootstrap.
        ahead: `[B, T]`, the step, from 1 to T, whose value that is.
        terminated: `[B, T]`, whether the step itself ended the episode. False at a time limit.
        bootstrap: `[B, T]`, whether the episode outlasts those n steps, or was only cut.
        length: `[B]`, the true number of steps.
        burn_in: `[B]`, how many of the U steps are real: the last ones. Fewer near an episode's start.
        state: The policy's recurrent state `[B, ...]` at the first real observation. None means zeros.
        weight: `[B]`, each run's share in the loss. None means 1.
        mask: `[B, T + 1, choices]`, the legal actions at each step. None if all are.
        demonstrated: `[B]`, whether the run comes from a demonstration. None if none does.
        row_ids: `[B]`, which row of the replay each run starts at; −1 for none. Only with priorities.
        critic_obs: `[B, T + 1, ...]`, what a critic reads at each step, and the policy does not.
    """

    obs: Tensor | Nested
    last_action: Tensor
    last_reward: Tensor
    started: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    ahead: Tensor
    terminated: Tensor
    bootstrap: Tensor
    length: Tensor
    burn_in: Tensor
    state: Nested | None = None
    weight: Tensor | None = None
    mask: Tensor | None = None
    demonstrated: Tensor | None = None
    row_ids: Tensor | None = None
    critic_obs: Tensor | Nested | None = None

    def acted_on(self) -> Tensor:
        """`[B, U + T + 1]`: the observations of real steps, which leaves out the burn-in, the last one and padding."""
        steps = self.reward.shape[1] - torch.arange(self.started.shape[1], device=self.length.device).flip(0)
        return (steps >= 0) & (steps < self.length.unsqueeze(1))

    def padded_to(self, steps: int) -> "Sequences":
        """The same runs, with padding up to T = `steps`."""
        fields, axis, present = fields_of(self), len(self.batch_size), self.reward.shape[-1]

        def lengthen(tensor: Tensor) -> Tensor:
            last = tensor.shape[axis] - 1
            return tensor.index_select(
                axis, torch.arange(last + 1 + steps - present, device=tensor.device).clamp(max=last)
            )

        for name in fields.keys() - {"length", "burn_in", "state", "weight", "demonstrated", "row_ids"}:
            fields[name] = map_fields(lengthen, fields[name])
        for name, value in (("reward", 0), ("discount", 0), ("bootstrap", False), ("terminated", True)):
            fields[name][..., present:] = value
        return from_fields(Sequences, fields, self.batch_size)


class Rollout(Batch):
    """T steps of B environments with P players each. Every field is `[B, T, P, ...]`, until an agent flattens it.

    Attributes:
        obs: In the space's own dtype.
        choice: The policy's raw sample `[..., D]`: bins, or a Gaussian draw before it is mapped to the bounds.
            For an agent that learns action values, the flat action that was taken, after exploration.
        reward: For that step.
        terminated: Whether the player's part ended for good. False at a time limit.
        ended: Whether its part ended in any way, so that the next step belongs to another player or episode.
        weight: 1 where a player acted, 0 in an empty place, after a whole episode's end, or where `intervened`.
        running: False after a whole episode's end.
        next_obs: What followed: at an end, the true last observation. None for whole episodes.
        mask: The legal actions. None if all are.
        returns: Filled in by the agent, like the next two.
        advantage: How much better than expected the step went.
        log_prob: Of `choice`, before any update.
        next_mask: The legal actions at `next_obs`, for an agent that learns action values.
        state: The entries of the policy's state that the agent asked for, as they were before each step.
        critic_obs: What a critic reads beside `obs`, and the policy does not. None if there is nothing.
        next_critic_obs: The same for `next_obs`.
        groups: In the prepared rollout of a team with groups: the fields that each group has prepared.
        intervened: Whether the environment executed another action than `choice` gave. The episode goes on through
            such a step. None if there was none, and for an agent that learns action values.
        action: With `intervened`: the flat action `[..., D]` that was executed.
    """

    obs: Tensor | Nested
    choice: Tensor
    reward: Tensor
    terminated: Tensor
    ended: Tensor
    weight: Tensor
    running: Tensor
    next_obs: Tensor | Nested | None = None
    mask: Tensor | None = None
    returns: Tensor | None = None
    advantage: Tensor | None = None
    log_prob: Tensor | None = None
    next_mask: Tensor | None = None
    state: Nested | None = None
    critic_obs: Tensor | Nested | None = None
    next_critic_obs: Tensor | Nested | None = None
    groups: Nested | None = None
    intervened: Tensor | None = None
    action: Tensor | None = None

    def presence(self) -> Tensor:
        """1 where a player took a step, whoever chose its action, and otherwise 0."""
        if self.intervened is None:
            return self.weight
        return self.weight.masked_fill(self.intervened, 1)

    def padded_to(self, steps: int) -> "Rollout":
        """The same whole episodes, with zeros up to T = `steps`."""

        def lengthen(tensor: Tensor) -> Tensor:
            return torch.cat([tensor, tensor.new_zeros(len(tensor), steps - tensor.shape[1], *tensor.shape[2:])], 1)

        return from_fields(Rollout, map_fields(lengthen, fields_of(self)))


class Remembered(dict[str, Tensor]):
    """Stands for observations that a memory has read: the features `[B, F]` of the `online` and `target` networks."""


def demonstration_weights(weight: Tensor | None, demonstrated: Tensor | None) -> Tensor | None:
    """Weights `[B]` that make a mean over the demonstrated rows alone. Without such marks, all rows count."""
    if demonstrated is None or weight is None:
        return weight
    weight = weight * demonstrated
    return weight / weight.mean().clamp(min=1e-8)


def is_table(critic_obs: object) -> TypeGuard[dict[str, Tensor]]:
    return type(critic_obs) is dict and STATE_ROWS in critic_obs


def states_in(table: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: leaf for name, leaf in table.items() if name != STATE_ROWS}


def fields_of(batch: Batch) -> dict[str, Any]:
    """The fields that are set, with nested ones as plain dictionaries."""
    values = entries_of(batch)
    return {
        name: value if isinstance(value := values[name], Tensor) else dict(value.items())
        for name in vars(type(batch))["__dataclass_fields__"]
        if name in values
    }


def from_fields(cls: type[B], fields: dict[str, Any], size: Sequence[int] | None = None) -> B:
    """The inverse of `fields_of`."""
    size = fields["reward"].shape[:1] if size is None else torch.Size(size)
    if nested := [name for name in NESTED if type(fields.get(name)) is dict and not is_table(fields[name])]:
        fields = {**fields, **{name: TensorDict(fields[name], size) for name in nested}}
    return unchecked_batch(cls, fields, size)


def split_fields(cls: type[B], fields: dict[str, Any], rows: int) -> Iterator[B]:
    """Batches of `rows` rows each. They are views of the fields, where views start at a multiple of 16 bytes.

    On some processors a product's rounding depends on that, and a resumed run would split at other places.
    """
    parts = map_fields(lambda tensor: tensor.split(rows), fields)
    if rows % 8:  # eight of the smallest floats fill 16 bytes
        parts = map_fields(lambda views: [view.clone() for view in views], parts)
    size = torch.Size([rows])
    if any(type(part) is dict for part in parts.values()):
        numbers = range(len(parts["reward"]))
        return (from_fields(cls, map_fields(operator.itemgetter(number), parts), size) for number in numbers)
    return (unchecked_batch(cls, dict(zip(parts, own, strict=True)), size) for own in zip(*parts.values(), strict=True))


def map_fields(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Apply a function to each tensor or array of a (nested) dictionary, and to its like in the `others`."""
    if not isinstance(first, Mapping):
        return function(first, *others)
    if STATE_ROWS in first:
        return {**first, STATE_ROWS: function(first[STATE_ROWS])}
    return {key: map_fields(function, value, *(other[key] for other in others)) for key, value in first.items()}
