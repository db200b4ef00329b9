"""Your own encoder. It is named by its class, so that `lit_rl.load` can make it again.

python examples/custom_encoder.py
PYTHONPATH=examples lit-rl fit --config cartpole/dqn --model.encoder custom_encoder.FourierFeatures
"""

import lightning as L
import torch
from torch import nn

import lit_rl


class FourierFeatures(nn.Module):
    """An observation, beside the sines and cosines of learned projections of it."""

    def __init__(self, observation_space, frequencies=16):
        super().__init__()
        self.project = nn.Linear(observation_space.shape[0], frequencies)

    def forward(self, obs):
        angles = self.project(obs)
        return torch.cat([obs, angles.sin(), angles.cos()], dim=1)


if __name__ == "__main__":
    L.seed_everything(0)
    agent = lit_rl.PPO(encoder=FourierFeatures)
    trainer = L.Trainer(max_epochs=-1, logger=False, enable_checkpointing=False)
    trainer.fit(agent, lit_rl.RolloutDataModule("CartPole-v1", 15_000))
    print(f"Score: {trainer.callback_metrics['eval/return_mean']:.0f}")
