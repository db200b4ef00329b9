"""The fast path never runs another algorithm in silence. These graphs are traced as usual, but not compiled."""

import copy
import dataclasses
import itertools
import random
import time

import numpy as np
import pytest
import tasks
import torch
from helpers import assert_close_weights, assert_same_weights, fit, make_data, make_trainer
from lightning.pytorch.callbacks import LambdaCallback
from lit_rl.callbacks import RunCheckpoint
from torch import nn

import lit_rl

pytestmark = [pytest.mark.filterwarnings("error:The fast path"), pytest.mark.usefixtures("uncompiled")]

SETTINGS = {"weight": 1.0}


@dataclasses.dataclass(slots=True)
class Options:
    weight: float = 1.0


class Weighted(lit_rl.OffPolicyAgent):
    """`weigh(agent)` scales the rewards in its loss, and `lean(agent)` favours an action."""

    pure = True
    shared = 1.0

    def __init__(self, weigh=lambda _: 1, lean=lambda _: 0, **options):
        super().__init__(lr=0.01, optimizer={"class_path": "Adam", "init_args": {"eps": 0.01}}, **options)
        self.weigh, self.lean, self.weight, self.history, self.options = weigh, lean, 1.0, [], Options()
        self.array, self.tensor, self.rng, self.counter = (
            np.ones(1),
            torch.ones(()),
            np.random.default_rng(0),
            itertools.count(),
        )

    def make_networks(self, features):
        self.critic = nn.Sequential(nn.Linear(features, 3), nn.LeakyReLU(0.5))
        self.register_buffer("buffer", torch.ones(()))

    def loss(self, batch):
        values = lit_rl.functional.pick(self.critic(self.features(batch.obs)), batch.action[:, 0])
        return lit_rl.Loss((values - self.weigh(self) * batch.reward).square().mean())

    def act(self, obs, mask, exploring):
        return (self.critic(self.features(obs)) + self.lean(self) * torch.arange(3)).argmax(1, keepdim=True)


class Undeclared(Weighted):
    """A subclass with a method of its own makes no promise."""

    def loss(self, batch):
        return super().loss(batch)


class Fading(nn.Linear):
    calls = 0

    def forward(self, x):
        type(self).calls += 1
        return super().forward(x) / self.calls


def counting(agent):
    agent.calls = getattr(agent, "calls", 0) + 1
    return agent.calls


def logging(agent):
    agent.log("seen", 1)
    return 1


def train(fast, change=None, cls=Weighted, **options):
    """`change(agent)` is made after the third update."""
    for seed in (torch.manual_seed, np.random.seed, random.seed):
        seed(0)
    SETTINGS["weight"] = 1.0
    Fading.calls = 0
    later = LambdaCallback(on_train_batch_end=lambda _, agent, *__: change and agent.global_step == 3 and change(agent))
    fit(agent := cls(fast=fast, **options), tasks.Noise, 72, [later], steps_per_epoch=56)
    return agent


def assert_close(first, second):
    assert_close_weights(first, second, rtol=1e-4, atol=1e-6)


