"""Makes the data that the `-offline`, `mountaincar-sparse` and `slalom` configs learn from, with scripted controllers.

python examples/make_datasets.py           # those for CartPole, MountainCar, Pendulum and the slalom, in datasets/
python examples/make_datasets.py hopper    # hopper-mixed.npz; needs the `mujoco` extra
"""

import itertools
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np

from lit_rl.envs import Slalom, SlalomDemonstrator, SuccessReward


def balance(obs, rng, episode):
    """A linear controller, of whose actions 0% to 100% are random, depending on the episode."""
    if rng.random() < [0.0, 0.6, 0.7, 0.8, 0.9, 1.0, 1.0, 1.0, 1.0, 1.0][episode % 10]:
        return int(rng.integers(2))
    return int(obs @ [0.1, 0.3, 3.0, 1.0] > 0)


def swing(obs, rng, episode):
    """Pushes the way that the car is going, with an unsteady hand."""
    return np.clip(0.8 * np.sign(obs[1:]) + rng.normal(0, 0.2, 1), -1, 1).astype(np.float32)


def swing_up(obs, rng, episode):
    """Pumps energy into the pendulum and catches it at the top. 0% to 100% of its actions are random, by episode."""
    if rng.random() < [0.0, 0.5, 0.7, 0.9, 1.0][episode % 5]:
        return rng.uniform(-2, 2, 1).astype(np.float32)
    cos, sin, speed = obs
    lacking_energy = 15 * (1 - cos) - speed**2 / 2
    return np.float32([-10 * sin - 2 * speed if cos > 0.85 else lacking_energy * np.copysign(1, speed)]).clip(-2, 2)


# Found by augmented random search (Mania et al., 2018).
HOP_CENTRE = np.array([1.24, -0.05, -0.2, -0.4, 0.25, 1.28, -0.18, 0.0, -0.27, -0.37, -0.22])
HOP_GAINS = np.array(
    [
        [0.18, -3.44, -0.48, 0.69, -0.19, -0.1, 0.16, -0.62, 0.05, 0.06, 0.02],
        [-0.59, -4.21, -0.7, -0.1, 0.19, 0.2, 0.04, -0.35, 0.1, -0.15, 0.02],
        [0.96, 1.68, 0.7, 0.05, 0.21, -0.2, -0.12, -0.06, 0.15, -0.14, -0.02],
    ]
)


def hop(obs, rng, episode):
    """A linear controller with some noise. In three episodes of four it also leans one way, and soon falls."""
    lean = np.random.default_rng(episode).normal(0, [0.0, 0.2, 0.4, 0.8][episode % 4], 3)
    return (HOP_GAINS @ (obs - HOP_CENTRE) + lean + rng.normal(0, 0.1, 3)).clip(-1, 1).astype(np.float32)


class Weave:
    """Has a new scripted demonstrator steer through the slalom in each episode."""

    episode = None

    def __call__(self, obs, rng, episode):
        if episode != self.episode:
            self.episode = episode
            self.demonstrator = SlalomDemonstrator(rng)
        return self.demonstrator(obs)


def play(env, policy, rng, episode):
    """The steps of one episode."""
    obs, _ = env.reset(seed=episode)
    steps = []
    while True:
        action = policy(obs, rng, episode)
        following, reward, terminated, truncated, _ = env.step(action)
        steps.append((obs, action, reward, following, terminated, truncated))
        if terminated or truncated:
            return steps
        obs = following


def record(env, policy, episodes, path, only_successes=False):
    """With `only_successes`, an episode that earns nothing is played again from another start."""
    if path.exists():
        print(f"{path} exists, and is left as it is.")
        return
    rng = np.random.default_rng(0)
    played = (play(env, policy, rng, episode) for episode in itertools.count())
    kept = (steps for steps in played if not only_successes or steps[-1][2] > 0)
    steps = list(itertools.chain.from_iterable(itertools.islice(kept, episodes)))
    obs = steps[0][0]
    names = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
    arrays = {name: np.array(column) for name, column in zip(names, zip(*steps, strict=True), strict=True)}
    for name in ("observations", "next_observations") if isinstance(obs, dict) else ():
        rows = arrays.pop(name)
        arrays.update({f"{name}/{key}": np.array([row[key] for row in rows]) for key in obs})
    path.parent.mkdir(exist_ok=True)
    np.savez(path, **arrays)
    print(f"{path}: {episodes} episodes, {len(steps):,} steps, mean return {arrays['rewards'].sum() / episodes:.1f}")


def main(arguments):
    if "hopper" in arguments:
        return record(gym.make("Hopper-v5"), hop, 300, Path("datasets/hopper-mixed.npz"))
    record(gym.make("CartPole-v1"), balance, 300, Path("datasets/cartpole-mixed.npz"))
    record(SuccessReward(gym.make("MountainCarContinuous-v0")), swing, 20, Path("datasets/mountaincar-demos.npz"))
    record(gym.make("Pendulum-v1"), swing_up, 200, Path("datasets/pendulum-mixed.npz"))
    record(gym.wrappers.TimeLimit(Slalom(), 200), Weave(), 100, Path("datasets/slalom.npz"), only_successes=True)


if __name__ == "__main__":
    main(sys.argv[1:])
