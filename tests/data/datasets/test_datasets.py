"""Recorded episodes in every format, and what is said about bad ones."""

import functools
import tracemalloc
from pathlib import Path

import h5py
import minari
import numpy as np
import pytest
import tasks
import torch
from gymnasium import spaces
from helpers import CARTPOLE, SMALL, TINY_RUN, all_transitions, fit, refuse, succeed
from hypothesis import given
from hypothesis import strategies as st
from recorded_episodes import EPISODES, SPACES, episodes_of, joined

import lit_rl
from lit_rl.backend.distributed import Stream
from lit_rl.data.datasets import blocks
from lit_rl.data.datasets.loading import load_dataset
from lit_rl.data.datasets.recording import record
from lit_rl.envs.factory import EnvFactory
from lit_rl.evaluation.episodes import SeededEpisodes
from lit_rl.spaces import Spaces


def loaded(source, wanted=SPACES, **options):
    batch = all_transitions(load_dataset(source, wanted, **options).storage)
    fields = (
        batch.obs,
        batch.action[:, 0],
        batch.reward,
        batch.next_obs * ~batch.terminated[:, None],
        batch.terminated,
    )
    return list(zip(*(field.tolist() for field in fields), strict=True))


@given(
    shapes=EPISODES,
    layout=st.sampled_from(["T+1", "T", "next"]),
    container=st.sampled_from(["episodes", "arrays", "npz", "compressed", "hdf5"]),
    dtype=st.sampled_from([None, np.float64]),
    flag_type=st.sampled_from([bool, np.int64, np.float32]),
    columns=st.booleans(),
    block_steps=st.integers(1, 12),
)
def test_ordinary_differences_load_as_a_naive_twin_says(
    shapes, layout, container, dtype, flag_type, columns, block_steps
):
    episodes, expected = episodes_of([(2, True), *shapes]), []
    for one in episodes:
        obs, ends = one["observations"], one["terminals"].tolist()
        for step, end in enumerate(ends[: -1 if layout == "T" and not ends[-1] else None]):
            expected.append(
                (
                    obs[step].tolist(),
                    one["actions"][step],
                    one["rewards"][step],
                    (obs[step + 1] * (not end)).tolist(),
                    end,
                )
            )
        if layout != "T+1":
            one.update(observations=obs[:-1], **({"next_observations": obs[1:]} if layout == "next" else {}))
        for name, array in one.items():
            array = array.astype(flag_type if array.dtype == bool else dtype or array.dtype)
            one[name] = array[:, None] if columns and array.ndim == 1 else array
    episodes[-1]["timeouts"][-1] = 0  # a last episode that was cut short
    source = episodes if container == "episodes" else joined(episodes)
    if container == "hdf5":
        with h5py.File("data.hdf5", "w") as file:
            file.update(source)
        source = "data.hdf5"
    elif container in ("npz", "compressed"):
        source["observations"] = np.asfortranarray(source["observations"]) if columns else source["observations"]
        (np.savez if container == "npz" else np.savez_compressed)("data.npz", **source)
        source = Path("data.npz")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_STEPS", block_steps)
        assert loaded(source) == expected
        if len(episodes) > 2 and layout != "T":
            assert sorted(row for rank in range(3) for row in loaded(source, share=(rank, 3))) == sorted(expected)


def test_shuffled_transitions_keep_their_own_next_observations():
    arrays = {"obs": [[0, 0.0], [1, 1], [7, 7]], "next_obs": [[1, 1], [2, 2], [8, 8]], "terminated": [0, 0, 0]}
    rows = loaded({**arrays, "action": [0, 1, 2], "reward": [0, 0, 0]})
    assert [(obs[0], following[0]) for obs, _, _, following, _ in rows] == [(0, 1), (1, 2), (7, 8)]


def test_shuffled_transitions_keep_the_masks_within_their_next_observations():
    seen = spaces.Dict(observation=spaces.Box(0, 9, (1,)), action_mask=spaces.MultiBinary(2))
    arrays = {
        "obs": {"observation": [[0.0], [5]], "action_mask": [[1, 1], [1, 1]]},
        "next_obs": {"observation": [[1.0], [6]], "action_mask": [[1, 0], [0, 1]]},
        **{"action": [0, 1], "reward": [0, 0], "terminated": [0, 0]},
    }
    batch = all_transitions(load_dataset(arrays, Spaces(seen, spaces.Discrete(2), True)).storage)
    assert batch.next_mask.tolist() == [[True, False], [False, True]]


