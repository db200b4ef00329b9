"""Predators who can barely see look for a prey that does not move."""

import numpy as np
from gymnasium import spaces

from lit_rl.envs.tasks.base import ArrayTask, Events, Seen, World, cells_in_view, grid_coordinates, or_default
from lit_rl.envs.tasks.drawing import Scene
from lit_rl.errors import check_choice, check_count, check_number
from lit_rl.spaces.description import AnySpace

# Predators, size, steps and vision.
SETTINGS = {"easy": (3, 5, 20, 0), "medium": (5, 10, 40, 1), "hard": (10, 20, 80, 1)}
MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1), (0, 0)])  # up, right, down, left, stay
STEP_REWARD = 0.05


class PredatorPrey(ArrayTask):
    """A predator pays 0.05 a step until it reaches the prey, where it stays.

    It sees, for each cell in view: the cell's one-hot number, an unused entry, whether it is outside the grid,
    and how many prey and predators are on it. With `indices` it sees the same as a Dict, with an entry for each cell
    in view in `cells` (its number, or size² outside the grid), `prey` and `predators`.

    Args:
        difficulty: `easy`, `medium` or `hard`. It sets the next four options where they are not given.
        predators: How many.
        size: Cells on each side of the grid.
        max_episode_steps: The time limit.
        vision: How many cells a player sees in each direction.
        mode: What each of k predators on the prey earns a step: 0 if `mixed`, 0.05·k if `cooperative`, 0.05/k if
            `competitive`. Only a mixed episode ends early, in success, once all have arrived.
        talking_prey: The prey is a player too. It cannot move, and earns 0.05 a step while it is alone.
        render_mode: `rgb_array` or `ansi`.
        indices: Give the cells by their numbers, which an embedding looks up, and not one-hot.
    """

    def __init__(
        self,
        difficulty: str = "easy",
        predators: int | None = None,
        size: int | None = None,
        max_episode_steps: int | None = None,
        vision: int | None = None,
        mode: str = "mixed",
        talking_prey: bool = False,
        render_mode: str | None = None,
        indices: bool = False,
    ) -> None:
        check_choice("difficulty", difficulty, SETTINGS)
        usual_predators, usual_size, usual_steps, usual_vision = SETTINGS[difficulty]
        self.predators = check_count("predators", or_default(predators, usual_predators))
        self.size = check_count("size", or_default(size, usual_size))
        steps = check_count("max_episode_steps", or_default(max_episode_steps, usual_steps))
        vision = check_count("vision", or_default(vision, usual_vision), minimum=0)
        check_number("predators", self.predators, f"[1, {min(self.size**2, 256)})")
        self.mode = check_choice("mode", mode, ("mixed", "cooperative", "competitive"))
        self.ends_early = mode == "mixed"
        self._view = cells_in_view(self.size, vision)
        moved = (grid_coordinates(self.size)[:, None] + MOVES).clip(0, self.size - 1)
        self._after_move = moved @ (self.size, 1)  # [cells, moves]
        names = [f"predator_{number}" for number in range(self.predators)]
        if talking_prey:
            names.append("prey")
        self.indices = indices
        super().__init__(names, self._space(), len(MOVES), steps, render_mode)

    def start(self, rng: np.random.Generator) -> World:
        """Draw `cells`: those of the predators, then the prey's."""
        cells = rng.permutation(self.size**2)[: self.predators + 1]
        return {"cells": cells, "alive": np.ones(len(self.possible_agents), bool)}

    def advance(self, world: World, actions: np.ndarray) -> Events:
        hunters = world["cells"][:, :-1]
        prey = world["cells"][:, -1:]
        hunters[:] = np.where(hunters == prey, hunters, self._after_move[hunters, actions[:, : self.predators]])
        arrived = hunters == prey
        count = arrived.sum(1, keepdims=True)
        share = 0
        if self.mode == "cooperative":
            share = count
        elif self.mode == "competitive":
            share = 1 / count.clip(1)
        reward = STEP_REWARD * np.concatenate([np.where(arrived, share, -1.0), count == 0], 1)
        caught = (count == self.predators) & self.ends_early
        players = len(self.possible_agents)
        success = caught[:, 0] if self.ends_early else None
        return Events(reward[:, :players], caught.repeat(players, 1), success)

    def observe(self, world: World) -> Seen:
        cells = world["cells"]
        count = self.size**2
        seen = self._view[cells[:, : len(self.possible_agents)]]  # [E, P, cells in view]
        copies = np.arange(len(cells))[:, None]
        on_cell = np.zeros((len(cells), count + 1), np.uint8)  # the extra entry serves the cell −1
        np.add.at(on_cell, (copies, cells[:, :-1]), 1)
        predators = on_cell[copies[..., None], seen]
        prey = (seen == cells[:, -1, None, None]).astype(np.uint8)
        if self.indices:
            return {"cells": np.where(seen < 0, count, seen), "predators": predators, "prey": prey}

        obs = np.zeros((seen.size, count + 4), np.uint8)
        obs[np.arange(seen.size), np.where(seen < 0, count + 1, seen).ravel()] = 1
        obs[:, -2] = prey.ravel()
        obs[:, -1] = predators.ravel()
        return obs.reshape(*seen.shape[:2], -1)

    def scene(self, world: World) -> Scene:
        cells = world["cells"][0].tolist()
        ground = np.full((self.size, self.size), ".")
        ground.flat[cells[-1]] = "*"
        return Scene(ground, dict(enumerate(cells[: len(self.possible_agents)])))

    def _space(self) -> AnySpace:
        in_view = self._view.shape[1]
        if not self.indices:
            return spaces.Box(0, self.predators, (in_view * (self.size**2 + 4),), np.uint8)
        return spaces.Dict(
            cells=spaces.MultiDiscrete([self.size**2 + 1] * in_view),
            predators=spaces.Box(0, self.predators, (in_view,), np.uint8),
            prey=spaces.Box(0, 1, (in_view,), np.uint8),
        )
