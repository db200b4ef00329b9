"""The protocol of all memories."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from lit_rl.backend.modules import Module
from lit_rl.types.batches import Observation, Trajectory, fields_of, map_fields
from lit_rl.types.protocols import LAST_ACTION, STARTED, PolicyState

TensorState = dict[str, Tensor]

Caches = Callable[[Tensor, Tensor], TensorState]
"""Gives the cache `[N, ...]` as it was before N steps, from the sequence `[N]` and the time `[N]` of each."""


class History(NamedTuple):
    """What a memory is told about B sequences, beside their features.

    Each has T steps that are learned from, after C steps of context that only bring the memory up to date.

    Attributes:
        state: Entries of the policy's state. Those that the memory stores are `[B, ...]`, from before the first real
            step, and zeros if missing. The others, like the last action, are `[B, C + T, ...]`.
        context: C.
        real_context: `[B]`, how many of the C steps belong to the sequence's episode: the last ones.
        ended: `[B, C + T]`, the steps after which the memory is cleared. None if each sequence is of one episode.
    """

    state: TensorState
    context: int = 0
    real_context: Tensor | None = None
    ended: Tensor | None = None


class Memory(Module):
    """Turns the encoder's features into features of the episode so far. This base class remembers nothing.

    Acting calls `step`, learning calls `unroll`, and both must give the same features.

    Attributes:
        size: The width of its output.
        stored: The entries of its state that are stored with the steps, for a sequence to begin with.
        context: The steps before a rollout's sequence from which it works out the other entries.
        burn_in: The steps before a replayed sequence that it reads.
    """

    stored: tuple[str, ...] = ()
    context = 0
    burn_in = 0

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def initial_state(self, batch_size: int) -> PolicyState:
        """The state at an episode's start, which is all zeros."""
        return {}

    def step(self, features: Tensor, state: TensorState) -> tuple[Tensor, TensorState]:
        """The output `[B, size]` for one step's features `[B, F]`, and the whole state after that step."""
        return features, state

    def history(self, trajectory: Trajectory) -> History:
        """What `unroll` needs of a trajectory `[B, T, P]`, whose B × P players are its sequences."""
        state = {}
        if trajectory.state is not None:
            state = {name: by_player(entry) for name, entry in trajectory.state.items()}
        for name in state.keys() & self.stored:
            state[name] = state[name][:, 0]
        valid = by_player(trajectory.valid)
        if trajectory.ended is None:
            return History(state, self.burn_in, real_context=valid[:, : self.burn_in].sum(1))
        return History(state, self.context, ended=by_player(trajectory.ended) | ~valid)

    def unroll(self, features: Tensor, history: History, *, time_first: bool = False) -> Tensor:
        """The outputs `[B, T, size]` for `features [B, C + T, F]`. With `time_first` both have time on axis 0."""
        if time_first:
            return features[history.context :]
        return features[:, history.context :]

    def caches(self, features: Tensor, history: History) -> Caches:
        """Rebuild what no row stores of its state, for each of the T steps in `features [B, C + T, F]`."""
        return lambda sequences, times: {}


def unroll(memory: Memory, encode: Callable[[Observation], Tensor], trajectory: Trajectory) -> Tensor:
    """The memory's features `[B, T, P, size]` for the entries of a trajectory that follow its context."""
    rows, length, players = trajectory.reward.shape
    features = encode(map_fields(by_time, fields_of(trajectory)["obs"])).unflatten(0, (length, -1))
    outputs = memory.unroll(features, memory.history(trajectory), time_first=True)
    return outputs.unflatten(1, (rows, players)).transpose(0, 1)


def by_time(tensor: Tensor) -> Tensor:
    """`[T × B × P, ...]` from `[B, T, P, ...]`."""
    return tensor.transpose(0, 1).flatten(0, 2)


def by_player(tensor: Tensor) -> Tensor:
    """`[B × P, T, ...]` from `[B, T, P, ...]`."""
    return tensor.transpose(1, 2).flatten(0, 1)


def after_action(state: TensorState, actions: Tensor) -> TensorState:
    """The state once `actions [B, D]` are taken, for a memory that is told its last action."""
    if LAST_ACTION not in state:
        return state
    return {**state, LAST_ACTION: actions.clone(), STARTED: torch.ones_like(state[STARTED])}
