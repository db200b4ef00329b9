"""A Gymnasium environment in an adapter."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from lit_rl.envs.gym.adapter import EnvAdapter, PlayerStep, layers_of, raw_mask
from lit_rl.envs.gym.atari import RunningEmulator, is_atari
from lit_rl.envs.interventions import INTERVENTION_KEY
from lit_rl.envs.keys import Keys
from lit_rl.errors import ConfigError
from lit_rl.spaces.values import OLD_API_FIX, SPACE_FIX, MisfitError, to_dtype, to_flag, to_info, to_reward

LEARNING_REWARD = "learning_reward"
LEARNING_TERMINATED = "learning_terminated"
UNSAVED_STATISTICS = {"NormalizeObservation": "normalize_obs", "NormalizeReward": "reward_scale"}


def refuse_unsaved_statistics(layers: list[object]) -> None:
    """Raise if one of these is a normalizing wrapper of Gymnasium's."""
    for layer in layers:
        for cls in type(layer).__mro__:
            if cls.__module__.startswith("gymnasium.wrappers") and cls.__name__ in UNSAVED_STATISTICS:
                raise unsaved_statistics(cls.__name__)


def unsaved_statistics(wrapper: str) -> ConfigError:
    return ConfigError(
        f"The statistics of {wrapper} would not reach evaluation or checkpoints, so scores would be wrong. "
        f"Drop it: the agent's {UNSAVED_STATISTICS[wrapper]} does its work by default."
    )


def mask_owner(layers: list[Any]) -> Any:
    """The outermost layer that has `action_masks`, or None."""
    return next((layer for layer in layers if hasattr(layer, "action_masks")), None)


def mask_of(owner: Any) -> Any:
    """What its `action_masks` returns, or holds if that is no method."""
    masks = owner.action_masks
    return masks() if callable(masks) else masks


def packages_of(env: object) -> list[str]:
    """The packages that define an environment's class and its bases, beneath any wrappers."""
    return [cls.__module__.partition(".")[0] for cls in type(getattr(env, "unwrapped", env)).__mro__]


def pays_for_staying_solved(env: Any) -> bool:
    """Whether it has ManiSkill's dense rewards, which are highest in success: a learner would avoid ending there."""
    reward_mode = getattr(getattr(env, "unwrapped", env), "reward_mode", "")
    return "mani_skill" in packages_of(env) and "dense" in str(reward_mode)


class ExactObservations(gym.ObservationWrapper):
    """Checks observations before Gymnasium's frame stack, which would cast 256 to a uint8 of 0 unseen.

    It also copies, as the stack keeps each frame and an environment may reuse its buffer.
    """

    def observation(self, observation: Any) -> Any:
        return _exact(observation, self.observation_space, "an observation")


def _exact(value: Any, space: Any, what: str) -> Any:
    try:
        if isinstance(space, gym.spaces.Dict):
            return {key: _exact(value[key], child, f"{what} {key}") for key, child in space.spaces.items()}
        if isinstance(space, gym.spaces.Tuple):
            return tuple(_exact(value[at], child, f"{what} {at}") for at, child in enumerate(space.spaces))
    except (LookupError, TypeError) as error:
        raise MisfitError(f"{what} that lacks a part of its space {space}", SPACE_FIX) from error
    return to_dtype(value, space.dtype, what)


class GymAdapter(EnvAdapter):
    """A Gymnasium environment, which has one player."""

    def __init__(self, env: gym.Env, keys: Keys) -> None:
        layers = layers_of(env, gym.Wrapper)
        refuse_unsaved_statistics(layers)
        super().__init__(env, keys.spaces(env.observation_space, env.action_space), layers, keys)
        self._emulator: RunningEmulator | None = None
        self._mask_owner = mask_owner(layers)
        self._stacked = isinstance(env, gym.wrappers.FrameStackObservation)
        self._is_plain = not self._observations.nested and self._mask_owner is None
        if self._stacked and self.env.padding_type == "reset":
            self.frame_stack = self.env.stack_size

    def use_for_training(self) -> None:
        if is_atari(self.env.unwrapped):
            self._emulator = RunningEmulator(self.env.unwrapped)

    def begin(self, seed: int) -> list[PlayerStep]:
        if self._emulator is not None:
            self._emulator.before_reset()
        first = self.env.reset(seed=seed)
        if not (isinstance(first, tuple | list) and len(first) == 2 and isinstance(first[1], Mapping)):
            raise MisfitError(f"{first!r:.80} from reset, with no info", OLD_API_FIX)
        obs, info = first
        return [PlayerStep(self.spaces.split(obs), self._find_mask(obs, info))]

    def move(self, action: list[Any]) -> list[PlayerStep]:
        obs, reward, terminated, truncated, info = self.env.step(self._actions.one_to_env(action))
        if not (type(reward) is float and type(terminated) is type(truncated) is bool and type(info) is dict):
            terminated = to_flag(terminated, "terminated")
            truncated = to_flag(truncated, "truncated")
            reward = to_reward(reward)
            info = to_info(info)
        self._score += reward
        if info:
            if self._keys.info:
                self._info.add([info])
            if INTERVENTION_KEY in info:
                self.read_intervention(info, self._actions)
        episode = self.ended_episode([info]) if terminated or truncated else None
        if self._is_plain and not info:
            return [PlayerStep([obs], None, reward, terminated, episode)]
        if LEARNING_REWARD in info:
            reward = to_reward(info[LEARNING_REWARD])
        if LEARNING_TERMINATED in info:
            terminated |= to_flag(info[LEARNING_TERMINATED], f'info["{LEARNING_TERMINATED}"]')
        return [PlayerStep(self.spaces.split(obs), self._find_mask(obs, info), reward, terminated, episode)]

    def pays_for_staying_solved(self) -> bool:
        return pays_for_staying_solved(self.env)

    def state_dict(self) -> dict[str, Any]:
        emulator = {} if self._emulator is None else {"emulator": self._emulator.state_at_reset}
        return {**super().state_dict(), **emulator}

    def restore(self, saved: dict[str, Any]) -> list[PlayerStep] | None:
        if self._emulator is not None:
            self._emulator.rewind(saved.get("emulator"))
        return super().restore(saved)

    def _find_mask(self, obs: Any, info: Mapping[str, Any]) -> np.ndarray | None:
        mask = raw_mask(self._observations, obs, info)
        if self._stacked and self._observations.holds_mask:
            mask = mask[-1]
        elif mask is None and self._mask_owner is not None:
            mask = mask_of(self._mask_owner)
        return None if mask is None else self._actions.flatten_mask(mask)
