"""PettingZoo environments in which the agent moves all players."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from lit_rl.core.errors import ConfigError
from lit_rl.envs.base import Episode, Keys
from lit_rl.envs.games.players import check_names, is_done, shared_spaces, zoo_layers
from lit_rl.envs.python.adapter import EnvAdapter, Outcome
from lit_rl.spaces.values import MisfitError, to_flag, to_info, to_reward


class TeamOutcome(NamedTuple):
    players: list[Outcome]
    alive: list[bool]  # who acts next
    left: list[bool]  # whose own episode ended with this step
    stayed: list[bool]  # who acted, and acts again
    episode: Episode | None = None


class ParallelAdapter(EnvAdapter):
    """One row for each possible player, whether present or not.

    A name that is reused says so in its info: `alive` is False while no player holds it, and `new_agent` is True
    in the step in which one takes it.
    """

    def __init__(self, env: Any, keys: Keys = Keys()) -> None:
        shared = shared_spaces(env, keys.observations)
        self._names = list(env.possible_agents)
        team = dataclasses.replace(shared, players=tuple(map(str, self._names)))
        super().__init__(env, team, zoo_layers(env), keys.success)
        self._blank = list(self._observations.blank().values())
        self._masked = self._observations.holds_mask

    def begin(self, seed: int) -> TeamOutcome:
        obs, infos = self.env.reset(seed=seed)
        self._alive = self._find_alive(infos)
        self._masked |= any(
            self.raw_mask(obs[name], infos.get(name, {})) is not None for name in self.env.agents if name in obs
        )
        rows = [self._row(name, alive, obs, infos) for name, alive in zip(self._names, self._alive, strict=True)]
        return TeamOutcome(rows, self._alive, [False] * len(rows), [False] * len(rows))

    def move(self, action: list[Any]) -> TeamOutcome:
        env, present = self.env, set(self.env.agents)
        moves = {name: own for name, own in zip(self._names, action, strict=True) if name in present}
        obs, rewards, terminations, truncations, infos = env.step(
            {name: self._actions.one_to_env(own) for name, own in moves.items()}
        )
        for what, values in (("a reward", rewards), ("a termination", terminations), ("a truncation", truncations)):
            check_names(values, self._names, what)
        rewards = {name: to_reward(reward) for name, reward in rewards.items()}
        self._score += sum(rewards.values()) / len(self._names)
        acted, self._alive = self._alive, self._find_alive(infos)
        rows, left = [], []
        for name, was_alive, alive in zip(self._names, acted, self._alive, strict=True):
            info = infos.get(name, {})
            replaced = was_alive and _flag(info, "new_agent")
            left.append(was_alive and (replaced or not alive))
            cut = to_flag(truncations.get(name, False), "truncations") and _flag(info, "alive", True) and not replaced
            terminated = to_flag(terminations.get(name, False), "terminations")
            terminated = left[-1] and (terminated or not cut)
            reward = 0.0 if replaced else rewards.get(name, 0.0)  # it would be the newcomer's
            rows.append(self._row(name, alive, obs, infos)._replace(reward=reward, terminated=terminated))
        episode = None if env.agents else Episode(self._score, self._length, self.success(list(infos.values())))
        stayed = [was_alive and not gone for was_alive, gone in zip(acted, left, strict=True)]
        return TeamOutcome(rows, self._alive, left, stayed, episode)

    def _find_alive(self, infos: dict[Any, Any]) -> list[bool]:
        present = set(self.env.agents)
        return [name in present and _flag(to_info(infos.get(name, {})), "alive", True) for name in self._names]

    def _row(self, name: Any, alive: bool, obs: dict[Any, Any], infos: dict[Any, Any]) -> Outcome:
        if alive and name not in obs:
            raise MisfitError(f"no observation for {name}", "Give one for each player in `agents`")
        mask = self.raw_mask(obs[name], infos.get(name, {})) if name in obs else None
        mask = None if mask is None else self._actions.flatten_mask(mask)
        if self._masked and not alive and (mask is None or not self._actions.has_legal_action(mask)):
            mask = np.ones(self._actions.mask_size, bool)
        return Outcome(self._observations.split(obs[name]) if name in obs else self._blank, mask)


class TurnsAdapter(EnvAdapter):
    """A cooperative turn-based game. Every player sees every step, and those who wait take an added pass action."""

    def __init__(self, env: Any, keys: Keys = Keys()) -> None:
        shared = shared_spaces(env, keys.observations)
        if not isinstance(own := shared.action_space, spaces.Discrete):
            raise ConfigError(f"A cooperative turn-based game needs Discrete actions, not {own}.")
        self._names, with_pass = list(env.possible_agents), spaces.Discrete(own.n + 1, start=own.start)
        team = dataclasses.replace(shared, action_space=with_pass, players=tuple(map(str, self._names)), can_pass=True)
        super().__init__(env, team, zoo_layers(env), keys.success)
        self._moves, self._passing = shared.actions, np.arange(own.n + 1) == own.n

    def begin(self, seed: int) -> TeamOutcome:
        self.env.reset(seed=seed)
        self._leaves: dict[Any, list[Any]] = {}
        return self._outcome({}, over=False)

    def move(self, action: list[Any]) -> TeamOutcome:
        env = self.env
        env.step(self._actions.one_to_env(action[self._names.index(env.agent_selection)]))
        check_names(env.rewards, self._names, "a reward")
        rewards = {name: to_reward(reward) for name, reward in env.rewards.items()}
        self._score += sum(rewards.values()) / len(self._names)
        over = all(is_done(env, name) for name in self._names)
        while not over and is_done(env, env.agent_selection):
            env.step(None)
        return self._outcome(rewards, over)

    def _outcome(self, rewards: dict[Any, float], over: bool) -> TeamOutcome:
        env, rows = self.env, []
        terminated = over and not any(env.truncations.values())
        for name in self._names:
            mask = self._passing
            if name in env.agents:  # one who has dropped out keeps passing
                obs = env.observe(name)
                self._leaves[name] = self._observations.split(obs)
                if name == env.agent_selection and not terminated:
                    legal = self.raw_mask(obs, env.infos.get(name, {}))
                    mask = ~mask if legal is None else np.append(self._moves.flatten_mask(legal), False)
                    mask = self._passing if over and not mask.any() else mask
            rows.append(Outcome(self._leaves[name], mask, rewards.get(name, 0.0), terminated))
        episode = Episode(self._score, self._length, self.success(list(env.infos.values()))) if over else None
        return TeamOutcome(rows, [not over] * len(rows), [over] * len(rows), [not over] * len(rows), episode)


def _flag(info: Mapping[str, Any], key: str, default: bool = False) -> bool:
    return to_flag(info[key], f'info["{key}"]') if key in info else default
