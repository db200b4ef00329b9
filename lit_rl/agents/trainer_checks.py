"""Trainer settings that would go wrong silently."""

import warnings
from typing import Any

from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from lit_rl.core.errors import ConfigError

# Each with the value that means it is unset, and what to use in its place.
REPLACED = {
    "accumulate_grad_batches": (1, "Raise the DataModule's batch_size."),
    "limit_train_batches": (1, "Set the DataModule's steps_per_epoch."),
    "overfit_batches": (0, "Set the DataModule's capacity."),
    "check_val_every_n_epoch": (1, "Each epoch ends with an evaluation; set the DataModule's steps_per_epoch."),
    "val_check_interval": (1, "Each epoch ends with an evaluation; set the DataModule's steps_per_epoch."),
    "min_steps": (0, "Set the DataModule's total_steps."),
    "min_epochs": (0, "Set the DataModule's total_steps."),
}


def check_trainer(trainer: Any) -> None:
    strategy = trainer.strategy
    if not isinstance(strategy, SingleDeviceStrategy) and type(strategy) is not DDPStrategy:
        raise ConfigError(f"{type(strategy).__name__} is not supported. Use strategy=ddp, or one device.")
    if getattr(strategy, "_start_method", "popen") != "popen":
        raise ConfigError("Spawned and forked ranks do not hand the agent back. Use strategy=ddp, from a script.")
    if trainer.precision not in ("32-true", "bf16-mixed"):
        raise ConfigError(f"precision={trainer.precision} is not supported. Use 32-true or bf16-mixed.")
    for name, (unset, advice) in REPLACED.items():
        if getattr(trainer, name) not in (None, unset) and not trainer.fast_dev_run:
            raise ConfigError(f"The Trainer's {name} does not apply. {advice}")
    # Lightning says these of every run, and no user can act on them.
    for message in (".*LeafSpec.* is deprecated", "The number of training batches"):
        warnings.filterwarnings("ignore", message)


def take_over_clipping(trainer: Any, max_grad_norm: float | None) -> float | None:
    """The agent's `max_grad_norm`. Lightning cannot clip under manual optimisation."""
    if not trainer.gradient_clip_val:
        return max_grad_norm
    if trainer.gradient_clip_algorithm == "value" or max_grad_norm not in (None, trainer.gradient_clip_val):
        raise ConfigError("Clip gradients with the agent's max_grad_norm, not with the Trainer's options.")
    max_grad_norm, trainer.gradient_clip_val = trainer.gradient_clip_val, None
    return max_grad_norm
