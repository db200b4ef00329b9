"""A turn-based game in an adapter: the agent takes one seat or one side, and opponents move within its steps."""

import collections
from typing import Any

import numpy as np

from lit_rl.envs.games.opponents import Opponent, Pool, Turn
from lit_rl.envs.games.players import check_names, is_done, retire, shared_spaces, zoo_layers
from lit_rl.envs.games.sides import Sides
from lit_rl.envs.gym.adapter import EnvAdapter, PlayerStep, raw_mask
from lit_rl.envs.keys import Keys
from lit_rl.errors import EnvError
from lit_rl.spaces.values import to_flag, to_reward
from lit_rl.types.games import Partnerships, side_of_each_seat
from lit_rl.types.protocols import PolicyState

MAX_DEALS = 1000


class MatchAdapter(EnvAdapter):
    """A game against opponents. A step's reward is all that the agent gets until its next turn, whoever moved.

    The opponents' moves are logged, so a saved game comes back without them.
    """

    def __init__(self, env: Any, opponent: Opponent, keys: Keys, sides: Partnerships | None = None) -> None:
        """With `sides`, the agent moves all seats of one of them, and earns their mean."""
        super().__init__(env, shared_spaces(env, keys), zoo_layers(env), keys)
        self._names = list(env.possible_agents)
        self.seats = len(self._names)
        self._side_of = dict(zip(self._names, side_of_each_seat(sides, self.seats), strict=True))
        self.moves_several_seats = len(set(self._side_of.values())) < self.seats
        self._has_given_sides = sides is not None
        self._opponent = opponent
        self._pool = Pool()
        self._saved_replies: collections.deque[list[Any]] = collections.deque()  # while a saved game is played again
        self._sides: Sides | None = None

    def set_pool(self, pool: Pool) -> None:
        self._pool = pool

    def begin(self, seed: int) -> list[PlayerStep]:
        self._me = self._names[seed % self.seats]
        self._my_side = [name for name in self._names if self._side_of[name] == self._side_of[self._me]]
        self._rng = np.random.default_rng([seed, 1])
        self._pool_place = self._pool.draw(self._rng)
        self._replies: list[list[Any]] = []
        for deal in range(MAX_DEALS):  # a game can end before the agent's first turn, as when all others fold
            self.env.reset(seed=(seed + deal) % 2**31)
            self._totals = dict.fromkeys(self._names, 0.0)
            self._paid = dict.fromkeys(self._names, 0.0)
            self._memories: dict[str, PolicyState] = {str(name): {} for name in self._names}
            if len(self._names) > 2:
                self._sides = Sides(self._names, self._me, self._side_of if self._has_given_sides else None)
                self._sides.note({}, self.env.infos)
            self._let_others_move()
            if not self._is_over():
                obs, mask = self._look(self._me)
                return [PlayerStep(self.spaces.split(obs), mask)]
        raise EnvError(f"{self._me} had no turn in {MAX_DEALS} games.")

    def move(self, action: list[Any]) -> list[PlayerStep]:
        self._play(action)
        self.read_intervention(self.env.infos.get(self._me, {}), self._actions)
        self._let_others_move()
        me = self._me
        self._score = sum(self._totals[name] for name in self._my_side) / len(self._my_side)
        infos = [self.env.infos.get(me, {})]
        self._info.add(infos)
        episode = self.ended_episode(infos, self._result()) if self._is_over() else None
        obs, mask = self._look(me)
        terminated = to_flag(self.env.terminations.get(me, True), "terminations")
        reward = sum(map(self._pay, self._my_side)) / len(self._my_side)
        return [PlayerStep(self.spaces.split(obs), mask, reward, terminated, episode)]

    def state_dict(self) -> dict[str, Any]:
        opponents = {"place": self._pool_place, "rng": self._rng.bit_generator.state, "memories": self._memories}
        return {**super().state_dict(), "replies": list(self._replies), "opponents": opponents}

    def restore(self, saved: dict[str, Any]) -> list[PlayerStep] | None:
        self._saved_replies.extend(saved["replies"])
        rows = super().restore(saved)
        self._saved_replies.clear()
        opponents = saved["opponents"]
        self._pool_place = opponents["place"]
        self._memories = opponents["memories"]
        self._rng.bit_generator.state = opponents["rng"]
        return rows

    def _is_over(self) -> bool:
        return all(is_done(self.env, name) for name in self._my_side)

    def _let_others_move(self) -> None:
        """Go on until it is the turn of one of the agent's seats, which then is `_me`."""
        env = self.env
        while not self._is_over():
            name = env.agent_selection
            if is_done(env, name):
                retire(env, name)
                continue
            if name in self._my_side:
                self._me = name
                return
            reward = self._pay(name)
            self._replies.append(self._saved_replies.popleft() if self._saved_replies else self._reply(name, reward))
            self._play(self._replies[-1])

    def _reply(self, name: Any, reward: float) -> list[Any]:
        obs, mask = self._look(name)
        opponent = self._pool.member(self._pool_place) or self._opponent
        return opponent.legal_move(Turn(obs, mask, reward, self._memories[str(name)], self._rng, self.spaces, self.env))

    def _play(self, action: list[Any]) -> None:
        self.env.step(self._actions.one_to_env(action))
        check_names(self.env.rewards, self._totals.keys(), "a reward")
        for name, reward in self.env.rewards.items():
            self._totals[name] += to_reward(reward)
        if self._sides is not None:
            self._sides.note({name: to_reward(reward) for name, reward in self.env.rewards.items()}, self.env.infos)

    def _result(self) -> int | None:
        """1 for a win, 0 for a draw and −1 for a loss. None in a game of one seat."""
        if self._sides is not None:
            return self._sides.result(self._totals)
        if len(self._names) == 1:
            return None
        (other,) = (total for name, total in self._totals.items() if name != self._me)
        return (self._score > other) - (self._score < other)

    def _pay(self, name: Any) -> float:
        """What a player has earned since it was last paid."""
        reward = self._totals[name] - self._paid[name]
        self._paid[name] = self._totals[name]
        return reward

    def _look(self, name: Any) -> tuple[Any, np.ndarray | None]:
        obs = self.env.observe(name)
        mask = raw_mask(self._observations, obs, self.env.infos.get(name, {}))
        return obs, None if mask is None else self._actions.flatten_mask(mask)
