"""The commands, and what they say to bad input."""

import io
import json
import re
import sys
from pathlib import Path

import pytest
import yaml
from helpers import CARTPOLE, TINY_RUN, finish, metrics, refuse, started, succeed

import lit_rl
from lit_rl.cli.main import main

LIT_RL = (str(Path(sys.executable).with_name("lit-rl")),)


def test_a_run_from_start_to_score_in_real_processes():
    out, err = finish("fit", "--config", "cartpole/qrdqn", "--data.total_steps", "2e3", program=LIT_RL)
    (run,) = Path("runs").iterdir()
    assert re.fullmatch(rf"Trained for 2,000 steps in \d+ s.\nScore: \d+.* episodes.\nRun: {run}\n", out)
    assert all(" steps/s" in line or " s/ steps" in line for line in err.splitlines()[1:] if line.strip()), err
    assert err.startswith("Device: ")
    assert {path.name for path in run.iterdir()} == {"config.yaml", "metrics.csv", "run.json", "checkpoints"}
    scores = json.loads(finish("evaluate", run, "--episodes", "3", "--json", program=LIT_RL)[0])
    assert set(scores) == {"return_mean", "return_std", "length_mean", "episodes", "episodes_cut", "task"}
    assert scores["episodes"] == 3 and scores["return_mean"] == scores["length_mean"] > 5


def test_bad_input_ends_a_real_process_without_a_traceback():
    with started("fit", "--model=DQN", "--data.env=CartPol-v1") as process:
        err = process.communicate()[1]
    assert process.returncode == 1 and err.startswith("Error: Unknown environment") and "CartPole-v1" in err


def test_help_and_configs_load_no_heavy_library():
    script = "import sys; from lit_rl.cli.main import main; main(['configs']); print('torch' in sys.modules)"
    listing = finish(program=("-c", script))[0]
    assert "cartpole/qrdqn" in listing and listing.endswith("False\n")
    assert "evaluate" in finish("--help")[0]
    assert "Updates for each environment step" in " ".join(succeed("fit", "--help").split())
    assert "discount" in succeed("fit", "--model.help", "QRDQN")


def test_the_help_needs_no_agent_for_a_config_that_names_initial_weights():
    Path("later.yaml").write_text("init_from: runs/first")
    assert "--data.env" in succeed("fit", "--config=later.yaml", "--help")


@pytest.mark.parametrize("agent", [[], ["--model=CQNAS"], ["--config=simple-spread/mappo"], ["--model=CQL"]])
def test_the_short_help_is_short_and_lists_only_flags_that_exist(agent):
    text, everything = succeed("fit", *agent, "--help"), succeed("fit", *agent, "--help-all")
    assert len(text.splitlines()) <= 150 and text.index("--data.env") < text.index("--trainer.")
    of_agent = succeed("fit", "--model.help", re.search(r"Agent \((\w+)\)", text)[1])
    flags = set(re.findall(r"^  (--[\w.]+)", text, re.MULTILINE))
    assert {flag for flag in flags if flag not in everything + of_agent.replace(".init_args", "")} == set()
    assert "--trainer.strategy" in everything and "--model.gamma" in flags


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config=cartpole/qrdnq", "Did you mean cartpole/qrdqn"),
        ("--data.env=Taxi-v3", "Taxi-v4"),
        ("--data.env=nowhere:Thing-v0", "Cannot import nowhere"),
        ("--data.env=Pendulum-v1", "Use CQN or SAC"),
        ("--model=QRDNQ", "Did you mean QRDQN"),
        ("--model=CQN", "Use DQN"),
        ("--model.gamma=1.5", "gamma must be a number in [0, 1]"),
        ("--model.gamma=high", "gamma"),
        ("--model.gama=0.5", "Did you mean gamma"),
        ("--model.exploration.end=2", "exploration.end must be"),
        ("--model.optimizer=Adma", "Did you mean Adam"),
        ("--model.encoder=natur", "Did you mean nature"),
        ("--data.total_step=5", "Did you mean total_steps"),
        ("--data.total_steps=0", "at least 1"),
        ("--data.total_steps=2.5", "total_steps"),
        ("--data.capacity=4", "too small"),
        ('--data.env_kwargs={"wind": 1}', "wind"),
        ("--data.wrappers=[TimeLimt]", "Did you mean TimeLimit"),
        ("--data.wrappers=[NormalizeReward]", "reward_scale"),
        ("--data.wrappers=[GrayscaleObservation]", "CartPole-v1"),
        ("--data.batch_size=1e11", "does not fit"),
        ("--model.optimizer=LBFGS", "first-order"),
        ("--evaluation.episodes=-1", "at least 0"),
        ("--seed_everything=-1", "from 0 to"),
        ("--trainer.accelerator=abacus", "abacus"),
        ("--trainer.accumulate_grad_batches=2", "batch_size"),
        ("--resume=nowhere", "no run or checkpoint"),
        ("stray", "Unexpected argument"),
    ],
)
def test_bad_input_is_explained_and_leaves_nothing_behind(flag, message):
    error = refuse("fit", *CARTPOLE, "--run_dir=run", flag)
    assert message in error and len(error) < 600 and not Path("run").exists()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "minatar.gym", None)
    assert "`minatar` extra" in refuse("fit", *CARTPOLE, "--data.env=MinAtar/Nothing-v1")


