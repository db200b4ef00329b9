"""A large team's state is held and multiplied once, and gives the results of one that each player repeats."""

import functools
import warnings

import numpy as np
import pytest
import simulated
import torch
from gymnasium import spaces
from helpers import SMALL, all_transitions, keeping, make_trainer
from pettingzoo import ParallelEnv
from torch.utils.flop_counter import FlopCounterMode

import lit_rl
from lit_rl.backend.trees import tree_leaves
from lit_rl.types.batches import fields_of

MEMORY = {"recurrence": {"hidden_size": 8, "sequence_length": 3}}


class Crowd(ParallelEnv):
    """Random observations for five steps. Player i terminates after 2 + i % 5 of them, unless time is up first."""

    metadata = {}  # noqa: RUF012

    def __init__(self, players=9, has_state=False, steers=False):
        self.possible_agents, self.has_state, self.steers = [f"p{at}" for at in range(players)], has_state, steers

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (4,))

    def action_space(self, agent):
        return spaces.Box(-1, 1, (2,)) if self.steers else spaces.Discrete(3)

    def state(self):
        return self.world.ravel()[1:] if self.has_state else super().state()

    def look(self, names):
        self.world = self.rng.normal(1, 2, (len(self.possible_agents), 4)).astype(np.float32)
        return {name: self.world[int(name[1:])] for name in names}

    def reset(self, seed=None, options=None):
        self.rng, self.time, self.agents = np.random.default_rng(seed), 0, list(self.possible_agents)
        return self.look(self.agents), {}

    def step(self, actions):
        self.time += 1
        rewards = {name: float(self.world.mean() + np.sum(action)) for name, action in actions.items()}
        over = {name: self.time == 2 + int(name[1:]) % 5 for name in actions}
        self.agents = [name for name in actions if not over[name] and self.time < 5]
        return self.look(actions), rewards, over, dict.fromkeys(actions, self.time == 5), {}


def halves(players):
    return {"even": [f"p{at}" for at in range(0, players, 2)], "odd": [f"p{at}" for at in range(1, players, 2)]}


def make_run(name, options, env, steps=24, *, players=9, grouped=False):
    torch.manual_seed(0)
    common = {"num_envs": 2, "critic_state": True, "groups": halves(players) if grouped else None, "seed": 0}
    crowd = functools.partial(Crowd, players, **env)
    options = {"optimizer": "SGD", "lr": 0.1, "max_grad_norm": 1.0, "normalize_obs": True, **options}
    if name == "MAPPO":
        data = lit_rl.RolloutDataModule(crowd, steps, rollout_length=6, **common)
        return lit_rl.MAPPO(hidden_sizes=[8], passes=1, **options), data
    replay = {"warmup_steps": 16, "batch_size": 6, "capacity": 20 * players, "updates_per_step": 0.5}
    return getattr(lit_rl, name)(**SMALL, **options), lit_rl.ReplayDataModule(crowd, steps, **replay, **common)


def trained(*args, ckpt_path=None, **kwargs):
    agent, data = make_run(*args, **kwargs)
    make_trainer().fit(agent, data, ckpt_path=ckpt_path)
    return agent, data


def never_sharing(patch):
    patch.setattr("lit_rl.spaces.agent_spaces.MIN_SHARING_PLAYERS", 10**6)


def bytes_in(nest):
    return sum(array.nbytes for array in tree_leaves(nest))


def assert_alike(agent, twin):
    assert agent.clock.updates == twin.clock.updates > 0
    torch.testing.assert_close(agent.state_dict(), twin.state_dict(), atol=1e-5, rtol=1e-4)


