"""Pauses are left out of demonstrations, and waiting that the task needs is not."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import all_transitions, make_trainer
from hypothesis import given
from hypothesis import strategies as st

import lit_rl
from lit_rl.data.datasets.loading import load_dataset
from lit_rl.data.datasets.reading import ReadOptions
from lit_rl.types.needs import Needs

DROP = ReadOptions(pauses="drop")


class Crossing(gym.Env):
    """Drive from 0 to 1. With `has_light`, it is red for a time that nothing shows, and to pass 0.5 then fails."""

    observation_space = spaces.Box(-9, 9, (2,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, has_light=False):
        self.has_light = has_light

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0.0
        self.time = 0
        self.green_at = self.np_random.integers(20, 40) if self.has_light else 0
        return self.observed(), {}

    def observed(self):
        return np.float32([self.position, self.time >= self.green_at])

    def step(self, action):
        self.position += 0.1 * float(action[0]) + self.np_random.normal(0, 0.001)
        has_crashed = self.position > 0.5 and self.time < self.green_at
        self.time += 1
        won = self.position > 1
        return self.observed(), float(won), won or has_crashed, self.time >= 80, {"is_success": won}


def demonstrate(env, seed):
    """It hesitates at the start and after a change to green, and stops before a red light."""
    rng = np.random.default_rng(seed)
    seen = [env.reset(seed=seed)[0]]
    actions = []
    hesitation = rng.integers(4, 9)
    ended = False
    while not ended:
        position, is_green = seen[-1]
        must_wait = not is_green and position > 0.25
        actions.append([0.0 if hesitation or must_wait else rng.uniform(0.7, 0.9)])
        hesitation = rng.integers(4, 9) if must_wait else max(hesitation - 1, 0)
        obs, _, ended, _, _ = env.step(actions[-1])
        seen.append(obs)
    is_last = np.arange(len(actions)) == len(actions) - 1
    return {"observations": np.array(seen), "actions": np.array(actions), "rewards": is_last, "terminals": is_last}


def success_of(agent, has_light, **options):
    demonstrations = [demonstrate(Crossing(has_light), seed) for seed in range(20)]
    data = lit_rl.OfflineDataModule(demonstrations, 300, env=Crossing, env_kwargs={"has_light": has_light}, **options)
    make_trainer().fit(agent, data)
    return lit_rl.evaluate(agent, Crossing, env_kwargs={"has_light": has_light}, episodes=10).success_rate


AGENTS = {
    "BC": lambda: lit_rl.BC([32], codec=lit_rl.GriddedBox(9), lr=1e-2),
    "CQN": lambda: lit_rl.CQN(levels=2, hidden_sizes=[32], imitation=lit_rl.Imitation(), lr=1e-2),
    "CQNAS": lambda: lit_rl.CQNAS(levels=2, hidden_sizes=[32], imitation=lit_rl.Imitation(), lr=1e-2),
}


@pytest.mark.quick_cases(0, 1, 3)
@pytest.mark.parametrize("has_light", [False, True])
@pytest.mark.parametrize("name", AGENTS)
def test_agents_do_not_freeze_and_still_wait_for_a_light(name, has_light):
    assert success_of(AGENTS[name](), has_light) == 1


def test_with_its_pauses_the_same_data_freezes_them(capsys):
    assert success_of(AGENTS["BC"](), has_light=False, pauses="keep") == 0
    assert "of the steps are idle, and are kept" in capsys.readouterr().err


@given(st.lists(st.integers(0, 6), min_size=12, max_size=12), st.sampled_from(["velocity", "position"]))
def test_an_episode_comes_out_as_it_was_without_its_pauses(waits, control):
    rng = np.random.default_rng(0)
    moves = rng.uniform(0.6, 1, (12, 2))
    positions = np.concatenate([np.zeros((1, 2)), moves.cumsum(0)])
    waits = [wait + (wait == 1) for wait in waits]  # a target that is held once is not known to be held
    rows = np.arange(13).repeat([*np.add(waits, 1), 1])
    actions = np.diff(positions[rows], axis=0) if control == "velocity" else positions[rows[1:]]
    jitters = rng.normal(size=(10, len(rows), 1))  # a sensor that shows nothing
    episodes = [{"obs": np.concatenate([positions[rows], jitter], 1), "actions": actions} for jitter in jitters]
    loaded = load_dataset(episodes, reading=DROP)
    batch = all_transitions(loaded.storage)[:12]
    np.testing.assert_allclose(batch.obs[:, :2], positions[:-1], rtol=1e-6)
    np.testing.assert_allclose(batch.action, moves if control == "velocity" else positions[1:], rtol=1e-5)
    if sum(waits):
        assert f"{sum(waits) / len(actions):.1%} of the steps are idle, and are left out" in loaded.report


def still_in_the_middle():
    actions = np.float32([0.9, 0.7, 0.8, 0, 0, 0, 0, 0.9, 0.7, 0.8])[:, None]
    positions = np.concatenate([[[0]], actions.cumsum(0)])
    return {"observations/arm": positions, "actions": actions, "rewards": np.zeros(10), "timeouts": np.arange(10) == 9}


@pytest.mark.parametrize("purpose", [None, "reward", "timer", "camera", "label", "end"])
def test_idle_steps_that_serve_a_purpose_stay(purpose):
    episode = still_in_the_middle()
    has_happened = np.arange(11) >= 7
    if purpose == "reward":
        episode["rewards"][3:7] = 1
    elif purpose == "timer":
        episode["observations/time"] = np.arange(11.0)
    elif purpose == "camera":
        episode["observations/camera"] = np.full((11, 48, 48, 3), 100, np.uint8)
        episode["observations/camera"][has_happened, :4, :4] = 255
    elif purpose == "label":
        episode["observations/door"] = has_happened
    elif purpose == "end":
        episode["actions"][7:] = 0
        episode["observations/arm"][8:] = episode["observations/arm"][7]
    assert len(all_transitions(load_dataset([episode], reading=DROP).storage)) == (6 if purpose is None else 10)


@pytest.mark.parametrize(
    ("agent", "steps"),
    [(lit_rl.BC, 6), (lit_rl.IQL, 10), (lambda: lit_rl.BC(recurrence=lit_rl.Recurrence(sequence_length=4)), 10)],
)
def test_only_agents_that_imitate_without_memory_drop_them(agent, steps):
    data = lit_rl.OfflineDataModule([still_in_the_middle()], 1)
    make_trainer().fit(agent(), data)
    assert data.storage.written == steps + 1


def with_inertia(grips_before_the_stop):
    """An arm follows its command with a lag. The demonstrator lets go for 8 steps, perhaps to let the gripper close."""
    commands = np.float32([0.9, 0.7, 0.8, 0.6] * 4 + [0] * 8 + [0.9, 0.7, 0.8, 0.6] * 4)
    grips = np.arange(40) >= (16 if grips_before_the_stop else 4)
    velocities = [0.0]
    for command in commands:
        velocities.append(0.7 * velocities[-1] + 0.3 * command)
    return {"obs": np.cumsum(velocities)[:, None], "actions": np.stack([commands, grips], 1)}


@pytest.mark.parametrize(("imitates", "grips", "stops"), [(True, False, 0), (True, True, 4), (False, False, 4)])
def test_an_imitator_also_loses_the_steps_in_which_the_arm_comes_to_rest(imitates, grips, stops):
    loaded = load_dataset([with_inertia(grips)], needs=Needs(demonstrations=imitates), reading=DROP)
    assert (all_transitions(loaded.storage).action[:, 0] == 0).sum() == stops


def test_a_slow_motion_that_only_a_camera_shows_is_no_pause():
    frames = np.full((41, 240, 240, 1), 200, np.uint8)
    for step, frame in enumerate(frames):
        frame[100:120, step : step + 20] = 0
    episode = {"obs": frames, "actions": np.float32([[0.8, 0]] * 20 + [[0.5, 0]] * 20)}
    assert load_dataset([episode], reading=DROP).storage.written == 41


def test_observations_that_show_no_motion_have_no_idle_steps():
    obs = np.random.default_rng(0).normal(size=(20, 30, 1))
    loaded = load_dataset([{"obs": seen, "actions": seen.clip(min=0)} for seen in obs], reading=DROP)
    assert loaded.storage.written == 20 * 31
