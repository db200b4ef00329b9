"""OpenSpiel's turn-based games: their rules, and the same as PettingZoo environments."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from lit_rl.envs.games.game_env import GameEnv
from lit_rl.envs.games.openspiel_views import views_of
from lit_rl.errors import ConfigError, did_you_mean, import_extra
from lit_rl.types.games import Game

PREFIX = "openspiel/"

# OpenSpiel's types tell neither which games have partners, nor that the players of these two share one payoff.
ACROSS_THE_TABLE = ("bridge", "euchre", "spades", "team_dominoes", "tiny_bridge_4p")
WITH_PARTNERS = (*ACROSS_THE_TABLE, "dou_dizhu", "skat")  # those of the last two change with the bidding
SHARED_PAYOFF = ("lewis_signaling", "trade_comm")
UNDOES_MOVES = ("backgammon",)  # a copy holds the whole history, and costs ten times as much as taking a move back
SEED_PARAMETER = "rng_seed"

SpielState = Any  # pyspiel is optional, and has no types


class OpenSpielRules(Game[SpielState]):
    """One of OpenSpiel's turn-based games as a `lit_rl.Game`.

    Args:
        name: OpenSpiel's name for it, such as `backgammon`.
        information_state: A seat sees all that it has learned in the game, and not only what lies before it.
        **parameters: The game's own.
    """

    def __init__(self, name: str, information_state: bool = False, **parameters: Any) -> None:
        self.name = name
        self.parameters = parameters
        self.spiel_game = _load(name, parameters)
        kind = self.spiel_game.get_type()
        if information_state and not kind.provides_information_state_tensor:
            raise ConfigError(f"OpenSpiel has no information state for {name}. Drop information_state.")
        self._recalls = information_state or not kind.provides_observation_tensor
        if self._recalls:
            self.observation_shape = tuple(self.spiel_game.information_state_tensor_shape())
        else:
            self.observation_shape = tuple(self.spiel_game.observation_tensor_shape())
        self.moves = self.spiel_game.num_distinct_actions()
        self.seats = self.spiel_game.num_players()
        self.perfect_information = kind.information.name == "PERFECT_INFORMATION"
        self.zero_sum = kind.utility.name == "ZERO_SUM"
        self.samples_chance = kind.chance_mode.name == "SAMPLED_STOCHASTIC"
        self.max_return = self.spiel_game.max_utility()
        if not self._recalls:
            views = views_of(name, self.spiel_game.get_parameters(), self.observation_shape, self.moves)
            self.symmetries, self.mirror = views

    def new_state(self) -> SpielState:
        return self.spiel_game.new_initial_state()

    def movers(self, states: Sequence[SpielState]) -> list[int]:
        return [state.current_player() for state in states]  # it has our numbers for chance and for the end

    def legal_moves(self, states: Sequence[SpielState]) -> list[list[int]]:
        return [state.legal_actions() for state in states]

    def chances(self, states: Sequence[SpielState]) -> list[dict[int, float]]:
        return [dict(state.chance_outcomes()) for state in states]

    def children(self, states: Sequence[SpielState], moves: Sequence[int]) -> list[SpielState]:
        return [state.child(move) for state, move in zip(states, moves, strict=True)]

    def observations(self, states: Sequence[SpielState], seats: Sequence[int]) -> np.ndarray:
        if self._recalls:
            rows = [state.information_state_tensor(seat) for state, seat in zip(states, seats, strict=True)]
            return np.array(rows, np.float32).reshape(-1, *self.observation_shape)
        observe = self._observer.set_from  # ten times as fast as `observation_tensor`, which makes a list
        tensor = self._observer.tensor
        table = np.empty((len(states), len(tensor)), np.float32)
        for row, (state, seat) in enumerate(zip(states, seats, strict=True)):
            observe(state, seat)
            table[row] = tensor
        return table.reshape(-1, *self.observation_shape)

    def afterstates(
        self, states: Sequence[SpielState], moves: Sequence[Sequence[int]], seats: Sequence[int]
    ) -> tuple[ArrayLike, Sequence[int] | np.ndarray]:
        if self.name not in UNDOES_MOVES:
            return super().afterstates(states, moves, seats)
        observe = self._observer.set_from
        tensor = self._observer.tensor
        table = np.empty((sum(map(len, moves)), len(tensor)), np.float32)
        movers: list[int] = []
        for original, of_state, seat in zip(states, moves, seats, strict=True):
            state = original.clone()
            mover = state.current_player()
            for move in of_state:
                state.apply_action(move)
                observe(state, seat)
                table[len(movers)] = tensor
                movers.append(state.current_player())
                state.undo_action(mover, move)
        return table.reshape(-1, *self.observation_shape), movers

    def returns(self, states: Sequence[SpielState]) -> list[list[float]]:
        return [state.returns() for state in states]

    def move_name(self, state: SpielState, move: int) -> str:
        return str(state.action_to_string(move))

    def render(self, state: SpielState, seat: int | None) -> str:
        kind = self.spiel_game.get_type()
        if seat is not None and not self.perfect_information:
            if kind.provides_information_state_string:
                return str(state.information_state_string(seat))
            if kind.provides_observation_string:
                return str(state.observation_string(seat))
        return super().render(state, seat)

    def searched_move(self, state: SpielState, simulations: int, seed: int) -> int:
        """What OpenSpiel's `MCTSBot` plays, with the settings of OpenSpiel's own example."""
        pyspiel = import_extra("pyspiel", "Tree search", "games")
        if not self.perfect_information:
            raise ConfigError("mcts would see the hidden cards. Use it in a game of perfect information.")
        bot = pyspiel.MCTSBot(
            self.spiel_game,
            pyspiel.RandomRolloutEvaluator(1, seed),
            uct_c=2,
            max_simulations=simulations,
            max_memory_mb=1000,
            solve=True,
            seed=seed,
            verbose=False,
        )
        return int(bot.step(state))

    @functools.cached_property
    def _observer(self) -> Any:
        return import_extra("open_spiel.python.observation", "OpenSpiel", "games").make_observation(self.spiel_game)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_observer"}


class OpenSpielGame(GameEnv):
    """One of OpenSpiel's turn-based games as a PettingZoo environment.

    Unlike shimmy's adapter it builds only the observations that are asked for, and a seed settles all chance.

    Args:
        game: OpenSpiel's name for it, such as `backgammon`.
        render_mode: `ansi` gives the position as text.
        ignore_type: Allow a cooperative game against opponents, and a competitive one as a team.
        information_state: A seat sees all that it has learned in the game, and not only what lies before it.
        **parameters: The game's own.
    """

    metadata: ClassVar[dict[str, Any]] = {**GameEnv.metadata, "name": "openspiel"}
    game: OpenSpielRules

    def __init__(
        self,
        game: str,
        render_mode: str | None = None,
        ignore_type: bool = False,
        information_state: bool = False,
        **parameters: Any,
    ) -> None:
        super().__init__(OpenSpielRules(game, information_state, **parameters), render_mode)
        self.is_cooperative = None if ignore_type else _is_cooperative(self.game.spiel_game)
        if game in WITH_PARTNERS:
            self._side_of_seats = None  # their payoffs tell

    def _new_state(self) -> SpielState:
        """A game that samples its own chance is loaded anew. A seed among its parameters shifts the one drawn."""
        rules = self.game
        if not rules.samples_chance:
            return rules.new_state()
        seed = (int(self._rng.integers(2**31)) + rules.parameters.get(SEED_PARAMETER, 0)) % 2**31
        pyspiel = import_extra("pyspiel", f"The game {rules.name}", "games")
        return pyspiel.load_game(rules.name, {**rules.parameters, SEED_PARAMETER: seed}).new_initial_state()


def partnerships_of(env: object) -> list[list[int]] | None:
    """The sides of the game with this id, if it is one of OpenSpiel's in which they are fixed."""
    if isinstance(env, str) and env.startswith(PREFIX) and env.removeprefix(PREFIX) in ACROSS_THE_TABLE:
        return [[0, 2], [1, 3]]
    return None


