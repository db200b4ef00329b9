"""Many copies of a built-in task, stepped at once."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_rl.envs.base import Description, Envs, Episode, StepBatch
from lit_rl.envs.games.players import shared_spaces
from lit_rl.envs.tasks.base import ArrayTask, World
from lit_rl.types.protocols import Observed


class ArrayEnvs(Envs):
    """Gives what as many `ParallelAdapter`s would."""

    def __init__(self, task: ArrayTask, count: int, name: str) -> None:
        spaces = dataclasses.replace(shared_spaces(task), players=tuple(task.possible_agents))
        super().__init__(count, name, Description(spaces, task.metadata["render_modes"], task.metadata["render_fps"]))
        self.task = task
        self._world = self._new([0] * count)

    def reset(self, indices: Sequence[int], seeds: Sequence[int]) -> StepBatch:
        self._put(indices, world := self._new(seeds))
        return self._show(world)

    def step(self, indices: Sequence[int], actions: np.ndarray) -> StepBatch:
        world = self._take(indices)
        acted = world["alive"].copy()
        events, terminated, truncated = self.task.step_world(world, actions.reshape(acted.shape))
        world["score"] += events.reward.mean(1)
        self._put(indices, world)
        over = terminated | truncated
        episodes: list[Episode | None] = [None] * len(over)
        for index in over.nonzero()[0].tolist():
            success = None if events.success is None else bool(events.success[index])
            episodes[index] = Episode(float(world["score"][index]), int(world["time"][index]), success)
        replaced = events.left & world["alive"] & ~terminated[:, None]
        observed = Observed({"": self._observe(world)}, alive=(world["alive"] & ~over[:, None]).ravel())
        left = (events.left | (acted & over[:, None])).ravel()
        return StepBatch(
            observed, (events.reward * ~replaced).ravel(), events.left.ravel(), episodes, left, acted.ravel() & ~left
        )

    def unfinished_episode(self, index: int) -> Episode:
        return Episode(float(self._world["score"][index]), int(self._world["time"][index]))

    def render(self, talking: np.ndarray | None = None) -> Any:
        return self.task.draw(self._world, talking)

    def state_dict(self) -> World:
        return self._take(range(self.count))

    def restore(self, saved: World) -> list[StepBatch | None]:
        if any(name not in saved or saved[name].shape != array.shape for name, array in self._world.items()):
            return [None] * self.count
        self._put(range(self.count), saved)
        return [self._show(self._take([index])) for index in range(self.count)]

    def _new(self, seeds: Sequence[int]) -> World:
        return {**self.task.new_world([np.random.default_rng(seed) for seed in seeds]), "score": np.zeros(len(seeds))}

    def _show(self, world: World) -> StepBatch:
        alive = world["alive"].flatten()
        observed, nobody = Observed({"": self._observe(world)}, alive=alive), np.zeros_like(alive)
        return StepBatch(observed, np.zeros(len(alive)), nobody, [None] * len(world["time"]), nobody, nobody)

    def _observe(self, world: World) -> np.ndarray:
        obs = self.task.observe(world)
        return obs.reshape(-1, obs.shape[-1])

    def _take(self, indices: Sequence[int]) -> World:
        index = np.array(indices)
        return {name: array.take(index, 0) for name, array in self._world.items()}

    def _put(self, indices: Sequence[int], world: World) -> None:
        index = np.array(indices)
        for name, array in self._world.items():
            array[index] = world[name]
