"""Several data sets, picked episodes, tasks, and held-out episodes."""

import json
from pathlib import Path

import gymnasium as gym
import lightning as L
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import SMALL, all_transitions, keeping, make_trainer, metrics, succeed
from robot_files import episodes_of, write_lerobot

import lit_rl
from lit_rl.data.datasets.loading import load_dataset
from lit_rl.data.datasets.reading import ReadOptions
from lit_rl.runs.files import read_file
from lit_rl.spaces.images import Framing


def numbered(first, count, length=5, path=None):
    """Episodes whose observations hold their number."""
    number = np.arange(first, first + count).repeat(length)
    arrays = {
        "observations": np.stack([number, np.arange(count * length) % length], 1).astype(np.float32),
        "actions": np.sin(np.arange(count * length) + first)[:, None],
        "rewards": np.ones(count * length),
        "terminals": np.arange(count * length) % length == length - 1,
    }
    if path is None:
        return arrays
    np.savez(path, **arrays)
    return path


def episodes_drawn(data, agent=None):
    batches = []
    make_trainer(keeping(batches)).fit(agent or lit_rl.BC(**SMALL), data)
    return torch.cat([batch.obs[:, 0] for batch in batches])


@pytest.mark.parametrize(("weights", "share"), [(None, 0.1), ([3, 1], 0.75)])
def test_a_set_has_its_weight_or_else_counts_by_its_size(weights, share):
    sets = [numbered(0, 5, length=2, path="small.npz"), numbered(5, 9, length=10, path="large.npz")]
    drawn = episodes_drawn(lit_rl.OfflineDataModule(sets, 40, dataset_weights=weights))
    assert (drawn < 5).float().mean() == pytest.approx(share, abs=0.02)


def test_sets_whose_spaces_differ_are_named():
    np.savez("wide.npz", **{**numbered(0, 2), "observations": np.zeros((10, 3))})
    with pytest.raises(lit_rl.DatasetError, match=r"a\.npz has .*\(2,\).* but wide\.npz has .*\(3,\)"):
        load_dataset([numbered(0, 2, path="a.npz"), "wide.npz"])
    with pytest.raises(lit_rl.DatasetError, match=r"In wide\.npz: observations has rows of shape \(3,\)"):
        load_dataset(
            ["a.npz", "wide.npz"], load_dataset("a.npz").storage.spaces, reading=ReadOptions(clip_actions=True)
        )


def test_cameras_of_two_resolutions_share_one_image_size():
    sets = [write_lerobot(f"set-{side}", episodes_of([4], side), cameras="png") for side in (32, 64)]
    data = lit_rl.OfflineDataModule(sets, 1, image_size=(16, 16))
    make_trainer().fit(lit_rl.BC(**SMALL), data)
    first, second = all_transitions(data).obs["top"].float().chunk(2)
    assert (first - second).abs().max() < 4
    smallest = load_dataset(sets, reading=ReadOptions(framing=Framing([32, 32]))).storage
    assert smallest.leaves["top"].shape[1:] == (32, 32, 3)
    assert smallest.spaces.observation_space["top"].shape == (64, 64, 3)


@pytest.mark.parametrize("form", ["flat", "listed"])
def test_episodes_are_picked_by_number(form):
    source = numbered(0, 6) if form == "flat" else [numbered(number, 1) for number in range(6)]
    loaded = load_dataset(source, reading=ReadOptions(episodes=range(1, 6, 2)))
    assert all_transitions(loaded.storage).obs[::5, 0].tolist() == [1, 3, 5]
    with pytest.raises(lit_rl.DatasetError, match=r"no episode 6\. The data set has 6, numbered from 0 to 5"):
        load_dataset(source, reading=ReadOptions(episodes=[6]))


def test_the_command_takes_lists_of_sets_weights_and_episodes():
    sets = json.dumps([numbered(0, 4, path="a.npz"), numbered(4, 4, path="b.npz")])
    flags = [f"--data.dataset={sets}", "--data.dataset_weights=[1, 2]", "--data.dataset_episodes=[[0, 2], null]"]
    succeed("fit", "--model=BC", "--data.total_updates=2", *flags)
    (run,) = Path("runs").iterdir()
    succeed("fit", f"--resume={run}", "--data.total_updates=3")
    assert metrics(run)[-1]["updates"] == 3


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_lerobots_tasks_are_an_observation_with_scores_of_their_own(version, capsys):
    episodes = episodes_of([8] * 8)
    for episode, goal in zip(episodes, [0.5, -0.5] * 2 + [-0.5, 0.1] * 2, strict=True):
        episode["actions"][:] = goal
    columns = {"task_index": np.array([0, 1] * 2).repeat(8)}
    write_lerobot("a", episodes[:4], version, None, columns=columns, tasks=["push", "pull"])
    write_lerobot("b", episodes[4:], version, None, columns=columns, tasks=["pull", "nudge"])
    agent = lit_rl.BC(**SMALL, lr=1e-2)
    make_trainer().fit(agent, lit_rl.OfflineDataModule(["a", "b"], 300, pauses="keep"))
    assert "`task` is 0 for 'push', 1 for 'pull', 2 for 'nudge'" in capsys.readouterr().err
    assert agent.spaces.tasks == ("push", "pull", "nudge")
    actions, _ = agent.predict({"state": np.zeros((3, 3)), "task": np.arange(3)})
    np.testing.assert_allclose(actions[:, 0], [0.5, -0.5, 0.1], atol=0.08)

    episodes[5]["actions"][:] = episodes[7]["actions"][:] = 0.5
    write_lerobot("c", episodes[4:], version, None, columns=columns, tasks=["pull", "nudge"])
    (scores,) = make_trainer().validate(agent, lit_rl.OfflineDataModule("c", pauses="keep"), verbose=False)
    assert scores["val/task_1/action_error"] < 0.1
    assert scores["val/task_2/action_error"] == pytest.approx(0.4 / 0.5, abs=0.1)


