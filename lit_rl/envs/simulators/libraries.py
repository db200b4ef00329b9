"""Where ALE, EnvPool, VMAS, mjlab, Isaac Lab and ManiSkill differ from Gymnasium's vector environments."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from torch import Tensor

from lit_rl.backend.arrays import Array
from lit_rl.backend.distributed import world_size
from lit_rl.envs.gym.single_player import LEARNING_REWARD, LEARNING_TERMINATED, packages_of, pays_for_staying_solved
from lit_rl.envs.keys import Keys
from lit_rl.envs.simulators.infos import Info
from lit_rl.envs.simulators.simulator import RawStep, Simulator
from lit_rl.errors import ConfigError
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
        self._clips = reward_clipping
        self._ends_with_life = episodic_life or life_loss_info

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
    """Reads ALE's vector environment, which stacks frames itself."""

    def __init__(self, env: Any, name: str, keys: Keys) -> None:
        super().__init__(env, name, keys)
        atari = self.layers[-1]
        if atari.batch_size != atari.num_envs:
            raise ConfigError(f"{name} steps {atari.batch_size} of its {atari.num_envs} copies. Leave batch_size out.")
        if self.spaces.observation_space is atari.single_observation_space:
            self.frame_stack = len(self.spaces.observations.leaves[""].low)
        if not any(isinstance(layer, RawAtariScores) for layer in self.layers):
            raise ConfigError(
                "An AtariVectorEnv clips rewards by default, and does not tell whether it does, so its scores would "
                "not be the game's. Give the class itself with env_kwargs, or an id with vectorization: native."
            )

    def read_mode(self) -> AutoresetMode:
        return self.layers[-1].autoreset_mode

    def render(self) -> Any:
        raise ConfigError(f"The native vector environment of {self.name} cannot be drawn.")


class EnvPoolSimulator(Simulator):
    """Reads EnvPool. A pool takes its seed only when it is made, so a seeded reset makes a new one."""

    resets_without_reward = False  # its dm_control tasks repeat the last reward

    def __init__(self, env: Any, name: str, keys: Keys) -> None:
        super().__init__(env, name, keys)
        config = self.layers[-1].config
        self._has_lives = "episodic_life" in config
        if config["batch_size"] != config["num_envs"] or config["max_num_players"] != 1:
            raise ConfigError(f"{name} must step all of its copies, with one player each. Leave batch_size out.")
        if config.get("gray_scale") and len(self.layers) == 1:
            self.frame_stack = config["stack_num"]

    def read_mode(self) -> AutoresetMode:
        return AutoresetMode.NEXT_STEP

    def call_reset(self, seed: int) -> tuple[Any, Info]:
        if self.remake is not None:
            self.close()
            self.env = self.remake(seed)
            self.hook_wrappers()
        elif not self.is_borrowed or world_size() > 1:  # for one process, a caller's own pool has the caller's seed
            raise ConfigError(
                f"EnvPool is seeded when it is made, so all runs and ranks of {self.name} would play the same "
                "episodes. Pass a function that takes `num_envs` and `seed` and uses both."
            )
        return self.env.reset()

    def read_info(self, step: RawStep, info: Info) -> RawStep:
        step = super().read_info(step, info)
        if not self._has_lives:
            return step
        goes_on = step.terminated & ~step.truncated & (info["terminated"] == 0)
        return step._replace(score=self.column(info["reward"], "rewards", np.float32), game_goes_on=goes_on)


class MjlabSimulator(Simulator):
    """Reads mjlab's tasks."""

    shows_same_state_again = False  # its observations are noisy

    def read_mode(self) -> AutoresetMode:
        return AutoresetMode.SAME_STEP if self.attribute("cfg").auto_reset else AutoresetMode.DISABLED

    def call_reset_of(self, ended: Array) -> tuple[Any, Info]:
        return self.env.reset(env_ids=self.to_theirs(ended).nonzero()[:, 0])


class IsaacLabSimulator(Simulator):
    """Reads Isaac Lab's tasks."""

    def read_mode(self) -> AutoresetMode:
        return super().read_mode() or AutoresetMode.SAME_STEP