@pytest.mark.quick_cases(0, 2, 3, 6, 8, 11, 14, 15, 18, 21)
@pytest.mark.parametrize(
    ("named", "options"),
    [
        ("global_step", {"weigh": lambda agent: 5 if agent.global_step % 2 else 1}),
        ("current_epoch", {"weigh": lambda agent: 1 + agent.trainer.current_epoch}),
        ("env_steps", {"lean": lambda agent: 100 * (agent.env_steps > 50)}),
        ("self.calls", {"weigh": counting}),
        ("self.history", {"weigh": lambda agent: agent.history.append(0) or len(agent.history)}),
        ("random", {"weigh": lambda _: random.random()}),
        ("random", {"weigh": lambda _: np.random.rand()}),
        ("tolist", {"weigh": lambda agent: agent.critic[0].bias.tolist()[0]}),
        ("NumPy", {"weigh": lambda agent: float(np.percentile(agent.critic[0].bias.detach(), 90))}),
        ("torch.tensor", {"weigh": lambda agent: torch.tensor([*agent.critic[0].bias.detach()]).sum()}),
        ("shape", {"weigh": lambda agent: 1 + len((torch.rand(9) > 0.5).nonzero())}),
        ("shape", {"weigh": lambda agent: 1 + len(torch.ones(9)[torch.rand(9) > 0.5])}),
        ("lr_scheduler", {"weigh": lambda a: 100 * a.lr_schedulers().get_last_lr()[0], "lr_scheduler": "LinearLR"}),
        ("self.log", {"weigh": logging}),
        ("self.weight", {"weigh": lambda agent: agent.weight, "change": lambda agent: setattr(agent, "weight", 9)}),
        ("self.array", {"weigh": lambda agent: float(agent.array[0]), "change": lambda agent: agent.array.fill(9)}),
        ("self.tensor", {"weigh": lambda agent: agent.tensor, "change": lambda agent: agent.tensor.fill_(9)}),
        ("negative_slope", {"change": lambda agent: setattr(agent.critic[1], "negative_slope", 0)}),
        ("bias", {"change": lambda agent: agent.critic[0].bias.requires_grad_(False)}),
        ("max_grad_norm", {"change": lambda agent: setattr(agent, "max_grad_norm", 0.01)}),
        ("optimizer", {"change": lambda agent: agent.optimization.optimizer.state.clear()}),
        ("hooks", {"change": lambda agent: agent.critic.register_forward_hook(lambda *given: -given[-1])}),
    ],
)
def test_a_python_value_that_changes_is_named_and_the_updates_are_those_of_the_default_path(named, options):
    with pytest.warns(UserWarning, match=f"The fast path does not apply: .*{named}"):
        fast = train(True, **options)
    assert_close(fast, train(False, **options))


@pytest.mark.quick_cases(0, 6)
@pytest.mark.parametrize(
    "options",
    [
        {"weigh": lambda agent: 5 if agent.global_step % 2 else 1},
        {"weigh": lambda agent: next(agent.counter)},
        {"weigh": lambda agent: agent.rng.random()},
        {"weigh": lambda _: time.time() > 0},
        {"weigh": lambda _: np.random.default_rng().random() < 2},
        {"weigh": lambda a: a.options.weight, "change": lambda a: setattr(a.options, "weight", 9)},
        {"weigh": lambda _: SETTINGS["weight"], "change": lambda _: SETTINGS.update(weight=9)},
    ],
)
def test_a_subclass_that_makes_no_promise_is_named_and_takes_the_default_path(options):
    with pytest.warns(UserWarning, match="`pure = True` are compiled, and these do not: Undeclared. The run"):
        fast = train(True, cls=Undeclared, **options)
    assert_same_weights(fast, train(False, cls=Undeclared, **options))


def test_an_encoder_that_makes_no_promise_is_named():
    encoder = Fading(3, 3)
    with pytest.warns(UserWarning, match="these do not: Fading. The run"):
        fast = train(True, encoder=copy.deepcopy(encoder))
    assert_same_weights(fast, train(False, encoder=encoder))


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(
    ("option", "part"),
    [
        ("head", lit_rl.QuantileHead),
        ("head", lit_rl.MeanHead),
        ("ensemble", lit_rl.Ensemble),
        ("munchausen", lit_rl.Munchausen),
        ("conservative", lit_rl.Conservative),
        ("recurrence", lit_rl.Recurrence),
    ],
)
def test_a_part_with_a_method_of_its_own_is_named(option, part):
    mine = type("Mine", (part,), {"method": lambda self: None})
    with pytest.warns(UserWarning, match="these do not: Mine. The run"):
        fit(lit_rl.QAgent(hidden_sizes=[4], fast=True, **{option: mine()}), tasks.Noise, 56)


def test_a_method_that_is_replaced_on_the_instance_is_named():
    agent = lit_rl.DQN(hidden_sizes=[4], fast=True)
    agent.observe = lambda batch: None
    with pytest.warns(UserWarning, match="DQN.observe has been replaced"):
        fit(agent, tasks.Noise, 48)


