"""Trainer settings that would go wrong silently."""

from typing import Any

from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from lit_rl.errors import ConfigError


def check_trainer(trainer: Any) -> None:
    strategy = trainer.strategy
    if not isinstance(strategy, SingleDeviceStrategy) and type(strategy) is not DDPStrategy:
        raise ConfigError(f"{type(strategy).__name__} is not supported. Use strategy=ddp, or one device.")
    if trainer.precision not in ("32-true", "bf16-mixed"):
        raise ConfigError(f"precision={trainer.precision} is not supported. Use 32-true or bf16-mixed.")
    if trainer.overfit_batches or (trainer.limit_train_batches != 1.0 and not trainer.fast_dev_run):
        raise ConfigError("limit_train_batches and overfit_batches do not apply. Set the DataModule's steps_per_epoch.")
