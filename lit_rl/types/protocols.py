"""All that DataModules, callbacks and environments know about an agent."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

import lightning as L
import numpy as np
import torch
from torch import Tensor, nn

from lit_rl.backend.arrays import Array, arrays_of
from lit_rl.errors import ConfigError, DivergenceError
from lit_rl.metrics.logbook import Logbook
from lit_rl.types.batches import Batch, Drawn, Rollout
from lit_rl.types.clock import Clock
from lit_rl.types.games import Game, Position, State, Symmetry
from lit_rl.types.needs import Needs

if TYPE_CHECKING:
    from lit_rl.spaces import Spaces

Leaves = dict[str, Array]
"""Observations as one array for each leaf of the space, batch first. A team has one row for each player."""

PolicyState = dict[str, Array]
"""What a policy carries between steps, batch first. All zeros at the start of an episode."""

# Entries of a policy's state that others fill in or read, if the policy has them.
LAST_REWARD = "last_reward"
LAST_ACTION = "last_action"
STARTED = "started"  # 0 until there has been a last action
ABSENT = "absent"  # 1 in the rows of a team that hold no player
TALKING = "talking"  # 1 where a player's gate is open
NOISE = "noise"  # only within a step of an export: what a generative policy makes its actions from

LOG_PROB = "log_prob"  # among the extras of a policy in an actor: that of its choice

MESSAGE_MASK = "message_mask"
"""The entry of a player's observation that says whom it can hear. Within a step it is in the policy's state too."""


class Loss(NamedTuple):
    """What an agent's `loss` returns."""

    total: Tensor  # a scalar
    errors: Tensor | None = None  # [B], for prioritized replay
    stats: Mapping[str, Tensor] = {}  # of any shape; their means are logged


class Update(NamedTuple):
    """An update that has just been made."""

    number: int  # counted from 1
    drawn: Drawn
    errors: Tensor | None  # of the first phase that gave any
    stats: Mapping[str, Tensor]

    @property
    def batch(self) -> Batch:
        return self.drawn.batch


class Observed(NamedTuple):
    """What a policy is shown of B rows."""

    obs: Leaves
    mask: np.ndarray | None = None  # [B, mask_size], the legal actions
    alive: np.ndarray | None = None  # [B], in a team: which rows hold a player
    positions: Callable[[], Sequence[Position[Any] | None]] | None = None  # gives them to a policy that looks ahead

    @property
    def rows(self) -> int:
        return len(next(iter(self.obs.values())))

    def take(self, rows: np.ndarray) -> "Observed":
        """A copy of some rows."""
        return Observed(
            {name: leaf[rows] for name, leaf in self.obs.items()},
            None if self.mask is None else self.mask[rows],
            None if self.alive is None else self.alive[rows],
        )

    def with_rows(self, rows: list[int], other: "Observed") -> "Observed":
        """A copy in which `other` takes the place of some rows."""

        def merged(ours: np.ndarray, theirs: np.ndarray | None) -> np.ndarray:
            ours = ours.copy()
            ours[rows] = theirs
            return ours

        return Observed(
            {name: merged(leaf, other.obs[name]) for name, leaf in self.obs.items()},
            None if self.mask is None else merged(self.mask, other.mask),
            None if self.alive is None else merged(self.alive, other.alive),
        )


class Exploring(NamedTuple):
    """Asks for actions as in training."""

    rng: np.random.Generator
    warming_up: bool = False  # an agent that has learned nothing yet acts uniformly at random
    ladder: np.ndarray | None = None  # [B], from 0 to 1: each row's environment among those of all ranks


class Decision(NamedTuple):
    """What a policy has chosen for B rows."""

    actions: np.ndarray  # [B, D], flat
    state: PolicyState
    choice: np.ndarray | None = None  # [B, ...], an on-policy agent's raw sample
    extras: Mapping[str, Array] = {}  # [B, ...] each, whatever else the policy emits


class HeldOutErrors(NamedTuple):
    """How an agent does on a batch that it has not learned from."""

    loss: Tensor
    action_errors: Tensor  # [steps]: the mean distance in half ranges, where a choice counts 0 or 1
    counted: Tensor  # [steps], False for padding


class Planned(NamedTuple):
    """The moves that a policy has found in G games by their rules, and what it is to learn from them."""

    moves: np.ndarray  # [G]
    obs: np.ndarray  # [G, ...], the position that its network is trained on: before the move, or after it
    mask: np.ndarray | None  # [G, moves]
    extras: Mapping[str, np.ndarray]  # [G, ...] each; `policy` has an entry for each move, and follows symmetries


class Plans(Protocol):
    def plan(self, game: Game[State], states: Sequence[State], rng: np.random.Generator) -> Planned: ...