@pytest.mark.quick_cases(0, 1, 2, 3, 4, 5)
@pytest.mark.parametrize(
    ("name", "options", "env", "grouped"),
    [
        ("MAPPO", {}, {}, False),
        ("MAPPO", MEMORY, {"has_state": True}, True),
        ("QMIX", {"n_step": 3}, {"has_state": True}, False),
        ("QMIX", MEMORY, {}, False),
        ("SAC", {}, {"steers": True}, True),
        ("SAC", {"n_step": 2}, {"has_state": True}, False),
        ("MAPPO", {"residual": True}, {"has_state": True}, False),
        ("QMIX", {"prioritized": True}, {}, True),
        ("SAC", MEMORY, {}, True),
        ("SAC", MEMORY, {"has_state": True}, False),
        ("TD3", {}, {"steers": True, "has_state": True}, True),
    ],
)
def test_a_shared_state_gives_the_weights_of_a_repeated_one(name, options, env, grouped, monkeypatch):
    monkeypatch.setattr("lit_rl.training.rollout_steps.ROWS_AT_A_TIME", 25)
    agent, data = trained(name, options, env, grouped=grouped)
    never_sharing(monkeypatch)
    twin, repeating = trained(name, options, env, grouped=grouped)
    assert data.spaces.shares_state and not repeating.spaces.shares_state
    assert_alike(agent, twin)


@pytest.mark.quick_cases(0, 1)
@pytest.mark.parametrize(
    ("name", "was_shared", "has_state"),
    [("MAPPO", True, True), ("QMIX", False, True), ("MAPPO", False, True), ("QMIX", True, True), ("SAC", False, False)],
)
def test_a_run_resumes_whether_it_shared_or_repeated_its_state(name, was_shared, has_state, monkeypatch):
    env = {"has_state": has_state}
    with monkeypatch.context() as patch:
        if not was_shared:
            never_sharing(patch)
        agent, data = make_run(name, {}, env, 36)
        trainer = make_trainer(max_steps=2)
        trainer.fit(agent, data)
        trainer.save_checkpoint("middle.ckpt")
    assert_alike(trained(name, {}, env, 36, ckpt_path="middle.ckpt")[0], trained(name, {}, env, 36)[0])


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["MAPPO", "QMIX"])
def test_the_fast_path_takes_a_shared_state(name):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The fast path")
        fast, _ = trained(name, {"fast": True}, {})
    assert_alike(fast, trained(name, {}, {})[0])


@pytest.mark.exhaustive
@simulated.on("cuda")
def test_a_device_shares_the_state_without_waiting():
    for name, options, grouped in (("MAPPO", {}, True), ("QMIX", MEMORY, False), ("SAC", {}, False), ("SAC", {}, True)):
        agent, data = make_run(name, options, {"has_state": True}, grouped=grouped)
        counter = simulated.CountUpdates(start=1, stop=3)
        make_trainer(counter).fit(agent, data)
        assert data.spaces.shares_state and not counter.events.of("sync")


def test_a_newcomer_s_state_is_that_of_its_team():
    data = lit_rl.ReplayDataModule(
        "lit_rl/TrafficJunction-v0",
        120,
        env_kwargs={"cars": 8, "add_rate": 1.0},
        num_envs=2,
        warmup_steps=120,
        critic_state=True,
    )
    make_trainer().fit(lit_rl.SAC(**SMALL), data)
    slots = np.flatnonzero(data.storage.can_start(np.arange(data.storage.written)))
    batch = all_transitions(data)
    assert data.spaces.shares_state and data.storage.written > 8 * (120 + 8)
    assert torch.equal(batch.critic_obs["0"][np.arange(len(slots)), slots % 8], batch.obs)


@pytest.mark.quick_cases(0, 1)
@pytest.mark.parametrize(
    ("name", "env", "grouped"),
    [("MAPPO", {}, False), ("QMIX", {"has_state": True}, False), ("MAPPO", {}, True), ("SAC", {}, True)],
)
def test_work_and_memory_grow_no_faster_than_the_team(name, env, grouped):
    costs = []
    for players in (10, 100):
        agent, data = make_run(name, {}, env, 18, players=players, grouped=grouped)
        batches = []
        with FlopCounterMode(display=False) as counter:
            make_trainer(keeping(batches), max_steps=1).fit(agent, data)
        held = data._prepared if name == "MAPPO" else data.storage.columns
        shown = data.collector.observed.obs
        costs.append(np.array([counter.get_total_flops(), *map(bytes_in, (held, shown, fields_of(batches[0])))]))
    assert (costs[1] <= 10.5 * costs[0]).all()
