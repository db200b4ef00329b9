"""W&B's real client, online against a stand-in for its server."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import yaml
from forking import forked
from helpers import CARTPOLE, metrics, on_two_ranks, started, wait_for
from wandb_server import serving

from lit_rl.runs.record import Ending, read_record

FIT = ["fit", "--config=wandb", *CARTPOLE, "--evaluation.video_every_epochs=0"]
# Checkpoints follow updates 10, 30 and 50, and a row every seventh update after each.
PAUSES = "--trainer.callbacks+={class_path: wandb_programs.Pause, init_args: {updates: [12, 27, 40]}}"
SCRIPT = "wandb_programs:train_and_exit"
SCRIPT_RUN = "lightning_logs/version_0"
SHORT_TIMEOUTS = {"WANDB_FINISH_TIMEOUT": "0.5", "WANDB_HTTP_TIMEOUT": "1"}


@pytest.fixture
def server(monkeypatch, tmp_path):
    """The processes that a test starts are online, and know of no other server."""
    with serving() as server:
        for name in [name for name in os.environ if name.startswith("WANDB_") and name != "WANDB_SILENT"]:
            monkeypatch.delenv(name)
        for name, value in server.variables(tmp_path / "wandb-home").items():
            monkeypatch.setenv(name, value)
        yield server


def run_to_end(*arguments, status=0, **variables):
    """Returns what the process said on stderr."""
    with forked(*arguments, **variables) as process:
        _, errors = process.communicate()
    assert process.returncode == status, errors
    return errors


def pause_at(update, process):
    """Let a run with pauses get as far as this one."""
    for earlier in range(update):
        Path(f"go-{earlier}").touch()
    wait_for(Path(f"at-{update}").exists, process)


def go_on():
    for update in (12, 27, 40):
        Path(f"go-{update}").touch()


def kill(process):
    """As `kill -9`. W&B's service would notice and end by itself, at a moment that no test knows."""
    children = psutil.Process(process.pid).children()
    process.send_signal(signal.SIGKILL)
    process.wait()
    for child in children:
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()


def steps_in(server):
    return [row["env_steps"] for run in list(server.runs.values()) for row in run.history]


def assert_holds_each_row_once(served, run_dir, prefix=""):
    rows = [row for row in served.history if f"{prefix}wall_time" in row]
    wanted = metrics(run_dir)
    assert [row[f"{prefix}env_steps"] for row in rows] == [row["env_steps"] for row in wanted]
    for row, written in zip(rows, wanted, strict=True):
        assert {name: row[prefix + name] for name in written} == written


def axis_of(served):
    """The x-axis of all metrics. The keys are the numbers of a MetricRecord's fields."""
    definitions = served.config["_wandb"]["m"]
    (for_all,) = [definition for definition in definitions if definition.get("2") == "*"]
    return definitions[for_all["5"] - 1]["1"]


def sync_as_told(errors):
    command = errors[errors.rindex("wandb sync") :].splitlines()[0]
    subprocess.run([sys.executable, "-m", *shlex.split(command)], check=True, capture_output=True, timeout=240)


def test_a_run_that_a_sweep_requeues_is_preempted_and_then_goes_on_to_its_end(server):
    agent = {"WANDB_SWEEP_ID": "search", "WANDB_RUN_ID": "trial", "WANDB_PROJECT": "mine"}
    command = [
        *FIT,
        "--model.gamma=0.9",
        "--trainer.callbacks+={class_path: probes.SendSignal, init_args: {update: 19}}",
    ]
    run_to_end(*command, status=128 + signal.SIGTERM, **agent)
    assert server.run.state == "preempted"

    run_to_end(*command, **agent)
    (run_dir,) = Path("runs").iterdir()
    served = server.run
    assert (served.id, served.state, served.options["sweep"]) == ("trial", "finished", "search")
    assert (served.config["model"]["init_args"]["gamma"], served.config["data"]["env"]) == (0.9, "CartPole-v1")
    assert axis_of(served) == "env_steps"
    assert_holds_each_row_once(served, run_dir)
    assert served.summary["eval/return_mean"] == metrics(run_dir)[-1]["eval/return_mean"]
    assert served.artifacts[-1]["artifactCollectionName"] == "model-trial"
    assert server.uploads["artifact/best.ckpt"] == (run_dir / "checkpoints/best.ckpt").read_bytes()


@pytest.mark.exhaustive
def test_a_script_that_a_sweep_requeues_goes_on_and_another_trial_does_not(server):
    agent = {"WANDB_SWEEP_ID": "search", "WANDB_PROJECT": "mine"}
    with forked(SCRIPT, OPTIONS="pauses", WANDB_RUN_ID="first", **agent) as process:
        pause_at(27, process)
        process.send_signal(signal.SIGTERM)
        go_on()
        assert process.wait() == 128 + signal.SIGTERM
    (run_dir,) = Path("lightning_logs").iterdir()
    run_to_end(SCRIPT, WANDB_RUN_ID="second", **agent)
    assert {name: run.state for name, run in server.runs.items()} == {"first": "preempted", "second": "finished"}

    Path("at-12").unlink()
    run_to_end(SCRIPT, OPTIONS="pauses", WANDB_RUN_ID="first", **agent)
    assert server.runs["first"].state == "finished" and not Path("at-12").exists()
    assert_holds_each_row_once(server.runs["first"], run_dir)


