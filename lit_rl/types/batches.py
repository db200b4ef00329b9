"""The batches that agents learn from. Indexing, `.to(device)` and the rest of `tensordict` apply to all."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeGuard, TypeVar, dataclass_transform

import torch
from tensordict import TensorClass, TensorDict
from torch import Tensor

from lit_rl.backend.trees import map_tree

NO_ROW = -1  # the id of a row that is not from the replay
STATE_ROWS = "/rows"
"""With this entry, a `critic_obs` is a table: its leaves `[N, ...]` hold each state of a large team once, and the entry
says which is each row's. `map_fields` changes only that entry."""

Observation = Tensor | Mapping[str, Tensor]
"""A batch of observations: a tensor, or for a Dict or Tuple space one tensor for each dotted leaf name."""

Fields = dict[str, Any]
"""A batch as a plain dictionary: for each field that is set, a tensor or a dictionary of tensors."""

if TYPE_CHECKING:  # tensordict's own types let any attribute pass
    Nested = Mapping[str, Tensor]
    _TensorDict = dict[str, Tensor]

    @dataclass_transform()
    class _TensorClass:
        batch_size: torch.Size

        def __len__(self) -> int: ...
        def __iter__(self) -> Iterator[Self]: ...
        def __getitem__(self, index: object) -> Self: ...
        def to(self, device: torch.device | str) -> Self: ...
        def to_dict(self, *, retain_none: bool) -> Fields: ...
        @classmethod
        def from_tensordict(cls, tensordict: TensorDict, non_tensordict: Fields | None = None) -> Self: ...
else:
    Nested = _TensorDict = TensorDict
    _TensorClass = TensorClass["tensor_only"]

B = TypeVar("B", bound="Batch")

_FILLED_IN: Any = None  # the default of a field that every DataModule sets, and a hand-made batch may leave out


class Batch(_TensorClass):
    """The operations that all batches have. Every field is batch-first."""

    @classmethod
    def collate(cls, items: Sequence[Any], dim: int = 0) -> Any:
        """Stack batches of one kind, or plain (nested) dictionaries of tensors, along the new axis `dim`."""
        first = items[0]
        if not isinstance(first, Batch):
            return map_fields(lambda *tensors: torch.stack(tensors, dim), *items)
        size = list(first.batch_size)
        rows = [fields_of(item) for item in padded_alike(items)]
        if any("weight" in row for row in rows):
            for row in rows:
                row.setdefault("weight", torch.ones(size, device=row["reward"].device))
        size.insert(dim % (len(size) + 1), len(items))
        return from_fields(type(first), cls.collate(rows, dim), size)

    def padding(self) -> Self:
        """An element of this shape that adds nothing to a loss: zeros, terminated, and of weight 0."""
        zeros = map_fields(torch.zeros_like, fields_of(self))
        zeros["terminated"] = ~zeros["terminated"]
        zeros.setdefault("weight", torch.zeros_like(zeros["reward"]))
        if "row_ids" in zeros:
            zeros["row_ids"] += NO_ROW
        return from_fields(type(self), zeros, self.batch_size)

    def flat_dict(self) -> dict[str, Tensor]:
        """One tensor for each name. A leaf is named like `obs.position`, so it never hides a field."""
        flat: dict[str, Tensor] = {}
        for name, field in fields_of(self).items():
            if isinstance(field, Tensor):
                flat[name] = field
            else:
                flat.update({f"{name}.{leaf}": tensor for leaf, tensor in field.items()})
        return flat

    def of_players(self, players: slice, team_size: int) -> Fields:
        """The fields of some players, from a batch of whole teams."""

        def rows_of_players(tensor: Tensor) -> Tensor:
            return tensor.reshape(-1, team_size, *tensor.shape[1:])[:, players].flatten(0, 1)

        fields: Fields = map_fields(rows_of_players, fields_of(self))
        return fields


