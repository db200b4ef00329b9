"""Parts combine: every head, space, sampler and mask takes a real update."""

import functools
import itertools

import lightning as L
import numpy as np
import pytest
import tasks
import torch
from gymnasium import spaces
from helpers import SMALL, fit
from return_heads import HEADS

import lit_rl
from lit_rl.networks.images import Image

BOX = spaces.Box(np.float32([-1, 2]), np.float32([0, 7]))
LEARNERS = {
    "discrete": (spaces.Discrete(3), lit_rl.QAgent),
    "multi": (spaces.MultiDiscrete([2, 4]), lit_rl.QAgent),
    "grid": (BOX, functools.partial(lit_rl.QAgent, codec=lit_rl.GriddedBox([2, 3]))),
    "zoom": (BOX, lit_rl.CQN),
    "sequence": (BOX, lit_rl.CQNAS),
    "sac": (BOX, lit_rl.SAC),
    "sac-multi": (spaces.MultiDiscrete([2, 4]), lit_rl.SAC),
}


def picture(*shape, dtype=np.uint8):
    return spaces.Box(0, 1 if dtype is bool else 255, shape, dtype)


def check_learns(agent, env, **data):
    """Two updates move every weight, and the trained agent acts within the space."""
    before = {}
    note = L.pytorch.callbacks.LambdaCallback(
        on_train_start=lambda *_: before.update({p: p.clone() for p in agent.parameters() if p.requires_grad})
    )
    fit(agent, env, 16, [note], warmup_steps=8, batch_size=8, **data)
    assert agent.global_step == 2
    assert all(parameter.isfinite().all() and not torch.equal(parameter, old) for parameter, old in before.items())
    task = agent.trainer.datamodule.make_env()
    obs, info = task.reset(seed=0)
    task.step(agent.predict(obs, action_masks=info.get("action_mask"))[0])


@pytest.mark.filterwarnings("ignore:.*outside the categorical")
@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("head", HEADS)
def test_head_by_action_space_by_sampler_by_mask(head, learner):
    space, cls = LEARNERS[learner]
    for prioritized, masked in itertools.product([False, True], [False] if space is BOX else [False, True]):
        check_learns(
            cls(**SMALL, head=HEADS[head], prioritized=prioritized),
            lambda m=masked: tasks.Noise(None, space, m),
        )


@pytest.mark.filterwarnings("ignore:.*outside the categorical")
@pytest.mark.parametrize("head", HEADS)
def test_head_by_ensemble_noise_risk_and_munchausen(head):
    options = {
        "head": HEADS[head],
        "noisy": True,
        "prioritized": True,
        "cvar": None if head == "mean" else 0.5,
        **SMALL,
    }
    for reduction in ("min", "mean", "max", "mix"):
        options["ensemble"] = lit_rl.Ensemble(3, reduction)
        check_learns(lit_rl.CQN(**options), lambda: tasks.Noise(None, BOX))
        agent = lit_rl.QAgent(**options, munchausen=lit_rl.Munchausen())
        check_learns(agent, lambda: tasks.Noise(None, spaces.MultiDiscrete([2, 4]), True))


@pytest.mark.parametrize(
    ("space", "options"),
    [
        (spaces.Box(-1, 1, (2, 3), np.float64), {"normalize_obs": True}),
        (spaces.Box(-1, 1, ()), {"normalize_obs": True}),
        (spaces.Discrete(4, start=-2), {}),
        (spaces.MultiDiscrete([[2, 3], [4, 2]]), {}),
        (spaces.MultiBinary([2, 2]), {}),
        (
            spaces.Tuple([spaces.Discrete(2), spaces.Dict(a=spaces.Box(0, 1, (2,)), b=spaces.MultiBinary(2))]),
            {},
        ),
        (picture(3, 36, 36), {"encoder": "nature"}),
        (picture(36, 40, 3), {"augmentation": lit_rl.RandomShift()}),
        (picture(36, 36), {"encoder": "impala"}),
        (picture(10, 10, 4, dtype=bool), {}),
        (spaces.Dict(image=picture(8, 8, 3), speed=spaces.Box(0, 1, (2,))), {"normalize_obs": True}),
    ],
)
@pytest.mark.parametrize("frame_stack", [1, 2])
def test_observation_spaces(space, options, frame_stack):
    check_learns(lit_rl.QRDQN(**SMALL, **options), lambda: tasks.Noise(space), frame_stack=frame_stack)


