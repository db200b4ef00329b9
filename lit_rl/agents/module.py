"""The two places where an agent departs from a stock LightningModule for reasons that are not about learning."""

import os
from pathlib import Path
from typing import IO, Any, Self

import lightning as L

from lit_rl.core import lightning_internals as internals
from lit_rl.runs.checkpoints import agent_arguments, read_checkpoint


class CheckedModule(L.LightningModule):
    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: str | Path | IO[bytes], *args: Any, **kwargs: Any) -> Self:
        """Lightning's, after a check for damage, and with the arguments' own types."""
        if isinstance(checkpoint_path, str | os.PathLike) and "://" not in str(checkpoint_path):
            checkpoint = read_checkpoint(checkpoint_path)
            plain, typed = checkpoint["hyper_parameters"], agent_arguments(checkpoint)
            kwargs = {**{name: value for name, value in typed.items() if value is not plain.get(name)}, **kwargs}
        return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == internals.HOOK_NAME:  # Lightning sets it a dozen times for every update
            own = self.__dict__
            own[name], own[internals.HOOK_COUNT] = value, own.get(internals.HOOK_COUNT, 0) + 1
        else:
            super().__setattr__(name, value)
