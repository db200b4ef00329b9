"""`dataset_keys`, `dataset_split`, `clip_actions` and missing rewards, in the formats that are not a robot's."""

from pathlib import Path

import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from helpers import TINY_RUN, all_transitions, cli
from robot_files import episodes_of, write_lerobot

import lit_rl
from lit_rl.data.datasets.loading import load_dataset
from lit_rl.data.datasets.reading import ReadOptions
from lit_rl.spaces import Spaces

SEEN, MOVES = np.arange(18, dtype=np.float32).reshape(6, 3), np.linspace(-1, 1, 12, dtype=np.float32).reshape(6, 2)
LAST = np.array([0, 0, 1, 0, 0, 1], bool)
PLAIN = {"observations": SEEN, "actions": MOVES, "rewards": np.arange(6.0), "terminals": LAST}
SPACES = Spaces(spaces.Box(-np.inf, np.inf, (3,)), spaces.Box(-1, 1, (2,)))


@pytest.mark.parametrize("container", ["arrays", "episodes", "npz", "hdf5"])
def test_renamed_and_joined_columns_load_like_plain_ones(container):
    source = {"arm/q": SEEN[:, :2], "grip": SEEN[:, 2], "u": MOVES, "score": np.arange(6.0), "is_last": LAST}
    source.update(observations=SEEN * 0, next_observations=SEEN * 0)
    keys = {"observations": ["arm/q", "grip"], "action": "u", "rewards": "score", "terminals": "is_last"}
    if container == "episodes":
        source = [{name: array[rows] for name, array in source.items()} for rows in (slice(3), slice(3, 6))]
    elif container == "npz":
        np.savez("data.npz", **source)
    elif container == "hdf5":
        with h5py.File("data.hdf5", "w") as file:
            file.update(source)
    loaded = load_dataset(
        f"data.{container}" if container in ("npz", "hdf5") else source, SPACES, reading=ReadOptions(keys)
    )
    assert loaded.fingerprint == load_dataset(PLAIN, SPACES).fingerprint
    assert "Left out: " in loaded.report and "next_observations" in loaded.report and "grip" not in loaded.report


def test_only_named_entries_are_read_and_next_observations_follow():
    arrays = {**PLAIN, "observations": {"a": SEEN, "b": SEEN}, "next_obs": {"a": SEEN + 3, "b": SEEN}}
    batch = all_transitions(load_dataset(arrays, reading=ReadOptions({"observations/arm": "a"})).storage)
    assert list(batch.obs.keys()) == ["arm"] and np.array_equal(batch.next_obs["arm"], SEEN + 3)


def test_dict_actions_are_filled_entry_by_entry():
    wanted = Spaces(SPACES.observation_space, spaces.Dict(a=spaces.Box(-1, 1, (1,)), b=spaces.Box(-1, 1, (1,))))
    arrays, keys = {**PLAIN, "x": MOVES[:, 0], "y": MOVES[:, 1]}, {"actions/b": "x", "actions/a": "y"}
    batch = all_transitions(load_dataset(arrays, wanted, reading=ReadOptions(keys)).storage)
    assert np.array_equal(batch.action, MOVES[:, ::-1])


def test_entries_of_a_minari_set_are_joined_and_its_action_space_is_kept():
    space, moves = spaces.Dict(a=SPACES.observation_space, b=SPACES.observation_space), spaces.Box(-5, 5, (2,))
    Path("set").mkdir()
    storage = minari.dataset.minari_storage.MinariStorage.new(Path("set/data").resolve(), space, moves)
    storage.update_metadata({"dataset_id": "set-v0", "minari_version": minari.__version__})
    fields = {"actions": MOVES[:5], "rewards": np.ones(5), "terminations": LAST[:5] * 0, "truncations": LAST[:5] * 0}
    storage.update_episodes([minari.data_collector.EpisodeBuffer(observations={"a": SEEN, "b": -SEEN}, **fields)])
    loaded = load_dataset("set", reading=ReadOptions({"observations": ["b", "a"]})).storage
    assert np.array_equal(loaded.leaves[""], np.hstack([-SEEN, SEEN])) and loaded.spaces.action_space == moves


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("state", "must be a dictionary"),
        ({"state": "observations"}, "cannot fill state.*on the left"),
        ({"rewards/a": "x"}, "cannot fill rewards/a"),
        ({"observations": []}, "needs a column's name"),
        ({"obs": "a", "observations/b": "b"}, "fills observations twice"),
    ],
)
def test_bad_keys_are_refused_before_anything_is_read(keys, message):
    with pytest.raises(lit_rl.ConfigError, match=message):
        lit_rl.OfflineDataModule("nothing.npz", total_updates=1, dataset_keys=keys)


