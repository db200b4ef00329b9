"""The protocol of all memories."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from lit_rl.backend.modules import Module
from lit_rl.types.batches import Rollout, Sequences
from lit_rl.types.protocols import LAST_ACTION, LAST_REWARD, STARTED, PolicyState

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

    @classmethod
    def of(cls, batch: Sequences | Rollout, context: int = 0) -> "History":
        """That of replayed sequences, or of those that are cut from a rollout with `context` steps before each."""
        state = {} if batch.state is None else dict(batch.state.items())
        if isinstance(batch, Rollout):
            # A lost life terminates, but the memory goes on.
            return cls(state, context, ended=batch.ended | (batch.presence() == 0))
        state[LAST_ACTION] = batch.last_action
        state[LAST_REWARD] = batch.last_reward.unsqueeze(-1)
        state[STARTED] = batch.started.unsqueeze(-1)
        return cls(state, batch.started.shape[1] - batch.reward.shape[1] - 1, real_context=batch.burn_in)


class Memory(Module):
    """Turns the encoder's features into features of the episode so far. This base class remembers nothing.

    Acting calls `step`, learning calls `unroll`, and both must give the same features.
    """

    stored: tuple[str, ...] = ()  # the entries of its state that a sequence begins with
    context = 0  # the steps before a sequence that it needs in place of those

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def initial_state(self, batch_size: int) -> PolicyState:
        """The state at an episode's start, which is all zeros."""
        return {}

    def step(self, features: Tensor, state: TensorState) -> tuple[Tensor, TensorState]:
        """The output `[B, size]` for one step's features `[B, F]`, and the whole state after that step."""
        return features, state

    def unroll(self, features: Tensor, history: History, *, time_first: bool = False) -> Tensor:
        """The outputs `[B, T, size]` for `features [B, C + T, F]`. With `time_first` both have time on axis 0."""
        if time_first:
            return features[history.context :]
        return features[:, history.context :]

    def caches(self, features: Tensor, history: History) -> Caches:
        """Rebuild what no row stores of its state, for each of the T steps in `features [B, C + T, F]`."""
        return lambda sequences, times: {}


def after_action(state: TensorState, actions: Tensor) -> TensorState:
    """The state once `actions [B, D]` are taken, for a memory that is told its last action."""
    if LAST_ACTION not in state:
        return state
    return {**state, LAST_ACTION: actions.clone(), STARTED: torch.ones_like(state[STARTED])}
