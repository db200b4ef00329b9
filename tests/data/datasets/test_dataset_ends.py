"""However a data set marks the ends of its episodes, they are read rightly or refused by name."""

import zipfile
from pathlib import Path

import h5py
import minari
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import OFFLINE, all_transitions, cli, write_cartpole_data
from hypothesis import given
from hypothesis import strategies as st
from recorded_episodes import EPISODES, SPACES, episodes_of, joined

import lit_rl
from lit_rl.data.datasets.loading import load_dataset
from lit_rl.spaces import Spaces

SHAPES = [(4, True), (5, False), (4, True)]


def flat(shapes=SHAPES):
    """D4RL's layout, and apart from it the flags."""
    episodes = episodes_of(shapes)
    for episode in episodes:
        seen = episode["observations"]
        episode.update(observations=seen[:-1], next_observations=seen[1:])
    arrays = joined(episodes)
    return arrays, arrays.pop("terminals"), arrays.pop("timeouts")


def assert_same(first, second):
    assert (first.fingerprint, first.report.partition(" Left")[0]) == (second.fingerprint, second.report)


MARKS = {
    "dones": lambda over, cut: {"terminals": over, "dones": over | cut},
    "dones and timeouts": lambda over, cut: {"dones": over | cut, "timeouts": cut},
    "truncateds": lambda over, cut: {"terminateds": over, "truncateds": cut},
    "capital": lambda over, cut: {"terminals": over, "Timeouts": cut},
    "time_outs": lambda over, cut: {"terminals": over, "time_outs": cut},
    "d3rlpy": lambda over, cut: {"terminals": over, "episode_terminals": (over | cut).astype(np.float32)},
    "starts": lambda over, cut: {"terminals": over, "episode_starts": np.roll(over | cut, 1)},
    "ids": lambda over, cut: {"terminals": over, "episode_index": np.roll(over | cut, 1).cumsum()},
    "redundant": lambda over, cut: {"terminals": over, "timeouts": cut, "is_first": np.roll(over | cut, 1)},
}


@given(EPISODES, st.sampled_from(list(MARKS)))
def test_each_way_to_mark_ends_gives_the_same_rows(shapes, name):
    arrays, over, cut = flat([(length + 1, terminated) for length, terminated in shapes])
    del arrays["next_observations"]
    marked = load_dataset({**arrays, **MARKS[name](over, cut)}, SPACES)
    assert_same(marked, load_dataset({**arrays, "terminals": over, "timeouts": cut}, SPACES))
    assert marked.episodes == len(shapes)


@pytest.mark.parametrize("name", ["is_last", "resets", "infos/TimeLimit.truncated", "gameOver", "episode_ends"])
def test_a_column_that_may_mark_further_ends_is_refused_by_name(name):
    arrays, over, cut = flat([(4, False), (5, False), (4, True)])
    column = np.flatnonzero(cut | over) if name == "episode_ends" else cut
    with pytest.raises(lit_rl.DatasetError, match=f"{name} may mark ends"):
        load_dataset({**arrays, "terminals": over, name: column}, SPACES)


def test_two_names_for_one_column_and_an_end_within_an_episode_are_refused():
    arrays, over, cut = flat()
    with pytest.raises(lit_rl.DatasetError, match="both timeouts and truncated"):
        load_dataset({**arrays, "timeouts": cut, "truncated": over}, SPACES)
    with pytest.raises(lit_rl.DatasetError, match="ends at step 8 of its 13"):
        load_dataset([{**arrays, "timeouts": cut}], SPACES)


def test_d3rlpy_s_two_layouts():
    arrays, over, cut = flat()
    del arrays["next_observations"]
    wanted = load_dataset({**arrays, "terminals": over, "timeouts": cut}, SPACES)
    with h5py.File("first.h5", "w") as file:  # it also sets `terminals` on the row before the last
        file.update(arrays, terminals=over | np.roll(over, -1), episode_terminals=over | cut, version="1.0")
    with h5py.File("second.h5", "w") as file:
        file.update(num_episodes=3, columns=["observations", "actions", "rewards", "terminated"], version="2.1")
        for number, rows in enumerate(np.split(np.arange(13), [4, 9])):
            file.update({f"{name}_{number}": array[rows].reshape(len(rows), -1) for name, array in arrays.items()})
            file[f"terminated_{number}"] = over[rows[-1]]
    assert_same(load_dataset("first.h5", SPACES), wanted)
    assert_same(load_dataset("second.h5", SPACES), wanted)


@pytest.mark.parametrize("coarse", ["observations", "next_observations"])
def test_rounding_cuts_no_episode_and_a_true_gap_is_reported(coarse):
    arrays, over, cut = flat()
    arrays[coarse] = arrays[coarse].astype(np.float16)
    assert load_dataset({**arrays, "terminals": over, "timeouts": cut}, SPACES).episodes == 3
    assert "1 of them end only because next_obs" in load_dataset({**arrays, "terminals": over}, SPACES).report


