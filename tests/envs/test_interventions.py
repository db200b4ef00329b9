"""An action that a person or a safety filter replaced is learned from as it was executed."""

import functools
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
import simulated
import tasks
import torch
import zoo
from gymnasium import spaces
from gymnasium.wrappers import ClipAction, RescaleAction, TransformAction
from helpers import (
    SMALL,
    TINY_RUN,
    UNSCALED,
    all_transitions,
    assert_close_weights,
    assert_same_weights,
    fit,
    keeping,
    learn,
    make_data,
    make_trainer,
    metrics,
    succeed,
)
from lightning.pytorch.callbacks import LambdaCallback
from lit_rl.callbacks import RunCheckpoint
from pettingzoo.utils import BaseParallelWrapper

import lit_rl
from lit_rl.envs import ActionRepeat
from lit_rl.envs.factory import EnvFactory
from lit_rl.evaluation.episodes import play_episodes
from lit_rl.spaces import ActionLayout

KEY = "intervene_action"
LINE = spaces.Box(-1, 1, (1,))
WIDE = spaces.Box(0, 10, (1,))
MEMORY = {"cell": "gru", "hidden_size": 8, "sequence_length": 4}


class Echo(gym.Env):
    """Four steps that pay 1, 2, 3 and 4. It observes the step's number, and then the flat action that it executed."""

    def __init__(self, space=LINE):
        self.action_space = space
        self.layout = ActionLayout(space)
        self.observation_space = spaces.Box(-np.inf, np.inf, (1 + self.layout.dims,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(self.observation_space.shape, np.float32), {}

    def step(self, action):
        self.steps += 1
        obs = np.float32([self.steps, *self.layout.from_env(action)])
        return obs, float(self.steps), self.steps == 4, False, {}


class TakesOver(gym.Wrapper):
    """Executes `action` in the steps `at`, counted from 1, and reports it, or else `says`."""

    def __init__(self, env, action, at=(2, 4), says=None):
        super().__init__(env)
        self.action, self.at, self.says = action, at, says

    def step(self, action):
        if self.unwrapped.steps + 1 not in self.at:
            return self.env.step(action)
        *outcome, info = self.env.step(self.action)
        return *outcome, {**info, KEY: self.action if self.says is None else self.says}


def guided(space=LINE, action=np.float32([0.25]), **options):
    return TakesOver(Echo(space), action, **options)


gym.register("Guided-v0", "test_interventions:guided")


def vector(make, mode="SameStep", cls=gym.vector.SyncVectorEnv, wrap=lambda envs: envs):
    """The second copy is never taken over, so the batched info has a mask."""

    def untouched():
        env = make()
        env.set_wrapper_attr("at", ())
        return env

    return lambda num_envs: wrap(cls([make, untouched], autoreset_mode=mode))


def stored(env, agent=None, steps=16, **options):
    """The transitions of random steps, and what was logged."""
    agent = agent or lit_rl.TD3(**SMALL)
    data = fit(agent, env, steps, warmup_steps=steps, **options)
    return all_transitions(data), agent.trainer.callback_metrics


def assert_executed(batch, convert=lambda executed: executed):
    torch.testing.assert_close(batch.action.float(), convert(batch.next_obs[:, 1:]))


SOURCES = {
    "single": (guided, {}, 0.5),
    "async": (guided, {"vectorization": "async"}, 0.5),
    "hardware": (guided, {"hardware": True}, 0.5),
    "next step": (vector(guided, "NextStep"), {}, 0.25),
    "same step": (vector(guided), {}, 0.25),
    "disabled": (vector(guided, "Disabled"), {}, 0.25),
    "workers": (vector(guided, cls=gym.vector.AsyncVectorEnv), {}, 0.25),
    "listed infos": (vector(guided, wrap=gym.wrappers.vector.DictInfoToList), {}, 0.25),
}


@pytest.mark.parametrize(("env", "options", "share"), SOURCES.values(), ids=SOURCES)
def test_the_replay_holds_the_executed_action_and_the_share_is_logged(env, options, share):
    batch, logged = stored(env, **options)
    assert_executed(batch)
    assert set(batch.next_obs[batch.action[:, 0] == 0.25, 0].tolist()) == {2, 4}
    assert logged["train/intervention_share"] == share


SPACES = {
    "Discrete": (spaces.Discrete(50, start=-3), 7),
    "MultiDiscrete": (spaces.MultiDiscrete([9, 9], start=[1, 2]), np.array([9, 2])),
    "MultiBinary": (spaces.MultiBinary(4), np.array([True, False, True, True])),
    "matrix": (spaces.Box(-1, 1, (2, 2), np.float64), [[0.1, 0.2], [0.3, 1.0]]),
    "mixed": (spaces.Dict(arm=LINE, grip=spaces.Discrete(2)), {"arm": np.float32([0.5]), "grip": np.int64(1)}),
    "Tuple": (spaces.Tuple([spaces.Discrete(9), spaces.MultiBinary(2)]), (4, np.int8([0, 1]))),
}


@pytest.mark.parametrize("is_vector", [False, True])
@pytest.mark.parametrize(("space", "action"), SPACES.values(), ids=SPACES)
def test_every_action_space(space, action, is_vector):
    make = functools.partial(guided, space, action)
    agent = lit_rl.DQN(**SMALL) if ActionLayout(space).discrete else lit_rl.CQN(**SMALL)
    batch, logged = stored(vector(make) if is_vector else make, agent)
    assert_executed(batch)
    assert logged["train/intervention_share"] > 0


class TensorEcho:
    """`Echo` in tensors. Even copies are taken over in steps 2 and 4, and the report's buffer is reused."""

    single_observation_space = spaces.Box(-np.inf, np.inf, (2,))
    single_action_space = LINE

    def __init__(self, num_envs, device="cpu", form="mask"):
        self.num_envs, self.device, self.form = num_envs, device, form
        self.even = torch.arange(num_envs, device=device) % 2 == 0
        self.report = torch.zeros(num_envs, 1, device=device)

    def reset(self, seed=None):
        self.steps = 0
        return torch.zeros(self.num_envs, 2, device=self.device), {}

    def step(self, actions):
        self.steps += 1
        taken = self.even & (self.steps % 2 == 0)
        executed = torch.where(taken[:, None], 0.25, actions)
        obs = torch.cat([torch.full_like(executed, self.steps), executed], 1)
        if self.form == "mask":
            info = {KEY: self.report.copy_(torch.where(taken[:, None], executed, torch.nan)), f"_{KEY}": taken}
        else:
            info = {KEY: self.report.copy_(executed)}
        reward, over = obs[:, 0].clone(), obs[:, 0] == 4
        if self.steps == 4:
            info = {"final_obs": obs, "final_info": info}
            obs = self.reset()[0]
        return obs, reward, over, torch.zeros_like(over), info


@pytest.mark.parametrize("form", ["mask", "every action"])
def test_tensors_come_with_a_mask_or_with_every_executed_action(form):
    batch, logged = stored(TensorEcho, env_kwargs={"form": form})
    assert_executed(batch)
    assert logged["train/intervention_share"] == 0.25


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["TD3", "PPO"])
@simulated.on("cuda", "gpu")
def test_on_a_device_nobody_waits_for_a_report(name):
    if name == "PPO":
        agent = lit_rl.PPO(**SMALL, passes=1, recurrence={**MEMORY, "sequence_length": 2})
        data = lit_rl.RolloutDataModule(TensorEcho, 999, num_envs=4, rollout_length=4)
    else:
        agent = lit_rl.TD3(**SMALL)
        data = make_data(TensorEcho, 999, num_envs=4, warmup_steps=16, batch_size=4)
    counter = simulated.CountUpdates(5, 9)
    make_trainer(counter, max_steps=9, log_every_n_steps=1000).fit(agent, data)
    assert not counter.events.of(*simulated.WAITS, "h2d-async")
    assert data.take_metrics().get("train/intervention_share", 0.25) == 0.25


class Stretching(gym.Wrapper):
    """A rescaling of one's own, which may also convert the report, in place."""

    def __init__(self, env, converts):
        super().__init__(env)
        self.action_space, self.converts = LINE, converts

    def step(self, action):
        *outcome, info = self.env.step(5 * action + 5)
        if self.converts and KEY in info:
            info[KEY] = info[KEY].copy()
            info[KEY][:] = info[KEY] / 5 - 1
        return *outcome, info


def wide():
    return guided(WIDE, np.float32([1]))


def narrowed(env):
    return RescaleAction(env, np.float32(-1), np.float32(1))


RESCALED = {
    "beneath": lambda: narrowed(wide()),
    "above": lambda: TakesOver(narrowed(Echo(WIDE)), np.float32([-0.8])),
    "beneath two": lambda: narrowed(RescaleAction(wide(), np.float32(0), np.float32(3))),
    "beneath a clip": lambda: ClipAction(narrowed(wide())),
    "one's own": lambda: Stretching(wide(), converts=False),
    "one's own that converts": lambda: Stretching(wide(), converts=True),
    "in copies": vector(lambda: narrowed(wide())),
    "around copies": vector(wide, wrap=lambda envs: gym.wrappers.vector.RescaleAction(envs, *np.float32([-1, 1]))),
}


@pytest.mark.parametrize("env", RESCALED.values(), ids=RESCALED)
def test_a_report_is_carried_through_rescaling(env):
    batch, _ = stored(env, action_range=[-1, 1])
    assert_executed(batch, lambda executed: executed / 5 - 1)
    assert set(batch.next_obs[batch.next_obs[:, 1].isclose(torch.tensor(1.0)), 0].tolist()) == {2, 4}


def test_a_caller_s_own_instance_is_left_as_it_was():
    env = narrowed(wide())
    stored(env, hardware=True)
    env.reset()
    assert [env.step(tasks.ZERO)[-1] for _ in range(2)][-1] == {KEY: 1}


@pytest.mark.parametrize("repeat", [ActionRepeat, gym.wrappers.MaxAndSkipObservation])
def test_a_report_outlasts_the_rest_of_a_repeated_action(repeat):
    batch, _ = stored(lambda: repeat(guided(at=(1,)), 2))
    assert batch.action[batch.next_obs[:, 0] == 2].unique().tolist() == [0.25]


def test_a_report_of_the_policy_s_own_action_is_no_intervention():
    class Reports(gym.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:4], {KEY: action}

    for make in (lambda: narrowed(Reports(Echo(WIDE))), lambda: Reports(Echo(spaces.Box(0, 9, (1,), np.int64)))):
        assert "train/intervention_share" not in stored(make)[1]


class Masked(gym.Wrapper):
    def action_masks(self):
        return np.array([True, True, False])


THREE = spaces.Discrete(3)
BAD = {
    "NaN": (lambda: guided(says=np.float32([np.nan])), "outside Box"),
    "out of bounds": (lambda: guided(says=np.float32([1.5])), "outside Box"),
    "shape": (lambda: guided(says=np.zeros(2)), "of shape"),
    "flag": (lambda: guided(says=True), "a flag, not an action"),
    "text": (lambda: guided(says="left"), "not made of real numbers"),
    "fraction": (lambda: guided(THREE, 1, says=0.5), "outside Discrete"),
    "no such choice": (lambda: guided(THREE, 1, says=3), "outside Discrete"),
    "forbidden": (lambda: Masked(guided(THREE, 2)), "the mask forbids"),
    "part": (lambda: guided(*SPACES["mixed"], says={"arm": tasks.ZERO}), "lacks a part"),
    "cubed": (lambda: TransformAction(guided(), lambda action: action**3, LINE), "beneath TransformAction"),
}


@pytest.mark.parametrize("is_vector", [False, True])
@pytest.mark.parametrize(("make", "message"), BAD.values(), ids=BAD)
def test_a_bad_report_is_refused(make, message, is_vector):
    agent = lit_rl.DQN(**SMALL) if make().action_space == THREE else lit_rl.CQN(**SMALL)
    with pytest.raises(lit_rl.EnvError, match=f"{KEY}.*{message}"):
        stored(vector(make, "NextStep") if is_vector else make, agent)


def test_a_rescaling_in_workers_is_refused_at_the_first_report():
    with pytest.raises(lit_rl.EnvError, match="workers in which RescaleAction changes actions"):
        stored(vector(lambda: narrowed(wide()), cls=gym.vector.AsyncVectorEnv))


class Rescued(gym.Wrapper):
    """A filter puts the best action, 0.5, in the place of every negative one."""

    def __init__(self):
        super().__init__(tasks.Bandit(LINE, lambda action, _: 1 - 4 * (action[0] - 0.5) ** 2))

    def step(self, action):
        if action[0] >= 0:
            return self.env.step(action)
        best = np.float32([0.5])
        return *self.env.step(best)[:4], {KEY: best}


def test_sac_learns_the_best_action_and_not_to_be_rescued():
    agent = learn(lit_rl.SAC, Rescued, updates=200)
    assert agent.predict(tasks.ZERO)[0] == pytest.approx(0.5, abs=0.15)


def rollout_of(agent, env, **options):
    """The first rollout, as the agent has prepared it with weights that are all 0.01."""
    seen = []
    prepare = agent.prepare_rollout
    agent.prepare_rollout = lambda rollout: seen.append(prepare(rollout)) or seen[-1]
    start = LambdaCallback(on_train_start=lambda *_: [weight.data.fill_(0.01) for weight in agent.parameters()])
    make_trainer(start).fit(agent, lit_rl.RolloutDataModule(env, 1, num_envs=2, **options))
    return seen[0]


RETURNS = [1 + 2 / 2 + 3 / 4 + 4 / 8, 2 + 3 / 2 + 4 / 4, 3 + 4 / 2, 4]


@pytest.mark.parametrize("env", [guided, vector(guided), TensorEcho])
@pytest.mark.parametrize("name", ["PPO", "IC3Net"])
def test_on_policy_the_step_weighs_nothing_and_its_reward_counts(name, env):
    if name == "PPO":
        rollout = rollout_of(lit_rl.PPO(**SMALL, gamma=0.5, gae_lambda=1, passes=1, **UNSCALED), env, rollout_length=4)
    else:
        rollout = rollout_of(lit_rl.IC3Net(8, gamma=0.5, **UNSCALED), env)
    assert rollout.weight.flatten()[:4].tolist() == [1, 0, 1, 0]
    assert rollout.returns.flatten()[:4].tolist() == pytest.approx(RETURNS)


def test_no_return_rests_on_the_value_of_a_step_that_was_taken_over():
    agent = lit_rl.PPO(**SMALL, gamma=0.5, gae_lambda=0, passes=1, **UNSCALED)
    rollout = rollout_of(agent, functools.partial(guided, at=(2, 3, 4)), rollout_length=4)
    assert rollout.returns[0].item() == pytest.approx(RETURNS[0])


def test_pqn_learns_the_value_of_the_executed_action():
    rollout = rollout_of(lit_rl.PQN(**SMALL, passes=1), lambda: guided(spaces.Discrete(50), 7), rollout_length=4)
    assert rollout.choice.flatten()[1::2].tolist() == [7] * 4
    assert rollout.weight.all()


def test_ppo_s_memory_goes_on_through_the_step_with_the_executed_action():
    agent = lit_rl.PPO(**SMALL, recurrence=MEMORY, passes=1, lr=1e-30, **UNSCALED)
    batches = []
    make_trainer(keeping(batches)).fit(agent, lit_rl.RolloutDataModule(guided, 1, num_envs=1, rollout_length=4))
    assert batches[0].state["last_action"][0, 2].item() == 0.25
    assert agent.loss(batches[0]).stats["kl"].item() < 1e-10  # so the loss meets the memory that acted


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["PPO", "IC3Net"])
def test_the_fast_path_learns_the_same(name, uncompiled):
    agents = []
    for fast in (False, True):
        torch.manual_seed(0)
        options = {"recurrence": MEMORY, "passes": 1} if name == "PPO" else {}
        agents.append(getattr(lit_rl, name)(**options, fast=fast))
        length = 4 if name == "PPO" else None
        data = lit_rl.RolloutDataModule(Overruled, 16, num_envs=2, rollout_length=length, seed=0)
        make_trainer().fit(agents[-1], data)
    assert_close_weights(*agents)


