"""Several updates in one of Lightning's batches change no result."""

import functools
import os
import signal
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import tasks
import torch
from helpers import (
    AGENTS,
    SETUPS,
    SMALL,
    agent_flags,
    agent_names,
    assert_same_weights,
    fit,
    keeping,
    make_agent,
    make_data,
    make_trainer,
    metrics,
    on_two_ranks,
    succeed,
    write_cartpole_data,
)
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from lit_rl.callbacks import RunCheckpoint
from storage_writer import random_writer

import lit_rl
from lit_rl.backend.arrays import HOST
from lit_rl.data.replay.batches import Batches
from lit_rl.data.replay.windows import make_windows
from lit_rl.types.batches import split_fields
from lit_rl.types.needs import Needs

pytestmark = pytest.mark.filterwarnings("error:Each batch holds", "ignore:.*(cap of|outside the categorical)")

RUNS = {**{name: [*agent_flags(name), "--evaluation.max_episode_steps=3"] for name in AGENTS}, **SETUPS}
SCHEDULE = "--model.lr_scheduler={class_path: ExponentialLR, init_args: {gamma: 0.99}}"


def lightning_batches(run):
    loops = torch.load(Path(run, "checkpoints/last.ckpt"), weights_only=True)["loops"]
    return loops["fit_loop"]["epoch_loop.batch_progress"]["total"]["completed"]


@pytest.mark.parametrize("name", agent_names(["TD3", "PPO", "CQL"], RUNS))
def test_weights_and_rows_are_the_same_at_any_value(name):
    write_cartpole_data()
    for size in (1, 3, 1000):
        succeed("fit", *RUNS[name], SCHEDULE, f"--data.updates_per_batch={size}", f"--run_dir=by-{size}")
        assert_same_weights("by-1", f"by-{size}")
        assert metrics("by-1") == metrics(f"by-{size}")
    assert lightning_batches("by-1000") <= lightning_batches("by-3") <= lightning_batches("by-1")
    assert lightning_batches("by-3") < metrics("by-1")[-1]["updates"] or name == "IC3Net-uneven"


@pytest.mark.exhaustive
def test_two_ranks_get_the_same_weights_at_any_value():
    for size in (1, 64):
        flags = ["--config=ddp", "--trainer.devices=2", f"--data.updates_per_batch={size}", f"--run_dir=by-{size}"]
        on_two_ranks("fit", *RUNS["Rainbow"], *flags)
    assert_same_weights("by-1", "by-64")
    assert metrics("by-1") == metrics("by-64") and lightning_batches("by-64") < 20


def train(size, *callbacks, source=None, **options):
    data = make_data("CartPole-v1", 200, collect_steps=32, steps_per_epoch=90, updates_per_batch=size)
    make_trainer(*callbacks, **options).fit(agent := make_agent("C51"), data, ckpt_path=source)
    return agent


def test_max_steps_and_stock_checkpoints_count_updates():
    saver = ModelCheckpoint("saved", "{step}", every_n_train_steps=7, save_top_k=-1)
    assert train(64, saver, max_steps=23).global_step == 23
    assert sorted(path.name for path in Path("saved").glob("*.ckpt")) == ["step=14.ckpt", "step=21.ckpt", "step=7.ckpt"]
    assert_same_weights(train(1, max_steps=14), "saved/step=14.ckpt")


@pytest.mark.parametrize("update", [3, 6])  # within a run of due updates, and the last before an epoch's end
def test_a_signal_ends_the_run_after_the_update_and_the_resume_is_exact(update):
    def send(trainer, agent):
        agent.after_each_update(lambda done: done.number == update and os.kill(os.getpid(), signal.SIGTERM))

    with pytest.raises(SystemExit):
        train(64, RunCheckpoint("."), LambdaCallback(on_train_start=send))
    assert torch.load("last.ckpt", weights_only=True)["global_step"] == update
    assert_same_weights(train(5, source="last.ckpt"), train(1))


def test_mixed_precision_does_not_reach_the_acting_within_a_run():
    assert_same_weights(*(train(size, precision="bf16-mixed", max_steps=8) for size in (1, 64)))
    modes = []

    class Acting(lit_rl.DQN):
        def advance(self, *args):
            modes.append(torch.is_autocast_enabled("cpu"))
            return super().advance(*args)

    make_trainer(precision="bf16-mixed").fit(Acting(**SMALL), make_data("CartPole-v1", 60, updates_per_batch=9))
    assert modes == [False] * 10


LATE = {"time_elapsed": {"train": 4000}}


class Looking(lit_rl.DQN):
    def training_step(self, batch, batch_idx):
        self.seen.append(batch)
        return super().training_step(batch, batch_idx)


