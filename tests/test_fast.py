"""The fast path does what the default path does."""

import functools
import json

import gymnasium as gym
import lightning as L
import numpy as np
import pytest
import tasks
import torch
from gymnasium import spaces
from helpers import (
    AGENTS,
    CARTPOLE,
    SETUPS,
    finish,
    fit,
    make_agent,
    make_data,
    make_trainer,
    metrics,
    succeed,
    write_cartpole_data,
)
from lit_rl.callbacks import Evaluation, RunCheckpoint

import lit_rl
from lit_rl.learning.compilation import INDUCTOR_REORDERS_DRAWS, compile_trace, trace

pytestmark = pytest.mark.filterwarnings("error:The fast path")

OPTIONS = {
    "max_grad_norm": 0.5,
    "optimizer": {"class_path": "AdamW", "init_args": {"weight_decay": 0.5, "eps": 1e-4}},
    "lr_scheduler": {"class_path": "OneCycleLR", "init_args": {"max_lr": 3e-3, "total_steps": 30}},
}


def train(name, fast, folder, steps=120, source=None, device="cpu"):
    """The agent, and how many graphs it had made after each update."""
    agent, graphs = make_agent(name, fast=fast, **OPTIONS), []
    count = L.pytorch.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_: graphs.append(fast and agent.run_state.fast_path.compilations)
    )
    trainer = make_trainer(
        count, RunCheckpoint(folder), Evaluation(3, max_episode_steps=3), accelerator=device, devices=1
    )
    trainer.fit(agent, make_data(AGENTS[name][0], steps, steps_per_epoch=40), ckpt_path=source)
    return agent, graphs


@pytest.fixture
def compiles(request):
    if not request.param:
        request.getfixturevalue("uncompiled")


def compiled_or_traced(names, compiled=(), traced=()):
    """`make test-all` compiles for every name. `make test` does so for a few, and runs the traces of some more."""
    marks = {name: [] if name in compiled else pytest.mark.exhaustive for name in names}
    return [pytest.param(name, True, marks=marks[name]) for name in names] + [(name, False) for name in traced]


def assert_close(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=1e-3, atol=2e-5)


@pytest.mark.filterwarnings("ignore:.*(cap of|outside the support)")
@pytest.mark.parametrize(
    ("name", "compiles"), compiled_or_traced(AGENTS, compiled=["DQN"], traced=["Rainbow", "SAC"]), indirect=["compiles"]
)
def test_it_matches_the_default_path_and_their_checkpoints_interchange(name, compiles):
    default, _ = train(name, False, "default")
    train(name, False, "mixed", 40)
    _, graphs = train(name, True, "mixed", 80, "mixed/last.ckpt")
    assert graphs[2:] == [3 if name == "TD3" else 2] * 8  # one for acting and one for each phase, made once
    mixed, _ = train(name, False, "mixed", 120, "mixed/last.ckpt")
    assert mixed.global_step == 20
    assert_close(default, mixed)


@pytest.mark.exhaustive
@pytest.mark.parametrize("lifted", sorted({INDUCTOR_REORDERS_DRAWS, True}))
def test_random_draws_keep_their_order_when_the_first_is_used_last(lifted, monkeypatch):
    monkeypatch.setattr("lit_rl.learning.compilation.INDUCTOR_REORDERS_DRAWS", lifted)
    weight = torch.ones(4, 4)

    def function(inputs):
        first, second = torch.randn(4, 4), torch.rand_like(inputs[0].T)
        return [(inputs[0] + second) @ weight @ weight * first]

    inputs, results = [torch.ones(4, 4)], []
    for version in (function, compile_trace(trace(function, inputs, [weight]), inputs, [weight])):
        torch.manual_seed(0)
        results.append(version(inputs)[0])
    torch.testing.assert_close(*results)


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore:.*(cap of|outside the support)")
def test_it_resumes_exactly():
    whole, _ = train("Rainbow", True, "whole")
    train("Rainbow", True, "parts", 80)
    resumed, _ = train("Rainbow", True, "parts", 120, "parts/last.ckpt")
    torch.testing.assert_close(whole.state_dict(), resumed.state_dict(), rtol=0, atol=0)
    assert_close(whole, lit_rl.load("parts/last.ckpt"))


