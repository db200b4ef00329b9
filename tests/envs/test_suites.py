"""Atari and the real vector simulators, which need their extras. Other suites run through their packaged configs."""

import numpy as np
import pytest
import torch
from helpers import SMALL, STEADY, TINY_RUN, all_transitions, assert_same_weights, fit, make_trainer, succeed
from lit_rl.callbacks import Evaluation

import lit_rl
from lit_rl.envs.factory import EnvFactory
from lit_rl.evaluation.video import check_can_film

pytestmark = pytest.mark.exhaustive


NATIVE = {"vectorization": "native"}
ATARI = {
    "single": ("ALE/SpaceInvaders-v5", {"frameskip": 1}, {"wrappers": ["AtariPreprocessing"], "frame_stack": 4}),
    "native": ("ALE/SpaceInvaders-v5", {"episodic_life": True}, NATIVE),
    "same step": ("ALE/SpaceInvaders-v5", {"episodic_life": True, "autoreset_mode": "SameStep"}, NATIVE),
    "envpool": ("envpool/SpaceInvaders-v5", {"episodic_life": True, "reward_clip": True}, {}),
}


@pytest.mark.parametrize(("env", "kwargs", "options"), ATARI.values(), ids=ATARI)
def test_the_learner_sees_lives_and_clipped_rewards_and_the_logs_see_whole_games(env, kwargs, options):
    agent = lit_rl.DQN(**SMALL)
    data = fit(agent, env, 1500, [Evaluation(1)], warmup_steps=1500, env_kwargs=kwargs, num_envs=1, **options)
    batch, logged = all_transitions(data), agent.trainer.callback_metrics
    assert batch.obs.shape[1:] == (4, 84, 84) and data.storage.leaves[""].dtype == np.uint8
    assert data.storage.leaves[""].shape[1:] == (84, 84) and torch.equal(batch.obs[:, 1:], batch.next_obs[:, :3])
    assert set(batch.reward.tolist()) == {0, 1}
    assert batch.terminated.sum() >= 3 * logged["train/episodes"] > 0
    assert logged["train/return_mean"] * logged["train/episodes"] > 2 * batch.reward.sum()
    assert logged["eval/return_mean"] % 5 == 0 and logged["eval/length_mean"] > 250


def collect(env, steps, seed=0, **options):
    agent = lit_rl.TD3(**SMALL)
    data = fit(agent, env, steps, [Evaluation(2)], warmup_steps=steps, seed=seed, **options)
    return all_transitions(data), agent.trainer.callback_metrics


def test_envpool_follows_the_seed_and_stores_no_step_across_a_reset():
    (batch, logged), (same, _), (other, _) = (collect("envpool/Pendulum-v1", 2 * 402, seed) for seed in (0, 0, 1))
    assert torch.equal(batch.obs, same.obs) and not torch.equal(batch.obs[:2], other.obs[:2])
    assert len(batch) == 800 and not batch.terminated.any() and logged["train/length_mean"] == 200
    assert (batch.next_obs - batch.obs)[:, :2].norm(dim=1).max() < 0.46  # the pendulum's top speed
    assert logged["train/return_mean"] == pytest.approx(batch.reward.sum().item() / 4, rel=1e-4)


def test_envpools_dm_control_tasks_pass_their_resets_and_can_be_filmed():
    batch, logged = collect("envpool/CartpoleSwingup-v1", 2 * 12, env_kwargs={"max_episode_steps": 5})
    assert len(batch) == 20 and logged["train/return_mean"] == pytest.approx(batch.reward.sum().item() / 4, rel=1e-4)
    check_can_film(EnvFactory("envpool/CartPole-v1"))


@pytest.mark.parametrize("continuous", [True, False])
def test_the_players_of_vmas_become_a_team_whose_time_limits_keep_their_true_last_observations(continuous):
    options = {"n_agents": 3, "max_steps": 5, "continuous_actions": continuous}
    agent = lit_rl.SAC(**SMALL)
    data = fit(agent, "vmas/navigation", 24, [Evaluation(3, 2)], warmup_steps=20, env_kwargs=options)
    batch, logged = all_transitions(data), agent.trainer.callback_metrics
    assert agent.spaces.players == ("agent_0", "agent_1", "agent_2") and len(batch) == 72 and agent.global_step
    assert (batch.next_obs - batch.obs)[:, :2].abs().max() < 0.1 and not batch.terminated.any()
    assert (logged["train/episodes"], logged["train/length_mean"], logged["eval/length_mean"]) == (4, 5, 5)


