"""Makes the data that the `cartpole-offline` and `mountaincar-sparse` configs learn from.

python examples/make_datasets.py    # writes datasets/cartpole-mixed.npz and datasets/mountaincar-demos.npz
"""

from pathlib import Path

import gymnasium as gym
import numpy as np

from lit_rl.envs import SuccessReward


def balance(obs, rng, episode):
    """A linear controller, of whose actions 0% to 100% are random, depending on the episode."""
    if rng.random() < [0.0, 0.6, 0.7, 0.8, 0.9, 1.0, 1.0, 1.0, 1.0, 1.0][episode % 10]:
        return int(rng.integers(2))
    return int(obs @ [0.1, 0.3, 3.0, 1.0] > 0)


def swing(obs, rng, episode):
    """Pushes the way that the car is going, with an unsteady hand."""
    return np.clip(0.8 * np.sign(obs[1:]) + rng.normal(0, 0.2, 1), -1, 1).astype(np.float32)


def record(env, policy, episodes, path):
    if path.exists():
        print(f"{path} exists, and is left as it is.")
        return
    rng, steps = np.random.default_rng(0), []
    for episode in range(episodes):
        (obs, _), done = env.reset(seed=episode), False
        while not done:
            action = policy(obs, rng, episode)
            following, reward, terminated, truncated, _ = env.step(action)
            steps.append((obs, action, reward, following, terminated, truncated))
            obs, done = following, terminated or truncated
    names = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
    arrays = {name: np.array(column) for name, column in zip(names, zip(*steps, strict=True), strict=True)}
    path.parent.mkdir(exist_ok=True)
    np.savez(path, **arrays)
    print(f"{path}: {episodes} episodes, {len(steps):,} steps, mean return {arrays['rewards'].sum() / episodes:.1f}")


if __name__ == "__main__":
    record(gym.make("CartPole-v1"), balance, 300, Path("datasets/cartpole-mixed.npz"))
    record(SuccessReward(gym.make("MountainCarContinuous-v0")), swing, 20, Path("datasets/mountaincar-demos.npz"))
