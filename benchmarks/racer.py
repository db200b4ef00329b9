"""One side of a race to a score, as a process: `python racer.py RACE SIDE SEED`. It prints its seconds of training."""

import importlib
import math
import sys
import tempfile
from collections.abc import Callable
from typing import NamedTuple

from sides import PEERS, keep_to_one_core, make_trainer, mean_score, processor_time, watching


class Race(NamedTuple):
    name: str
    config: str
    peer: Callable  # takes the peer's module and the seed
    env: str
    score: float
    every_steps: int
    most_steps: int
    seeds: int
    passes_in_a_row: int = 1
    sides: tuple[str, ...] = ("ours", "sb3")
    episodes: int = 10
    by_success: bool = False  # the score is a success rate


def quick_dqn(peer, seed):
    """The settings of `cartpole/dqn-quick`, as far as the peers have them. They win sooner so than with RL Zoo's."""
    from gymnasium.wrappers import TransformReward
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    # SBX's DQN follows no schedule, and pays for each call. A lower rate and four updates at a time serve it better.
    is_sbx = peer.__name__ == "sbx"
    envs = make_vec_env("CartPole-v1", 16, wrapper_class=TransformReward, wrapper_kwargs={"func": lambda r: r / 10})
    return peer.DQN(
        "MlpPolicy",
        VecNormalize(envs, norm_reward=False),
        learning_rate=2e-3 if is_sbx else lambda remaining: 5e-3 * (0.02 + 0.98 * remaining),
        batch_size=128,
        buffer_size=100_000,
        learning_starts=1000,
        gamma=0.995,
        n_steps=10,
        tau=0.2,
        target_update_interval=16,
        train_freq=4 if is_sbx else 1,
        gradient_steps=4 if is_sbx else 1,
        exploration_fraction=0.1,
        exploration_final_eps=0.05,
        policy_kwargs={"net_arch": [64, 64]},
        seed=seed,
    )


def zoo_sac(peer, seed):
    """RL Baselines3 Zoo's settings for Pendulum-v1."""
    return peer.SAC("MlpPolicy", "Pendulum-v1", learning_rate=1e-3, seed=seed)


def zoo_sac_with_her(peer, seed):
    """RL Baselines3 Zoo's settings for FetchReach."""
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    options = {"learning_rate": 1e-3, "gamma": 0.95, "learning_starts": 1000, "policy_kwargs": {"net_arch": [64, 64]}}
    envs = VecNormalize(make_vec_env(FETCH_REACH))
    return peer.SAC("MultiInputPolicy", envs, replay_buffer_class=peer.HerReplayBuffer, seed=seed, **options)


FETCH_REACH = "gymnasium_robotics:FetchReach-v4"
RACES = {
    "cartpole": Race(
        name="CartPole",
        config="cartpole/dqn-quick",
        peer=quick_dqn,
        env="CartPole-v1",
        score=475,
        every_steps=1000,
        most_steps=50_000,
        seeds=10,
        passes_in_a_row=3,
        sides=("ours", "sb3", "sbx"),
    ),
    "pendulum": Race(
        name="Pendulum",
        config="pendulum/cqn",
        peer=zoo_sac,
        env="Pendulum-v1",
        score=-200,
        every_steps=500,
        most_steps=15_000,
        seeds=3,
    ),
    "fetch-reach": Race(
        name="FetchReach",
        config="fetch-reach/sac",
        peer=zoo_sac_with_her,
        env=FETCH_REACH,
        score=0.95,
        every_steps=500,
        most_steps=20_000,
        seeds=3,
        episodes=20,
        by_success=True,
    ),
}


class Stopwatch:
    """Scores every side on the same episodes, and stops for as long as that takes."""

    def __init__(self, race):
        import gymnasium as gym

        self.race = race
        self.seconds = math.inf
        self.next_look = race.every_steps
        self.passes = 0
        self.envs = gym.make_vec(race.env, race.episodes, vectorization_mode="sync")
        self.started = processor_time()

    def has_won(self, policy, steps, normalized=lambda obs: obs):
        if steps < self.next_look:
            return False
        paused = processor_time()
        self.next_look += self.race.every_steps
        score = mean_score(
            self.envs, lambda obs: policy.predict(normalized(obs), deterministic=True)[0], self.race.by_success
        )
        self.passes = self.passes + 1 if score >= self.race.score else 0
        if self.passes == self.race.passes_in_a_row:
            self.seconds = paused - self.started
        self.started += processor_time() - paused
        return self.seconds < math.inf


def ours(race, seed):
    from lit_rl.callbacks import Evaluation

    from lit_rl.cli.arguments import read_request
    from lit_rl.cli.parser import FitCLI

    cli = FitCLI(read_request([f"--config={race.config}", f"--seed_everything={seed}"]))
    made = cli.parser.instantiate(cli.config)
    watch = Stopwatch(race)

    def look():
        trainer.should_stop = trainer.should_stop or watch.has_won(made.model, made.data.env_steps)

    with tempfile.TemporaryDirectory() as directory:
        trainer = make_trainer(directory, "cpu", watching(made.model, look), Evaluation(episodes=0))
        trainer.fit(made.model, made.data)
    return watch.seconds


def theirs(race, seed, peer):
    from stable_baselines3.common.callbacks import BaseCallback

    class Look(BaseCallback):
        def _on_step(self):
            return not watch.has_won(model, self.num_timesteps, getattr(model.env, "normalize_obs", lambda obs: obs))

    model = race.peer(peer, seed)
    watch = Stopwatch(race)
    model.learn(race.most_steps, Look())
    return watch.seconds


def main(name, side, seed):
    keep_to_one_core()
    if side in PEERS:
        print(theirs(RACES[name], int(seed), importlib.import_module(PEERS[side])))
    else:
        print(ours(RACES[name], int(seed)))


if __name__ == "__main__":
    main(*sys.argv[1:])