def test_evaluating_vmas_leaves_the_training_episodes_alone():
    def rows(episodes):
        torch.manual_seed(0)
        options = {"env_kwargs": {"max_steps": 3}, "warmup_steps": 24, "steps_per_epoch": 6}
        return all_transitions(fit(lit_rl.SAC(**SMALL), "vmas/navigation", 24, [Evaluation(episodes)], **options)).obs

    assert torch.equal(rows(0), rows(2))


@pytest.mark.parametrize("auto_reset", [False, True])
def test_mjlab(auto_reset, recwarn):
    pytest.importorskip("mjlab")  # its pins on MuJoCo and torchvision keep it out of the test-all extra
    options = {"env_kwargs": {"episode_length_s": 0.25, "auto_reset": auto_reset}}
    batch, logged = collect("mjlab/Mjlab-Cartpole-Balance", 20, action_range=[-1, 1], **options)
    assert logged["train/length_mean"] == logged["eval/length_mean"] == 5 and set(batch.obs.keys()) == {"actor"}
    assert len(batch) == (16 if auto_reset else 20) and not batch.terminated.any()
    assert any("left out of the loss" in str(warning.message) for warning in recwarn) == auto_reset
    data = lit_rl.RolloutDataModule("mjlab/Mjlab-Cartpole-Balance", 16, num_envs=2, rollout_length=8, **options)
    make_trainer().fit(agent := lit_rl.PPO(), data)
    assert agent.global_step == 40


def test_atari_loads_its_rom_once_and_still_resumes_exactly(monkeypatch):
    from ale_py.env import AtariEnv

    loads, load = [], AtariEnv.load_game
    monkeypatch.setattr(AtariEnv, "load_game", lambda self: loads.append(load(self)))
    kwargs = "--data.env_kwargs={obs_type: ram, max_episode_steps: 25, repeat_action_probability: 0.5}"
    flags = ["fit", "--model=DQN", "--data.env=ALE/SpaceInvaders-v5", kwargs, *TINY_RUN, "--evaluation.episodes=0"]
    flags += [STEADY, "--model.exploration.decay_steps=100"]
    succeed(*flags, "--run_dir=whole")
    assert len(loads) == 4  # each of two copies when it is made, and at its first reset
    succeed(*flags, "--run_dir=run", "--data.total_steps=80")
    for steps in (160, 240):
        succeed("fit", "--resume=run", f"--data.total_steps={steps}")
    assert_same_weights("run", "whole")


def test_metaworld_s_goals_follow_the_seed_and_its_expert_earns_one_at_the_end():
    policy = pytest.importorskip("metaworld.policies").ENV_POLICY_MAP["push-v3"]()
    env = EnvFactory("metaworld/push-v3", {"sparse": True})()
    (first, _), (other, _), (obs, _) = (env.reset(seed=seed) for seed in (0, 1, 0))
    assert (obs == first).all() and (obs[-3:-1] != other[-3:-1]).all()
    rewards, terminated = [], False
    while not terminated and len(rewards) < 150:
        obs, reward, terminated, _, info = env.step(policy.get_action(obs).clip(-1, 1))
        rewards.append(reward)
    assert terminated and info["success"] and rewards[-1] == sum(rewards) == 1
    assert np.linalg.norm(obs[4:7] - obs[-3:]) <= 0.05


def test_pixels_without_shadows_have_a_brighter_floor_and_the_same_sky():
    pictures = []
    for shadows in (True, False):
        wrapper = {"class_path": "PixelObservation", "init_args": {"size": 32, "shadows": shadows}}
        with EnvFactory("dm_control/cartpole-swingup-v0", wrappers=[wrapper])() as env:
            pictures.append(env.reset(seed=0)[0]["camera0"].astype(int))
    brighter = (pictures[1] - pictures[0]).sum(-1)
    assert brighter[24:].max() > 60
    assert abs(brighter[:12]).max() == 0
