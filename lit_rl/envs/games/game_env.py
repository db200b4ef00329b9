"""A `Game` as a PettingZoo environment."""

from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

from lit_rl.envs.games.sides import SIDE_KEY
from lit_rl.errors import ConfigError
from lit_rl.types.games import POSITION_KEY, Game, Position, drawn_outcome, side_of_each_seat


class GameEnv(AECEnv):
    """A `lit_rl.Game` as a PettingZoo environment, in which a seed settles all chance.

    The mover's info holds the `position`, which agents that look ahead need.

    Args:
        game: The rules.
        render_mode: `ansi` gives the position as text.
    """

    metadata: ClassVar[dict[str, Any]] = {"name": "game", "render_modes": ["ansi"], "render_fps": 1}

    def __init__(self, game: Game[Any], render_mode: str | None = None) -> None:
        super().__init__()
        self.game = game
        self.render_mode = render_mode
        self.perfect_information = game.perfect_information
        self.zero_sum = game.zero_sum
        self._seats = {f"player_{seat}": seat for seat in range(game.seats)}
        self.possible_agents = list(self._seats)
        self._side_of_seats: list[int] | None = side_of_each_seat(game.sides, game.seats)
        self.is_cooperative = None
        if game.seats > 1 and game.sides is not None and len(game.sides) == 1:
            self.is_cooperative = True
        self._action_space = spaces.Discrete(game.moves)
        self._observation_space = spaces.Dict(
            observation=spaces.Box(-np.inf, np.inf, tuple(game.observation_shape)),
            action_mask=spaces.Box(0, 1, (game.moves,), np.int8),
        )
        self._rng = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Space:
        return self._observation_space

    def action_space(self, agent: str) -> spaces.Space:
        return self._action_space

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self._state = self._new_state()
        self.agents = list(self.possible_agents)
        self._returns = [0.0] * len(self.agents)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.truncations = dict.fromkeys(self.agents, False)
        self.agent_selection = self.agents[0]
        self._settle()

    def step(self, action: Any) -> None:
        if self._is_over:
            return self._was_dead_step(action)
        if action not in self._legal_moves:
            raise ConfigError(f"{self.agent_selection} cannot play {action}. The legal moves are {self._legal_moves}.")
        self._cumulative_rewards[self.agent_selection] = 0.0
        (self._state,) = self.game.children([self._state], [int(action)])
        self._settle()

    def observe(self, agent: str) -> dict[str, np.ndarray]:
        mask = np.zeros(self.game.moves, np.int8)
        if agent == self.agent_selection:
            mask[self._legal_moves] = 1
        observations = np.array(self.game.observations([self._state], [self._seats[agent]]), np.float32)
        return {"observation": observations[0], "action_mask": mask}

    def render(self) -> str:
        return self.game.render(self._state, None)

    def close(self) -> None:
        pass

    def _new_state(self) -> Any:
        return self.game.new_state()

    def _settle(self) -> None:
        """Roll the dice or deal until a player is to move, and pay what has changed."""
        game = self.game
        states = [self._state]
        (mover,) = game.movers(states)
        while mover == Game.CHANCE:
            outcome = drawn_outcome(game.chances(states)[0], self._rng.random())
            states = list(game.children(states, [outcome]))
            (mover,) = game.movers(states)
        (self._state,) = states

        before = self._returns
        self._returns = np.asarray(game.returns(states), float)[0].tolist()
        self.rewards = {name: self._returns[seat] - before[seat] for name, seat in self._seats.items()}
        self._accumulate_rewards()
        self._is_over = bool(mover == Game.OVER)
        self.terminations = dict.fromkeys(self.agents, self._is_over)
        self.infos: dict[str, dict[str, Any]] = {name: {} for name in self.agents}
        if game.seats > 2 and self._side_of_seats is not None:
            self.infos = {name: {SIDE_KEY: self._side_of_seats[seat]} for name, seat in self._seats.items()}
        self._legal_moves = []
        if not self._is_over:
            self._legal_moves = list(game.legal_moves(states)[0])
            self.agent_selection = self.agents[mover]
            self.infos[self.agent_selection][POSITION_KEY] = Position(game, self._state)