@pytest.mark.parametrize(
    "options",
    [
        {"weigh": lambda agent: agent.shared, "change": lambda agent: setattr(agent, "shared", 9)},
        {"weigh": lambda agent: agent.weight * SETTINGS["weight"], "change": lambda agent: setattr(agent, "note", 1)},
        {"weigh": lambda agent: agent.buffer, "change": lambda agent: agent.buffer.fill_(9)},
        {"change": lambda agent: agent.log("elsewhere", 1)},
        {"weigh": lambda agent: torch.tensor([1.0, 2.0])[torch.tensor(1)] * agent.critic[0].bias.data[0]},
    ],
)
def test_what_a_graph_can_follow_keeps_the_fast_path(options):
    fast = train(True, **options)
    assert fast.run_state.fast_path.compilations == 2
    assert_close(fast, train(False, **options))


def test_a_hook_within_the_update_gets_the_default_path():
    calls = []
    with pytest.warns(UserWarning, match="LambdaCallback.on_after_backward would not be called"):
        fit(Weighted(fast=True), tasks.Noise, 48, [LambdaCallback(on_after_backward=lambda *_: calls.append(1))])
    assert len(calls) == 2


def test_a_run_that_has_left_the_fast_path_resumes_exactly():
    agents = []
    for folder, updates, source in (("whole", 9, None), ("parts", 5, None), ("parts", 9, "parts/last.ckpt")):
        torch.manual_seed(0)
        agents.append(Weighted(lambda agent: agent.global_step, fast=True))
        with pytest.warns(UserWarning, match="which can change"):
            make_trainer(RunCheckpoint(folder), max_steps=updates).fit(
                agents[-1], make_data(tasks.Noise), ckpt_path=source
            )
    assert_same_weights(agents[0], agents[2])


def test_a_batch_of_another_shape_gets_its_own_graph_up_to_a_limit(monkeypatch):
    def grow(trainer, *_):
        trainer.datamodule.batch_size = 4 + trainer.global_step // 2

    monkeypatch.setattr("lit_rl.training.compile.fast_path.MAX_LAYOUTS", 3)
    agents = []
    with pytest.warns(UserWarning, match="over 3 shapes"):
        for fast in (False, True):
            torch.manual_seed(0)
            agents.append(Weighted(fast=fast))
            fit(agents[-1], tasks.Noise, 72, [LambdaCallback(on_train_batch_end=grow)])
    assert_close(*agents)
    assert agents[1].run_state.fast_path.compilations == 4  # with the one for acting


@pytest.mark.parametrize("reaches_all", [True, False])
def test_phases_that_share_a_module_count_adams_steps_for_each(reaches_all):
    class Sharing(lit_rl.TD3):
        pure = True

        def phases(self):
            actor = lit_rl.Phase(self.actor_loss, [self.actor, self.critic.last], every_updates=3)
            return [actor, lit_rl.Phase(self.critic_loss, [self.critic] if reaches_all else None)]

    agents = []
    for fast in (False, True):
        torch.manual_seed(0)
        steady = {"class_path": "Adam", "init_args": {"eps": 1e-3}}
        agents.append(Sharing([8], fast=fast, optimizer=steady, normalize_obs=True, max_grad_norm=1))
        fit(agents[-1], "Pendulum-v1", 80)
    assert_close(*agents)


def test_an_encoder_that_changes_its_mode_within_a_loss_keeps_the_fast_path():
    agents = []
    for fast in (False, True):
        torch.manual_seed(0)
        encoder = nn.Sequential(nn.Linear(3, 8, bias=False), nn.BatchNorm1d(8))
        steady = {"class_path": "Adam", "init_args": {"eps": 1e-3}}
        agents.append(lit_rl.TD3([8], encoder=encoder, target_encoder=False, fast=fast, optimizer=steady))
        fit(agents[-1], "Pendulum-v1", 64)
    assert_close(*agents)


def test_a_copy_made_on_the_fast_path_acts_with_its_own_weights():
    copies = []
    train(True, lambda agent: copies.append(copy.deepcopy(agent)))
    assert copies[0].acting.compiled is None
    copies[0].critic[0].bias.data[1] = 1e3
    assert copies[0].predict(np.zeros(3), deterministic=False)[0] == 1
