"""A stopped and resumed run equals an unbroken one."""

import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import probes
import pytest
import tasks
import torch
import yaml
from helpers import (
    AGENTS,
    CARTPOLE,
    SETUPS,
    SMALL,
    agent_flags,
    agent_names,
    all_transitions,
    assert_same_weights,
    cli,
    make_agent,
    make_data,
    make_trainer,
    metrics,
    refuse,
    succeed,
    write_cartpole_data,
)
from lit_rl.callbacks import Evaluation, RunCheckpoint
from resuming import assert_same_run, contents, stop_at

import lit_rl

SCHEDULE = '--model.lr_scheduler={"class_path": "CosineAnnealingLR", "init_args": {"T_max": 50}}'


@pytest.mark.filterwarnings("error:.*(resum|replay)")
@pytest.mark.parametrize("name", agent_names(quick=("Rainbow", "SAC", "R2D2")))
def test_a_run_resumes_exactly_from_mid_epoch_and_from_a_boundary(name):
    flags = [*agent_flags(name), SCHEDULE, "--data.capacity=100", "--evaluation.max_episode_steps=5"]
    succeed("fit", *flags, "--run_dir=whole")
    assert cli("fit", *flags, "--run_dir=parts", "--trainer.max_epochs=2", stop_at(17))[0] == 143
    assert lit_rl.load("parts").env_steps == 108
    succeed("fit", "--resume", "parts")
    shutil.move("parts", "moved")
    succeed("fit", "--resume", "moved", "--trainer.max_epochs=-1")
    assert_same_run("whole", "moved")


@pytest.mark.filterwarnings("error:.*(resum|replay)", "ignore:.*outside the categorical")
@pytest.mark.parametrize(
    "name",
    agent_names(("PPO", "CQL", "demonstrations", "hindsight", "live-by-seat", "AlphaZero"), SETUPS),
)
def test_games_rollouts_and_data_sets_resume_exactly(name):
    write_cartpole_data()
    succeed("fit", *SETUPS[name], "--run_dir=whole")
    assert cli("fit", *SETUPS[name], "--run_dir=parts", stop_at(3))[0] == 143
    assert cli("fit", "--resume=parts", stop_at(17))[0] == 143
    succeed("fit", "--resume=parts")
    assert_same_run("whole", "parts")


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(("update", "name", "status"), [(1, "SIGINT", 130), (10, "SIGUSR1", 138)])
def test_each_signal_saves_also_at_the_first_and_last_update_of_an_epoch(update, name, status):
    succeed("fit", *CARTPOLE, "--run_dir=whole")
    assert cli("fit", *CARTPOLE, "--run_dir=parts", stop_at(update, name))[0] == status
    succeed("fit", "--ckpt_path", "parts/checkpoints/last.ckpt")
    assert_same_run("whole", "parts")


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(("every_minutes", "saved_at"), [(10, 80), (1e-9, 148)])
def test_a_crash_leaves_no_lost_or_doubled_rows(every_minutes, saved_at):
    succeed("fit", *CARTPOLE, "--run_dir=whole")
    crash = '--trainer.callbacks={"class_path": "probes.Crash", "init_args": {"update": 28}}'
    said = refuse("fit", *CARTPOLE, "--run_dir=parts", crash, f"--checkpoint.every_minutes={every_minutes}")
    assert "not enough memory" in said
    assert lit_rl.load("parts").env_steps == saved_at
    with open("parts/metrics.csv", "a") as file:
        file.write("15")
    succeed("fit", "--resume=parts", "--trainer.callbacks=null", "--checkpoint.every_minutes=10")
    assert_same_run("whole", "parts")


def in_two_parts(agent, env, **data):
    """The agents of an unbroken run and of a resumed one, through the Python interface."""
    agents = []
    for folder, updates, source in (
        ("whole", -1, None),
        ("parts", 13, None),
        ("parts", -1, "parts/last.ckpt"),
    ):
        torch.manual_seed(int(source is not None))
        agents.append(agent())
        trainer = make_trainer(RunCheckpoint(folder), Evaluation(0), max_steps=updates)
        trainer.fit(agents[-1], make_data(env, 200, **data), ckpt_path=source)
    return agents[0], agents[2]


@pytest.mark.parametrize("vectorization", ["sync", "async"])
def test_resume_from_python(vectorization):
    def agent():
        return lit_rl.IQN(**SMALL, encoder=probes.NormEncoder, prioritized=True)

    assert_same_weights(*in_two_parts(agent, "CartPole-v1", vectorization=vectorization))


