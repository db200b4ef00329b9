"""Tasks whose rules work on arrays over many copies. One copy is a PettingZoo Parallel environment."""

from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from lit_rl.envs.base import Talk
from lit_rl.envs.tasks.drawing import Scene, as_picture, as_text
from lit_rl.spaces.description import AnySpace

T = TypeVar("T")

World = dict[str, np.ndarray]
"""The whole state of E copies, each array `[E, ...]`. `time` counts steps, and `alive` is `[E, P]`."""


Seen = np.ndarray | dict[str, np.ndarray]
"""What P players see in E copies: `[E, P, ...]`, or that for each entry of a Dict space."""


class Events(NamedTuple):
    """What one step did in E copies."""

    reward: np.ndarray  # [E, P]
    left: np.ndarray  # [E, P], players whose part ended for good
    success: np.ndarray | None  # [E], were the episode to end now


class ArrayTask(ParallelEnv):
    """A task for P players. A subclass gives its rules: `start`, `advance`, `observe` and `scene`."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array", "ansi"], "render_fps": 3}
    ends_early = False  # when all its players have left
    counts: tuple[str, ...] = ()  # entries `[E]` of the world for the last info, which `ArrayEnvs` logs

    def __init__(
        self, names: list[str], obs_space: AnySpace, actions: int, max_episode_steps: int, render_mode: str | None
    ) -> None:
        self.possible_agents = names
        self.max_episode_steps = max_episode_steps
        self.render_mode = render_mode
        self.observation_spaces = dict.fromkeys(names, obs_space)
        self.action_spaces = {name: spaces.Discrete(actions) for name in names}
        self.agents: list[str] = []
        self._rng = np.random.default_rng()

    def start(self, rng: np.random.Generator) -> World:
        """The state of one new copy, without the leading axis. All its random numbers are drawn here."""
        raise NotImplementedError

    def advance(self, world: World, actions: np.ndarray) -> Events:
        """Change `world` by `actions [E, P]`. Its `time` is moved on afterwards."""
        raise NotImplementedError

    def observe(self, world: World) -> Seen:
        """What each player sees."""
        raise NotImplementedError

    def scene(self, world: World) -> Scene:
        """The first copy, to be drawn."""
        raise NotImplementedError

    def new_world(self, rngs: list[np.random.Generator]) -> World:
        copies = [self.start(rng) for rng in rngs]
        world = {name: np.array([copy[name] for copy in copies]) for name in copies[0]}
        return {**world, "time": np.zeros(len(rngs), np.int64)}

    def step_world(self, world: World, actions: np.ndarray) -> tuple[Events, np.ndarray, np.ndarray]:
        """The events, and for each copy whether it terminated and whether it ran out of time."""
        events = self.advance(world, actions)
        world["time"] += 1
        terminated = np.logical_and(events.left.all(1), self.ends_early)
        return events, terminated, world["time"] >= self.max_episode_steps

    def draw(self, world: World, talk: Talk | None = None) -> Any:
        talk = talk or Talk()
        if self.render_mode == "ansi":
            return as_text(self.scene(world), talk.talking)
        return as_picture(self.scene(world), talk)

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self.world = self.new_world([self._rng])
        self.agents = list(self.possible_agents)
        infos = [{"alive": alive} for alive in self.world["alive"][0].tolist()]
        return self._observations(), self._by_name(infos)

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        was_alive = self.world["alive"][0].copy()
        moves = np.array([[actions.get(name, 0) for name in self.possible_agents]])
        events, (terminated,), (truncated,) = self.step_world(self.world, moves)
        alive = self.world["alive"][0]
        arrived = alive & (~was_alive | events.left[0]) & ~terminated
        infos: list[dict[str, int]] = [
            {"alive": bool(here), "new_agent": bool(new)} for here, new in zip(alive, arrived, strict=True)
        ]
        if terminated or truncated:
            self.agents = []
            infos = [info | {name: int(self.world[name][0]) for name in self.counts} for info in infos]
            if events.success is not None:
                infos = [{**info, "is_success": bool(events.success[0])} for info in infos]
        return (
            self._observations(),
            self._by_name(events.reward[0].tolist()),
            dict.fromkeys(self.possible_agents, bool(terminated)),
            dict.fromkeys(self.possible_agents, bool(truncated)),
            self._by_name(infos),
        )

    def render(self) -> Any:
        return self.draw(self.world) if self.render_mode else None

    def _observations(self) -> dict[str, Any]:
        seen = self.observe(self.world)
        if not isinstance(seen, dict):
            return self._by_name(seen[0])
        players = range(len(self.possible_agents))
        return self._by_name([{key: entry[0, player] for key, entry in seen.items()} for player in players])

    def _by_name(self, values: Any) -> dict[str, Any]:
        return dict(zip(self.possible_agents, values, strict=True))


def grid_coordinates(size: int) -> np.ndarray:
    """The row and the column `[size², 2]` of each cell of a square grid."""
    return np.argwhere(np.ones((size, size)))


def cells_in_view(size: int, vision: int) -> np.ndarray:
    """For each cell of a square grid, the cells `[size², (2v + 1)²]` in view, row by row; −1 for those outside."""
    offsets = grid_coordinates(2 * vision + 1) - vision
    seen = grid_coordinates(size)[:, None] + offsets
    is_inside = ((seen >= 0) & (seen < size)).all(-1)
    return np.where(is_inside, seen[..., 0] * size + seen[..., 1], -1)


def or_default(value: T | None, default: T) -> T:
    """An option's value, or what the task's difficulty sets if it was not given."""
    return default if value is None else value
