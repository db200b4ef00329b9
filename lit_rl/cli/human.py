"""A person at the terminal as one player of a turn-based game."""

import collections
import dataclasses
import sys
from typing import Any

import numpy as np

from lit_rl.envs.games.opponents import Opponent, Turn, player_of
from lit_rl.envs.gym.adapter import position_in
from lit_rl.errors import ConfigError
from lit_rl.evaluation.standalone import Evaluator
from lit_rl.evaluation.tables import Seating, Table, open_tables, play_games
from lit_rl.types.games import Game

QUIT = "quit"


class _LeftError(Exception):
    """The person has ended the game early."""


class Human(Opponent):
    """Shows the board and the legal moves, and asks until it is given one of them."""

    name = "human"

    def __init__(self, table: Table, seat: int) -> None:
        self._table = table
        self._seat = seat

    def move(self, turn: Turn) -> list[Any]:
        legal = range(turn.spaces.actions.mask_size) if turn.mask is None else turn.mask.nonzero()[0].tolist()
        names = {move: move_name(self._table, move) for move in legal}
        answers = {_plain(name): move for move, name in reversed(names.items())}
        lower_case = collections.Counter(answer.casefold() for answer in answers)
        # In chess, Bxc3 is another move than bxc3.
        in_any_case = {
            answer.casefold(): move for answer, move in answers.items() if lower_case[answer.casefold()] == 1
        }
        listed = list(names.values())
        if not any(name.isdigit() for name in listed):  # or a number could mean two moves
            answers |= {str(move): move for move in names}
            listed = [f"[{move}] {name}" for move, name in names.items()]
        print(f"\n{self.board()}\n")
        while True:
            print(f"Legal moves: {', '.join(listed)}")
            try:
                answer = _plain(input(f"Your move, or {QUIT}: "))
            except EOFError as error:
                raise _LeftError from error
            if answer in answers:
                return [answers[answer]]
            if answer.casefold() in in_any_case:
                return [in_any_case[answer.casefold()]]
            if answer.casefold() == QUIT:
                raise _LeftError
            print(f"{answer!r} is not a legal move.")

    def board(self) -> str:
        """What this seat may see: the game's own text, or else the numbers of its observation."""
        env = self._table.env
        position = position_in(env)
        if position is not None:
            return position.game.render(position.state, self._seat).rstrip()
        is_open = getattr(env.unwrapped, "perfect_information", False) or self._table.is_over
        if is_open and getattr(env, "render_mode", None) == "ansi":
            return str(env.render()).rstrip()
        leaves, _ = self._table.spaces.observations.to_batch(env.observe(self._table.names[self._seat]))
        planes = [np.moveaxis(leaf[0], -1, 0) if leaf.ndim == 4 else leaf[0] for leaf in leaves.values()]
        return "\n".join(np.array2string(plane, threshold=sys.maxsize) for plane in planes)


def play_with_human(evaluator: Evaluator) -> None:
    """One game, in which the person has the seat after the agent's, by default the first. The agent has all others."""
    make_env = dataclasses.replace(evaluator.task.make_env, turn_based=True)
    with open_tables(make_env, 1) as (table,):
        render_mode = "ansi" if "ansi" in table.env.metadata.get("render_modes", ()) else None
    with evaluator.seeded(), open_tables(make_env, 1, render_mode) as (table,):
        seats = len(table.names)
        if not table.spaces.actions.discrete or table.spaces.actions.dims > 1:
            raise ConfigError(f"A person can only play a game with Discrete moves, not {table.spaces.action_space}.")
        if (evaluator.episodes.seat or 0) >= seats:
            raise ConfigError(f"seat must be below {seats} in {make_env.name}.")
        seat = 0 if evaluator.episodes.seat is None else (evaluator.episodes.seat + 1) % seats
        human = Human(table, seat)
        players = [player_of(evaluator.episodes.policy, "agent", samples=evaluator.task.sampled)] * seats
        players[seat] = human
        print(f"You have seat {seat} of {make_env.name}, with --seed {evaluator.episodes.seed}.")
        try:
            (returns,) = play_games([table], [Seating(players, evaluator.episodes.seed)], _announce)
        except _LeftError:
            print("\nYou left the game.")
            return
        print(f"\n{human.board()}\n")
        print(_result(returns.tolist(), seat, is_cooperative=make_env.is_team_game))


def move_name(table: Table, move: int) -> str:
    position = position_in(table.env)
    if position is None:
        return str(table.spaces.actions.one_to_env([move]))
    return position.game.move_name(position.state, move)


def _announce(table: Table, action: list[Any]) -> None:
    """Name the agent's move, unless that could give a secret away, as a card that is passed face down does."""
    if isinstance(table.players[table.mover], Human):
        return
    position = position_in(table.env)
    game: Game[Any] | object = table.env.unwrapped if position is None else position.game
    if getattr(game, "perfect_information", False):
        print(f"Seat {table.mover} plays {move_name(table, action[0])}.")
    else:
        print(f"Seat {table.mover} has moved.")


def _result(returns: list[float], seat: int, *, is_cooperative: bool) -> str:
    yours = returns[seat]
    if is_cooperative:
        return f"Together you scored {yours:g}."
    verdict = "You lose"
    if min(returns) == max(returns):
        verdict = "A draw"
    elif yours == max(returns):
        verdict = "You win"
    return f"{verdict}. Your return is {yours:g}."


def _plain(text: str) -> str:
    return " ".join(text.split())
