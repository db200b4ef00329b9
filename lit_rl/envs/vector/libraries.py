"""Where ALE, EnvPool, VMAS and mjlab differ from Gymnasium's vector environments."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor

from lit_rl.core.arrays import Array
from lit_rl.core.errors import ConfigError
from lit_rl.envs.base import Keys
from lit_rl.envs.python.single_player import LEARNING_REWARD, LEARNING_TERMINATED
from lit_rl.envs.vector.simulator import Info, Outcome, Simulator
from lit_rl.spaces import Spaces
from lit_rl.spaces.description import from_foreign


class RawAtariScores(gym.vector.VectorWrapper):
    """ALE's `AtariVectorEnv`, with its clipping and its ends of lives left to the learner, so that scores are raw."""

    def __init__(
        self,
        make: Callable[..., gym.vector.VectorEnv],
        reward_clipping: bool = True,
        episodic_life: bool = False,
        life_loss_info: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(make(reward_clipping=False, **options))
        self._clips, self._ends_with_life = reward_clipping, episodic_life or life_loss_info

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**options)
        self._lives = info["lives"].copy()
        return obs, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        info[LEARNING_REWARD] = np.sign(reward) if self._clips else reward
        info[LEARNING_TERMINATED] = (info["lives"] < self._lives) & self._ends_with_life
        self._lives = info["lives"].copy()
        return obs, reward, terminated, truncated, info


class AtariSimulator(Simulator):
    def __init__(self, env: Any, name: str, keys: Keys) -> None:
        super().__init__(env, name, keys)
        atari = self.layers[-1]
        if atari.batch_size != atari.num_envs:
            raise ConfigError(f"{name} steps {atari.batch_size} of its {atari.num_envs} copies. Leave batch_size out.")
        if self.spaces.observation_space is atari.single_observation_space:
            self.frame_stack = len(self.spaces.observations.leaves[""].low)
        if not any(isinstance(layer, RawAtariScores) for layer in self.layers):
            warnings.warn(
                "An AtariVectorEnv does not tell whether it clips rewards or ends with a life, and the scores are "
                "what it gives. For raw scores of whole games, give the class and env_kwargs, or an id with "
                "vectorization: native.",
                stacklevel=1,
            )

    def read_mode(self) -> AutoresetMode:
        return self.layers[-1].autoreset_mode

    def render(self) -> Any:
        raise ConfigError(f"The native vector environment of {self.name} cannot be drawn.")


class EnvPoolSimulator(Simulator):
    """A pool takes its seed only when it is made, so a seeded reset makes a new one."""

    resets_without_reward = False  # its dm_control tasks repeat the last reward

    def __init__(self, env: Any, name: str, keys: Keys) -> None:
        super().__init__(env, name, keys)
        config = self._config = self.layers[-1].config
        if config["batch_size"] != config["num_envs"] or config["max_num_players"] != 1:
            raise ConfigError(f"{name} must step all of its copies, with one player each. Leave batch_size out.")
        if config.get("gray_scale") and len(self.layers) == 1:
            self.frame_stack = config["stack_num"]

    def call_reset(self, seed: int) -> tuple[Any, Info]:
        if self.remake is None:
            message = (
                "EnvPool is seeded when it is made. Unless the function takes `seed`, all runs and ranks share one."
            )
            rank_zero_warn(message)
        else:
            self.close()
            self.env = self.remake(seed)
        return self.env.reset()

    def read_info(self, outcome: Outcome, info: Info) -> Outcome:
        outcome = super().read_info(outcome, info)
        if "episodic_life" not in self._config:
            return outcome
        goes_on = outcome.terminated & ~outcome.truncated & (info["terminated"] == 0)
        return outcome._replace(score=self.column(info["reward"], "rewards", np.float32), game_goes_on=goes_on)


class MjlabSimulator(Simulator):
    shows_same_state_again = False  # its observations are noisy

    def read_mode(self) -> AutoresetMode:
        return AutoresetMode.SAME_STEP if self.attribute("cfg").auto_reset else AutoresetMode.DISABLED

    def call_reset_of(self, ended: Array) -> tuple[Any, Info]:
        return self.env.reset(env_ids=self.to_theirs(ended).nonzero()[:, 0])


class VmasSimulator(Simulator):
    """Its players become a team, with a row for each."""

    shows_same_state_again = False  # some scenarios add noise

    def __init__(self, env: Any, name: str, keys: Keys) -> None:
        if not env.terminated_truncated:
            raise ConfigError(f"{name} does not tell time limits from terminations. Give it terminated_truncated=True.")
        super().__init__(env, name, keys)
        self._generators = list(env.vmas_random_state)

    def read_spaces(self) -> Spaces:
        both = [list(map(from_foreign, _by_player(getattr(self.env, f"{kind}_space").spaces))) for kind in _KINDS]
        if any(space != own[0] for own in both for space in own):
            raise ConfigError(
                f"The players of {self.name} have different spaces, but a vector environment has no groups."
            )
        players = tuple(agent.name for agent in self.env.agents)
        return dataclasses.replace(self._keys.spaces(both[0][0], both[1][0]), players=players)

    def read_mode(self) -> AutoresetMode:
        return AutoresetMode.DISABLED

    def call_reset(self, seed: int) -> tuple[Any, Info]:
        with self._own_generators():
            return _joined(self.env.reset(seed=seed)), {}

    def call_reset_of(self, ended: Array) -> tuple[Any, Info]:
        with self._own_generators():
            if ended.all():
                return _joined(self.env.reset()), {}
            *others, last = self.to_theirs(ended).nonzero()[:, 0].tolist()
            for copy in others:  # VMAS has no other way to reset some
                self.env.reset_at(copy, return_observations=False)
            return _joined(self.env.reset_at(last)), {}

    def call_step(self, actions: Array) -> tuple[Any, Any, Any, Any, Info]:
        by_player = self.to_theirs(self.spaces.actions.to_env(actions)).unflatten(0, (self.count, -1)).unbind(1)
        with self._own_generators():
            obs, rewards, terminated, truncated, _ = self.env.step([own.clone() for own in by_player])
        return _joined(obs), _joined(rewards), terminated, truncated, {}

    def render(self) -> Any:
        return self.env.render(mode="rgb_array")

    @contextlib.contextmanager
    def _own_generators(self) -> Iterator[None]:
        """All instances share one state, so seeding an evaluation would make training repeat its episodes."""
        shared = self.env.vmas_random_state
        shared[:] = self._generators
        yield
        self._generators = list(shared)


_KINDS = ("observation", "action")


def _by_player(values: Any) -> list[Any]:
    return list(values.values() if isinstance(values, dict) else values)


def _joined(values: Any) -> Any:
    """`[N × P, ...]` from each player's `[N, ...]`, or from each player's dictionary of such."""
    players = _by_player(values)
    if isinstance(players[0], Tensor):
        return torch.stack(players, 1).flatten(0, 1)
    return {key: _joined([own[key] for own in players]) for key in players[0]}


READERS = {"ale_py": AtariSimulator, "envpool": EnvPoolSimulator, "mjlab": MjlabSimulator, "vmas": VmasSimulator}


def simulator_for(env: object, name: str, keys: Keys = Keys()) -> Simulator:
    packages = [cls.__module__.partition(".")[0] for cls in type(getattr(env, "unwrapped", env)).__mro__]
    if "mani_skill" in packages and not isinstance(env, gym.vector.VectorEnv):
        raise ConfigError(f"{name} does not reset its copies. Wrap it in ManiSkillVectorEnv.")
    return next((READERS[package] for package in packages if package in READERS), Simulator)(env, name, keys)
