"""Agents that users write: phases, modes, statistics and augmentation. TD3 is written that way too."""

import ast
import copy
import functools
import inspect
import math
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import tasks
import torch
from gymnasium import spaces
from helpers import CHECKOUT, SMALL, all_transitions, decay_over, fit, keeping, learn, make_data, make_trainer
from lightning.pytorch.callbacks import LambdaCallback
from torch import nn

import lit_rl
from lit_rl import Loss, Phase

BOX = spaces.Box(0, 4, (2,))


class Scalars(lit_rl.OffPolicyAgent):
    """Two numbers. The loss of either phase has a gradient of 1 in both."""

    pure = True

    def make_networks(self, features):
        self.critic, self.actor = (nn.Linear(1, 1, bias=False) for _ in range(2))
        nn.init.zeros_(self.critic.weight), nn.init.zeros_(self.actor.weight)

    def both(self, batch):
        return Loss((self.critic.weight + self.actor.weight).sum(), stats={"critic": self.critic.weight.clone()})

    def phases(self):
        return [Phase(self.both, [self.critic]), Phase(self.both, [self.actor], every_updates=3, name="actor")]

    def lr_scales(self):
        return {"actor": 10}

    def act(self, obs, mask, exploring):
        return torch.zeros(len(obs), 1, dtype=torch.int64)


@pytest.mark.parametrize("hooked", [False, True])
def test_each_phase_trains_its_own_modules_at_its_own_pace_and_rate(hooked):
    agent, seen, steps = Scalars(lr=1, optimizer="SGD", lr_scheduler=None), [], []
    note = LambdaCallback(
        on_train_batch_end=lambda *_: seen.append(
            (agent.global_step, agent.critic.weight.item(), agent.actor.weight.item())
        ),
        on_before_optimizer_step=(lambda trainer, *_: steps.append(trainer.global_step + 1)) if hooked else None,
    )
    logged = fit(agent, tasks.Counter, 64, [note]).trainer.callback_metrics
    assert seen == [(update, -update, -10 * (update // 3)) for update in range(1, 7)]
    assert steps == [1, 2, 3, 3, 4, 5, 6, 6] * hooked
    assert logged["train/actor_loss"] == (-3 + -16) / 2  # it saw the critic's step of the same update


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"phases": lambda self: [Phase(self.both, every_updates=2)]}, "in every update"),
        ({"phases": lambda self: [Phase(self.both, ["actor"])]}, r"such as \[self.actor\]"),
        ({"phases": lambda self: [Phase(self.both, [self.target_critic])]}, "trains nothing"),
        ({"phases": lambda self: [Phase(lambda batch: self.both(batch).total)]}, r"lit_rl.Loss\(total\)"),
        ({"lr_scales": lambda self: {"acter": 2}}, "Did you mean actor"),
        ({"followed": ("value",)}, "no module self.value"),
    ],
)
def test_a_mistake_in_an_agent_is_named(change, message):
    with pytest.raises(lit_rl.ConfigError, match=message):
        fit(type("Mistaken", (Scalars,), change)(), tasks.Counter)


class Modal(lit_rl.OffPolicyAgent):
    def make_networks(self, features):
        self.critic = nn.Sequential(nn.Linear(features, 16), nn.BatchNorm1d(16), nn.Dropout(0.5), nn.Linear(16, 3))

    def loss(self, batch):
        with torch.no_grad():
            first, second = (self.target_critic(self.target_features(batch.next_obs)) for _ in range(2))
        assert torch.equal(first, second) and self.critic[2].training
        stats = {"odd": torch.full((self.global_step,), float(self.global_step))} if self.global_step % 2 else {}
        return Loss((self.critic(self.features(batch.obs)) - first).square().mean(), stats=stats)

    def act(self, obs, mask, exploring):
        assert not self.training
        return self.critic(self.features(obs)).argmax(1, keepdim=True)


