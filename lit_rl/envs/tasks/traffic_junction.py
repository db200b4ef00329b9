"""Cars that can barely see must cross without colliding."""

import numpy as np
from gymnasium import spaces

from lit_rl.envs.tasks.base import ArrayTask, Events, World, cells_in_view, or_default
from lit_rl.envs.tasks.drawing import Scene
from lit_rl.envs.tasks.roads import MAPS, routes_of
from lit_rl.errors import check_choice, check_count, check_number

# Cars, steps, the final add rate, and the length of a cell's one-hot code in the original.
SETTINGS = {"easy": (5, 20, 0.3, 14), "medium": (10, 40, 0.2, 58), "hard": (20, 80, 0.05, 146)}
AGE_COST = 0.01
CRASH_COST = 10.0


class TrafficJunction(ArrayTask):
    """A car drives one cell along its route (action 0) or brakes (1). An episode without a collision is a success.

    A car pays 0.01 times its age each step, and 10 while it shares a cell. It sees its last action, its route's
    number over the highest, and for each cell in view a one-hot code (the last entry is off the road) and the number
    of cars. Players are places that cars take and leave, so they are always in `agents`; see `info["alive"]`.

    Args:
        difficulty: `easy`, `medium` or `hard`. It sets the map, and the next three options where they are not given.
        cars: The most at a time.
        max_episode_steps: The length of an episode.
        add_rate: The chance of a new car at each entry in each step.
        vision: How many cells a car sees in each direction.
        render_mode: `rgb_array` or `ansi`.
    """

    def __init__(
        self,
        difficulty: str = "easy",
        cars: int | None = None,
        max_episode_steps: int | None = None,
        add_rate: float | None = None,
        vision: int = 0,
        render_mode: str | None = None,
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
        obs_space = spaces.Box(0, self.cars, (2 + self._view.shape[1] * (self._codes + 1),))
        steps = check_count("max_episode_steps", or_default(max_episode_steps, usual_steps))
        super().__init__([f"car_{number}" for number in range(self.cars)], obs_space, 2, steps, render_mode)

    def start(self, rng: np.random.Generator) -> World:
        """An empty map. `dice` decides, for each step and entry: whether a car comes, its place, and its route."""
        world = {name: np.zeros(self.cars, np.int64) for name in ("route", "progress", "age", "last_action")}
        dice = rng.random((self.max_episode_steps, self.entries, 3), np.float32)
        return {**world, "alive": np.zeros(self.cars, bool), "crashed": np.array(False), "dice": dice}

    def advance(self, world: World, actions: np.ndarray) -> Events:
        alive = world["alive"]
        world["age"] += alive
        world["progress"] += alive & (actions == 0)
        world["last_action"] = actions * alive
        left = alive & (world["progress"] >= self._lengths[world["route"]])
        alive &= ~left
        self._add_cars(world)
        crashing = self._crashing(world)
        world["crashed"] |= crashing.any(1)
        return Events(-AGE_COST * world["age"] * alive - CRASH_COST * crashing, left, ~world["crashed"])

    def observe(self, world: World) -> np.ndarray:
        copies, places = world["alive"].nonzero()
        cells = self._positions(world)
        seen = self._view[cells[copies, places]]  # [cars on the road, cells in view]
        view = np.zeros((seen.size, self._codes + 1), np.float32)
        view[np.arange(seen.size), self._code_of[seen].ravel()] = 1
        view[:, -1] = ((seen[..., None] == cells[copies, None]).sum(-1) * (seen >= 0)).ravel()
        obs = np.zeros((*cells.shape, 2 + seen.shape[1] * view.shape[1]), np.float32)
        obs[copies, places, 0] = world["last_action"][copies, places]
        obs[copies, places, 1] = world["route"][copies, places] / (len(self.routes) - 1)
        obs[copies, places, 2:] = view.reshape(len(seen), obs.shape[-1] - 2)
        return obs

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
            copies = ((dice[:, entry, 0] < self.add_rate) & ~alive.all(1)).nonzero()[0]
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
        return ((cells[:, :, None] == cells[:, None]).sum(-1) > 1) & world["alive"]
