"""Checks the LeRobot reader against files that the `lerobot` package writes.

other/bin/python benchmarks/lerobot_check.py write sets    # in an environment that has lerobot
python benchmarks/lerobot_check.py read sets               # in lit_rl's
"""

import argparse
import functools
import json
import os
from pathlib import Path

import numpy as np

LENGTHS, FPS, SHAPE = (23, 40, 17, 31), 30, (64, 96, 3)
CAMERAS = {"top": "video", "wrist": "video", "still": "image"}
CODEC_ERROR = 4  # the mean over a frame, of 255; a neighbouring frame differs by over 30


def known():
    """All rows. Each frame has a colour of its own, and a brighter corner."""
    rng, steps = np.random.default_rng(0), sum(LENGTHS)
    columns = {
        "observation.state": rng.normal(size=(steps, 5)).astype(np.float32),
        "observation.matrix": rng.normal(size=(steps, 2, 3)).astype(np.float32),
        "action": rng.uniform(-1, 1, (steps, 2)).astype(np.float32),
        "next.reward": rng.normal(size=(steps, 1)).astype(np.float32),
        "next.done": np.isin(np.arange(1, steps + 1), np.cumsum(LENGTHS)[::2])[:, None],
    }
    for number, camera in enumerate(CAMERAS):
        colours = 40 + (np.arange(steps) + 500 * number)[:, None] * [37, 59, 83] % 170
        frames = np.broadcast_to(colours[:, None, None], (steps, *SHAPE)).astype(np.uint8, order="C")
        frames[:, :32, :32] += 30
        columns[f"observation.images.{camera}"] = frames
    return columns


def write(folder):
    os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1")
    import lerobot
    from lerobot.datasets import lerobot_dataset

    columns, old = known(), lerobot_dataset.CODEBASE_VERSION == "v2.1"
    features = {name: {"dtype": str(one.dtype), "shape": one.shape[1:], "names": None} for name, one in columns.items()}
    for camera, kind in CAMERAS.items():
        features[f"observation.images.{camera}"].update(dtype=kind, names=["height", "width", "channels"])
    for codec in ("libsvtav1", "h264"):
        if old:  # it has no option for the codec
            lerobot_dataset.encode_video_frames = functools.partial(lerobot_dataset.encode_video_frames, vcodec=codec)
        root, options = folder / f"lerobot-{lerobot.__version__}-{codec}", {} if old else {"vcodec": codec}
        dataset = lerobot_dataset.LeRobotDataset.create("local/check", FPS, features, root=root, **options)
        if not old and codec == "h264":  # so small that episodes spread over several files
            dataset.meta.update_chunk_settings(chunks_size=2, data_files_size_in_mb=0.02, video_files_size_in_mb=0.007)
        for rows in np.split(np.arange(sum(LENGTHS)), np.cumsum(LENGTHS)[:-1]):
            for row in rows:
                frame = {name: column[row] for name, column in columns.items()}
                dataset.add_frame(frame, "check") if old else dataset.add_frame({**frame, "task": "check"})
            dataset.save_episode()
        if not old:
            dataset.finalize()


def read(folder):
    from lit_rl.data.datasets.loading import load_dataset

    columns, infos = known(), sorted(folder.glob("*/meta/info.json"))
    assert infos, f"{folder} has no data sets"
    for info in infos:
        stored = load_dataset(root := info.parents[1]).storage.columns
        led_here = np.flatnonzero(stored["back"])
        for ours, theirs in (("action", "action"), ("reward", "next.reward"), ("terminated", "next.done")):
            assert np.array_equal(stored[ours][led_here].ravel(), columns[theirs].ravel()), ours
        for name in ("state", "matrix"):
            assert np.array_equal(stored[f"obs/{name}"][led_here - 1], columns[f"observation.{name}"]), name
        errors = {}
        for camera, kind in CAMERAS.items():
            difference = stored[f"obs/{camera}"][led_here - 1].astype(float) - columns[f"observation.images.{camera}"]
            errors[camera] = round(float(abs(difference).mean((1, 2, 3)).max()), 2)
            assert errors[camera] <= (CODEC_ERROR if kind == "video" else 0), errors
        version, videos = json.loads(info.read_text())["codebase_version"], len(list(root.rglob("*.mp4")))
        print(f"{root.name}: {version}, {videos} videos, values equal, error of the worst frame {errors}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["write", "read"])
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    {"write": write, "read": read}[arguments.step](arguments.folder)
