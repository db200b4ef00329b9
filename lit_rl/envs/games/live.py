"""A turn-based game in which the agent moves every seat. A step is one move, and shows the next mover's view."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from lit_rl.envs.base import Step, Turns
from lit_rl.envs.games.players import check_names, is_done, retire, shared_spaces, state_space, zoo_layers
from lit_rl.envs.gym.adapter import EnvAdapter, Handover, PlayerStep, raw_mask
from lit_rl.envs.gym.batching import PythonEnvs
from lit_rl.envs.keys import Keys
from lit_rl.errors import EnvError
from lit_rl.spaces.values import MisfitError, to_flag, to_reward
from lit_rl.types.games import Partnerships, side_of_each_seat

MAX_DEALS = 1000


class LiveAdapter(EnvAdapter):
    """Partners share their rewards. An episode's score is that of the first seat's side."""

    moves_several_seats = True

    def __init__(self, env: Any, keys: Keys, sides: Partnerships | None) -> None:
        self._names = list(env.possible_agents)
        self._seat_of = {name: seat for seat, name in enumerate(self._names)}
        self._sides = side_of_each_seat(sides, len(self._names))
        self._partners = [
            [name for name, other in zip(self._names, self._sides, strict=True) if other == side]
            for side in self._sides
        ]
        is_open = getattr(env.unwrapped, "perfect_information", False) is True
        has_two_equal_sides = max(self._sides) == 1 and 2 * sum(self._sides) == len(self._sides)
        is_duel = has_two_equal_sides and is_open and getattr(env.unwrapped, "zero_sum", True)
        self._has_one_value = is_duel or not any(self._sides)

        self._player_spaces = shared_spaces(env, keys)
        spaces = dataclasses.replace(self._player_spaces, samples=any(self._sides) and not is_open)
        self._reads_state = keys.state
        self._state_space = state_space(env) if keys.state else None
        if self._state_space is not None:
            spaces = dataclasses.replace(spaces, critic_space=self._state_space)
        elif keys.state:  # the critic sees what the other seats do, in their order after the mover
            views = list(spaces.observations.leaves.values()) * (len(self._names) - 1)
            spaces = dataclasses.replace(spaces, critic_space=gym.spaces.Tuple(views))
        super().__init__(env, spaces, zoo_layers(env), keys)

    def describe_table(self) -> tuple[int, bool]:
        """The number of seats, and whether the next mover's value tells the last one's."""
        return len(self._names), self._has_one_value

    def begin(self, seed: int) -> list[PlayerStep]:
        for deal in range(MAX_DEALS):
            self.env.reset(seed=(seed + deal) % 2**31)
            self._last_obs: dict[Any, Any] = {}
            if self._find_mover():
                return [self._show(self.env.agent_selection)]
        raise EnvError(f"No seat had a turn in {MAX_DEALS} games.")

    def move(self, action: list[Any]) -> list[PlayerStep]:
        env = self.env
        name = env.agent_selection
        mover = self._seat_of[name]
        env.step(self._actions.one_to_env(action))
        self.read_intervention(env.infos.get(name, {}), self._actions)
        rewards = self._rewards()
        self._score += rewards[0]
        self._info.add([env.infos.get(name, {})])

        episode = None
        is_cut = False
        if not self._find_mover():
            episode = self.ended_episode(list(env.infos.values()))
            is_cut = not all(to_flag(env.terminations.get(one, True), "terminations") for one in self._names)
        next_name = env.agent_selection if env.agent_selection in env.agents else name
        next_mover = self._seat_of[next_name]
        sign = 1.0 if self._sides[mover] == self._sides[next_mover] else -1.0
        last_views = [self._show(one) for one in self._names] if is_cut else None
        row = self._show(next_name)._replace(
            reward=rewards[mover],
            terminated=episode is not None and not is_cut,
            episode=episode,
            handover=Handover(mover, next_mover, sign, rewards, last_views),
        )
        return [row]

    def _find_mover(self) -> bool:
        """Pass over those who have dropped out. False if the game is over."""
        env = self.env
        if env.agents and not is_done(env, env.agent_selection):
            return True
        if all(is_done(env, name) for name in self._names):
            return False
        while is_done(env, env.agent_selection):
            retire(env, env.agent_selection)
        return True

    def _rewards(self) -> list[float]:
        """What the last move paid each seat's side."""
        paid = self.env.rewards
        check_names(paid, self._seat_of.keys(), "a reward")
        if not any(map(to_reward, paid.values())):
            return [0.0] * len(self._names)
        rewards = [sum(to_reward(paid.get(name, 0.0)) for name in side) / len(side) for side in self._partners]
        if self._has_one_value and any(self._sides):
            first, second = rewards[0], rewards[self._sides.index(1)]
            if abs(first + second) > 1e-6 * abs(first):
                raise MisfitError(
                    f"the rewards {first:g} and {second:g} for its two sides", "Set zero_sum = False on it"
                )
        return rewards

    def _show(self, name: Any) -> PlayerStep:
        obs = self._observe(name)
        leaves = self._player_spaces.split(obs)
        critic = self.spaces.critic
        if critic is not None and self._state_space is not None:
            leaves += critic.split(self.env.state())
        elif self._reads_state:
            seat = self._seat_of[name]
            for other in self._names[seat + 1 :] + self._names[:seat]:
                leaves += self._player_spaces.split(self._observe(other))
        mask = raw_mask(self._observations, obs, self.env.infos.get(name, {}))
        return PlayerStep(leaves, None if mask is None else self._actions.flatten_mask(mask))

    def _observe(self, name: Any) -> Any:
        """A seat that has left the game keeps its last observation."""
        if name in self.env.agents or name not in self._last_obs:
            self._last_obs[name] = self.env.observe(name)
        return self._last_obs[name]


class LiveEnvs(PythonEnvs):
    """Games in a `LiveAdapter`. Each step also has its `turns`."""

    def __init__(self, make: Callable[[], EnvAdapter], count: int, name: str, vectorization: str = "sync") -> None:
        super().__init__(make, count, name, vectorization)
        self.table_size, self.has_one_value = self._call("describe_table")

    def _stack(self, copies: Sequence[int], by_copy: list[list[PlayerStep]], chosen: np.ndarray | None = None) -> Step:
        step = super()._stack(copies, by_copy, chosen)
        handovers = [row.handover for (row,) in by_copy if row.handover is not None]
        if not handovers:
            return step
        last_views = {}
        for position, handover in enumerate(handovers):
            if handover.last_views is not None:
                rows = [[view._replace(episode=step.episodes[position])] for view in handover.last_views]
                last_views[position] = super()._stack([copies[position]] * len(rows), rows).reached
        movers, next_movers, signs, rewards, _ = zip(*handovers, strict=True)
        turns = Turns(
            np.array(movers),
            np.array(next_movers),
            np.array(signs, np.float32),
            np.array(rewards, np.float32),
            last_views,
        )
        return step._replace(turns=turns)
