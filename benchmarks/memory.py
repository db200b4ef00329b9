"""What sampling, priorities, memory and saving cost."""

import multiprocessing
import statistics
import tempfile
import threading
import time
from pathlib import Path

import gymnasium as gym
import lightning as L
import numpy as np
import psutil
import stable_baselines3
import torch
from lit_rl.callbacks import Evaluation, RunCheckpoint
from sides import make_trainer
from workloads import PLAIN, PONG_DATA, pong_peer

import lit_rl
from lit_rl.data.replay.batches import Batches
from lit_rl.data.replay.shards import Shard
from lit_rl.data.replay.storage import Storage, row_bytes
from lit_rl.data.replay.windows import Windows
from lit_rl.spaces import Spaces
from lit_rl.types.needs import Needs
from lit_rl.types.protocols import Update

CARTPOLE = Spaces(gym.spaces.Box(-5, 5, (4,)), gym.spaces.Discrete(2))
ATARI = Spaces(gym.spaces.Box(0, 255, (4, 84, 84), np.uint8), gym.spaces.Discrete(6))
RNG = np.random.default_rng(0)


def in_turns(first, second, calls=200, rounds=15):
    """The median seconds a call of each, and the median of first over second."""
    pairs = []
    for _ in range(rounds):
        pairs.append([])
        for function in (first, second):
            started = time.process_time()
            for _ in range(calls):
                function()
            pairs[-1].append((time.process_time() - started) / calls)
    return *map(statistics.median, zip(*pairs, strict=True)), statistics.median(a / b for a, b in pairs)


def fit(agent, data, *callbacks):
    with tempfile.TemporaryDirectory() as directory:
        make_trainer(directory, "cpu", *callbacks, Evaluation(episodes=0)).fit(agent, data)


def while_training(function, agent, data):
    """Call `function(agent, data)` after the first update, and return what it gives."""
    results = []

    def call(trainer, *_):
        results.append(function(agent, data))
        trainer.should_stop = True

    fit(agent, data, L.pytorch.callbacks.LambdaCallback(on_train_batch_end=call))
    return results[0]


def resident():
    return psutil.Process().memory_info().rss


def filled(spaces, capacity, frame_stack=1):
    storage = Storage(spaces, capacity, frame_stack)
    for column in storage.columns.values():
        column.fill(1)
    storage.successor[:-1], storage.successor[-1] = np.arange(1, capacity), capacity - 1
    storage.columns["terminated"].fill(False)
    storage.columns["back"][0], storage.written, storage.offered = 0, capacity, capacity
    return storage


def scaling():
    def cycle(sampler, capacity):
        storage = filled(CARTPOLE, capacity)
        batches = Batches(sampler.bind(storage), Windows(storage, Needs(n_step=3)))
        rows, errors = {name: column[1:9].copy() for name, column in storage.columns.items()}, torch.rand(64)

        def step():
            storage.append(rows)
            batches.feed_back(Update(0, batches.draw(RNG, 64, 0), errors, {}))

        step()
        return step

    for name, sampler in (("uniform", lit_rl.UniformSampler()), ("prioritized", lit_rl.PrioritizedSampler())):
        large, small, ratio = in_turns(cycle(sampler, 10_000_000), cycle(sampler, 100_000))
        yield (
            f"Inserting 8 rows and sampling 64, {name}: capacity 10M over 100k",
            f"{ratio:.2f}× ({large * 1e6:.0f} / {small * 1e6:.0f} µs)",
        )


def priorities():
    """Two real runs with full buffers hand the processor to each other every 100 updates."""
    turns, slices = [threading.Semaphore(0), threading.Semaphore(0)], ([], [])

    def run(side):
        since = []

        def fill(trainer, _):
            storage, full = trainer.datamodule.storage, filled(CARTPOLE, 1_000_000)
            while storage.written < storage.capacity:
                storage.append({name: column[:100_000] for name, column in full.columns.items()})
            trainer.datamodule.collector.restart_all()

        def hand_over(trainer, *_):
            trainer.should_stop = trainer.global_step == 2000  # a shorter run would not allocate the whole buffer
            if trainer.global_step % 100 == 0:
                slices[side].extend(time.perf_counter() - start for start in since)
                turns[1 - side].release()
                turns[side].acquire()
                since[:] = [time.perf_counter()]

        turns[side].acquire()
        agent = lit_rl.DQN(hidden_sizes=[256, 256], prioritized=bool(side), **PLAIN)
        data = lit_rl.ReplayDataModule(
            "CartPole-v1",
            1_000_000,
            num_envs=1,
            capacity=1_000_000,
            batch_size=64,
            warmup_steps=100,
            updates_per_step=0.5,
        )
        fit(agent, data, L.pytorch.callbacks.LambdaCallback(on_train_start=fill, on_train_batch_end=hand_over))
        turns[1 - side].release()

    threads = [threading.Thread(target=run, args=(side,)) for side in (0, 1)]
    for thread in threads:
        thread.start()
    turns[0].release()
    for thread in threads:
        thread.join()
    extra = statistics.median(ranked / uniform for uniform, ranked in zip(*slices, strict=True)) - 1
    yield "A step with priorities over one without: 256×256, batch 64, a full 1M buffer", f"{extra:+.0%}"


