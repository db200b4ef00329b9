"""The same work for lit_rl and its peers: network, batch, environments and updates for each step."""

from collections.abc import Callable
from typing import NamedTuple

ENDLESS = 10**7
WARMUP_STEPS = 512
CAPACITY = 100_000
EPSILON = 0.05
ATARI = {"env": "ALE/Pong-v5", "env_kwargs": {"frameskip": 1}, "wrappers": ["AtariPreprocessing"], "frame_stack": 4}
PONG_DATA = {**ATARI, "num_envs": 1, "batch_size": 32, "updates_per_step": 0.25}
# The peers neither scale their inputs and rewards nor lower their learning rate.
UNADAPTED = {"normalize_obs": False, "reward_scale": 1.0, "lr_scheduler": None}
# Plain one-step Q-learning with hard target copies, as the peers have it.
PLAIN = {
    "dueling": False,
    "double": False,
    "layer_norm": False,
    "n_step": 1,
    "lr": 1e-4,
    "target_tau": 1.0,
    "exploration": {"class_path": "EpsilonGreedy", "init_args": {"start": EPSILON, "end": EPSILON}},
}
PEER = {
    "learning_rate": 1e-4,
    "learning_starts": WARMUP_STEPS,
    "buffer_size": CAPACITY,
    "target_update_interval": 1000,
    "exploration_initial_eps": EPSILON,
    "exploration_final_eps": EPSILON,
}

# Where we step a native vector environment, these peers are timed both on that and on their usual copies.
BOTH_WAYS = ("sb3", "sb3-native", "sbx", "sbx-native")
# XLA's older CPU runtime is faster on some rows, and slower on others.
REJAX = ("rejax", "rejax-legacy")


class Work(NamedTuple):
    """One row of a comparison."""

    name: str
    agent: str
    options: dict
    data: dict
    peer: Callable | None = None  # takes the peer's module, and a function that makes `num_envs` copies of an id
    slice_steps: int = 0
    peers: tuple[str, ...] = ("sb3", "sbx")


def counted(number, thing):
    return f"{number} {thing}" if number == 1 else f"{number} {thing}s"


def dqn(width, batch, period, slice_steps, num_envs=1, collect_steps=None, vectorization="sync", peers=("sb3", "sbx")):
    collect_steps = collect_steps or period
    updates = collect_steps // period
    network = {"net_arch": [width, width]}
    theirs = {"train_freq": collect_steps // num_envs, "gradient_steps": updates, **PEER}
    envs = counted(num_envs, "native environment" if vectorization == "native" else "environment")
    return Work(
        f"DQN {width}×{width}, batch {batch}, {envs}, {collect_steps} steps and then {counted(updates, 'update')}",
        "DQN",
        {
            "hidden_sizes": [width, width],
            "target_every_updates": 1000 // period,
            "kappa": 1.0,
            "max_grad_norm": 10,
            **PLAIN,
        },
        {
            "env": "CartPole-v1",
            "num_envs": num_envs,
            "batch_size": batch,
            "updates_per_step": 1 / period,
            "collect_steps": collect_steps,
            "vectorization": vectorization,
        },
        lambda peer, copies: peer.DQN(
            "MlpPolicy", copies("CartPole-v1", num_envs), batch_size=batch, policy_kwargs=network, **theirs
        ),
        slice_steps,
        peers,
    )


def sac(width, batch, slice_steps, peers=("sb3", "sbx")):
    sizes = [width, width]
    theirs = {"learning_starts": WARMUP_STEPS, "batch_size": batch}
    return Work(
        f"SAC {width}×{width}, batch {batch}, Pendulum, an update a step",
        "SAC",
        {"hidden_sizes": sizes, "lr": 1e-3, "target_tau": 0.005, "temperature": 1.0, "layer_norm": False},
        {"env": "Pendulum-v1", "num_envs": 1, "batch_size": batch, "updates_per_step": 1},
        lambda peer, copies: peer.SAC(
            "MlpPolicy", copies("Pendulum-v1", 1), 1e-3, policy_kwargs={"net_arch": sizes}, **theirs
        ),
        slice_steps,
        peers,
    )


def ppo(num_envs, length, batch, slice_steps, vectorization="sync", peers=("sb3", "sbx")):
    return Work(
        f"PPO 64×64, {num_envs:,} × {length} steps, batch {batch:,}, 4 passes",
        "PPO",
        {"lr": 3e-4, "passes": 4, "normalize_values": False},
        {
            "env": "CartPole-v1",
            "num_envs": num_envs,
            "rollout_length": length,
            "batch_size": batch,
            "vectorization": vectorization,
        },
        lambda peer, copies: peer.PPO("MlpPolicy", copies("CartPole-v1", num_envs), 3e-4, length, batch, 4),
        slice_steps,
        peers,
    )


def recurrent_ppo():
    """The peer's policy and value also share one LSTM."""
    env_id = "popgym-RepeatPreviousEasy-v0"
    network = {"net_arch": [64], "lstm_hidden_size": 64}

    def peer(module, copies):
        import popgym  # noqa: F401

        options = {**network, "shared_lstm": True, "enable_critic_lstm": False}
        return module.RecurrentPPO("MlpLstmPolicy", copies(env_id, 64), 3e-3, 32, 512, 4, policy_kwargs=options)

    memory = {"sequence_length": 16}
    return Work(
        "PPO with an LSTM of 64, POPGym, 64 × 32 steps, batch 512, 4 passes",
        "PPO",
        {"lr": 3e-3, "passes": 4, "normalize_values": False, "hidden_sizes": [64], "recurrence": memory},
        {"env": env_id, "num_envs": 64, "rollout_length": 32, "batch_size": 512},
        peer,
        2048,
        ("sb3-contrib",),
    )


def pong_peer(peer, _=None, buffer_size=CAPACITY):
    import ale_py
    import gymnasium as gym
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    gym.register_envs(ale_py)
    env = VecFrameStack(make_atari_env("ALE/Pong-v5", env_kwargs={"frameskip": 1}), 4)
    return peer.DQN("CnnPolicy", env, batch_size=32, train_freq=4, **{**PEER, "buffer_size": buffer_size})


WORKLOADS = {
    "dqn": dqn(64, 32, 4, 1000),
    "dqn-8": dqn(64, 32, 4, 2560, num_envs=8, collect_steps=256),
    "dqn-native": dqn(64, 32, 4, 2560, num_envs=8, vectorization="native", collect_steps=8, peers=(*BOTH_WAYS, *REJAX)),
    "sac-small": sac(64, 100, 500, peers=("sb3", "sbx", "rltools", *REJAX)),
    "sac": sac(256, 256, 30),
    "ppo": ppo(8, 128, 256, 4096, peers=("sb3", "sbx", *REJAX)),
    "ppo-1024": ppo(1024, 32, 4096, 32768, "native", BOTH_WAYS),
    "ppo-lstm": recurrent_ppo(),
    "pong-dqn": Work(
        "DQN, Pong, Nature CNN, batch 32, 4 steps and then 1 update",
        "DQN",
        {"hidden_sizes": [512], "target_every_updates": 250, "kappa": 1.0, "max_grad_norm": 10, **PLAIN},
        PONG_DATA,
        pong_peer,
        40,
        ("sb3",),
    ),
}