@pytest.mark.quick_cases(0, 3)
@pytest.mark.parametrize("caller", ["command", "script"])
@pytest.mark.parametrize("server_is", ["ahead", "behind"])
def test_after_a_kill_the_same_run_gets_each_row_once(server, caller, server_is):
    """The server is ahead of the last checkpoint, or has lost rows before it."""
    first, second, run_dir = [*FIT, PAUSES, "--run_dir=run"], ["fit", "--resume=run"], "run"
    if caller == "script":
        first, second, run_dir = [SCRIPT], [SCRIPT], SCRIPT_RUN
    with forked(*first, OPTIONS="pauses") as process:
        pause_at(27, process)
        wait_for(lambda: server.runs and server.run.summary.get("last_row_at", 0) > 120, process)
        if server_is == "behind":
            server.outage = "drops"
            pause_at(40, process)
        kill(process)
    assert 120 < max(steps_in(server)) < 160
    server.outage = None
    go_on()
    run_to_end(*second, OPTIONS="resumes")
    assert server.run.state == "finished"
    assert_holds_each_row_once(server.run, run_dir)


@pytest.mark.exhaustive
@pytest.mark.parametrize("killed_part", ["empty", "torn", "whole"])
def test_offline_parts_of_a_killed_run_upload_each_row_once(server, killed_part):
    from lit_rl.runs.wandb_logs import read_history

    offline = {"WANDB_MODE": "offline", "WANDB__TRANSACTION_LOG_FLUSH_INTERVAL": "1"}
    with forked(*FIT, PAUSES, "--run_dir=run", **offline) as process:
        pause_at(27, process)
        (log,) = Path("run/wandb").glob("offline-*/*.wandb")
        wait_for(lambda: any(row["env_steps"] > 120 for row in read_history(log)), process)
        kill(process)
    os.truncate(log, {"empty": 7, "torn": log.stat().st_size - 300, "whole": log.stat().st_size}[killed_part])
    go_on()
    run_to_end("fit", "--resume=run", **offline)
    sync_as_told("wandb sync run/wandb")
    assert server.run.state == "finished"
    assert_holds_each_row_once(server.run, "run")


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("outage", ["hangs", "drops"])
def test_training_goes_on_without_the_server_and_says_how_to_upload_the_rest(server, outage):
    with forked(*FIT, PAUSES, "--run_dir=run", **SHORT_TIMEOUTS) as process:
        pause_at(12, process)
        server.outage = outage
        go_on()
        _, errors = process.communicate()
    assert process.returncode == 0 and "Traceback" not in errors, errors
    assert read_record(Path("run")).ending is Ending.FINISHED
    assert server.run.state == "running" and max(steps_in(server), default=0) <= 80
    server.outage = None
    sync_as_told(errors)
    assert server.run.state == "finished"
    assert_holds_each_row_once(server.run, "run")


@pytest.mark.exhaustive
def test_a_server_that_comes_back_gets_what_it_missed(server):
    with forked(*FIT, PAUSES, "--run_dir=run") as process:
        pause_at(12, process)
        server.outage = "drops"
        pause_at(40, process)
        wait_for(lambda: server.unanswered, process)
        server.outage = None
        go_on()
        assert process.wait() == 0
    assert server.run.state == "finished"
    assert_holds_each_row_once(server.run, "run")


@pytest.mark.exhaustive
def test_logging_never_waits_for_a_server_that_hangs(server):
    """Many hundreds of rows, while no request is answered."""
    many_rows = ["--data.total_steps=1600", "--data.steps_per_epoch=1600", "--data.updates_per_step=1"]
    command = [*FIT, *many_rows, "--trainer.log_every_n_steps=1", PAUSES, "--run_dir=run"]
    with forked(*command, **SHORT_TIMEOUTS) as process:
        pause_at(12, process)
        server.outage = "hangs"
        go_on()
        assert process.wait() == 0
    assert len(metrics("run")) > 750 and len(steps_in(server)) < 12


@pytest.mark.exhaustive
@pytest.mark.parametrize("options", ["", "opens"])
@pytest.mark.parametrize("outage", [None, "hangs"])
def test_a_script_saves_and_ends_after_sigterm(server, options, outage):
    """In a process of its own, and whoever opened the run."""
    if outage:
        options += " impatient"
    with started(program=("-m", "wandb_programs"), OPTIONS=f"pauses {options}", WANDB_HTTP_TIMEOUT="5") as process:
        pause_at(27, process)
        server.outage = outage
        process.send_signal(signal.SIGTERM)
        go_on()
        _, errors = process.communicate(timeout=240)
    assert process.returncode == 128 + signal.SIGTERM and "Traceback" not in errors, errors
    assert read_record(Path(SCRIPT_RUN)).ending is Ending.STOPPED
    if outage:
        server.outage = None
        sync_as_told(errors)
    assert server.run.state == "preempted"
    assert_holds_each_row_once(server.run, SCRIPT_RUN)


