"""Callbacks and modules that tests name in configs."""

import os
import signal

import lightning as L
import torch
from torch import nn


class SendSignal(L.Callback):
    """Signals its own process at the start of an update, unless the run is already past it."""

    def __init__(self, update: int, name: str = "SIGTERM", rank: int = 0):
        self.update, self.name, self.rank = update, name, rank

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step + 1 == self.update and trainer.global_rank == self.rank:
            os.kill(os.getpid(), getattr(signal, self.name))


class SaveAt(L.pytorch.callbacks.Checkpoint):
    def __init__(self, update: int, name: str):
        self.update, self.name = update, name

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == self.update:
            trainer.save_checkpoint(os.path.join(trainer.checkpoint_callback.dirpath, self.name), weights_only=False)


class Crash(L.Callback):
    def __init__(self, update: int):
        self.update = update

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step + 1 == self.update:
            raise MemoryError


class DumpRank(L.Callback):
    """Writes what each rank saw to `rank<N>.pt`."""

    def on_train_batch_start(self, trainer, agent, batch, index):
        if trainer.global_step == 0:
            self.first = {
                "batch": batch.flat_dict(),
                "weights": {k: v.clone() for k, v in agent.state_dict().items()},
            }

    def on_train_batch_end(self, trainer, agent, *_):
        if trainer.global_step == 1:
            self.first["gradients"] = {k: p.grad.clone() for k, p in agent.named_parameters() if p.grad is not None}

    def on_train_end(self, trainer, agent):
        data = trainer.datamodule
        seen = {
            "first": getattr(self, "first", None),
            "weights": agent.state_dict(),
            "graphs": agent.run_state.fast_path and agent.run_state.fast_path.compilations,
        }
        if hasattr(data, "storage"):
            first_leaf = next(iter(data.storage.leaves.values()))
            seen.update(starts=torch.tensor(first_leaf[:2]), rows=data.storage.written - data.storage.oldest)
        torch.save(seen, f"rank{trainer.global_rank}.pt")


class NormEncoder(nn.Sequential):
    def __init__(self, observation_space, width=8):
        super().__init__(nn.Linear(observation_space.shape[0], width), nn.BatchNorm1d(width), nn.Dropout(0.2))


class SignalIn(L.Callback):
    """Signals its own process in a hook."""

    def __init__(self, hook: str, name: str = "SIGTERM"):
        setattr(self, hook, lambda *_, **__: os.kill(os.getpid(), getattr(signal, name)))


class KeepsArguments(nn.Flatten):
    def __init__(self, **arguments):
        super().__init__()
        self.arguments = arguments


class Wide(nn.Sequential):
    """Large enough for torch to use its threads."""

    def __init__(self):
        super().__init__(nn.Flatten(), nn.Linear(18, 2048), nn.Linear(2048, 256))

    def forward(self, obs):
        return super().forward(obs["observation"] + torch.ones(300_000).sum() * 0)