@pytest.mark.parametrize(
    ("reading", "message"),
    [
        (ReadOptions({"rewards": "scores"}), r"no scores\. Did you mean score\? .* observations \[3\], actions \[2\]"),
        (ReadOptions({"observations": ["observations", "score"]}), "observations has 6, score has 5"),
        (ReadOptions(split="train"), "needs a robomimic or LeRobot data set"),
    ],
)
def test_options_that_the_file_cannot_meet_are_refused(reading, message):
    with pytest.raises(lit_rl.DatasetError, match=message):
        load_dataset({**PLAIN, "score": np.ones(5)}, reading=reading)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("ends", "paid"),
    [
        ({"timeouts": LAST}, [2, 5]),
        ({"episode_starts": np.roll(LAST, 1)}, [2, 5]),
        ({"terminals": LAST, "success": np.arange(6) == 4}, [5]),
    ],
)
def test_without_rewards_each_end_is_paid_and_terminates(ends, paid):
    loaded = load_dataset({"observations": SEEN, "actions": MOVES, **ends}, SPACES)
    batch = all_transitions(loaded.storage)
    assert batch.reward.tolist() == [step in paid for step in range(6)] and np.array_equal(batch.terminated, LAST)
    assert f"no rewards, so {len(paid)} episodes get 1" in loaded.report and "Left out" not in loaded.report


def test_a_list_of_demonstrations_needs_neither_rewards_nor_flags():
    batch = all_transitions(load_dataset([{"obs": SEEN[:3], "actions": MOVES[:3]}] * 2, SPACES).storage)
    assert np.array_equal(batch.reward, LAST) and np.array_equal(batch.terminated, LAST)


def test_actions_are_clipped_on_request_and_counted():
    moves = MOVES.copy()
    moves[1], moves[4, 0], moves[5, 1] = (1.02, -1.25), 1.1, 1 + 1e-6
    with pytest.raises(lit_rl.DatasetError, match=r"episode 0, step 1.*set clip_actions"):
        load_dataset({**PLAIN, "actions": moves}, SPACES)
    loaded = load_dataset({**PLAIN, "actions": moves}, SPACES, reading=ReadOptions(clip_actions=True))
    assert "Clipped 2 of 6 actions, by at most 0.25." in loaded.report
    assert np.array_equal(all_transitions(loaded.storage).action, moves.clip(-1, 1))


def test_the_options_work_from_the_command_line():
    write_lerobot("set", episodes_of([4, 5], 8), cameras=None, columns={"push": np.linspace(0, 2.5, 9)})
    keys = "--data.dataset_keys={observations: [observation.state], actions: push}"
    options = [keys, "--data.dataset_split=valid", "--data.clip_actions=true", "--data.env=Pendulum-v1"]
    short = ["--data.total_updates=1", "--evaluation.episodes=0", *TINY_RUN[-3:]]
    status, _, err = cli("fit", "--model=SAC", "--data.dataset=set", *options, *short)
    assert status == 0 and "Clipped 2 of 5 actions, by at most 0.5." in err, err


def test_parts_of_columns_fill_an_arm_and_a_gripper():
    mixed = Spaces(spaces.Box(-99, 99, (2,)), spaces.Dict(arm=spaces.Box(-1, 1, (1,)), grip=spaces.Discrete(2)))
    keys = {"observations": "observations[1:3]", "actions/arm": "actions[0:1]", "actions/grip": "actions[1] > 0"}
    batch = all_transitions(load_dataset({**PLAIN, "next_obs": SEEN + 3}, mixed, reading=ReadOptions(keys)).storage)
    assert batch.action.tolist() == np.c_[MOVES[:, 0], [0, 0, 0, 1, 1, 1]].tolist()
    assert batch.obs.tolist() == SEEN[:, 1:].tolist() and batch.next_obs.tolist() == (SEEN[:, 1:] + 3).tolist()
    with pytest.raises(lit_rl.DatasetError, match="no part of rows"):
        load_dataset(PLAIN, mixed, reading=ReadOptions({**keys, "actions/arm": "actions[1:3]"}))
