"""Plays a few games at random, to refuse rules that break the `Game` protocol before anything learns from them."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from lit_rl.errors import EnvError, LitRLError, check_count, check_number
from lit_rl.types.games import Game, State, drawn_outcome, side_of_each_seat

GAMES = 4
MOST_MOVES = 200  # of each, with those of chance

T = TypeVar("T")


def check_game(game: Game[State]) -> None:
    """Raise an `EnvError` that names the first fault found."""
    _check_attributes(game)
    checker = Checker(game)
    rng = np.random.default_rng(0)
    states = [checker.call(game.new_state) for _ in range(GAMES)]
    if not checker.look_alike(states[:1] * GAMES, states):
        raise checker.fault("new_state", "different states", "Let Game.CHANCE deal, and draw no random numbers")
    for _ in range(MOST_MOVES):
        states = checker.play_one_move(states, rng)
        if not states:
            return


class Checker(Generic[State]):
    """Calls a game's methods, and checks what they give."""

    def __init__(self, game: Game[State]) -> None:
        self.game = game

    def play_one_move(self, states: list[State], rng: np.random.Generator) -> list[State]:
        """The states after a random move, without those of games that were over."""
        game = self.game
        movers = self._movers(states)
        self._check_returns(states)
        for seat in range(game.seats):
            shown = [state for state, mover in zip(states, movers, strict=True) if mover != Game.CHANCE]
            if shown:
                self.observations(shown, seat)
        running = [(state, mover) for state, mover in zip(states, movers, strict=True) if mover != Game.OVER]
        if not running:
            return []
        states = [state for state, _ in running]
        moves = [self._random_move(state, mover, rng) for state, mover in running]

        before = self._signature(states)
        children = self._each(game.children, states, moves)
        if self._signature(states) != before:
            raise self.fault("children", "states that it had changed in place", "Copy a state before you change it")
        if not self.look_alike(children, self._each(game.children, states, moves)):
            raise self.fault("children", "different states for the same move", "Let Game.CHANCE throw the dice")
        one_by_one = [self._signature([child])[0] for child in children]
        if self._signature(children) != one_by_one:
            raise self.fault("observations", "other rows for a batch than for its states alone", "Keep them apart")
        return children

    def look_alike(self, states: Sequence[State], others: Sequence[State]) -> bool:
        return self._signature(states) == self._signature(others)

    def call(self, method: Callable[..., T], *arguments: object) -> T:
        try:
            return method(*arguments)
        except LitRLError:
            raise
        except Exception as error:  # the user's code can fail in any way
            name = f"{type(self.game).__name__}.{method.__name__}"
            raise EnvError(f"{name} raised {type(error).__name__}: {error}") from error

    def fault(self, method: str, found: str, fix: str) -> EnvError:
        return EnvError(f"{type(self.game).__name__}.{method} gave {found}. {fix}.")

    def _each(self, method: Callable[..., Any], states: Sequence[State], *arguments: object) -> list[Any]:
        answers = self.call(method, states, *arguments)
        if not isinstance(answers, Sequence | np.ndarray) or len(answers) != len(states):
            found = f"{answers!r:.60} for {len(states)} state(s)"
            raise self.fault(method.__name__, found, "Return a list with one entry for each state")
        return list(answers)

    def _signature(self, states: Sequence[State]) -> list[object]:
        """All that the protocol shows of each state, in a form that `==` compares."""
        signature: list[object] = []
        for state, mover, returns in zip(states, self._movers(states), self._returns(states), strict=True):
            options = None
            if mover != Game.OVER:
                method = self.game.chances if mover == Game.CHANCE else self.game.legal_moves
                options = repr(self._each(method, [state]))
            signature.append([mover, returns.tolist(), options])
        shown = [place for place, mover in enumerate(self._movers(states)) if mover != Game.CHANCE]
        for seat in range(self.game.seats if shown else 0):
            for place, obs in zip(shown, self.observations([states[place] for place in shown], seat), strict=True):
                signature[place] = [signature[place], obs.tobytes()]
        return signature

    def _movers(self, states: Sequence[State]) -> list[int]:
        movers = self._each(self.game.movers, states)
        allowed = [Game.CHANCE, Game.OVER, *range(self.game.seats)]
        for mover in movers:
            if not _is_whole(mover) or mover not in allowed:
                fix = f"Give a seat from 0 to {self.game.seats - 1}, Game.CHANCE or Game.OVER"
                raise self.fault("movers", f"{mover!r:.60}", fix)
        return movers

    def _random_move(self, state: State, mover: int, rng: np.random.Generator) -> int:
        if mover == Game.CHANCE:
            (chances,) = self._each(self.game.chances, [state])
            is_mapping = isinstance(chances, Mapping) and all(_is_whole(key) and key >= 0 for key in chances)
            if not (is_mapping and math.isclose(sum(chances.values()), 1, abs_tol=1e-4) and min(chances.values()) >= 0):
                fix = (
                    "Give a dictionary from outcomes, which are whole numbers from 0, to probabilities that add up to 1"
                )
                raise self.fault("chances", f"{chances!r:.80}", fix)
            return drawn_outcome(chances, rng.random())

        (moves,) = self._each(self.game.legal_moves, [state])
        is_list = isinstance(moves, Sequence | np.ndarray)
        if is_list and not len(moves):
            raise self.fault("legal_moves", f"none for seat {mover}", "Add a move that passes, or end the game")
        are_moves = is_list and all(_is_whole(move) and 0 <= move < self.game.moves for move in moves)
        if not are_moves or len(set(moves)) < len(moves):
            fix = f"List the numbers of the moves, from 0 to {self.game.moves - 1} and each once, and not a mask"
            raise self.fault("legal_moves", f"{moves!r:.80}", fix)
        return int(moves[rng.integers(len(moves))])

    def observations(self, states: Sequence[State], seat: int) -> np.ndarray:
        obs = self.call(self.game.observations, states, [seat] * len(states))
        return self._numbers("observations", obs, (len(states), *self.game.observation_shape))

    def _returns(self, states: Sequence[State]) -> np.ndarray:
        return self._numbers("returns", self.call(self.game.returns, states), (len(states), self.game.seats))

    def _check_returns(self, states: Sequence[State]) -> None:
        game = self.game
        sides = np.array(side_of_each_seat(game.sides, game.seats))
        if not game.zero_sum or not sides.any():
            return
        for returns in self._returns(states):
            total = sum(returns[sides == side].mean() for side in set(sides))
            if abs(total) > 1e-4 * np.abs(returns).max():
                fix = "Make the sides' add up to 0, as with 1 for a win and −1 for a loss, or set zero_sum = False"
                raise self.fault("returns", str(returns.tolist()), fix)

    def _numbers(self, method: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
        fix = f"Give finite numbers of the shape {list(shape)}, with a row for each state"
        try:
            array = np.array(values, np.float32)
        except (TypeError, ValueError) as error:
            raise self.fault(method, f"{values!r:.60}", fix) from error
        if array.shape != shape:
            raise self.fault(method, f"the shape {list(array.shape)}", fix)
        if not np.isfinite(array).all():
            raise self.fault(method, "NaN or infinity", fix)
        return array


def _check_attributes(game: Game[State]) -> None:
    name = type(game).__name__
    for attribute in ("moves", "observation_shape"):
        if not hasattr(game, attribute):
            raise EnvError(f"{name} has no attribute `{attribute}`, which every lit_rl.Game needs.")
    for attribute in ("moves", "seats"):
        if not _is_whole(getattr(game, attribute)):
            raise EnvError(f"{name}.{attribute} must be their number; got {getattr(game, attribute)!r:.60}.")
        check_count(f"{name}.{attribute}", getattr(game, attribute))
    shape = game.observation_shape
    if not isinstance(shape, tuple | list) or not shape or not all(_is_whole(size) and size > 0 for size in shape):
        raise EnvError(f"{name}.observation_shape must be a tuple of sizes, such as (3, 6, 7); got {shape!r:.60}.")
    check_number(f"{name}.max_return", game.max_return, "(0, inf)")
    side_of_each_seat(game.sides, game.seats)


def _is_whole(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)
