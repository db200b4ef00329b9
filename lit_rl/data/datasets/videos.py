"""The frames of a video that belong to an episode's rows."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lit_rl.core.errors import DatasetError, first_line, import_extra

TOLERANCE = 0.25  # of the time between frames: timestamps are rounded


def video_frames(
    path: Path, shape: tuple[int, ...], times: np.ndarray, span: tuple[float, float], fps: float, first: int
) -> Iterator[np.ndarray]:
    """One for each row from `first` on. There must be a frame at each of `times`, and no other in `span`."""
    av, slack = import_extra("av", f"Reading {path}", "lerobot"), TOLERANCE / fps
    start = times[first] if first else span[0]
    try:
        # With the format and the protocol fixed, a file cannot be a playlist that leads elsewhere.
        with av.open(f"file:{path}", format="mp4", options={"protocol_whitelist": "file"}) as container:
            if not container.streams.video or container.streams.video[0].codec_context is None:
                raise DatasetError(f"{path} has no video that can be decoded.")
            stream, converter = container.streams.video[0], av.video.reformatter.VideoReformatter()
            stream.codec_context.options = {"err_detect": "explode"}  # by default damage is painted over
            if start > 0:
                container.seek(int((start + slack) / stream.time_base), stream=stream)
            frames = itertools.dropwhile(lambda frame: frame.time < start - slack, container.decode(stream))
            frames_within = itertools.takewhile(lambda frame: frame.time < span[1] - slack, frames)
            for row in range(first, len(times)):
                frame = next(frames_within, None)
                if frame is None or not abs(frame.time - times[row]) <= slack:
                    found = "there is no frame left" if frame is None else f"its frame is at {frame.time:.3f} s"
                    raise _misaligned(path, f"step {row} is at {times[row]:.3f} s, but {found}")
                if frame.is_corrupt:
                    raise DatasetError(f"{path} is damaged at {frame.time:.3f} s. Copy or download it again.")
                pixels = converter.reformat(frame, format="rgb24").to_ndarray()
                if pixels.shape != shape:
                    raise DatasetError(f"{path} has frames of shape {pixels.shape}, but info.json says {shape}.")
                if row == len(times) - 1 and next(frames_within, None) is not None:
                    raise _misaligned(path, f"it has more frames than the episode's {len(times):,} steps")
                yield pixels
    except (av.FFmpegError, OSError) as error:
        raise DatasetError(f"Cannot decode {path}: {first_line(error)}. Copy or download it again.") from error


def _misaligned(path: Path, how: str) -> DatasetError:
    return DatasetError(f"{path} does not line up with its rows: {how}. Replace it, or leave this camera out.")
