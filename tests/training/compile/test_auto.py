"""`fast: auto` compiles where that pays, says what it chose, and keeps its choice."""

import signal
import subprocess
import sys
import time

import psutil
import pytest
import torch
from helpers import SMALL, assert_close_weights, assert_same_weights, fit, make_data, make_trainer
from lightning.pytorch.callbacks import LambdaCallback
from lit_rl.callbacks import RunCheckpoint

import lit_rl
from lit_rl.backend import torch_internals
from lit_rl.training.compile import choice, fast_path, watchdog
from lit_rl.types.clock import Workload

pytestmark = pytest.mark.filterwarnings("error:The fast path")

CPU = torch.device("cpu")


@pytest.fixture
def pays(monkeypatch):
    """Compiling pays from 40 updates on, which a run of 200 steps has."""
    monkeypatch.setattr(choice, "UPDATES_TO_REPAY", 40)
    monkeypatch.setenv("CXX", sys.executable)


def train(steps, *callbacks, cls=lit_rl.DQN, source=None, max_steps=-1, **options):
    torch.manual_seed(0)
    agent = cls(**SMALL, lr_scheduler=None, **options)
    make_trainer(*callbacks, max_steps=max_steps).fit(agent, make_data("CartPole-v1", steps), ckpt_path=source)
    return agent


def graphs(agent):
    return 0 if agent.run_state.fast_path is None else agent.run_state.fast_path.compilations


@pytest.mark.parametrize(
    ("workload", "is_small", "compiles"),
    [
        (Workload(14_999, 128), True, False),
        (Workload(15_000, 128), True, True),
        (Workload(10_000, 128, policy_calls=50_000), True, True),
        (Workload(5_000, 2048), True, True),
        (Workload(4_999, 128), False, False),
        (Workload(5_000, 128), False, True),
    ],
)
def test_the_length_that_repays_compiling(workload, is_small, compiles, monkeypatch):
    monkeypatch.setenv("CXX", sys.executable)
    assert (choice.reason_not_to_compile(workload, CPU, is_small=is_small) is None) == compiles


@pytest.mark.parametrize(
    ("agent", "data"),
    [
        (lit_rl.DQN, lambda: make_data("CartPole-v1", 400)),
        (lit_rl.PPO, lambda: lit_rl.RolloutDataModule("CartPole-v1", 128, num_envs=2, rollout_length=16)),
    ],
)
def test_the_workload_is_what_the_run_does(agent, data):
    data = data()
    make_trainer().fit(agent(**SMALL), data)
    assert data.workload().updates == pytest.approx(data.trainer.global_step, abs=2)


def test_a_long_run_compiles_and_a_short_one_does_not(pays, uncompiled, capsys):
    assert graphs(train(100)) == 0
    assert "Fast path: off, as the run is too short to repay compiling." in capsys.readouterr().err
    compiled = train(200)
    assert graphs(compiled) == 2
    assert "Fast path: on." in capsys.readouterr().err
    assert_close_weights(compiled, train(200, fast=False))


def test_a_fast_dev_run_does_not_compile(pays, uncompiled):
    agent = lit_rl.DQN(**SMALL)
    make_trainer(fast_dev_run=True).fit(agent, make_data("CartPole-v1", 200))
    assert (graphs(agent), agent.global_step) == (0, 1)


def test_without_a_compiler_it_does_not_try(pays, monkeypatch, capsys):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert graphs(train(200)) == 0
    assert "off, as there is no C++ compiler (no-such-compiler)." in capsys.readouterr().err


@pytest.mark.parametrize(("actors", "count"), [(0, 0), (1, 1)])
def test_a_real_machine_never_waits_for_the_compiler(actors, count, pays, uncompiled):
    agent = lit_rl.DQN(**SMALL)
    data = make_data("CartPole-v1", 10**6, hardware=True, actors=actors)
    make_trainer(max_steps=2).fit(agent, data)
    assert graphs(agent) == count


class Undeclared(lit_rl.DQN):
    def loss(self, batch):
        loss = super().loss(batch)
        return loss._replace(total=loss.total * (self.global_step % 2))


def test_an_agent_that_makes_no_promise_runs_as_it_is_written(pays, uncompiled, capsys):
    agent = train(200, cls=Undeclared)
    assert "off, as only classes that say `pure = True` are compiled" in capsys.readouterr().err
    assert_same_weights(agent, train(200, cls=Undeclared, fast=False))