def test_ic3net_s_memory_and_messages_go_on_through_the_step():
    agent = lit_rl.IC3Net(8, communication="always")
    batches = []
    make_trainer(keeping(batches)).fit(agent, lit_rl.RolloutDataModule(Overruled, 1, num_envs=1))
    (batch,) = batches
    assert batch.weight[0, 0].tolist() == [1, 0]
    unmarked = batch.exclude("intervened", "action")
    unmarked.weight = torch.ones_like(batch.weight)
    assert torch.equal(agent.unroll(batch)[1], agent.unroll(unmarked)[1])


def states_in_evaluation(agent, env):
    fit(agent, env, 8, warmup_steps=8)
    states = []
    envs = EnvFactory(env).open(1)
    played = play_episodes(agent.acting, envs, [0], watch=lambda _, __, state: states.append(state))
    return states[1:], played.episodes[0]


def test_evaluation_tells_a_memory_the_executed_action_and_reports_the_share():
    agent = lit_rl.TD3(**SMALL, recurrence=MEMORY)
    states, _ = states_in_evaluation(agent, guided)
    assert [state["last_action"].item() == 0.25 for state in states] == [False, True, False, True]
    assert lit_rl.evaluate(agent, guided, episodes=2).intervention_share == 0.5


def test_an_interrupted_plan_is_dropped():
    states, _ = states_in_evaluation(lit_rl.CQNAS(**SMALL, plan_length=4), guided)
    assert [bool(state["plan_weight"].any()) for state in states] == [True, False, True, False]