@pytest.mark.filterwarnings("error:.*eval mode")
def test_acting_and_targets_are_in_evaluation_mode_and_a_statistic_may_come_and_go():
    agent, obs = Modal(normalize_obs=False), np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)
    callbacks = [lit_rl.callbacks.Evaluation(1), LambdaCallback(on_train_epoch_start=lambda *_: agent.train())]
    logged = fit(agent, tasks.Noise, 56, callbacks, steps_per_epoch=40, num_envs=1).trainer.callback_metrics
    assert agent.critic[1].num_batches_tracked == 4 and logged["train/odd"] == (1 + 3 * 3) / 4
    wanted = copy.deepcopy(agent.critic).eval()(torch.tensor(obs)).argmax(1).tolist()
    assert agent.predict(obs)[0].tolist() == agent(torch.tensor(obs)).tolist() == wanted and agent.critic[2].training


@pytest.mark.parametrize("cls", [lit_rl.TD3, lit_rl.SAC])
def test_an_encoder_that_the_targets_share_is_in_evaluation_mode_for_them(cls):
    agent = cls(**SMALL, encoder=nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8)), target_encoder=False)
    batch = all_transitions(fit(agent, "Pendulum-v1", 44))
    modes = []
    agent.encoder[1].register_forward_hook(lambda norm, *_: modes.append(norm.training))
    agent.phases()[0].loss(batch)
    assert sorted(modes) == [False, True]


@pytest.mark.parametrize(("cls", "shares"), [(lit_rl.DQN, False), (lit_rl.DQN, True), (lit_rl.R2D2, True)])
def test_a_q_agent_learns_in_training_mode_and_looks_ahead_in_evaluation_mode(cls, shares):
    agent = cls(**SMALL, encoder=nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8)), target_encoder=not shares)
    modes = []
    start = LambdaCallback(on_train_batch_start=lambda *_: modes.clear())
    watch = LambdaCallback(
        on_train_start=lambda *_: agent.encoder[1].register_forward_hook(lambda norm, *_: modes.append(norm.training))
    )
    make_trainer(start, watch, max_steps=1).fit(agent, make_data("CartPole-v1"))
    assert modes == [True, False]


@pytest.mark.parametrize("fast", [False, True])
def test_a_statistic_may_be_a_plain_number(fast, uncompiled):
    agent = type(
        "Plain",
        (Scalars,),
        {
            "pure": True,
            "both": lambda self, _: Loss(self.critic.weight.sum() + self.actor.weight.sum(), stats={"two": 2}),
        },
    )
    assert fit(agent(fast=fast), tasks.Counter, 56).trainer.callback_metrics["train/two"] == 2


def test_augmentation_reaches_an_agents_loss_and_never_its_actions():
    class Looking(Modal):
        def loss(self, batch):
            plain = batch.obs.flatten(1) / 255
            shifted.extend(not torch.allclose(look(batch.obs), plain) for look in (self.features, self.target_features))
            return Loss(self.critic(self.features(batch.obs)).square().mean())

        def act(self, obs, mask, exploring):
            torch.testing.assert_close(self.features(obs), obs.flatten(1) / 255)
            return super().act(obs, mask, exploring)

    env, shifted = functools.partial(tasks.Noise, spaces.Box(0, 255, (8, 8, 1), np.uint8)), []
    agent = Looking(encoder="flatten", augmentation=lit_rl.RandomShift(2))
    fit(agent, env, 48)
    assert shifted == [True] * 4


def test_td3_is_short_and_uses_only_what_is_exported():
    source = inspect.getsource(inspect.getmodule(lit_rl.TD3))
    tree, public = ast.parse(source), {*lit_rl.__all__, *lit_rl.functional.__all__, *lit_rl.networks.__all__}
    ours = [node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module.startswith("lit_rl")]
    assert {alias.name for node in ours for alias in node.names} <= public and len(source.splitlines()) <= 170
    assert not [
        node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute) and node.attr[0] == "_" != node.attr[1]
    ]


