"""The same work for lit_rl and for Stable-Baselines3: network, batch, environments and updates per step."""

import functools

import gymnasium as gym
import sb3_contrib
import stable_baselines3 as sb3
from side_by_side import WARMUP_STEPS, Work
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

import lit_rl

EPSILON = 0.05
# Plain one-step Q-learning with hard target copies, as Stable-Baselines3 has it.
PLAIN = {
    "dueling": False,
    "double": False,
    "layer_norm": False,
    "n_step": 1,
    "lr": 1e-4,
    "target_tau": 1.0,
    "exploration": lit_rl.EpsilonGreedy(EPSILON, EPSILON),
}
PEER = {
    "learning_rate": 1e-4,
    "learning_starts": WARMUP_STEPS,
    "buffer_size": 100_000,
    "target_update_interval": 1000,
    "exploration_initial_eps": EPSILON,
    "exploration_final_eps": EPSILON,
}
ATARI = {
    "env": "ALE/Pong-v5",
    "env_kwargs": {"frameskip": 1},
    "wrappers": ["AtariPreprocessing"],
    "frame_stack": 4,
}


def cartpole(name, width, batch, period, slice_steps, quantiles=None):
    ours = {"hidden_sizes": [width, width], "target_every_updates": 1000 // period, **PLAIN}
    network = {"net_arch": [width, width]}
    if quantiles is None:
        agent, peer = functools.partial(lit_rl.DQN, kappa=1.0, max_grad_norm=10, **ours), sb3.DQN
    else:
        agent, peer = functools.partial(lit_rl.QRDQN, quantiles=quantiles, **ours), sb3_contrib.QRDQN
        network["n_quantiles"] = quantiles
    theirs = {"batch_size": batch, "train_freq": period, "policy_kwargs": network, **PEER}
    return Work(
        f"{name}, {width}×{width}, batch {batch}, 1 update per {period} steps",
        agent,
        {"env": "CartPole-v1", "num_envs": 1, "batch_size": batch, "updates_per_step": 1 / period},
        lambda device: peer("MlpPolicy", "CartPole-v1", device=device, **theirs),
        slice_steps,
    )


def pong_peer(device, buffer_size=100_000):
    import ale_py

    gym.register_envs(ale_py)
    env = VecFrameStack(make_atari_env("ALE/Pong-v5", env_kwargs={"frameskip": 1}), 4)
    return sb3.DQN("CnnPolicy", env, batch_size=32, train_freq=4, device=device, **{**PEER, "buffer_size": buffer_size})


PONG_DATA = {**ATARI, "num_envs": 1, "batch_size": 32, "updates_per_step": 0.25}
WORKLOADS = {
    "dqn-64": cartpole("DQN", 64, 32, 4, 1000),
    "dqn-256": cartpole("DQN", 256, 64, 2, 400),
    "qrdqn-256": cartpole("QR-DQN with 32 quantiles", 256, 64, 2, 400, quantiles=32),
    "sac": Work(
        "SAC, 256×256, batch 256, 1 update per step",
        functools.partial(lit_rl.SAC, hidden_sizes=[256, 256], lr=1e-3, target_tau=0.005, temperature=1.0),
        {"env": "Pendulum-v1", "num_envs": 1, "batch_size": 256, "updates_per_step": 1},
        lambda device: sb3.SAC("MlpPolicy", "Pendulum-v1", 1e-3, learning_starts=WARMUP_STEPS, device=device),
        40,
    ),
    "pong-dqn": Work(
        "DQN, Pong, Nature CNN, batch 32, 1 update per 4 steps",
        functools.partial(
            lit_rl.DQN, kappa=1.0, hidden_sizes=[512], max_grad_norm=10, target_every_updates=250, **PLAIN
        ),
        PONG_DATA,
        pong_peer,
        60,
    ),
    "pong-rainbow": Work(
        "Rainbow beside the peer's DQN, Pong, as above",
        functools.partial(lit_rl.Rainbow, hidden_sizes=[512], lr=1e-4, target_tau=1.0, target_every_updates=250),
        PONG_DATA,
        pong_peer,
        60,
    ),
}