class ManiSkillSimulator(Simulator):
    """Reads a `ManiSkillVectorEnv`."""

    shows_same_state_again = False  # its observations may be noisy

    def __init__(self, env: Any, name: str, keys: Keys) -> None:
        if not isinstance(env, gym.vector.VectorEnv):
            raise ConfigError(
                f"{name} does not reset its copies. Wrap it in ManiSkillVectorEnv, or one copy in CPUGymWrapper."
            )
        super().__init__(env, name, keys)
        self.pays_for_staying_solved = pays_for_staying_solved(env)

    def read_mode(self) -> AutoresetMode:
        return AutoresetMode.DISABLED if self.attribute("auto_reset") is False else AutoresetMode.SAME_STEP

    def call_reset_of(self, ended: Array) -> tuple[Any, Info]:
        return self.env.reset(options={"env_idx": self.to_theirs(ended).nonzero()[:, 0]})


class VmasSimulator(Simulator):
    """Reads VMAS. Its players become a team, with a row for each."""

    shows_same_state_again = False  # some scenarios add noise

    def __init__(self, env: Any, name: str, keys: Keys) -> None:
        if not env.terminated_truncated:
            raise ConfigError(f"{name} does not tell time limits from terminations. Give it terminated_truncated=True.")
        super().__init__(env, name, keys)
        self._generators = list(env.vmas_random_state)

    def read_spaces(self) -> Spaces:
        observations = [from_foreign(space) for space in _by_player(self.env.observation_space.spaces)]
        actions = [from_foreign(space) for space in _by_player(self.env.action_space.spaces)]
        if any(space != of_kind[0] for of_kind in (observations, actions) for space in of_kind):
            raise ConfigError(
                f"The players of {self.name} have different spaces, but a vector environment has no groups."
            )
        players = tuple(agent.name for agent in self.env.agents)
        return dataclasses.replace(self.keys.spaces(observations[0], actions[0]), players=players)

    def read_mode(self) -> AutoresetMode:
        return AutoresetMode.DISABLED

    def call_reset(self, seed: int) -> tuple[Any, Info]:
        with self._private_generators():
            return _joined(self.env.reset(seed=seed)), {}

    def call_reset_of(self, ended: Array) -> tuple[Any, Info]:
        with self._private_generators():
            if ended.all():
                return _joined(self.env.reset()), {}
            *others, last = self.to_theirs(ended).nonzero()[:, 0].tolist()
            for copy in others:  # VMAS has no other way to reset some
                self.env.reset_at(copy, return_observations=False)
            return _joined(self.env.reset_at(last)), {}

    def call_step(self, actions: Array) -> tuple[Any, Any, Any, Any, Info]:
        by_player = self.to_theirs(self.spaces.actions.to_env(actions)).unflatten(0, (self.count, -1)).unbind(1)
        with self._private_generators():
            obs, rewards, terminated, truncated, _ = self.env.step([action.clone() for action in by_player])
        return _joined(obs), _joined(rewards), terminated, truncated, {}

    def render(self) -> Any:
        return self.env.render(mode="rgb_array")

    @contextlib.contextmanager
    def _private_generators(self) -> Iterator[None]:
        """Swap this instance's random state in. All share one, so an evaluation's seed would reach training."""
        shared = self.env.vmas_random_state
        shared[:] = self._generators
        yield
        self._generators = list(shared)


def _by_player(values: Any) -> list[Any]:
    return list(values.values() if isinstance(values, dict) else values)


def _joined(values: Any) -> Any:
    """`[N × P, ...]` from each player's `[N, ...]`, or from each player's dictionary of such."""
    players = _by_player(values)
    if isinstance(players[0], Tensor):
        return torch.stack(players, 1).flatten(0, 1)
    return {key: _joined([player[key] for player in players]) for key in players[0]}


READERS = {
    "ale_py": AtariSimulator,
    "envpool": EnvPoolSimulator,
    "isaaclab": IsaacLabSimulator,
    "mani_skill": ManiSkillSimulator,
    "mjlab": MjlabSimulator,
    "vmas": VmasSimulator,
}


def simulator_for(env: object, name: str, keys: Keys) -> Simulator:
    """The reader that suits the library of a vector environment."""
    reader = next((READERS[package] for package in packages_of(env) if package in READERS), Simulator)
    return reader(env, name, keys)