def test_td3s_losses_match_a_twin():
    agent = lit_rl.TD3(**SMALL, target_noise=1, target_noise_clip=0.3, reward_scale=2, normalize_obs=False)
    batch = all_transitions(fit(agent, functools.partial(tasks.Noise, None, BOX), 80), n_step=2)[:12]
    batch.weight = torch.rand(12)
    torch.manual_seed(1)
    critic_loss, actor_loss = agent.critic_loss(batch), agent.actor_loss(batch)
    torch.manual_seed(1)

    def q(critic, obs, action):
        return critic(torch.cat([obs, action], 1))[..., 0]

    smoothed = (agent.target_actor(batch.next_obs) + torch.randn(12, 2).clamp(-0.3, 0.3)).clamp(-1, 1)
    target = 2 * batch.reward + batch.discount * torch.minimum(*q(agent.target_critic, batch.next_obs, smoothed))
    first, second = q(agent.critic, batch.obs, batch.action / 2 - 1) - target
    torch.testing.assert_close(critic_loss.total, (batch.weight * (first**2 + second**2)).mean())
    torch.testing.assert_close(critic_loss.errors, (first.abs() + second.abs()) / 2)
    torch.testing.assert_close(
        actor_loss.total, -(batch.weight * q(agent.critic, batch.obs, agent.actor(batch.obs))[0]).mean()
    )


def test_td3_delays_its_actor_and_targets_and_keeps_the_actors_gradient_from_the_critics():
    agent, names, moved, stepped = lit_rl.TD3(**SMALL), ("critic", "actor", "target_critic", "target_actor"), [], []

    def weights():
        return {name: nn.utils.parameters_to_vector(getattr(agent, name).parameters()) for name in names}

    before = {}
    watch = LambdaCallback(
        on_train_batch_start=lambda *_: before.update(weights()),
        on_train_batch_end=lambda *_: moved.append([name for name in names if not weights()[name].equal(before[name])]),
        on_before_optimizer_step=lambda *_: stepped.append(
            {n.split(".")[0] for n, p in agent.named_parameters() if p.grad is not None}
        ),
    )
    fit(agent, "Pendulum-v1", 56, [watch])
    assert moved == [["critic"], list(names)] * 2 and stepped == [{"critic"}, {"critic"}, {"actor"}] * 2


@pytest.mark.parametrize(("weight", "escapes"), [(0.01, True), (0, False)])
def test_td3_leaves_a_saturated_tanh(weight, escapes):
    env = functools.partial(tasks.Bandit, spaces.Box(-1, 1, (1,)), lambda action, _: -abs(action[0]))
    saturate = LambdaCallback(on_fit_start=lambda _, agent: agent.actor[0].last.bias.data.fill_(20))
    agent = learn(lit_rl.TD3, env, saturation_weight=weight, lr=3e-2, data={"callbacks": [saturate]})
    assert (abs(agent.predict(tasks.ZERO)[0].item()) < 0.2) == escapes


def test_td3_finds_the_best_action_and_its_value():
    env = functools.partial(tasks.Bandit, spaces.Box(-1, 9, (1,)), lambda action, _: 3 - (action[0] - 7.1) ** 2 / 8)
    agent = learn(lit_rl.TD3, env, 400, hidden_sizes=[32, 32], layer_norm=True, actor_lr_scale=0.2)
    origin = torch.zeros(1, 1)
    assert agent(origin).item() == pytest.approx(7.1, abs=0.3)
    assert (
        agent.score(agent.critic, origin, agent.actor(origin)) / agent.reward_scale
    ).flatten().tolist() == pytest.approx([3, 3], abs=0.1)
    assert np.std(agent.predict(np.zeros((2000, 1)), deterministic=False)[0]) == pytest.approx(0.5, rel=0.1)


