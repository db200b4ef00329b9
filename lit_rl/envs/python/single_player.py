"""A Gymnasium environment in an adapter."""

from typing import Any

import gymnasium as gym
import numpy as np

from lit_rl.core.errors import ConfigError
from lit_rl.envs.base import Description, Episode
from lit_rl.envs.python.adapter import EnvAdapter, Outcome, layers_of
from lit_rl.spaces import Spaces

LEARNING_REWARD = "learning_reward"
LEARNING_TERMINATED = "learning_terminated"
UNSAVED_STATISTICS = {"NormalizeObservation": "normalize_obs", "NormalizeReward": "reward_scale"}


def refuse_unsaved_statistics(layers: list[object]) -> None:
    for cls in map(type, layers):
        if cls.__module__.startswith("gymnasium.wrappers") and cls.__name__ in UNSAVED_STATISTICS:
            raise ConfigError(
                f"The statistics of {cls.__name__} would not reach evaluation or checkpoints, so scores "
                f"would be wrong. Use the agent's {UNSAVED_STATISTICS[cls.__name__]}."
            )


class GymAdapter(EnvAdapter):
    def __init__(self, env: gym.Env) -> None:
        layers = layers_of(env, gym.Wrapper)
        super().__init__(env, Spaces(env.observation_space, env.action_space), layers)
        refuse_unsaved_statistics(layers)
        self._mask_method = next((layer.action_masks for layer in layers if hasattr(layer, "action_masks")), None)
        self._stacked = isinstance(env, gym.wrappers.FrameStackObservation)
        self._is_plain = not self._observations.nested and self._mask_method is None

    def describe(self) -> Description:
        frames = self.env.stack_size if self._stacked and self.env.padding_type == "reset" else 1
        return super().describe()._replace(frame_stack=frames)

    def begin(self, seed: int) -> Outcome:
        obs, info = self.env.reset(seed=seed)
        return Outcome(self._observations.split(obs), self._find_mask(obs, info))

    def move(self, action: list[Any]) -> Outcome:
        obs, reward, terminated, truncated, info = self.env.step(self._actions.one_to_env(action))
        reward = float(reward)
        self._score += reward
        episode = None
        if terminated or truncated:
            success = info.get("is_success")
            episode = Episode(self._score, self._length, None if success is None else bool(success))
        if self._is_plain and not info:
            return Outcome([obs], None, reward, terminated, episode)
        if info:
            reward = info.get(LEARNING_REWARD, reward)
            terminated = terminated or info.get(LEARNING_TERMINATED, False)
        return Outcome(self._observations.split(obs), self._find_mask(obs, info), reward, terminated, episode)

    def _find_mask(self, obs: Any, info: dict[str, Any]) -> np.ndarray | None:
        mask = self.raw_mask(obs, info)
        if self._stacked and self._observations.holds_mask:
            mask = mask[-1]
        elif mask is None and self._mask_method is not None:
            mask = self._mask_method()
        return None if mask is None else self._actions.flatten_mask(mask)
