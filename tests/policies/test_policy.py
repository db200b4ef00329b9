"""The policy as a module of its own, and its snapshots."""

import copy
import functools
import gc
import pickle
import threading
import types

import lightning as L
import numpy as np
import pytest
import tasks
import torch
import zoo
from helpers import AGENTS, SMALL, agent_names, fit, keeping, make_agent
from torch import nn

import lit_rl

OBS = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)


def holds_a_lightning_module(root):
    seen, waiting = set(), [root]
    while waiting:
        held = waiting.pop()
        if isinstance(held, L.LightningModule | L.Trainer):
            return True
        if id(held) not in seen and not isinstance(held, type | types.ModuleType | types.FunctionType):
            seen.add(id(held))
            waiting += gc.get_referents(held)
    return False


def scramble(agent):
    for parameter in agent.parameters():
        nn.init.normal_(parameter)


def check_snapshot(agent, obs, **options):
    """Returns a snapshot, once it and its copies have kept the agent's actions through a change of weights."""
    wanted, policy = agent.predict(obs, **options), agent.snapshot()
    assert isinstance(policy, lit_rl.Policy) and not holds_a_lightning_module(policy)
    assert not any(weight.requires_grad for weight in policy.parameters())
    assert not any(module.training for module in policy.modules())
    scramble(agent)
    for one in (policy, copy.deepcopy(policy), pickle.loads(pickle.dumps(policy))):
        np.testing.assert_equal(one.predict(obs, **options), wanted)
    return policy


class Shifted(lit_rl.TD3):
    """It reads an option, a property of Lightning's, and its parent's `act`."""

    shift = 0.0

    def act(self, obs, mask, exploring):
        assert not self.training and type(self).followed == ("actor", "critic")
        return super().act(obs, mask, exploring) / 2 + torch.tensor(self.shift, device=self.device)


@pytest.mark.parametrize("name", agent_names(["CQNAS", "R2D2", "SAC"]))
def test_a_snapshot_is_a_frozen_policy_without_the_agent_or_its_targets(name):
    fit(agent := make_agent(name), AGENTS[name][0], 44)
    obs = agent.spaces.observation_space.sample()
    mask = np.ones(agent.spaces.actions.mask_size) if agent.spaces.masked else None
    weights = copy.deepcopy(agent.state_dict())
    held = check_snapshot(agent, obs, action_masks=mask).agent_weights()
    of_targets = [key for key in held if key.startswith("target_")]
    assert held and all(".reward_scaler." in key for key in of_targets)  # the two memories share that
    torch.testing.assert_close(held, {key: weights[key] for key in held})


def test_a_snapshot_runs_a_user_s_act_and_leaves_what_only_training_has():
    fit(
        agent := Shifted(**SMALL, lr_scheduler=lambda given: torch.optim.lr_scheduler.StepLR(given, 9)),
        "Pendulum-v1",
        44,
    )
    agent.shift, agent.lock, agent.last = 0.25, threading.Lock(), agent.actor(agent.features(torch.tensor(OBS)))
    agent.actor.register_forward_hook(lambda *_: None)
    wanted = agent.last.detach().numpy() + 0.25
    policy = check_snapshot(agent, OBS)
    agent.shift = 1.0
    assert policy.predict(OBS)[0] == pytest.approx(wanted, abs=1e-6)


def test_a_function_that_closes_over_the_agent_stays_with_the_snapshot():
    class Closing(lit_rl.TD3):
        def make_networks(self, features):
            super().make_networks(features)
            self.steer = lambda obs: self.actor(obs)

        def act(self, obs, mask, exploring):
            return self.steer(obs)

    fit(agent := Closing(**SMALL), "Pendulum-v1", 2)
    wanted, policy = agent.predict(OBS)[0], agent.snapshot()
    scramble(agent)
    assert (policy.predict(OBS)[0] == wanted).all()


class Relayed(lit_rl.SAC):
    def act(self, obs, mask, exploring):
        return super().act(obs, mask, exploring)


@pytest.mark.parametrize("cls", [lit_rl.SAC, Relayed])
def test_a_team_s_snapshot_has_every_group(cls):
    fit(agent := cls(**SMALL), zoo.Unlike, 2)
    obs = {player: group.observation_space.sample() for group in agent.spaces.groups for player in group.players}
    player, group = agent.spaces.players[0], agent.spaces.groups[0].name
    wanted = agent.group(group).predict(obs[player])[0]
    assert agent.group(group).snapshot().predict(obs[player])[0] == pytest.approx(wanted)
    policy = check_snapshot(agent, obs)
    assert policy.group(group).predict(obs[player])[0] == pytest.approx(wanted)
    with pytest.raises(lit_rl.ConfigError, match="Ask one"):
        policy.initial_state(3)


def test_evaluation_export_and_opponents_take_a_snapshot():
    fit(agent := lit_rl.DQN(**SMALL), "classic/tictactoe-v3", 4)
    policy = agent.snapshot()
    for options in ({"sampled": True}, {"opponent": "self"}):
        assert lit_rl.evaluate(policy, episodes=4, **options) == lit_rl.evaluate(agent, episodes=4, **options)
    assert lit_rl.evaluate(agent, episodes=4, opponent=policy) == lit_rl.evaluate(agent, episodes=4, opponent=agent)
    fit(lit_rl.DQN(**SMALL), "classic/tictactoe-v3", 4, opponent=policy)
    assert lit_rl.export(policy, "policy.pt2") == (["obs.observation", "action_mask"], ["action"])


def test_unrolling_gives_the_features_of_stepping():
    batches, memory = [], {"hidden_size": 8, "sequence_length": None, "last_action": False}
    fit(agent := lit_rl.DQN(**SMALL, recurrence=memory), functools.partial(tasks.Counter, 5), 44, [keeping(batches)])
    policy, batch = agent.snapshot(), batches[-1]
    state = policy.initial_state(len(batch))
    for time, unrolled in enumerate(policy.unroll(batch).unbind(1)):
        features, state = policy.features(batch.obs[:, time, 0], state)
        torch.testing.assert_close(unrolled[:, 0], features)


def test_the_policy_follows_a_module_that_is_replaced():
    fit(agent := lit_rl.TD3(**SMALL), "Pendulum-v1", 2)
    agent.actor = nn.Linear(3, 1)
    nn.init.zeros_(agent.actor.weight), nn.init.constant_(agent.actor.bias, 0.25)
    assert (agent.predict(OBS)[0] == 0.5).all() and agent.acting.clock is agent.clock


def test_a_head_cannot_have_weights_that_the_agent_lacks():
    class Separate(lit_rl.TD3):
        def make_head(self):
            head = super().make_head()
            head.layer = nn.Linear(1, 1)
            return head

    with pytest.raises(lit_rl.ConfigError, match="neither trained nor saved"):
        fit(Separate(**SMALL), "Pendulum-v1", 2)
