"""What the `meta` folder of a LeRobot data set says: its columns, its episodes, and where their files are."""

import json
import math
import re
import string
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from lit_rl.backend.lfs import refuse_lfs_pointer
from lit_rl.data.datasets.depth import DepthCode, depth_code
from lit_rl.data.datasets.parquet import open_parquet
from lit_rl.errors import DatasetError, check_number

INFO = Path("meta", "info.json")
VERSIONS = ("v2.0", "v2.1", "v3.0")  # the first two differ only in their statistics


class Feature(NamedTuple):
    """A column, as `info.json` describes it."""

    kind: str  # `video`, `image`, or a dtype
    shape: tuple[int, ...]  # of a camera, with the channels last
    depth: DepthCode | None = None  # of a depth video


class Clip(NamedTuple):
    """The part of a video file that shows one episode."""

    path: Path
    span: tuple[float, float]  # in seconds
    may_include_end: bool = False  # some writers give the time of the last frame, and not of the one after it


class EpisodeMeta(NamedTuple):
    """Where an episode's rows and videos are."""

    number: int
    length: int
    data: Path
    clips: dict[str, Clip]
    attributes: dict[str, object]  # all that `meta` says of it


class Meta(NamedTuple):
    fps: float
    features: dict[str, Feature]
    episodes: list[EpisodeMeta]


def read_meta(folder: Path, split: str | None) -> Meta:
    for name in ("info.json", "episodes.jsonl"):
        refuse_lfs_pointer(folder / "meta" / name, DatasetError)
    try:
        info = _parsed((folder / INFO).read_bytes(), "info.json")
        version = info["codebase_version"]
        if version not in VERSIONS:
            raise DatasetError(
                f"{folder} has LeRobot's format {version}, but only {', '.join(VERSIONS)} are read. Convert it."
            )
        features = {name: _feature(stated) for name, stated in info["features"].items()}
        videos = [name for name, feature in features.items() if feature.kind == "video"]
        read_episodes = _episodes_of_v3 if version == "v3.0" else _episodes_of_v2
        episodes = read_episodes(folder, info, videos)
        found = len({episode.number for episode in episodes})
        if found != len(episodes):
            raise ValueError("an episode is listed twice")
        if found != info.get("total_episodes", found):
            raise ValueError(f"it lists {found:,} episodes, but info.json says {info['total_episodes']}")
        episodes = sorted(_in_split(episodes, info.get("splits") or {}, split), key=lambda episode: episode.number)
        return Meta(check_number("fps", info["fps"], "(0, inf)"), features, episodes)
    except DatasetError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise DatasetError(f"{folder / 'meta'} is damaged or incomplete: {cause}.") from error


def read_tasks(folder: Path) -> dict[int, str]:
    """The text of each `task_index`, in that order. It is empty for a folder without such a list."""
    table = folder / "meta" / "tasks.parquet"
    lines = folder / "meta" / "tasks.jsonl"
    rows = []
    try:
        if table.is_file():
            with open_parquet(table, ["task_index"]) as file:
                rows = file.read(use_threads=False).to_pylist()
        elif lines.is_file():
            rows = [_parsed(line, "a line of tasks.jsonl") for line in lines.read_bytes().splitlines() if line.strip()]
        # Version 3 has the text as the index of a pandas table, which may lack a name.
        tasks = {int(row["task_index"]): str(row["task" if "task" in row else "__index_level_0__"]) for row in rows}
    except DatasetError:
        raise
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise DatasetError(f"The list of tasks in {folder / 'meta'} is damaged: {error}.") from error
    return dict(sorted(tasks.items()))


