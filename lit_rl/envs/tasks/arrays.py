"""Many copies of a built-in task, stepped at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_rl.envs.base import Envs, Episode, Step, Talk, first_step
from lit_rl.envs.tasks.base import ArrayTask, World
from lit_rl.spaces import Spaces
from lit_rl.types.protocols import Observed


class ArrayEnvs(Envs):
    """The copies of a built-in task, in one world of arrays. It gives what as many `ParallelAdapter`s would."""

    draws_talk = True

    def __init__(self, task: ArrayTask, count: int, name: str) -> None:
        players = tuple(task.possible_agents)
        spaces = Spaces(task.observation_space(players[0]), task.action_space(players[0]), players=players)
        super().__init__(count, name, spaces, task.metadata)
        self.task = task
        self._world = self._new([0] * count)

    def reset(self, copies: Sequence[int], seeds: Sequence[int]) -> Step:
        world = self._new(seeds)
        self._put(copies, world)
        return first_step(self._observe(world, world["alive"]), len(copies))

    def step(self, actions: np.ndarray, copies: Sequence[int] | None = None) -> Step:
        world = self._world if copies is None else self._take(copies)
        acted = world["alive"].copy()
        events, terminated, truncated = self.task.step_world(world, actions.reshape(acted.shape))
        world["score"] += events.reward.mean(1)
        if copies is not None:
            self._put(copies, world)
        over = terminated | truncated
        episodes: list[Episode | None] = [None] * len(over)
        for copy in over.nonzero()[0].tolist():
            success = None if events.success is None else bool(events.success[copy])
            episodes[copy] = self._episode(world, copy)._replace(success=success)
        newcomers = events.left & world["alive"] & ~terminated[:, None]
        observed = self._observe(world, world["alive"] & ~over[:, None])
        left = (events.left | (acted & over[:, None])).ravel()
        replaced = left | ~acted.ravel()
        return Step(
            reached=observed,
            reward=(events.reward * ~newcomers).ravel().astype(np.float32),
            terminated=events.left.flatten(),
            following=observed,
            ended=left,
            replaced=replaced if replaced.any() else None,
            episodes=episodes,
        )

    def unfinished_episode(self, copy: int) -> Episode:
        return self._episode(self._world, copy)

    def render(self, talk: Talk | None = None) -> Any:
        return self.task.draw(self._world, talk)

    def state_dict(self) -> World:
        return self._take(range(self.count))

    def restore(self, saved: World) -> list[Observed | None]:
        if any(name not in saved or saved[name].shape != array.shape for name, array in self._world.items()):
            return [None] * self.count
        self._put(range(self.count), saved)
        worlds = (self._take([copy]) for copy in range(self.count))
        return [self._observe(world, world["alive"]) for world in worlds]

    def _episode(self, world: World, copy: int) -> Episode:
        extras = {f"info/final_{name}": float(world[name][copy]) for name in self.task.counts}
        return Episode(float(world["score"][copy]), int(world["time"][copy]), extras=extras)

    def _new(self, seeds: Sequence[int]) -> World:
        return {**self.task.new_world([np.random.default_rng(seed) for seed in seeds]), "score": np.zeros(len(seeds))}

    def _observe(self, world: World, alive: np.ndarray) -> Observed:
        seen = self.task.observe(world)
        leaves = seen if isinstance(seen, dict) else {"": seen}
        rows = {name: leaves[name].reshape(-1, *leaf.shape) for name, leaf in self.spaces.observations.leaves.items()}
        return Observed(rows, alive=alive.flatten())

    def _take(self, copies: Sequence[int]) -> World:
        rows = np.array(copies)
        return {name: array.take(rows, 0) for name, array in self._world.items()}

    def _put(self, copies: Sequence[int], world: World) -> None:
        rows = np.array(copies)
        for name, array in self._world.items():
            array[rows] = world[name]
