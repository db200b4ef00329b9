"""Your own environment, with action masks.

python examples/masked_env.py
PYTHONPATH=examples lit-rl fit --model DQN --data.env masked_env:Knapsack-v0 --data.total_steps 6000
"""

import gymnasium as gym
import lightning as L
import numpy as np

import lit_rl

WEIGHTS, VALUES, LIMIT = np.array([5, 4, 3, 2, 1]), np.array([9, 7, 5, 2, 1]), 7


class Knapsack(gym.Env):
    """Pack one item a step. Taking the most valuable first gets 11, and the best is 12."""

    observation_space = gym.spaces.MultiBinary(len(WEIGHTS))
    action_space = gym.spaces.Discrete(len(WEIGHTS))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)  # draw any randomness from self.np_random, so that runs resume exactly
        self.packed = np.zeros(len(WEIGHTS), np.int8)
        return self.packed.copy(), {"action_mask": self.fitting()}

    def step(self, action):
        self.packed[action] = 1
        mask = self.fitting()
        return self.packed.copy(), float(VALUES[action]), not mask.any(), False, {"action_mask": mask}

    def fitting(self):
        return (self.packed == 0) & (self.packed @ WEIGHTS + WEIGHTS <= LIMIT)


gym.register("Knapsack-v0", Knapsack)

if __name__ == "__main__":
    L.seed_everything(0)
    agent = lit_rl.DQN(n_step=1, target_tau=0.1)
    L.Trainer(max_epochs=-1, logger=False, enable_checkpointing=False).fit(
        agent, lit_rl.ReplayDataModule(Knapsack, 4000)
    )
    obs, info = Knapsack().reset()
    print("Value of each first item:", agent.q_values(obs, info["action_mask"]).round(1))
