"""What training steps: all copies of an environment at once, which start new episodes by themselves."""

from typing import Any, NamedTuple

import numpy as np

from lit_rl.backend.arrays import HOST, Array, Arrays, moved
from lit_rl.envs.base import Episode, forgetting
from lit_rl.envs.interventions import Intervention
from lit_rl.metrics.summaries import RunningSummaries
from lit_rl.spaces import Spaces
from lit_rl.types.protocols import LAST_REWARD, Observed, PolicyState, check_actions


class Step(NamedTuple):
    """One step of R = copies × players rows. The caller may keep them. A flag that is None is False in all."""

    reached: Observed  # what the actions led to; at the end of an episode, its true last observation
    reward: Array  # [R]
    terminated: Array  # [R]; False at a time limit
    following: Observed  # what to act on next
    ended: Array | None = None  # [R], the player's own episode ended in any way
    begins: Array | None = None  # [R], `following` is the first observation of an episode
    void: Array | None = None  # [R], no transition: the step only reset the copy, or where it led is not known
    replaced: Array | None = None  # [R], in a team: the row holds another player now, or none
    intervention: Intervention | None = None

    def executed(self, chosen: Array) -> Array:
        """The flat actions `[R, D]` that led to this step, given those that the policy chose."""
        return chosen if self.intervention is None else self.intervention.actions

    def carry(self, state: PolicyState) -> PolicyState:
        """The state with which a policy meets `following`."""
        if self.intervention is not None:
            state = self.intervention.carry(state)
        if LAST_REWARD in state:
            state = {**state, LAST_REWARD: self.reward[:, None]}
        return forgetting(forgetting(state, self.begins), self.replaced) if state else state


class Source:
    count: int
    name: str
    spaces: Spaces  # whether it has masks is known only after `start`
    frame_stack: int  # how many frames of an observation are a stack that storage can rebuild
    arrays: Arrays = HOST  # where its arrays are, and where it takes its actions
    seeds: np.random.Generator

    def start(self) -> Observed:
        """Begin a new episode in every copy."""
        raise NotImplementedError

    def step(self, actions: Array) -> Step:
        """Take flat actions `[R, D]`."""
        raise NotImplementedError

    def just_ended(self) -> dict[int, Episode]:
        """The episodes that the last step ended, by copy. This waits for a device."""
        raise NotImplementedError

    def report(self, summaries: RunningSummaries, *, keep: bool = False) -> int:
        """Add and count the episodes that have ended, and forget them unless told to `keep` them.

        It raises what a device has found wrong meanwhile.
        """
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        raise NotImplementedError

    def restore(self, saved: dict[str, Any], observed: Observed) -> tuple[Observed, Array | None]:
        """Return to a `state_dict`, at which it had shown `observed`, as far as that can be done.

        Returns what it shows now, and the rows that had to begin a new episode, if any.
        """
        raise NotImplementedError

    def finish(self) -> None:
        """Note where the copies are, so that the run can still be saved once they are closed."""


class Relay(Source):
    """A source on the host seen from a device, or the reverse. A step takes one copy each way."""

    def __init__(self, source: Source, arrays: Arrays) -> None:
        self.count, self.name, self.spaces = source.count, source.name, source.spaces
        self.frame_stack, self.arrays, self._source = source.frame_stack, arrays, source

    def start(self) -> Observed:
        return moved(self._source.start(), self.arrays)

    def step(self, actions: Array) -> Step:
        actions = moved(actions, self._source.arrays)
        if self._source.arrays is HOST:
            check_actions(actions)
        return moved(self._source.step(actions), self.arrays)

    def state_dict(self) -> dict[str, Any]:
        return self._source.state_dict()

    def restore(self, saved: dict[str, Any], observed: Observed) -> tuple[Observed, Array | None]:
        return moved(self._source.restore(saved, observed), self.arrays)


def seen_from(arrays: Arrays, source: Source) -> Source:
    return source if source.arrays is arrays else Relay(source, arrays)
