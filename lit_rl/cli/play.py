"""`lit-rl play`."""

import functools
import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

from lit_rl.cli.saved_policy import make_parser, note_cap, open_run
from lit_rl.core.errors import ConfigError, check_new

if TYPE_CHECKING:
    from lit_rl.core.contracts import PolicyState
    from lit_rl.envs.base import Envs

RESULTS = {None: "", 1: ", a win", 0: ", a draw", -1: ", a loss"}


def run(argv: list[str]) -> None:
    parser = make_parser("play", "Play one episode in a window, as text, or into a video.")
    parser.add_argument("--video", type=Path, help="write this new .gif or .mp4 file, and show nothing")
    options = parser.parse_args(argv)
    if options.video is not None:
        check_new(options.video)
    setting = open_run(options.runs[0], options)
    numbered, make_env, opponent = setting

    from lit_rl.evaluation.scores import Scores, group_returns
    from lit_rl.evaluation.video import film_episode, rendering

    with setting.open() as envs:
        modes = envs.render_modes
    play = functools.partial(numbered.play, [0])
    has_screen = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"} & set(os.environ)
    if options.video is not None:
        try:
            (episode,), capped = film_episode(play, make_env, options.video, opponent)
        except OSError as error:
            raise ConfigError(f"Cannot write {options.video}: {error}") from error
    elif "ansi" in modes and not (has_screen and "human" in modes):
        with rendering(make_env, "ansi", opponent) as envs:
            (episode,), capped = play(envs, functools.partial(_print_frame, envs))
    elif has_screen:
        with rendering(make_env, "human", opponent) as envs:
            (episode,), capped = play(envs)
    else:
        raise ConfigError("There is no display for a window. Use --video out.gif.")
    note_cap(capped, numbered.max_steps)
    video = f". Video: {options.video}" if options.video else ""
    groups = group_returns(Scores.of([episode]).metrics())
    print(f"Score {episode.score:.2f}{groups} in {episode.length} steps{RESULTS[episode.result]}{video}")


def _print_frame(envs: "Envs", actions: object, steps: object, state: "PolicyState") -> None:
    from lit_rl.core.contracts import TALKING

    print(envs.render(state.get(TALKING)), end="\n\n", flush=True)
    if sys.stdout.isatty():
        time.sleep(1 / envs.frame_rate)
