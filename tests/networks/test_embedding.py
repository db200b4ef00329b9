"""Discrete observations that are looked up."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import lit_rl
from lit_rl.spaces import Spaces

WORDS = spaces.MultiDiscrete([50, 3, 50], start=[-5, 0, -5])


def built(space, cls=lit_rl.DQN, actions=None, **options):
    agent = cls(**options)
    agent.build(Spaces(space, actions or spaces.Discrete(2)))
    return agent


@pytest.mark.parametrize("name", ["DQN", "CQN", "SAC", "TD3", "IQL", "BC", "PPO", "PQN", "IC3Net"])
def test_every_agent_looks_a_large_space_up(name):
    actions = spaces.Box(-1, 1, (1,)) if name in ("CQN", "TD3") else None
    agent = built(spaces.Discrete(5000, start=7), getattr(lit_rl, name), actions, embedding_size=4)
    (table,) = agent.encoder.parameters()
    assert table.shape == (5000, 4) and torch.equal(agent.features(torch.tensor([7, 5006])), table[[0, 4999]])


def test_entries_with_one_range_share_their_rows_and_are_told_apart():
    agent = built(WORDS, embedding_size=8)
    lookup = agent.encoder.lookups[0]
    features = agent.features(torch.tensor([[-5, 2, 44], [44, 2, -5]]))
    assert lookup.table.shape == (50, 8) and not torch.allclose(*features)
    torch.testing.assert_close(features[0, :8], (lookup.table[[0, 49]] * lookup.gains).sum(0))
    assert features[0, 8:].tolist() == [0, 0, 1]  # the small entry


@pytest.mark.parametrize("options", [{"embedding_size": 50}, {"embedding_size": None}, {"encoder": torch.nn.Flatten}])
def test_a_small_space_and_a_users_encoder_keep_one_hot_vectors(options):
    features = built(WORDS, **{"embedding_size": 8, **options}).features(torch.tensor([[-5, 2, 44]]))
    assert features.nonzero()[:, 1].tolist() == [0, 52, 102]


def test_a_target_network_has_an_embedding_of_its_own():
    agent = built(spaces.Discrete(100))
    assert agent.target_encoder.lookups[0].table is not agent.encoder.lookups[0].table
    assert np.shape(agent.q_values(3)) == (2,)
