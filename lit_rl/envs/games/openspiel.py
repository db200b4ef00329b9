"""OpenSpiel's turn-based games as PettingZoo environments."""

from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

from lit_rl.envs.games.sides import SIDE_KEY
from lit_rl.errors import ConfigError, did_you_mean, import_extra

# OpenSpiel's types tell neither which games have partners, nor that the players of these two share one payoff.
WITH_PARTNERS = ("bridge", "dou_dizhu", "euchre", "skat", "spades", "team_dominoes", "tiny_bridge_4p")
SHARED_PAYOFF = ("lewis_signaling", "trade_comm")
SEED_PARAMETER = "rng_seed"


class OpenSpielGame(AECEnv):
    """One of OpenSpiel's turn-based games as a PettingZoo environment.

    Unlike shimmy's adapter it builds only the observations that are asked for, and a seed settles all chance.

    Args:
        game: OpenSpiel's name for it, such as `backgammon`.
        render_mode: `ansi` gives the position as text.
        ignore_type: Allow a cooperative game against opponents, and a competitive one as a team.
        **parameters: The game's own.
    """

    metadata: ClassVar[dict[str, Any]] = {"name": "openspiel", "render_modes": ["ansi"], "render_fps": 1}

    def __init__(self, game: str, render_mode: str | None = None, ignore_type: bool = False, **parameters: Any) -> None:
        super().__init__()
        pyspiel = import_extra("pyspiel", f"The game {game}", "games")
        kinds = {kind.short_name: kind for kind in pyspiel.registered_games()}
        if game not in kinds:
            raise ConfigError(f"OpenSpiel has no game {game}.{did_you_mean(game, kinds)}")
        kind = kinds[game]
        unknown = set(parameters) - set(kind.parameter_specification)
        if unknown:
            raise ConfigError(f"{game} has no parameter {min(unknown)}; it has {list(kind.parameter_specification)}.")
        has_tensor = kind.provides_observation_tensor or kind.provides_information_state_tensor
        if kind.dynamics != pyspiel.GameType.Dynamics.SEQUENTIAL or not has_tensor:
            raise ConfigError(f"{game} is not a turn-based game with tensor observations.")
        try:
            self._game = pyspiel.load_game(game, parameters)
        except pyspiel.SpielError as error:
            raise ConfigError(f"Cannot load {game} with {parameters}: {error}") from error
        kind = self._game.get_type()  # parameters can change it
        self._samples_chance = kind.chance_mode == pyspiel.GameType.ChanceMode.SAMPLED_STOCHASTIC
        if self._samples_chance and SEED_PARAMETER not in kind.parameter_specification:
            raise ConfigError(
                f"{game} samples its own chance and has no parameter {SEED_PARAMETER}, so every copy and seed would "
                "get the same deals. Use a game that lists its chance outcomes, or that has this parameter."
            )
        self._load = pyspiel.load_game
        self._name = game
        self._parameters = parameters
        self.is_cooperative = None if ignore_type else _is_cooperative(self._game)
        self._tensor = "observation_tensor" if kind.provides_observation_tensor else "information_state_tensor"
        self._shape = getattr(self._game, f"{self._tensor}_shape")()
        moves = self._game.num_distinct_actions()
        self._seats = {f"player_{seat}": seat for seat in range(self._game.num_players())}
        self.possible_agents = list(self._seats)
        self.render_mode = render_mode
        self._action_space = spaces.Discrete(moves)
        self._observation_space = spaces.Dict(
            observation=spaces.Box(-np.inf, np.inf, self._shape), action_mask=spaces.Box(0, 1, (moves,), np.int8)
        )
        self._rng = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Space:
        return self._observation_space

    def action_space(self, agent: str) -> spaces.Space:
        return self._action_space

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        if self._samples_chance:
            self._reseed_game()
        self._state = self._game.new_initial_state()
        self.agents = list(self.possible_agents)
        self._returns = [0.0] * len(self.agents)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos: dict[str, dict[str, Any]] = {name: {} for name in self.agents}
        if len(self.agents) > 2 and self._name not in WITH_PARTNERS:
            self.infos = {name: {SIDE_KEY: seat} for name, seat in self._seats.items()}
        self.agent_selection = self.agents[0]
        self._settle()

    def step(self, action: Any) -> None:
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self._cumulative_rewards[self.agent_selection] = 0.0
        self._state.apply_action(int(action))
        self._settle()

    def observe(self, agent: str) -> dict[str, np.ndarray]:
        mask = np.zeros(self._action_space.n, np.int8)
        if agent == self.agent_selection and not self._state.is_terminal():
            mask[self._state.legal_actions()] = 1
        tensor = getattr(self._state, self._tensor)(self._seats[agent])
        return {"observation": np.array(tensor, np.float32).reshape(self._shape), "action_mask": mask}

    def searched_move(self, simulations: int, seed: int) -> int:
        """What OpenSpiel's `MCTSBot` plays now, with the settings of OpenSpiel's own example."""
        pyspiel = import_extra("pyspiel", "Tree search", "games")
        if self._game.get_type().information != pyspiel.GameType.Information.PERFECT_INFORMATION:
            raise ConfigError("mcts would see the hidden cards. Use it in a game of perfect information.")
        rollouts = pyspiel.RandomRolloutEvaluator(1, seed)
        bot = pyspiel.MCTSBot(
            self._game,
            rollouts,
            uct_c=2,
            max_simulations=simulations,
            max_memory_mb=1000,
            solve=True,
            seed=seed,
            verbose=False,
        )
        return int(bot.step(self._state))

    def render(self) -> str:
        return str(self._state)

    def close(self) -> None:
        pass

    def _reseed_game(self) -> None:
        """Load a game that samples its own chance anew. A seed among the parameters shifts the one drawn."""
        seed = (int(self._rng.integers(2**31)) + self._parameters.get(SEED_PARAMETER, 0)) % 2**31
        self._game = self._load(self._name, {**self._parameters, SEED_PARAMETER: seed})

    def _settle(self) -> None:
        """Roll the dice or deal until a player is to move, and pay what has changed."""
        state = self._state
        while state.is_chance_node():
            outcomes, chances = zip(*state.chance_outcomes(), strict=True)
            state.apply_action(outcomes[np.cumsum(chances[:-1]).searchsorted(self._rng.random(), side="right")])
        before = self._returns
        self._returns = state.returns()
        over = state.is_terminal()
        self.rewards = {name: self._returns[seat] - before[seat] for name, seat in self._seats.items()}
        self._accumulate_rewards()
        self.terminations = dict.fromkeys(self.agents, over)
        if not over:
            self.agent_selection = self.agents[state.current_player()]


def _is_cooperative(game: Any) -> bool | None:
    """Whether all players share one payoff. None for a game that can be played either way."""
    kind = game.get_type()
    if game.num_players() == 1:
        return None
    if kind.utility.name == "IDENTICAL" or kind.short_name in SHARED_PAYOFF:
        return True
    return None if kind.utility.name == "GENERAL_SUM" else False