def test_a_signal_that_also_ends_the_service_loses_nothing(server):
    signal_all = "--trainer.callbacks+={class_path: wandb_programs.SignalAll, init_args: {update: 17}}"
    errors = run_to_end(*FIT, signal_all, "--run_dir=run", status=128 + signal.SIGTERM)
    assert "Saved" in errors and "Traceback" not in errors
    assert server.run.state == "preempted"
    assert metrics("run")[-1]["updates"] == 17
    assert_holds_each_row_once(server.run, "run")


@pytest.mark.quick_cases(0, 1)
@pytest.mark.parametrize(
    ("arguments", "options", "status", "state"),
    [
        ([SCRIPT], "max_time finishes", 0, "preempted"),
        ([*FIT, "--trainer.callbacks+={class_path: probes.Crash, init_args: {update: 12}}"], "", 1, "failed"),
        ([SCRIPT], "max_time", 0, "preempted"),
        ([SCRIPT], "max_time opens leaves_block", 0, "preempted"),
        ([SCRIPT], "fails", 1, "failed"),
        ([*FIT, "--trainer.max_time={microseconds: 1}"], "", 0, "preempted"),
        ([*FIT, "--evaluation.stop_at_return=1"], "", 0, "finished"),
    ],
)
def test_only_a_training_that_has_finished_is_finished_in_wandb(server, arguments, options, status, state):
    run_to_end(*arguments, status=status, OPTIONS=options)
    assert server.run.state == state


@pytest.mark.exhaustive
def test_a_script_keeps_its_prefix_and_can_log_after_the_fit(server):
    run_to_end(SCRIPT, OPTIONS="prefix logs_later")
    served = server.run
    assert (served.state, served.summary["later"], axis_of(served)) == ("finished", 1, "rl-env_steps")
    assert "rl-test/return_mean" in served.summary and served.config["model"]["gamma"] == 0.9
    assert_holds_each_row_once(served, SCRIPT_RUN, prefix="rl-")


def test_a_refused_command_leaves_wandb_as_it_was(server):
    run_to_end(*FIT, "--run_dir=run", "--data.env=Nothing-v0", status=1)
    assert not server.runs and not Path("run").exists()
    run_to_end(*FIT, "--run_dir=run")
    run_to_end("fit", "--resume=run", "--data.total_steps=320", "--model.hidden_sizes=[8]", status=1)
    assert (server.run.state, server.run.config["data"]["total_steps"]) == ("finished", 240)


@pytest.mark.exhaustive
@pytest.mark.parametrize("fault", ["drops", "refuses the key"])
def test_a_run_that_the_server_does_not_take_is_offline(server, fault):
    if fault == "drops":
        server.outage = fault
    else:
        server.accepts_key = False
    errors = run_to_end(*FIT, "--run_dir=run", WANDB_INIT_TIMEOUT="1")
    assert "it is offline" in errors and "Traceback" not in errors
    server.outage = None
    server.accepts_key = True
    sync_as_told(errors)
    assert server.run.state == "finished"
    assert_holds_each_row_once(server.run, "run")


@pytest.mark.exhaustive
def test_a_video_arrives_on_the_axis(server):
    run_to_end(*FIT, "--evaluation.video_every_epochs=3", "--evaluation.max_episode_steps=5")
    (row,) = [row for row in server.run.history if "eval/video" in row]
    assert row["env_steps"] == 240
    assert server.uploads[f"{server.run.id}/{row['eval/video']['path']}"].startswith(b"GIF")


@pytest.mark.exhaustive
def test_each_setting_of_a_sweep_is_a_group_of_its_seeds(server):
    run_to_end("sweep", *FIT[1:], "--seeds=2", "--vary=model.n_step=2,3", "--out=out", "--jobs=2")
    run_dirs = list(Path("out").glob("*/seed-*/"))
    assert len(run_dirs) == len(server.runs) == 4
    for run_dir in run_dirs:
        (logger,) = yaml.safe_load((run_dir / "config.yaml").read_text())["trainer"]["logger"]
        served = server.runs[logger["init_args"]["id"]]
        assert (served.state, served.options["groupName"]) == ("finished", f"out/{run_dir.parent.name}")
        assert_holds_each_row_once(served, run_dir)


def test_under_ddp_rank_zero_alone_logs(server):
    two = ["--config=ddp", "--trainer.devices=2"]
    signal_to_rank_1 = "--trainer.callbacks+={class_path: probes.SendSignal, init_args: {update: 13, rank: 1}}"
    on_two_ranks(*FIT, *two, signal_to_rank_1, "--run_dir=run", status=128 + signal.SIGTERM)
    assert server.run.state == "preempted"
    on_two_ranks("fit", "--resume=run")
    assert server.run.state == "finished"
    assert len(list(Path("run/wandb").glob("run-*"))) == 2
    assert_holds_each_row_once(server.run, "run")
