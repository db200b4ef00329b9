"""Frames are cropped and resized alike as they load, as they are collected, and in the policy."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from helpers import SMALL, all_transitions, fit, make_trainer
from hypothesis import given
from hypothesis import strategies as st
from robot_files import episodes_of, write_lerobot

import lit_rl
from lit_rl.spaces import Spaces
from lit_rl.spaces.images import Framing, resized

SIDE = st.integers(1, 13)
CAMERA = spaces.Box(0, 255, (24, 32, 3), np.uint8)


class Camera(gym.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, space=CAMERA):
        self.observation_space = space

    def reset(self, seed=None, options=None):
        self.observation_space.seed(seed)
        self.shown = [self.observation_space.sample()]
        return self.shown[-1], {}

    def step(self, action):
        self.shown.append(self.observation_space.sample())
        return self.shown[-1], 0.0, False, False, {}


def area_means(picture, size):
    """Each pixel is repeated until the new ones are whole blocks."""
    blown_up = picture.astype(np.float64).repeat(size[0], 0).repeat(size[1], 1)
    return blown_up.reshape(size[0], picture.shape[0], size[1], picture.shape[1], -1).mean((1, 3))


@given(SIDE, SIDE, SIDE, SIDE)
def test_a_pixel_is_the_mean_of_its_area(height, width, new_height, new_width):
    picture = np.random.default_rng(0).integers(256, size=(height, width, 2), dtype=np.uint8)
    wanted = area_means(picture, (new_height, new_width))
    floats = resized(torch.tensor(picture).float(), (new_height, new_width), -3)
    np.testing.assert_allclose(floats, wanted, atol=1e-3)
    whole = resized(torch.tensor(picture), (new_height, new_width), -3)
    assert whole.dtype == torch.uint8
    assert abs(whole.numpy() - wanted).max() <= 1


def test_the_policy_and_its_export_take_the_cameras_own_frames():
    episodes = episodes_of([6, 5])
    write_lerobot("set", episodes, cameras="png")
    data = lit_rl.OfflineDataModule("set", 5, batch_size=4, image_size=(10, 12), image_crop={"top": [2, 8, 50, 48]})
    trainer = make_trainer()
    trainer.fit(lit_rl.BC(**SMALL), data)
    trainer.save_checkpoint("agent.ckpt")
    frames = episodes[0]["frames"][:6]
    stored = data.storage.leaves["top"][:6]
    assert abs(stored[3] - area_means(frames[3, 2:52, 8:56], (10, 12))).max() <= 1

    agent = lit_rl.load("agent.ckpt")
    state = episodes[0]["state"][:6]
    actions, _ = agent.predict({"top": frames, "state": state})
    np.testing.assert_array_equal(actions, agent.predict({"top": stored, "state": state})[0])
    lit_rl.export(agent, "policy.onnx")
    (exported,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"obs.top": frames, "obs.state": state})
    np.testing.assert_allclose(exported, actions, atol=1e-5)
    with pytest.raises(lit_rl.ConfigError, match=r"expected \(64, 64, 3\)"):
        agent.predict({"top": frames[:, :40], "state": state})


@pytest.mark.parametrize("stack", [1, 2])
def test_a_replay_stores_what_the_policy_sees(stack):
    env = Camera()
    agent = lit_rl.DQN(**SMALL)
    data = fit(agent, lambda: env, 50, num_envs=1, image_size=(6, 8), frame_stack=stack)
    stored = all_transitions(data).next_obs
    assert stored.shape[-3:] == (6, 8, 3)
    np.testing.assert_allclose(stored[7].reshape(-1, 6, 8, 3)[-1], area_means(env.shown[8], (6, 8)), atol=1)
    if stack == 1:
        np.testing.assert_array_equal(agent.q_values(env.shown[8]), agent.q_values(stored[7].numpy()))


@pytest.mark.parametrize(
    ("space", "size", "crop", "message"),
    [
        (CAMERA, 96, None, r"must be \[height, width\]"),
        (CAMERA, None, [0, 8, 24, 25], "reaches beyond the image, which is 24 high and 32 wide"),
        (CAMERA, [24, 32], [0, 0, 12, 16], "blow the crop"),
        (spaces.Dict(top=CAMERA), None, {"wrist": [0, 0, 9, 9]}, "no camera wrist. The observation has top"),
        (spaces.Box(0, 1, (4,)), [8, 8], None, "need images"),
    ],
)
def test_bad_framing_is_refused(space, size, crop, message):
    with pytest.raises(lit_rl.ConfigError, match=message):
        _ = Spaces(space, spaces.Discrete(2), framing=Framing.checked(size, crop)).seen


@pytest.mark.parametrize("shape", [(2, 3, 8, 8), (2, 8, 8, 3)])
@pytest.mark.parametrize("stack", [1, 3])
def test_each_view_has_convolutions_of_its_own(shape, stack):
    agent = lit_rl.DQN(**SMALL)
    fit(agent, lambda: Camera(spaces.Box(0, 255, shape, np.uint8)), 44, frame_stack=stack)
    assert [layers[0].in_channels for layers in agent.encoder.images[0].views] == [3 * stack] * 2
    dark = torch.zeros(1, stack, *shape, dtype=torch.uint8)
    lit = dark.clone()
    lit[:, :, 1] = 255
    changed = agent.features(dark.squeeze(1)) != agent.features(lit.squeeze(1))
    first, second = changed.chunk(2, 1)
    assert not first.any() and second.any()


def test_a_stack_of_frames_is_no_set_of_views():
    agent = lit_rl.DQN(**SMALL)
    fit(agent, Camera, 44, frame_stack=2)
    assert agent.encoder.images[0][0].in_channels == 6
