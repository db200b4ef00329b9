"""`lit-rl sweep`."""

import json
import os
import shutil
import signal
import threading
from pathlib import Path

import psutil
import pytest
import tasks
import torch
import yaml
from forking import forked
from helpers import CARTPOLE, OFFLINE, assert_same_weights, cli, metrics, refuse, succeed, wait_for, write_cartpole_data
from sweeping import ended, without_training, write_finished_run

import lit_rl
from lit_rl.analysis.settings import read_stored_config
from lit_rl.cli import fit
from lit_rl.cli.config_files import read_config
from lit_rl.errors import CheckpointError
from lit_rl.spaces import Spaces
from lit_rl.sweeps import jobs, workers
from lit_rl.sweeps import sweep_command as sweep
from lit_rl.sweeps.inputs import Input
from lit_rl.sweeps.kept_defaults import earlier_defaults_in, left_to_default
from lit_rl.sweeps.progress import last_count
from lit_rl.sweeps.settings import ConfigCache, as_flags

SHORT = [*CARTPOLE, "--data.total_steps=80", "--out=out"]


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
        (["--vary=model.n_step=1,2,2.5"], "With model.n_step=2.5"),
        (["--vary=model.gamma=0.9,0.99,1.5"], "With model.gamma=1.5: gamma must be"),
        (["--vary=data.batch_size=8,0"], "With data.batch_size=0: batch_size must be"),
        (["--out=memory://x"], "not the URL memory://x"),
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
    first = next(sweep._settings(flags, varied))
    assert first.flags == ["--a=1", "--config=x", "--b=2"]
    assert first.varied == {"model.hidden_sizes": "[8, 8]", "data.env_kwargs": "{a: 1, b: ']'}"}
    names = ["a=B", "a=b", "a=../b", "a=..-b", "é" * 300, ".."]
    folders = list(map(jobs.folder_name, names))
    assert len({folder.lower() for folder in folders}) == 6 and all(
        Path(f).name == f and len(f) <= 100 for f in folders
    )


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(
    "varied",
    [
        {"model.lr": ["1", "2", "1e-3", "0.5"], "model.hidden_sizes": ["[8]"]},
        {"model.hidden_sizes": ["[8]", "[4]", "[4, 2]"]},
        {"model.dueling": ["true", "false"], "data.env": ["A-v0", "b:C-v1", "a/b"]},
        {"data.env_kwargs.x": ["1.0", "0.5", "2", "1e3", "-3", "010", "1.500", "true", "a", "null", "[1]", "[2]"]},
        {"model.optimizer.weight_decay": ["0", "1", "0.0", "0.1"], "model.exploration.end": ["0", "1", "0.1"]},
        {"data.hindsight": ["false", "true"], "trainer.precision": ["32", "64"]},
        {"model.recurrence.hidden_size": ["8", "16"], "model.recurrence": ["{hidden_size: 8}"]},
    ],
)
def test_settings_that_share_a_parse_get_the_configs_of_their_own(varied):
    settings = ConfigCache()
    for setting in sweep._settings(CARTPOLE, varied):
        own = fit.config_of([*CARTPOLE, *as_flags(setting.varied)])
        assert repr(settings.config_of(CARTPOLE, setting.varied)) == repr(own)


def test_a_grid_of_numbers_is_parsed_once(monkeypatch):
    attempts = without_training(monkeypatch)
    parses = []
    parsed = fit.parsed
    monkeypatch.setattr(fit, "parsed", lambda argv: parses.append(argv) or parsed(argv))
    succeed("sweep", *SHORT, "--vary=model.lr=0.1,0.2,3e-4", "--vary=model.n_step=1,2,3")
    assert (len(attempts), len(parses)) == (9, 1)


def test_progress_is_that_of_the_last_whole_row_and_the_rest_is_not_read():
    path = Path("metrics.csv")
    assert last_count(path, "updates") == 0
    path.write_bytes(b"env_steps,updates\r\n")
    assert last_count(path, "updates") == 0
    path.write_bytes(b"env_steps,updates\r\n8,2\r\n16,")
    assert (last_count(path, "env_steps"), last_count(path, "updates")) == (8, 2)
    with path.open("ab") as file:
        file.write(b"\xff" * 100 + b"1,1\r\n" * 200_000 + b"900,70\r\n1000,8")
    assert last_count(path, "updates") == 70


def replace_data():
    write_cartpole_data(steps=201)


def replace_run():
    Path("other/checkpoints/last.ckpt").write_text("trained on")