def test_a_hook_into_batches_finds_the_gradients(pays, uncompiled):
    def gradients(**options):
        seen = []

        def note(trainer, agent, *_):
            seen.append([weight.grad.clone() for weight in agent.parameters() if weight.requires_grad])

        agent = train(200, LambdaCallback(on_train_batch_end=note), max_steps=3, max_grad_norm=0.01, **options)
        return seen, graphs(agent)

    compiled, count = gradients()
    assert count == 2
    torch.testing.assert_close(compiled, gradients(fast=False)[0])


@pytest.mark.parametrize(("first", "later", "count"), [(40, 10**6, 2), (10**6, 40, 0)])
def test_a_resumed_run_keeps_its_choice_when_the_rule_has_changed(first, later, count, pays, uncompiled, monkeypatch):
    monkeypatch.setattr(choice, "UPDATES_TO_REPAY", first)
    whole = train(200)
    train(200, RunCheckpoint("run"), max_steps=20)
    monkeypatch.setattr(choice, "UPDATES_TO_REPAY", later)
    resumed = train(200, RunCheckpoint("run"), source="run/last.ckpt")
    assert graphs(resumed) == count
    assert_same_weights(whole, resumed)


def test_a_resume_is_exact_where_a_hook_sets_an_option_at_each_epochs_start(pays, uncompiled):
    def run(folder, epochs, source=None):
        torch.manual_seed(0)
        agent = lit_rl.DQN(**SMALL, max_grad_norm=1.0)
        hook = LambdaCallback(on_train_epoch_start=lambda t, a: setattr(a, "max_grad_norm", 0.5**t.current_epoch))
        data = make_data("CartPole-v1", 200, steps_per_epoch=100)
        make_trainer(hook, RunCheckpoint(folder), max_epochs=epochs).fit(agent, data, ckpt_path=source)
        return agent

    with pytest.warns(UserWarning, match="uses self.max_grad_norm"):
        whole = run("whole", -1)
    run("parts", 1)
    with pytest.warns(UserWarning, match="uses self.max_grad_norm"):
        assert_same_weights(whole, run("parts", -1, "parts/last.ckpt"))


def test_work_after_each_update_finds_the_gradients(pays, uncompiled):
    def watch(trainer, agent):
        agent.after_each_update(lambda _: found.append(any(p.grad is not None for p in agent.parameters())))

    found = []
    assert graphs(train(200, LambdaCallback(on_train_start=watch))) == 2
    assert found == [True] * 40


def test_a_short_run_that_is_made_long_compiles(pays, uncompiled):
    train(100, RunCheckpoint("run"))
    assert graphs(train(200, RunCheckpoint("run"), source="run/last.ckpt")) == 2


def test_a_failed_compile_changes_no_result_and_is_not_tried_again_on_a_resume(pays, monkeypatch, tmp_path):
    tries = []

    def fail(*_):
        tries.append(1)
        raise RuntimeError("out of luck")

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(torch_internals, "build_library", fail)
    with pytest.warns(UserWarning, match="compiling failed .*out of luck"):
        train(200, RunCheckpoint("run"), max_steps=20)
    assert_same_weights(train(200, RunCheckpoint("run"), source="run/last.ckpt"), train(200, fast=False))
    assert len(tries) == 1


def test_a_graph_that_is_too_large_stays_uncompiled_beside_the_others(uncompiled, monkeypatch, capsys):
    monkeypatch.setattr(fast_path, "MAX_OPERATIONS", 60)
    agent = train(200, fast=True)
    assert graphs(agent) == 1
    assert capsys.readouterr().err.count("too large to compile") == 1
    assert_close_weights(agent, train(200, fast=False))


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_compiling_shows_itself_and_ends_at_the_limit(monkeypatch, capsys):
    monkeypatch.setattr(watchdog, "MAX_SECONDS", 0.1)
    monkeypatch.setattr(watchdog, "COMPILER_PROGRAMS", ["sleep"])
    handler = signal.getsignal(signal.SIGALRM)
    earlier = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
    with pytest.raises(TimeoutError, match="a graph took over"), watchdog.watching_compiler("a graph"):
        compiler = psutil.Popen(["sleep", "60"])
        try:
            time.sleep(60)
        except Exception:  # as the compiler's own code does
            time.sleep(60)
    assert compiler.wait(5) == -signal.SIGKILL
    assert earlier.communicate(b"\n") and earlier.returncode == 0
    assert "Compiling a graph: 00:00" in capsys.readouterr().err
    assert signal.getsignal(signal.SIGALRM) is handler and signal.getitimer(signal.ITIMER_REAL) == (0, 0)


def test_another_value_is_refused():
    with pytest.raises(lit_rl.ConfigError, match="fast must be auto, true or false"):
        fit(lit_rl.DQN(fast="yes"), "CartPole-v1")
