"""Points the loggers of a config at the run's directory."""

import os
import shlex
import sys
import uuid
from pathlib import Path

from jsonargparse import Namespace

from lit_rl.cli.overrides import as_list


def specs_of(config: Namespace, logger_name: str) -> list[Namespace]:
    """The arguments of each logger of a class in a parsed config."""
    return [spec.init_args for spec in as_list(config.trainer.logger) if spec.class_path.endswith(f".{logger_name}")]


def drop_repeated_loggers(config: Namespace) -> None:
    """Keep the first of each class, as an overlay may be given again on resume."""
    loggers = config.trainer.logger
    if isinstance(loggers, list):
        kinds = [spec.class_path for spec in loggers]
        config.trainer.logger = [spec for at, spec in enumerate(loggers) if spec.class_path not in kinds[:at]]


def name_wandb_runs(config: Namespace, forked: bool) -> None:
    """Settle each W&B id. It is stored with the config, as the run starts before any checkpoint is read."""
    for options in specs_of(config, "WandbLogger"):
        if forked or not (options.id or options.version):
            options.id = os.environ.get("WANDB_RUN_ID") or uuid.uuid4().hex[:8]
            options.version = None


def place_loggers(config: Namespace, run_dir: Path, announce: bool) -> None:
    """Fill in what depends on this place and machine, and so is not stored. A `save_dir` of `.` is the run's.

    Only the process that is to `announce` logs to W&B, so no other looks for a login.
    """
    for options in specs_of(config, "TensorBoardLogger") + specs_of(config, "WandbLogger"):
        if str(options.save_dir) == ".":
            options.save_dir = str(run_dir.resolve())  # W&B writes from another process
    for options in specs_of(config, "WandbLogger"):
        options.name = options.name or run_dir.name
        # The parser passes wandb.init's default on, which undoes Lightning's and would replace a run's earlier part.
        if "resume" in options and all(options.get(name) is None for name in ("resume", "resume_from", "fork_from")):
            options.resume = "allow"
        has_mode = options.offline or options.get("mode") or os.environ.get("WANDB_MODE")
        if announce and not has_mode and not _has_wandb_login():
            options.offline = True
            parts = shlex.quote(str(Path(options.save_dir) / "wandb"))
            print(f"W&B has no login, so it runs offline. Upload with: wandb sync {parts}", file=sys.stderr)


def _has_wandb_login() -> bool:
    import wandb

    return bool(wandb.login(verify=False, prompt=False))
