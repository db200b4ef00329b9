"""The environments of actors, as the learner sees them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lit_rl.backend.arrays import Array
from lit_rl.envs.base import Envs, Episode, Step
from lit_rl.metrics.summaries import RunningSummaries
from lit_rl.types.games import Position

DESCRIBING = (
    *("name", "title", "spaces", "render_modes", "frame_rate", "frame_stack", "autoresets", "is_hardware"),
    *("seats", "moves_several_seats", "table_size", "has_one_value"),
)


class Description(NamedTuple):
    attributes: dict[str, object]
    time_limit: int | None


def describe(envs: Envs) -> Description:
    return Description({name: getattr(envs, name) for name in DESCRIBING}, envs.time_limit())


class RemoteEnvs(Envs):
    """Says what the environments of all actors are like. While a single actor is paused, it can also step these."""

    def __init__(
        self, count: int, description: Description, call: Callable[..., Any], close: Callable[[], None]
    ) -> None:
        """`call` takes the name of a method of the first actor's environments, and its arguments."""
        vars(self).update(description.attributes)
        self.count = count
        self._time_limit = description.time_limit
        self._call = call
        self._close = close

    def reset(self, copies: Sequence[int], seeds: Sequence[int]) -> Step:
        step: Step = self._call("reset", copies, seeds)
        return step

    def step(self, actions: Array, copies: Sequence[int] | None = None) -> Step:
        step: Step = self._call("step", actions, copies)
        return step

    def unfinished_episode(self, copy: int) -> Episode:
        episode: Episode = self._call("unfinished_episode", copy)
        return episode

    def close(self) -> None:
        self._close()

    def time_limit(self) -> int | None:
        return self._time_limit

    def state_dict(self) -> object:
        return self._call("state_dict")

    def positions(self, copies: Sequence[int]) -> list[Position[Any] | None]:
        positions: list[Position[Any] | None] = self._call("positions", copies)
        return positions

    def report(self, summaries: RunningSummaries, *, keep: bool = False) -> int:
        """Nothing: each step brings the episodes that it has ended."""
        return 0
