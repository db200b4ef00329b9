"""The time and memory that a million CartPole-sized steps, and some thousand camera frames, take to load."""

import multiprocessing
import sys
import tempfile
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np

from lit_rl.data.datasets.loading import load_dataset
from lit_rl.spaces import Spaces

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import robot_files

STEPS = 1_000_000
EPISODE_STEPS = 200
FRAMES = 4000
CAMERA_EPISODES = 40
SIDE = 128
SPACES = Spaces(gym.spaces.Box(-np.inf, np.inf, (4,)), gym.spaces.Discrete(2))


def arrays_of(steps, observations):
    rng = np.random.default_rng(0)
    return {
        "observations": rng.random((observations, 4), np.float32),
        "actions": rng.integers(2, size=steps),
        "rewards": rng.random(steps, np.float32),
        "terminations": np.arange(steps) % EPISODE_STEPS == EPISODE_STEPS - 1,
        "truncations": np.zeros(steps, bool),
    }


def write_all(folder, arrays):
    np.savez(folder / "data.npz", **arrays)
    with h5py.File(folder / "data.hdf5", "w") as file:
        file.update(arrays)
    storage = minari.dataset.minari_storage.MinariStorage.new(
        folder / "data", SPACES.observation_space, SPACES.action_space
    )
    storage.update_metadata({"dataset_id": "loading-v0", "minari_version": minari.__version__})
    episode = minari.data_collector.EpisodeBuffer(**arrays_of(EPISODE_STEPS, EPISODE_STEPS + 1))
    storage.update_episodes([episode] * (STEPS // EPISODE_STEPS))
    return {"`.npz`": folder / "data.npz", "HDF5": folder / "data.hdf5", "Minari": folder / "data"}


def write_cameras(folder):
    """Each set is written when it is asked for."""
    episodes = robot_files.episodes_of([FRAMES // CAMERA_EPISODES] * CAMERA_EPISODES, SIDE)
    yield "robomimic with `next_obs`", robot_files.write_robomimic(folder / "robomimic.hdf5", episodes)
    for version, cameras, name in (("v2.1", "libx264", "H.264"), ("v3.0", "libsvtav1", "AV1"), ("v3.0", "png", "PNG")):
        path = robot_files.write_lerobot(folder / name, episodes, version, cameras, per_file=CAMERA_EPISODES)
        yield f"LeRobot {version[1:]}, {name}", path


def load_in_this_process(path):
    """Seconds, and the growth of resident memory, which unlike `tracemalloc` counts the decoders'. Linux only."""
    import av  # noqa: F401
    import pyarrow.parquet  # noqa: F401

    def resident(name):
        return 1024 * int(Path("/proc/self/status").read_text().partition(f"{name}:")[2].split()[0])

    before, started = resident("VmRSS"), time.perf_counter()
    load_dataset(path)
    return time.perf_counter() - started, resident("VmHWM") - before


def measure_cameras():
    with tempfile.TemporaryDirectory() as folder:
        for name, path in write_cameras(Path(folder)):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                seconds, growth = fresh.submit(load_in_this_process, path).result()
            yield [name, f"{seconds:.1f}", f"{growth / (FRAMES * SIDE * SIDE * 3):.2f}×"]


def measure(options):
    arrays, rows = arrays_of(STEPS, STEPS), []
    size = sum(array.nbytes for array in arrays.values())
    with tempfile.TemporaryDirectory() as folder:
        for name, path in write_all(Path(folder), arrays).items():
            started = time.perf_counter()
            load_dataset(path, SPACES)
            seconds = time.perf_counter() - started
            tracemalloc.start()
            load_dataset(path, SPACES)
            rows.append([name, f"{seconds:.1f}", f"{tracemalloc.get_traced_memory()[1] / size:.2f}×"])
            tracemalloc.stop()
    return ["Format", "Seconds", "Peak memory over the data's size"], [*rows, *measure_cameras()]
