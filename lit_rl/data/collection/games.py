"""Many games that are played at once by their rules, with no environment."""

from collections.abc import Sequence
from typing import Generic, NamedTuple

import numpy as np

from lit_rl.envs.base import Episode
from lit_rl.errors import EnvError
from lit_rl.evaluation.episodes import DEFAULT_STEP_CAP
from lit_rl.types.games import Game, State, drawn_outcome, first_sides_results, seat_signs

MAX_DEALS = 1000


class Outcome(NamedTuple):
    """What one move in each of G games led to, once chance had moved too. Each is `[G]`."""

    side: np.ndarray  # the mover's, 0 or 1
    reward: np.ndarray  # the mover's result from −1 to 1 where the game ended, and else 0
    terminated: np.ndarray
    sign: np.ndarray  # 1 if the next mover is on the same side, and else −1


class RunningGames(Generic[State]):
    """Keeps a seat to move in every game. A game is saved as its moves, as its states may be any objects.

    Attributes:
        states: The present one of each game.
        finished: The games that have ended, until the caller empties the list.
    """

    def __init__(self, game: Game[State], count: int, opening_moves: int, rng: np.random.Generator) -> None:
        """Each game opens with up to `opening_moves` random moves. `rng` draws those, and all chance."""
        self.game = game
        self.rng = rng
        self.states = [game.new_state()] * count
        self.finished: list[Episode] = []
        self._histories: list[list[int]] = [[] for _ in range(count)]
        self._lengths = np.zeros(count, np.int64)  # in the policy's moves
        self._opening_moves = opening_moves
        self._signs = seat_signs(game)
        self._restart(np.arange(count))

    def play(self, moves: np.ndarray) -> Outcome:
        """Make `moves [G]`. A game that ends begins anew."""
        games = np.arange(len(self.states))
        signs = self._signs[np.asarray(self.game.movers(self.states))]
        next_movers = self._move(games, moves.tolist())
        self._lengths += 1
        if self._lengths.max() > DEFAULT_STEP_CAP:
            raise EnvError(
                f"A game passed {DEFAULT_STEP_CAP:,} moves. Give its rules a limit, after which it is drawn."
            )

        terminated = next_movers == Game.OVER
        reward = np.zeros(len(games), np.float32)
        if terminated.any():
            ended = games[terminated]
            results = first_sides_results(self.game, self._states_of(ended))
            reward[ended] = signs[ended] * results
            scores = (results * self.game.max_return).tolist()
            self.finished += map(Episode, scores, self._lengths[ended].tolist())
            self._restart(ended)
        sign = signs * self._signs[np.maximum(next_movers, 0)]
        return Outcome((signs < 0).astype(np.int64), reward, terminated, sign)

    def state_dict(self) -> dict[str, np.ndarray]:
        return {
            "moves": np.array([move for history in self._histories for move in history], np.int64),
            "ends": np.cumsum([len(history) for history in self._histories]),
            "lengths": self._lengths.copy(),
        }

    def load_state_dict(self, saved: dict[str, np.ndarray]) -> None:
        histories = np.split(saved["moves"], saved["ends"][:-1])
        counts = np.diff(saved["ends"], prepend=0)
        self._clear(np.arange(len(histories)))
        for time in range(counts.max()):
            games = np.flatnonzero(counts > time)
            self._apply(games, [int(histories[game][time]) for game in games])
        self._lengths = saved["lengths"]

    def _restart(self, games: np.ndarray) -> None:
        """Deal and open new games. One that is over by then is dealt again, with a shorter opening."""
        most_moves = np.full(len(games), self._opening_moves)
        for _ in range(MAX_DEALS):
            self._clear(games)
            movers = self._let_chance_move(games)
            lengths = self.rng.integers(most_moves + 1)
            for time in range(lengths.max()):
                opens = (lengths > time) & (movers != Game.OVER)
                if opens.any():
                    legal = self.game.legal_moves(self._states_of(games[opens]))
                    slots = self.rng.integers([len(moves) for moves in legal])
                    movers[opens] = self._move(
                        games[opens], [int(moves[slot]) for moves, slot in zip(legal, slots, strict=True)]
                    )
            is_over = movers == Game.OVER
            if not is_over.any():
                return
            games = games[is_over]
            most_moves = np.maximum(lengths[is_over] - 1, 0)
        raise EnvError(f"No seat had a turn in {MAX_DEALS} games.")

    def _clear(self, games: np.ndarray) -> None:
        first = self.game.new_state()
        for game in games.tolist():
            self.states[game] = first
            self._histories[game] = []
        self._lengths[games] = 0

    def _move(self, games: np.ndarray, moves: Sequence[int]) -> np.ndarray:
        """Make these moves, and return who is to move once chance has."""
        self._apply(games, moves)
        return self._let_chance_move(games)

    def _let_chance_move(self, games: np.ndarray) -> np.ndarray:
        movers = np.array(self.game.movers(self._states_of(games)))
        while (movers == Game.CHANCE).any():
            is_chance = movers == Game.CHANCE
            waiting = games[is_chance]
            chances = self.game.chances(self._states_of(waiting))
            self._apply(waiting, list(map(drawn_outcome, chances, self.rng.random(len(waiting)).tolist())))
            movers[is_chance] = self.game.movers(self._states_of(waiting))
        return movers

    def _apply(self, games: np.ndarray, moves: Sequence[int]) -> None:
        children = self.game.children(self._states_of(games), moves)
        for game, move, child in zip(games.tolist(), moves, children, strict=True):
            self.states[game] = child
            self._histories[game].append(move)

    def _states_of(self, games: np.ndarray) -> list[State]:
        return [self.states[game] for game in games.tolist()]