class Reinforce(lit_rl.OnPolicyAgent):
    def make_networks(self, features):
        self.policy = self.make_policy(features)

    def advance(self, obs, mask, state, exploring):
        choice = self.policy.choose(self.features(obs), mask, exploring=exploring)
        return lit_rl.Sampled(self.policy.to_action(choice), state, choice)

    def prepare_rollout(self, rollout):
        return rollout.reshape(-1)

    def loss(self, batch):
        log_prob, _ = self.policy.assess(self.features(batch.obs), batch.mask, batch.choice)
        return Loss(-(batch.reward * log_prob).mean())


def test_an_on_policy_agent_needs_only_the_public_interface():
    env = functools.partial(tasks.Bandit, spaces.Discrete(3), lambda action, _: action == 1)
    make_trainer().fit(agent := Reinforce(lr=0.2), lit_rl.RolloutDataModule(env, 640, rollout_length=8))
    assert (agent.predict(np.zeros((200, 1)), deterministic=False)[0] == 1).mean() > 0.95


def test_a_batch_tells_which_rows_its_errors_belong_to():
    seen = []
    keep = keeping(seen)
    data = make_data(functools.partial(tasks.Counter, 999), 100, num_envs=1, capacity=30)
    make_trainer(keep).fit(lit_rl.DQN(**SMALL, prioritized=True), data)
    assert all(torch.equal(batch.row_ids, batch.obs[:, 0].long()) for batch in seen) and seen[-1].row_ids.min() > 60


@functools.cache
def from_the_manual(name):
    """A class of the page on writing agents, without the runs between them."""
    page = (CHECKOUT / "docs/own-agent.md").read_text(encoding="utf-8")
    tree = ast.parse("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    lines = [ast.unparse(node) for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom | ast.ClassDef)]
    Path("classes.py").write_text("\n".join(lines), encoding="utf-8")
    return runpy.run_path("classes.py", run_name="classes")[name]


def test_the_manual_s_offline_agent_finds_the_data_s_value_and_its_tilted_policy():
    actions = np.arange(200) % 4 // 3  # a quarter of them earn 1
    np.savez("d.npz", observations=np.zeros((200, 1)), actions=actions, rewards=actions, terminals=np.ones(200, bool))
    agent = from_the_manual("AWR")(lr=1e-2, lr_scheduler=decay_over(150), reward_scale=1)
    make_trainer().fit(agent, lit_rl.OfflineDataModule("d.npz", 150, seed=0))
    assert agent.critic(torch.zeros(1, 1)).item() == pytest.approx(0.25, abs=0.03)
    assert agent.actor(torch.zeros(1, 1)).softmax(1)[0, 1].item() == pytest.approx(math.e / (3 + math.e), abs=0.03)


def test_the_manual_s_emitting_agent_reads_back_how_likely_each_action_was():
    env = functools.partial(tasks.Bandit, spaces.Discrete(2), lambda action, _: action)
    agent, batches, chances = (
        from_the_manual("CorrectedActorCritic")(lr=1e-30, reward_scale=1),
        [],
        torch.tensor([0.2, 0.8]),
    )

    def set_outputs(logits):
        for network, outputs in ((agent.actor, logits), (agent.critic, torch.zeros(1))):
            nn.init.zeros_(network.last.weight)
            network.last.bias.data.copy_(outputs)

    start = LambdaCallback(on_fit_start=lambda *_: set_outputs(chances.log()))
    fit(agent, env, 80, [start, keeping(batches)], batch_size=64)
    batch = batches[-1]
    assert 0 < batch.emitted.sum() < 64  # the others are from the random warm-up
    torch.testing.assert_close(batch.extras["log_prob"], chances.log()[batch.action[:, 0]] * batch.emitted)

    set_outputs(torch.zeros(2))  # only action 1 has an advantage, and its chance has fallen from 0.8 to 0.5
    share = (batch.emitted * batch.action[:, 0]).float().mean().item()
    assert share > 0 and agent.loss(batch).total.item() == pytest.approx(share * 0.5 / 0.8 * (1 + math.log(2)))
