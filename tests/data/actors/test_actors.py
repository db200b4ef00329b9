"""Actors play simulators beside the learner, with a lag that no timing changes."""

import copy
import functools
import multiprocessing
import os
import random
import signal
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import tasks
import torch
from helpers import (
    AGENTS,
    CARTPOLE,
    CURRICULUM,
    SETUPS,
    SMALL,
    agent_flags,
    agent_names,
    all_transitions,
    assert_same_weights,
    cli,
    fit,
    keeping,
    learn,
    make_data,
    make_trainer,
    metrics,
    on_two_ranks,
    refuse,
    succeed,
    write_cartpole_data,
)
from lightning.pytorch.callbacks import EMAWeightAveraging, LambdaCallback
from lit_rl.callbacks import Evaluation, RunCheckpoint
from resuming import assert_same_run, stop_at

import lit_rl
from lit_rl.data.actors.blocks import Played, from_plain, joined, to_plain
from lit_rl.data.actors.shared import Mailbox, packed
from lit_rl.envs.base import Episode, Step, Turns
from lit_rl.envs.interventions import Intervention
from lit_rl.errors import ActorError
from lit_rl.runs.files import from_storable, read_file, to_storable
from lit_rl.types.protocols import Decision, Observed

WITHOUT_ACTORS = ("AlphaZero", "AfterstateTD", "IC3Net", "IC3Net-uneven")
ONLINE = {
    **{name: agent_flags(name) for name in AGENTS},
    **{
        name: flags for name, flags in SETUPS.items() if name not in WITHOUT_ACTORS and "data.npz" not in str(flags[1:])
    },
    "demonstrations": SETUPS["demonstrations"],
    "curriculum": [*SETUPS["PPO-team"], f"--trainer.callbacks+={CURRICULUM}"],
    "shared": [*SETUPS["PPO-attention"], "--data.actors=1", "--evaluation.share_env=true"],
}


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    """Eight steps of each of two copies, at an update for every four steps."""
    monkeypatch.setattr("lit_rl.data.replay.pace.UPDATES_PER_BLOCK", 4)
    yield
    assert not [child for child in multiprocessing.active_children() if type(child) is multiprocessing.Process]


class Versioned(lit_rl.DQN):
    """Each step says how many updates the weights had had that played it."""

    def make_networks(self, features):
        super().make_networks(features)
        self.register_buffer("version", torch.zeros(()), persistent=False)

    def advance(self, obs, mask, state, exploring):
        actions, state = super().advance(obs, mask, state, exploring)
        return lit_rl.Sampled(actions, state, extras={"version": self.version.expand(len(actions)).clone()})

    def on_train_start(self):
        super().on_train_start()
        self.after_each_update(lambda update: self.version.fill_(update.number))


def test_a_block_is_played_by_the_weights_from_after_the_last_but_one():
    data = fit(Versioned(**SMALL), functools.partial(tasks.Counter, 999), 96, warmup_steps=0, actors=2)
    steps = all_transitions(data)
    by_time = steps.extras["version"].view(-1, 2)
    assert by_time[:, 0].tolist() == by_time[:, 1].tolist() == np.repeat([0, 0, 4, 8, 12, 16], 8).tolist()
    # While a block is recorded the learner has made 0, 0, 1, 1, 2, 2, 3 and 3 updates on it, and 4 on the one before.
    assert data.trainer.callback_metrics["actors/lag"] == pytest.approx((1.5 + 5 * 5.5) / 6)
    assert data.trainer.callback_metrics["actors/updates_per_step"] == 0.25


@pytest.mark.parametrize(("env", "options"), [(tasks.Counter, {"frame_stack": 2}), ("lit_rl/PredatorPrey-v0", {})])
def test_the_replay_holds_what_one_process_would_have_stored(env, options):
    stored = []
    for actors in (0, 2):
        limit = {"env_kwargs": {"size": 20, "max_episode_steps": 3}} if isinstance(env, str) else {}
        data = fit(lit_rl.DQN(**SMALL), env, 60, num_envs=3, actors=actors, **options, **limit)
        columns = ("back", "terminated") if limit else ("back", "terminated", "reward", "obs/")
        stored.append({name: data.storage.columns[name][: data.storage.written].tolist() for name in columns})
        stored[-1]["length"] = data.trainer.callback_metrics["train/length_mean"]
    assert stored[0] == stored[1]


