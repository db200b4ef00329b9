"""Trains lit_rl and Stable-Baselines3 on the same work in alternating slices, so that both meet the same noise."""

import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import lightning as L
import torch
from lit_rl.callbacks import Evaluation, ProgressBar, RunCheckpoint

import lit_rl
from lit_rl.runs.metrics_file import MetricsFile

WARMUP_STEPS = 500
SLICES = 10


@dataclass
class Work:
    """One row of the comparison."""

    name: str
    agent: Callable[..., lit_rl.Agent]  # takes `fast`
    data: dict
    peer: Callable[[str], object]  # takes the device
    slice_steps: int


@dataclass
class Timing:
    ours: list[float] = field(default_factory=list)  # seconds for each slice
    peers: list[float] = field(default_factory=list)
    compile_seconds: float = 0.0

    @property
    def ratio(self):
        return statistics.median(theirs / ours for ours, theirs in zip(self.ours, self.peers, strict=True))


class _TakeTurns(L.Callback):
    """After each slice of ours, lets the peer do as many steps. The first slice of each is not timed."""

    def __init__(self, peer, slice_steps):
        self.peer, self.slice_steps, self.timing = peer, slice_steps, Timing()
        self.next_turn, self.since = WARMUP_STEPS + 100, None

    def on_train_batch_end(self, trainer, agent, *_):
        if trainer.datamodule.env_steps < self.next_turn:
            return
        paused = _now(agent.device)
        torch.set_flush_denormal(False)  # the peer runs as it would on its own
        self.peer.learn(self.next_turn if self.since is None else self.slice_steps, reset_num_timesteps=False)
        torch.set_flush_denormal(True)
        if self.since is not None:
            self.timing.ours.append(paused - self.since)
            self.timing.peers.append(_now(agent.device) - paused)
        if agent.run_state.fast_path is not None:
            self.timing.compile_seconds = agent.run_state.fast_path.compile_seconds
        self.next_turn += self.slice_steps
        self.since = _now(agent.device)


def make_trainer(directory, device, *callbacks, precision="32-true"):
    """The Trainer that `lit-rl fit` makes: CSV logging, checkpoints and the progress bar."""
    return L.Trainer(
        accelerator=device,
        devices=1,
        precision=precision,
        max_epochs=-1,
        default_root_dir=directory,
        logger=MetricsFile(directory),
        log_every_n_steps=250,
        enable_model_summary=False,
        callbacks=[*callbacks, ProgressBar(), RunCheckpoint()],
    )


def compare(work, fast, device, precision):
    """Neither side evaluates."""
    turns = _TakeTurns(work.peer(device), work.slice_steps)
    steps = WARMUP_STEPS + 100 + SLICES * work.slice_steps
    data = lit_rl.ReplayDataModule(total_steps=steps, warmup_steps=WARMUP_STEPS, **work.data)
    with tempfile.TemporaryDirectory() as directory:
        make_trainer(directory, device, turns, Evaluation(episodes=0), precision=precision).fit(
            work.agent(fast=fast), data
        )
    return turns.timing


def _now(device):
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()
