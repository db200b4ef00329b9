"""What a run is scored on. Its checkpoints hold this, so that `evaluate` plays the same."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from lit_rl.envs.factory import EnvFactory
from lit_rl.envs.games.opponents import OpponentSource
from lit_rl.envs.games.saved_opponents import each_opponent, map_opponents, opponent_from_plain, opponent_to_plain
from lit_rl.evaluation.description import Description, describe, wrapper_text
from lit_rl.evaluation.episodes import DEFAULT_STEP_CAP
from lit_rl.runs.layout import TASK_KEY
from lit_rl.runs.options.fingerprints import Unsaved
from lit_rl.types.protocols import Acts

# These say how an agent meets a task, so agents that differ in them can be compared.
AGENTS_CHOICES = ("frame_stack", "observation_keys", "critic_keys")


@dataclasses.dataclass(frozen=True)
class Task:
    """All that decides a policy's score, but for the seeds and the number of episodes."""

    make_env: EnvFactory
    opponents: list[OpponentSource | None]  # each is played in turn, and the first gives the score
    sampled: bool = False
    max_episode_steps: int = DEFAULT_STEP_CAP
    is_known: bool = True  # if not, the run did not store how it was evaluated, and these are the defaults

    @functools.cached_property
    def plain(self) -> dict[str, Any]:
        return {
            "env": self.make_env.plain,
            "opponents": opponent_to_plain(self.opponents),
            "sampled": self.sampled,
            "max_episode_steps": self.max_episode_steps,
            "is_known": self.is_known,
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Task":
        return cls(
            EnvFactory.from_plain(plain["env"]),
            [opponent_from_plain(opponent) for opponent in plain["opponents"]],
            sampled=plain["sampled"],
            max_episode_steps=plain["max_episode_steps"],
            is_known=plain["is_known"],
        )

    def without_code(self) -> "Task":
        """The task as a checkpoint gives it back, which can be pickled."""
        return self.from_plain(self.plain)

    def with_opponents(self, convert: Callable[[object], object]) -> "Task":
        """The same task with each of its opponents converted, also those of a team's groups."""
        make_env = self.make_env.with_scripted(map_opponents(convert, self.make_env.scripted))
        return dataclasses.replace(self, make_env=make_env, opponents=map_opponents(convert, self.opponents))

    def first_opponents(self) -> dict[str, object]:
        """Who plays for the score, by the keys of `describe`."""
        first = self.opponents[0]
        if not isinstance(first, Mapping | None):
            return {"opponent": first}
        by_group = {**self.make_env.scripted, **(first or {})}
        return {f"opponent.{group}": opponent for group, opponent in by_group.items()}

    def describe(self) -> Description:
        """The task as a flat dictionary, which is equal for runs whose scores can be compared."""
        description = describe(self.plain["env"], self.plain["opponents"][0])
        for name in AGENTS_CHOICES:
            description.pop(name, None)
        if not any(name.startswith("opponent.") for name in description):
            description.pop("groups", None)  # they only say who shares a network
        if self.sampled:
            description["sampled"] = True
        if self.max_episode_steps != DEFAULT_STEP_CAP:
            description["max_episode_steps"] = self.max_episode_steps
        return description


class Trained(Protocol):
    """An agent or its snapshot, as evaluation sees one."""

    scored_on: Task | None

    @property
    def acting(self) -> Acts: ...


def saved_task(checkpoint: Mapping[str, Any]) -> Task | None:
    """The task of a checkpoint's run; None if that had no environment."""
    if checkpoint[TASK_KEY] is None:
        return None
    return Task.from_plain(checkpoint[TASK_KEY])


def unsaved_options(make_env: EnvFactory, opponents: object) -> list[str]:
    """Each option that has to be given again as it held code, with what it was."""
    missing = []
    if isinstance(make_env.env, Unsaved):
        missing.append(f"env, which was {make_env.env.name}")
    for name, value in make_env.kwargs.items():
        code = Unsaved.restore(value)
        if isinstance(code, Unsaved):
            missing.append(f"env_kwargs with {name}, which was {code.name}")
    wrappers = [Unsaved.restore(recipe) for recipe in make_env.wrappers]
    if any(isinstance(recipe, Unsaved) for recipe in wrappers):
        names = [wrapper_text(recipe).partition(" #")[0] for recipe in make_env.plain["wrappers"]]
        missing.append(f"wrappers, all of them, which were [{', '.join(names)}]")
    for opponent in each_opponent([opponents, opponent_from_plain(dict(make_env.scripted))]):
        if isinstance(opponent, Unsaved):
            missing.append(f"opponent, which was {opponent.name}")
    return missing