class Dawdles(gym.Wrapper):
    def step(self, action):
        time.sleep(random.SystemRandom().random() ** 4 / 200)
        return super().step(action)


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("name", ["SAC", "PPO"])
def test_random_delays_change_no_weight(name):
    def train(wrappers, pause):
        torch.manual_seed(0)
        agent = getattr(lit_rl, name)(**SMALL)
        options = {"actors": 2, "wrappers": wrappers}
        data = make_data("Pendulum-v1", 120, **options)
        if name == "PPO":
            data = lit_rl.RolloutDataModule("Pendulum-v1", 120, num_envs=3, rollout_length=8, **options)
        make_trainer(LambdaCallback(on_train_batch_end=lambda *_: time.sleep(pause * random.random()))).fit(agent, data)
        return agent

    steady = train([], 0)
    assert_same_weights(steady, train([Dawdles], 0))
    assert_same_weights(steady, train([Dawdles], 0.005))


@pytest.mark.filterwarnings("error:.*(resum|replay)", "ignore:.*(outside the categorical|Evaluation shares)")
@pytest.mark.parametrize("name", agent_names(("PPO-talk", "takeovers"), ONLINE))
def test_a_stopped_run_resumes_exactly(name):
    write_cartpole_data()
    flags = [ONLINE[name][0], "--data.actors=2", *ONLINE[name][1:], "--evaluation.max_episode_steps=5"]
    succeed("fit", *flags, "--run_dir=whole")
    assert cli("fit", *flags, "--run_dir=parts", stop_at(3))[0] == 143
    assert cli("fit", "--resume=parts", stop_at(17))[0] == 143
    succeed("fit", "--resume=parts")
    assert_same_run("whole", "parts")


def test_a_run_goes_on_with_other_actors_and_a_vector_environment_has_them_too():
    succeed("fit", *CARTPOLE, "--data.vectorization=native", "--data.total_steps=160", "--run_dir=run")
    with pytest.warns(UserWarning, match="0 actor.s. and seed .*, and now has 1 of 2, 2 and"):
        succeed("fit", "--resume=run", "--data.actors=2", "--data.total_steps=320")
    with pytest.warns(UserWarning, match="cannot be put back where they were"):
        succeed("fit", "--resume=run", "--data.total_steps=400")
    last = metrics("run")[-1]
    assert last["env_steps"] == 400 and last["actors/lag"] > 0
    assert any(row.get("train/return_mean", 0) > 7 for row in metrics("run") if row["env_steps"] > 160)


@pytest.mark.exhaustive
def test_each_rank_has_its_own_and_two_ranks_resume_exactly():
    flags = [*CARTPOLE, "--config=ddp", "--trainer.devices=2", "--data.actors=1"]
    on_two_ranks("fit", *flags, "--run_dir=whole")
    on_two_ranks("fit", *flags, "--run_dir=parts", "--trainer.max_epochs=1")
    on_two_ranks("fit", "--resume=parts", "--trainer.max_epochs=-1")
    assert_same_weights("whole", "parts")


def test_q_learning_finds_the_true_value():
    agent = learn(lit_rl.DQN, functools.partial(tasks.Counter, 3, terminates=True), gamma=0.5, data={"actors": 1})
    local = learn(lit_rl.DQN, functools.partial(tasks.Counter, 3, terminates=True), gamma=0.5)
    obs = np.zeros(1, np.float32)
    assert agent.q_values(obs) == pytest.approx(np.full(2, 1.75), abs=0.03)
    assert local.q_values(obs) == pytest.approx(np.full(2, 1.75), abs=0.03)


def test_ppos_ratio_is_to_the_policy_that_acted():
    batches = []
    policies = []
    agent = lit_rl.PPO([8], passes=1, lr=0.1, normalize_obs=False, lr_scheduler=None)
    note = LambdaCallback(on_train_batch_start=lambda *_: policies.append(agent.snapshot()))
    data = lit_rl.RolloutDataModule("CartPole-v1", 64, num_envs=2, rollout_length=8, batch_size=16, actors=1)
    make_trainer(note, keeping(batches)).fit(agent, data)

    def log_probs(policy, batch):
        return np.log(np.take_along_axis(policy.action_probabilities(batch.obs.numpy()), batch.choice.numpy(), 1))[:, 0]

    for number in (1, 2, 3):
        batch = batches[number]
        assert batch.log_prob.numpy() == pytest.approx(log_probs(policies[number - 1], batch), abs=1e-5)
        assert batch.log_prob.numpy() != pytest.approx(log_probs(policies[number], batch), abs=1e-2)


