"""All that agents, DataModules and callbacks know about one another."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from torch import Tensor

from lit_rl.envs.factory import EnvFactory
from lit_rl.spaces import Spaces

Leaves = dict[str, np.ndarray]
"""Observations as one array for each leaf of the space, batch first."""

PolicyState = dict[str, np.ndarray]
"""What a policy carries between steps, batch first. All zeros at the start of an episode."""

Observation = Tensor | Mapping[str, Tensor]
"""A batch of observations: a tensor, or for a Dict or Tuple space one tensor for each dotted leaf name."""


@dataclass(frozen=True)
class DataNeeds:
    """What an agent asks of its batches. The DataModule's own explicit options win."""

    gamma: float
    n_step: int = 1
    prioritized: bool = False
    action_sequence: int | None = None  # sample this many actions in a row, not one
    on_device: bool = False  # keep observations on the agent's accelerator if they fit


class Exploring(NamedTuple):
    """Marks an action as collected for training: how far the run is, and the randomness to use."""

    env_steps: int
    rng: np.random.Generator
    warming_up: bool = False  # act uniformly at random


@runtime_checkable
class Policy(Protocol):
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


@runtime_checkable
class Experience(Protocol):
    """A DataModule that counts its run in environment steps."""

    spaces: Spaces
    make_env: EnvFactory
    vectorization: str
    seed: int
    total_steps: int

    @property
    def env_steps(self) -> int: ...

    @property
    def epoch_end(self) -> int:
        """The environment step at which the present epoch ends."""
        ...

    @property
    def at_boundary(self) -> bool:
        """Whether the epoch ran to its end, and was not cut short."""
        ...

    @property
    def finished(self) -> bool: ...

    def feed_back(self, errors: Tensor) -> None:
        """Take the errors `[B]` of the last batch."""
        ...

    def without_replay(self) -> AbstractContextManager[None]:
        """Checkpoints saved within this context hold no replay."""
        ...

    def close(self) -> None: ...
