"""Step counters, ids and marks of failure are followed, and files that are no data set are named for what they are."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import SMALL, all_transitions, make_trainer
from robot_files import episodes_of, write_lerobot, write_robomimic

import lit_rl
from lit_rl.data.datasets.loading import load_dataset
from lit_rl.data.datasets.reading import ReadOptions
from lit_rl.types.needs import Needs

LENGTHS = [12, 9, 1, 8, 20, 10, 10, 5, 15, 10]
STEP = np.concatenate(list(map(np.arange, LENGTHS)))
EPISODE = np.arange(10).repeat(LENGTHS)
LAST = np.append(STEP[1:] == 0, True)
TERMINALS = LAST & (EPISODE % 3 == 0)
STEPS = {"observations": np.arange(100.0)[:, None], "actions": np.arange(100) % 2}
PAID = {**STEPS, "rewards": np.ones(100)}
WANTED = load_dataset({**PAID, "terminals": TERMINALS, "timeouts": LAST & ~TERMINALS})


@pytest.mark.parametrize(
    "column",
    [
        *({name: STEP} for name in ("timestep", "step", "frame_index", "t", "infos/elapsed_steps", "stepInEpisode")),
        {"time_step": STEP[:, None] + 1.0},
        {"timestamp": STEP * 0.02 + EPISODE * -1e-3},
        {"steps_left": 30 - STEP - (EPISODE == 2)},
        {"infos": [{"step": step} for step in STEP]},
        {"ep_id": EPISODE},
        {"demo": np.array(list("abcdefghij"), object)[EPISODE]},
    ],
    ids=lambda column: next(iter(column)),
)
def test_a_counter_a_clock_or_an_id_shows_the_ends_that_no_flag_does(column):
    loaded = load_dataset({**PAID, "terminals": TERMINALS, **column})
    assert loaded.fingerprint == WANTED.fingerprint and "10 episodes (4 terminated)" in loaded.report
    assert f"also end where {next(iter(column))}" in loaded.report


def test_a_counter_that_restarts_on_the_last_row_is_read_a_row_later():
    last = np.arange(100) % 10 == 9
    flags = {"terminals": last & (np.arange(100) < 50)}
    loaded = load_dataset({**PAID, **flags, "step": np.arange(1, 101) % 10})
    assert loaded.fingerprint == load_dataset({**PAID, **flags, "timeouts": last}).fingerprint


@pytest.mark.parametrize(
    "column",
    [
        {"step": np.arange(100)},
        {"timestep": np.full(100, 0.02)},
        {"time": np.arange(100) // 7},
        {"time": np.random.default_rng(0).random(100)},
        {"lives": np.arange(100) // 3 % 4},
    ],
)
def test_columns_that_mark_nothing_are_left_out(column):
    assert load_dataset({**PAID, "terminals": TERMINALS, **column}).episodes == 4


@pytest.mark.parametrize(
    "column",
    [
        {"k": STEP},
        {"step": np.arange(100) // 2},
        {"env_id": np.arange(100) % 2},
        {"lengths": LENGTHS},
        {"indices": np.cumsum(LENGTHS)[:-1]},
        {"timesteps": np.concatenate([np.arange(length + 1) for length in LENGTHS])},
    ],
)
def test_other_signs_of_episodes_are_refused_by_name_unless_they_are_declared_unused(column):
    arrays, (name,) = {**PAID, "terminals": TERMINALS, **column}, column
    with pytest.raises(lit_rl.DatasetError, match=f"{name} may mark ends"):
        load_dataset(arrays)
    assert load_dataset(arrays, reading=ReadOptions({"unused": name})).episodes == 4


def test_any_counter_can_be_named_and_an_episode_given_by_itself_may_not_restart():
    arrays = {**PAID, "terminals": TERMINALS, "k": STEP}
    assert load_dataset(arrays, reading=ReadOptions({"timesteps": "k"})).fingerprint == WANTED.fingerprint
    with pytest.raises(lit_rl.DatasetError, match="ends at step 20 of its 100, by its step"):
        load_dataset([{**PAID, "terminals": TERMINALS, "step": STEP}])


@pytest.mark.parametrize("column", [{"episode_starts": STEP == 0}, {"timestep": STEP}, {"dones": LAST}])
def test_how_episodes_end_is_never_guessed_for_an_agent_that_learns_values(column):
    arrays = {**PAID, **column}
    with pytest.raises(lit_rl.DatasetError, match="dataset_ends"):
        make_trainer().fit(lit_rl.CQL(**SMALL), lit_rl.OfflineDataModule(arrays, 1))
    for kind, flag in (("terminated", "terminals"), ("cut", "timeouts")):
        found = load_dataset(arrays, reading=ReadOptions(ends=kind))
        assert found.fingerprint == load_dataset({**PAID, flag: LAST}).fingerprint
    make_trainer().fit(agent := lit_rl.BC(**SMALL), lit_rl.OfflineDataModule(arrays, 1))
    assert agent.global_step == 1


@pytest.mark.parametrize("column", [{"episode_starts": np.arange(100) % 10 == 0}, {"timestep": np.arange(100) % 10}])
def test_episodes_of_one_length_have_met_a_time_limit_unless_their_ends_are_what_is_paid(column):
    last = np.arange(100) % 10 == 9
    assert load_dataset({**PAID, **column}).fingerprint == load_dataset({**PAID, "timeouts": last}).fingerprint
    with pytest.raises(lit_rl.DatasetError, match="dataset_ends"):
        load_dataset({**STEPS, **column, "rewards": last})


def paid_episodes(source, **options):
    """Their numbers."""
    storage = load_dataset(source, **options).storage
    episodes = np.cumsum(storage.columns["back"][: storage.written] == 0) - 1
    return episodes[storage.columns["reward"][: storage.written] == 1].tolist()


@pytest.mark.parametrize(
    "column",
    [
        {"fail": TERMINALS},
        {"is_episode_successful": EPISODE % 3 > 0},
        {"success": np.arange(10) % 3 > 0},
        {"infos": [{"is_success": True} if won else {} for won in LAST & ~TERMINALS]},
        {"success": np.ones(100), "infos/failure": TERMINALS},
    ],
)
def test_arrays_without_rewards_pay_no_failure(column):
    assert paid_episodes({**STEPS, "terminals": LAST, **column}) == [1, 2, 4, 5, 7, 8]


def test_an_episode_may_have_one_mark_and_an_unknown_mark_is_refused():
    assert paid_episodes([{**STEPS, "success": won} for won in (True, False, np.True_)]) == [0, 2]
    arrays = {**STEPS, "terminals": LAST, "grasp_failed": TERMINALS}
    with pytest.raises(lit_rl.DatasetError, match="it has grasp_failed"):
        load_dataset(arrays)
    assert paid_episodes(arrays, reading=ReadOptions({"failures": "grasp_failed"})) == [1, 2, 4, 5, 7, 8]


EPISODES = episodes_of([3, 5, 4], 8)


def isaac_lab(mark):
    """Its demonstrations have neither rewards nor dones."""
    with h5py.File(write_robomimic("demos.hdf5", EPISODES, next_obs=False), "a") as file:
        for number, demo in enumerate(file["data"].values()):
            del demo["rewards"], demo["dones"]
            mark(demo, number != 1)
    return "demos.hdf5"


@pytest.mark.parametrize(
    "mark",
    [
        lambda demo, won: demo.attrs.update(success=won, num_samples=3),
        lambda demo, won: demo.attrs.update({} if won else {"failure": 1}),
        lambda demo, won: demo.attrs.update(success=np.bytes_(str(won))),
        lambda demo, won: demo.update(success=won),
        lambda demo, won: won or demo.file.update({"mask/failed": [b"demo_1"]}),
    ],
)
def test_a_failed_demonstration_is_unpaid(mark):
    assert paid_episodes(isaac_lab(mark)) == [0, 2]
    loaded = load_dataset("demos.hdf5")
    assert np.flatnonzero(all_transitions(loaded.storage).terminated).tolist() == [2, 11]
    assert "1 without a success get nothing" in loaded.report


def test_lerobot_s_list_of_episodes_may_mark_failures():
    listing = write_lerobot("set", EPISODES, "v2.1", None, columns={"next.reward": None}) / "meta/episodes.jsonl"
    rows = zip(map(json.loads, listing.read_text().splitlines()), ("success", "failure", None), strict=True)
    listing.write_text("\n".join(json.dumps({**row, "episode_success": mark}) for row, mark in rows))
    assert paid_episodes("set") == [0, 2]


def test_a_fingerprint_is_the_same_for_an_agent_with_memory():
    arrays = {**PAID, "terminals": TERMINALS}
    loaded = load_dataset(arrays, needs=Needs(sequences=True, sequence_length=4))
    assert loaded.fingerprint == load_dataset(arrays).fingerprint
    assert loaded.has_rows_of(3191450994) and loaded.has_rows_of(
        3308576653
    )  # as format 1 took them, without memory and with


def test_a_fingerprint_that_was_taken_without_the_marks_is_recognised():
    plain = {**PAID, "terminals": TERMINALS}
    counted = load_dataset({**plain, "timestep": STEP})
    assert counted.had_fingerprint(load_dataset(plain).fingerprint)
    assert not counted.had_fingerprint(load_dataset({**plain, "rewards": STEP}).fingerprint)
    unmarked = load_dataset(isaac_lab(lambda *_: None)).fingerprint
    marked = load_dataset(isaac_lab(lambda demo, won: demo.attrs.update(success=won)))
    assert marked.fingerprint != unmarked and marked.had_fingerprint(unmarked)


POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"


@pytest.mark.parametrize("name", ["data.npz", "demos.hdf5"])
def test_a_git_lfs_pointer_is_named(name):
    Path(name).write_text(POINTER)
    with pytest.raises(lit_rl.DatasetError, match=f"{name} is only a Git LFS pointer.*git lfs pull"):
        load_dataset(name)


@pytest.mark.parametrize("pattern", ["data/*/*", "videos/*/*/*", "meta/episodes/*/*", "meta/info.json"])
def test_a_git_lfs_pointer_in_a_lerobot_folder_is_named(pattern):
    (path,) = write_lerobot("set", episodes_of([3], 16)).glob(pattern)
    path.write_text(POINTER)
    with pytest.raises(lit_rl.DatasetError, match=f"{path} is only a Git LFS pointer"):
        load_dataset("set")


def test_a_git_lfs_pointer_in_a_minari_folder_is_named():
    Path("set/data").mkdir(parents=True)
    Path("set/data/metadata.json").write_text("{}")
    Path("set/data/main_data.hdf5").write_text(POINTER)
    with pytest.raises(lit_rl.DatasetError, match=r"main_data\.hdf5 is only a Git LFS pointer"):
        load_dataset("set")


@pytest.mark.parametrize(
    ("given", "file"),
    [("a.zarr", "a.zarr/data/0"), ("a", "a/.zgroup"), ("a", "a/b.zarr/zarr.json"), ("a.zarr.zip", "a.zarr.zip")],
)
def test_a_zarr_store_without_episodes_is_refused(given, file):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text("{}")
    with pytest.raises(lit_rl.DatasetError, match=r"is damaged|a Zarr store of Diffusion Policy"):
        load_dataset(given)
