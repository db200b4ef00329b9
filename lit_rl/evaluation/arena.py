"""Players against one another, or in a cooperative game with one another, on equal deals."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from lit_rl.backend.distributed import Stream, derive_seed
from lit_rl.envs.factory import EnvFactory
from lit_rl.envs.games.openspiel import partnerships_of
from lit_rl.envs.games.opponents import Opponent
from lit_rl.evaluation.episodes import drawing_from
from lit_rl.evaluation.tables import Seating, Table, has_chance, open_tables, play_games
from lit_rl.types.games import side_of_each_seat

TABLES = 64
OPENING_MOVES = 2  # in a game without chance


class Pairing(NamedTuple):
    """The games of two players, by their places in the list. Arrays are `[deals, seatings]`."""

    first: int
    second: int
    first_returns: np.ndarray  # the mean over the seats that it had
    second_returns: np.ndarray


class Tournament(NamedTuple):
    pairings: list[Pairing]
    is_cooperative: bool
    opening_moves: int


def play_tournament(
    make_env: EnvFactory, players: Sequence[Opponent], deals: int, seed: int, opening_moves: int | None = None
) -> Tournament:
    """Play each deal once for each way to seat each pair. In a cooperative game a player also meets itself.

    By default a game opens with random moves only if it has no chance, and is not cooperative.
    """
    seeds = [derive_seed(seed, Stream.TEST, deal) for deal in range(deals)]
    with drawing_from(seeds[0], torch.device("cpu")), open_tables(make_env, min(TABLES, 2 * deals)) as tables:
        is_cooperative = make_env.is_team_game
        if opening_moves is None:
            opening_moves = 0 if is_cooperative or has_chance(tables[0]) else OPENING_MOVES
        seats_of_first = _seats_of_first(make_env, tables[0], is_cooperative=is_cooperative)
        pairs = itertools.combinations_with_replacement if is_cooperative else itertools.combinations
        pairings = []
        for first, second in pairs(range(len(players)), 2):
            seatings = [
                Seating([players[first if is_first else second] for is_first in seats], deal_seed, opening_moves)
                for deal_seed in seeds
                for seats in seats_of_first
            ]
            with drawing_from(seeds[0], torch.device("cpu")):  # so a pair's result does not depend on the other pairs
                returns = play_games(tables, seatings).reshape(deals, *seats_of_first.shape)
            pairings.append(
                Pairing(first, second, returns.mean(-1, where=seats_of_first), returns.mean(-1, where=~seats_of_first))
            )
    return Tournament(pairings, is_cooperative, opening_moves)


def _seats_of_first(make_env: EnvFactory, table: Table, *, is_cooperative: bool) -> np.ndarray:
    """`[seatings, seats]`: the first player takes each side in turn. With more than two, so does the second."""
    partnerships = None if is_cooperative else make_env.sides_in(table.env) or partnerships_of(make_env.env)
    sides = np.array(side_of_each_seat(partnerships, len(table.names)))
    alone: np.ndarray = np.unique(sides)[:, None] == sides
    if len(alone) == 2:
        return alone
    return np.concatenate([alone, ~alone])
