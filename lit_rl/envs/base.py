"""The one contract between environments and all that steps them: collection, evaluation and recording."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from lit_rl.backend.arrays import HOST, Array, Arrays, arrays_of
from lit_rl.envs.goals import Judge
from lit_rl.envs.interventions import Intervention
from lit_rl.errors import ConfigError
from lit_rl.metrics.summaries import RunningSummaries
from lit_rl.spaces import Spaces
from lit_rl.types.games import Position
from lit_rl.types.protocols import LAST_REWARD, Observed, PolicyState

RESULTS = {"win": 1, "draw": 0, "loss": -1}


class Episode(NamedTuple):
    """How one episode went."""

    score: float  # in a team, the mean over the players that the agent moves
    length: int
    success: bool | None = None
    result: int | None = None  # against opponents: 1 for a win, 0 for a draw, −1 for a loss
    extras: Mapping[str, float] = {}  # by names with a slash, such as `prey/return`
    interventions: int = 0  # steps in which an action of the agent's was replaced


class Turns(NamedTuple):
    """Who moved in a step of E games in which the agent has all S seats."""

    movers: np.ndarray  # [E]
    next_movers: np.ndarray  # [E], whose view the step has reached
    sign: np.ndarray  # [E]: 1 if both are on one side, and else −1
    rewards: np.ndarray  # [E, S]
    last_views: Mapping[int, Observed]  # for each game that was cut at a time limit: the S rows of all its seats


class Talk(NamedTuple):
    """What is shown of the messages in a team of P players."""

    talking: np.ndarray | None = None  # [P], whose gate is open
    listening: np.ndarray | None = None  # [P, P], the second player's share in what the first has just heard


class Step(NamedTuple):
    """What a reset or a step of E copies led to, in R = E × players rows.

    The caller may keep the arrays. A flag that is None is False in all rows.
    """

    reached: Observed  # what the actions led to; at the end of an episode, its true last observation
    reward: Array  # [R], float32
    terminated: Array  # [R]; False at a time limit
    following: Observed  # what to act on next; it differs from `reached` only where an episode `begins`
    ended: Array | None = None  # [R], the player's own episode ended in any way
    begins: Array | None = None  # [R], `following` is the first observation of an episode
    void: Array | None = None  # [R], no transition: the step only reset the copy, or where it led is not known
    replaced: Array | None = None  # [R], in a team: the row holds another player now, or none
    intervention: Intervention | None = None
    episodes: Sequence[Episode | None] = ()  # [E], those that ended, so that their copies wait for a reset
    turns: Turns | None = None  # in a live game

    def executed(self, chosen: Array) -> Array:
        """The flat actions `[R, D]` that led to this step, given those that the policy chose."""
        return chosen if self.intervention is None else self.intervention.actions

    def carry(self, state: PolicyState) -> PolicyState:
        """The state with which a policy meets `following`. A new episode or player has a clear memory."""
        if not state:
            return state
        if self.intervention is not None:
            state = self.intervention.carry(state)
        if LAST_REWARD in state:
            state = {**state, LAST_REWARD: self.reward[:, None]}
        return forgetting(forgetting(state, self.begins), self.replaced)


class Envs:
    """Copies of an environment, which are stepped together. A team has one row for each player of each copy.

    `reset` and `step` are all that one must have. A copy whose episode has ended waits for `reset`, so every step is
    a transition, and a seed and the actions settle an episode.

    A library's vector environment `autoresets` instead: `reset` restarts all copies from the first seed. Stepped
    without `copies`, it restarts those that end, works in its own `arrays`, and keeps its episodes for `report`.
    """

    autoresets = False
    arrays: Arrays = HOST
    frame_stack = 1  # how many frames of an observation are a stack that storage can rebuild
    seats = 1  # against opponents: an episode's seed modulo this is the agent's seat
    moves_several_seats = False  # in turn, in one row
    table_size = 0  # in a live game: the number of seats
    has_one_value = False  # there: all are on one side, or two sides see the same and one wins what the other loses
    is_hardware = False  # so no stored action may be played again
    draws_talk = False  # its pictures show who listens to whom
    title: str | None = None  # its id or its class, where it was made by a function

    def __init__(self, count: int, name: str, spaces: Spaces, metadata: Mapping[str, Any]) -> None:
        self.count = count
        self.name = name
        self.spaces = spaces  # whether it has masks is known only after a reset
        self.render_modes: list[str] = list(metadata.get("render_modes", ()))
        self.frame_rate: float = metadata.get("render_fps") or 30

    def reset(self, copies: Sequence[int], seeds: Sequence[int]) -> Step:
        """Start a new episode in each of these copies."""
        raise NotImplementedError

    def step(self, actions: Array, copies: Sequence[int] | None = None) -> Step:
        """Take flat actions `[R, D]` in these copies, by default in all."""
        raise NotImplementedError

    def unfinished_episode(self, copy: int) -> Episode:
        """A copy's episode so far."""
        raise NotImplementedError

    def close(self) -> None:
        """Release the environments."""

    # Optional capabilities.

    def use_for_training(self) -> None:
        """From now on an episode may depend on those before it, as long as `state_dict` can bring it back."""

    def bootstrap_success(self, wanted: bool | None) -> None:
        """Have an episode that terminates in success end as at a time limit. None leaves it to the kind of task."""
        if wanted:
            raise ConfigError(f"bootstrap_success is for tasks with one player, and {self.name} is none.")

    def time_limit(self) -> int | None:
        """The most steps that an episode has, where the environment says."""
        return None

    def state_dict(self) -> Any:
        """Where all copies are, or None if they cannot be put back there."""
        return None

    def restore(self, saved: Any) -> list[Observed | None]:
        """Return to a `state_dict`. For each copy: what it shows, or None if it went astray."""
        raise NotImplementedError

    def goal_judge(self, goal_space: gym.Space) -> Judge:
        """The environment's own rules for goals of this space. Any fault in them is raised now."""
        raise NotImplementedError

    def positions(self, copies: Sequence[int]) -> list[Position[Any] | None]:
        """Where these games stand, for an agent that looks ahead. None where the environment has no rules to give."""
        return [None] * len(copies)

    def render(self, talk: Talk | None = None) -> Any:
        """The first copy as a picture or as text. One that `draws_talk` shows that too."""
        raise NotImplementedError

    def report(self, summaries: RunningSummaries, *, keep: bool = False) -> int:
        """Where it `autoresets`: add and count the episodes that have ended, and forget them unless told to `keep`."""
        raise NotImplementedError

    def just_ended(self) -> dict[int, Episode]:
        """Where it `autoresets`: the episodes that the last step ended, by copy. This waits for a device."""
        raise NotImplementedError

    # The same for all.

    def rows(self, positions: Sequence[int]) -> list[int]:
        """The rows of the copies at some positions in a batch."""
        size = self.spaces.team_size
        if size == 1:
            return list(positions)
        return [position * size + player for position in positions for player in range(size)]

    def seated(self, seed: int, seat: int) -> int:
        """A seed near `seed` that gives the agent this seat, counted round the table."""
        if self.seats == 1:
            return seed
        return seed % 2**30 // self.seats * self.seats + seat % self.seats