@pytest.mark.quick_cases(0, 2)
@pytest.mark.parametrize(
    ("flags", "replace"),
    [
        (["--model=CQL", *OFFLINE], replace_data),
        ([*CARTPOLE, "--data.demonstrations=data.npz"], replace_data),
        ([*CARTPOLE, "--evaluation.opponents=[random, other]"], replace_run),
        ([*CARTPOLE, "--data.opponent=other"], replace_run),
        ([*CARTPOLE, "--data.opponent={a: other/checkpoints/last.ckpt}"], replace_run),
        (["--init_from=other"], replace_run),
    ],
)
def test_a_sweep_does_not_go_on_with_other_data_or_another_checkpoint(flags, replace, monkeypatch):
    attempts = without_training(monkeypatch)
    write_cartpole_data()
    if "--init_from=other" in flags:
        succeed("fit", *SHORT[:-1], "--run_dir=other")
        replace = lambda: succeed("fit", "--resume=other", "--data.total_steps=120")  # noqa: E731
    else:
        Path("other/checkpoints").mkdir(parents=True)
        Path("other/checkpoints/last.ckpt").write_text("weights")
    succeed("sweep", *flags, "--out=out")
    os.utime("data.npz", (0, 0))
    succeed("sweep", *flags, "--out=out", "--seeds=2")
    replace()
    assert "since the runs in out/as-given used it" in refuse("sweep", *flags, "--out=out", "--seeds=3")
    assert len(attempts) == 2
    for run in Path("out").glob("*/seed-?"):
        shutil.rmtree(run)
    succeed("sweep", *flags, "--out=out")


def test_a_run_that_starts_late_notices_a_change_in_any_file_of_its_data_set():
    for name in ("set/meta/info.json", "set/data/chunk-000/a.parquet", "set/videos/a.mp4"):
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text(name)
    data = Input.read("set/meta/info.json", is_dataset=True)
    Path("set/README.md").write_text("no data")
    os.utime("set/videos/a.mp4", (0, 0))
    data.check_unchanged()
    Path("set/videos/a.mp4").write_text("another take")
    with pytest.raises(CheckpointError, match="has changed"):
        data.check_unchanged()


def test_a_sweep_keeps_the_defaults_that_it_began_with_unless_the_command_sets_others(monkeypatch):
    without_training(monkeypatch)
    succeed("sweep", *SHORT, "--vary=model.n_step=1", "--model.recurrence={}")
    path = Path("out/model.n_step=1/seed-0/config.yaml")
    config = yaml.safe_load(path.read_text())
    del config["data"]["bootstrap_success"]  # format 1 had no such option, and never did that
    path.write_text(yaml.safe_dump({**config, "lit_rl_format": 1}))
    flags = ["sweep", *SHORT, "--vary=model.n_step=1,2", "--seeds=2"]
    assert "model.recurrence=lit_rl.Recurrence, not None" in refuse(*flags)
    flags.append("--model.recurrence={}")
    assert "bootstrap_success=False, not None" in refuse(*flags, "--data.bootstrap_success=null")
    succeed(*flags)
    kept = [read_stored_config(run)["data"]["bootstrap_success"] for run in Path("out").glob("*/seed-?")]
    assert kept == [False] * 4


@pytest.mark.exhaustive
def test_the_earlier_default_of_a_whole_part_is_kept_but_not_what_a_flag_had_set():
    stored = fit.config_of([*CARTPOLE, "--model.gamma=0.5", "--model.exploration.decay_steps=10000"])
    config = fit.config_of([*CARTPOLE, "--model.exploration=EpsilonZGreedy"])  # as if a release had changed it
    kept = left_to_default(earlier_defaults_in(stored, config), config, CARTPOLE)
    assert (
        fit.config_of([*CARTPOLE, "--model.gamma=0.5", "--model.exploration=EpsilonZGreedy", *as_flags(kept)]) == stored
    )
    assert "model.gamma" not in kept


def test_only_a_run_that_no_rule_has_ended_is_made_longer(monkeypatch):
    def outcome(job, attempt):
        write_finished_run(job, cause="stop_at_return" if job.run_dir.name == "seed-0" else None)
        return 0

    attempts = without_training(monkeypatch, outcome)
    for steps in (80, 80, 120):
        succeed("sweep", *SHORT, "--seeds=2", f"--data.total_steps={steps}")
    assert attempts == {"as-given/seed-0": 1, "as-given/seed-1": 2}


@pytest.mark.exhaustive
def test_a_run_that_reached_its_return_is_not_trained_on():
    flags = ["sweep", *SHORT, "--evaluation.stop_at_return=1"]
    ended(*flags, "--data.total_steps=160")
    saved = Path("out/as-given/seed-0/checkpoints/last.ckpt").read_bytes()
    assert "1 of them earlier" in ended(*flags, "--data.total_steps=240")
    assert Path("out/as-given/seed-0/checkpoints/last.ckpt").read_bytes() == saved


