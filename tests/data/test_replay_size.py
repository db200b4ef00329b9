"""A replay takes the memory that its run can fill, and is never dropped unasked."""

import functools
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
import tasks
import torch
from helpers import (
    CARTPOLE,
    SMALL,
    STEADY_PRIORITIES,
    all_transitions,
    assert_same_weights,
    collect,
    fit,
    make_agent,
    make_data,
    make_trainer,
    metrics,
    refuse,
    succeed,
    write_cartpole_data,
)

import lit_rl

CAMERAS = functools.partial(tasks.Noise, gym.spaces.Box(0, 255, (84, 84, 12), np.uint8), gym.spaces.Discrete(2))


@pytest.fixture
def one_more_gigabyte():
    """As under `ulimit -v`."""
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 2**30, before[1]))
    yield
    process.rlimit(psutil.RLIMIT_AS, before)


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is read on Linux")
def test_under_a_limit_a_short_run_fits_and_a_long_one_is_refused(one_more_gigabyte):
    assert len(all_transitions(collect(CAMERAS, 40, capacity=1e6))) == 40
    with pytest.raises(lit_rl.ConfigError, match=r"needs 2.5 GB, but .* ulimit. Keep capacity below \d\d?,\d{3}\."):
        collect(CAMERAS, 100_000, capacity=30_000)


def test_relabelled_episodes_take_only_the_room_that_the_run_can_fill():
    write_cartpole_data()
    options = {"dataset": "data.npz", "relabel": True, "success_return": 0, "relabel_capacity": 1e13}
    data = fit(lit_rl.DQN(**SMALL), "CartPole-v1", 80, capacity=1e13, demonstrations=options)
    assert data.store.metrics()["train/relabelled_rows"] > 0


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (functools.partial(tasks.Counter, 1), {"num_envs": 7, "steps_per_epoch": 3}),
        ("lit_rl/TrafficJunction-v0", {"env_kwargs": {"max_episode_steps": 1}}),
    ],
)
def test_no_row_is_overwritten_even_if_each_step_ends_an_episode(env, options):
    storage = collect(env, 100, capacity=1e9, **options).storage
    assert storage.oldest == 0 and storage.capacity < 2 * storage.written


@pytest.mark.parametrize("name", ["Rainbow", pytest.param("R2D2", marks=pytest.mark.exhaustive)])
def test_a_run_that_is_extended_beyond_its_first_ring_equals_a_longer_one(name):
    data = functools.partial(make_data, "CartPole-v1", steps_per_epoch=60, updates_per_step=0.05, frame_stack=2)
    data = functools.partial(data, sampler=STEADY_PRIORITIES)
    agent = functools.partial(make_agent, name, lr_scheduler=None)
    make_trainer().fit(whole := agent(), data(360))
    make_trainer().fit(first := agent(), short := data(60))
    first.trainer.save_checkpoint("first.ckpt")
    make_trainer().fit(second := agent(), long := data(360), ckpt_path="first.ckpt")
    assert short.storage.capacity < long.storage.written
    assert_same_weights(whole, second)


def test_a_resume_with_a_smaller_capacity_keeps_the_newest_rows():
    before = collect("CartPole-v1", 200)
    before.trainer.save_checkpoint("first.ckpt")
    after = make_data("CartPole-v1", 202, warmup_steps=202, capacity=50)
    make_trainer().fit(lit_rl.DQN(**SMALL), after, ckpt_path="first.ckpt")
    kept = all_transitions(after).obs[:-2]
    assert len(kept) > 35 and torch.equal(kept, all_transitions(before).obs[-len(kept) :])


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_missing_replay_file_is_refused_until_the_replay_is_given_up():
    succeed("fit", *CARTPOLE, "--run_dir=run", "--data.total_steps=48")
    min(Path("run").rglob("rows-*")).unlink()
    before = contents("run")
    assert "--data.save_replay false" in refuse("fit", "--resume=run", "--data.total_steps=96")
    assert contents("run") == before
    with pytest.warns(UserWarning, match="refilled"):
        succeed("fit", "--resume=run", "--data.total_steps=96", "--data.save_replay=false")
    assert metrics("run")[-1]["updates"] == (48 - 40) / 4 + (48 - 40) / 4
