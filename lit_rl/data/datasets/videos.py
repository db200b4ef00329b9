"""The frames of a video that belong to an episode's rows."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lit_rl.data.datasets.depth import CODE_BITS
from lit_rl.data.datasets.lerobot_meta import Clip, Feature
from lit_rl.errors import DatasetError, first_line, import_extra

TOLERANCE = 0.25  # of the time between frames: timestamps are rounded


def video_frames(clip: Clip, feature: Feature, times: np.ndarray, fps: float, first: int) -> Iterator[np.ndarray]:
    """The frame of each row from `first` on. There must be one at each of `times`, and no other in the clip."""
    path = clip.path
    av = import_extra("av", f"Reading {path}", "lerobot")
    slack = TOLERANCE / fps
    start, end = clip.span
    if first:
        start = times[first]
    if clip.may_include_end and abs(times[-1] - end) <= slack:
        end += slack
    else:
        end -= slack
    try:
        # With the format and the protocol fixed, a file cannot be a playlist that leads elsewhere.
        with av.open(f"file:{path}", format="mp4", options={"protocol_whitelist": "file"}) as container:
            if not container.streams.video or container.streams.video[0].codec_context is None:
                raise DatasetError(f"{path} has no video that can be decoded.")
            converter = av.video.reformatter.VideoReformatter()
            stream = container.streams.video[0]
            stream.codec_context.options = {"err_detect": "explode"}  # by default damage is painted over
            if start > 0:
                container.seek(int((start + slack) / stream.time_base), stream=stream)
            frames = itertools.dropwhile(lambda frame: frame.time < start - slack, container.decode(stream))
            frames_within = itertools.takewhile(lambda frame: frame.time < end, frames)
            for row in range(first, len(times)):
                frame = next(frames_within, None)
                if frame is None or not abs(frame.time - times[row]) <= slack:
                    found = "there is no frame left" if frame is None else f"its frame is at {frame.time:.3f} s"
                    raise _misaligned(path, f"step {row} is at {times[row]:.3f} s, but {found}")
                if frame.is_corrupt:
                    raise DatasetError(f"{path} is damaged at {frame.time:.3f} s. Copy or download it again.")
                pixels = _pixels(frame, feature, converter, path)
                if pixels.shape != feature.shape:
                    raise DatasetError(
                        f"{path} has frames of shape {pixels.shape}, but info.json says {feature.shape}."
                    )
                if row == len(times) - 1 and next(frames_within, None) is not None:
                    raise _misaligned(path, f"it has more frames than the episode's {len(times):,} steps")
                yield pixels
    except (av.FFmpegError, OSError) as error:
        raise DatasetError(f"Cannot decode {path}: {first_line(error)}. Copy or download it again.") from error


def _pixels(frame: Any, feature: Feature, converter: Any, path: Path) -> np.ndarray:
    """A frame as `[height, width, channels]`: colours, grey values or distances."""
    if feature.shape[2] != 1:
        return np.asarray(converter.reformat(frame, format="rgb24").to_ndarray())
    bits = frame.format.components[0].bits
    if feature.depth is None and bits == 8:
        return np.asarray(converter.reformat(frame, format="gray").to_ndarray())[..., None]
    if feature.depth is None or bits != CODE_BITS:
        raise DatasetError(
            f"{path} has one channel of {bits} bits, and what those stand for is not known. Depth is read from videos "
            f"of {CODE_BITS} bits for which info.json says is_depth_map. Leave this camera out with observation_keys."
        )
    plane = frame.planes[0]  # any conversion would rescale the codes
    codes = np.frombuffer(plane, "<u2").reshape(-1, plane.line_size // 2)[: frame.height, : frame.width, None]
    return feature.depth.distances.take(codes, mode="clip")


def _misaligned(path: Path, how: str) -> DatasetError:
    return DatasetError(f"{path} does not line up with its rows: {how}. Replace it, or leave this camera out.")
