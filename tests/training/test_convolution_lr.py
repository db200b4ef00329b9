"""Convolutions over pictures learn at a rate of their own."""

import copy
import functools

import lightning as L
import numpy as np
import pytest
import tasks
import torch
from gymnasium import spaces
from helpers import fit, make_data, make_trainer, succeed
from lit_rl.callbacks import RunCheckpoint
from released import copy as copy_released

import lit_rl

SIDE = 36
PICTURES = functools.partial(tasks.Noise, spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8))


def rates(agent):
    """Those of the first convolution and of the last layer."""
    groups = agent.optimization.optimizer.param_groups
    rate_of = {parameter: float(group["lr"]) for group in groups for parameter in group["params"]}
    learning = [parameter for parameter in agent.parameters() if parameter in rate_of]
    return rate_of[next(agent.encoder.parameters())], rate_of[learning[-1]]


def small(cls=lit_rl.DQN, **options):
    return cls(hidden_sizes=[8], lr_scheduler=None, **options)


class FrozenFirstLayer(lit_rl.DQN):
    def lr_scales(self):
        return {"encoder.images.0.0": 0.0}


class SlowEncoder(lit_rl.DQN):
    def lr_scales(self):
        return {"encoder": 0.5}


@pytest.mark.parametrize(
    ("options", "shape", "wanted"),
    [
        ({}, (SIDE, SIDE, 3), (3e-4, 1e-3)),
        ({}, (2, 3, SIDE, SIDE), (3e-4, 1e-3)),
        ({}, (10, 10, 3), (1e-3, 1e-3)),
        ({"lr": 5e-5}, (SIDE, SIDE, 3), (5e-5, 5e-5)),
        ({"max_convolution_lr": None}, (SIDE, SIDE, 3), (1e-3, 1e-3)),
        ({"optimizer": "SGD", "lr": 0.01}, (SIDE, SIDE, 3), (0.01, 0.01)),
        ({"optimizer": torch.optim.AdamW}, (SIDE, SIDE, 3), (3e-4, 1e-3)),
        ({"cls": FrozenFirstLayer}, (SIDE, SIDE, 3), (0, 1e-3)),
        ({"cls": SlowEncoder}, (SIDE, SIDE, 3), (5e-4, 1e-3)),
    ],
    ids=["picture", "views", "board", "low rate", "no limit", "SGD", "a class", "own scale within", "own scale"],
)
def test_only_convolutions_over_pictures_are_slowed(options, shape, wanted):
    agent = small(**options)
    fit(agent, functools.partial(tasks.Noise, spaces.Box(0, 255, shape, np.uint8)), 44)
    assert rates(agent) == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("before", "after", "wanted"),
    [
        ({}, {"lr": 2e-3}, (3e-4, 2e-3)),
        ({}, {"lr": 1e-4}, (1e-4, 1e-4)),
        ({}, {"max_convolution_lr": None}, (1e-3, 1e-3)),
        ({"max_convolution_lr": None}, {}, (3e-4, 1e-3)),
    ],
)
def test_a_resume_takes_other_rates(before, after, wanted):
    fit(small(**before), PICTURES, 44, [RunCheckpoint("run")])
    agent = small(**after)
    make_trainer().fit(agent, make_data(PICTURES, 52), ckpt_path="run/last.ckpt")
    assert rates(agent) == pytest.approx(wanted)


@pytest.mark.parametrize(("version", "wanted"), [(1, None), (2, 3e-4)])
def test_a_stored_run_goes_on_with_the_limit_of_its_format(version, wanted):
    copy_released(version, "dqn")
    succeed("fit", "--resume=dqn", "--trainer.accelerator=cpu")
    assert lit_rl.load("dqn").hparams["max_convolution_lr"] == wanted


class Averages(L.Callback):
    """Notes Adam's state of each parameter, by name, at the start and the end of a run."""

    def on_train_start(self, trainer, agent):
        self.at_start = self.of(agent)

    def on_train_end(self, trainer, agent):
        self.at_end = self.of(agent)

    def of(self, agent):
        state = agent.optimization.optimizer.state
        return {name: copy.deepcopy(state[weight]) for name, weight in agent.named_parameters() if weight in state}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"lr": 1e-4}),
        ({"max_convolution_lr": None}, {}),
        ({"lr": 1e-4}, {"lr": 1e-4, "max_convolution_lr": None}),
    ],
)
def test_a_resume_keeps_the_optimizers_state_on_either_side_of_the_limit(before, after):
    first = Averages()
    fit(small(**before), PICTURES, 44, [RunCheckpoint("run"), first])
    second = Averages()
    make_trainer(second).fit(small(**after), make_data(PICTURES, 52), ckpt_path="run/last.ckpt")
    assert len(first.at_end) > 6
    torch.testing.assert_close(second.at_start, first.at_end, rtol=0, atol=0)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("flags", "sees"), [([], True), (["--model.max_convolution_lr=null"], False)])
def test_the_default_keeps_an_agent_seeing_where_most_of_the_picture_never_changes(flags, sees):
    pytest.importorskip("dm_control")
    short = [
        "--data.total_steps=700",
        "--data.warmup_steps=400",
        "--data.updates_per_step=1",
        "--evaluation.episodes=0",
    ]
    config = ["--config=dmc-cartpole-swingup-pixels/cqn", "--model.lr_scheduler=null"]
    succeed("fit", *config, *short, *flags, "--run_dir=run")
    agent = lit_rl.load("run")
    with agent.make_env() as env:
        env.reset(seed=0)
        frames = [env.step(np.float32([np.sin(step / 3)]))[0]["camera0"] for step in range(40)]
    values = agent.greedy_values({"camera0": torch.as_tensor(np.stack(frames))}, None, None) / agent.reward_scale
    assert (values.std() > 1) == sees  # a step's reward alone varies by more
