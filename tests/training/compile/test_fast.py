"""The fast path does what the uncompiled path does."""

import copy
import functools
import json
import os
from pathlib import Path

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
    agent_flags,
    assert_close_weights,
    finish,
    fit,
    make_agent,
    make_data,
    make_trainer,
    metrics,
    on_two_ranks,
    run_as_traced,
    succeed,
    write_cartpole_data,
)
from lit_rl.callbacks import Evaluation, RunCheckpoint
from torch.nn import functional as F

import lit_rl
from lit_rl.backend import torch_internals
from lit_rl.backend.devices import in_float32
from lit_rl.cli.main import main
from lit_rl.training.compile.cpu_rewrites import rewritten
from lit_rl.training.compile.tracing import INDUCTOR_REORDERS_DRAWS, compile_trace, trace

pytestmark = pytest.mark.filterwarnings("error:The fast path")

OPTIONS = {
    "max_grad_norm": 0.5,
    "optimizer": {"class_path": "AdamW", "init_args": {"weight_decay": 0.5, "eps": 1e-4}},
    "lr_scheduler": {"class_path": "OneCycleLR", "init_args": {"max_lr": 3e-3, "total_steps": 30}},
}

STEADY = ["--model.optimizer={class_path: Adam, init_args: {eps: 0.001}}", "--trainer.max_steps=15"]


def train(name, fast, folder, steps=120, source=None, device="cpu"):
    """The agent, and how many graphs it had made after each update."""
    agent, graphs = make_agent(name, fast=fast, **OPTIONS), []
    count = L.pytorch.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_: graphs.append(fast and agent.run_state.fast_path.compilations)
    )
    trainer = make_trainer(
        count,
        RunCheckpoint(folder),
        Evaluation(3, max_episode_steps=3),
        accelerator=device,
        devices=1,
        max_epochs=steps // 40,
    )
    trainer.fit(agent, make_data(AGENTS[name][0], max(steps, 120), steps_per_epoch=40), ckpt_path=source)
    return agent, graphs


@pytest.fixture
def compiles(request, monkeypatch):
    monkeypatch.setattr("lit_rl.training.compile.watchdog.MAX_SECONDS", 1800)  # the machine may be slow or busy
    if not request.param:
        request.getfixturevalue("uncompiled")


def compiled_or_traced(names, compiled=(), traced=()):
    """`make test-all` compiles for every name. `make test` does so for a few, and runs the traces of some more."""
    marks = {name: [] if name in compiled else pytest.mark.exhaustive for name in names}
    return [pytest.param(name, True, marks=marks[name]) for name in names] + [(name, False) for name in traced]


@pytest.mark.filterwarnings("ignore:.*(cap of|outside the categorical)")
@pytest.mark.parametrize(
    ("name", "compiles"),
    compiled_or_traced(AGENTS, compiled=["DQN"], traced=["Rainbow", "SAC", "SAC-RLPD", "CQN-mixed"]),
    indirect=["compiles"],
)
def test_it_matches_the_default_path_and_their_checkpoints_interchange(name, compiles):
    default, _ = train(name, False, "default")
    train(name, False, "mixed", 40)
    _, graphs = train(name, True, "mixed", 80, "mixed/last.ckpt")
    assert (
        graphs[2:] == [3 if name in ("TD3", "TD3-memory", "SAC-RLPD") else 2] * 8
    )  # one for acting and one for each phase, made once
    mixed, _ = train(name, False, "mixed", 120, "mixed/last.ckpt")
    assert mixed.global_step == 20
    assert_close_weights(default, mixed)


