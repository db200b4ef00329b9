"""From environments to batches."""

import functools

import gymnasium as gym
import lightning as L
import numpy as np
import pytest
import tasks
import torch
from gymnasium import spaces
from helpers import SMALL, all_transitions, collect, fit, in_turn, keeping

import lit_rl
from lit_rl import Transition


def test_uneven_episodes_store_only_real_transitions():
    agent = lit_rl.DQN(**SMALL)
    data = fit(agent, in_turn(lambda: tasks.Counter(3), lambda: tasks.Counter(5)), 30, warmup_steps=30)
    batch, logged = all_transitions(data), agent.trainer.callback_metrics
    assert len(batch) == 30 and torch.equal(batch.next_obs, batch.obs + 1) and not batch.terminated.any()
    assert (logged["train/episodes"], logged["train/length_mean"]) == (8, (5 * 3 + 3 * 5) / 8)


def test_the_last_observation_and_mask_of_an_episode_are_its_own():
    class Masked(gym.Wrapper):
        def action_masks(self):
            return [True, self.unwrapped.steps != 3]

    batch = all_transitions(collect(lambda: Masked(tasks.Counter(3)), 6, num_envs=1))
    assert batch.next_obs.flatten().tolist() == [1, 2, 3, 1, 2, 3]
    assert batch.next_mask[:, 1].tolist() == [True, True, False] * 2 and batch.mask.all()


def test_async_environments_give_the_same_data():
    sync, other = (all_transitions(collect("Taxi-v4", 60, vectorization=kind)) for kind in ("sync", "async"))
    torch.testing.assert_close(sync.flat_dict(), other.flat_dict())


def test_taxi_is_never_given_an_illegal_action():
    batch = all_transitions(fit(lit_rl.DQN(**SMALL, exploration=lit_rl.EpsilonGreedy(1, 0, 200)), "Taxi-v4", 400))
    assert len(batch) == 400 and batch.mask.gather(1, batch.action).all() and not batch.mask.all(1).any()


def test_rebuilt_stacks_equal_those_acted_on():
    seen = []

    class Watching(lit_rl.DQN):
        def on_train_start(self):
            super().on_train_start()
            decide = self.acting.decide
            self.acting.decide = lambda shown, *rest: seen.extend(shown.obs[""].copy()) or decide(shown, *rest)

    env = functools.partial(tasks.Noise, spaces.Box(0, 255, (6, 6), np.uint8))
    data = fit(Watching(**SMALL), env, 60, num_envs=1, frame_stack=4)
    assert data.storage.leaves[""].shape[1:] == (6, 6) and data.storage.written > 65
    batch = all_transitions(data)
    assert batch.obs.dtype == torch.uint8 and np.array_equal(batch.obs, seen)


@pytest.mark.parametrize(
    ("options", "moments"),
    [
        ({"updates_per_step": 0.25}, [24, 28, 32, 36, 40]),
        ({"updates_per_step": 0.25, "steps_per_epoch": 6}, [24, 28, 32, 36, 40]),
        ({"updates_per_step": 0.2, "collect_steps": 10, "steps_per_epoch": 7}, [30, 30, 40, 40]),
        ({"updates_per_step": 1.5, "warmup_steps": 36}, [38] * 3 + [40] * 3),
    ],
)
def test_updates_keep_their_pace(options, moments):
    seen = []
    watch = L.pytorch.callbacks.LambdaCallback(on_train_batch_end=lambda t, *_: seen.append(t.datamodule.env_steps))
    agent = lit_rl.DQN(**SMALL)
    fit(agent, tasks.Counter, 40, [watch], **{"warmup_steps": 20, **options})
    assert seen == moments and agent.global_step == len(moments)