@pytest.mark.parametrize("cls", [lit_rl.CQN, lit_rl.CQNAS, lit_rl.SAC])
def test_several_cameras_and_proprioception(cls):
    space = spaces.Dict(front=picture(16, 16, 3), wrist=picture(16, 16, 3), joints=spaces.Box(0, 1, (4,)))
    agent = cls(**SMALL, encoder="drq", augmentation=lit_rl.RandomShift(2), target_encoder=False)
    check_learns(agent, lambda: tasks.Noise(space, BOX), frame_stack=2)


def test_channels_first_and_last_give_the_same_input():
    frames = torch.randint(256, (2, 4, 3, 20, 20), dtype=torch.uint8)
    wanted = frames.flatten(1, 2) / 255
    torch.testing.assert_close(Image(picture(4, 3, 20, 20, dtype=np.float32))(frames.float()), wanted)
    torch.testing.assert_close(Image(picture(4, 3, 20, 20))(frames), wanted)
    torch.testing.assert_close(Image(picture(4, 20, 20, 3))(frames.movedim(2, -1)), wanted)


def test_a_random_shift_is_a_crop_of_the_padded_image():
    image = torch.arange(72.0).view(1, 2, 6, 6)
    padded = torch.nn.functional.pad(image, (1, 1, 1, 1), "replicate")[0]
    crops = {str(padded[:, y : y + 6, x : x + 6].tolist()) for y in range(3) for x in range(3)}
    assert {str(row.tolist()) for row in lit_rl.RandomShift(1)(image.expand(200, -1, -1, -1))} == crops


def test_noise_explores_and_is_off_in_evaluation():
    agent = lit_rl.Rainbow(**SMALL)
    fit(agent, tasks.Noise, 44)
    obs = np.zeros(3, np.float32)
    assert len({agent.predict(obs, deterministic=False)[0] for _ in range(50)}) > 1
    assert np.array_equal(agent.q_values(obs), agent.q_values(obs))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lit_rl.DQN(cvar=0.5), "return distribution"),
        (lambda: lit_rl.CQN(munchausen=lit_rl.Munchausen()), "whole actions"),
        (lambda: lit_rl.DQN(action_sequence=lit_rl.ActionSequence()), "CQNAS"),
        (lambda: lit_rl.SAC(dropped_quantiles=2), "QuantileHead"),
        (lambda: lit_rl.C51(v_min=3, v_max=3), "below v_max"),
        (lambda: lit_rl.C51(atoms=1), "at least 2"),
        (lambda: lit_rl.QRDQN(quantiles=0), "at least 1"),
        (lambda: lit_rl.FQF(quantiles=1), "at least 2"),
        (lambda: fit(lit_rl.DQN(exploration=lit_rl.GaussianNoise()), tasks.Noise), "EpsilonGreedy"),
        (lambda: fit(lit_rl.DQN(encoder="nature"), lambda: tasks.Noise(picture(9, 9, 3))), "too small"),
    ],
)
def test_what_has_no_meaning_is_refused(make, message):
    with pytest.raises(lit_rl.ConfigError, match=message):
        make()


@pytest.mark.parametrize("cls", [lit_rl.QAgent, lit_rl.SAC])
def test_a_support_that_is_too_narrow_warns_once_with_the_range(cls):
    env = functools.partial(tasks.Bandit, spaces.Discrete(2), lambda action, _: 50 + action)
    with pytest.warns(UserWarning, match=r"100% .* from 50 to 51") as caught:
        fit(cls(**SMALL, head=lit_rl.CategoricalHead(v_min=-10, v_max=10)), env, 160, steps_per_epoch=50)
    assert sum("support" in str(warning.message) for warning in caught) == 1
