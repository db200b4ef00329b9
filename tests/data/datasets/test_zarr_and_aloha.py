"""Diffusion Policy's stores and ALOHA's folders give the steps that were written."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import all_transitions
from robot_files import episodes_of, write_aloha, write_zarr

import lit_rl
from lit_rl.data.datasets.loading import load_dataset
from lit_rl.data.datasets.reading import ReadOptions

EPISODES = episodes_of([5, 7, 3, 2, 2, 2, 2, 2, 2, 2, 6], side=32)


def assert_holds(dataset, episodes, state, camera, tolerance=0):
    batch = all_transitions(dataset.storage)
    assert set(batch.obs.keys()) == {state, camera}
    np.testing.assert_array_equal(batch.action, np.concatenate([episode["actions"] for episode in episodes]))
    np.testing.assert_array_equal(batch.obs[state], np.concatenate([episode["state"][:-1] for episode in episodes]))
    frames = np.concatenate([episode["frames"][:-1] for episode in episodes])
    assert batch.obs[camera].numpy().dtype == np.uint8
    assert abs(batch.obs[camera].numpy().astype(int) - frames).mean() <= tolerance
    assert batch.terminated.sum() == len(episodes)


@pytest.mark.parametrize("form", ["2", "3", "zip", "parent"])
def test_a_zarr_store(form):
    path = write_zarr("demo/buffer.zarr", EPISODES, zarr_format=3 if form == "3" else 2)
    if form == "zip":
        path = shutil.make_archive("buffer.zarr", "zip", path)
    assert_holds(load_dataset("demo" if form == "parent" else path), EPISODES, "state", "img")
    assert_holds(load_dataset(path, reading=ReadOptions(episodes=[1, 10])), EPISODES[1::9], "state", "img")


def test_a_zarr_store_is_never_unpickled():
    write_zarr("buffer.zarr", EPISODES)
    description = Path("buffer.zarr/data/state/.zarray")
    description.write_text(json.dumps({**json.loads(description.read_text()), "compressor": {"id": "pickle"}}))
    Path("buffer.zarr/data/state/0.0").write_bytes(b"cos\nmkdir\n(S'unpickled'\ntR.")
    with pytest.raises(lit_rl.DatasetError, match="pickle"):
        load_dataset("buffer.zarr")
    assert not Path("unpickled").exists()


def test_a_damaged_zarr_store_is_refused():
    write_zarr("buffer.zarr", EPISODES)
    Path("buffer.zarr/data/state/1.0").write_bytes(b"half a download")
    with pytest.raises(lit_rl.DatasetError, match="is damaged"):
        load_dataset("buffer.zarr")
    Path("buffer.zarr/data/state/1.0").unlink()
    assert "data/state lacks 1 of its 9 chunks" in load_dataset("buffer.zarr").report
    Path("buffer.zarr/data/img/1.0.0.0").unlink()
    with pytest.raises(lit_rl.DatasetError, match="lacks"):
        load_dataset("buffer.zarr")


@pytest.mark.parametrize("compress", [False, True])
def test_an_aloha_folder(compress):
    write_aloha("set", EPISODES, compress)
    assert_holds(load_dataset("set"), EPISODES, "qpos", "top", tolerance=2 * compress)
    assert_holds(load_dataset("set", reading=ReadOptions(episodes=[10, 1])), EPISODES[1::9], "qpos", "top", 2)


def test_mobile_alohas_base_is_part_of_the_action():
    write_aloha("set", EPISODES[:1])
    with h5py.File("set/episode_0.hdf5", "a") as file:
        file["base_action"] = np.arange(10).reshape(5, 2) / 4
    np.testing.assert_array_equal(all_transitions(load_dataset("set").storage).action[:, 2:].ravel(), np.arange(10) / 4)


def test_a_damaged_episode_is_named_and_can_be_left_out():
    write_aloha("set", EPISODES[:3])
    Path("set/episode_1.hdf5").write_bytes(b"half a download")
    with pytest.raises(lit_rl.DatasetError, match=r"episode_1\.hdf5 is damaged"):
        load_dataset("set")
    assert load_dataset("set", reading=ReadOptions(episodes=[0, 2])).episodes == 2
