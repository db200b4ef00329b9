"""With hardware, the actor never waits for the learner. No test here depends on how long anything takes."""

import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import SMALL, all_transitions, make_data, make_trainer
from lightning.pytorch.callbacks import LambdaCallback
from lit_rl.callbacks import Evaluation, RunCheckpoint

import lit_rl
from lit_rl.errors import ActorError

SHOWN = {
    "observations": np.zeros((8, 1)),
    "actions": np.zeros((8, 1)),
    "rewards": np.ones(8),
    "terminals": np.arange(8) == 7,
}


class Arm(gym.Env):
    """It writes down all that it is asked to do. Its observation counts its steps."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, length=10, breaks_after=None, operator=False):
        self.length = length
        self.breaks_after = breaks_after
        self.operator = operator
        self.steps = 0
        note("open")

    def reset(self, *, seed=None, options=None):
        note("reset")
        self.age = 0
        return np.array([self.steps], np.float32), {}

    def step(self, action):
        if self.steps == self.breaks_after:
            raise OSError("the cable is out")
        time.sleep(0.002)
        note("step")
        self.steps += 1
        self.age += 1
        info = {"intervene_action": np.array([0.25], np.float32)} if self.operator and self.age <= 2 else {}
        return np.array([self.steps], np.float32), 0.0, False, self.age == self.length, info

    def close(self):
        note("close")


def note(event):
    with open("events", "a") as file:
        print(event, file=file)


def events():
    return Path("events").read_text().split()


def wait_for_steps(count):
    deadline = time.monotonic() + 60
    while events().count("step") < count:
        assert time.monotonic() < deadline, "the machine stands still"
        time.sleep(0.005)


def train(steps, *callbacks, env=Arm, source=None, **options):
    torch.manual_seed(0)
    data = make_data(env, steps, **{"hardware": True, "actors": 1, "warmup_steps": 4, "updates_per_step": 1, **options})
    make_trainer(*callbacks).fit(lit_rl.SAC(**SMALL), data, ckpt_path=source)
    return data


def during_update(number, work):
    return LambdaCallback(on_train_batch_end=lambda trainer, *_: trainer.global_step == number and work())


def test_the_machine_goes_on_through_an_update_and_every_step_is_stored():
    data = train(60, during_update(1, lambda: wait_for_steps(60)))
    assert events().count("step") == 60 and events().count("open") == 1 and events()[-1] == "close"
    stored = all_transitions(data)
    assert stored.obs[:, 0].tolist() == list(range(60)) and (stored.next_obs == stored.obs + 1).all()
    assert data.trainer.global_step <= 3  # what it owed at the end is not made up for
    assert data.trainer.callback_metrics["actors/period_mean"] >= 0.002


class Patient(Arm):
    """From its 60th step on it is slow, until it gets the highest action."""

    def step(self, action):
        if self.steps >= 60 and action < 1:
            time.sleep(0.1)
        return super().step(action)


def test_the_learner_keeps_within_its_ratio_and_its_weights_reach_the_machine():
    @torch.no_grad()
    def fix_action(trainer, agent, *_):
        layers = [layer for layer in agent.acting.policy.modules() if isinstance(layer, torch.nn.Linear)]
        layers[-1].bias[0] = 1000

    data = train(300, LambdaCallback(on_train_batch_end=fix_action), env=Patient, updates_per_step=0.02)
    assert 1 <= data.trainer.global_step <= 5
    actions = all_transitions(data).action[:, 0]
    assert (actions[:50] < 1).any() and (actions[-5:] == 1).all()


def test_the_backlog_has_a_limit(monkeypatch):
    def stall():
        wait_for_steps(data_of[0].env_steps + 5)
        time.sleep(0.2)
        note(f"ahead-by-{events().count('step') - data_of[0].env_steps}")

    monkeypatch.setattr("lit_rl.data.actors.process.MAX_BACKLOG_STEPS", 5)
    data_of = []
    hold = LambdaCallback(on_train_start=lambda trainer, _: data_of.append(trainer.datamodule))
    assert len(all_transitions(train(80, hold, during_update(1, stall)))) == 80
    (ahead,) = (int(event.removeprefix("ahead-by-")) for event in events() if "ahead" in event)
    assert 5 <= ahead <= 10  # those of its last answer, and as many again


@pytest.mark.parametrize("actors", [0, 1])
def test_it_is_first_reset_after_pretraining(actors):
    mark = LambdaCallback(on_train_batch_end=lambda *_: note("update"))
    train(6, mark, actors=actors, demonstrations={"dataset": SHOWN, "pretrain_updates": 3})
    assert events()[:6] == ["open", "update", "update", "update", "reset", "step"]


@pytest.mark.filterwarnings("ignore:Evaluation shares")
def test_evaluation_has_the_machine_to_itself_and_a_resume_loses_no_step():
    options = {"steps_per_epoch": 25, "env_kwargs": {"length": 7}}
    first = train(50, Evaluation(1), RunCheckpoint("run"), **options)
    assert first.trainer.callback_metrics["eval/length_mean"] == 7
    assert events().count("step") == 50 + 2 * 7
    data = train(75, Evaluation(1), RunCheckpoint("run"), source="run/last.ckpt", **options)
    stored = all_transitions(data)
    assert len(stored) == 75 and (stored.next_obs == stored.obs + 1).all()
    assert events().count("step") == 75 + 3 * 7


def test_a_failure_keeps_the_steps_before_it():
    with pytest.raises(ActorError, match="the cable is out"):
        train(60, RunCheckpoint("run"), during_update(1, lambda: wait_for_steps(33)), env_kwargs={"breaks_after": 33})
    assert events()[-1] == "close"
    data = train(40, RunCheckpoint("run"), source="run/last.ckpt", env_kwargs={"breaks_after": 33})
    assert all_transitions(data).obs[:, 0].tolist() == [*range(33), *range(7)]


def test_a_failure_during_a_long_update_keeps_its_traceback_and_its_steps():
    def sleep_through(count):
        wait_for_steps(count)
        time.sleep(0.2 * (count == 150))

    # The second answer needs more shared memory, and lies unread when the machine fails.
    slow = during_update(1, lambda: sleep_through(60)), during_update(2, lambda: sleep_through(150))
    with pytest.raises(ActorError, match="the cable is out"):
        train(400, RunCheckpoint("run"), *slow, env_kwargs={"breaks_after": 150})
    data = train(150, RunCheckpoint("run"), source="run/last.ckpt", env_kwargs={"breaks_after": 150})
    assert all_transitions(data).obs[:, 0].tolist() == list(range(150))


def test_a_signal_halts_the_machine_at_once_and_all_its_steps_are_saved():
    def stop():
        wait_for_steps(40)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.2)
        made.append(events().count("step"))
        time.sleep(0.2)

    made = []
    with pytest.raises(SystemExit):
        train(10_000, RunCheckpoint("run"), during_update(1, stop))
    assert events().count("step") == made[0]
    data = train(made[0], RunCheckpoint("run"), source="run/last.ckpt")
    assert all_transitions(data).obs[:, 0].tolist() == list(range(made[0]))


def test_a_slow_on_policy_learner_takes_the_newest_rollout():
    firsts = []

    class Slow(lit_rl.PPO):
        takes_lag = True

        def prepare_rollout(self, rollout):
            firsts.append(int(rollout.obs.min()))
            wait_for_steps(40)
            return super().prepare_rollout(rollout)

    make_trainer().fit(
        Slow([8], passes=1), lit_rl.RolloutDataModule(Arm, 40, hardware=True, actors=1, rollout_length=8)
    )
    assert firsts[-1] == 32 and len(firsts) <= 3 and events().count("step") == 40


def test_an_operators_steps_join_the_demonstrations():
    data = train(40, env_kwargs={"operator": True}, demonstrations={})
    assert (all_transitions(data).action == 0.25).sum() == 8
    assert data.trainer.callback_metrics["train/intervention_share"] == pytest.approx(0.2)


@pytest.mark.filterwarnings("ignore:Evaluation shares")
def test_rollouts_never_cross_an_evaluation():
    rollouts = []

    class Noting(lit_rl.PPO):
        takes_lag = True

        def prepare_rollout(self, rollout):
            rollouts.append(rollout)
            if len(rollouts) == 1:
                wait_for_steps(11)
            return super().prepare_rollout(rollout)

    options = {"rollout_length": 8, "steps_per_epoch": 8, "env_kwargs": {"length": 50}}
    data = lit_rl.RolloutDataModule(Arm, 30, hardware=True, actors=1, **options)
    make_trainer(Evaluation(1, max_episode_steps=3)).fit(Noting([8], passes=1), data)
    assert 1 <= len(rollouts) <= 4
    for rollout in rollouts:
        goes_on = rollout.obs[0, 1:, 0, 0] == rollout.next_obs[0, :-1, 0, 0]
        assert goes_on.tolist() == (~rollout.ended[0, :-1, 0]).tolist()