@pytest.mark.exhaustive
@pytest.mark.parametrize("lifted", sorted({INDUCTOR_REORDERS_DRAWS, True}))
def test_random_draws_keep_their_order_when_the_first_is_used_last(lifted, monkeypatch):
    monkeypatch.setattr("lit_rl.training.compile.tracing.INDUCTOR_REORDERS_DRAWS", lifted)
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
@pytest.mark.filterwarnings("ignore:.*(cap of|outside the categorical)")
def test_it_resumes_exactly():
    whole, _ = train("Rainbow", True, "whole")
    train("Rainbow", True, "parts", 80)
    resumed, _ = train("Rainbow", True, "parts", 120, "parts/last.ckpt")
    torch.testing.assert_close(whole.state_dict(), resumed.state_dict(), rtol=0, atol=0)
    assert_close_weights(whole, lit_rl.load("parts/last.ckpt"))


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


@pytest.mark.filterwarnings("ignore:.*outside the categorical")
@pytest.mark.parametrize(
    ("name", "compiles"),
    compiled_or_traced(SETUPS, traced=["PPO", "PPO-talk", "IC3Net-uneven", "demonstrations", "IQL", "BC"]),
    indirect=["compiles"],
)
def test_it_matches_the_default_path_on_rollouts_teams_and_data_sets(name, compiles):
    write_cartpole_data()
    flags = [*SETUPS[name], *STEADY]
    if name == "AfterstateTD":  # moves to squares that it has never seen would tie, and rounding would pick one
        flags.append("--model.normalize_obs=false")
    for fast in ("false", "true"):
        succeed("fit", *flags, f"--model.fast={fast}", f"--run_dir={fast}")
    assert_close_weights(lit_rl.load("false"), lit_rl.load("true"))


@pytest.mark.parametrize("optimizer", ["SGD", "RMSprop"])
def test_another_optimizer_steps_on_compiled_gradients(optimizer, uncompiled):
    options = {"optimizer": {"class_path": optimizer, "init_args": {"momentum": 0.5}}, "max_grad_norm": 0.1}
    fit(default := make_agent("TD3", **options), "Pendulum-v1", 64)
    fit(fast := make_agent("TD3", **options, fast=True), "Pendulum-v1", 64)
    assert_close_weights(default, fast)
    assert fast.run_state.fast_path.compilations == 3


@pytest.mark.parametrize("compiles", [False, pytest.param(True, marks=pytest.mark.exhaustive)], indirect=True)
def test_whole_episodes_are_padded_to_a_few_lengths_and_longer_ones_take_the_default_path(compiles, monkeypatch):
    monkeypatch.setattr("lit_rl.training.compile.fast_path.EPISODE_LENGTHS", (2, 4))
    agents, lengths = [], set()
    note = L.pytorch.callbacks.LambdaCallback(on_train_batch_start=lambda *given: lengths.add(given[2].steps))
    for fast in (False, True):
        memory = {"cell": "lstm", "hidden_size": 4, "sequence_length": None}
        agents.append(make_agent("R2D2", recurrence=memory, fast=fast, **OPTIONS))
        fit(agents[-1], tasks.Noise, 100, [note], batch_size=1)
    assert_close_weights(*agents)
    assert min(lengths) <= 2 and 3 in lengths and max(lengths) > 4 and agents[1].run_state.fast_path.compilations == 3


def fit_with_traces():
    lit_rl.training.compile.tracing.compile_graph = run_as_traced
    return main(["fit", *json.loads(os.environ["FLAGS"])])


TWO_RANKS = {
    "TD3": [*agent_flags("TD3"), "--model.normalize_obs=true", "--model.encoder=probes.NormEncoder"],
    **{name: agent_flags(name) for name in ("Rainbow", "R2D2", "SAC")},
    # One batch's KL is within rounding of the setup's own limit, so the two paths could stop at different batches.
    "PPO": [*SETUPS["PPO"], "--model.max_kl=1.5e-4"],
    **{name: SETUPS[name] for name in ("IC3Net-uneven", "CQL", "FlowBC", "takeovers")},
}


