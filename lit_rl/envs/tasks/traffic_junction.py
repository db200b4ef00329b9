"""Cars that can barely see must cross without colliding."""

import numpy as np
from gymnasium import spaces

from lit_rl.envs.tasks.base import ArrayTask, Events, Seen, World, cells_in_view, or_default
from lit_rl.envs.tasks.drawing import Scene
from lit_rl.envs.tasks.roads import MAPS, routes_of
from lit_rl.errors import check_choice, check_count, check_number
from lit_rl.spaces.description import AnySpace

# Cars, steps, the final add rate, and the length of a cell's one-hot code in the original.
SETTINGS = {"easy": (5, 20, 0.3, 14), "medium": (10, 40, 0.2, 58), "hard": (20, 80, 0.05, 146)}
AGE_COST = 0.01
CRASH_COST = 10.0


class TrafficJunction(ArrayTask):
    """A car drives one cell along its route (action 0) or brakes (1). An episode without a collision is a success.

    A car pays 0.01 times its age each step, and 10 while it shares a cell. It sees its last action, its route's
    number over the highest, and for each cell in view a one-hot code (the last entry is off the road) and the number
    of cars. With `indices` it sees the same as a Dict of `last_action`, `route`, `cells` and `cars`.

    Players are places that cars take and leave, so they are always in `agents`; see `info["alive"]`. The last info has
    `cars_through`, the number of cars that reached their exit.

    Args:
        difficulty: `easy`, `medium` or `hard`. It sets the map, and the next three options where they are not given.
        cars: The most at a time.
        max_episode_steps: The length of an episode.
        add_rate: The chance of a new car at each entry in each step.
        vision: How many cells a car sees in each direction.
        render_mode: `rgb_array` or `ansi`.
        indices: Give the cells and the route by their numbers, which an embedding looks up.
    """

    counts = ("cars_through",)

    def __init__(
        self,
        difficulty: str = "easy",
        cars: int | None = None,
        max_episode_steps: int | None = None,
        add_rate: float | None = None,
        vision: int = 0,
        render_mode: str | None = None,
        indices: bool = False,
    ) -> None:
        usual_cars, usual_steps, usual_rate, self._codes = SETTINGS[check_choice("difficulty", difficulty, SETTINGS)]
        self.cars = check_count("cars", or_default(cars, usual_cars))
        self.add_rate = check_number("add_rate", or_default(add_rate, usual_rate), "[0, 1]")
        self.size = MAPS[difficulty].size
        self.entries = len(MAPS[difficulty].lanes)
        self.routes = routes_of(MAPS[difficulty])
        self._lengths = np.array([len(route) for route in self.routes])
        self._cells = np.full((len(self.routes), self._lengths.max() + 1), -1)
        for cells, route in zip(self._cells, self.routes, strict=True):
            cells[: len(route)] = np.array(route) @ (self.size, 1)
        self._roads = np.unique(self._cells[self._cells >= 0])
        self._code_of = np.full(self.size**2 + 1, self._codes - 1)  # the extra entry serves the cell −1
        self._code_of[self._roads] = np.arange(len(self._roads))
        self._view = cells_in_view(self.size, check_count("vision", vision, minimum=0))
        self.indices = indices
        steps = check_count("max_episode_steps", or_default(max_episode_steps, usual_steps))
        super().__init__([f"car_{number}" for number in range(self.cars)], self._space(), 2, steps, render_mode)

    def start(self, rng: np.random.Generator) -> World:
        """An empty map. `dice` decides, for each step and entry: whether a car comes, its place, and its route."""
        world = {name: np.zeros(self.cars, np.int64) for name in ("route", "progress", "age", "last_action")}
        dice = rng.random((self.max_episode_steps, self.entries, 3), np.float32)
        totals = {"crashed": np.array(False), "cars_through": np.array(0)}
        return {**world, **totals, "alive": np.zeros(self.cars, bool), "dice": dice}

    def advance(self, world: World, actions: np.ndarray) -> Events:
        alive = world["alive"]
        world["age"] += alive
        world["progress"] += alive & (actions == 0)
        world["last_action"] = actions * alive
        left = alive & (world["progress"] >= self._lengths[world["route"]])
        alive &= ~left
        world["cars_through"] += left.sum(1)
        self._add_cars(world)
        crashing = self._crashing(world)
        world["crashed"] |= crashing.any(1)
        return Events(-AGE_COST * world["age"] * alive - CRASH_COST * crashing, left, ~world["crashed"])

    def observe(self, world: World) -> Seen:
        """An empty place sees zeros."""
        alive = world["alive"]
        cells = self._positions(world)
        seen = np.where(alive[..., None], self._view[cells], -1)  # [E, P, cells in view]
        cars = self._cars_on_cells(cells)[np.arange(len(cells))[:, None, None], seen].astype(np.float32)
        codes = self._code_of[seen] * alive[..., None]
        last_action = world["last_action"] * alive
        route = world["route"] * alive
        if self.indices:
            return {"cars": cars, "cells": codes, "last_action": last_action, "route": route}

        view = np.zeros((*seen.shape, self._codes + 1), np.float32)
        np.put_along_axis(view, codes[..., None], alive[..., None, None], -1)
        view[..., -1] = cars
        own = np.stack([last_action, route / (len(self.routes) - 1)], -1, dtype=np.float32)
        return np.concatenate([own, view.reshape(*alive.shape, -1)], -1)

    def scene(self, world: World) -> Scene:
        cells = self._positions(world)[0]
        ground = np.full((self.size, self.size), " ")
        ground.flat[self._roads] = "."
        ground.flat[cells[self._crashing(world)[0]]] = "*"
        return Scene(ground, {car: cell for car, cell in enumerate(cells.tolist()) if cell >= 0})

    def _add_cars(self, world: World) -> None:
        dice = world["dice"][np.arange(len(world["time"])), world["time"]]  # [E, entries, 3]
        alive = world["alive"]
        choices = len(self.routes) // self.entries
        for entry in range(self.entries):
            copies = (dice[:, entry, 0] < self.add_rate).nonzero()[0]
            copies = copies[~alive[copies].all(1)]
            free = (~alive[copies]).cumsum(1)
            free_to_skip = (dice[copies, entry, 1] * free[:, -1]).astype(int)
            places = (free > free_to_skip[:, None]).argmax(1)
            alive[copies, places] = True
            routes = (dice[copies, entry, 2].astype(float) * choices).astype(int)
            world["route"][copies, places] = entry * choices + routes
            for name in ("progress", "age", "last_action"):
                world[name][copies, places] = 0

    def _positions(self, world: World) -> np.ndarray:
        """Each car's cell `[E, P]`; −1 for an empty place."""
        return np.where(world["alive"], self._cells[world["route"], world["progress"]], -1)

    def _crashing(self, world: World) -> np.ndarray:
        cells = self._positions(world)
        return np.take_along_axis(self._cars_on_cells(cells), cells, 1) > 1

    def _cars_on_cells(self, cells: np.ndarray) -> np.ndarray:
        """`[E, size² + 1]` for the cars' `cells [E, P]`. The extra entry serves the cell −1, and is 0."""
        width = self.size**2 + 1
        numbers = cells + width * np.arange(len(cells))[:, None]
        return np.bincount(numbers[cells >= 0], minlength=width * len(cells)).reshape(-1, width)

    def _space(self) -> AnySpace:
        in_view = self._view.shape[1]
        if not self.indices:
            return spaces.Box(0, self.cars, (2 + in_view * (self._codes + 1),))
        return spaces.Dict(
            cars=spaces.Box(0, self.cars, (in_view,)),
            cells=spaces.MultiDiscrete([self._codes] * in_view),
            last_action=spaces.Discrete(2),
            route=spaces.Discrete(len(self.routes)),
        )