class TwoTasks(gym.Env):
    observation_space = spaces.Dict(task=spaces.Discrete(2))
    action_space = spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.task = int(np.random.default_rng(seed).integers(2))
        return {"task": self.task}, {}

    def step(self, action):
        return {"task": 0}, 3.0 + self.task, True, False, {"is_success": self.task == 1}


def test_an_environments_tasks_are_scored_apart():
    agent = lit_rl.DQN(**SMALL)
    agent.build(lit_rl.ReplayDataModule(TwoTasks).find_spaces())
    extras = lit_rl.evaluate(agent, TwoTasks, episodes=30).extras
    assert extras == {
        "task_0/return_mean": 3,
        "task_0/success_mean": 0,
        "task_1/return_mean": 4,
        "task_1/success_mean": 1,
    }


@pytest.mark.parametrize("make", [lit_rl.BC, lambda **small: lit_rl.IQL(prioritized=True, **small)])
def test_held_out_episodes_are_never_learned_from(make):
    data = lit_rl.OfflineDataModule(numbered(0, 10), 30, validation_share=0.3)
    drawn = set(episodes_drawn(data, make(**SMALL)).tolist())
    held_out = set(data.storage.leaves[""][data.recorded.held_out, 0].tolist())
    assert len(held_out) == 3 and len(data.recorded.held_out) == 15
    assert drawn == set(range(10)) - held_out


def test_validation_gives_the_errors_of_the_held_out_steps():
    agent = lit_rl.BC(**SMALL)
    data = lit_rl.OfflineDataModule(numbered(0, 10), 20, batch_size=4, validation_share=0.3)
    trainer = make_trainer()
    trainer.fit(agent, data)
    rows = data.recorded.held_out
    actions = agent.spaces.action_space
    errors = agent.predict(data.storage.leaves[""][rows])[0] - data.storage.columns["action"][rows + 1]
    errors /= (actions.high - actions.low) / 2
    wanted = {"val/loss": np.square(errors).mean(), "val/action_error": abs(errors).mean()}
    assert {name: float(trainer.callback_metrics[name]) for name in wanted} == pytest.approx(wanted, rel=1e-4)
    again = lit_rl.OfflineDataModule(numbered(0, 10), validation_share=0.3)
    assert make_trainer().validate(agent, again, verbose=False) == [pytest.approx(wanted, rel=1e-4)]


def test_without_an_environment_the_lowest_loss_picks_the_best_checkpoint():
    rng = np.random.default_rng(0)
    noise = {**numbered(0, 10), "observations": rng.normal(size=(50, 8)), "actions": rng.uniform(-1, 1, (50, 1))}
    data = lit_rl.OfflineDataModule(noise, 100, updates_per_epoch=10, validation_share=0.4)
    L.Trainer(max_epochs=-1, accelerator="cpu", enable_progress_bar=False).fit(lit_rl.BC(), data)
    losses = {row["updates"]: row["val/loss"] for row in metrics("lightning_logs/version_0") if "val/loss" in row}
    best = read_file(Path("lightning_logs/version_0/checkpoints/best.ckpt"), "checkpoint")["global_step"]
    assert len(losses) == 10
    assert best == min(losses, key=losses.get) < 100


def test_a_set_holds_the_same_episodes_out_beside_others():
    def held_out(sets):
        loaded = load_dataset(sets, reading=ReadOptions(validation_share=0.2))
        return {int(number) for number in loaded.storage.leaves[""][loaded.held_out, 0] if number >= 10}

    sets = [numbered(0, 10, path="a.npz"), numbered(10, 20, path="b.npz")]
    assert held_out(sets) == held_out(sets[1:])


def test_a_weight_that_some_rank_could_not_keep_is_refused():
    sets = [numbered(0, 10, path="a.npz"), numbered(10, 1, path="b.npz")]
    with pytest.raises(lit_rl.DatasetError, match="Data set 1 of the list has too few episodes"):
        load_dataset(sets, share=(0, 2), reading=ReadOptions(weights=np.ones(2)))


def test_saved_weights_keep_the_numbers_of_their_tasks_and_can_be_validated():
    columns = {"task_index": np.array([0, 1]).repeat(4)}
    for name, tasks in (("first", ["pick", "push"]), ("swapped", ["push", "pick"]), ("other", ["push", "wipe"])):
        write_lerobot(name, episodes_of([4, 4]), cameras=None, columns=columns, tasks=tasks)
    agent = lit_rl.BC(**SMALL)
    trainer = make_trainer()
    trainer.fit(agent, lit_rl.OfflineDataModule("first", 1))
    trainer.save_checkpoint("agent.ckpt")
    data = lit_rl.OfflineDataModule("swapped", 1)
    make_trainer().fit(lit_rl.BC(**SMALL).init_from("agent.ckpt"), data)
    assert all_transitions(data).obs["task"].tolist() == [1] * 4 + [0] * 4
    with pytest.raises(lit_rl.DatasetError, match="has the task 'wipe'"):
        make_trainer().fit(lit_rl.BC(**SMALL).init_from("agent.ckpt"), lit_rl.OfflineDataModule("other", 1))

    wanted = make_trainer().validate(agent, lit_rl.OfflineDataModule("swapped"), verbose=False)
    found = make_trainer().validate(lit_rl.BC(**SMALL), lit_rl.OfflineDataModule("swapped"), "agent.ckpt", False)
    assert found == wanted