def test_shuffled_stacks_of_frames_are_refused():
    stacks = np.lib.stride_tricks.sliding_window_view(np.arange(9.0), 2)[..., None]
    stacked = Spaces(spaces.Box(0, 9, (2, 1)), spaces.Discrete(2))
    arrays = {"obs": stacks[:-1], "next_obs": stacks[1:], **dict.fromkeys(("action", "reward", "terminal"), [0] * 7)}
    assert len(all_transitions(load_dataset(arrays, stacked, 2).storage)) == 7
    with pytest.raises(lit_rl.DatasetError, match="whole episodes in order"):
        load_dataset({name: column[::-1] for name, column in arrays.items()}, stacked, 2)


@pytest.mark.parametrize("observations", [None, {"a": [0.0, 1.0], "b": None}])
def test_a_column_that_is_none_is_refused(observations):
    with pytest.raises(lit_rl.DatasetError, match="observations must be an array of numbers"):
        load_dataset({"obs": observations, "action": [0, 1], "reward": [1, 1], "terminal": [0, 1]})


def test_entries_of_next_observations_are_matched_by_name():
    seen, following = {"a": [0, 1.0], "b": [5, 6.0]}, {"b": [6, 7.0], "a": [1, 2.0]}
    arrays = {"obs": seen, "next_obs": following, "action": [0, 1], "reward": [1, 1], "terminal": [0, 1]}
    assert load_dataset(arrays).episodes == 1


def changed(name, row, value):
    def change(arrays):
        arrays[name] = arrays[name].astype(float)
        arrays[name][row] = value

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (changed("observations", 6, np.nan), "observations is NaN or infinite in episode 1, step 2"),
        (changed("rewards", 3, np.inf), "rewards is NaN or infinite in episode 1, step 0"),
        (changed("actions", 4, 3), r"actions is outside Discrete\(3\) in episode 1, step 1: 3"),
        (changed("actions", 0, 0.5), "actions is outside .* in episode 0, step 0"),
        (changed("terminals", 1, 0.5), "terminals is neither 0 nor 1 in episode 0, step 1"),
        (
            lambda arrays: arrays.update(observations=np.ones((9, 3))),
            r"observations has rows of shape \(3,\), not \(2,\), from episode 0",
        ),
        (lambda arrays: arrays.update(observations=np.ones((8, 2))), "observations has 8 rows.* need 7 or 9"),
        (lambda arrays: arrays.update(actions=np.ones(6)), "actions has 6 rows"),
        (lambda arrays: arrays.update(timeouts=np.ones(6)), "timeouts has shape"),
        (lambda arrays: arrays.update(dones=arrays.pop("terminals") | arrays.pop("timeouts")), "could mean either"),
        (lambda arrays: arrays.update(rews=arrays.pop("rewards")), "no rewards, but it has rews. Set dataset_keys"),
        (lambda arrays: [arrays.pop(name) for name in ("terminals", "timeouts")], "neither terminals nor timeouts"),
        (lambda arrays: arrays.update({name: array[:0] for name, array in arrays.items()}), "no step to learn from"),
        (lambda arrays: arrays.update(actions=np.array([Path()] * 7)), "never unpickled"),
    ],
)
def test_a_fault_is_named_with_its_field_episode_and_step(change, message):
    change(arrays := joined(episodes_of([(3, True), (4, False)])))
    np.savez("data.npz", **arrays)
    with pytest.raises(lit_rl.DatasetError, match=message):
        load_dataset("data.npz", SPACES)


def test_masks_and_box_bounds_are_held_against_actions():
    arrays, masked = joined(episodes_of([(3, True)])), Spaces(SPACES.observation_space, SPACES.action_space, True)
    with pytest.raises(lit_rl.DatasetError, match="no action_masks"):
        load_dataset(arrays, masked)
    masks = np.ones((3, 3), int)
    masks[2, arrays["actions"][2]] = 0
    with pytest.raises(lit_rl.DatasetError, match="illegal under its mask in episode 0, step 2"):
        load_dataset({**arrays, "action_masks": masks}, masked)
    with pytest.raises(lit_rl.DatasetError, match=r"actions is outside Box.* episode 0, step 2"):
        load_dataset(
            {**arrays, "actions": [-1, 1 + 1e-7, 1.01]}, Spaces(SPACES.observation_space, spaces.Box(-1, 1, (1,)))
        )