class Acts(Protocol):
    """Whatever chooses actions for arrays of observations, as an `Actor` does."""

    @property
    def spaces(self) -> "Spaces": ...

    @property
    def device(self) -> torch.device: ...

    def initial_state(self, batch_size: int) -> PolicyState: ...

    def decide(self, observed: Observed, state: PolicyState, exploring: Exploring | None = None) -> Decision:
        """Choose actions, greedily unless `exploring` is given. They are where `observed` is: host or device."""


class ActsInRun(Acts, Protocol):
    """The same as a run sees it, which may hold a copy in another process."""

    started_trained: bool

    def begin_run(self, clock: Clock, *, trained: bool) -> None: ...

    def weights(self) -> list[Tensor]: ...


class HasPolicy(Protocol):
    @property
    def acting(self) -> ActsInRun: ...


class Snapshot(HasPolicy, Protocol):
    """A frozen `lit_rl.Policy`, as the layers below it see one."""

    def agent_weights(self) -> dict[str, Tensor]: ...

    def load_agent_weights(self, weights: Mapping[str, Tensor]) -> None: ...


@runtime_checkable
class ReportsMetrics(Protocol):
    def take_metrics(self) -> dict[str, float]:
        """Metrics gathered since the last call, for the next logged row. All ranks call this together."""


@runtime_checkable
class EndsRuns(Protocol):
    def needs_batch_end(self) -> bool:
        """Whether a run of updates must end after this one, for `on_train_batch_end`. All ranks must agree."""


@runtime_checkable
class Learns(ReportsMetrics, Protocol):
    """An agent, as the layers below it see one."""

    if TYPE_CHECKING:  # `isinstance` is to look for methods alone, as some of these come with the networks
        arguments: dict[str, object]
        threads: int | None
        gamma: float

        @property
        def clock(self) -> Clock: ...

        @property
        def logbook(self) -> Logbook: ...

        @property
        def acting(self) -> ActsInRun: ...

        @property
        def has_images(self) -> bool: ...

        @property
        def follows_returns(self) -> bool: ...

        @property
        def known_tasks(self) -> tuple[str, ...]: ...

    def data_needs(self) -> Needs: ...

    def all_networks(self) -> "AllNetworks": ...

    def expected_returns(self, observed: Observed, state: PolicyState) -> np.ndarray | None: ...

    def action_probabilities(self, obs: Leaves, /) -> np.ndarray: ...

    def frame_encoders(self) -> Mapping[str, Callable[[Tensor], Tensor]]: ...

    def with_frozen_features(self, rollout: Rollout) -> Rollout: ...

    def held_out_errors(self, batch: Batch) -> HeldOutErrors: ...

    def target_schedule(self) -> tuple[float, int] | None: ...

    def after_each_update(self, work: Callable[[Update], None], *, changes_agent: bool = True) -> None: ...

    def prepare_learner(self) -> None: ...

    def snapshot(self) -> Snapshot: ...

    def parameters(self) -> Iterator[nn.Parameter]: ...

    def state_dict(self) -> dict[str, Tensor]: ...


class AllNetworks(Protocol):
    """An agent's networks, or those of all its groups."""

    def target_pairs(self) -> list[tuple[nn.Module, nn.Module]]: ...

    def follow_returns(self, sizes: Tensor, /) -> None: ...


class PreparesRollouts(AllNetworks, Protocol):
    """The same for an agent that learns from rollouts."""

    def prepare_rollout(self, rollout: Rollout) -> Rollout: ...

    def finish_rollout(self, prepared: Rollout) -> None: ...


@runtime_checkable
class LearnsFromRollouts(Learns, PreparesRollouts, Protocol):
    def all_networks(self) -> PreparesRollouts: ...


@runtime_checkable
class LearnsFromRules(Learns, Protocol):
    """An agent that looks ahead, as `SelfPlayDataModule` sees one."""

    if TYPE_CHECKING:

        @property
        def game_policy(self) -> Plans: ...

    def adopt_mirror(self, mirror: Symmetry) -> None: ...

    def prepare_rollout(self, rollout: Rollout) -> Rollout: ...


def as_agent(module: L.LightningModule, user: object) -> Learns:
    """Check that Lightning's module is an agent, for the callback or DataModule `user`."""
    if not isinstance(module, Learns):
        raise ConfigError(f"{type(user).__name__} needs a lit_rl agent, not a {type(module).__name__}.")
    return module


def having_taken(actions: Array, state: PolicyState) -> PolicyState:
    """A policy's state after `actions` were taken in place of those that it chose."""
    if LAST_ACTION not in state:
        return state
    return {**state, LAST_ACTION: arrays_of(actions).copy(actions)}


def check_actions(actions: np.ndarray) -> None:
    """Stop a run whose policy gives NaN."""
    if actions.dtype.kind == "f" and np.count_nonzero(np.isnan(actions)):
        raise DivergenceError("The policy gave a NaN action: its weights have diverged. Try a lower lr.")