def _parsed(text: bytes, where: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise ValueError(f"{where} is no JSON ({error})") from error


def _feature(stated: dict[str, Any]) -> Feature:
    kind = str(stated["dtype"])
    shape = tuple(map(int, stated["shape"]))
    if kind in ("video", "image"):
        if len(shape) != 3:
            shape = (*shape, 1)
        # The channels go last. Writers often get the names of the axes wrong, so these only break a tie.
        names = stated.get("names")
        named_first = isinstance(names, list) and "channel" in str(names[:1]).lower()
        if shape[0] <= 4 and (shape[2] > 4 or named_first):
            shape = (*shape[1:], shape[0])
    if kind == "video" and shape[2] == 1:
        return Feature(kind, shape, depth_code(stated))
    return Feature(kind, shape)


def _episodes_of_v2(folder: Path, info: dict[str, Any], videos: list[str]) -> list[EpisodeMeta]:
    """The episodes of version 2, in which each has files of its own."""
    episodes = []
    for line_number, line in enumerate((folder / "meta" / "episodes.jsonl").read_bytes().splitlines(), start=1):
        if not line.strip():
            continue
        row = _parsed(line, f"line {line_number} of episodes.jsonl")
        number = int(row["episode_index"])
        length = int(row["length"])
        place = {"episode_index": number, "episode_chunk": number // int(info["chunks_size"])}
        paths = {name: _filled(folder, info["video_path"], video_key=name, **place) for name in videos}
        clips = {name: Clip(path, (0, math.inf)) for name, path in paths.items()}
        episodes.append(EpisodeMeta(number, length, _filled(folder, info["data_path"], **place), clips, row))
    return episodes


def _episodes_of_v3(folder: Path, info: dict[str, Any], videos: list[str]) -> list[EpisodeMeta]:
    """The episodes of version 3, in which they share files."""

    def place(row: dict[str, Any], prefix: str) -> dict[str, int]:
        return {name: int(row[f"{prefix}/{name}"]) for name in ("chunk_index", "file_index")}

    def clip(row: dict[str, Any], name: str) -> Clip:
        path = _filled(folder, info["video_path"], video_key=name, **place(row, f"videos/{name}"))
        start = check_number("from_timestamp", row[f"videos/{name}/from_timestamp"])
        end = check_number("to_timestamp", row[f"videos/{name}/to_timestamp"])
        return Clip(path, (start, end))

    episodes = []
    for path in (folder / "meta" / "episodes").glob("*/[!.]*.parquet"):
        with open_parquet(path, ["episode_index", "length"]) as file:
            needed = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
            rows = file.read(needed, use_threads=False).to_pylist()
        for row in rows:
            data = _filled(folder, info["data_path"], **place(row, "data"))
            clips = {name: clip(row, name) for name in videos}
            episodes.append(EpisodeMeta(int(row["episode_index"]), int(row["length"]), data, clips, row))
    return _with_open_ends(episodes, check_number("fps", info["fps"], "(0, inf)"))


def _with_open_ends(episodes: list[EpisodeMeta], fps: float) -> list[EpisodeMeta]:
    """Mark the clips that may include the frame at the end of their span, as no other clip starts there."""
    starts = {(clip.path, round(clip.span[0] * fps)) for episode in episodes for clip in episode.clips.values()}
    for episode in episodes:
        for name, clip in episode.clips.items():
            first, last = (round(time * fps) for time in clip.span)
            episode.clips[name] = clip._replace(may_include_end=first == last or (clip.path, last) not in starts)
    return episodes


def _in_split(episodes: list[EpisodeMeta], splits: dict[str, str], split: str | None) -> list[EpisodeMeta]:
    if split is None:
        return episodes
    if split not in splits:
        raise DatasetError(f"dataset_split: there is no {split}. The data set has {', '.join(splits) or 'no splits'}.")
    bounds = re.fullmatch(r"(\d+):(\d+)", splits[split])
    if not bounds:
        raise ValueError(f"the split {split} is {splits[split]!r}, not a range of episodes such as 0:50")
    return [episode for episode in episodes if int(bounds[1]) <= episode.number < int(bounds[2])]


def _filled(folder: Path, template: str, **values: int | str) -> Path:
    """The path that a template of `info.json` gives, which must lie within the folder.

    It is judged as it is written, as a Hugging Face cache links each file to a place outside the folder.
    """
    for _, name, width, conversion in string.Formatter().parse(template):
        if name is not None and (name not in values or conversion or not re.fullmatch(r"\d{0,3}[ds]?", width or "")):
            raise DatasetError(f"The path {template} in {folder / INFO} may only have the fields {', '.join(values)}.")
    relative = template.format(**values)
    parsed = PureWindowsPath(relative)  # knows both kinds of slash, and drives
    if parsed.anchor or ".." in parsed.parts:
        raise DatasetError(f"The path {relative} in {folder / INFO} leads outside the data set's folder.")
    return folder / relative
