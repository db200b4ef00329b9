"""The rules of a turn-based game, for methods that look ahead."""

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from lit_rl.errors import ConfigError

State = TypeVar("State")

Partnerships = Sequence[Sequence[int]]
"""The seats of each side, such as `[[0, 2], [1, 3]]`."""

POSITION_KEY = "position"  # in the info of a player whose environment is made from a `Game`


class Symmetry(NamedTuple):
    """Another view of a position, as two permutations.

    Args:
        observation: Entry i of the flattened view is entry `observation[i]` of the flattened observation.
        moves: Move i in the view is the move `moves[i]`.
    """

    observation: Sequence[int] | np.ndarray
    moves: Sequence[int] | np.ndarray


class Game(abc.ABC, Generic[State]):
    """The rules of a turn-based game. A state is any object, and each method answers for a list of N of them.

    No method may change a state, or draw random numbers. Where dice are thrown or cards dealt, `Game.CHANCE` moves.

    Attributes:
        moves: How many different moves there are. They are numbered from 0.
        observation_shape: That of what one seat sees.
        seats: How many play.
        sides: The seats of each partnership, such as `[[0, 2], [1, 3]]`. By default each plays for itself.
        perfect_information: Whether every seat sees the whole state.
        zero_sum: Whether the returns of the sides always add up to 0.
        max_return: The most that a seat can win.
        symmetries: Views in which a position is as good as it was, such as a board's reflection.
        mirror: The view in which the second side's position looks as the first side's would.
    """

    CHANCE: ClassVar[int] = -1
    OVER: ClassVar[int] = -4

    moves: int
    observation_shape: tuple[int, ...]
    seats: int = 2
    sides: Partnerships | None = None
    perfect_information: bool = True
    zero_sum: bool = True
    max_return: float = 1.0
    symmetries: Sequence[Symmetry] = ()
    mirror: Symmetry | None = None

    @abc.abstractmethod
    def new_state(self) -> State:
        """The state in which every game begins, before any deal."""

    @abc.abstractmethod
    def movers(self, states: Sequence[State]) -> Sequence[int] | np.ndarray:
        """For each state: the seat that is to move, `Game.CHANCE` or `Game.OVER`."""

    @abc.abstractmethod
    def legal_moves(self, states: Sequence[State]) -> Sequence[Sequence[int]]:
        """For each state in which a seat is to move: its legal moves, of which there is at least one."""

    def chances(self, states: Sequence[State]) -> Sequence[Mapping[int, float]]:
        """For each state in which chance moves: the probability of each outcome."""
        raise NotImplementedError("a game in which Game.CHANCE moves must define `chances`")

    @abc.abstractmethod
    def children(self, states: Sequence[State], moves: Sequence[int]) -> Sequence[State]:
        """The new states after these moves, or outcomes of chance."""

    @abc.abstractmethod
    def observations(self, states: Sequence[State], seats: Sequence[int]) -> ArrayLike:
        """`[N, *observation_shape]`: what these seats see, whoever is to move."""

    @abc.abstractmethod
    def returns(self, states: Sequence[State]) -> ArrayLike:
        """`[N, seats]`: all that each seat has earned so far."""

    def afterstates(
        self, states: Sequence[State], moves: Sequence[Sequence[int]], seats: Sequence[int]
    ) -> tuple[ArrayLike, Sequence[int] | np.ndarray]:
        """The observations and the movers after several moves in each state, one state's after another's.

        A game may define this anew, if it can tell them without making each child.
        """
        rows = [row for row, of_state in enumerate(moves) for _ in of_state]
        children = self.children([states[row] for row in rows], [move for of_state in moves for move in of_state])
        return self.observations(children, [seats[row] for row in rows]), self.movers(children)

    def move_name(self, state: State, move: int) -> str:
        """What a person calls a legal move, or an outcome of chance."""
        return str(move)

    def render(self, state: State, seat: int | None) -> str:
        """A state as text: what a seat may see of it, or with None all of it."""
        if seat is None or self.perfect_information:
            return str(state)
        return str(np.asarray(self.observations([state], [seat]))[0])


@dataclass(eq=False)
class Position(Generic[State]):
    """Where one game stands. Two are equal if they read the same, as a state need not be comparable."""

    game: Game[State]
    state: State

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Position):
            return NotImplemented
        return self.game.render(self.state, None) == other.game.render(other.state, None)


def side_of_each_seat(sides: Partnerships | None, seats: int) -> list[int]:
    """The number of each seat's side. Seat 0 is on side 0."""
    if sides is None:
        return list(range(seats))
    is_nested = isinstance(sides, list | tuple) and all(isinstance(side, list | tuple) and side for side in sides)
    listed = [seat for side in sides for seat in side] if is_nested else []
    if len(listed) != seats or not all(listed.count(seat) == 1 for seat in range(seats)):
        raise ConfigError(
            f"sides must list each of the seats 0 to {seats - 1} once, in a form such as [[0, 2], [1, 3]]; got {sides}."
        )
    by_seat = {seat: number for number, side in enumerate(sorted(sides, key=min)) for seat in side}
    return [by_seat[seat] for seat in range(seats)]


def seat_signs(game: Game[State]) -> np.ndarray:
    """`[seats]`, in a game of two sides: 1 for the seats of the first, and −1 for the others."""
    return 1 - 2 * np.array(side_of_each_seat(game.sides, game.seats), np.float32)


def next_signs(game: Game[State], seats: np.ndarray, movers: np.ndarray) -> np.ndarray:
    """`[N]`: 1 where the mover is on the seat's side, −1 where it is on the other, and 0 for chance and the end."""
    signs = seat_signs(game)
    products: np.ndarray = (movers >= 0) * signs[np.maximum(movers, 0)] * signs[seats]
    return products


def first_sides_results(game: Game[State], states: Sequence[State]) -> np.ndarray:
    """`[N]`, from −1 to 1: the mean return of the first side's seats, as a share of `max_return`."""
    returns = np.asarray(game.returns(states), np.float32)
    results: np.ndarray = returns[:, seat_signs(game) > 0].mean(1) / game.max_return
    if not (np.abs(results) <= 1 + 1e-6).all():
        paid = np.abs(returns).max()
        raise ConfigError(f"{type(game).__name__} paid {paid:g}, but its max_return is {game.max_return:g}. Raise it.")
    return results


def drawn_outcome(chances: Mapping[int, float], uniform: float) -> int:
    """The outcome that a `uniform` number from [0, 1) picks."""
    total = 0.0
    for outcome, chance in chances.items():
        total += chance
        if uniform < total:
            return outcome
    return next(outcome for outcome in reversed(list(chances)) if chances[outcome])  # the sum was rounded down
