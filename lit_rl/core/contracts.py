"""All that agents, DataModules and callbacks know about one another."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from torch import Tensor

from lit_rl.spaces import Spaces

Leaves = dict[str, np.ndarray]
"""Observations as one array for each leaf of the space, batch first. A team has one row for each player."""

PolicyState = dict[str, np.ndarray]
"""What a policy carries between steps, batch first. All zeros at the start of an episode."""

Observation = Tensor | Mapping[str, Tensor]
"""A batch of observations: a tensor, or for a Dict or Tuple space one tensor for each dotted leaf name."""

ALIVE = "/alive"  # beside the leaves of a team: which rows hold a player
LAST_REWARD = "last_reward"  # where a policy's state has this entry, whoever steps the environment fills it
LAST_ACTION, STARTED = "last_action", "started"  # the second is 0 until there has been one
TALKING = "talking"  # where a policy's state has this entry, it is shown in videos


@dataclass(frozen=True)
class SequenceNeeds:
    """The sequences that a recurrent agent learns from."""

    length: int | None  # None means whole episodes
    burn_in: int = 0
    stride: int = 1  # steps between the starts of sequences
    stored_state: dict[str, tuple[int, ...]] = field(default_factory=dict)  # entries of the policy's state


@dataclass(frozen=True)
class DataNeeds:
    """What an agent asks of replayed batches. The DataModule's own explicit options win.

    Attributes:
        gamma: The discount for one step.
        n_step: Steps in a return.
        prioritized: Sample by the errors that the agent reports.
        action_sequence: Sample this many actions in a row, not one.
        fixed_shapes: Give all batches one shape, and keep observations on the accelerator if they fit.
        sequences: Sample sequences, not transitions.
        whole_teams: Sample the rows of all players together.
        demonstrations: The loss has no meaning without demonstrations.
    """

    gamma: float
    n_step: int = 1
    prioritized: bool = False
    action_sequence: int | None = None
    fixed_shapes: bool = False
    sequences: SequenceNeeds | None = None
    whole_teams: bool = False
    demonstrations: bool = False

    @property
    def whole_episodes(self) -> bool:
        return self.sequences is not None and self.sequences.length is None


@dataclass(frozen=True)
class RolloutNeeds:
    """What an on-policy agent asks of its rollouts."""

    whole_episodes: bool = False
    passes: int = 1  # over each rollout
    max_error: float | None = None  # drop the rest of a rollout once a batch's mean error is above this


class Exploring(NamedTuple):
    """Marks an action as collected for training: how far the run is, and the randomness to use."""

    env_steps: int
    rng: np.random.Generator
    warming_up: bool = False  # act uniformly at random
    places: np.ndarray | None = None  # [B], from 0 to 1: each row's environment among those of all ranks
    choices: list[np.ndarray] | None = None  # an on-policy agent appends its raw samples here


@runtime_checkable
class Policy(Protocol):
    spaces: Spaces

    def initial_state(self, batch_size: int) -> PolicyState: ...

    def select_actions(
        self, obs: Leaves, mask: np.ndarray | None, state: PolicyState, exploring: Exploring | None = None
    ) -> tuple[np.ndarray, PolicyState]:
        """Flat actions `[B, D]` and the next state. Greedy unless `exploring` is given."""
        ...


@runtime_checkable
class ReportsMetrics(Protocol):
    def take_metrics(self) -> dict[str, float]:
        """Metrics gathered since the last call, for the next logged row. All ranks call this together."""
        ...


def having_taken(actions: np.ndarray, state: PolicyState) -> PolicyState:
    """A policy's state after `actions` were taken in place of those that it chose."""
    return {**state, LAST_ACTION: actions.copy()} if LAST_ACTION in state else state


def rows_in(obs: Leaves) -> int:
    return len(next(iter(obs.values())))