@pytest.mark.parametrize("actors", [2, 4])
def test_copies_are_staggered_across_actors(actors):
    rollouts = []

    class Noting(lit_rl.PPO):
        takes_lag = True

        def prepare_rollout(self, rollout):
            rollouts.append(rollout.ended[..., 0])
            return super().prepare_rollout(rollout)

    options = {"env_kwargs": {"max_episode_steps": 8}, "num_envs": 4, "rollout_length": 4, "actors": actors}
    make_trainer().fit(Noting([8], passes=1), lit_rl.RolloutDataModule("Pendulum-v1", 96, **options))
    ends = [row.nonzero().flatten().tolist() for row in torch.cat(rollouts, 1)]
    assert ends == [[7, 15, 23], [1, 9, 17], [3, 11, 19], [5, 13, 21]]


def test_a_callback_may_ask_the_environments_while_a_block_is_played():
    asks = LambdaCallback(on_train_batch_end=lambda trainer, *_: states.append(trainer.datamodule.envs.state_dict()))
    states = []
    agents = []
    for callbacks in ([], [asks]):
        torch.manual_seed(0)
        agents.append(lit_rl.DQN(**SMALL))
        fit(agents[-1], "CartPole-v1", 80, callbacks, actors=1)
    assert_same_weights(*agents)
    assert len(states) == 10 and all("seed" in copy for copy in states[0])


class Breaks(tasks.Counter):
    def __init__(self, way, after):
        super().__init__(length=999)
        self.way = way
        self.left = after

    def step(self, action):
        self.left -= 1
        if self.left < 0 and not Path("mended").exists():
            if self.way == "dies":
                os.kill(os.getpid(), signal.SIGKILL)
            raise KeyError("the gripper is stuck")
        return super().step(action)


gym.register("Breaks-v0", Breaks)
BREAKS = ["--model=DQN", "--data.env=Breaks-v0", *CARTPOLE[2:], "--evaluation.episodes=0", "--data.actors=2"]


@pytest.mark.parametrize(
    ("way", "said"), [("raises", ['raise KeyError("the gripper is stuck")', "in step"]), ("dies", ["exit code -9"])]
)
def test_an_actor_that_fails_is_an_error_after_a_save(way, said):
    error = refuse("fit", *BREAKS, f"--data.env_kwargs={{way: {way}, after: 60}}", "--run_dir=run")
    assert all(part in error for part in [*said, "Actor 0", "Saved"])
    assert lit_rl.load("run").env_steps == 112  # the last whole block
    Path("mended").touch()
    with pytest.warns(UserWarning, match="An actor had failed"):
        succeed("fit", "--resume=run")
    assert [row["updates"] for row in metrics("run")][-1] == 50


def test_a_failure_beyond_the_last_step_is_told():
    with pytest.warns(UserWarning, match="(?s)would not resume exactly.*the gripper is stuck"):
        fit(lit_rl.DQN(**SMALL), functools.partial(Breaks, "raises", 34), 64, actors=1)


@pytest.mark.filterwarnings("ignore:.*(Evaluation shares|An actor had failed)")
def test_a_failure_within_an_evaluation_saves_the_trained_weights_and_the_resume_evaluates():
    def train(source=None):
        callbacks = (
            RunCheckpoint("run"),
            Evaluation(1, max_episode_steps=30, share_env=True),
            EMAWeightAveraging(decay=0.9),
        )
        data = make_data("Breaks-v0", 64, env_kwargs={"way": "raises", "after": 50}, actors=1)
        trainer = make_trainer(*callbacks, LambdaCallback(on_train_batch_end=note))
        trainer.fit(lit_rl.DQN(**SMALL), data, ckpt_path=source)
        return trainer

    def note(trainer, agent, *_):
        trained.update(copy.deepcopy(agent.state_dict()))

    trained = {}
    with pytest.raises(ActorError):
        train()
    torch.testing.assert_close(dict(read_file(Path("run/last.ckpt"), "checkpoint")["current_model_state"]), trained)
    Path("mended").touch()
    assert train("run/last.ckpt").callback_metrics["eval/return_mean"] == 30


@pytest.mark.exhaustive
def test_all_ranks_save_when_the_actor_of_one_fails():
    assert "Actor 0 died" in on_two_ranks("test_actors:fit_and_kill_an_actor")
    assert 0 < lit_rl.load("run/last.ckpt").env_steps < 4000


