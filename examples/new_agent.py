"""A new agent. Replay, n-step returns, priorities, target updates, DDP, resume and export come with the base class.

PYTHONPATH=examples lit-rl fit --model new_agent.ExpectedSarsa --data.env CartPole-v1 --data.total_steps 2e4
"""

import torch
from torch import nn

import lit_rl
from lit_rl.functional import bellman_target, masked_argmax, masked_log_softmax, pick, weighted_mean


class ExpectedSarsa(lit_rl.OffPolicyAgent):
    """Learns the values of a softmax policy, for a Discrete action space."""

    pure = True  # its methods read only tensors and attributes, so a long run may compile them

    def __init__(self, temperature: float = 0.1, width: int = 64, **kwargs):
        """Further options are those of `OffPolicyAgent`.

        Args:
            temperature: Of the softmax over values, in reward units.
            width: Of the hidden layer.
        """
        super().__init__(**kwargs)
        self.temperature = temperature
        self.width = width

    def make_networks(self, features):
        """`critic` gets a copy, `target_critic`, that follows it."""
        actions = int(self.spaces.action_space.n)
        self.critic = nn.Sequential(nn.Linear(features, self.width), nn.ReLU(), nn.Linear(self.width, actions))

    def loss(self, batch):
        temperature = self.temperature * self.reward_unit
        with torch.no_grad():
            following = self.target_critic(self.target_features(batch.next_obs))
            policy = masked_log_softmax(following / temperature, batch.next_mask).exp()
            target = bellman_target(batch.reward * self.reward_scale, batch.discount, (policy * following).sum(-1))
        values = pick(self.critic(self.features(batch.obs)), batch.action[:, 0])
        errors = values - target
        return lit_rl.Loss(weighted_mean(errors.square(), batch.weight), errors.abs(), {"q": values.detach()})

    def act(self, obs, mask, exploring):
        scores = self.critic(self.features(obs)) / (self.temperature * self.reward_unit)
        if exploring:  # with Gumbel noise, the best score is a sample of the softmax
            scores = scores - torch.empty_like(scores).exponential_().log()
        return masked_argmax(scores, mask).unsqueeze(1)
