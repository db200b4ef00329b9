"""Layouts of a rollout's fields, for agents that may learn from it with a memory."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from lit_rl.networks.memory.base import History, after_action
from lit_rl.networks.memory.recurrence import Cell
from lit_rl.types.batches import STATE_ROWS, Observation, Rollout, fields_of, is_table, map_fields, states_in
from lit_rl.types.protocols import LAST_REWARD

Fields = dict[str, Any]


def flat(tensor: Tensor) -> Tensor:
    return tensor.flatten(0, 1)


def by_player(fields: Fields) -> Fields:
    """`[B × P, T, ...]` from `[B, T, P, ...]`."""
    players: Fields = map_fields(lambda tensor: flat(tensor.transpose(1, 2)), fields)
    return players


def in_parts(steps: Fields, rows: int) -> Iterator[Fields]:
    """So that a rollout of images need not fit on the device as floats. A team's players lie side by side."""
    count = len(steps["reward"])
    for start in range(0, count, rows):
        part: Fields = map_fields(operator.itemgetter(slice(start, start + rows)), steps)
        for name, field in part.items():
            if is_table(field):
                part[name] = _used_states(field, range(start, min(start + rows, count)), count)
        yield part


def _used_states(table: dict[str, Tensor], part: range, count: int) -> dict[str, Tensor]:
    """A table for a `part` of `count` rows, with only the states of that part."""
    states = states_in(table)
    players = count // len(next(iter(states.values())))
    first, last = part[0] // players, part[-1] // players
    return {STATE_ROWS: table[STATE_ROWS] - first, **{name: leaf[first : last + 1] for name, leaf in states.items()}}


def following_state(remembered: dict[str, Tensor], actions: Tensor, reward: Tensor) -> dict[str, Tensor]:
    """The state with which `next_obs` would be met if no episode ended, as a time limit's value needs it."""
    return {**after_action(remembered, actions), LAST_REWARD: reward.unsqueeze(-1)}


def cut_into_sequences(players: Fields, core: Cell, size: int) -> Fields:
    """`[R, S, ...]` from `[B × P, T, ...]`. The memory is kept only where a sequence starts, and padding weighs 0."""
    length = players["weight"].shape[1]
    times = torch.arange(length + -length % size, device=players["weight"].device).view(-1, size)
    rows: Fields = map_fields(lambda tensor: flat(tensor[:, times.clamp(max=length - 1)]), players)
    rows["weight"] *= (times < length).repeat(len(players["weight"]), 1)
    for name in core.stored:
        first = rows["state"][name][:, 0]
        rows["state"][name] = first.clone() if core.options.stored_state else torch.zeros_like(first)
    return rows


def unrolled(batch: Rollout, core: Cell, encode: Callable[[Observation], Tensor]) -> tuple[Fields, Tensor]:
    """A batch of sequences as single steps `[R × S, ...]`, and the memory's features for them."""
    steps = fields_of(batch)
    del steps["state"]
    steps = map_fields(flat, steps)
    features = encode(steps["obs"]).unflatten(0, batch.weight.shape)
    return steps, flat(core.unroll(features, History.of(batch)))
