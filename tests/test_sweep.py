"""`lit-rl sweep`."""

import json
import os
import signal
from pathlib import Path

import psutil
import pytest
import tasks
import torch
from forking import forked
from helpers import CARTPOLE, assert_same_weights, cli, metrics, refuse, succeed, wait_for

import lit_rl
from lit_rl.cli import sweep
from lit_rl.cli.config_files import read_config
from lit_rl.cli.many import jobs, workers
from lit_rl.results.settings import changes
from lit_rl.spaces import Spaces

SHORT = [*CARTPOLE, "--data.total_steps=80", "--out=out"]


def ended(*arguments, status=0):
    with forked(*arguments) as process:
        out, err = process.communicate()
    assert process.returncode == status and "Traceback" not in err, out + err
    return out + err


def assert_same_run(first, second):
    assert_same_weights(first, second)
    assert metrics(first) == metrics(second)
    assert Path(first, "config.yaml").read_text() == Path(second, "config.yaml").read_text()


def test_each_run_is_that_of_fit_and_the_same_command_only_adds_what_is_missing():
    flags = ["sweep", *SHORT, "--vary", "model.lr=1e-3,0.1", "--jobs=2"]
    assert "Finished 2 of 2 runs." in ended(*flags)
    saved = (last := Path("out/model.lr=0.1/seed-0/checkpoints/last.ckpt")).stat().st_mtime_ns
    assert "Finished 4 of 4 runs, 2 of them earlier." in ended(*flags, "--seeds=2")
    succeed("fit", *SHORT[:-1], "--model.lr=0.1", "--seed_everything=1", "--run_dir=alone")
    assert_same_run("out/model.lr=0.1/seed-1", "alone")
    assert last.stat().st_mtime_ns == saved
    table = json.loads(succeed("compare", "out", "--json"))
    assert {(row["label"], row["seeds"]) for row in table} == {("QRDQN, lr=0.001", 2), ("QRDQN, lr=0.1", 2)}
    assert "model.gamma=0.99, not 0.5" in refuse(*flags, "--model.gamma=0.5")
    ended(*flags, "--data.total_steps=120")
    assert metrics("out/model.lr=0.1/seed-0")[-1]["env_steps"] == 120


def test_a_run_with_the_default_accelerator_goes_on():
    flags = [flag for flag in SHORT if "accelerator" not in flag]
    for steps in (80, 120):
        ended("sweep", *flags, f"--data.total_steps={steps}")
        assert metrics("out/as-given/seed-0")[-1]["env_steps"] == steps


def test_the_mark_of_a_deleted_run_does_not_pass_for_its_successor_s():
    Path("out/as-given").mkdir(parents=True)
    Path("out/as-given/seed-0.done").write_text("80")
    assert "Finished 0 of 1" in ended("sweep", *SHORT, "--data.env=tasks:Crashes-v0", status=1)


def test_starting_weights_do_not_depend_on_the_threads_that_a_job_gets():
    weights = []
    for threads in (2, 1):
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        (agent := lit_rl.PPO()).build(Spaces(tasks.Bandit.observation_space, tasks.Bandit.observation_space))
        weights.append(agent)
    assert_same_weights(*weights)


def test_failed_runs_stop_no_other_and_are_reported():
    said = ended("sweep", *SHORT, "--vary", "data.env=Nothing-v0,tasks:Crashes-v0,CartPole-v1", "--jobs=1", status=1)
    assert "Finished 1 of 3 runs." in said and "Unknown environment Nothing-v0" in said and "killed by SIGKILL" in said
    assert "2 of 3 runs failed" in said and len(list(Path("out").glob("*/seed-0.done"))) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.exhaustive)])
