"""Plays backgammon runs against GNU Backgammon at 0-ply, on equal dice with the seats swapped.

apt install gnubg
python benchmarks/backgammon.py runs/backgammon random --deals 500

GNU Backgammon scores the board after each way to play the dice, and the best chance of winning is played.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from report import make_parser

import lit_rl
from lit_rl.analysis.ratings import Match
from lit_rl.analysis.tables import with_interval
from lit_rl.envs.factory import EnvFactory
from lit_rl.envs.games.opponents import Opponent, player_of
from lit_rl.envs.gym.adapter import position_in
from lit_rl.evaluation.arena import play_tournament

# It runs in GNU Backgammon's own Python, and answers each line of boards with the chances of those who are to roll.
SERVER = """
import json, os, gnubg
os.nice(10)  # lets its worker thread answer first; see main
cube = gnubg.cubeinfo(1, -1, 0, 0, (0, 0), 0, 0)
context = gnubg.evalcontext(0, 0, 1, 0, 0.0)
with os.fdopen({questions}) as questions, os.fdopen({answers}, "w") as answers:
    for line in questions:
        chances = [gnubg.evaluate(board, cube, context)[0] for board in json.loads(line)]
        print(json.dumps(chances), file=answers, flush=True)
"""
WON = "won"
BAR = 192  # in a seat's observation; the opponent's is three further on


class GnuBackgammon(Opponent):
    name = "gnubg"

    def __init__(self, questions, answers):
        self.questions = questions
        self.answers = answers

    def moves(self, turns):
        choices = [first_moves_by_board(position_in(turn.env).state) for turn in turns]
        boards = [board for by_board in choices for board in by_board if board != WON]
        print(json.dumps(boards), file=self.questions, flush=True)
        rivals_chances = dict(zip(boards, json.loads(self.answers.readline()), strict=True))
        rivals_chances[WON] = -1
        return [[by_board[min(by_board, key=rivals_chances.get)]] for by_board in choices]


def first_moves_by_board(state):
    """For each board that the turn can end with, a move that leads towards it."""
    seat = state.current_player()
    by_board = {}
    for move in state.legal_actions():
        for after in ends_of_turn(state.child(move), seat):
            by_board.setdefault(WON if after.is_terminal() else board_of(after, seat), move)
    return by_board


def ends_of_turn(state, seat):
    """OpenSpiel splits a double into two moves."""
    if state.is_chance_node() and len(state.chance_outcomes()) == 1:
        state = state.child(state.chance_outcomes()[0][0])
    if state.current_player() != seat:
        return [state]
    return [state.child(move) for move in state.legal_actions()]


def board_of(state, seat):
    """The checkers of the seat that has moved, and then its rival's: each from its own last point back to the bar."""
    obs = state.observation_tensor(seat)
    sides = []
    for player, bar in ((seat, obs[BAR]), (1 - seat, obs[BAR + 3])):
        points = [state.board(player, point) for point in range(24)]
        sides.append((*(points if player else reversed(points)), int(bar)))
    return tuple(sides)


def main():
    parser = make_parser(__doc__)
    parser.add_argument("runs", nargs="+", help="runs, checkpoints, or `random`")
    parser.add_argument("--deals", type=int, default=500)
    options = parser.parse_args()
    program = shutil.which("gnubg", path=f"{os.environ['PATH']}:/usr/games")
    if program is None:
        sys.exit("This needs GNU Backgammon. On Debian: apt install gnubg")
    torch.set_num_threads(1)
    # GNU Backgammon sleeps whenever its worker thread has not answered yet. On one core, and with the asking thread's
    # priority lowered, the worker answers first, and a match is twenty times faster.
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

    their_questions, our_questions = os.pipe()
    our_answers, their_answers = os.pipe()
    with tempfile.TemporaryDirectory() as home:
        script = Path(home, "server.py")
        script.write_text(SERVER.format(questions=their_questions, answers=their_answers))
        server = subprocess.Popen(
            [program, "-t", "-q", "-p", script],
            pass_fds=(their_questions, their_answers),
            stdout=subprocess.DEVNULL,
            cwd=home,
            env={"HOME": home},
        )
        os.close(their_answers)
        with server, os.fdopen(our_questions, "w") as questions, os.fdopen(our_answers) as answers:
            rival = GnuBackgammon(questions, answers)
            for run in options.runs:
                player = Opponent() if run == "random" else player_of(lit_rl.load(run).acting, run)
                (pairing,) = play_tournament(
                    EnvFactory("openspiel/backgammon"), [player, rival], options.deals, 0
                ).pairings
                score = Match(run, rival.name, pairing.first_returns, pairing.second_returns).score()
                print(f"{run}: {with_interval(score, 0.1)} of {2 * options.deals} games", flush=True)


if __name__ == "__main__":
    main()