@pytest.mark.exhaustive
def test_a_run_whose_time_is_up_is_not_finished_and_goes_on_with_more():
    assert "max_time has passed" in ended("sweep", *SHORT, "--trainer.max_time=00:00:00:00", status=1)
    assert not Path("out/as-given/seed-0.done").exists()
    ended("sweep", *SHORT)
    assert metrics("out/as-given/seed-0")[-1]["env_steps"] == 80


def test_an_unsigned_run_may_name_only_the_code_that_the_command_names(monkeypatch):
    flags = ["sweep", *SHORT, "--data.env=tasks:Peak-v0"]
    ended(*flags, "--data.total_steps=16")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(Path("another-user").absolute()))
    config = Path("out/as-given/seed-0/config.yaml")
    own = config.read_text()
    config.write_text(own.replace("trainer:\n", "trainer:\n  logger: {class_path: theirs.Logger}\n"))
    said = ended(*flags, status=1)
    assert "not trusted" in said and "theirs.Logger" in said and "--trusted" in said
    config.write_text(own)
    Path("notes").write_text("mine")
    Path("out/as-given/seed-0.log").unlink()
    Path("out/as-given/seed-0.log").symlink_to("../../notes")
    ended(*flags)
    assert metrics(config.parent)[-1]["env_steps"] == 80 and Path("notes").read_text() == "mine"


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="needs Linux")
def test_a_process_that_has_rendered_with_mesa_is_not_forked():
    methods = []

    def render():
        Path("/proc/thread-self/comm").write_text("llvmpipe-0")
        methods.append(workers._start_method())

    thread = threading.Thread(target=render)
    thread.start()
    thread.join()
    assert methods == ["forkserver"]


def report_placement():
    workers.visible_gpus = lambda: ["3", "5"]
    return cli("sweep", *SHORT, "--data.env=tasks:Placed-v0", "--trainer.accelerator=auto", "--seeds=2")[0]


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_each_job_has_its_own_cores_and_gpu():
    ended("test_sweep:report_placement")
    (first_gpu, first), (second_gpu, second) = (
        json.loads(path.read_text()) for path in sorted(Path().glob("placed-*"))
    )
    assert {first_gpu, second_gpu} == {"3", "5"} and not set(first) & set(second)


def test_mig_slices_and_sweeps_on_the_cpu_need_no_count_of_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: pytest.fail("this may start CUDA"))
    monkeypatch.setattr(workers, "_usable_cores", lambda: list(range(5)))
    on_cpu = {"trainer.accelerator": "cpu"}
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    assert workers.LocalWorkers(None, [on_cpu]).room == 5
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-a,MIG-b, MIG-c")
    assert workers.LocalWorkers(None, [on_cpu, {}]).room == 3


def report_shares():
    workers.visible_gpus = lambda: ["3", "5"]
    workers.share_gpu = lambda jobs: Path(f"share-{os.getpid()}").write_text(
        f"{os.environ['CUDA_VISIBLE_DEVICES']}: {jobs}"
    )
    return cli("sweep", *SHORT, "--data.total_steps=8", "--trainer.accelerator=auto", "--seeds=3", "--jobs=3")[0]


def test_each_job_is_told_how_many_share_its_gpu():
    ended("test_sweep:report_shares")
    assert sorted(path.read_text() for path in Path().glob("share-*")) == ["3: 2", "3: 2", "5: 1"]


@pytest.mark.gpu
@pytest.mark.parametrize("listed", [False, True])
def test_two_jobs_of_a_sweep_train_on_one_gpu(listed):
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    variables = {"CUDA_VISIBLE_DEVICES": first} if listed else {}
    flags = ["--trainer.accelerator=cuda", "--model.fast=true", "--seeds=2", "--jobs=2"]
    with forked("sweep", *SHORT, *flags, **variables) as process:
        out, err = process.communicate()
    assert process.returncode == 0, out + err
    logs = [path.read_text() for path in Path("out").glob("*/*.log")]
    assert len(logs) == 2
    assert all("Device: cuda:0" in log and "goes on uncompiled" not in log for log in logs)


@pytest.mark.exhaustive
def test_the_seeds_of_a_setting_share_a_group_in_wandb():
    ended("sweep", *SHORT, "--config=wandb", "--evaluation.video_every_epochs=0", "--seeds=2", "--vary=model.n_step=2")
    records = [path.read_bytes() for path in Path("out").glob("*/*/wandb/offline-*/*.wandb")]
    assert len(records) == 2 and all(b"out/model.n_step=2" in record for record in records)
    loggers = [read_config(path)["trainer"]["logger"] for path in Path("out").glob("*/*/config.yaml")]
    assert loggers[0] != loggers[1]  # in their ids
