"""Layouts of a rollout's fields, for agents that may learn from it with a memory."""

import operator
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from lit_rl.networks.memory.base import History, Memory, TensorState, after_action, by_player
from lit_rl.types.batches import STATE_ROWS, Fields, Observation, Rollout, fields_of, is_table, map_fields, states_in
from lit_rl.types.protocols import LAST_REWARD

Encode = Callable[[Observation], Tensor]

ROWS_AT_A_TIME = 2048
POSITION = "position"  # `[..., 2]`: which player's step it is, and at which time of the rollout


def flat(tensor: Tensor) -> Tensor:
    return tensor.flatten(0, 1)


def single_steps(tensor: Tensor) -> Tensor:
    """`[B × T × P, ...]` from `[B, T, P, ...]`."""
    return tensor.flatten(0, 2)


def in_parts(steps: Fields, rows: int = ROWS_AT_A_TIME) -> Iterator[Fields]:
    """Split single steps, in which a team's players lie side by side, so that images need not all be floats at once."""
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
    first = part[0] // players
    last = part[-1] // players
    return {STATE_ROWS: table[STATE_ROWS] - first, **{name: leaf[first : last + 1] for name, leaf in states.items()}}


class RememberedRollout:
    """A rollout as the policy met it: the memory's features for any of its steps, and for what followed them.

    Attributes:
        steps: The fields `[B, T, P, ...]` without the context. Its methods take any rows `[N, ...]` of these.
    """

    def __init__(self, rollout: Rollout, memory: Memory, encode: Encode) -> None:
        self._memory = memory
        self._encode = encode
        self.steps = fields_of(rollout)
        if not memory.context:
            return
        players = map_fields(by_player, self.steps)
        features = torch.cat([encode(part["obs"]) for part in in_parts(map_fields(flat, players))])
        history = History(players["state"], memory.context)
        self._caches = memory.caches(features.unflatten(0, players["reward"].shape), history)

        self.steps = map_fields(lambda tensor: tensor[:, memory.context :], self.steps)
        copies, length, team = self.steps["reward"].shape
        player = torch.arange(copies * team, device=features.device).view(copies, 1, team)
        time = torch.arange(length, device=features.device).view(1, length, 1)
        self.steps[POSITION] = torch.stack(torch.broadcast_tensors(player, time), -1)

    def features(self, steps: Fields) -> Tensor:
        """`[N, size]` for `obs`."""
        return self._step(steps)[0]

    def next_features(self, steps: Fields) -> Tensor:
        """`[N, size]` for `next_obs` as if no episode had ended, which is what a time limit's value needs."""
        state: TensorState = {}
        if "state" in steps:
            state = after_action(self._step(steps)[1], steps["action"])
            state[LAST_REWARD] = steps["reward"].unsqueeze(-1)
        return self._memory.step(self._encode(steps["next_obs"]), state)[0]

    def _step(self, steps: Fields) -> tuple[Tensor, TensorState]:
        state = dict(steps.get("state", {}))
        if POSITION in steps:
            state.update(self._caches(*steps[POSITION].unbind(-1)))
        return self._memory.step(self._encode(steps["obs"]), state)


def cut_into_sequences(players: Fields, computed: Fields, memory: Memory, size: int) -> Fields:
    """Rows `[R, C + S, ...]` of S = `size` steps after the memory's C steps of context. These and padding weigh 0.

    Args:
        players: A rollout's fields `[B × P, C + T, ...]`.
        computed: Further fields `[B × P, T, ...]`, like the returns.
        memory: What it stores is kept only where a sequence starts, as `[R, ...]`.
        size: S.
    """
    context = memory.context
    count, length = players["weight"].shape
    device = players["weight"].device
    offsets = torch.arange(context + size, device=device)
    times = torch.arange(0, length - context, size, device=device).unsqueeze(1) + offsets
    held = times.clamp(max=length - 1)
    rows: Fields = map_fields(lambda tensor: flat(tensor[:, held]), players)
    rows |= map_fields(lambda tensor: flat(tensor[:, (held - context).clamp(min=0)]), computed)
    rows["valid"] &= (times < length).repeat(count, 1)
    rows["weight"] *= ((offsets >= context) & (times < length)).repeat(count, 1)
    for name in memory.stored:
        rows["state"][name] = rows["state"][name][:, 0].clone()
    return rows


def unrolled(batch: Rollout, memory: Memory, encode: Encode) -> tuple[Fields, Tensor]:
    """A prepared batch as single steps `[N, ...]`, and the memory's features `[N, size]` for them."""
    steps = fields_of(batch)
    if "state" not in steps:  # without a memory, its rows are single steps already
        return steps, encode(steps["obs"])
    history = History(steps.pop("state"), memory.context, ended=batch.ended | ~batch.valid)
    features = encode(map_fields(flat, steps["obs"])).unflatten(0, batch.weight.shape)
    steps = map_fields(lambda tensor: flat(tensor[:, memory.context :]), steps)
    return steps, flat(memory.unroll(features, history))
