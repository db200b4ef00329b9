"""The speed of IC3Net, and of PPO beside Stable-Baselines3's."""

import statistics
import tempfile
import time

import lightning as L
import stable_baselines3 as sb3
import torch
from lit_rl.callbacks import Evaluation
from side_by_side import SLICES, make_trainer
from stable_baselines3.common.env_util import make_vec_env

import lit_rl

# Environments, rollout length, batch size and passes.
PPO_SETTINGS = [("CartPole-v1", 1, 2048, 64, 10), ("CartPole-v1", 8, 128, 256, 4), ("Pendulum-v1", 4, 512, 64, 10)]


class _EachEpoch(L.Callback):
    """Times each epoch but the first, and after each lets the peer do the same work."""

    def __init__(self, peer_work):
        self.peer_work, self.ours, self.peers, self.since = peer_work, [], [], None

    def on_train_epoch_end(self, trainer, agent):
        paused, steps = time.perf_counter(), trainer.datamodule.env_steps
        torch.set_flush_denormal(False)  # the peer runs as it would on its own
        self.peer_work()
        torch.set_flush_denormal(True)
        if self.since is not None:
            self.ours.append((steps - self.steps) / (paused - self.since))
            self.peers.append((steps - self.steps) / (time.perf_counter() - paused))
        self.since, self.steps = time.perf_counter(), steps


def rates(agent, env, slice_steps, peer_work=lambda: None, **options):
    """Environment steps a second in each slice, for both sides. Ours also saves a checkpoint in each."""
    timer = _EachEpoch(peer_work)
    data = lit_rl.RolloutDataModule(env, (SLICES + 1) * slice_steps, steps_per_epoch=slice_steps, **options)
    with tempfile.TemporaryDirectory() as directory:
        make_trainer(directory, "cpu", timer, Evaluation(episodes=0)).fit(agent, data)
    return timer.ours, timer.peers


def ppo_row(env, num_envs, length, batch_size, passes):
    peer = sb3.PPO("MlpPolicy", make_vec_env(env, num_envs), 3e-4, length, batch_size, passes, device="cpu")
    ours, peers = rates(
        lit_rl.PPO(lr=3e-4, passes=passes),
        env,
        4096,
        lambda: peer.learn(4096, reset_num_timesteps=False),
        num_envs=num_envs,
        rollout_length=length,
        batch_size=batch_size,
    )
    ratio = statistics.median(one / other for one, other in zip(ours, peers, strict=True))
    work = f"PPO, 64×64, {env}, {num_envs} × {length} steps, batch {batch_size}, {passes} passes"
    return [work, f"{statistics.median(ours):,.0f}", f"{statistics.median(peers):,.0f}", f"**{ratio:.2f}×**"]


def measure(options):
    ours, _ = rates(lit_rl.IC3Net(hidden_size=128), "lit_rl/PredatorPrey-v0", 20_000, num_envs=64)
    rows = [["IC3Net, width 128, easy Predator-Prey, 64 environments", f"**{statistics.median(ours):,.0f}**", "", ""]]
    rows += [ppo_row(*settings) for settings in PPO_SETTINGS]
    return ["Work", "lit_rl, steps a second", "Stable-Baselines3", "Ratio"], rows
