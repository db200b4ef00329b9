"""The memory that a replay and a long run take, and what saving costs."""

import tempfile
import threading
import time
from pathlib import Path

import gymnasium as gym
import lightning as L
import numpy as np
import psutil
import stable_baselines3
from actors import MEMORY_STEPS, in_process, watch_memory
from lit_rl.callbacks import RunCheckpoint
from workloads import PONG_DATA, pong_peer

import lit_rl
from lit_rl.data.replay.shards import Shard
from lit_rl.data.replay.storage import Storage
from lit_rl.spaces import Spaces

ATARI = Spaces(gym.spaces.Box(0, 255, (4, 84, 84), np.uint8), gym.spaces.Discrete(6))
ROWS_IN_2_GB = 283_000


def resident():
    return psutil.Process().memory_info().rss


def full_atari_replay(capacity):
    """One long episode, with every page of its memory in use."""
    storage = Storage(ATARI, capacity, 4)
    for column in storage.columns.values():
        column.fill(1)
    storage.successor[:-1] = np.arange(1, capacity)
    storage.successor[-1] = capacity - 1
    storage.columns["terminated"].fill(False)
    storage.columns["back"][0] = 0
    storage.written = capacity
    storage.offered = capacity
    return storage


def atari():
    before = resident()
    storage = full_atari_replay(1_000_000)
    yield "A replay of a million Atari steps, whose frames alone are 7.06 GB", f"{(resident() - before) / 1e9:.2f} GB"
    del storage
    peer = pong_peer(stable_baselines3, buffer_size=1000).replay_buffer
    each = (peer.observations.nbytes + peer.next_observations.nbytes) / 1000
    yield "Stable-Baselines3's default buffer for the same, from the size of its arrays", f"{each / 1000:.1f} GB"


def long_run():
    for steps, (learner, actor) in zip(MEMORY_STEPS, in_process(watch_memory), strict=True):
        name = f"A learner and its actor after {steps:,} CartPole steps, with a replay of 50,000"
        yield name, f"{learner:.0f} MB and {actor:.0f} MB"


def memory_for_saving():
    storage = full_atari_replay(ROWS_IN_2_GB)
    sizes = [resident()]
    done = threading.Event()

    def watch():
        while not done.wait(0.005):
            sizes.append(resident())

    watcher = threading.Thread(target=watch)
    watcher.start()
    with tempfile.TemporaryDirectory() as directory:
        Shard(storage, lit_rl.UniformSampler().bind(storage)).save(Path(directory))
    done.set()
    watcher.join()
    yield "Extra memory while saving a replay of 2 GB", f"{(max(sizes) - sizes[0]) / 1e6:.0f} MB"


class TimedCheckpoint(RunCheckpoint):
    seconds = 0.0

    def on_train_epoch_end(self, trainer, agent):
        started = time.perf_counter()
        super().on_train_epoch_end(trainer, agent)
        self.seconds += time.perf_counter() - started


def time_for_saving():
    runs = {
        "CartPole with the defaults": (lit_rl.QRDQN(), {"env": "CartPole-v1", "total_steps": 15_000}),
        "Pong, saving every 5,000 steps": (
            lit_rl.Rainbow(hidden_sizes=[512]),
            {**PONG_DATA, "total_steps": 5000, "warmup_steps": 4000},
        ),
    }
    for name, (agent, data) in runs.items():
        with tempfile.TemporaryDirectory() as directory:
            saver = TimedCheckpoint(directory)
            started = time.perf_counter()
            trainer = L.Trainer(
                accelerator="cpu",
                max_epochs=-1,
                logger=False,
                enable_progress_bar=False,
                enable_model_summary=False,
                callbacks=[saver],
            )
            trainer.fit(agent, lit_rl.ReplayDataModule(**data))
            share = saver.seconds / (time.perf_counter() - started)
        yield f"Share of a run spent saving: {name}", f"{share:.1%}"


MEASURES = {measure.__name__: measure for measure in (atari, long_run, memory_for_saving, time_for_saving)}


def measure(options):
    rows = []
    for name in options.only or MEASURES:
        rows.extend(MEASURES[name]())
    return ["Measure", "Result"], rows
