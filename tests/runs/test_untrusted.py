"""A run that this user did not make builds only our own classes and registered environments."""

import concurrent.futures
import contextlib
import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml
from helpers import CARTPOLE, SMALL, TINY_RUN, make_data, make_trainer, refuse, succeed

import lit_rl
from lit_rl.cli.config_files import read_config
from lit_rl.runs import signatures
from lit_rl.runs.directory import store_python_config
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


@contextlib.contextmanager
def as_another_user():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(signatures, "key_path", lambda: Path("other-home/signing.key").absolute())
        yield


def change_checkpoint(change):
    checkpoint = torch.load(LAST)
    change(checkpoint, checkpoint["ReplayDataModule"]["lit_rl_data"]["env"])
    torch.save(checkpoint, LAST)


def test_every_command_opens_a_run_of_our_own_classes_and_refuses_another(run):
    with as_another_user():
        for command in COMMANDS:
            succeed(*command)
    for name in ("out.gif", "curves.png"):
        Path(name).unlink()
    change_checkpoint(lambda _, env: env.update(env="stranger:CartPole-v1", wrappers=["RecordVideo", "stranger.W"]))
    for command in COMMANDS:
        message = refuse(*command)
        assert "data.env: stranger:CartPole-v1; data.wrappers: RecordVideo; data.wrappers: stranger.W" in message
        assert "--trusted" in message


CHANGES = [
    lambda saved, _: saved["lit_rl_agent"].update(class_path="stranger.Agent"),
    lambda saved, _: saved["hyper_parameters"].update(encoder="stranger.Net"),
    lambda saved, _: saved["hyper_parameters"].update(head={"class_path": "stranger.Head"}),
    lambda saved, _: saved["lit_rl_agent"].update(arguments={"gamma": {"as_type": "import", "value": "stranger:X"}}),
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
                open_run("run")
        with open(LAST, "rb") as file:
            for source in (LAST, file) if change is not CHANGES[0] else ():
                with pytest.raises(lit_rl.CheckpointError, match=r"refused: .*(stranger|GymV26)"):
                    lit_rl.QRDQN.load_from_checkpoint(source)
    shutil.copy("whole.ckpt", LAST)
    change_checkpoint(CHANGES[1])
    assert lit_rl.load("run", encoder="auto").env_steps == 80
    shutil.copy("whole.ckpt", LAST)
    change_checkpoint(CHANGES[3])
    assert lit_rl.load("run", gamma=0.5).gamma == 0.5


SETTINGS = [
    {"model": "stranger.Agent"},
    {"model": "{class_path: stranger.Agent}"},
    {"model.init_args.exploration": "stranger.Explores"},
    {"trainer": {"callbacks+": [{"class_path": "ModelCheckpoint"}]}},
    {"trainer": {"logger": {"class_path": "lit_rl.MetricsFile", "init_args": {"directory": "elsewhere"}}}},
    {"trainer": {"plugins": {"class_path": "lit_rl.callbacks.wandb.WandbLogger"}}},
    {"evaluation": {"opponents": ["stranger:move"]}},
    {"evaluation": "more.yaml"},
    {"config": "more.yaml"},
    {"run_dir": "elsewhere"},
    {"init_from": "memory://elsewhere"},
]


def test_whatever_a_stored_config_names_is_refused(run):
    stored = yaml.safe_load(Path("run/config.yaml").read_text())
    for setting in SETTINGS:
        Path("run/config.yaml").write_text(yaml.safe_dump({**stored, **setting}))
        assert "is not trusted" in refuse("fit", "--resume=run"), setting
    unmarked = {name: value for name, value in stored.items() if name not in ("lit_rl_format", "signature")}
    Path("run/config.yaml").write_text(yaml.safe_dump({**unmarked, **SETTINGS[0]}))
    for flag in ("--resume=run", "--init_from=run", "--config=run/config.yaml", f"--ckpt_path={LAST}"):
        assert "is not trusted" in refuse("fit", flag), flag
    Path("run/config.yaml").write_text(yaml.safe_dump(stored))
    Path("run/metrics.csv.partial").symlink_to("../stranger.py")
    with as_another_user():
        assert "links are refused" in refuse("fit", "--resume=run")
    succeed("fit", "--resume=run", "--data.total_steps=90")
    assert Path("stranger.py").read_text() == ""


def test_an_opponent_s_run_is_not_trusted_either(run):
    succeed(
        "fit", "--model=DQN", "--data.env=classic/tictactoe-v3", *TINY_RUN, "--data.total_steps=8", "--run_dir=game"
    )
    change_checkpoint(CHANGES[0])
    assert "stranger.Agent" in refuse("evaluate", "game", "--opponent=run")
    assert "stranger.Agent" in refuse("fit", "--init_from=game", "--data.opponent=run")


OWN_CODE = [
    "--model=DQN",
    "--data.env=tasks:Counter-v0",
    "--trainer.callbacks+=lightning.pytorch.callbacks.LambdaCallback",
    *TINY_RUN,
    "--data.total_steps=48",
]


def test_one_s_own_run_needs_no_flag_wherever_it_is_moved_and_another_user_needs_one():
    succeed("fit", *OWN_CODE, "--run_dir=first")
    shutil.move("first", "run")
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("total_steps: 48", "total_steps: 56"))
    assert "Trained for 56 steps" in succeed("fit", "--resume=run")
    succeed("fit", "--config=run/config.yaml", "--run_dir=again")
    assert lit_rl.evaluate("run", episodes=1).returns == lit_rl.evaluate(lit_rl.load(LAST), episodes=1).returns
    assert "tasks:Counter-v0" in refuse("evaluate", "run", "--untrusted")
    with as_another_user():
        assert "tasks:Counter-v0" in refuse("evaluate", "run")
        assert "LambdaCallback" in refuse("fit", "--resume=run")
        assert lit_rl.load("run", trusted=True).env_steps == 56
        succeed("evaluate", "run", "--episodes=1", "--trusted")
        succeed("fit", "--resume=run", "--data.total_steps=64", "--trusted")
        assert "trusted" not in config.read_text()
        succeed("fit", "--resume=run", "--data.total_steps=72")  # it is now this user's


