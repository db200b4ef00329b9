"""What Lightning's WeightAveraging needs to work with an agent."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import lightning as L
import torch
from lightning.pytorch.callbacks import WeightAveraging
from lit_rl.callbacks.base import RunCallback
from torch import Tensor
from torch.optim.swa_utils import get_swa_multi_avg_fn

from lit_rl.backend.lightning_internals import averaged_model, callbacks_of

TRAINED_WEIGHTS = "current_model_state"  # in a checkpoint whose `state_dict` is the average


class AveragingSupport(RunCallback):
    """Puts the average right before each use of it.

    Until its first update, WeightAveraging holds the weights from before training, which would be scored and saved in
    place of the agent's. And it blends constants too, whose rounding no checkpoint would bring back.
    """

    def on_validation_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        _settle(trainer, pl_module)

    def on_save_checkpoint(self, trainer: L.Trainer, pl_module: L.LightningModule, checkpoint: dict[str, Any]) -> None:
        _settle(trainer, pl_module)

    def on_train_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        _settle(trainer, pl_module)


def start_averages(trainer: L.Trainer, agent: L.LightningModule) -> None:
    """A callback is set up before the agent has its networks, so its copy of the agent is made again."""
    for callback in callbacks_of(trainer, WeightAveraging):
        callback.setup(trainer, agent, "fit")
        average = averaged_model(callback)
        if average is not None and average.avg_fn is not None:
            average.avg_fn = functools.partial(_blend_one, average.avg_fn)
        elif average is not None:
            average.multi_avg_fn = functools.partial(_blend_group, average.multi_avg_fn or get_swa_multi_avg_fn())


def store_average_alone(trainer: L.Trainer, agent: L.LightningModule, checkpoint: dict[str, Any]) -> None:
    """Lightning asks no callback about a checkpoint of weights alone, though it is the average that was scored."""
    _settle(trainer, agent)
    for callback in callbacks_of(trainer, WeightAveraging):
        average = averaged_model(callback)
        if average is not None:
            checkpoint["state_dict"] = average.module.state_dict()


def choose_weights(checkpoint: dict[str, Any], resumed_by: L.Trainer | None) -> None:
    """A run goes on from the weights that it trained, and a score is of their average, with or without the callback."""
    if TRAINED_WEIGHTS not in checkpoint:
        return
    if resumed_by is None:
        checkpoint[TRAINED_WEIGHTS] = checkpoint["state_dict"]
    elif not callbacks_of(resumed_by, WeightAveraging):
        checkpoint["state_dict"] = checkpoint[TRAINED_WEIGHTS]


def _blend_one(blend: Callable[..., Tensor], average: Tensor, current: Tensor, count: Tensor | int) -> Tensor:
    """Masks, indices and counts have no mean."""
    return blend(average, current, count) if current.is_floating_point() else current


def _blend_group(
    blend: Callable[..., None], averages: Sequence[Tensor], currents: Sequence[Tensor], count: Tensor | int
) -> None:
    """The same for tensors of one type."""
    if currents[0].is_floating_point():
        blend(averages, currents, count)
        return
    for average, current in zip(averages, currents, strict=True):
        average.copy_(current)


@torch.no_grad()
def _settle(trainer: L.Trainer, agent: L.LightningModule) -> None:
    saved = set(agent.state_dict())
    for callback in callbacks_of(trainer, WeightAveraging):
        average = averaged_model(callback)
        if average is None:
            continue
        if not average.n_averaged:
            average.module.load_state_dict(agent.state_dict())
        for name, buffer in agent.named_buffers():
            if name not in saved:
                average.module.get_buffer(name).copy_(buffer)
