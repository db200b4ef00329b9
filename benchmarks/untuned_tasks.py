"""The tasks on which untuned agents are compared. Both libraries get the same environments."""

from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import numpy as np


class Task(NamedTuple):
    agent: str
    steps: int
    make: Callable[[], gym.Env]
    held_out: bool  # no default was chosen by it
    reward_unit: float = 1  # what its rewards are multiplied by, and its scores divided by


def registered(name):
    def make():
        if name.startswith("MinAtar/") and name not in gym.registry:
            from minatar.gym import register_envs

            register_envs()
        return gym.make(name)

    return make


def control(name, repeat):
    def make():
        import shimmy

        from lit_rl.envs import ActionRepeat

        gym.register_envs(shimmy)
        env = gym.make(f"dm_control/{name}-v0")
        return ActionRepeat(gym.wrappers.FlattenObservation(env), repeat)

    return make


def in_odd_units(name):
    """Each entry of the observation has a unit and an offset of its own."""

    def make():
        env = gym.make(name)
        space = env.observation_space
        units = np.resize(np.float32([1000, 0.01, 1]), space.shape)
        offsets = np.resize(np.float32([0, 0, 300]), space.shape)
        shown = gym.spaces.Box(-np.inf, np.inf, space.shape)
        return gym.wrappers.TransformObservation(env, lambda obs: np.float32(obs * units + offsets), shown)

    return make


def as_pixels(name):
    """A MinAtar game as a 40×40 colour picture, with a colour for each kind of object."""

    def make():
        env = registered(name)()
        colours = np.random.default_rng(0).integers(64, 256, (env.observation_space.shape[-1], 3))

        def picture(grid):
            small = (grid[..., None] * colours).max(-2).astype(np.uint8)
            return small.repeat(4, 0).repeat(4, 1)

        return gym.wrappers.TransformObservation(env, picture, gym.spaces.Box(0, 255, (40, 40, 3), np.uint8))

    return make


TASKS = {
    "CartPole, rewards ×1000": Task("DQN", 30_000, registered("CartPole-v1"), False, 1000),
    "MinAtar SpaceInvaders": Task("DQN", 50_000, registered("MinAtar/SpaceInvaders-v1"), False),
    "FrozenLake, sparse": Task("DQN", 50_000, registered("FrozenLake-v1"), True),
    "LunarLander": Task("DQN", 50_000, registered("LunarLander-v3"), True),
    "Swimmer": Task("PPO", 102_400, registered("Swimmer-v5"), False),
    "InvertedDoublePendulum, PPO": Task("PPO", 61_440, registered("InvertedDoublePendulum-v5"), False),
    "MinAtar Breakout, pixels": Task("PPO", 30_720, as_pixels("MinAtar/Breakout-v1"), False),
    "Walker2d": Task("PPO", 102_400, registered("Walker2d-v5"), True),
    "Acrobot, odd observations": Task("PPO", 61_440, in_odd_units("Acrobot-v1"), True),
    "Reacher": Task("SAC", 10_000, registered("Reacher-v5"), False),
    "InvertedDoublePendulum, SAC": Task("SAC", 10_000, registered("InvertedDoublePendulum-v5"), False),
    "InvertedPendulum": Task("SAC", 10_000, registered("InvertedPendulum-v5"), True),
    "dm_control cup-catch, sparse": Task("SAC", 10_000, control("ball_in_cup-catch", 4), True),
    "Pendulum, rewards ÷1000": Task("TD3", 10_000, registered("Pendulum-v1"), False, 0.001),
    "dm_control cartpole-swingup": Task("TD3", 10_000, control("cartpole-swingup", 4), True),
    "Pusher": Task("TD3", 10_000, registered("Pusher-v5"), True),
}


def make_env(name):
    """The task as it is trained on."""
    task = TASKS[name]
    if task.reward_unit == 1:
        return task.make()
    return gym.wrappers.TransformReward(task.make(), lambda reward: reward * task.reward_unit)