@pytest.mark.parametrize(("name", "compiles"), compiled_or_traced(TWO_RANKS, traced=["TD3"]))
def test_on_two_ranks_it_matches_the_default_path(name, compiles, monkeypatch):
    write_cartpole_data()
    two = ["--config=ddp", "--trainer.devices=2", "--trainer.callbacks+=probes.DumpRank", *STEADY]
    flags = [*TWO_RANKS[name], *two, "--evaluation.episodes=0"]
    on_two_ranks("fit", *flags, "--run_dir=default")
    monkeypatch.setenv("FLAGS", json.dumps(flags := [*flags, "--model.fast=true", "--run_dir=fast"]))
    assert "fast path" not in on_two_ranks(*(["fit", *flags] if compiles else ["test_fast:fit_with_traces"]))
    assert_close_weights(lit_rl.load("default"), lit_rl.load("fast"))
    first, second = (torch.load(f"rank{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)
    assert first["graphs"] == second["graphs"] > 0


def test_a_graph_is_compiled_again_only_if_what_it_depends_on_has_changed(monkeypatch, tmp_path):
    built = []
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(torch_internals, "build_library", lambda *_: built.append(1) or Path(__file__))
    monkeypatch.setattr(torch_internals, "load_library", lambda path: path)

    def builds(factor=2, constant=1.0, shape=(2, 3), transposed=False, dtype=torch.float32):
        inputs = [torch.ones(shape, dtype=dtype)]
        inputs = [inputs[0].T.contiguous().T] if transposed else inputs
        compile_trace(trace(lambda given: [given[0] * factor + torch.tensor([constant])], inputs, []), inputs, [])
        return len(built)

    changes = [{}, {"factor": 3}, {"constant": 2.0}, {"shape": (3, 3)}, {"transposed": True}, {"dtype": torch.int64}]
    assert [builds(**change) for change in changes * 2] == [1, 2, 3, 4, 5, 6, *[6] * 6]
    for library in tmp_path.glob("lit_rl/*.so"):
        library.write_bytes(library.read_bytes()[:100])
    assert [builds(), builds()] == [7, 7]


@pytest.mark.parametrize("fault", ["open to all", "another's"])
def test_a_graph_that_another_account_could_have_put_there_is_not_loaded(fault, monkeypatch, tmp_path):
    loaded = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "shared"))
    monkeypatch.setattr(torch_internals, "build_library", lambda *_: Path(__file__))
    monkeypatch.setattr(torch_internals, "load_library", loaded.append)
    inputs, shared = [torch.ones(2)], tmp_path / "shared" / "lit_rl"
    compile_trace(trace(lambda given: [given[0] * 2], inputs, []), inputs, [])
    assert loaded[0].parent == shared and shared.stat().st_mode & 0o777 == 0o700
    if fault == "open to all":
        shared.chmod(0o777)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: shared.stat().st_uid + 1)
    with pytest.warns(UserWarning, match="no folder of yours alone"):
        compile_trace(trace(lambda given: [given[0] * 2], inputs, []), inputs, [])
    assert loaded[1].name == loaded[0].name and loaded[1].parent != shared


def test_the_compiler_uses_nothing_among_the_temporary_files(monkeypatch, tmp_path):
    from torch._inductor import codecache
    from torch._inductor.runtime import cache_dir_utils

    used = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", cache_dir_utils.default_cache_dir())  # as importing it does

    def build(*_):
        used.extend([cache_dir_utils.cache_dir(), codecache._HEADER_DIR])
        return Path(__file__)

    monkeypatch.setattr(torch_internals, "build_library", build)
    monkeypatch.setattr(torch_internals, "load_library", used.append)
    inputs = [torch.ones(2)]
    compile_trace(trace(lambda given: [given[0] * 2], inputs, []), inputs, [])
    assert len(used) == 3 and all(Path(path).is_relative_to(tmp_path / "lit_rl" / "graphs") for path in used)
    assert cache_dir_utils.cache_dir() == cache_dir_utils.default_cache_dir()


