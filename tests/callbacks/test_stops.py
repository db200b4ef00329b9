"""A stop at any moment gives a true exit code, and leaves a run that `--resume` continues or starts over."""

import contextlib
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest
from forking import forked
from helpers import CARTPOLE, TINY_RUN, assert_same_weights, finish, metrics, succeed, wait_for

import lit_rl

HANGS = ["fit", "--model=DQN", "--data.env=tasks:Hangs-v0", *TINY_RUN, "--run_dir=run"]


@pytest.mark.quick_cases(0, 2, 3)
@pytest.mark.parametrize(
    ("hook", "name"),
    [
        ("setup", "SIGINT"),
        ("setup", "SIGTERM"),
        ("setup", "SIGKILL"),
        ("on_train_start", "SIGTERM"),
        ("on_fit_start", "SIGINT"),
    ],
)
def test_a_stop_as_a_run_starts(hook, name):
    callback = f"--trainer.callbacks+={{class_path: probes.SignalIn, init_args: {{hook: {hook}, name: {name}}}}}"
    with forked("fit", *CARTPOLE, "--run_dir=run", callback) as process:
        _, err = process.communicate()
    assert process.returncode == (-9 if name == "SIGKILL" else 128 + getattr(signal, name))
    assert name == "SIGKILL" or f"Stopped by {name}" in err
    succeed("fit", "--resume=run", "--trainer.callbacks=[]")
    succeed("fit", *CARTPOLE, "--run_dir=whole")
    assert_same_weights("run", "whole")
    assert metrics("run") == metrics("whole")


@pytest.mark.filterwarnings("ignore:.*(starts over|refilled)")
@pytest.mark.parametrize("start", [CARTPOLE, ["--resume=first", "--data.total_steps=240"]], ids=["new", "fork"])
def test_a_run_without_its_last_checkpoint_starts_where_it_started_and_keeps_its_best(start):
    succeed("fit", *CARTPOLE, "--data.total_steps=80", "--model.lr=0.1", "--run_dir=first")
    for run in ("whole", "run"):
        succeed("fit", *start, "--model.lr=0.01", f"--run_dir={run}")
    best = Path("run/checkpoints/best.ckpt").read_bytes()
    Path("run/checkpoints/last.ckpt").unlink()
    succeed("fit", "--resume=run")
    assert_same_weights("run", "whole")
    assert metrics("run") == metrics("whole") and Path("run/checkpoints/best.1.ckpt").read_bytes() == best


def hanging(process):
    wait_for(lambda: list(Path().glob("hanging-*")), process)
    return [psutil.Process(process.pid), *psutil.Process(process.pid).children()]


def assert_all_end(processes):
    deadline = time.monotonic() + 20
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline, "a worker is left"
                time.sleep(0.05)


@pytest.mark.parametrize(("number", "vectorization"), [(signal.SIGTERM, "async"), (signal.SIGINT, "sync")])
def test_a_second_signal_ends_a_step_that_hangs(number, vectorization):
    with forked(*HANGS, f"--data.vectorization={vectorization}") as process:
        family = hanging(process)
        process.send_signal(number)
        time.sleep(0.5)
        assert process.poll() is None
        process.send_signal(number)
        assert process.wait(30) == 128 + number and "Traceback" not in process.communicate()[1]
        assert_all_end(family)


@pytest.mark.parametrize("holds_gil", [False, *[True] * (sys.platform == "linux")])
@pytest.mark.parametrize("workers", ["--data.vectorization=async", "--data.actors=2"])
def test_workers_die_with_their_parent(workers, holds_gil):
    with forked(*HANGS, workers, f"--data.env_kwargs.holds_gil={holds_gil}") as process:
        family = hanging(process)
        process.send_signal(signal.SIGKILL)
        assert len(family) > 2
        assert_all_end(family)


def test_workers_can_run_an_opponent_after_torch_has_used_threads():
    game = ["fit", "--model=DQN", "--model.encoder=probes.Wide", "--data.env=classic/tictactoe-v3", *TINY_RUN]
    succeed(*game, "--data.total_steps=8", "--run_dir=rival")
    threads = ["--model.threads=2", "--data.vectorization=async", "--data.total_steps=48"]
    finish(*game, *threads, "--data.opponent=rival", "--run_dir=run", timeout=90, OMP_NUM_THREADS="2")
    assert lit_rl.load("run").env_steps == 48