@pytest.mark.exhaustive
def test_it_learns_from_pixels_and_vectors_in_bf16():
    space = spaces.Dict(image=spaces.Box(0, 255, (8, 8, 3), np.uint8), speed=spaces.Box(0, 1, (2,)))
    paid = functools.partial(gym.wrappers.TransformReward, func=lambda _: 1.0)
    agent = lit_rl.QRDQN(hidden_sizes=[16], gamma=0, lr=1e-2, fast=True, augmentation=lit_rl.RandomShift(1))
    trainer = make_trainer(precision="bf16-mixed")
    trainer.fit(agent, make_data(lambda: paid(tasks.Noise(space)), 800, steps_per_epoch=700))
    assert trainer.callback_metrics["train/q_mean"] == pytest.approx(1, abs=0.05)


@pytest.mark.exhaustive
def test_it_learns_cartpole():
    succeed("fit", "--config=fast", "--config=cartpole/qrdqn", "--run_dir=run")
    assert json.loads(succeed("evaluate", "run", "--json"))["return_mean"] >= 475


@pytest.mark.filterwarnings("ignore:.*outside the support")
@pytest.mark.parametrize(
    ("name", "compiles"),
    compiled_or_traced(["PPO", "PPO-team", "PQN", "PQN-team", "CQL", "BCQ", "demonstrations"], traced=["PPO"]),
    indirect=["compiles"],
)
def test_it_matches_the_default_path_on_rollouts_teams_and_data_sets(name, compiles):
    write_cartpole_data()
    steady = ["--model.optimizer={class_path: Adam, init_args: {eps: 0.001}}", "--trainer.max_steps=15"]
    for fast in ("false", "true"):
        succeed("fit", *SETUPS[name], *steady, f"--model.fast={fast}", f"--run_dir={fast}")
    assert_close(lit_rl.load("false"), lit_rl.load("true"))


@pytest.mark.parametrize(("name", "reason"), [("IC3Net", "whole episodes differ"), ("VDN", "LSTM kernel")])
def test_what_cannot_be_traced_gets_the_default_path_and_the_reason(name, reason):
    with pytest.warns(UserWarning, match=reason):
        succeed("fit", *SETUPS[name], "--config=fast", "--trainer.max_steps=1")


def test_another_optimizer_gets_the_default_path_and_the_reason():
    fit(default := make_agent("DQN", optimizer="SGD"), "Taxi-v4")
    with pytest.warns(UserWarning, match="needs plain Adam"):
        fit(fast := make_agent("DQN", optimizer="SGD", fast=True), "Taxi-v4")
    assert_close(default, fast)


@pytest.mark.exhaustive
def test_without_a_compiler_it_says_so_and_runs_the_default_path(tmp_path):
    missing = {"CXX": str(tmp_path / "no-compiler"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    _, err = finish("fit", *CARTPOLE, "--config=fast", "--run_dir=fast", **missing)
    assert "C++ compiler" in err and "Running the default path" in err
    succeed("fit", *CARTPOLE, "--run_dir=default")
    assert metrics("fast") == metrics("default")


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:.*(cap of|outside the support)")
@pytest.mark.parametrize("name", ["DQN", "QRDQN", "C51"])
def test_cuda_graphs_match_the_default_path(name):
    (default, _), (fast, graphs) = (train(name, fast, str(fast), device="cuda") for fast in (False, True))
    assert set(graphs) == {2} and fast.trainer.datamodule.storage.successor.is_cuda
    assert_close(default, fast)


@pytest.mark.gpu
@pytest.mark.parametrize("fast", [False, True])
def test_cartpole_is_learned_on_cuda(fast):
    succeed(
        "fit",
        "--config=cartpole/qrdqn",
        f"--model.fast={fast}",
        "--trainer.accelerator=cuda",
        "--run_dir=run",
    )
    assert json.loads(succeed("evaluate", "run", "--json"))["return_mean"] >= 475