@pytest.mark.parametrize("hook", ["Looking.training_step", "LambdaCallback.on_train_batch_end"])
def test_a_hook_into_batches_keeps_seeing_one_update_each(hook):
    agent, callbacks = Looking(**SMALL) if "Looking" in hook else lit_rl.DQN(**SMALL), []
    agent.seen = []
    if "Lambda" in hook:
        callbacks.append(LambdaCallback(on_train_batch_end=lambda _, __, ___, batch, ____: agent.seen.append(batch)))
    with pytest.warns(UserWarning, match=f"for {hook} to see"):
        fit(agent, functools.partial(tasks.Counter, 9), 60, callbacks, updates_per_batch=64)
    assert [(type(batch), len(batch)) for batch in agent.seen] == [(lit_rl.Transition, 16)] * 5


@pytest.mark.parametrize("hook", ["on_train_epoch_start", "on_train_start"])
def test_a_graph_does_not_outlast_an_option_that_a_callback_changes(hook, uncompiled):
    def change(trainer, agent):
        if hook == "on_train_start":  # so within a run
            agent.after_each_update(lambda update: update.number == 3 and setattr(agent, "clip_range", 1e-4))
        elif trainer.current_epoch:
            agent.clip_range = 1e-4

    agents = []
    with pytest.warns(UserWarning, match="uses self.clip_range"):
        for fast in (False, True):
            torch.manual_seed(0)
            agents.append(lit_rl.PPO([8], passes=2, fast=fast, optimizer="SGD", lr=0.1))
            data = lit_rl.RolloutDataModule(
                "CartPole-v1", 64, steps_per_epoch=32, rollout_length=4, updates_per_batch=9
            )
            make_trainer(LambdaCallback(**{hook: change})).fit(agents[-1], data)
    torch.testing.assert_close(*(agent.state_dict() for agent in agents))


def test_by_default_a_batch_holds_many_updates_unless_a_hook_sees_each(recwarn):
    counts = []
    for callbacks in ([], [keeping([])]):
        data = fit(lit_rl.DQN(**SMALL), "CartPole-v1", 200, callbacks)
        counts.append((data.trainer.global_step, data.trainer.fit_loop.total_batch_idx + 1))
    assert counts[0][0] == counts[1][0] == 40
    assert counts[0][1] <= 2 and counts[1][1] >= 40
    assert not any("updates_per_batch" in str(warning.message) for warning in recwarn)


def test_max_time_ends_a_run_of_updates():
    def pass_time(trainer, agent):
        agent.after_each_update(lambda update: update.number == 3 and timer.load_state_dict(LATE))

    timer = L.pytorch.callbacks.Timer({"hours": 1})
    data = fit(lit_rl.DQN(**SMALL), "CartPole-v1", 200, [timer, LambdaCallback(on_train_start=pass_time)])
    assert data.trainer.global_step == 3


@given(st.integers(0, 10_000), st.integers(1, 3), st.integers(1, 3), st.integers(1, 30), st.integers(1, 9))
def test_batches_that_are_gathered_ahead_equal_those_drawn_one_by_one(seed, envs, stack, rows, due):
    storage, results = random_writer(HOST, seed, envs, stack, 20).storage, []
    for looks_ahead in (False, True):
        rng, drawn = np.random.default_rng(seed), []
        batches = Batches(lit_rl.UniformSampler().bind(storage), make_windows(storage, Needs(gamma=0.5, n_step=2)))
        for left in [*range(due, 0, -1)] * 2:
            batch = batches.draw(rng, rows, 0, left if looks_ahead else 1).batch
            drawn.append(({name: value.tolist() for name, value in batch.flat_dict().items()}, rng.bit_generator.state))
        results.append(drawn)
    assert results[0] == results[1]


@given(st.integers(0, 10_000), st.integers(2, 30), st.integers(1, 40))
def test_a_return_has_the_same_bits_however_many_windows_are_gathered_with_it(seed, n_step, rows):
    rewards = np.random.default_rng(seed).random((n_step, 3 * rows), np.float32)
    discounts = np.float32(0.99 ** np.arange(n_step))
    apart = [HOST.weighted_sum(discounts, part.copy()) for part in np.split(rewards, 3, axis=1)]
    together = HOST.weighted_sum(discounts, rewards)
    assert np.array_equal(np.concatenate(apart), together)
    assert together == pytest.approx(np.float64(discounts) @ rewards, rel=1e-5)


@given(st.integers(1, 40), st.sampled_from([torch.float32, torch.bfloat16]))
def test_batches_of_one_block_all_start_at_a_multiple_of_16_bytes(rows, dtype):
    """A product's rounding can depend on where its tensor starts."""
    rewards = torch.arange(3 * rows).to(dtype)
    parts = [drawn.batch.reward for drawn in split_fields(lit_rl.Rollout, {"reward": rewards}, rows)]
    assert [part.data_ptr() % 16 for part in parts] == [0, 0, 0] and torch.equal(torch.cat(parts), rewards)