class Overruled(zoo.Together):
    """Two steps. Each player observes its executed action, and `b`'s first is always 2.5."""

    dims: ClassVar = {"a": 1, "b": 1}

    def action_space(self, agent):
        return spaces.Box(0, 9, (self.dims[agent],))

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return self.each(np.zeros(2, np.float32)), self.each({})

    def step(self, actions):
        self.time += 1
        infos = {"a": {}, "b": {KEY: np.full(self.dims["b"], 2.5)} if self.time == 1 else {}}
        executed = {name: infos[name].get(KEY, action) for name, action in actions.items()}
        obs = {name: np.float32([self.time, action[0]]) for name, action in executed.items()}
        self.agents = self.agents if self.time < 2 else []
        return obs, self.each(1.0), self.each(self.time == 2), self.each(False), infos


class OverruledGroups(Overruled):
    dims: ClassVar = {"a": 1, "b": 2}


def test_in_a_team_only_that_player_s_action_is_replaced():
    batch, logged = stored(Overruled)
    assert_executed(batch)
    assert (batch.action == 2.5).float().mean() == 0.25
    assert logged["train/intervention_share"] == 0.5


def test_a_team_s_report_is_carried_through_rescaling():
    class Narrowed(BaseParallelWrapper):
        def action_space(self, agent):
            return LINE

        def step(self, actions):
            return self.env.step({name: 4.5 * action + 4.5 for name, action in actions.items()})

    batch, _ = stored(lambda: Narrowed(Overruled()))
    assert_executed(batch, lambda executed: executed / 4.5 - 1)