class Drifting(gym.ObservationWrapper):
    """Its count of resets outlives an episode."""

    resets = np.int64(0)

    def reset(self, **kwargs):
        self.resets += 1
        return super().reset(**kwargs)

    def observation(self, obs):
        return obs + np.float32(self.resets / 10)


class SavedDrifting(Drifting):
    def state_dict(self):
        return {"resets": self.resets}

    def load_state_dict(self, state):
        self.resets = state["resets"]


def test_state_that_outlives_an_episode_comes_back_through_state_dict():
    assert_same_weights(*in_two_parts(lambda: lit_rl.DQN(**SMALL), lambda: SavedDrifting(tasks.Counter())))


def test_an_episode_that_cannot_be_replayed_ends_as_truncated():
    with pytest.warns(UserWarning, match="2 of 2 copies .* not exact"):
        _, resumed = in_two_parts(lambda: lit_rl.DQN(**SMALL), lambda: Drifting(tasks.Counter()))
    batch = all_transitions(resumed.trainer.datamodule)
    assert len(batch) == 200 and not batch.terminated.any()
    torch.testing.assert_close(batch.next_obs, batch.obs + 1)


def test_a_run_saved_after_fit_resumes_with_the_stock_trainer():
    make_trainer().fit(whole := make_agent("DQN"), make_data("Taxi-v4", 200, steps_per_epoch=100))
    first, second = make_agent("DQN"), make_agent("DQN")
    make_trainer(max_epochs=1).fit(first, make_data("Taxi-v4", 200, steps_per_epoch=100))
    first.trainer.save_checkpoint("elsewhere/agent.pt")
    make_trainer().fit(second, make_data("Taxi-v4", 200, steps_per_epoch=100), ckpt_path="elsewhere/agent.pt")
    assert_same_weights(whole, second)


@pytest.mark.parametrize("saves", [True, False])
def test_without_its_replay_a_run_refills_and_owes_no_updates(saves):
    succeed("fit", *CARTPOLE, "--run_dir=run", "--data.total_steps=160", f"--data.save_replay={saves}")
    assert Path("run/checkpoints/replay").exists() == saves
    shutil.rmtree("run/checkpoints/replay", ignore_errors=True)
    with pytest.warns(UserWarning, match="refilled"):
        succeed("fit", "--resume=run", "--data.total_steps=240", "--data.save_replay=false")
    assert metrics("run")[-1]["updates"] == (160 - 40) / 4 + (80 - 40) / 4


def test_a_lengthened_schedule_goes_on_from_the_update_that_was_reached():
    decay = "--model.lr_scheduler={class_path: LinearLR, init_args: {start_factor: 1, end_factor: 0, total_iters: 30}}"
    succeed("fit", *CARTPOLE, "--run_dir=run", "--data.total_steps=160", decay)
    succeed("fit", "--resume=run", "--data.total_steps=240", "--model.lr_scheduler.total_iters=200")
    assert (metrics("run")[-1]["updates"], metrics("run")[-1]["train/lr"]) == (50, pytest.approx(0.75e-3))
    succeed(
        "fit",
        "--resume=run",
        "--data.total_steps=280",
        "--model.lr_scheduler=CosineAnnealingLR",
        "--model.lr_scheduler.T_max=20",
    )
    assert (metrics("run")[-1]["updates"], metrics("run")[-1]["train/lr"]) == (60, pytest.approx(0.5e-3))
    stored = Path("run/config.yaml").read_text()
    with pytest.warns(UserWarning, match="has already had 280"):
        succeed("fit", "--resume=run", "--data.total_steps=100")
    assert Path("run/config.yaml").read_text() == stored


def test_explicit_flags_win_and_the_old_config_is_kept():
    succeed("fit", *CARTPOLE, "--run_dir=run", "--data.total_steps=160")
    changes = [
        "--model.lr=0.5",
        "--data.updates_per_step=0.5",
        "--data.capacity=50",
        "--data.sampler=PrioritizedSampler",
    ]
    succeed("fit", "--resume=run", "--data.total_steps=240", *changes)
    assert (metrics("run")[-1]["train/lr"], metrics("run")[-1]["updates"]) == pytest.approx((0.5 * 0.02, 30 + 40))
    rates = [
        yaml.safe_load(Path("run", name).read_text())["model"]["init_args"]["lr"]
        for name in ("config.1.yaml", "config.yaml")
    ]
    assert rates == [1e-3, 0.5]
    succeed("fit", "--resume=run", "--data.total_steps=260", "--model.optimizer=SGD", "--model.lr=1e-3")
    assert "momentum" in torch.load("run/checkpoints/last.ckpt")["optimizer_states"][0]["param_groups"][0]