class Transition(Batch):
    """B windows of up to n steps. The players of a whole team are neighbouring rows.

    Attributes:
        obs: `[B, ...]` in the space's own dtype.
        action: `[B, D]`: zero-based indices, or Box actions. `[B, S, D]` for action sequences.
        reward: `[B]`, the discounted sum over the window.
        discount: `[B]`, the weight of the value of `next_obs`: γ to the window's length, 0 if it terminated. In a
            live game it is negative where `next_obs` is the other side's.
        next_obs: What followed the window. At the end of an episode, its true last observation.
        terminated: `[B]`. False at a time limit.
        weight: `[B]`, each row's share in the loss: an importance weight, or 0 for padding. None means 1.
        mask: `[B, choices]`, the legal actions at `obs`, one dimension after another. None if all are.
        next_mask: The same for `next_obs`.
        demonstrated: `[B]`, whether the row comes from a demonstration. None if none does.
        row_ids: `[B]`, which row of the replay each window starts at; −1 for none. Only with priorities.
        critic_obs: What a critic reads beside `obs`, and the policy does not. None if there is nothing.
        next_critic_obs: The same for `next_obs`.
        action_valid: `[B, S]`, for action sequences. False past the end of an episode, where the last action repeats.
        extras: `[B, ...]` by name, what the policy emitted at `obs`. None if it emits nothing, and in offline runs.
        emitted: `[B]`, with `extras`. False where those are zeros because no policy ran: in the random warm-up, in
            demonstrations, and in rows that were saved without extras.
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
    action_valid: Tensor | None = None
    extras: Nested | None = None
    emitted: Tensor | None = None


class Trajectory(Batch):
    """B runs of consecutive steps, with P players each. Every field is `[B, T, P, ...]`.

    Entry t holds an observation and the step that was taken from it. The first `Needs.context` entries are the steps
    before those to learn from, and are there for a memory to read.

    A replay's rows lie within one episode each, and end with an entry for the last observation. Entries that are not
    `valid` repeat the nearest real observation. What holds for a whole row has a time axis of length 1. P is 1, unless
    the agent asks for whole teams.

    Attributes:
        obs: In the space's own dtype.
        action: `[..., D]`, the flat action that was executed. `[..., S, D]` for action sequences.
        reward: For that one step.
        terminated: Whether the player's part ended for good. False at a time limit, and True in padding.
        valid: Whether a player really took that step. False in padding, and in an empty place of a team.
        weight: The step's share in the loss, with any importance weight. 0 in the context, and where it is not `valid`.
        ended: Whether the next entry belongs to another episode or player. None from a replay, where none does.
        mask: The legal actions. None if all are.
        state: The entries of the policy's state that the agent asked for, as they were before each step. A replay has
            the memory only for the first valid entry.
        critic_obs: What a critic reads beside `obs`, and the policy does not. None if there is nothing.
        extras: By name, what the policy emitted. None if it emits nothing, and in offline runs.
        emitted: With `extras`. False where those are zeros, because the step is not `valid` or no policy ran.
        n_step_reward: From a replay, like the rest: the discounted sum over n steps, or as many as the row has left.
        discount: The weight of the value that follows those steps; 0 without a bootstrap.
        bootstrap: Whether the episode outlasts those steps, or was only cut.
        ahead: The entry whose value that is, counted from the first after the context.
        demonstrated: `[B, 1, P]`, whether the row comes from a demonstration. None if none does.
        row_ids: `[B, 1, P]`, which row of the replay it starts at; −1 for none. Only with priorities.
        action_valid: `[..., S]`, for action sequences. False past the end of an episode.
    """

    obs: Tensor | Nested
    action: Tensor = _FILLED_IN
    reward: Tensor = _FILLED_IN
    terminated: Tensor = _FILLED_IN
    valid: Tensor = _FILLED_IN
    weight: Tensor = _FILLED_IN
    ended: Tensor | None = None
    mask: Tensor | None = None
    state: Nested | None = None
    critic_obs: Tensor | Nested | None = None
    extras: Nested | None = None
    emitted: Tensor | None = None
    n_step_reward: Tensor = _FILLED_IN
    discount: Tensor = _FILLED_IN
    bootstrap: Tensor = _FILLED_IN
    ahead: Tensor = _FILLED_IN
    demonstrated: Tensor | None = None
    row_ids: Tensor | None = None
    action_valid: Tensor | None = None

    @property
    def steps(self) -> int:
        """The length of the time axis, without the entry for the last observation."""
        return self.reward.shape[-2] - 1

    def acted_on(self) -> Tensor:
        """`[B, T, P]`: whether the entry is a step to learn from."""
        return self.weight > 0

    def of_players(self, players: slice, team_size: int) -> Fields:
        fields: Fields = map_fields(lambda tensor: tensor[:, :, players], fields_of(self))
        return fields

    def padded_to(self, steps: int) -> Self:
        """The same rows with so many `steps`. The last entry, which is never a step, repeats as padding."""
        time_axis = self.reward.ndim - 2
        length = self.reward.shape[time_axis]
        entries = torch.arange(length + steps - self.steps, device=self.reward.device).clamp(max=length - 1)

        def lengthen(tensor: Tensor) -> Tensor:
            holds_for_whole_row = tensor.shape[time_axis] != length
            return tensor if holds_for_whole_row else tensor.index_select(time_axis, entries)

        return from_fields(type(self), map_fields(lengthen, fields_of(self)), self.batch_size)


class Rollout(Trajectory):
    """The `Trajectory` of B environments under the present policy. It is `[B, T, P, ...]` until an agent flattens it.

    Episodes follow one another in a row. It has `next_obs` in place of a last entry, and no n-step fields.

    Attributes:
        ended: Whether the player's part ended in any way, so that the next step belongs to another player or episode.
        choice: The policy's raw sample `[..., D]`: bins, or a Gaussian draw before it is mapped to the bounds.
            For an agent that learns action values, the flat action that was taken, after exploration.
        running: False after a whole episode's end.
        next_obs: What followed: at an end, the true last observation. None for whole episodes.
        next_mask: The legal actions at `next_obs`, for an agent that learns action values.
        next_critic_obs: What a critic reads beside `next_obs`.
        next_valid: Whether `next_obs` is a player's, be it a newcomer's. Only if the agent asks for whole teams.
        intervened: Whether the environment executed another action than `choice` gave. Such a step is `valid`, with a
            `weight` of 0. None if there was none, and for an agent that learns action values.
        next_sign: Where the agent moves both sides of a game: −1 if `next_obs` is the other side's, and else 1. That
            side's value counts with this sign. None elsewhere.
        returns: Filled in by the agent, like the next two.
        advantage: How much better than expected the step went.
        log_prob: Of `choice`, before any update.
        groups: In the prepared rollout of a team with groups: the fields that each group has prepared.
    """

    ended: Tensor = _FILLED_IN
    choice: Tensor = _FILLED_IN
    running: Tensor = _FILLED_IN
    next_obs: Tensor | Nested | None = None
    next_mask: Tensor | None = None
    next_critic_obs: Tensor | Nested | None = None
    next_valid: Tensor | None = None
    intervened: Tensor | None = None
    next_sign: Tensor | None = None
    returns: Tensor | None = None
    advantage: Tensor | None = None
    log_prob: Tensor | None = None
    groups: Nested | None = None

    @property
    def steps(self) -> int:
        return self.reward.shape[-2]

    def padded_to(self, steps: int) -> Self:
        """The same whole episodes, with zeros up to so many `steps`."""

        def lengthen(tensor: Tensor) -> Tensor:
            zeros = tensor.new_zeros(len(tensor), steps - tensor.shape[1], *tensor.shape[2:])
            return torch.cat([tensor, zeros], 1)

        return from_fields(type(self), map_fields(lengthen, fields_of(self)))


class Remembered(_TensorDict):
    """Stands for observations that a memory has read: the features `[B, F]` of the `online` and `target` networks."""


def padded_alike(batches: Sequence[B]) -> Sequence[B]:
    """Trajectories with padding up to the longest of them. Other batches stay as they are."""
    trajectories = [batch for batch in batches if isinstance(batch, Trajectory)]
    if len({trajectory.reward.shape[-2:] for trajectory in trajectories}) <= 1:
        return batches
    steps = max(trajectory.steps for trajectory in trajectories)
    return [trajectory.padded_to(steps) for trajectory in trajectories]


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


def fields_of(batch: Batch) -> Fields:
    """The fields that are set, with nested ones as plain dictionaries."""
    return batch.to_dict(retain_none=False)


def from_fields(cls: type[B], fields: Fields, size: Sequence[int] | None = None) -> B:
    """The inverse of `fields_of`. The batch's `size` is by default its first axis."""
    if size is None:
        size = fields["reward"].shape[:1]
    tables = {name: fields[name] for name in ("critic_obs", "next_critic_obs") if is_table(fields.get(name))}
    if tables:  # their leaves have another length than the batch, so they lie beside its TensorDict
        fields = {name: field for name, field in fields.items() if name not in tables}
    return cls.from_tensordict(TensorDict(fields, size), tables)


