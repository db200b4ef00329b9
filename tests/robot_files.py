"""Writes demonstrations as robomimic and LeRobot lay them out."""

import io
import json
import os
from pathlib import Path

import av
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

FPS, CAMERA = 10, "observation.images.top"
TEMPLATES = {
    "v2.1": (
        "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    ),
    "v3.0": (
        "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    ),
}


def episodes_of(lengths, side=64):
    """Each has one observation more than steps. Neighbouring frames differ by far more than a codec changes them."""
    rng, episodes, first = np.random.default_rng(0), [], 0
    for length in lengths:
        colours = 40 + (first + np.arange(length + 1))[:, None] * [37, 59, 83] % 170
        frames = rng.integers(4, size=(length + 1, side, side, 3), dtype=np.uint8)
        frames += colours.astype(np.uint8)[:, None, None]
        frames[:, : side // 2] += 30
        state, rewards = rng.normal(size=(length + 1, 3)), rng.integers(1, 9, length)
        actions = rng.uniform(-1, 1, (length, 2))
        floats = {"state": state, "actions": actions, "rewards": rewards}
        episodes.append({"frames": frames, **{name: array.astype(np.float32) for name, array in floats.items()}})
        first += length + 1
    return episodes


def write_robomimic(path, episodes, next_obs=True):
    with h5py.File(path, "w") as file:
        for number, episode in enumerate(episodes):
            demo, steps = file.create_group(f"data/demo_{number}"), len(episode["actions"])
            demo.update(actions=episode["actions"], rewards=episode["rewards"], states=episode["state"][:-1] * 2)
            demo["dones"] = (np.arange(steps) >= steps - 2).astype(np.int64)
            sensors = {"eef": episode["state"][:, :2], "object": episode["state"][:, 2:], "image": episode["frames"]}
            demo.update({f"obs/{name}": values[:-1] for name, values in sensors.items()})
            demo.update({f"next_obs/{name}": values[1:] for name, values in sensors.items() if next_obs})
    return path


def write_aloha(folder, episodes, compress=False):
    Path(folder).mkdir()
    for number, episode in enumerate(episodes):
        with h5py.File(f"{folder}/episode_{number}.hdf5", "w") as file:
            file.attrs.update(sim=False, compress=compress)
            file.update({"observations/qpos": episode["state"][:-1], "action": episode["actions"]})
            frames = episode["frames"][:-1]
            if compress:
                frames = [jpeg_as_from_opencv(frame) for frame in frames]
                file["compress_len"] = [list(map(len, frames))]
                frames = [np.pad(frame, (0, max(map(len, frames)) - len(frame))) for frame in frames]
            file["observations/images/top"] = frames
    return folder


def jpeg_as_from_opencv(frame):
    Image.fromarray(frame[..., ::-1]).save(data := io.BytesIO(), "JPEG", quality=95)
    return np.frombuffer(data.getvalue(), np.uint8)


def write_zarr(path, episodes, zarr_format=2):
    import zarr

    root = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    arrays = {
        "data/state": np.concatenate([episode["state"][:-1] for episode in episodes]),
        "data/img": np.concatenate([episode["frames"][:-1] for episode in episodes]).astype(np.float32),
        "data/action": np.concatenate([episode["actions"] for episode in episodes]),
        "meta/episode_ends": np.cumsum([len(episode["actions"]) for episode in episodes]),
    }
    for name, values in arrays.items():
        root.create_array(name, shape=values.shape, dtype=values.dtype, chunks=(4, *values.shape[1:]))[:] = values
    return path


def write_video(path, frames, codec="libx264"):
    os.environ.setdefault("SVT_LOG", "1")
    path.parent.mkdir(parents=True, exist_ok=True)
    fast = {"preset": "12", "svtav1-params": "lp=1"} if codec == "libsvtav1" else {"preset": "veryfast", "threads": "1"}
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, FPS, options={"g": "5", "crf": "18", **fast})
        stream.height, stream.width = frames[0].shape[:2]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())


def png_of(frame):
    Image.fromarray(frame).save(data := io.BytesIO(), "PNG", compress_level=1)
    return {"bytes": data.getvalue(), "path": None}


def write_lerobot(folder, episodes, version="v3.0", cameras="libx264", per_file=2, columns=None, tasks=None):
    """`cameras` is a codec, `png` or None. `columns` has a value for each row of the set, or None to leave one out."""
    folder, (data_path, video_path) = Path(folder), TEMPLATES[version]
    lengths = [len(episode["actions"]) for episode in episodes]
    starts, steps = np.cumsum([0, *lengths]), np.concatenate(list(map(np.arange, lengths)))
    numbers = {
        "observation.state": np.concatenate([episode["state"][:-1] for episode in episodes]),
        "action": np.concatenate([episode["actions"] for episode in episodes]),
        "next.reward": np.concatenate([episode["rewards"] for episode in episodes]),
        "timestamp": (steps / FPS).astype(np.float32),
        "frame_index": steps,
        "episode_index": np.arange(len(lengths)).repeat(lengths),
    }
    numbers = {name: np.asarray(values) for name, values in (numbers | (columns or {})).items() if values is not None}
    features = {name: {"dtype": str(one.dtype), "shape": one.shape[1:] or [1]} for name, one in numbers.items()}
    table = pa.table({name: list(values) if values.ndim > 1 else values for name, values in numbers.items()})
    frames = [frame for episode in episodes for frame in episode["frames"][:-1]]
    if cameras:
        features[CAMERA] = {"dtype": "image" if cameras == "png" else "video", "shape": frames[0].shape}
    if cameras == "png":
        table = table.append_column(CAMERA, pa.array(map(png_of, frames)))
    per_file, listed = per_file if version == "v3.0" else 1, []
    for file, first in enumerate(range(0, len(episodes), per_file)):
        end = min(first + per_file, len(episodes))
        place = {"episode_chunk": file // 2, "episode_index": file, "chunk_index": file // 2, "file_index": file % 2}
        (path := folder / data_path.format(**place)).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table[starts[first] : starts[end]], path)
        if cameras not in (None, "png"):
            path = folder / video_path.format(video_key=CAMERA, **place)
            write_video(path, frames[starts[first] : starts[end]], cameras)
        for number in range(first, end):
            listed.append(row := {"episode_index": number, "length": lengths[number]})
            if version == "v3.0":
                for prefix in ("data", f"videos/{CAMERA}"):
                    row |= {f"{prefix}/{name}": place[name] for name in ("chunk_index", "file_index")}
                for name, at in (("from", number), ("to", number + 1)):
                    row[f"videos/{CAMERA}/{name}_timestamp"] = (starts[at] - starts[first]) / FPS
    if version == "v3.0":
        (path := folder / "meta/episodes/chunk-000/file-000.parquet").parent.mkdir(parents=True)
        pq.write_table(pa.Table.from_pylist(listed), path)
    else:
        (folder / "meta").mkdir()
        (folder / "meta/episodes.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in listed))
    if tasks and version == "v3.0":
        listed = {"task_index": range(len(tasks)), "__index_level_0__": tasks}
        pq.write_table(pa.table(listed), folder / "meta/tasks.parquet")
    elif tasks:
        lines = [json.dumps({"task_index": number, "task": task}) for number, task in enumerate(tasks)]
        (folder / "meta/tasks.jsonl").write_text("\n".join(lines))
    info = {"codebase_version": version, "fps": FPS, "chunks_size": 2, "total_episodes": len(episodes)}
    info.update(features=features, data_path=data_path, video_path=video_path)
    info.update(splits={"train": "0:1", "valid": f"1:{len(episodes)}"})
    (folder / "meta/info.json").write_text(json.dumps(info))
    return folder