def _load(name: str, parameters: Mapping[str, Any]) -> Any:
    pyspiel = import_extra("pyspiel", f"The game {name}", "games")
    kinds = {kind.short_name: kind for kind in pyspiel.registered_games()}
    if name not in kinds:
        raise ConfigError(f"OpenSpiel has no game {name}.{did_you_mean(name, kinds)}")
    kind = kinds[name]
    unknown = set(parameters) - set(kind.parameter_specification)
    if unknown:
        raise ConfigError(f"{name} has no parameter {min(unknown)}; it has {list(kind.parameter_specification)}.")
    has_tensor = kind.provides_observation_tensor or kind.provides_information_state_tensor
    if kind.dynamics != pyspiel.GameType.Dynamics.SEQUENTIAL or not has_tensor:
        raise ConfigError(f"{name} is not a turn-based game with tensor observations.")
    try:
        game = pyspiel.load_game(name, parameters)
        if game.get_type().provides_observation_tensor:
            game.observation_tensor_shape()  # some claim one that they lack
    except pyspiel.SpielError as error:
        raise ConfigError(f"Cannot load {name} with {parameters}: {error}") from error
    kind = game.get_type()  # parameters can change it
    if kind.chance_mode.name == "SAMPLED_STOCHASTIC" and SEED_PARAMETER not in kind.parameter_specification:
        raise ConfigError(
            f"{name} samples its own chance and has no parameter {SEED_PARAMETER}, so every copy and seed would "
            "get the same deals. Use a game that lists its chance outcomes, or that has this parameter."
        )
    return game


def _is_cooperative(game: Any) -> bool | None:
    """Whether all players share one payoff. None for a game that can be played either way."""
    kind = game.get_type()
    if game.num_players() == 1:
        return None
    if kind.utility.name == "IDENTICAL" or kind.short_name in SHARED_PAYOFF:
        return True
    return None if kind.utility.name == "GENERAL_SUM" else False