def test_a_stopped_sweep_leaves_no_process_and_resumes_exactly(number):
    flags = ["sweep", *SHORT, "--data.total_steps=1200", "--seeds=2", "--jobs=1"]
    with forked(*flags) as process:
        wait_for(Path("out/as-given/seed-0/checkpoints/last.ckpt").exists, process)
        children = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, number)
        assert process.wait() == (130 if number == signal.SIGINT else -9)
        alive = psutil.wait_procs(children, 20)[1]
    assert children and all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    assert not Path("out/as-given/seed-1").exists() and metrics("out/as-given/seed-0")[-1]["env_steps"] < 1200
    ended(*flags, "--seeds=1")
    succeed("fit", *SHORT[:-1], "--data.total_steps=1200", "--run_dir=alone")
    assert_same_run("out/as-given/seed-0", "alone")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--vary=model.learning_rate=1,2"], "Did you mean model.lr?"),
        (["--vary=model.lr=1e-3,fast"], "fast"),
        (["--vary=model=DQN,PPO"], "has no warmup_steps"),
        (["--vary=config=cartpole/dqn,cartpole/dnq"], "no config"),
        (["--vary=model.lr"], "takes a key and its values"),
        (["--vary=model.lr=1,"], "takes a key and its values"),
        (["--vary=model.lr=1", "--vary=model.lr=2"], "repeats"),
        (["--vary=data.capacity=1,000"], "a comma parts two values"),
        (["--vary=seed_everything=1,2"], "Use --seeds"),
        (["--seeds=20000"], "may have 10,000"),
        (["--seeds=0"], "--seeds must be"),
        (["--run_dir=here"], "is for one run"),
        (["--config=ddp"], "one device"),
        (["--data.seed=1"], "the same episodes"),
        (["--slurm=gpu"], "must be a mapping"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(flags, message):
    assert message in refuse("sweep", *SHORT, *flags) and not Path("out").exists()


def test_values_part_at_bare_commas_and_a_varied_config_applies_where_it_is_written():
    given = ["model.hidden_sizes=[8, 8],[4]", "data.env_kwargs={a: 1, b: ']'},{}", "config=x,y"]
    varied = sweep._read_varied(given)
    assert list(varied.values()) == [["[8, 8]", "[4]"], ["{a: 1, b: ']'}", "{}"], ["x", "y"]]
    flags = [
        flag for flag in sweep._with_places(["--a=1", "--vary", given[2], "--b=2"]) if flag not in ("--vary", given[2])
    ]
    assert next(sweep._settings(flags, varied))[1] == [
        *("--a=1", "--config=x", "--b=2", "--model.hidden_sizes=[8, 8]", "--data.env_kwargs={a: 1, b: ']'}")
    ]
    names = ["a=B", "a=b", "a=../b", "a=..-b", "é" * 300, ".."]
    folders = list(map(jobs.folder_name, names))
    assert len({folder.lower() for folder in folders}) == 6 and all(
        Path(f).name == f and len(f) <= 100 for f in folders
    )


def test_an_option_of_a_later_release_is_no_change_but_all_else_is():
    stored = {"model": {"init_args": {"lr": 1, "recurrence": None, "cvar": None}}, "data": {"env_kwargs": {"a": 1}}}
    same = {"model.lr": "1", "data.env_kwargs.a": "1", "model.brand_new": "True"}
    assert not list(changes(stored, same))
    for key in ("model.lr", "model.cvar", "model.recurrence.cell", "data.env_kwargs.b", "trainer.precision"):
        assert len(list(changes(stored, {**same, key: "2"}))) == 1


def report_placement():
    workers.visible_gpus = lambda: ["3", "5"]
    return cli("sweep", *SHORT, "--data.env=tasks:Placed-v0", "--seeds=2")[0]


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_each_job_has_its_own_cores_and_gpu():
    ended("test_sweep:report_placement")
    (first_gpu, first), (second_gpu, second) = (
        json.loads(path.read_text()) for path in sorted(Path().glob("placed-*"))
    )
    assert {first_gpu, second_gpu} == {"3", "5"} and not set(first) & set(second)


@pytest.mark.exhaustive
def test_the_seeds_of_a_setting_share_a_group_in_wandb():
    ended("sweep", *SHORT, "--config=wandb", "--evaluation.video_every_epochs=0", "--seeds=2", "--vary=model.n_step=2")
    records = [path.read_bytes() for path in Path("out").glob("*/*/wandb/offline-*/*.wandb")]
    assert len(records) == 2 and all(b"out/model.n_step=2" in record for record in records)
    loggers = [read_config(path)["trainer"]["logger"] for path in Path("out").glob("*/*/config.yaml")]
    assert loggers[0] != loggers[1]  # in their ids