def test_the_data_follows_the_agent_unless_told_otherwise():
    seen = []
    watch = keeping(seen)
    endless = functools.partial(tasks.Counter, 1000)
    fit(lit_rl.Rainbow(**SMALL, gamma=0.5), endless, 44, [watch])
    fit(lit_rl.Rainbow(**SMALL, gamma=0.5), endless, 44, [watch], n_step=1, sampler=lit_rl.UniformSampler())
    assert [(batch.reward.max(), batch.weight is None) for batch in seen] == [(1.75, False), (1, True)]


def test_ids_take_a_module_arguments_and_wrappers():
    limit = {"class_path": "TimeLimit", "init_args": {"max_episode_steps": 2}}
    data = collect("tasks:Counter-v0", 8, env_kwargs={"scale": 10}, wrappers=[limit])
    assert set(all_transitions(data).next_obs.flatten().tolist()) == {10, 20}


@pytest.mark.parametrize("vectorization", ["sync", "async"])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("observation", "NaN or infinity in the observation, at step 3"),
        ("reward", "the reward nan"),
        ("mask", "no legal action"),
        ("raise", "ZeroDivisionError: the simulator broke"),
    ],
)
def test_a_faulty_environment_is_named(fault, message, vectorization):
    with pytest.raises(lit_rl.EnvError, match=rf"Faulty-v0 \(copy 0\).*{message}"):
        collect("tasks:Faulty-v0", env_kwargs={"fault": fault}, vectorization=vectorization)


def test_a_killed_worker_is_an_error():
    with pytest.raises(lit_rl.EnvError, match="died with exit code -9"):
        collect("tasks:Faulty-v0", env_kwargs={"fault": "die"}, vectorization="async")


@pytest.fixture
def nested_batch():
    space = spaces.Dict(reward=spaces.Box(5, 6, (2,)), next_x=spaces.Tuple([spaces.Discrete(3)]))
    return all_transitions(collect(lambda: tasks.Noise(space, masked=True), 6))


def test_flattening_keeps_leaves_and_fields_apart(nested_batch):
    flat = nested_batch.flat_dict()
    leaves = {f"{side}.{leaf}" for side in ("obs", "next_obs") for leaf in ("reward", "next_x.0")}
    assert set(flat) == {*leaves, "action", "reward", "discount", "terminated", "mask", "next_mask"}
    assert flat["reward"].shape == (6,) and flat["obs.reward"].min() >= 5


def test_indexing_and_batching_undo_each_other(nested_batch):
    rows = [nested_batch[index] for index in range(6)]
    assert rows[2].obs["reward"].shape == (2,)
    torch.testing.assert_close(Transition.collate(rows).flat_dict(), nested_batch.flat_dict())
    assert Transition.collate([nested_batch] * 3, dim=1).obs["reward"].shape == (6, 3, 2)
    assert all(value.is_meta for value in nested_batch.to("meta").flat_dict().values())


def test_plain_dictionaries_batch_along_any_axis():
    items = [{"a": torch.full((2,), index), "b": {"c": torch.zeros(2, 5)}} for index in range(3)]
    batch = Transition.collate(items, dim=1)
    assert batch["a"].tolist() == [[0, 1, 2]] * 2 and batch["b"]["c"].shape == (2, 3, 5)


@pytest.mark.parametrize("name", ["DQN", "QRDQN", "C51", "FQF", "SAC"])
def test_padding_adds_no_loss_and_no_gradient(name):
    agent = getattr(lit_rl, name)(**SMALL)
    row = all_transitions(fit(agent, functools.partial(tasks.Noise, masked=True), 44))[0]
    padding = row.padding()
    assert padding.terminated and padding.discount == 0 and not padding.mask.any()
    padded = agent.loss(Transition.collate([row, padding])).total
    assert padded.item() == pytest.approx(agent.loss(Transition.collate([row])).total.item() / 2, rel=1e-4)
    agent.zero_grad()
    agent.loss(Transition.collate([padding])).total.backward()
    assert all(not parameter.grad.any() for parameter in agent.parameters() if parameter.requires_grad)
