"""Layouts of a rollout's fields, for agents that may learn from it with a memory and with messages."""

import operator
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from lit_rl.networks.communication import Channel
from lit_rl.networks.memory.base import History, Memory, TensorState, after_action, by_player
from lit_rl.networks.teams import Teams
from lit_rl.types.batches import STATE_ROWS, Fields, Observation, Rollout, fields_of, is_table, map_fields, states_in
from lit_rl.types.protocols import ABSENT, LAST_REWARD, MESSAGE_MASK, TALKING

Encode = Callable[[Observation], Tensor]

ROWS_AT_A_TIME = 2048
POSITION = "position"  # `[..., 2]`: which player's step it is, and at which time of the rollout


def flat(tensor: Tensor) -> Tensor:
    return tensor.flatten(0, 1)


def single_steps(tensor: Tensor) -> Tensor:
    """`[B × T × P, ...]` from `[B, T, P, ...]`."""
    return tensor.flatten(0, 2)


def in_parts(steps: Fields, together: int = 1) -> Iterator[Fields]:
    """Split single steps, in which a team's players lie side by side, so that images need not all be floats at once.

    A part has a multiple of `together` rows.
    """
    count = len(steps["reward"])
    rows = max(ROWS_AT_A_TIME // together, 1) * together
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
    """A rollout as the policy met it: the features for any of its steps, and for what followed them.

    Attributes:
        steps: The fields `[B, T, P, ...]` without the context. `apply` takes any rows `[N, ...]` of these.
    """

    def __init__(self, rollout: Rollout, memory: Memory, encode: Encode, channel: Channel | None = None) -> None:
        self._memory = memory
        self._channel = channel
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

    def apply(self, function: Callable[[Fields, Tensor], Tensor], steps: Fields, *, to_next: bool = False) -> Tensor:
        """What a function of some steps and their features gives, `[N, ...]`. With a channel it is 0 for the absent.

        Args:
            function: It is called for a part of the steps at a time.
            steps: Single steps. With a channel, those of whole teams.
            to_next: Use the features of `next_obs`.
        """
        remembered = self._next_features if to_next else self._features
        channel = self._channel
        if channel is None:
            return torch.cat([function(part, remembered(part)) for part in in_parts(steps)])
        results = []
        for part in in_parts(steps, together=channel.messages.team_size):
            teams = _next_teams(channel, part) if to_next else _teams(channel, part, part.get("state", {}))
            present = map_fields(teams.kept, part)
            result = function(present, channel(remembered(present), teams))
            results.append(teams.restored(result, len(part["valid"])))
        return torch.cat(results)

    def _features(self, steps: Fields) -> Tensor:
        return self._step(steps)[0]

    def _next_features(self, steps: Fields) -> Tensor:
        """As if no episode had ended, which is what a time limit's value needs."""
        state: TensorState = {}
        if "state" in steps:
            state = after_action(self._step(steps)[1], steps["action"])
            state[LAST_REWARD] = steps["reward"].unsqueeze(-1)
        if self._channel is not None:  # the others hear a newcomer, who knows nothing of who had its place
            state = {name: _zeroed(entry, ~_stays(steps)) for name, entry in state.items()}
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


def teams_together(sequences: Fields, copies: int, players: int) -> Fields:
    """The rows of `cut_into_sequences`, in an order that has a team's players side by side."""
    rows: Fields = map_fields(lambda tensor: _swapped(tensor.unflatten(0, (copies, players, -1))), sequences)
    return rows


def unrolled(batch: Rollout, memory: Memory, encode: Encode, channel: Channel | None = None) -> tuple[Fields, Tensor]:
    """A prepared batch as single steps `[N, ...]`, and their features `[N, size]` after the memory and any messages.

    With a `channel`, the steps of absent players may be left out.
    """
    steps = fields_of(batch)
    state = steps.pop("state", {})
    if batch.weight.ndim == 1:  # without a memory, its rows are single steps already
        if channel is None:
            return steps, encode(steps["obs"])
        teams = _teams(channel, steps, state)
        steps = map_fields(teams.kept, steps)
        return steps, channel(encode(steps["obs"]), teams)

    history = History(state, memory.context, ended=batch.ended | ~batch.valid)
    encoded = encode(map_fields(flat, steps["obs"])).unflatten(0, batch.weight.shape)
    features = memory.unroll(encoded, history)
    if channel is None:
        return map_fields(lambda tensor: flat(tensor[:, memory.context :]), steps), flat(features)

    def by_step(tensor: Tensor) -> Tensor:
        """`[R × S, ...]` from the last S steps of `[R, C + S, ...]`, with a team's players side by side at each."""
        return _swapped(tensor[:, -features.shape[1] :].unflatten(0, (-1, channel.messages.team_size)))

    steps = map_fields(by_step, steps)
    gates = {TALKING: by_step(state[TALKING])} if TALKING in state else {}
    teams = _teams(channel, steps, gates)
    return map_fields(teams.kept, steps), channel(teams.kept(by_step(features)), teams)


def _teams(channel: Channel, steps: Fields, state: TensorState) -> Teams:
    """The packed teams of single steps, whose `state` has any gates."""
    obs = steps["obs"]
    state = {**state, ABSENT: ~steps["valid"]}
    if not isinstance(obs, Tensor) and MESSAGE_MASK in obs:
        state[MESSAGE_MASK] = obs[MESSAGE_MASK]
    return channel.messages.teams(state).packed()


def _next_teams(channel: Channel, steps: Fields) -> Teams:
    """The same for what followed those steps."""
    gates = {TALKING: steps["choice"][:, -1] * _stays(steps)} if channel.messages.gated else {}
    return _teams(channel, {"obs": steps["next_obs"], "valid": steps["next_valid"]}, gates)


def _stays(steps: Fields) -> Tensor:
    """Whether `next_obs` is that of the player who took the step."""
    stays: Tensor = steps["valid"] & ~steps["terminated"]
    return stays


def _swapped(tensor: Tensor) -> Tensor:
    """`[A × C × B, ...]` from `[A, B, C, ...]`."""
    return tensor.transpose(1, 2).flatten(0, 2)


def _zeroed(tensor: Tensor, rows: Tensor) -> Tensor:
    return tensor.masked_fill(rows.view(-1, *[1] * (tensor.ndim - 1)), 0)
