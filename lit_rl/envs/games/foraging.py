"""Level-based foraging (Christianos et al., 2020) as a PettingZoo environment."""

from typing import Any, ClassVar, cast

import gymnasium as gym
from pettingzoo import ParallelEnv

PREFIX = "Foraging-"


class Foraging(ParallelEnv):
    """A foraging task. Every player earns the team's reward, so clearing the field scores 1, as published."""

    metadata: ClassVar[dict[str, Any]] = {"name": "foraging", "render_modes": ["human", "rgb_array"], "render_fps": 5}

    def __init__(self, env_id: str, **kwargs: Any) -> None:
        self._env = cast(Any, gym.make(env_id, disable_env_checker=True, **kwargs).unwrapped)
        self.possible_agents = [f"player_{number}" for number in range(len(self._env.players))]
        self.render_mode = kwargs.get("render_mode")

    def observation_space(self, agent: str) -> gym.Space:
        return self._env.observation_space[0]

    def action_space(self, agent: str) -> gym.Space:
        return self._env.action_space[0]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        for player in self._env.players:
            player.position = None  # nobody would start where the last episode ended, so a seed would not settle it
        self.agents = list(self.possible_agents)
        return dict(zip(self.agents, self._env.reset(seed=seed)[0], strict=True)), {name: {} for name in self.agents}

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        names = self.possible_agents
        obs, rewards, over, _, _ = self._env.step([actions[name] for name in names])
        cleared = bool(over) and not self._env.field.any()  # the original calls its time limit a termination too
        if over:
            self.agents = []
        return (
            dict(zip(names, obs, strict=True)),
            dict.fromkeys(names, float(sum(rewards))),
            dict.fromkeys(names, cleared),
            dict.fromkeys(names, bool(over) and not cleared),
            {name: {} for name in names},
        )

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()
