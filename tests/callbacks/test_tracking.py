"""Loggers, read back from what they wrote. W&B is the real client, offline."""

import json
from pathlib import Path

import pytest
import yaml
from helpers import CARTPOLE, CHECKOUT, TINY_RUN, cli, metrics, succeed
from wandb_files import wandb_runs


def of_kind(records, kind):
    return [getattr(record, kind) for record in records if record.HasField(kind)]


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_wandb_gets_the_config_the_rows_a_video_and_the_best_model_under_one_id():
    succeed("fit", "--config=wandb", *CARTPOLE, "--run_dir=run", "--data.total_steps=160", "--model.gamma=0.9")
    (records,) = wandb_runs("run")
    history = [values(row.item) for row in of_kind(records, "history")]
    rows, wanted = [row for row in history if "updates" in row], metrics("run")
    assert [{name: row[name] for name in mine} for row, mine in zip(rows, wanted, strict=True)] == wanted
    assert {"train/loss", "train/q_max", "explore/epsilon", "steps_per_second", "eval/return_mean"} <= set(rows[-1])
    assert all(isinstance(row["env_steps"], int) for row in history)
    assert any(metric.glob_name == "*" and metric.step_metric == "env_steps" for metric in of_kind(records, "metric"))
    config = values(item for record in of_kind(records, "config") for item in record.update)
    assert (config["model"]["init_args"]["gamma"], config["data"]["env"]) == (0.9, "CartPole-v1")
    assert [row["env_steps"] for row in history if any(name.startswith("eval/video") for name in row)] == [160]
    assert list(Path("run/wandb").rglob("*.gif"))
    (artifact,) = [artifact for artifact in of_kind(records, "artifact") if artifact.type == "model"]
    assert [entry.path for entry in artifact.manifest.contents] == ["best.ckpt"]

    no_video = "--evaluation.video_every_epochs=0"
    succeed("fit", "--resume=run", "--config=wandb", "--data.total_steps=240", no_video)
    Path("mine.yaml").write_text(Path("run/config.yaml").read_text())
    succeed("fit", "--config=mine.yaml", "--run_dir=again", no_video)
    first, resumed, again = (of_kind(run, "run")[0].run_id for run in [*wandb_runs("run"), *wandb_runs("again")])
    assert first == resumed != again
    assert of_kind(wandb_runs("run")[1], "run")[0].resume, "syncing it would replace the first part"


def test_without_a_login_wandb_runs_offline_and_says_so(monkeypatch, capsys):
    from jsonargparse import Namespace

    from lit_rl.cli.loggers import place_loggers

    options = Namespace(save_dir=".", name=None, offline=False)
    config = Namespace(trainer=Namespace(logger=[Namespace(class_path="loggers.WandbLogger", init_args=options)]))
    monkeypatch.delenv("WANDB_MODE")
    answers = [False, True]  # the client itself may ask its server, so it is not called here
    monkeypatch.setattr("wandb.login", lambda *, verify, prompt: not (verify or prompt) and answers.pop())
    place_loggers(config, Path("run"), announce=True)
    assert not options.offline
    place_loggers(config, Path("run"), announce=True)
    assert options.offline and "runs offline" in capsys.readouterr().err


def test_the_arguments_that_the_sweep_generates_are_accepted():
    sweep = yaml.safe_load((CHECKOUT / "examples/sweep.yaml").read_text())
    drawn = {name: spec.get("values", [spec.get("min")])[0] for name, spec in sweep["parameters"].items()}
    _, *command, placeholder = sweep["command"]
    assert placeholder == "${args}"
    arguments = [f"--{name}={value}" for name, value in drawn.items()]
    succeed(*command, *TINY_RUN, *arguments, "--run_dir=run", "--evaluation.video_every_epochs=0")
    used = yaml.safe_load(Path("run/config.yaml").read_text())["model"]["init_args"]
    assert {name: used[name.removeprefix("model.")] for name in drawn} == drawn
    assert sweep["metric"]["name"] in metrics("run")[-1]


def test_what_stock_callbacks_log_joins_our_rows():
    succeed("fit", *CARTPOLE, "--run_dir=run", "--trainer.callbacks+=LearningRateMonitor")
    assert all("env_steps" in row for row in metrics("run")) and any("lr-Adam" in row for row in metrics("run"))


def test_tensorboard_is_plotted_against_environment_steps():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    assert cli("fit", *CARTPOLE, "--config=tensorboard", "--run_dir=run")[0] == 0
    points = EventAccumulator("run/tensorboard").Reload().Scalars("eval/return_mean")
    wanted = {row["env_steps"]: row["eval/return_mean"] for row in metrics("run") if "eval/return_mean" in row}
    assert {point.step: point.value for point in points} == pytest.approx(wanted)
