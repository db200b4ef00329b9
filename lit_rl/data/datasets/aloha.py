"""ALOHA's folders: an HDF5 file for each episode, whose cameras may be JPEGs."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lit_rl.backend.lfs import refuse_lfs_pointer
from lit_rl.data.datasets.keys import flattened
from lit_rl.data.datasets.lazy import LazyColumn, side_by_side
from lit_rl.data.datasets.parquet import decoded_image
from lit_rl.data.datasets.reading import ReadRequest
from lit_rl.data.datasets.robot_episodes import RobotEpisode, robot_source
from lit_rl.data.datasets.tables import OpenDataset
from lit_rl.errors import DatasetError, import_extra

EPISODE = re.compile(r"episode_(\d+)\.(hdf5|h5)")
CAMERAS = "observations/images/"
BASE = "base_action"  # of Mobile ALOHA


def aloha_files(folder: Path) -> dict[int, Path]:
    """The episodes in a folder, by their numbers and in that order."""
    files: dict[int, Path] = {}
    for path in sorted(folder.glob("episode_*")):
        match = EPISODE.fullmatch(path.name)
        if match is not None and files.setdefault(int(match[1]), path) != path:
            raise DatasetError(f"{files[int(match[1])]} and {path} have the same number. Keep one.")
    return dict(sorted(files.items()))


def aloha_source(files: dict[int, Path], request: ReadRequest) -> OpenDataset:
    episodes = [_episode(files[number]) for number in request.options.picked(files)]
    notes = []
    if "actions" not in request.options.named_fields:
        for episode in episodes:
            if episode.columns.keys() >= {"action", BASE}:
                episode.columns["action"] = side_by_side([episode.columns["action"], episode.columns.pop(BASE)])
                notes = [f"The actions are action and {BASE}, in that order."]
    rows = sum(max(map(len, episode.columns.values()), default=0) + 1 for episode in episodes)
    return robot_source(episodes, rows, request, notes)


def _episode(path: Path) -> RobotEpisode:
    """One episode, with its columns unread."""
    with _opened(path) as file:
        arrays = {name: stored for name, stored in flattened(file).items() if getattr(stored, "shape", None)}
        arrays.pop("compress_len", None)
        columns = {name: _column(path, name, stored) for name, stored in arrays.items()}
        return RobotEpisode(path.name, columns, dict(file.attrs))


def _column(path: Path, name: str, stored: Any) -> LazyColumn:
    def read(first: int, end: int) -> np.ndarray:
        with _opened(path) as file:
            return np.asarray(file[name][first:end])

    if not name.startswith(CAMERAS) or stored.ndim > 2:
        return LazyColumn(stored.shape, stored.dtype, read)

    def frame(row: int, data: np.ndarray | bytes) -> np.ndarray:
        pillow = import_extra("PIL.Image", f"Reading the images of {path}", "datasets")
        pixels = decoded_image(pillow, bytes(data), f"{name} in row {row} of {path}")
        return pixels[..., ::-1]  # ALOHA hands its RGB frames to OpenCV, which stores them as if they were BGR

    first_frame = frame(0, stored[0])

    def read_frames(first: int, end: int) -> np.ndarray:
        frames = [frame(row, data) for row, data in enumerate(read(first, end), first)]
        if any(pixels.shape != first_frame.shape for pixels in frames):
            raise DatasetError(f"{name} of {path} has frames of several sizes.")
        return np.array(frames, first_frame.dtype).reshape(-1, *first_frame.shape)

    return LazyColumn((len(stored), *first_frame.shape), first_frame.dtype, read_frames)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    h5py = import_extra("h5py", f"Reading {path}", "datasets")
    refuse_lfs_pointer(path, DatasetError)
    try:
        with h5py.File(path, "r") as file:
            yield file
    except OSError as error:
        raise DatasetError(f"{path} is damaged, or is no HDF5 file: {error}") from error
