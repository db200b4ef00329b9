"""Episodes as GIF or MP4 files."""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lit_rl.envs.episodes import Played, play_episodes
from lit_rl.envs.factory import EnvFactory
from lit_rl.envs.vector import VectorEnv
from lit_rl.errors import ConfigError, import_extra
from lit_rl.protocols import Policy

MAX_GIF_FRAMES = 250  # a GIF is built in memory, so long episodes are thinned out


def check_can_film(make_env: EnvFactory) -> None:
    import_extra("imageio", "Video", "video")
    with rendering(make_env, "rgb_array") as envs:
        envs.reset([0], [0])
        _frame(envs)


def film_episode(policy: Policy, make_env: EnvFactory, seed: int, max_steps: int, path: Path) -> Played:
    """Play one greedy episode into a `.gif` or `.mp4` file."""
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise ConfigError(f"A video must end in .gif or .mp4; got {path}.")
    imageio = import_extra("imageio.v2", "Video", "video")
    path.parent.mkdir(parents=True, exist_ok=True)
    with rendering(make_env, "rgb_array") as envs:
        fps = envs.call("frame_rate", [0])[0]
        if path.suffix.lower() == ".mp4":
            import_extra("imageio_ffmpeg", "MP4 video", "video")
            with imageio.get_writer(path, fps=fps, macro_block_size=2, ffmpeg_log_level="error") as writer:
                return play_episodes(policy, envs, [seed], max_steps, lambda: writer.append_data(_frame(envs)))
        reel = _ThinnedReel(envs)
        played = play_episodes(policy, envs, [seed], max_steps, reel.shoot)
    imageio.mimsave(path, reel.frames, duration=max(1000 * reel.stride / fps, 20), loop=0)
    return played


@contextlib.contextmanager
def rendering(make_env: EnvFactory, mode: str) -> Iterator[VectorEnv]:
    """One environment in a render mode."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    make: Any = functools.partial(make_env, mode)
    with contextlib.closing(VectorEnv(make, 1, make_env.name)) as envs:
        yield envs


class _ThinnedReel:
    def __init__(self, envs: VectorEnv) -> None:
        self.frames: list[np.ndarray] = []
        self.stride, self._envs, self._steps = 1, envs, 0

    def shoot(self) -> None:
        if self._steps % self.stride == 0:
            self.frames.append(_frame(self._envs))
        if len(self.frames) > MAX_GIF_FRAMES:
            self.frames, self.stride = self.frames[::2], self.stride * 2
        self._steps += 1


def _frame(envs: VectorEnv) -> np.ndarray:
    frame = envs.call("render", [0])[0]
    if not isinstance(frame, np.ndarray):
        raise ConfigError(f"{envs.name} gives no frames: it needs render_mode='rgb_array' for a video.")
    return np.array(frame) if frame.dtype == np.uint8 else (frame * 255).astype(np.uint8)