def _sizes_over_a_long_run():
    sizes = []
    note = L.pytorch.callbacks.LambdaCallback(on_train_epoch_end=lambda *_: sizes.append(resident() / 1e6))
    data = lit_rl.ReplayDataModule(
        "CartPole-v1", 500_000, steps_per_epoch=50_000, num_envs=32, capacity=50_000, updates_per_step=0.02
    )
    fit(lit_rl.DQN(hidden_sizes=[64, 64]), data, note)
    return sizes


def long_run():
    with multiprocessing.get_context("spawn").Pool(1) as pool:  # free of what other measures left behind
        sizes = pool.apply(_sizes_over_a_long_run)
    yield "Process memory at 100k and at 500k CartPole steps, capacity 50k", f"{sizes[1]:.0f} MB, {sizes[-1]:.0f} MB"
    yield "Bytes a CartPole row, beside 22 for its observation, action, reward and flag", row_bytes(CARTPOLE, 1)


def atari_memory():
    before = resident()
    storage = filled(ATARI, 1_000_000, 4)
    yield "Memory that 1M Atari rows take, beside 7.06 GB of raw frames", f"{(resident() - before) / 1e9:.2f} GB"
    del storage
    peer = pong_peer(stable_baselines3, buffer_size=1000).replay_buffer
    each = (peer.observations.nbytes + peer.next_observations.nbytes) / 1000
    yield "Stable-Baselines3's default buffer for the same, from the size of its arrays", f"{each / 1000:.1f} GB"


def saving():
    storage, peak, done = filled(ATARI, 283_000, 4), [0], threading.Event()

    def watch():
        while not done.wait(0.005):
            peak[0] = max(peak[0], resident())

    before, watcher = resident(), threading.Thread(target=watch)
    watcher.start()
    with tempfile.TemporaryDirectory() as directory:
        Shard(storage, lit_rl.UniformSampler().bind(storage)).save(Path(directory))
    done.set()
    watcher.join()
    yield "Extra memory while saving a 2 GB replay", f"{max(peak[0] - before, 0) / 1e6:.0f} MB"
    runs = {
        "CartPole with the defaults": (lit_rl.QRDQN(), {"env": "CartPole-v1", "total_steps": 15_000}),
        "Pong, saving every 5,000 steps": (
            lit_rl.Rainbow(hidden_sizes=[512]),
            {**PONG_DATA, "total_steps": 5000, "warmup_steps": 4000},
        ),
    }
    for name, (agent, data) in runs.items():
        yield f"Share of a run spent saving: {name}", f"{share_spent_saving(agent, data):.1%}"


def share_spent_saving(agent, data):
    class Timed(RunCheckpoint):
        seconds = 0.0

        def on_train_epoch_end(self, trainer, agent):
            started = time.perf_counter()
            super().on_train_epoch_end(trainer, agent)
            self.seconds += time.perf_counter() - started

    with tempfile.TemporaryDirectory() as directory:
        saver, started = Timed(directory), time.perf_counter()
        trainer = L.Trainer(
            accelerator="cpu", max_epochs=-1, logger=False, enable_progress_bar=False, callbacks=[saver]
        )
        trainer.fit(agent, lit_rl.ReplayDataModule(**data))
        return saver.seconds / (time.perf_counter() - started)


MEASURES = {f.__name__: f for f in (scaling, priorities, long_run, atari_memory, saving)}


def measure(options):
    return ["Measure", "Result"], [row for name in options.only or MEASURES for row in MEASURES[name]()]
