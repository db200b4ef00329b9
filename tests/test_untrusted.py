"""A run that is not trusted builds only our own classes and registered environments."""

import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml
from helpers import CARTPOLE, TINY_RUN, refuse, succeed

import lit_rl
from lit_rl.cli.config_files import read_config
from lit_rl.runs.trust import refuse_foreign

LAST = "run/checkpoints/last.ckpt"
COMMANDS = [
    ["evaluate", "run", "--episodes=1"],
    ["play", "run", "--video=out.gif", "--max_episode_steps=2"],
    ["record", "run", "--episodes=1"],
    ["export", "run", "--out=out.pt2"],
    ["plot", "run", "--distribution"],
    ["fit", "--resume=run", "--data.total_steps=90"],
    ["fit", f"--ckpt_path={LAST}"],
    ["fit", "--init_from=run"],
]


@pytest.fixture
def run(monkeypatch):
    """With a module `stranger` beside it, which must never be imported."""
    wrapper = "--data.wrappers+={class_path: TimeLimit, init_args: {max_episode_steps: 9}}"
    succeed("fit", *CARTPOLE, wrapper, "--model.lr_scheduler=LinearLR", "--data.total_steps=80", "--run_dir=run")
    Path("stranger.py").write_text("")
    monkeypatch.syspath_prepend(".")
    yield
    assert "stranger" not in sys.modules


def change_checkpoint(change):
    checkpoint = torch.load(LAST)
    change(checkpoint, checkpoint["ReplayDataModule"]["lit_rl_data"]["env"])
    torch.save(checkpoint, LAST)


def test_every_command_opens_a_run_of_our_own_classes_and_refuses_another(run):
    for command in COMMANDS:
        succeed(*command, "--untrusted")
    assert "untrusted" not in Path("run/config.yaml").read_text()
    for name in ("out.gif", "curves.png"):
        Path(name).unlink()
    change_checkpoint(lambda _, env: env.update(env="stranger:CartPole-v1", wrappers=["RecordVideo", "stranger.W"]))
    for command in COMMANDS:
        message = refuse(*command, "--untrusted")
        assert "data.env: stranger:CartPole-v1; data.wrappers: RecordVideo; data.wrappers: stranger.W" in message


CHANGES = [
    lambda saved, _: saved["lit_rl_agent"].update(class_path="stranger.Agent"),
    lambda saved, _: saved["hyper_parameters"].update(encoder="stranger.Net"),
    lambda saved, _: saved["hyper_parameters"].update(head={"class_path": "stranger.Head"}),
    lambda saved, _: saved["lit_rl_agent"].update(arguments={"gamma": {"as_type": "class", "value": "stranger:X"}}),
    lambda _, env: env.update(kwargs={"a": [{"as_type": "enum", "value": "stranger:X", "name": "Y"}]}),
    lambda _, env: env.update(env="GymV26Environment-v0", kwargs={"env_id": "stranger:X"}),
]


def test_whatever_a_checkpoint_names_is_refused_from_python(run):
    shutil.copy(LAST, "whole.ckpt")
    for change in CHANGES:
        shutil.copy("whole.ckpt", LAST)
        change_checkpoint(change)
        for open_run in (lit_rl.load, lit_rl.evaluate):
            with pytest.raises(lit_rl.CheckpointError, match=r"refused: .*(stranger|GymV26)"):
                open_run("run", trusted=False)
    shutil.copy("whole.ckpt", LAST)
    change_checkpoint(CHANGES[1])
    assert lit_rl.load("run", trusted=False, encoder="auto").env_steps == 80


SETTINGS = [
    {"model": "stranger.Agent"},
    {"model": "{class_path: stranger.Agent}"},
    {"model.init_args.exploration": "stranger.Explores"},
    {"trainer": {"callbacks+": [{"class_path": "ModelCheckpoint"}]}},
    {"trainer": {"logger": {"class_path": "lit_rl.MetricsFile", "init_args": {"directory": "elsewhere"}}}},
    {"trainer": {"plugins": {"class_path": "lit_rl.cli.fit.WandbLogger"}}},
    {"evaluation": {"opponents": ["stranger:move"]}},
    {"evaluation": "more.yaml"},
    {"config": "more.yaml"},
    {"run_dir": "elsewhere"},
]


def test_whatever_a_stored_config_names_is_refused(run):
    stored = yaml.safe_load(Path("run/config.yaml").read_text())
    for setting in SETTINGS:
        Path("run/config.yaml").write_text(yaml.safe_dump({**stored, **setting}))
        assert "is not trusted" in refuse("fit", "--resume=run", "--untrusted"), setting
    Path("run/config.yaml").write_text(yaml.safe_dump(stored))
    Path("run/metrics.csv.partial").symlink_to("../stranger.py")
    assert "links are refused" in refuse("fit", "--resume=run", "--untrusted")


def test_an_opponent_s_run_is_not_trusted_either(run):
    succeed(
        "fit", "--model=DQN", "--data.env=classic/tictactoe-v3", *TINY_RUN, "--data.total_steps=8", "--run_dir=game"
    )
    change_checkpoint(CHANGES[0])
    assert "stranger.Agent" in refuse("evaluate", "game", "--opponent=run", "--untrusted")
    assert "stranger.Agent" in refuse("fit", "--init_from=game", "--data.opponent=run", "--untrusted")


def test_every_packaged_task_can_be_shared():
    configs = list(Path(lit_rl.callbacks.__file__).parents[1].glob("configs/*/*.yaml"))
    assert len(configs) > 20
    for path in configs:
        refuse_foreign(path, [read_config(path)])


@pytest.mark.parametrize(
    "tagged",
    [
        {"as_type": {"as_type": "numpy_scalar", "value": "class", "dtype": "str"}, "value": "stranger:X"},
        {"as_type": "dict", "value": [["as_type", "class"], ["value", "stranger:X"]]},
    ],
)
def test_a_type_that_is_worked_out_later_is_refused(tagged):
    with pytest.raises(lit_rl.CheckpointError, match="stranger:X"):
        refuse_foreign(Path("run"), [{"data": {"env_kwargs": {"key": tagged}}}])
