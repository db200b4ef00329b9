"""Episodes as GIF or MP4 files."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from lit_rl.envs.base import Envs, Step, Talk
from lit_rl.envs.factory import EnvFactory
from lit_rl.envs.games.opponents import OpponentSource
from lit_rl.errors import ConfigError, import_extra
from lit_rl.evaluation.episodes import Played, SeededEpisodes
from lit_rl.evaluation.talk import Listening, beside_listening
from lit_rl.types.protocols import TALKING, PolicyState

MAX_GIF_FRAMES = 250  # a GIF is built in memory, so long episodes are thinned out
TEXT_FRAME_PIXELS = (480, 480)


def check_can_film(
    make_env: EnvFactory, opponent: OpponentSource | None = None, device: torch.device | None = None
) -> None:
    """Raise whatever would stop a video of this environment."""
    import_extra("imageio", "Video", "video")
    with rendering(make_env, "rgb_array", opponent, device) as envs:
        envs.reset([0], [0])
        _frame(envs, Talk())


def film_episode(
    episodes: SeededEpisodes,
    make_env: EnvFactory,
    path: Path,
    opponent: OpponentSource | None = None,
    device: torch.device | None = None,
) -> Played:
    """Write the first of some episodes into a `.gif` or `.mp4` file."""
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise ConfigError(f"A video must end in .gif or .mp4; got {path}.")
    imageio = import_extra("imageio.v2", "Video", "video")
    path.parent.mkdir(parents=True, exist_ok=True)
    with rendering(make_env, "rgb_array", opponent, device) as envs:
        if path.suffix.lower() == ".mp4":
            import_extra("imageio_ffmpeg", "MP4 video", "video")
            with imageio.get_writer(path, fps=envs.frame_rate, macro_block_size=2, ffmpeg_log_level="error") as writer:
                return watch_episode(episodes, envs, lambda talk: writer.append_data(_frame(envs, talk)))
        reel = _ThinnedReel(envs)
        played = watch_episode(episodes, envs, reel.watch)
    imageio.mimsave(path, reel.frames, duration=max(1000 * reel.stride / envs.frame_rate, 20), loop=0)
    return played


def watch_episode(episodes: SeededEpisodes, envs: Envs, show: Callable[[Talk], None]) -> Played:
    """Play the first of some episodes, and call `show` after its reset and after each step."""
    listening = Listening(episodes.policy)

    def watch(actions: np.ndarray | None, step: Step, state: PolicyState) -> None:
        show(Talk(state.get(TALKING), listening.take()))

    with listening.turned_on():
        return episodes.play([0], envs, watch)


def rendering(
    make_env: EnvFactory, mode: str, opponent: OpponentSource | None = None, device: torch.device | None = None
) -> contextlib.closing[Envs]:
    """One environment in a render mode. A simulator needs the `device` that its other copies are on."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    return contextlib.closing(make_env.open(1, opponent=opponent, render_mode=mode, device=device))


class _ThinnedReel:
    """Keeps a frame of every `stride` steps, and doubles the stride whenever it has too many."""

    def __init__(self, envs: Envs) -> None:
        self.frames: list[np.ndarray] = []
        self.stride = 1
        self._envs = envs
        self._steps = 0

    def watch(self, talk: Talk) -> None:
        if self._steps % self.stride == 0:
            self.frames.append(_frame(self._envs, talk))
        if len(self.frames) > MAX_GIF_FRAMES:
            self.frames = self.frames[::2]
            self.stride *= 2
        self._steps += 1


def _frame(envs: Envs, talk: Talk) -> np.ndarray:
    picture = _picture(envs, talk)
    if talk.listening is None or envs.draws_talk:
        return picture
    return beside_listening(picture, talk.listening)


def _picture(envs: Envs, talk: Talk) -> np.ndarray:
    frame = envs.render(talk)
    if isinstance(frame, str):
        return _typeset(frame)
    if not isinstance(frame, np.ndarray):
        raise ConfigError(f"{envs.name} gives no frames: it needs render_mode='rgb_array' for a video.")
    if frame.dtype != np.uint8:
        return (frame * 255).astype(np.uint8)
    return frame.copy()  # a renderer may draw the next one into the same array


def _typeset(text: str) -> np.ndarray:
    from PIL import Image, ImageDraw

    picture = Image.new("RGB", TEXT_FRAME_PIXELS, "white")
    draw = ImageDraw.Draw(picture)
    for row, line in enumerate(text.splitlines()):
        for column, character in enumerate(line):  # one by one, as the built-in font is not monospaced
            draw.text((8 + 8 * column, 8 + 13 * row), character, fill="black")
    return np.array(picture)
