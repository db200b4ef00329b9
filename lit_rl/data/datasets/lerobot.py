"""LeRobot's folders: rows in Parquet files, and cameras in those or in videos."""

import contextlib
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from lit_rl.backend.lfs import refuse_lfs_pointer
from lit_rl.data.datasets.lazy import LazyColumn, part_of, streamed
from lit_rl.data.datasets.lerobot_meta import Clip, Feature, Meta, read_meta, read_tasks
from lit_rl.data.datasets.parquet import image_frames, read_numbers
from lit_rl.data.datasets.reading import ReadRequest
from lit_rl.data.datasets.robot_episodes import TASK_COLUMN, RobotEpisode, robot_source
from lit_rl.data.datasets.tables import OpenDataset
from lit_rl.data.datasets.videos import video_frames
from lit_rl.errors import DatasetError

NUMBERS = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")


def lerobot_source(folder: Path, request: ReadRequest) -> OpenDataset:
    meta = read_meta(folder.absolute(), request.options.split)
    picked = set(request.options.picked([episode.number for episode in meta.episodes]))
    meta = meta._replace(episodes=[episode for episode in meta.episodes if episode.number in picked])
    for episode in meta.episodes:
        _require(episode.data)
    episodes = _episodes(meta)
    if request.tasks and TASK_COLUMN not in meta.features:
        episodes = _with_tasks(episodes, read_tasks(folder), request.tasks)
    notes = [f"{name} is depth in {feature.depth.unit}." for name, feature in meta.features.items() if feature.depth]
    return robot_source(episodes, sum(episode.length + 1 for episode in meta.episodes), request, notes)


def _with_tasks(episodes: Iterator[RobotEpisode], own: dict[int, str], tasks: Sequence[str]) -> Iterator[RobotEpisode]:
    """Add a sensor with each step's place in `tasks`. The data set has its `own` numbers for them."""
    places = {number: tasks.index(text) for number, text in own.items() if text in tasks}
    for episode in episodes:
        if "task_index" not in episode.columns:
            raise DatasetError(f"{episode.name} has no task_index. Set dataset_tasks: false.")
        numbers = np.ravel(episode.columns["task_index"][:]).tolist()
        for number in set(numbers) - set(places):
            task = repr(own[number]) if number in own else number
            raise DatasetError(f"{episode.name} has the task {task}, which is none of {list(tasks)}.")
        episode.columns[TASK_COLUMN] = np.array([places[number] for number in numbers])
        yield episode


def _episodes(meta: Meta) -> Iterator[RobotEpisode]:
    for path, episodes in itertools.groupby(meta.episodes, lambda episode: episode.data):
        owners = read_numbers(path, "episode_index")
        steps = read_numbers(path, "frame_index")
        times = read_numbers(path, "timestamp")
        stored = {
            name: _stored(path, name, feature, len(owners))
            for name, feature in meta.features.items()
            if feature.kind == "image" or NUMBERS.fullmatch(feature.kind)
        }
        for number, length, _, clips, attributes in episodes:
            rows = np.flatnonzero(owners == number)
            if len(rows) != length:
                raise DatasetError(f"{path} has {len(rows):,} rows of episode {number}, but meta says {length:,}.")
            if (np.diff(rows) != 1).any() or (np.diff(steps[rows]) != 1).any():
                raise DatasetError(f"The rows of episode {number} in {path} are out of order, or some are missing.")
            if length:
                columns = {name: part_of(column, int(rows[0]), int(rows[-1]) + 1) for name, column in stored.items()}
                for name, clip in clips.items():
                    columns[name] = _video(clip, meta.features[name], times[rows], meta.fps)
                yield RobotEpisode(f"Episode {number}", columns, attributes)


def _stored(path: Path, name: str, feature: Feature, rows: int) -> LazyColumn:
    """A column that a Parquet file holds itself: images or numbers."""
    if feature.kind == "image":
        frames_from = functools.partial(image_frames, path, name, feature.shape)
        dtype = np.dtype(np.uint8)
        if feature.shape[2] == 1:  # depth may have any type
            with contextlib.suppress(DatasetError, StopIteration):  # a fault counts only if the camera is used
                dtype = next(frames_from(None, 0)).dtype
        return streamed((rows, *feature.shape), dtype, functools.partial(frames_from, dtype))
    whole = functools.cache(lambda: read_numbers(path, name, feature.shape))
    return LazyColumn((rows, *feature.shape), feature.kind, lambda first, end: whole()[first:end])


def _video(clip: Clip, feature: Feature, times: np.ndarray, fps: float) -> LazyColumn:
    def frames_from(first: int) -> Iterator[np.ndarray]:
        _require(clip.path)  # only now: a camera that is not used need not have been downloaded
        return video_frames(clip, feature, clip.span[0] + times.astype(np.float64), fps, first)

    return streamed((len(times), *feature.shape), np.float32 if feature.depth else np.uint8, frames_from)


def _require(path: Path) -> None:
    if not path.is_file():
        raise DatasetError(f"The LeRobot data set lacks {path}. Copy or download all of it.")
    refuse_lfs_pointer(path, DatasetError)
