"""Many environments as arrays: what the collector and evaluation step."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lit_rl.core.contracts import LAST_REWARD, Leaves, PolicyState
from lit_rl.envs.python.adapter import Description, Episode


class StepBatch(NamedTuple):
    """What E environments showed after a reset or a step, in R = E × players rows. The caller may keep them."""

    obs: Leaves  # [R, ...]; at the end of an episode, its true last observation
    mask: np.ndarray | None  # [R, mask_size]
    reward: Any  # [R]
    terminated: Any  # [R]
    episodes: Sequence[Episode | None]  # [E]
    left: np.ndarray | None = None  # [R], in a team: whose own episode ended
    stayed: np.ndarray | None = None  # [R], in a team: who acted, and acts again

    def carry(self, state: PolicyState) -> PolicyState:
        """The state with which a policy meets these observations. A new player has a clear memory."""
        if LAST_REWARD in state:
            state = {**state, LAST_REWARD: np.array(self.reward, np.float32)[:, None]}
        if self.stayed is not None and (gone := ~self.stayed).any():
            for array in state.values():
                array[gone] = 0
        return state


class Envs:
    """Environments that are reset only on request, each time with a seed of the caller's choice.

    Nothing resets by itself, so there is no step that is not a transition.
    """

    def __init__(self, count: int, name: str, description: Description) -> None:
        self.count, self.name = count, name
        self.spaces, self.render_modes, self.frame_rate, self.frame_stack, self.seats = description

    def rows(self, places: list[int]) -> list[int]:
        """The rows of the environments at some places of a batch."""
        size = self.spaces.team_size
        return places if size == 1 else [place * size + player for place in places for player in range(size)]

    def seated(self, seed: int, seat: int) -> int:
        """A seed near `seed` that gives the agent this seat, counted round the table."""
        return seed if self.seats == 1 else seed % 2**30 // self.seats * self.seats + seat % self.seats

    def reset(self, indices: Sequence[int], seeds: Sequence[int]) -> StepBatch:
        """Start new episodes. The first call settles `spaces.masked`."""
        raise NotImplementedError

    def step(self, indices: Sequence[int], actions: np.ndarray) -> StepBatch:
        """Take flat actions `[R, D]` in the environments `indices`."""
        raise NotImplementedError

    def unfinished_episode(self, index: int) -> Episode:
        raise NotImplementedError

    def render(self, talking: np.ndarray | None = None) -> Any:
        """The first environment as a picture or as text."""
        raise NotImplementedError

    def state_dict(self) -> Any:
        raise NotImplementedError

    def restore(self, saved: Any) -> list[StepBatch | None]:
        """Return to what `state_dict` gave. For each environment: what it shows, or None if it went astray."""
        raise NotImplementedError

    def close(self) -> None:
        pass
