"""The time and memory that a million recorded CartPole-sized steps take to load."""

import tempfile
import time
import tracemalloc
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np

from lit_rl.data.datasets.loading import load_dataset
from lit_rl.spaces import Spaces

STEPS, EPISODE_STEPS = 1_000_000, 200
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
    return ["Format", "Seconds", "Peak memory over the data's size"], rows
