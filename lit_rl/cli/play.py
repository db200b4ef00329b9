"""`lit-rl play`."""

import contextlib
import os
import sys
from pathlib import Path

from lit_rl.cli.saved_policy import check_fit, make_parser, note_cap, open_run
from lit_rl.errors import ConfigError


def run(argv: list[str]) -> None:
    parser = make_parser("play", "Play one greedy episode in a window, or into a video.")
    parser.add_argument("--video", type=Path, help="write this new .gif or .mp4 file, and open no window")
    options = parser.parse_args(argv)
    has_screen = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"} & set(os.environ)
    if options.video is None and not has_screen:
        raise ConfigError("There is no display for a window. Use --video out.gif.")
    if options.video is not None and options.video.exists():
        raise ConfigError(f"{options.video} exists. Delete it, or choose another name.")
    agent, make_env, seeds, cap = open_run(options, 1)

    from lit_rl.envs.episodes import play_episodes
    from lit_rl.envs.vector import VectorEnv
    from lit_rl.envs.video import film_episode, rendering

    with contextlib.closing(VectorEnv(make_env, 1, make_env.name)) as envs:
        check_fit(agent, envs)
    if options.video is None:
        with rendering(make_env, "human") as envs:
            (episode,), capped = play_episodes(agent, envs, seeds, cap)
    else:
        try:
            (episode,), capped = film_episode(agent, make_env, seeds[0], cap, options.video)
        except OSError as error:
            raise ConfigError(f"Cannot write {options.video}: {error}") from error
    note_cap(capped, cap)
    print(
        f"Score {episode.score:.2f} in {episode.length} steps" + (f". Video: {options.video}" if options.video else "")
    )