def test_a_group_s_player_has_the_executed_action_in_its_own_dimensions():
    agent = lit_rl.TD3(**SMALL, recurrence=MEMORY)
    states, _ = states_in_evaluation(agent, OverruledGroups)
    assert states[0]["last_action"][1].tolist() == [2.5, 2.5]
    assert stored(OverruledGroups)[0].action[1].tolist() == [0, 2.5, 2.5]
    agent = lit_rl.PPO(**SMALL, recurrence=MEMORY, passes=1, lr=1e-30, **UNSCALED)
    make_trainer().fit(agent, lit_rl.RolloutDataModule(OverruledGroups, 1, num_envs=1, rollout_length=4))
    assert agent.trainer.callback_metrics["train/kl"] < 1e-10


class Refereed(zoo.Scripted):
    """Every move becomes a 1."""

    def step(self, action):
        if action is not None:
            self.infos[self.agent_selection][KEY] = 1
        super().step(None if action is None else 1)


@pytest.mark.parametrize("cooperative", [False, True])
def test_in_a_turn_based_game_the_move_is_the_executed_one(cooperative):
    env = functools.partial(Refereed, lambda *_: (1, 1))
    batch, _ = stored(env, lit_rl.DQN(**SMALL), cooperative=cooperative)
    assert set(batch.action.flatten().tolist()) == ({1, 3} if cooperative else {1})  # 3 is the pass


