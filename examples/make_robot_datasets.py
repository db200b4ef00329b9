"""Records 20 demonstrations of Meta-World tasks from its scripted experts. It needs the `robots` extra.

python examples/make_robot_datasets.py                     # datasets/metaworld-<task>.npz, for the packaged configs
python examples/make_robot_datasets.py push --camera       # datasets/metaworld-push-camera.npz; needs OpenGL
"""

import argparse
import functools
import warnings
from pathlib import Path

import gymnasium as gym
from make_datasets import record
from metaworld.policies import ENV_POLICY_MAP

from lit_rl.envs.suites import register_suite

TASKS = ("push", "pick-place", "door-open")


def expert(env, policy, obs, rng, episode):
    """It reads the true state, also where the agent sees a camera."""
    return policy.get_action(env.unwrapped.state.copy()).clip(-1, 1)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--camera", action="store_true")
    options = parser.parse_args(arguments)
    warnings.filterwarnings("ignore", "Constant.* may be too high")  # the experts overshoot the bounds
    for task in options.tasks:
        register_suite(env_id := f"metaworld/{task}-v3", renders=options.camera)
        camera = "behindGripper" if options.camera else None
        with gym.make(env_id, max_episode_steps=150, sparse=True, camera=camera) as env:
            policy = functools.partial(expert, env, ENV_POLICY_MAP[f"{task}-v3"]())
            record(env, policy, 20, Path(f"datasets/metaworld-{task}{'-camera' * options.camera}.npz"))


if __name__ == "__main__":
    main()