def fit_and_kill_an_actor():
    def kill(trainer, *_):
        if trainer.global_rank == 1 and trainer.global_step == 5:
            os.kill(trainer.datamodule.collector.pool.workers[0].pid, signal.SIGKILL)

    callbacks = RunCheckpoint("run"), LambdaCallback(on_train_batch_end=kill)
    with pytest.raises(ActorError) as failure:
        make_trainer(*callbacks, strategy="ddp", devices=2).fit(
            lit_rl.DQN(**SMALL), make_data("CartPole-v1", 4000, actors=1)
        )
    print(failure.value, file=sys.stderr)
    return 0


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ([*CARTPOLE, "--data.actors=3"], "Each actor needs an environment, but there are 2"),
        ([*CARTPOLE, "--data.actors=-1"], "actors must be a whole number"),
        ([*CARTPOLE, "--data.actors=1", "--data.env=CartPol-v1"], "CartPole"),
        ([*CARTPOLE, "--data.actors=2", "--evaluation.share_env=true"], "set data.actors: 1"),
        ([*SETUPS["IC3Net"], "--data.actors=1"], "which IC3Net does not allow for"),
    ],
)
def test_what_cannot_work_is_refused_without_a_traceback(flags, said):
    error = refuse("fit", *flags)
    assert said in error and "Traceback" not in error


def test_an_instance_and_an_agent_that_makes_no_promise_are_refused():
    class Own(lit_rl.PPO):
        def loss(self, batch):
            return super().loss(batch)

    with pytest.raises(lit_rl.ConfigError, match="cannot use an instance"):
        make_data(tasks.Counter(), hardware=True, actors=1)
    with pytest.raises(lit_rl.ConfigError, match="takes_lag = True"):
        make_trainer(Evaluation(0)).fit(Own(), lit_rl.RolloutDataModule("CartPole-v1", actors=1))


def random_step(rng, first, rows):
    """One actor's part of a step, in which any optional entry may be missing."""

    def flags():
        return rng.random(rows) < 0.5 if rng.random() < 0.5 else None

    def observed():
        return Observed({"x": rng.random((rows, 2))}, rng.random((rows, 3)) < 0.5)

    actions = rng.integers(3, size=(rows, 1))
    replaced = flags()
    intervention = None if replaced is None else Intervention(replaced, np.where(replaced[:, None], 7, actions))
    turns = Turns(*rng.integers(2, size=(3, rows)), rng.random((rows, 2)), {rows - 1: observed()})
    reached = observed()
    following = reached if rng.random() < 0.5 else observed()
    outcome = rng.random(rows), rng.random(rows) < 0.5
    step = Step(reached, *outcome, following, flags(), flags(), flags(), flags(), intervention, [], turns)
    decision = Decision(actions, {"hidden": rng.random((rows, 2))}, None, {"value": rng.random(rows)})
    return Played(observed(), flags(), {}, decision, step, {first: Episode(1.0, first, extras={"a/b": 2.0})}, 5)


@pytest.mark.parametrize("seed", range(20))
def test_joined_steps_keep_every_row_through_shared_memory_and_a_checkpoint(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 4, size=3).tolist()
    firsts = np.cumsum([0, *sizes]).tolist()
    parts = [random_step(rng, first, rows) for first, rows in zip(firsts, sizes, strict=False)]
    (whole,) = Mailbox().read(Mailbox().post([packed([joined(parts)])]))
    whole = from_plain(from_storable(to_storable(to_plain(whole))))

    def row_of(played, row):
        step = played.step
        flags = (played.restarted, step.ended, step.begins, step.void, step.replaced)
        arrays = (played.observed.mask, step.reached.obs["x"], step.following.obs["x"], step.reward, step.terminated)
        chosen = (step.executed(played.decision.actions), played.decision.state["hidden"], step.turns.rewards)
        views = step.turns.last_views.get(row)
        return (
            [flag is not None and flag[row] for flag in (*flags, step.intervention and step.intervention.rows)],
            [array[row].tolist() for array in (*arrays, *chosen, played.decision.extras["value"])],
            views and views.obs["x"].tolist(),
        )

    expected = [row_of(part, row) for part, rows in zip(parts, sizes, strict=True) for row in range(rows)]
    assert [row_of(whole, row) for row in range(sum(sizes))] == expected
    assert whole.ended == {first: Episode(1.0, first, extras={"a/b": 2.0}) for first in firsts[:-1]}
