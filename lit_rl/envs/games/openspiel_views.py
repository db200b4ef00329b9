"""The symmetries and mirrors of some of OpenSpiel's games, which OpenSpiel does not describe itself.

Each is found by moving an array of indices as the board would be moved.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from lit_rl.types.games import Symmetry

Move = Callable[[np.ndarray], np.ndarray]  # of a board that lies on the last two axes

BACKGAMMON_POINTS = 24


class Views(NamedTuple):
    symmetries: list[Symmetry]
    mirror: Symmetry | None = None


def views_of(name: str, parameters: Mapping[str, object], shape: tuple[int, ...], moves: int) -> Views:
    """Those of a game with these observations and so many moves."""
    find = _FINDERS.get(name)
    if find is None:
        return Views([])
    return find(np.arange(np.prod(shape)).reshape(shape), np.arange(moves), parameters)


def _tic_tac_toe(obs: np.ndarray, moves: np.ndarray, _: Mapping[str, object]) -> Views:
    """Its planes are the empty cells, the second seat's and the first's."""
    return Views(_on_cells(obs, moves, _SQUARE), _symmetry(obs[[0, 2, 1]], moves))


def _connect_four(obs: np.ndarray, moves: np.ndarray, parameters: Mapping[str, object]) -> Views:
    mirror = None if parameters.get("egocentric_obs_tensor") else _symmetry(obs[[1, 0, 2]], moves)
    return Views([_symmetry(obs[..., ::-1], moves[::-1])], mirror)


def _othello(obs: np.ndarray, moves: np.ndarray, _: Mapping[str, object]) -> Views:
    """Only these keep the four stones that it starts with. Its observations are the seat's own already."""
    return Views(_on_cells(obs, moves, [_half_turn, _transposed, lambda board: _half_turn(_transposed(board))]))


def _hex(obs: np.ndarray, moves: np.ndarray, parameters: Mapping[str, object]) -> Views:
    """Its nine planes run from the second seat's stones to the first's, by the edges that a stone is joined to."""
    if parameters.get("swap") or parameters.get("plain_obs_tensor") or obs.shape[1] != obs.shape[2]:
        return Views([])
    cells = moves.reshape(obs.shape[1:])
    half_turn = _symmetry(_half_turn(obs[[0, 2, 1, 3, 4, 5, 7, 6, 8]]), _half_turn(cells))
    return Views([half_turn], _symmetry(_transposed(obs[::-1]), _transposed(cells)))


def _breakthrough(obs: np.ndarray, moves: np.ndarray, _: Mapping[str, object]) -> Views:
    """A move is a row, a column, the side, one of its three directions from the left, and whether it captures."""
    parts = moves.reshape(*obs.shape[1:], 2, 3, 2)
    reflection = _symmetry(obs[..., ::-1], parts[:, ::-1, :, ::-1])
    return Views([reflection], _symmetry(obs[[1, 0, 2], ::-1], parts[::-1, :, ::-1]))


def _backgammon(obs: np.ndarray, moves: np.ndarray, _: Mapping[str, object]) -> Views:
    """Four numbers for each point, for the seat and then for its opponent. The second seat runs the other way.

    A move is the order of the dice and two starting places: a point, the bar, or a pass.
    """
    on_points = 2 * BACKGAMMON_POINTS * 4
    board = obs[:on_points].reshape(2, BACKGAMMON_POINTS, 4)[:, ::-1]
    places = [*reversed(range(BACKGAMMON_POINTS)), BACKGAMMON_POINTS, BACKGAMMON_POINTS + 1]
    mirrored_moves = moves.reshape(2, len(places), len(places))[:, places][:, :, places]
    return Views([], _symmetry(np.concatenate([board.ravel(), obs[on_points:]]), mirrored_moves))


def _on_cells(obs: np.ndarray, moves: np.ndarray, board_moves: list[Move]) -> list[Symmetry]:
    """For a game whose moves are its cells, row by row, and then any others."""
    cells = moves[: obs[0].size].reshape(obs.shape[1:])
    others = moves[cells.size :]
    return [_symmetry(move(obs), np.concatenate([move(cells).ravel(), others])) for move in board_moves]


def _symmetry(obs: np.ndarray, moves: np.ndarray) -> Symmetry:
    return Symmetry(obs.flatten(), moves.flatten())


def _half_turn(board: np.ndarray) -> np.ndarray:
    return board[..., ::-1, ::-1]


def _transposed(board: np.ndarray) -> np.ndarray:
    return board.swapaxes(-2, -1)


_SQUARE: list[Move] = [
    _half_turn,
    _transposed,
    lambda board: board[..., ::-1],
    lambda board: board[..., ::-1, :],
    lambda board: _transposed(board)[..., ::-1],
    lambda board: _transposed(board)[..., ::-1, :],
    lambda board: _half_turn(_transposed(board)),
]

_FINDERS: dict[str, Callable[[np.ndarray, np.ndarray, Mapping[str, object]], Views]] = {
    "backgammon": _backgammon,
    "breakthrough": _breakthrough,
    "connect_four": _connect_four,
    "hex": _hex,
    "othello": _othello,
    "tic_tac_toe": _tic_tac_toe,
}