class Drawn:
    """A batch on its way to an update, as its fields or as the `Batch`. Each is made from the other when it is read.

    Making a `Batch` costs half as much as a small compiled update, which takes only the fields.
    """

    __slots__ = ("_batch", "_fields", "kind")

    def __init__(self, kind: type[Batch], fields: Fields | None, batch: Batch | None = None) -> None:
        self.kind = kind
        self._fields = fields
        self._batch = batch

    @classmethod
    def of(cls, batch: Batch) -> "Drawn":
        return cls(type(batch), None, batch)

    @property
    def fields(self) -> Fields:
        if self._fields is None:
            self._fields = fields_of(self.batch)
        return self._fields

    @property
    def batch(self) -> Batch:
        if self._batch is None:
            self._batch = from_fields(self.kind, self.fields)
        return self._batch


def split_fields(kind: type[Batch], fields: Fields, rows: int) -> Iterator[Drawn]:
    """Batches of `rows` rows each. They are views of the fields, where views start at a multiple of 16 bytes.

    On some processors a product's rounding depends on that, and a resumed run would split at other places.
    """
    count = len(fields["reward"]) // rows

    def split(tensor: Tensor) -> list[Tensor]:
        views = tensor.chunk(count)
        if rows % 8:  # eight of the smallest floats fill 16 bytes
            return [view.clone() for view in views]
        return list(views)

    if any(type(field) is dict for field in fields.values()):
        parts = map_fields(split, fields)
        for number in range(count):
            yield Drawn(kind, map_fields(operator.itemgetter(number), parts))
    else:
        for tensors in zip(*map(split, fields.values()), strict=True):
            yield Drawn(kind, dict(zip(fields, tensors, strict=True)))


def map_fields(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Apply a function to each tensor or array of a (nested) dictionary, and to its like in the `others`."""

    def on_field(field: Any, *alike: Any) -> Any:
        if is_table(field):
            return {**field, STATE_ROWS: function(field[STATE_ROWS])}
        return function(field, *alike)

    return map_tree(on_field, first, *others, is_leaf=is_table)
