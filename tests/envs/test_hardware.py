"""A real machine exists once, and is never moved by stored or random actions."""

from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
import tasks
import torch
from helpers import SMALL, TINY_RUN, make_data, make_trainer, metrics, succeed
from lit_rl.callbacks import Evaluation

import lit_rl


class Robot(tasks.Counter):
    is_open, moves = False, []
    moves: ClassVar[list]

    def __init__(self):
        assert not Robot.is_open, "the port is taken"
        super().__init__(length=7)
        Robot.is_open = True

    def step(self, action):
        Robot.moves.append(int(action))
        return super().step(action)

    def close(self):
        Robot.is_open = False


gym.register("Robot-v0", Robot)


@pytest.fixture(autouse=True)
def fresh_robot():
    Robot.is_open, Robot.moves = False, []


def test_every_command_opens_one_instance_and_a_resume_plays_nothing_again():
    succeed(
        "fit",
        "--model=DQN",
        "--data.env=Robot-v0",
        *TINY_RUN,
        "--data.hardware=true",
        "--data.total_steps=80",
        "--run_dir=run",
    )
    assert len(Robot.moves) == 80 + 2 * 7 and metrics("run")[-1]["eval/return_mean"] == 7
    succeed("fit", "--resume=run", "--data.total_steps=85", "--evaluation.episodes=0")
    succeed("fit", "--resume=run", "--data.total_steps=90")
    assert len(Robot.moves) == 90 + 2 * 7
    Path("alone.ckpt").write_bytes(Path("run/checkpoints/last.ckpt").read_bytes())
    succeed("fit", "--init_from=alone.ckpt", "--data.total_steps=14", "--evaluation.episodes=1")
    succeed("evaluate", "run", "--episodes=3")
    assert lit_rl.evaluate("run", episodes=2).return_mean == 7 and not Robot.is_open


def test_a_run_that_was_saved_without_the_option_is_not_played_again_either():
    flags = ["--data.num_envs=1", "--data.total_steps=45", "--evaluation.episodes=0"]
    succeed("fit", "--model=DQN", "--data.env=Robot-v0", *TINY_RUN, *flags, "--run_dir=run")
    succeed("fit", "--resume=run", "--data.total_steps=50", "--data.hardware=true")
    assert len(Robot.moves) == 50 and Path("run/checkpoints/last.ckpt").exists()


def test_a_pretrained_policy_acts_from_the_first_step_on_the_caller_s_own_instance():
    torch.manual_seed(0)
    shown = {
        "observations": np.arange(7.0)[:, None],
        "actions": np.ones(7),
        "rewards": np.ones(7),
        "terminals": np.arange(7) == 6,
    }
    agent = lit_rl.DQN(
        **SMALL, lr=1e-2, imitation={"margin": 1, "margin_weight": 10}, exploration=lit_rl.EpsilonGreedy(end=0)
    )
    data = make_data(Robot(), 30, hardware=True, demonstrations={"dataset": shown, "pretrain_updates": 50})
    make_trainer(Evaluation(episodes=1)).fit(agent, data)
    assert Robot.moves == [1] * 37 and Robot.is_open


def test_ranks_cannot_share_a_machine():
    with pytest.raises(lit_rl.ConfigError, match="each of 2 ranks"):
        make_data(Robot, hardware=True).make_env.check_ranks(2)