def test_a_recording_holds_the_executed_actions():
    flags = ["--model=TD3", "--data.env=Guided-v0", *TINY_RUN, "--data.total_steps=40", "--run_dir=run"]
    succeed("fit", *flags)
    assert metrics("run")[-1]["eval/intervention_share"] == 0.5
    succeed("record", "run", "--episodes=1", "--out=recorded")
    import minari  # `make test-gpu` loads this file without it

    episode = minari.MinariDataset("recorded/data")[0]
    assert episode.actions[:, 0].tolist() == episode.observations[1:, 1].tolist()
    assert episode.actions[1::2, 0].tolist() == [0.25, 0.25]


class Person(TakesOver):
    """Takes over the second step of each episode, but is away when a run is resumed."""

    is_there = True

    def __init__(self):
        super().__init__(Echo(), np.float32([0.25]), at=(2,) if Person.is_there else ())


class Penalised(gym.Wrapper):
    """A filter whose reward depends on what the policy asked for."""

    def __init__(self):
        super().__init__(guided())

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        return obs, reward - abs(float(action[0] - obs[1])), *rest


@pytest.mark.filterwarnings("error:.*not exact")
@pytest.mark.parametrize("env", [Person, Penalised])
def test_a_resume_just_after_an_intervention_is_exact(env, monkeypatch):
    def train(steps, folder, **options):
        torch.manual_seed(0)
        agent = lit_rl.TD3(**SMALL)
        data = make_data(env, steps, num_envs=1, warmup_steps=4, batch_size=4)
        make_trainer(RunCheckpoint(folder)).fit(agent, data, **options)
        return agent

    whole = train(9, "whole")
    train(6, "parts")
    monkeypatch.setattr(Person, "is_there", False)
    resumed = train(9, "parts", ckpt_path="parts/last.ckpt")
    assert_same_weights(resumed, whole)
    assert resumed.trainer.callback_metrics["train/intervention_share"] == (0.25 if env is Person else 0.5)


def test_the_share_is_still_logged_once_nobody_intervenes():
    env = guided()
    leaves = LambdaCallback(on_train_epoch_end=lambda *_: setattr(env, "at", ()))
    _, logged = stored(env, hardware=True, steps_per_epoch=8, callbacks=[leaves])
    assert logged["train/intervention_share"] == 0
