"""robomimic's files."""

import tracemalloc

import h5py
import numpy as np
import pytest
from gymnasium import spaces
from helpers import all_transitions
from robot_files import episodes_of, write_robomimic

import lit_rl
from lit_rl.data.datasets import lazy
from lit_rl.data.datasets.loading import load_dataset
from lit_rl.data.datasets.reading import ReadOptions
from lit_rl.spaces import Spaces

EPISODES = episodes_of([3, 5, 4] * 4, 32)  # so that demo_10 sorts before demo_2 as text
ENDS = np.cumsum([3, 5, 4] * 4) - 1


def env(observation):
    return Spaces(observation, spaces.Box(-1, 1, (2,)))


def vector(size):
    return spaces.Box(-np.inf, np.inf, (size,))


def column(name, rows=slice(None), episodes=EPISODES):
    return np.concatenate([episode[name][rows] for episode in episodes])


def without(*names, **options):
    write_robomimic("demos.hdf5", EPISODES, **options)
    with h5py.File("demos.hdf5", "a") as file:
        for demo in file["data"].values():
            for name in names:
                del demo[name]
    return "demos.hdf5"


@pytest.mark.parametrize("piece_bytes", [1, 2**20])
def test_demonstrations_come_in_order_and_end_with_their_group(piece_bytes, monkeypatch):
    monkeypatch.setattr(lazy, "PIECE_BYTES", piece_bytes)
    loaded = load_dataset(without())
    batch = all_transitions(loaded.storage)
    assert np.array_equal(batch.obs["image"], column("frames", slice(-1)))
    assert np.array_equal(batch.next_obs["image"], column("frames", slice(1, None)))
    assert np.array_equal(batch.next_obs["eef"], column("state", slice(1, None))[:, :2])
    assert np.array_equal(batch.action, column("actions")) and np.array_equal(batch.reward, column("rewards"))
    assert np.array_equal(np.flatnonzero(batch.terminated), ENDS)
    assert "last row is set in dones" in loaded.report and loaded.report.endswith("Left out: states.")


def test_ranks_share_the_frames_of_whole_episodes():
    whole, part = load_dataset(without()), load_dataset("demos.hdf5", share=(1, 3))
    found = all_transitions(part.storage).next_obs["image"]
    assert np.array_equal(found, column("frames", slice(1, None), EPISODES[1::3]))
    assert part.fingerprint == whole.fingerprint


def test_keys_are_joined_in_the_order_given_and_next_observations_follow():
    loaded = load_dataset(without(), env(vector(3)), reading=ReadOptions({"observations": ["obs/object", "eef"]}))
    batch = all_transitions(loaded.storage)
    assert np.array_equal(batch.obs, column("state", slice(-1))[:, [2, 0, 1]])
    assert np.array_equal(batch.next_obs, column("state", slice(1, None))[:, [2, 0, 1]])
    assert "Left out: obs/image, states." in loaded.report


def test_an_environment_picks_by_name_or_by_shape_and_is_told_how_else():
    wanted = column("state", slice(-1))[:, :2]
    by_name = load_dataset(without(), env(spaces.Dict(eef=vector(2))))
    assert np.array_equal(all_transitions(by_name.storage).obs["eef"], wanted)
    by_shape = load_dataset("demos.hdf5", env(vector(2)))
    assert np.array_equal(all_transitions(by_shape.storage).obs, wanted) and "is obs/eef" in by_shape.report
    with pytest.raises(lit_rl.DatasetError, match=r"dataset_keys: \{observations: \[obs/eef, obs/object\]\}"):
        load_dataset("demos.hdf5", env(vector(3)))
    with pytest.raises(lit_rl.DatasetError, match=r"obs/object \[1\].*dataset_keys: \{observations/arm: "):
        load_dataset("demos.hdf5", env(spaces.Dict(arm=vector(2))))


def test_a_split_is_read_from_its_mask():
    with h5py.File(without(), "a") as file:
        file["mask/valid"] = np.array([b"demo_10", b"demo_2"])
    batch = all_transitions(load_dataset("demos.hdf5", reading=ReadOptions(split="valid")).storage)
    assert np.array_equal(batch.action, column("actions", episodes=[EPISODES[2], EPISODES[10]]))
    with pytest.raises(lit_rl.DatasetError, match=r"no train\. The file has valid"):
        load_dataset("demos.hdf5", reading=ReadOptions(split="train"))


def test_an_unfinished_demonstration_is_cut_and_keeps_its_last_step():
    with h5py.File(without(next_obs=False), "a") as file:
        file["data/demo_0/dones"][-1] = 0
    loaded = load_dataset("demos.hdf5")
    batch = all_transitions(loaded.storage)
    assert np.array_equal(np.flatnonzero(batch.terminated), ENDS[1:])
    assert np.array_equal(batch.reward, column("rewards")) and "In 1 cut episodes" in loaded.report


def test_rewards_that_are_missing_or_all_zero_are_reported():
    loaded = load_dataset(without("rewards", "dones"))
    batch = all_transitions(loaded.storage)
    assert np.array_equal(np.flatnonzero(batch.reward), ENDS) and np.array_equal(batch.reward, batch.terminated)
    assert "no rewards, so 12 episodes get 1" in loaded.report and "All rewards" not in loaded.report
    write_robomimic("zero.hdf5", [{**one, "rewards": one["rewards"] * 0} for one in EPISODES])
    assert "All rewards are 0" in load_dataset("zero.hdf5").report


def test_a_raw_file_is_refused_unless_its_states_are_named():
    with pytest.raises(lit_rl.DatasetError, match=r"demo_0 .* has no obs.*dataset_states_to_obs"):
        load_dataset(without("obs", "next_obs"))
    loaded = load_dataset("demos.hdf5", reading=ReadOptions({"observations": "states"}))
    assert np.array_equal(all_transitions(loaded.storage).obs, column("state", slice(-1)) * 2)


def test_a_fault_in_a_later_piece_of_a_camera_is_located(monkeypatch):
    monkeypatch.setattr(lazy, "PIECE_BYTES", 1)
    episodes = [{**one, "frames": one["frames"].astype(np.float32)} for one in EPISODES]
    episodes[4]["frames"][3, 5, 5] = np.nan
    with pytest.raises(lit_rl.DatasetError, match="observations/image is NaN or infinite in episode 4, step 3"):
        load_dataset(write_robomimic("demos.hdf5", episodes, next_obs=False))


@pytest.mark.parametrize("lengths", [[1500], [50] * 30])
def test_cameras_load_in_well_under_twice_their_size(lengths):
    write_robomimic("demos.hdf5", episodes_of(lengths))
    tracemalloc.start()
    load_dataset("demos.hdf5")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.6 * 1500 * 64 * 64 * 3
