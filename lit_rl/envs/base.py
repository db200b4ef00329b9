"""Many environments as arrays: what evaluation steps, and what `ReseedingSource` turns into a source."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from lit_rl.backend.arrays import Array, arrays_of
from lit_rl.envs.goals import Judge
from lit_rl.envs.interventions import Intervention
from lit_rl.errors import ConfigError
from lit_rl.spaces import Spaces
from lit_rl.spaces.observations import divided, picked, present
from lit_rl.types.protocols import LAST_REWARD, Observed, PolicyState

RESULTS = {"win": 1, "draw": 0, "loss": -1}


class Episode(NamedTuple):
    score: float  # in a team, the mean over the players that the agent moves
    length: int
    success: bool | None = None
    result: int | None = None  # against opponents: 1 for a win, 0 for a draw, −1 for a loss
    extras: Mapping[str, float] = {}  # by names with a slash, such as `prey/return`
    interventions: int = 0  # steps in which an action of the agent's was replaced


def quantities(episodes: Sequence[Episode]) -> dict[str, list[float]]:
    """Episodes in the form that `RunningSummaries` takes."""
    results = [episode.result for episode in episodes if episode.result is not None]
    extras = dict.fromkeys(name for episode in episodes for name in episode.extras)
    return {
        **{name: [episode.extras[name] for episode in episodes if name in episode.extras] for name in extras},
        "return": [episode.score for episode in episodes],
        "length": [episode.length for episode in episodes],
        "interventions": [episode.interventions for episode in episodes if episode.interventions],
        "success": [float(episode.success) for episode in episodes if episode.success is not None],
        **{name: [float(result == value) for result in results] for name, value in RESULTS.items()},
    }


class Keys(NamedTuple):
    """Where in an environment's values to look. None is all observations, and the usual keys for success."""

    observations: Sequence[str] | None = None
    success: str | None = None
    critic: Sequence[str] = ()  # entries of the observation that only a critic reads
    state: bool = False  # a critic reads a team's `state()`, if it has one
    info: Sequence[str] = ()  # entries of `info` to log

    def spaces(self, observation_space: gym.Space, action_space: gym.Space) -> Spaces:
        seen, critic = divided(observation_space, self.observations, self.critic)
        return Spaces(seen, action_space, critic_space=critic)

    def read_from(self, observation_space: gym.Space) -> gym.Space:
        """The entries that are read at all."""
        keys = self.observations and [*self.observations, *present(observation_space, self.critic)]
        return picked(observation_space, keys)


class Description(NamedTuple):
    spaces: Spaces  # whether it has masks is known only after a reset
    render_modes: list[str]
    frame_rate: float
    frame_stack: int = 1  # how many frames of an observation are a stack that storage can rebuild
    seats: int = 1  # against opponents: an episode's seed modulo this is the agent's seat
    title: str | None = None  # its id or its class, where it was made by a function


class StepBatch(NamedTuple):
    """What E environments showed after a reset or a step, in R = E × players rows. The caller may keep them."""

    observed: Observed  # at the end of an episode, its true last observation
    reward: Sequence[float] | np.ndarray  # [R]
    terminated: Sequence[bool] | np.ndarray  # [R]
    episodes: Sequence[Episode | None]  # [E]
    left: np.ndarray | None = None  # [R], in a team: whose own episode ended
    stayed: np.ndarray | None = None  # [R], in a team: who acted, and acts again
    intervention: Intervention | None = None

    def carry(self, state: PolicyState) -> PolicyState:
        """The state with which a policy meets these observations. A new player has a clear memory."""
        if self.intervention is not None:
            state = self.intervention.carry(state)
        if LAST_REWARD in state:
            state = {**state, LAST_REWARD: np.array(self.reward, np.float32)[:, None]}
        return state if self.stayed is None or self.stayed.all() else forgetting(state, ~self.stayed)


def forgetting(state: PolicyState, rows: Array | None) -> PolicyState:
    """A state in which these rows start anew."""
    return state if rows is None else {name: arrays_of(rows).zeroed(array, rows) for name, array in state.items()}


def state_rows(state: PolicyState, rows: np.ndarray) -> PolicyState:
    return {name: array[rows] for name, array in state.items()}


class Envs:
    """Environments that are reset only on request, each time with a seed of the caller's choice.

    Nothing resets by itself, so there is no step that is not a transition.
    """

    is_hardware = False  # so no stored action may be played again
    resets_one_by_one = True  # if not, a reset restarts all copies from the first seed, and none can be restored

    def __init__(self, count: int, name: str, description: Description) -> None:
        self.count, self.name = count, name
        self.spaces, self.render_modes, self.frame_rate, self.frame_stack, self.seats, self.title = description

    def rows(self, positions: list[int]) -> list[int]:
        """The rows of the environments at some positions in a batch."""
        size = self.spaces.team_size
        return (
            positions if size == 1 else [position * size + player for position in positions for player in range(size)]
        )

    def seated(self, seed: int, seat: int) -> int:
        """A seed near `seed` that gives the agent this seat, counted round the table."""
        return seed if self.seats == 1 else seed % 2**30 // self.seats * self.seats + seat % self.seats

    def use_for_training(self) -> None:
        """From now on an episode may depend on those before it, as long as `state_dict` can bring it back."""

    def bootstrap_success(self, wanted: bool | None) -> None:
        """Have an episode that terminates in success end as at a time limit. None leaves it to the kind of task."""
        if wanted:
            raise ConfigError(f"bootstrap_success is for tasks with one player, and {self.name} is none.")

    def reset(self, indices: Sequence[int], seeds: Sequence[int]) -> StepBatch:
        """Start new episodes. The first call settles `spaces.masked`."""
        raise NotImplementedError

    def step(self, indices: Sequence[int], actions: np.ndarray) -> StepBatch:
        """Take flat actions `[R, D]` in the environments `indices`."""
        raise NotImplementedError

    def goal_judge(self, goal_space: gym.Space) -> Judge:
        """The environment's own rules for goals of this space. Any fault in them is raised now."""
        raise NotImplementedError

    def unfinished_episode(self, index: int) -> Episode:
        raise NotImplementedError

    def render(self, talking: np.ndarray | None = None) -> Any:
        """The first environment as a picture or as text. A built-in task marks the players who are `talking [P]`."""
        raise NotImplementedError

    def state_dict(self) -> Any:
        raise NotImplementedError

    def restore(self, saved: Any) -> list[StepBatch | None]:
        """Return to what `state_dict` gave. For each environment: what it shows, or None if it went astray."""
        raise NotImplementedError

    def close(self) -> None:
        pass
