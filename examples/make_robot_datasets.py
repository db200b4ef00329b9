"""Records 20 demonstrations of Meta-World tasks from its scripted experts. It needs the `robots` extra.

python examples/make_robot_datasets.py                     # datasets/metaworld-<task>.npz, for the packaged configs
python examples/make_robot_datasets.py push --camera       # datasets/metaworld-push-camera.npz; needs OpenGL
python examples/make_robot_datasets.py push --noisy        # datasets/metaworld-push-noisy.npz: unsteady, with pauses
"""

import argparse
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
from make_datasets import record
from metaworld.policies import ENV_POLICY_MAP

from lit_rl.envs.suites import register_suite

TASKS = ("push", "pick-place", "door-open")
TREMOR = 0.5  # the deviation of the noise on the hand's velocity, whose range is −1 to 1
TREMOR_MEMORY = 0.8  # how much of it carries over to the next step
PAUSE_CHANCE = 0.03  # in each step


class Expert:
    """Meta-World's scripted expert. It reads the true state, also where the agent sees a camera."""

    def __init__(self, env, task):
        self.env = env
        self.policy = ENV_POLICY_MAP[f"{task}-v3"]()

    def __call__(self, obs, rng, episode):
        return self.policy.get_action(self.env.unwrapped.state.copy()).clip(-1, 1)


class Unsteady:
    """An expert with a shaking hand, who stops now and then for 5 to 14 steps and keeps the gripper as it is."""

    def __init__(self, expert):
        self.expert = expert
        self.episode = None

    def __call__(self, obs, rng, episode):
        if episode != self.episode:
            self.episode = episode
            self.tremor = np.zeros(3)
            self.grip = 0.0
            self.steps_to_wait = rng.integers(5, 15)
        if self.steps_to_wait:
            self.steps_to_wait -= 1
            return np.float32([0, 0, 0, self.grip])
        if rng.random() < PAUSE_CHANCE:
            self.steps_to_wait = rng.integers(5, 15)
        self.tremor = TREMOR_MEMORY * self.tremor + rng.normal(0, TREMOR * np.sqrt(1 - TREMOR_MEMORY**2), 3)
        *velocity, self.grip = self.expert(obs, rng, episode)
        return np.float32([*(velocity + self.tremor), self.grip]).clip(-1, 1)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--noisy", action="store_true")
    parser.add_argument("--camera", action="store_true")
    options = parser.parse_args(arguments)
    warnings.filterwarnings("ignore", "Constant.* may be too high")  # the experts overshoot the bounds
    kinds = [kind for kind in ("noisy", "camera") if getattr(options, kind)]
    for task in options.tasks:
        env_id = f"metaworld/{task}-v3"
        register_suite(env_id, renders=options.camera)
        camera = "behindGripper" if options.camera else None
        with gym.make(env_id, max_episode_steps=200 if options.noisy else 150, sparse=True, camera=camera) as env:
            policy = Expert(env, task)
            path = Path("datasets", "-".join(["metaworld", task, *kinds]) + ".npz")
            record(env, Unsteady(policy) if options.noisy else policy, 20, path, only_successes=options.noisy)


if __name__ == "__main__":
    main()
