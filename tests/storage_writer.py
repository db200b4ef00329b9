"""Random episodes, written into a storage."""

import gymnasium as gym
import numpy as np

from lit_rl.backend.arrays import HOST, moved
from lit_rl.data.replay.storage import Storage
from lit_rl.spaces import Spaces


class Writer:
    """Writes to a storage and to plain lists. Each observation is its row's id."""

    def __init__(self, capacity, envs=1, stack=1, arrays=HOST):
        space = gym.spaces.Box(0, np.inf, (stack,) if stack > 1 else ())
        self.storage = Storage(Spaces(space, gym.spaces.Discrete(200)), capacity, stack, envs, arrays=arrays)
        self.episodes, self.current = [], {}
        for env in range(envs):
            self.reset(env)

    def reset(self, env=0):
        self.episodes.append([])
        self.current[env] = self.episodes[-1]
        self.step(0, env=env)

    def step(self, reward, terminated=False, env=0):
        row, episode = int(self.storage.written), self.current[env]
        back = row - episode[-1][0] if episode else 0
        values = {
            "obs/": row,
            "action": row % 200,
            "reward": reward,
            "terminated": terminated,
            "back": back,
        }
        # Beside it is a row that is not to be kept.
        rows, keep = {name: np.array([1 if name == "back" else 77, value]) for name, value in values.items()}, [0, 1]
        rows["action"] = rows["action"].reshape(2, 1)
        self.storage.append(*moved((rows, np.array(keep, bool)), self.storage.arrays))
        episode.append((row, reward, terminated))

    def expected(self, n_step, length):
        stack, rows = self.storage.frame_stack, []
        for episode in self.episodes:
            ids = [row for row, _, _ in episode]
            for t in range(len(episode) - 1):
                total, discount, end = 0.0, 1.0, t
                while end < min(t + n_step, len(episode) - 1) and discount:
                    end += 1
                    total += discount * episode[end][1]
                    discount *= 0 if episode[end][2] else 0.5
                frames = [[ids[max(at - age, 0)] for age in reversed(range(stack))] for at in (t, end)]
                actions = [ids[min(t + 1 + k, len(ids) - 1)] % 200 for k in range(length)]
                rows.append((ids[t], *frames, actions, total, discount))
        return [row[1:] for row in sorted(rows) if row[0] >= self.storage.oldest_usable]


def random_writer(arrays, seed, envs, stack, steps, after_step=lambda writer: None):
    rng = np.random.default_rng(seed)
    writer = Writer(2 * envs * (stack + 2) + int(rng.integers(20)), envs, stack, arrays)
    for _ in range(steps):
        for env in range(envs):
            writer.step(int(rng.integers(8)), rng.random() < 0.15, env)
        for env in np.flatnonzero(rng.random(envs) < 0.25):
            writer.reset(env)
        after_step(writer)
    return writer
