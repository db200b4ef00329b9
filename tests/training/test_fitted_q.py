"""Fitted Q evaluation finds values that are known."""

import json

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import make_trainer, refuse, succeed

import lit_rl
from lit_rl.spaces import Spaces

GAMMA = 0.9
CHAIN = Spaces(spaces.Discrete(5), spaces.Discrete(2))


def random_walks(episodes=150):
    """Action 1 moves on, and leaving cell 3 pays 10 and ends. Action 0 stays and pays 0.5. Time is up after 6 steps."""
    rng = np.random.default_rng(0)
    steps = []
    for _ in range(episodes):
        cell = 0
        for time in range(6):
            action = int(rng.random() < 0.7)
            has_left = cell + action == 4
            steps.append((cell, action, 10 * has_left + 0.5 * (1 - action), cell + action, has_left, time == 5))
            cell += action
            if has_left:
                break
    names = ("obs", "actions", "rewards", "next_obs", "terminals", "timeouts")
    return {name: np.array(column) for name, column in zip(names, zip(*steps, strict=True), strict=True)}


def always(action, **options):
    agent = lit_rl.BC([], gamma=GAMMA, **options)
    agent.build(CHAIN)
    with torch.no_grad():
        agent.policy.last.bias[action] = 10
    return agent


@pytest.mark.parametrize(
    ("action", "options", "value"),
    [
        (1, {}, 10 * GAMMA**3),
        (0, {}, 0.5 / (1 - GAMMA)),
        (1, {"action_sequence": lit_rl.ActionSequence(2, temporal_ensemble=False)}, 10 * GAMMA**3),
    ],
)
def test_known_values(action, options, value):
    estimate = lit_rl.estimate_return(always(action, **options), random_walks(), updates=600)
    assert estimate.value == pytest.approx(value, abs=0.15)
    assert (estimate.lowest, estimate.highest, estimate.out_of_bounds) == pytest.approx((0, 10, 0))
    assert estimate.action_error == pytest.approx(0.3 if action else 0.7, abs=0.05)


def test_the_command():
    np.savez("walks.npz", **random_walks())
    trainer = make_trainer()
    trainer.fit(always(1, lr=1e-9), lit_rl.OfflineDataModule("walks.npz", 1))
    trainer.save_checkpoint("agent.ckpt")
    found = json.loads(succeed("estimate", "agent.ckpt", "walks.npz", "--updates=400", "--gamma=0.5", "--json"))
    assert found["value"] == pytest.approx(10 / 8, abs=0.15)
    np.savez("unpaid.npz", **{name: column for name, column in random_walks().items() if name != "rewards"})
    assert "episodes have none" in refuse("estimate", "agent.ckpt", "unpaid.npz")


def test_a_policy_with_memory_is_refused():
    with pytest.raises(lit_rl.ConfigError, match="without a memory"):
        lit_rl.estimate_return(always(1, recurrence=lit_rl.Recurrence()), random_walks())
