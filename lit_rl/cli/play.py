"""`lit-rl play`."""

import argparse
import functools
import os
import secrets
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

from lit_rl.cli.saved_policy import make_parser, open_run, played_sentence
from lit_rl.errors import ConfigError, check_new

if TYPE_CHECKING:
    from lit_rl.envs.base import Envs, Talk
    from lit_rl.evaluation.episodes import Played
    from lit_rl.evaluation.standalone import Evaluator

HUMAN = "human"
RESULTS = {None: "", 1: ", a win", 0: ", a draw", -1: ", a loss"}


def run(argv: list[str]) -> None:
    parser = make_parser("play", "Play one episode in a window, as text, or into a video.")
    parser.add_argument("--video", type=Path, help="write this new .gif or .mp4 file, and show nothing")
    parser.set_defaults(seed=None)
    options = parser.parse_args(argv)
    if options.opponent == HUMAN:
        _play_with_human(options)
        return
    options.seed = options.seed or 0
    if options.video is not None:
        check_new(options.video)
    evaluator = open_run(options.runs[0], options)

    from lit_rl.evaluation.scores import Scores, group_returns

    with evaluator.open() as envs:
        modes = envs.render_modes
        task = evaluator.describe(envs)
    with evaluator.seeded():
        (episode,), cut = _show(evaluator, modes, options.video)
    groups = group_returns(Scores.of([episode]).metrics())
    video = f" Video: {options.video}" if options.video else ""
    score = f"Score {episode.score:.2f}{groups} in {episode.length} steps{RESULTS[episode.result]}"
    print(f"{score}. {played_sentence(task, cut)}{video}")


def _play_with_human(options: argparse.Namespace) -> None:
    from lit_rl.cli.human import play_with_human

    if options.video is not None or options.max_episode_steps is not None:
        raise ConfigError(
            "A game with a person is played as text, and to its end. Drop --video and --max_episode_steps."
        )
    if options.seed is None:  # or every game would have the same dice
        options.seed = secrets.randbelow(10**6)
    options.opponent = "random"  # the run's own may need code that is not there
    play_with_human(open_run(options.runs[0], options))


def _show(evaluator: "Evaluator", render_modes: list[str], video: Path | None) -> "Played":
    from lit_rl.evaluation.video import film_episode, rendering, watch_episode

    make_env = evaluator.task.make_env
    opponent = evaluator.task.opponents[0]
    has_screen = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"} & set(os.environ)
    if video is not None:
        try:
            return film_episode(evaluator.episodes, make_env, video, opponent)
        except OSError as error:
            raise ConfigError(f"Cannot write {video}: {error}") from error
    if "ansi" in render_modes and not (has_screen and "human" in render_modes):
        with rendering(make_env, "ansi", opponent) as envs:
            return watch_episode(evaluator.episodes, envs, functools.partial(_print_frame, envs))
    if not has_screen:
        raise ConfigError("There is no display for a window. Use --video out.gif.")
    with rendering(make_env, "human", opponent) as envs:
        return evaluator.episodes.play([0], envs)


def _print_frame(envs: "Envs", talk: "Talk") -> None:
    from lit_rl.evaluation.talk import listening_as_text

    print(envs.render(talk))
    if talk.listening is not None:
        print(listening_as_text(talk.listening, envs.spaces.players))
    print(flush=True)
    if sys.stdout.isatty():
        time.sleep(1 / envs.frame_rate)
