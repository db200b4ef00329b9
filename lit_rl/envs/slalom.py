"""A small task that people would do in several ways, with a scripted person who demonstrates it or takes over."""

from typing import Any, ClassVar, SupportsFloat

import gymnasium as gym
import numpy as np

from lit_rl.envs.interventions import INTERVENTION_KEY
from lit_rl.errors import check_count, check_number

SLALOM_ID = "lit_rl/Slalom-v0"
TIME_LIMIT = 200
POSTS = np.array([[0, -0.5], [-0.3, 0], [0.3, 0], [0, 0.5], [-0.6, 0.5], [0.6, 0.5]])
POST_RADIUS = 0.17
START = np.array([0, -0.9])
FINISH = 0.85
TOP_SPEED = 0.05
DRIFT = 0.002  # the deviation of the noise in each step
PICTURE_SIZE = 128

# Where a route passes the first, the second and the third row of posts.
ROUTES = (
    (-0.3, -0.6, -0.3),
    (-0.3, 0.0, -0.3),
    (-0.3, 0.0, 0.3),
    (0.3, 0.0, -0.3),
    (0.3, 0.0, 0.3),
    (0.3, 0.6, 0.3),
)


class Slalom(gym.Env[np.ndarray, np.ndarray]):
    """A point moves up past three rows of posts. Reaching the far side pays 1, and touching a post ends the episode.

    The observation is its position, and the action its velocity.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 20}  # type: ignore[misc]

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Box(-1, 1, (2,), np.float32)
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float32)
        self.position = START.copy()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = START + self.np_random.uniform(-0.05, 0.05, 2)
        return self.position.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        move = TOP_SPEED * np.clip(action, -1, 1) + self.np_random.normal(0, DRIFT, 2)
        self.position = np.clip(self.position + move, -1, 1)
        has_finished = bool(self.position[1] > FINISH)
        has_ended = has_finished or clearance(self.position) < 0
        return self.position.astype(np.float32), float(has_finished), has_ended, False, {"is_success": has_finished}

    def render(self) -> Any:
        axis = np.linspace(-1, 1, PICTURE_SIZE)
        points = np.stack(np.meshgrid(axis, -axis), -1)
        picture = np.full((PICTURE_SIZE, PICTURE_SIZE, 3), 235, np.uint8)
        picture[points[..., 1] > FINISH] = (170, 220, 170)
        for post in POSTS:
            picture[np.linalg.norm(points - post, axis=-1) < POST_RADIUS] = (200, 60, 50)
        picture[np.linalg.norm(points - self.position, axis=-1) < 0.05] = (30, 60, 200)
        return picture


class SlalomDemonstrator:
    """Scripted like a person, for one episode: it picks a route and a speed, has an unsteady hand, and pauses."""

    def __init__(self, rng: np.random.Generator, *, pauses: bool = True) -> None:
        first, second, third = ROUTES[rng.integers(len(ROUTES))]
        corners = [(0, -0.76), (0.9 * first, -0.62), (first, -0.35), (second, -0.2), (second, 0.2), (third, 0.3)]
        self._waypoints = list(np.array([*corners, (third, 1)]) + rng.normal(0, 0.015, (len(corners) + 1, 2)))
        self._rng = rng
        self._pauses = pauses
        self._speed = rng.uniform(0.5, 0.9)
        self._tremor = np.zeros(2)
        self._velocity = np.zeros(2)
        self._steps_to_wait = self._pause(chance=1)

    def __call__(self, position: np.ndarray) -> np.ndarray:
        if len(self._waypoints) > 1 and np.linalg.norm(self._waypoints[0] - position) < 0.06:
            self._waypoints.pop(0)
            self._steps_to_wait = self._pause(chance=0.3)
        self._tremor = 0.8 * self._tremor + self._rng.normal(0, 0.06, 2)
        if self._steps_to_wait:
            self._steps_to_wait -= 1
            self._velocity = np.zeros(2)
        else:
            wanted = self._speed * _unit(self._waypoints[0] - position) + self._tremor
            self._velocity = np.clip(0.4 * self._velocity + 0.6 * wanted, -1, 1)
        return self._velocity.astype(np.float32)

    def _pause(self, chance: float) -> int:
        if self._pauses and self._rng.random() < chance:
            return int(self._rng.integers(4, 12))
        return 0


class SlalomOperator(gym.Wrapper[Any, Any, Any, Any]):
    """A scripted operator, who takes over for a few steps now and then, and reports that in `info`.

    Args:
        env: The slalom.
        chance: Of taking over, in each step that the policy is about to move.
        steps: How long a takeover lasts.
    """

    def __init__(self, env: gym.Env[Any, Any], chance: float = 0.04, steps: int = 10) -> None:
        super().__init__(env)
        self.chance = check_number("chance", chance, "[0, 1]")
        self.steps = check_count("steps", steps)
        self._steps_left = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._steps_left = 0
        self._position, info = self.env.reset(seed=seed, options=options)
        return self._position, info

    def step(self, action: np.ndarray) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if not self._steps_left and self.np_random.random() < self.chance:
            self._steps_left = self.steps
        report = {}
        if self._steps_left:
            self._steps_left -= 1
            action = report[INTERVENTION_KEY] = _way_on(self._position).astype(np.float32)
        self._position, reward, terminated, truncated, info = self.env.step(action)
        return self._position, reward, terminated, truncated, {**info, **report}


def clearance(position: np.ndarray) -> float:
    """The distance to the nearest post's edge."""
    return float(np.linalg.norm(POSTS - position, axis=1).min() - POST_RADIUS)


def _way_on(position: np.ndarray) -> np.ndarray:
    """The direction from anywhere: upwards, and round each post that is near."""
    direction = np.array([0.0, 1.0])
    for post in POSTS:
        away = position - post
        nearness = max(1 - (np.linalg.norm(away) - POST_RADIUS) / 0.13, 0)
        if away[1] < 0.05:
            direction += nearness * (_unit(away) + np.array([np.copysign(1, away[0]), 0]))
    return _unit(direction)


def _unit(vector: np.ndarray) -> np.ndarray:
    return np.asarray(vector / np.linalg.norm(vector))