def test_a_run_directory_is_used_once_and_default_ones_never_collide(monkeypatch):
    monkeypatch.setattr("lit_rl.runs.directory.time.strftime", lambda *_: "now")
    short = [*CARTPOLE, "--data.total_steps=44", "--config=wandb", "--evaluation.video_every_epochs=0"]
    succeed("fit", *short)
    succeed("fit", *short)
    runs = sorted(Path("runs").iterdir())
    assert (
        len(
            {
                yaml.safe_load((run / "config.yaml").read_text())["trainer"]["logger"][0]["init_args"]["id"]
                for run in runs
            }
        )
        == 2
    )
    assert f"--resume {runs[0]}" in refuse("fit", *short, "--run_dir", runs[0])


def test_yaml_brings_a_users_own_parts_and_later_settings_win():
    Path("mine.yaml").write_text(
        """
model:
  class_path: DQN
  init_args:
    gamma: 0.5
    lr: 1e-2
    kappa: null
    encoder: {class_path: probes.NormEncoder, init_args: {width: 3}}
    optimizer: {class_path: torch.optim.RMSprop, init_args: {alpha: 0.5}}
    lr_scheduler: {class_path: StepLR, init_args: {step_size: 30}}
data:
  env: tasks:Counter-v0
  env_kwargs: {length: 9}
  capacity: 1e3
  wrappers:
    - class_path: gymnasium.wrappers.TimeLimit
      init_args: {max_episode_steps: 7}
"""
    )
    succeed("fit", "--model.gamma=0.1", "--config=mine.yaml", *TINY_RUN, "--run_dir=run", "--data.total_steps=80")
    succeed("fit", "--resume=run", "--data.total_steps=240")
    agent = lit_rl.load("run")
    assert (agent.gamma, agent.head.kappa, agent.encoder[0].out_features) == (0.5, None, 3)
    assert metrics("run")[-1]["train/lr"] == pytest.approx(1e-3)
    assert json.loads(succeed("evaluate", "run", "--json"))["return_mean"] == 7


def test_play_shows_or_films_an_episode_and_stops_at_the_cap():
    import imageio.v2 as imageio

    succeed("fit", *CARTPOLE, "--run_dir=run", "--data.total_steps=44")
    for name in ("out.gif", "out.mp4"):
        out = succeed("play", "run", "--video", name, "--max_episode_steps=5")
        assert out.startswith("Score 5.00 in 5 steps.") and out.endswith(f"Video: {name}\n") and "cap of 5 steps" in out
        assert imageio.mimread(name)[-1].shape[:2] == (400, 600)
    assert "exists" in refuse("play", "run", "--video=out.gif")
    assert "Score 3.00" in succeed("play", "run/checkpoints/best.ckpt", "--max_episode_steps=3")
    assert "The agent is for" in refuse("evaluate", "run", "--env=Acrobot-v1")


def test_help_prints_through_a_pipe_that_has_no_greek(monkeypatch):
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    with pytest.raises(SystemExit):
        main(["fit", "--model.help", "R2D2"])
    pipe.flush()
    assert b"\\u03" in pipe.buffer.getvalue()
