"""One environment, with all that is needed to bring it back to the middle of an episode."""

import copy
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from lit_rl.errors import ConfigError
from lit_rl.spaces import Spaces
from lit_rl.spaces.observations import MASK_KEY

LEARNING_REWARD = "learning_reward"
LEARNING_TERMINATED = "learning_terminated"
# Longer episodes are not replayed on resume, so that an endless one does not grow without bound.
MAX_REPLAYED_STEPS = 200_000
UNSAVED_STATISTICS = {gym.wrappers.NormalizeObservation: "normalize_obs", gym.wrappers.NormalizeReward: "reward_scale"}


class Episode(NamedTuple):
    score: float
    length: int
    success: bool | None = None


class Outcome(NamedTuple):
    """What a reset or a step led to. `episode` is set if it ended one, by termination or truncation."""

    leaves: list[Any]
    mask: np.ndarray | None
    reward: float = 0.0
    terminated: bool = False
    episode: Episode | None = None


class EnvSlot:
    """Steps an environment with flat actions, finds its masks, and logs the episode's seed and actions.

    Environments are never pickled: Box2D and MuJoCo ones would copy without error and without their state.
    """

    def __init__(self, make: Callable[[], gym.Env], owns_process: bool = False) -> None:
        self.env, self._owns_process = make(), owns_process
        unmasked = Spaces(self.env.observation_space, self.env.action_space)
        self._observations, self._actions = unmasked.observations, unmasked.actions
        layers: list[Any] = list(_layers(self.env))
        for wrapper, option in UNSAVED_STATISTICS.items():
            if any(type(layer) is wrapper for layer in layers):
                raise ConfigError(
                    f"The statistics of {wrapper.__name__} would not reach evaluation or checkpoints, so scores "
                    f"would be wrong. Use the agent's {option}."
                )
        self._stateful = [layer for layer in layers if hasattr(type(layer), "state_dict")]
        self._mask_method = next((layer.action_masks for layer in layers if hasattr(layer, "action_masks")), None)
        self._stacked = isinstance(self.env, gym.wrappers.FrameStackObservation)
        self._seed, self._score, self._length = 0, 0.0, 0
        self._log: list[list[Any]] = []
        self._state_at_reset: list[Any] = []

    def describe(self) -> tuple[gym.Space, gym.Space, int]:
        """The two spaces, and how many frames of an observation are a stack that storage can rebuild."""
        env: Any = self.env
        frames = env.stack_size if self._stacked and env.padding_type == "reset" else 1
        return env.observation_space, env.action_space, frames

    def reset(self, seed: int) -> Outcome:
        self._seed, self._score, self._length, self._log = seed, 0.0, 0, []
        self._state_at_reset = self._lasting_state()
        if self._owns_process:  # forked workers would all draw the same global numbers
            np.random.seed(seed)
            random.seed(seed)
        obs, info = self.env.reset(seed=seed)
        return Outcome(self._observations.split(obs), self._find_mask(obs, info))

    def step(self, action: list[Any]) -> Outcome:
        obs, reward, terminated, truncated, info = self.env.step(self._actions.one_to_env(action))
        reward = float(reward)
        self._score += reward
        self._length += 1
        if self._length <= MAX_REPLAYED_STEPS:
            self._log.append(action)
        episode = None
        if terminated or truncated:
            success = info.get("is_success")
            episode = Episode(self._score, self._length, None if success is None else bool(success))
        if info:
            reward = info.get(LEARNING_REWARD, reward)
            terminated = terminated or info.get(LEARNING_TERMINATED, False)
        return Outcome(self._observations.split(obs), self._find_mask(obs, info), reward, terminated, episode)

    def unfinished_episode(self) -> Episode:
        return Episode(self._score, self._length)

    def render(self) -> Any:
        try:
            return self.env.render()
        except NotImplementedError:
            return None

    def frame_rate(self) -> float:
        return self.env.metadata.get("render_fps") or 30

    def close(self) -> None:
        self.env.close()

    def state_dict(self) -> dict[str, Any]:
        return {
            "seed": self._seed,
            "actions": list(self._log) if self._length <= MAX_REPLAYED_STEPS else None,
            "score": self._score,
            "state_at_reset": self._state_at_reset,
            "state": self._lasting_state(),
        }

    def restore(self, saved: dict[str, Any]) -> Outcome | None:
        """Play a saved episode again. Returns where that led, or None if it plainly went another way."""
        outcome = None
        if saved["actions"] is not None:
            self._load_lasting_state(saved["state_at_reset"])
            outcome = self.reset(saved["seed"])
            for action in saved["actions"]:
                outcome = self.step(action)
                if outcome.episode is not None:
                    break
        self._load_lasting_state(saved["state"])
        if outcome is None or outcome.episode is not None or self._score != saved["score"]:
            return None
        return outcome

    def _lasting_state(self) -> list[Any]:
        return [copy.deepcopy(layer.state_dict()) for layer in self._stateful]

    def _load_lasting_state(self, states: list[Any]) -> None:
        for layer, state in zip(self._stateful, states, strict=True):
            layer.load_state_dict(copy.deepcopy(state))

    def _find_mask(self, obs: Any, info: dict[str, Any]) -> np.ndarray | None:
        if self._observations.holds_mask:
            mask = obs[MASK_KEY][-1] if self._stacked else obs[MASK_KEY]
        elif MASK_KEY in info:
            mask = info[MASK_KEY]
        elif self._mask_method is not None:
            mask = self._mask_method()
        else:
            return None
        return self._actions.flatten_mask(mask)


def _layers(env: gym.Env) -> Iterator[gym.Env]:
    """The wrappers from the outside in, then the environment."""
    yield env
    if isinstance(env, gym.Wrapper):
        yield from _layers(env.env)
