"""A checkpoint for Lightning's own `load_from_checkpoint`, checked and migrated as in `lit_rl.load`."""

import io
import os
import tempfile
from pathlib import Path
from typing import IO, Any

import torch

from lit_rl.runs.checkpoints import agent_arguments, read_checkpoint, stored_form
from lit_rl.runs.trust import opening_runs


def checked_for_lightning(
    source: str | Path | IO[bytes], overrides: dict[str, Any], *, trusted: bool | None
) -> tuple[io.BytesIO, dict[str, Any]]:
    """The file for Lightning to read, and the arguments that it must pass to the agent's constructor."""
    if not isinstance(source, str | os.PathLike):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "given.ckpt")
            path.write_bytes(source.read())
            return checked_for_lightning(path, overrides, trusted=trusted)

    with opening_runs(trusted=trusted):
        checkpoint = read_checkpoint(source, replaced=["class_path", *overrides])
    arguments = dict(overrides)
    for name, value in agent_arguments(checkpoint, replaced=overrides).items():
        if value is not checkpoint["hyper_parameters"].get(name):  # plain data has lost its type
            arguments[name] = value
    for name in ("hparams", "hparams_name", "module_arguments"):  # Lightning would take arguments from these
        checkpoint.pop(name, None)
    migrated = io.BytesIO()
    torch.save(stored_form(checkpoint), migrated)
    migrated.seek(0)
    return migrated, arguments
