"""Wrappers for Atari and for control suites. In a config they go by their bare names."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from lit_rl.envs.gym.single_player import LEARNING_REWARD, LEARNING_TERMINATED
from lit_rl.envs.interventions import INTERVENTION_KEY
from lit_rl.errors import ConfigError, check_count, check_number, import_extra
from lit_rl.spaces.values import missing_success, success_in, to_info, to_reward

StepResult = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


class ActionRepeat(gym.Wrapper):
    """Holds each action for `repeat` steps and sums the rewards. Step counts then mean agent steps."""

    def __init__(self, env: gym.Env, repeat: int = 2) -> None:
        super().__init__(env)
        self.repeat = check_count("repeat", repeat)

    def step(self, action: Any) -> StepResult:
        total = 0.0
        learned = 0.0
        lost_life = False
        executed = None
        for _ in range(self.repeat):
            obs, reward, terminated, truncated, info = self.env.step(action)
            total += to_reward(reward)
            learned += to_reward(to_info(info).get(LEARNING_REWARD, reward))
            lost_life = lost_life or info.get(LEARNING_TERMINATED, False)
            if info.get(INTERVENTION_KEY) is not None:
                executed = info[INTERVENTION_KEY]
            if terminated or truncated:
                break
        if executed is not None:
            info = {**info, INTERVENTION_KEY: executed}
        if lost_life or learned != total or LEARNING_REWARD in info:  # as from AtariPreprocessing
            info = {**info, LEARNING_REWARD: learned, LEARNING_TERMINATED: lost_life}
        return obs, total, terminated, truncated, info


class SuccessReward(gym.Wrapper):
    """Pays 1 when the episode ends in success, and nothing else. If `info` does not say, terminating is one.

    Args:
        env: The environment to wrap.
        key: The entry of `info` that says so. By default `data.success_key`, or else `is_success` or `success`.
    """

    def __init__(self, env: gym.Env, key: str | None = None) -> None:
        super().__init__(env)
        self.key = key

    def step(self, action: Any) -> StepResult:
        obs, _, terminated, truncated, info = self.env.step(action)
        success = success_in(info, self.key)
        if success is None:
            if self.key and (terminated or truncated):
                raise missing_success(self.key, info)
            success = bool(terminated)
        info = {key: value for key, value in info.items() if key != LEARNING_REWARD} | {"is_success": success}
        return obs, float(success and bool(terminated or truncated)), terminated, truncated, info


class AtariPreprocessing(gym.Wrapper):
    """No-op starts, frame skip with max pooling, and grey 84×84 frames.

    The rewards and episodes that this wrapper returns are the game's own, so every logged score is a raw
    score of a whole game. Clipping and the loss of a life reach only the learner, through `info`.
    """

    def __init__(
        self,
        env: gym.Env,
        frame_skip: int = 4,
        noop_max: int = 30,
        screen_size: int = 84,
        clip_rewards: bool = True,
        terminal_on_life_loss: bool = True,
    ) -> None:
        import_extra("cv2", "Atari preprocessing", "atari")
        if frame_skip > 1 and getattr(env.unwrapped, "_frameskip", 1) != 1:
            raise ConfigError("AtariPreprocessing skips frames itself. Add `frameskip: 1` to env_kwargs.")
        super().__init__(gym.wrappers.AtariPreprocessing(env, noop_max, frame_skip, screen_size))
        self.clip_rewards = clip_rewards
        self.terminal_on_life_loss = terminal_on_life_loss
        self._lives = 0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**kwargs)
        self._lives = info["lives"]
        return obs, info

    def step(self, action: Any) -> StepResult:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if self.clip_rewards:
            info[LEARNING_REWARD] = float(np.sign(float(reward)))
        info[LEARNING_TERMINATED] = self.terminal_on_life_loss and info["lives"] < self._lives
        self._lives = info["lives"]
        return obs, reward, terminated, truncated, info


class PixelObservation(gym.ObservationWrapper):
    """Observes a dm_control task through its cameras: `camera0`, `camera1`, ..., each `[size, size, 3]`.

    Args:
        env: A dm_control environment from shimmy.
        size: Height and width in pixels.
        cameras: The ids of the cameras to render.
        keep: Entries of the original observation to keep beside the images, such as `velocity`.
        shadows: Draw shadows. Without a GPU they take most of a small picture's time.
    """

    def __init__(
        self,
        env: gym.Env,
        size: int = 84,
        cameras: tuple[int, ...] = (0,),
        keep: tuple[str, ...] = (),
        shadows: bool = True,
    ) -> None:
        super().__init__(env)
        if not hasattr(env.unwrapped, "physics"):
            raise ConfigError("PixelObservation is for dm_control. Elsewhere use AddRenderObservation.")
        self.size = check_count("size", size)
        self.cameras = list(cameras)
        self.keep = list(keep)
        self._flags = {} if shadows else {"shadow": False}
        original: Any = env.observation_space
        unknown = set(self.keep) - set(original.spaces)
        if unknown:
            raise ConfigError(f"keep: {sorted(unknown)} not among the observations {list(original.spaces)}.")
        image = gym.spaces.Box(0, 255, (self.size, self.size, 3), np.uint8)
        images = {f"camera{camera}": image for camera in self.cameras}
        self.observation_space = gym.spaces.Dict({**images, **{key: original[key] for key in self.keep}})

    def observation(self, observation: Any) -> dict[str, Any]:
        task: Any = self.env.unwrapped
        images = {
            f"camera{camera}": task.physics.render(self.size, self.size, camera, render_flag_overrides=self._flags)
            for camera in self.cameras
        }
        return {**images, **{key: observation[key] for key in self.keep}}


class KeepEntries(gym.ObservationWrapper):
    """Shows only some entries of a vector observation, such as positions without velocities, to test a memory.

    Args:
        env: An environment whose observations are a Box with one axis.
        entries: The positions to keep, from 0.
    """

    def __init__(self, env: gym.Env, entries: list[int]) -> None:
        super().__init__(env)
        self.entries = list(entries)
        space = env.observation_space
        if not (isinstance(space, gym.spaces.Box) and len(space.shape) == 1 and self.entries):
            raise ConfigError(
                f"KeepEntries needs at least one entry, of a Box with one axis; got {entries} of {space}."
            )
        for entry in self.entries:
            index = check_count("An entry", entry, minimum=0)
            check_number("Each of KeepEntries' entries", index, f"[0, {space.shape[0]})")
        self.observation_space = gym.spaces.Box(
            space.low[self.entries], space.high[self.entries], dtype=space.dtype.type
        )

    def observation(self, observation: Any) -> Any:
        return np.asarray(observation)[self.entries]
