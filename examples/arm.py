"""A two-joint arm that must touch a target, and a scripted controller that does. The robot tutorial uses both."""

import gymnasium as gym
import numpy as np

LINK, TURN, NEAR = 0.5, 0.15, 0.04


def joints(angles):
    """Where the shoulder, the elbow and the hand are: `[3, 2]`."""
    headings = np.cumsum(angles)
    return np.vstack([[0, 0], LINK * np.stack([np.cos(headings), np.sin(headings)], 1).cumsum(0)])


class Arm(gym.Env):
    """It sees its two angles, and the way from its hand to the target. Only touching the target pays."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,))
    action_space = gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.angles = np.array([-0.6, 1.6]) + self.np_random.uniform(-0.1, 0.1, 2)
        self.target = joints(self.np_random.uniform([0.2, 0.7], [1.6, 2.2]))[-1]
        return self.look(), {}

    def step(self, action):
        self.angles = self.angles + TURN * action
        touches = bool(np.linalg.norm(self.look()[2:]) < NEAR)
        return self.look(), float(touches), touches, False, {"is_success": touches}

    def look(self):
        return np.float32([*self.angles, *(self.target - joints(self.angles)[-1])])


def controller(obs, rng):
    """Inverse kinematics, with an unsteady hand."""
    x, y = joints(obs[:2])[-1] + obs[2:]
    elbow = 2 * np.arccos(np.hypot(x, y) / (2 * LINK))
    wanted = np.array([np.arctan2(y, x) - elbow / 2, elbow])
    return np.float32(np.clip(0.5 * (wanted - obs[:2]) / TURN + rng.normal(0, 0.2, 2), -1, 1))


gym.register("Arm-v0", Arm, max_episode_steps=30)