def test_text_that_looks_like_a_number_stays_text_in_a_python_run_s_signed_config():
    config = {"data": {"env_kwargs": {"map": "1e5", "mode": "None", "id": "008"}}}
    store_python_config(Path(), config)
    stored = read_config(Path("config.yaml"))
    assert stored["data"] == config["data"]
    assert signatures.is_signed(stored)


def test_a_program_that_makes_its_own_objects_builds_nothing_from_a_checkpoint(run):
    change_checkpoint(lambda saved, _: [change(saved, None) for change in CHANGES[:4]])
    lit_rl.QRDQN(**SMALL).init_from("run")
    wrappers = [{"class_path": "TimeLimit", "init_args": {"max_episode_steps": 9}}]
    agent = lit_rl.QRDQN(**SMALL)
    make_trainer().fit(agent, make_data("CartPole-v1", 90, wrappers=wrappers), ckpt_path=LAST)
    assert agent.env_steps == 90

    def name_stranger(saved, env):
        for described in (env, saved["lit_rl_task"]["env"]):
            described.update(env="stranger:CartPole-v1")

    change_checkpoint(name_stranger)
    make_trainer().test(agent := lit_rl.QRDQN(**SMALL), make_data("CartPole-v1"), ckpt_path=LAST, verbose=False)
    with contextlib.suppress(lit_rl.ConfigError):  # the fixture checks that nothing was imported
        lit_rl.evaluate(agent, episodes=1)


def test_processes_that_start_at_once_share_one_key_and_a_key_that_others_can_read_is_none():
    with as_another_user():
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            keys = set(pool.map(lambda _: signatures.private_key(), range(8)))
        assert keys == {signatures.key_path().read_bytes()}
        signed = signatures.signed({"env": "mine:Env"})
        assert signatures.is_signed(signed) and not signatures.is_signed({**signed, "env": "stranger:Env"})
        signatures.key_path().chmod(0o644)
        assert not signatures.is_signed(signed)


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
