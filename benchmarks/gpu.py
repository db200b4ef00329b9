"""A short benchmark of both paths on a GPU, with a host environment and with a tensor one. It prints a table."""

import argparse
import contextlib
import math
import time
from typing import ClassVar

import gymnasium as gym
import torch
from report import hardware, markdown
from sides import train_ours
from workloads import WORKLOADS, Work

SETTLING_UPDATES = 50  # these hold the compilation


class TensorPendulum:
    """Pendulum-v1's dynamics for many copies on one device. As Isaac Lab does, it resets on the step that ends."""

    single_observation_space = gym.spaces.Box(-8, 8, (3,))
    single_action_space = gym.spaces.Box(-2, 2, (1,))
    metadata: ClassVar = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}

    def __init__(self, num_envs, device="cpu"):
        self.num_envs, self.device = num_envs, device

    def reset(self, seed=None):
        self.angle, self.speed = 2 * torch.rand(2, self.num_envs, device=self.device) - 1
        self.angle, self.steps = self.angle * math.pi, 0
        return self.observe(), {}

    def step(self, actions):
        torque, from_top = actions[:, 0], (self.angle + math.pi) % math.tau - math.pi
        reward = -(from_top**2 + 0.1 * self.speed**2 + 0.001 * torque**2)
        self.speed = (self.speed + 0.05 * (15 * self.angle.sin() + 3 * torque)).clamp(-8, 8)
        self.angle, self.steps = self.angle + 0.05 * self.speed, self.steps + 1
        final, never, is_over = self.observe(), torch.zeros_like(reward, dtype=torch.bool), self.steps == 200
        return self.reset()[0] if is_over else final, reward, never, never | is_over, {"final_obs": final}

    def observe(self):
        return torch.stack([self.angle.cos(), self.angle.sin(), self.speed], 1)


COPIES = {"env": TensorPendulum, "num_envs": 4096, "total_steps": 10**10, "steps_per_epoch": 10**10}
ROWS = [
    WORKLOADS["dqn-8"],
    Work(
        "PPO 64×64, 4,096 tensor Pendulums × 16 steps, batch 16,384, 4 passes",
        "PPO",
        {"passes": 4},
        {**COPIES, "rollout_length": 16, "batch_size": 16384},
    ),
    Work(
        "SAC 256×256, 4,096 tensor Pendulums, batch 1,024, 2 updates for each step of all",
        "SAC",
        {"hidden_sizes": [256, 256]},
        {**COPIES, "capacity": 10**6, "batch_size": 1024, "updates_per_step": 2 / 4096},
    ),
]


class _Measured(Exception):
    pass


def rate(work, device, seconds, *, fast):
    """Environment steps a second. The device is waited for only at both ends."""
    updates, marks = 0, []

    def after_update(steps):
        nonlocal updates
        updates += 1
        if updates == SETTLING_UPDATES or (marks and time.perf_counter() > marks[0][0] + seconds):
            torch.get_device_module(device).synchronize()
            marks.append((time.perf_counter(), steps))
        if len(marks) == 2:
            raise _Measured

    with contextlib.suppress(_Measured):
        train_ours(work, after_update, fast=fast, device=device)
    (started, before), (ended, after) = marks
    return (after - before) / (ended - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    parser.add_argument("--seconds", type=float, default=5, help="for each cell")
    options = parser.parse_args()
    rows = [
        [work.name, *(f"{rate(work, options.device, options.seconds, fast=fast):,.0f}" for fast in (False, True))]
        for work in ROWS
    ]
    print("\n" + markdown(["Work", "Uncompiled, steps a second", "Fast path"], rows))
    print(f"\nMeasured on {torch.cuda.get_device_name() + ', ' if options.device == 'cuda' else ''}{hardware()}.")


if __name__ == "__main__":
    main()
