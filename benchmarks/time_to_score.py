"""Training time until a score is reached, each side with its own tuned settings. Evaluation is not timed."""

import math
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import lightning as L
import stable_baselines3 as sb3
from lit_rl.callbacks import Evaluation
from sides import make_trainer
from stable_baselines3.common.callbacks import BaseCallback

from lit_rl.cli.arguments import read_request
from lit_rl.cli.parser import FitCLI

EPISODES = 10


class Race(NamedTuple):
    config: str
    peer_name: str
    peer: Callable  # takes the seed and the device
    env: str
    score: float
    every_steps: int
    most_steps: int
    seeds: int


def zoo_dqn(seed, device):
    """RL Baselines3 Zoo's settings for CartPole-v1."""
    return sb3.DQN(
        "MlpPolicy",
        "CartPole-v1",
        learning_rate=2.3e-3,
        batch_size=64,
        buffer_size=100_000,
        learning_starts=1000,
        target_update_interval=10,
        train_freq=256,
        gradient_steps=128,
        exploration_fraction=0.16,
        exploration_final_eps=0.04,
        policy_kwargs={"net_arch": [256, 256]},
        seed=seed,
        device=device,
    )


def default_sac(seed, device):
    return sb3.SAC("MlpPolicy", "Pendulum-v1", learning_rate=1e-3, seed=seed, device=device)


RACES = {
    "cartpole": Race("cartpole/dqn-quick", "DQN, RL Zoo's settings", zoo_dqn, "CartPole-v1", 475, 1000, 50_000, 5),
    "pendulum": Race("pendulum/cqn", "SAC, lr 1e-3", default_sac, "Pendulum-v1", -200, 500, 15_000, 3),
}


class Stopwatch:
    """Scores either side on the same episodes, and stops for as long as that takes."""

    def __init__(self, race):
        self.race, self.seconds, self.next_look = race, math.inf, race.every_steps
        self.envs = gym.make_vec(race.env, EPISODES, vectorization_mode="sync")
        self.started = time.perf_counter()

    def has_won(self, policy, steps):
        if steps < self.next_look:
            return False
        paused, self.next_look = time.perf_counter(), self.next_look + self.race.every_steps
        obs, totals, playing = self.envs.reset(seed=1_000_000)[0], 0.0, True
        while playing is True or playing.any():
            obs, rewards, terminated, truncated, _ = self.envs.step(policy.predict(obs, deterministic=True)[0])
            totals, playing = totals + rewards * playing, playing & ~(terminated | truncated)
        if totals.mean() >= self.race.score:
            self.seconds = paused - self.started
        self.started += time.perf_counter() - paused
        return self.seconds < math.inf


def ours(race, seed, device):
    cli = FitCLI(read_request(["--config", race.config, f"--seed_everything={seed}"]))
    made, watch = cli.parser.instantiate(cli.config), Stopwatch(race)

    def look(trainer, agent, *_):
        trainer.should_stop |= watch.has_won(agent, trainer.datamodule.env_steps)

    with tempfile.TemporaryDirectory() as directory:
        callback = L.pytorch.callbacks.LambdaCallback(on_train_batch_end=look)
        make_trainer(directory, device, callback, Evaluation(episodes=0)).fit(made.model, made.data)
    return watch.seconds


def theirs(race, seed, device):
    class Look(BaseCallback):
        def _on_step(self):
            return not watch.has_won(self.model, self.num_timesteps)

    model, watch = race.peer(seed, device), Stopwatch(race)
    model.learn(race.most_steps, Look())
    return watch.seconds


def measure(options):
    rows = []
    for race in (RACES[name] for name in options.only or RACES):
        pairs = [[side(race, seed, options.device) for side in (ours, theirs)] for seed in range(race.seeds)]
        sides = list(zip(*pairs, strict=True))
        medians = [statistics.median(side) for side in sides]
        cells = [f"{statistics.median(side):.1f} ({', '.join(f'{s:.0f}' for s in side)})" for side in sides]
        name = f"{race.env} to {race.score}: `{race.config}` beside {race.peer_name}"
        rows.append([name, *(cell.replace("inf", "never") for cell in cells), f"**{medians[1] / medians[0]:.1f}×**"])
        print(*rows[-1], sep=" | ", flush=True)
    return ["Race", "lit_rl: median (seeds 0, 1, …) in s", "Stable-Baselines3", "Sooner"], rows