def first_step(observed: Observed, copies: int) -> Step:
    """What a reset of so many copies returns."""
    rows = observed.rows
    return Step(observed, np.zeros(rows, np.float32), np.zeros(rows, bool), observed, episodes=[None] * copies)


def quantities(episodes: Sequence[Episode]) -> dict[str, list[float]]:
    """Episodes in the form that `RunningSummaries` takes."""
    values: dict[str, list[float]] = {}
    for episode in episodes:
        for name, value in episode.extras.items():
            values.setdefault(name, []).append(value)
    values["return"] = [episode.score for episode in episodes]
    values["length"] = [episode.length for episode in episodes]
    values["interventions"] = [episode.interventions for episode in episodes if episode.interventions]
    values["success"] = [float(episode.success) for episode in episodes if episode.success is not None]
    for name, result in RESULTS.items():
        values[name] = [float(episode.result == result) for episode in episodes if episode.result is not None]
    return values


def forgetting(state: PolicyState, rows: Array | None) -> PolicyState:
    """A policy's state in which these rows start anew."""
    if rows is None:
        return state
    return {name: arrays_of(rows).zeroed(array, rows) for name, array in state.items()}


def state_rows(state: PolicyState, rows: np.ndarray) -> PolicyState:
    """Some rows of a policy's state."""
    return {name: array[rows] for name, array in state.items()}