def test_compiling_adds_no_mixed_precision_and_copies_no_tensor_that_the_function_read(monkeypatch):
    monkeypatch.setattr(
        "lit_rl.training.compile.tracing.compile_graph",
        lambda graph, examples, _: run_as_traced(copy.deepcopy(rewritten(graph, examples))),
    )
    weight = torch.ones(20, 2)

    def function(given):
        with in_float32(weight.device):
            return [given[0] @ weight + given[0] @ weight]

    with torch.autocast("cpu"):
        compiled = compile_trace(trace(function, inputs := [torch.full((2, 20), 1.001)], []), inputs, [])
        weight.data.fill_(2)
        assert compiled(inputs)[0][0, 0].item() == pytest.approx(80.08)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("compiles", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_large_products_go_to_onednn_on_amds_processors_alone(compiles, monkeypatch):
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(512, 96), (128, 96), (128,), (2, 128, 64)]]

    def function(given):
        x, weight, bias, members = given
        output = torch.bmm(F.linear(x, weight, bias).expand(2, -1, -1), members)
        return [output, *torch.autograd.grad(output.square().mean(), given)]

    graph = trace(function, inputs, [])
    expected = function(inputs)
    inputs = [tensor.detach() for tensor in inputs]
    capabilities = {**torch.cpu.get_capabilities(), "avx512_f": True, "sse4a": False}
    with monkeypatch.context() as pretended:  # the compiler must know the real processor
        pretended.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
        assert "lit_rl.linear" not in rewritten(graph, inputs).code
        capabilities["sse4a"] = True
        faster = rewritten(graph, inputs)
    assert faster.code.count("lit_rl.linear") == 9 and "aten.mm" not in faster.code and "bmm" not in faster.code
    found = compile_trace(faster, inputs, [])(inputs) if compiles else faster(*inputs)
    torch.testing.assert_close(list(found), expected, rtol=1e-4, atol=1e-3)


def test_the_rewrites_for_the_cpu_change_values_and_gradients_only_within_rounding():
    shapes = [(64, 3), (16, 3), (16, 16), (1, 16), (16,), (2, 3, 16)]
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    wide = torch.cat([torch.linspace(-20, 20, 4001), torch.tensor([-1e9, -1e-20, 1e9, torch.nan])]).requires_grad_()

    def function(given):
        x, first, second, last, bias, members, wide = given
        layers = F.linear(F.linear(F.linear(x, first, bias).tanh(), second, bias), last)
        outputs = [layers, torch.baddbmm(bias, x.expand(2, -1, -1), members), wide.tanh(), F.silu(wide)]
        scaled = torch.addmm(bias, x, first.T, alpha=2)
        return [*outputs, scaled, *torch.autograd.grad(sum(map(torch.sum, outputs)), given)]

    graph = trace(function, inputs := [*inputs, wide], [])
    with torch.no_grad():
        faster = rewritten(graph, inputs)
        torch.testing.assert_close(faster(*inputs), graph(*inputs), rtol=1e-5, atol=2e-5, equal_nan=True)
        torch.testing.assert_close(faster(*inputs)[2], wide.tanh(), rtol=5e-7, atol=0, equal_nan=True)
    assert not any(name in faster.code for name in ("tanh.", "silu", "baddbmm")) and "force_stride" in faster.code


@pytest.mark.exhaustive
def test_without_a_compiler_it_says_so_and_runs_the_default_path(tmp_path):
    missing = {"CXX": str(tmp_path / "no-compiler"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    _, err = finish("fit", *CARTPOLE, "--config=fast", "--run_dir=fast", **missing)
    assert "C++ compiler" in err and "The run goes on uncompiled" in err
    succeed("fit", *CARTPOLE, "--run_dir=default")
    assert metrics("fast") == metrics("default")


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:.*(cap of|outside the categorical)")
@pytest.mark.parametrize("name", ["DQN", "QRDQN", "C51"])
def test_cuda_graphs_match_the_default_path(name):
    (default, _), (fast, graphs) = (train(name, fast, str(fast), device="cuda") for fast in (False, True))
    assert set(graphs) == {2} and fast.trainer.datamodule.storage.successor.is_cuda
    assert_close_weights(default, fast)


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
