"""The two places where an agent departs from a stock LightningModule for reasons that are not about learning."""

import io
import os
import tempfile
from pathlib import Path
from typing import IO, Any, Self

import lightning as L
import torch

from lit_rl.backend import lightning_internals as internals
from lit_rl.runs.checkpoints import agent_arguments, read_checkpoint, stored_form
from lit_rl.runs.trust import opening_runs


class CheckedModule(L.LightningModule):
    @classmethod
    def load_from_checkpoint(
        cls, checkpoint_path: str | Path | IO[bytes], *args: Any, trusted: bool | None = None, **kwargs: Any
    ) -> Self:
        """Lightning's, on a file that is checked, migrated and looked over as in `lit_rl.load`."""
        if not isinstance(checkpoint_path, str | os.PathLike):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "given.ckpt")
                path.write_bytes(checkpoint_path.read())
                return cls.load_from_checkpoint(path, *args, trusted=trusted, **kwargs)
        with opening_runs(trusted=trusted):
            checkpoint = read_checkpoint(checkpoint_path, replaced=["class_path", *kwargs])
        for name, value in agent_arguments(checkpoint, replaced=kwargs).items():
            if value is not checkpoint["hyper_parameters"].get(name):  # plain data has lost its type
                kwargs[name] = value
        for name in ("hparams", "hparams_name", "module_arguments"):  # Lightning would take arguments from these
            checkpoint.pop(name, None)
        migrated = io.BytesIO()
        torch.save(stored_form(checkpoint), migrated)
        migrated.seek(0)
        return super().load_from_checkpoint(migrated, *args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == internals.HOOK_NAME:  # Lightning sets it a dozen times for every update
            own = self.__dict__
            own[name], own[internals.HOOK_COUNT] = value, own.get(internals.HOOK_COUNT, 0) + 1
        else:
            super().__setattr__(name, value)
