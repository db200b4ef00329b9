"""Puts copies of an environment out of step."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from lit_rl.envs.base import Episode


class Share(NamedTuple):
    """Where one actor's copies lie among those of its rank."""

    first: int
    all_copies: int


class Stagger:
    """Says where to cut one episode of each copy, so that the copies are spread evenly over an episode's length.

    Copies whose episodes are equally long would otherwise show a short rollout only one stage of the task.
    """

    def __init__(self, copies: int, rollout_length: int, time_limit: int | None, share: Share) -> None:
        """Without a `time_limit`, the length is found when all copies first end together."""
        self._copies = copies
        self._share = share
        self._rollout_length = rollout_length
        self._length = time_limit or 0
        self.restart()

    def restart(self) -> None:
        """All copies begin an episode now. The first is never cut."""
        self._steps = 0
        self._cuts: dict[int, int] = {}  # the step at which each copy is cut, unless it ends before
        if self._length > self._rollout_length:
            places = enumerate(range(self._share.first, self._share.first + self._copies))
            self._cuts = {copy: max(self._length * at // self._share.all_copies, 1) for copy, at in places if at}

    def due_after(self, episodes: Sequence[Episode | None]) -> list[int]:
        """The copies to cut, after a step that ended these `episodes [E]`."""
        self._steps += 1
        if self._copies > 1 and all(episodes):
            self._length = min(episode.length for episode in episodes if episode)
            self.restart()
            return []
        if not self._cuts:
            return []
        running = {copy: step for copy, step in self._cuts.items() if episodes[copy] is None}
        self._cuts = {copy: step for copy, step in running.items() if step > self._steps}
        return [copy for copy in running if copy not in self._cuts]

    def state_dict(self) -> dict[str, Any]:
        return {"length": self._length, "steps": self._steps, "cuts": list(self._cuts.items())}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._length = saved["length"]
        self._steps = saved["steps"]
        self._cuts = dict(saved["cuts"])