def test_a_new_seed_wins_and_a_new_meaning_for_the_weights_is_refused():
    succeed("fit", *CARTPOLE, "--run_dir=run", "--data.total_steps=80")
    succeed("fit", "--resume=run", "--run_dir=same", "--data.total_steps=160")
    with pytest.warns(UserWarning, match="seed 5"):
        succeed("fit", "--resume=run", "--run_dir=other", "--data.total_steps=160", "--seed_everything=5")
    assert metrics("same") != metrics("other")
    assert "trained with reward_scale=auto" in refuse("fit", "--resume=run", "--model.reward_scale=0.1")


def test_a_run_without_a_checkpoint_starts_over_and_keeps_its_metrics():
    succeed("fit", *CARTPOLE, "--run_dir=run", "--trainer.enable_checkpointing=false")
    before = Path("run/metrics.csv").read_bytes()
    with pytest.warns(UserWarning, match="starts over"):
        succeed("fit", "--resume=run", "--data.total_steps=80")
    assert Path("run/metrics.1.csv").read_bytes() == before and metrics("run")[-1]["env_steps"] == 80


def test_an_old_score_is_not_taken_for_a_new_one():
    succeed("fit", *CARTPOLE, "--run_dir=run", "--data.total_steps=80")
    assert "at step 80" in succeed("fit", "--resume=run", "--data.total_steps=160", "--evaluation.episodes=0")
    assert lit_rl.load("run/checkpoints/best.ckpt").env_steps == 80


def test_a_time_limit_holds_for_each_part_of_a_run():
    endless = ["--data.total_steps=1e9", "--model.fast=false", '--trainer.max_time={"milliseconds": 300}']
    assert "of 1,000,000,000 steps" in succeed("fit", *CARTPOLE, "--run_dir=run", *endless)
    before = lit_rl.load("run").env_steps
    succeed("fit", "--resume=run")
    assert lit_rl.load("run").env_steps > before


class GlobalDice(tasks.Counter):
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, np.random.randn(), *rest


@pytest.mark.parametrize(("vectorization", "length"), [("async", 7), ("sync", 1)])
def test_numpys_global_generator_differs_between_workers_and_comes_back(vectorization, length):
    def agent():
        np.random.seed(0)
        return lit_rl.DQN(**SMALL)

    whole, resumed = in_two_parts(agent, lambda: GlobalDice(length), vectorization=vectorization)
    assert_same_weights(whole, resumed)
    assert len(set(all_transitions(whole.trainer.datamodule).reward.tolist())) == 200


def test_a_finished_run_and_a_forked_run_leave_the_original_alone():
    succeed("fit", *CARTPOLE, "--run_dir=run", "--data.total_steps=160")
    before = contents("run")
    assert "160 steps" in succeed("fit", "--resume=run")
    succeed("fit", "--resume=run", "--run_dir=fork", "--data.total_steps=240")
    assert "networks differ" in refuse("fit", "--resume=run", "--model.hidden_sizes=[4]")
    assert "env was CartPole-v1 and is Acrobot-v1" in refuse("fit", "--resume=run", "--data.env=Acrobot-v1")
    assert contents("run") == before
    succeed("fit", "--resume=run", "--data.total_steps=240")
    assert_same_weights("run", "fork")


def test_a_requeued_slurm_job_finds_its_run(monkeypatch, tmp_path):
    succeed("fit", *CARTPOLE, "--run_dir=whole")
    scontrol = tmp_path / "scontrol"
    scontrol.write_text('#!/bin/sh\necho "$@" > requeued\n')
    scontrol.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    for name, value in {"SLURM_JOB_ID": "77", "SLURM_NTASKS": "1", "SLURM_JOB_NAME": "train"}.items():
        monkeypatch.setenv(name, value)
    succeed("fit", *CARTPOLE, "--seed_everything=1", "--data.total_steps=44")
    (other,) = Path("runs").iterdir()
    assert cli("fit", *CARTPOLE, stop_at(17, "SIGUSR1"))[0] == 138
    assert Path("requeued").read_text() == "requeue 77\n"
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    succeed("fit", *CARTPOLE, stop_at(17, "SIGUSR1"))
    (requeued,) = set(Path("runs").iterdir()) - {other}
    assert_same_run("whole", requeued)


def test_every_agent_is_in_the_shared_suites():
    agents = {
        name
        for name in lit_rl.__all__
        if isinstance(cls := getattr(lit_rl, name), type) and issubclass(cls, lit_rl.Agent)
    }
    assert agents - set(AGENTS) - set(SETUPS) == {"Agent", "OffPolicyAgent", "OnPolicyAgent", "QAgent"}
