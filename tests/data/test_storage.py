"""Storage, windows and samplers, against hand-worked values and a naive twin."""

import types

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import all_transitions
from hypothesis import given
from hypothesis import strategies as st
from storage_writer import Writer, random_writer

import lit_rl
from lit_rl.backend.arrays import HOST, arrays_on, moved
from lit_rl.data.replay.storage import Storage, row_bytes
from lit_rl.data.replay.sum_tree import SumTree
from lit_rl.spaces import Spaces

HOMES = st.sampled_from([HOST, arrays_on(torch.device("cpu"))])  # the second runs the code for devices
SHAPES = (HOMES, st.integers(0, 10_000), st.integers(1, 3), st.integers(1, 4), st.integers(1, 40))


@given(*SHAPES, st.integers(1, 5), st.integers(1, 4))
def test_windows_match_a_naive_twin(arrays, seed, envs, stack, steps, n_step, length):
    writer = random_writer(arrays, seed, envs, stack, steps)
    batch = all_transitions(writer.storage, n_step=n_step, action_sequence=length)
    fields = (
        batch.obs.view(-1, stack),
        batch.next_obs.view(-1, stack),
        batch.action[..., 0],
        batch.reward,
        batch.discount,
    )
    assert list(zip(*(field.tolist() for field in fields), strict=True)) == writer.expected(n_step, length)
    assert torch.equal(batch.terminated, batch.discount == 0)


@pytest.mark.parametrize("sampler", [lit_rl.UniformSampler(), lit_rl.PrioritizedSampler()])
@given(*SHAPES)
def test_a_sampler_draws_exactly_the_usable_transitions(sampler, arrays, seed, envs, stack, steps):
    rng, row_samplers = np.random.default_rng(seed), []

    def sometimes_sample(writer):
        row_samplers[:] = row_samplers or [sampler.bind(writer.storage)]
        if rng.random() < 0.3:
            slots, _ = row_samplers[0].sample(arrays.generator(rng), 4, 0)
            row_samplers[0].feed_back(writer.storage.ids_of(slots), moved(rng.uniform(0.5, 2, 4), arrays))

    writer = random_writer(arrays, seed, envs, stack, steps, sometimes_sample)
    slots, _ = row_samplers[0].sample(arrays.generator(rng), 2000, 0)
    assert set(writer.storage.leaves[""][slots].tolist()) == {row[0][-1] for row in writer.expected(1, 1)}


@pytest.mark.parametrize(("terminated", "target"), [(False, 4), (True, 2)])
def test_a_window_stops_at_the_end_of_its_episode(terminated, target):
    writer = Writer(20)
    writer.step(1)
    writer.step(2, terminated)
    writer.reset()
    writer.step(100)
    first = all_transitions(writer.storage, n_step=3)[0]
    assert first.reward + first.discount * 8 == target


def test_no_window_crosses_the_write_position():
    writer = Writer(8)
    for reward in range(11):
        writer.step(reward)
    batch = all_transitions(writer.storage, n_step=3)
    assert batch.reward[3:].tolist() == [13.25, 15, 14, 10]
    assert batch.discount[3:].tolist() == [0.125, 0.125, 0.25, 0.5]


def test_frames_are_stored_once():
    atari = Spaces(gym.spaces.Box(0, 255, (4, 84, 84), np.uint8), gym.spaces.Discrete(18))
    storage = Storage(atari, 10_000, frame_stack=4)
    held = sum(column.nbytes for column in [*storage.columns.values(), storage.successor])
    assert held == 10_000 * row_bytes(atari, 4) == pytest.approx(71e6, rel=0.01)


def two_priorities(**options):
    writer = Writer(5)
    writer.step(0)
    writer.step(0)
    row_sampler = lit_rl.PrioritizedSampler(alpha=1, epsilon=1e-20, **options).bind(writer.storage)
    rng = np.random.default_rng(0)
    assert row_sampler.sample(rng, 2, 0)[0].tolist() == [0, 1]
    row_sampler.feed_back(np.arange(2), np.array([1.0, 3.0]))
    return writer, row_sampler, rng