def test_a_run_says_what_it_read_and_what_it_left_out():
    write_cartpole_data()
    arrays = dict(np.load("data.npz"))
    np.savez("data.npz", **arrays, infos=arrays["rewards"], **{"infos/x": arrays["rewards"], "qpos": [{}] * 200})
    ends = arrays["terminals"].sum()
    episodes = ends + (not arrays["terminals"][-1])
    status, _, err = cli("fit", "--model=BCQ", *OFFLINE, "--data.total_updates=1")
    assert status == 0 and f"{episodes} episodes ({ends} terminated), 200 steps" in err
    assert f"mean return {arrays['rewards'].sum() / episodes:.1f}." in err and "Left out: infos, qpos." in err


def test_entries_are_named_with_slashes_or_nested_and_unused_text_is_ignored():
    arrays, over, cut = flat()
    seen = arrays.pop("observations")
    arrays = {"actions": arrays["actions"], "rewards": arrays["rewards"], "terminals": over | cut}
    wanted, text = Spaces(spaces.Dict(goal=SPACES.observation_space), SPACES.action_space), ["go"] * len(seen)
    for given_as in (
        {"observations/goal": seen, "observations/mission": text},
        {"obs": {"goal": seen, "mission": text}},
    ):
        for options in ({"spaces": wanted}, {"observation_keys": ["goal"]}):
            batch = all_transitions(load_dataset({**arrays, **given_as}, **options).storage)
            assert list(batch.obs.keys()) == ["goal"] and torch.equal(batch.obs["goal"], torch.tensor(seen))


def test_a_minari_set_may_have_text_that_is_not_used():
    (episode,) = episodes_of([(3, True)])
    space = spaces.Dict(goal=SPACES.observation_space, mission=spaces.Text(5))
    Path("set").mkdir()
    storage = minari.dataset.minari_storage.MinariStorage.new(Path("set/data").resolve(), space, SPACES.action_space)
    storage.update_metadata({"dataset_id": "set-v0", "minari_version": minari.__version__})
    fields = {"terminations": episode["terminals"], "truncations": episode["timeouts"], "infos": {}}
    fields.update(actions=episode["actions"], rewards=episode["rewards"])
    seen = {"goal": episode["observations"], "mission": ["go"] * 4}
    storage.update_episodes([minari.data_collector.EpisodeBuffer(observations=seen, **fields)])
    for options in (
        {"spaces": Spaces(spaces.Dict(goal=space["goal"]), SPACES.action_space)},
        {"observation_keys": ["goal"]},
    ):
        assert len(all_transitions(load_dataset("set", **options).storage)) == 3
    with pytest.raises(lit_rl.DatasetError, match="observation_keys"):
        load_dataset("set")


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_flipped_bit_in_an_npz_is_refused_or_changes_nothing(save):
    arrays, over, cut = flat()
    save("whole.npz", **arrays, terminals=over, timeouts=cut)
    whole, wanted = Path("whole.npz").read_bytes(), load_dataset("whole.npz", SPACES).fingerprint
    assert zipfile.is_zipfile("whole.npz")
    for at in range(len(whole)):
        Path("data.npz").write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        try:
            assert load_dataset("data.npz", SPACES).fingerprint == wanted, at
        except lit_rl.DatasetError:
            continue


LAST = np.arange(100) % 10 == 9
FIFTH = np.arange(100) == 49


def ten_episodes(**columns):
    return load_dataset(
        {"observations": np.zeros((100, 2)), "actions": np.arange(100) % 2, "rewards": np.ones(100), **columns}
    )


@pytest.mark.parametrize(
    "column",
    [
        {"episode_lengths": [10] * 10},
        {"episode_ends": np.arange(10, 101, 10)},
        {"episode_ends": np.arange(5, 90, 10)},
        {"masks": 1 - LAST},
        {"trunc": FIFTH},
        {"traj_id": np.array(list("abcdefghij")).repeat(10)},
        {"infos": [{"TimeLimit.truncated": True} if cut else {} for cut in FIFTH]},
    ],
)
def test_an_end_that_only_an_unknown_column_has_is_refused(column):
    with pytest.raises(lit_rl.DatasetError, match=next(iter(column))):
        ten_episodes(terminals=LAST & ~FIFTH, **column)


def test_unknown_columns_must_agree_on_where_and_how_episodes_end():
    agreeing = {"episode_lengths": [10] * 10, "episode_ends": np.arange(9, 100, 10), "is_truncated": FIFTH}
    assert "10 episodes (9 terminated)" in ten_episodes(terminals=LAST & ~FIFTH, timeouts=FIFTH, **agreeing).report
    for columns in ({"terminals": LAST, "is_truncated": FIFTH}, {"timeouts": LAST, "is_terminal": FIFTH}):
        with pytest.raises(lit_rl.DatasetError, match="disagrees"):
            ten_episodes(**columns)


def test_any_tensor_is_read_and_nested_rewards_are_refused():
    rewards = torch.full((100,), 0.5, dtype=torch.bfloat16, requires_grad=True)
    assert ten_episodes(terminals=LAST, rewards=rewards).mean_return == 5
    with pytest.raises(lit_rl.DatasetError, match="rewards"):
        ten_episodes(terminals=LAST, rewards={"a": np.ones(100)})