@pytest.mark.parametrize("name", ["nothing.npz", "cut.npz", "text.hdf5", "no/such-v0", "."])
def test_a_file_that_is_no_data_set_is_refused(name, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", "minari")
    np.savez("cut.npz", **joined(episodes_of([(3, True)])))
    Path("cut.npz").write_bytes(Path("cut.npz").read_bytes()[:300])
    Path("text.hdf5").write_text("hello")
    assert name in refuse("fit", "--model=CQL", f"--data.dataset={name}")


def test_spaces_are_inferred_without_an_environment():
    arrays = joined(episodes_of([(9, True)]))
    assert load_dataset(arrays).storage.spaces.matches(SPACES)
    inferred = load_dataset({**arrays, "observations": np.arange(10), "actions": np.linspace(-1, 2, 9)}).storage.spaces
    assert inferred.matches(Spaces(spaces.Discrete(10), spaces.Box(-1, 2, (1,))))


@pytest.mark.parametrize("save", [np.savez, lambda path, **arrays: h5py.File(path, "w").update(arrays)])
def test_a_million_steps_load_in_under_twice_their_size(save):
    steps = 1_000_000
    arrays = {"observations": np.ones((steps, 4), np.float32), "actions": np.arange(steps) % 2}
    arrays.update(rewards=np.ones(steps, np.float32), terminals=np.arange(steps) % 50 == 49)
    save(path := "data.npz" if save is np.savez else "data.hdf5", **arrays)
    tracemalloc.start()
    dataset = load_dataset(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (dataset.episodes, dataset.mean_return) == (20_000, 50)
    assert peak < 2 * sum(array.nbytes for array in arrays.values())


NESTED = spaces.Dict(
    image=spaces.Box(0, 255, (32, 32, 3), np.uint8),
    pair=spaces.Tuple([spaces.Discrete(3, start=2), spaces.Box(0, 1, (2,))]),
)


@pytest.mark.parametrize(
    ("env", "stack"),
    [
        (functools.partial(tasks.Noise, NESTED, spaces.MultiDiscrete([2, 3]), masked=True), 1),
        (functools.partial(tasks.Corridor, "observation"), 2),
        (functools.partial(tasks.Noise, None, spaces.Discrete(3, start=-1)), 3),
    ],
)
def test_recorded_episodes_come_back_as_they_were_played(env, stack):
    fit(agent := lit_rl.DQN(**SMALL), env, 2, frame_stack=stack)
    envs, trial, seen = EnvFactory(env, frame_stack=stack).open(1), SeededEpisodes(agent.acting, 0, Stream.TEST), []
    for number in range(3):
        trial.play([number], envs, lambda actions, steps, _: seen.append((actions, steps)))
    record(trial, envs, 3, Path("set"), "set-v0")
    batch = all_transitions(load_dataset("set", envs.spaces, stack).storage)
    moves = [(actions, steps) for actions, steps in seen if actions is not None]
    assert batch.action.tolist() == [actions[0].tolist() for actions, _ in moves]
    assert batch.terminated.tolist() == [steps.terminated[0] for _, steps in moves]
    assert batch.reward.tolist() == pytest.approx([steps.reward[0] for _, steps in moves])
    for name in envs.spaces.observations.leaves:
        found = batch.next_obs[name] if name else batch.next_obs
        assert np.array_equal(found, np.concatenate([steps.reached.obs[name] for _, steps in moves]))
    if envs.spaces.masked:
        assert torch.equal(batch.next_mask, torch.tensor(np.concatenate([steps.reached.mask for _, steps in moves])))


def test_record_writes_what_minari_and_an_offline_run_read(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").resolve()))
    succeed("fit", *CARTPOLE, "--data.env=Taxi-v4", "--run_dir=run", "--evaluation.episodes=0")
    few = ["--episodes=3", "--max_episode_steps=10"]
    assert "30 steps" in succeed("record", "run", *few) and "exists" in refuse("record", "run", *few)
    succeed("record", "run", *few, "--id=taxi/noisy-v0", "--epsilon=1")
    episode = minari.load_dataset("taxi/noisy-v0")[0]
    assert episode.infos["action_mask"][np.arange(10), episode.actions].all() and episode.truncations[-1]
    assert minari.load_dataset("taxi/noisy-v0").recover_environment().spec.id == "Taxi-v4"
    assert episode.actions.tolist() != minari.MinariDataset("datasets/run/data")[0].actions.tolist()
    for number, dataset in enumerate(["taxi/noisy-v0", "datasets/run"]):
        out = succeed(
            "fit",
            "--model=BCQ",
            f"--data.dataset={dataset}",
            "--data.total_updates=5",
            *TINY_RUN[-3:],
            f"--run_dir={number}",
        )
        assert "Trained for 5 updates" in out and "Score" not in out and lit_rl.load(str(number)).spaces.masked
    assert "Pass --env" in refuse("evaluate", "0") and "Return" in succeed("evaluate", "0", "--env=Taxi-v4", *few)