def test_priorities_set_frequencies_and_annealed_weights():
    _, row_sampler, rng = two_priorities(beta_start=0, anneal_steps=100)
    for step, beta in [(0, 0), (50, 0.5), (500, 1)]:
        slots, weights = row_sampler.sample(rng, 1000, step)
        assert np.bincount(slots).tolist() == [250, 750]
        np.testing.assert_allclose(weights, np.where(slots, 3.0**-beta, 1), rtol=1e-6)


def test_a_nan_priority_raises():
    _, row_sampler, _ = two_priorities()
    with pytest.raises(lit_rl.DivergenceError):
        row_sampler.feed_back(np.arange(2), np.array([1.0, np.nan]))


def test_a_late_error_leaves_the_new_row_in_its_slot_alone():
    writer, row_sampler, rng = two_priorities()
    for _ in range(5):
        writer.step(0)
    row_sampler.sample(rng, 1, 0)  # another batch is drawn first
    row_sampler.feed_back(np.arange(2), np.array([1e-9, 1e-9]))
    assert np.bincount(row_sampler.sample(rng, 400, 0)[0], minlength=5).tolist() == [100, 100, 0, 100, 100]


@given(HOMES, st.integers(0, 10_000), st.sampled_from([5, 1025, 40_000]))
def test_the_sum_tree_matches_a_running_sum(arrays, seed, size):
    rng, tree, weights = np.random.default_rng(seed), SumTree(size, arrays), np.zeros(size)
    for _ in range(3):
        indices = rng.choice(size, min(size, 50), replace=False)
        weights[indices] = [1, *rng.integers(4, size=len(indices) - 1)]
        tree.set(*moved((indices, weights[indices]), arrays))
        shares = np.array([0, 1 - 1e-12, *rng.random(30)])
        assert (
            tree.find(moved(shares, arrays)).tolist()
            == weights.cumsum().searchsorted(shares * weights.sum(), "right").tolist()
        )


def test_no_empty_slot_is_drawn_after_100_000_changes():
    rng, tree, used = np.random.default_rng(0), SumTree(50_000), np.arange(7, 50_000, 500)
    for _ in range(1000):
        tree.set(used, 10 ** rng.uniform(-9, 9, 100))
        assert np.isin(tree.find(np.array([0, 1, *rng.random(8)])), used).all()


@pytest.mark.parametrize("stack", [1, 3])
def test_a_device_draws_each_start_equally_often_as_the_ring_turns(stack):
    arrays = arrays_on(torch.device("cpu"))
    writer = Writer(150, envs=3, stack=stack, arrays=arrays)
    row_sampler = lit_rl.UniformSampler().bind(writer.storage)
    rng = np.random.default_rng(0)
    evenly = types.SimpleNamespace(random=lambda count: (torch.arange(count) + 0.5) / count)
    for _ in range(150):
        for env in range(3):
            writer.step(0, env=env)
        for env in np.flatnonzero(rng.random(3) < 0.4):
            writer.reset(env)
        if rng.random() < 0.3:
            expected = [row[0][-1] for row in writer.expected(1, 1)]
            slots, _ = row_sampler.sample(evenly, len(expected), 0)
            assert writer.storage.leaves[""][slots].tolist() == expected
    assert writer.storage.written > 3 * 150
    assert not hasattr(row_sampler, "tree")


def test_a_device_reports_later_that_no_window_can_start():
    arrays = arrays_on(torch.device("cpu"))
    row_sampler = lit_rl.UniformSampler().bind(Writer(20, arrays=arrays).storage)
    row_sampler.check()
    row_sampler.sample(arrays.generator(np.random.default_rng(0)), 4, 0)
    with pytest.raises(lit_rl.ConfigError, match="holds no transition"):
        row_sampler.check()
