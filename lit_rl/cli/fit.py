"""`lit-rl fit`."""

import contextlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import lightning as L
import torch.distributed as dist
from jsonargparse import Namespace
from lightning.pytorch import callbacks as stock
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

import lit_rl
from lit_rl.backend.allocation import explaining_allocations
from lit_rl.backend.devices import automatic_accelerator, describe
from lit_rl.backend.lightning_internals import act_as_rank_zero, leave_signals_alone
from lit_rl.callbacks import Evaluation, ProgressBar, RunCheckpoint
from lit_rl.callbacks.base import RunCallback
from lit_rl.callbacks.loop import SCORED_AT, TrainingLoop, is_small
from lit_rl.callbacks.run_directory import RunDirectory
from lit_rl.callbacks.wandb_run import finish_wandb_runs
from lit_rl.cli.arguments import read_request, requeued_run
from lit_rl.cli.config_files import as_yaml
from lit_rl.cli.help import short_help
from lit_rl.cli.loggers import drop_repeated_loggers, name_wandb_runs, place_loggers
from lit_rl.cli.overrides import as_list
from lit_rl.cli.parser import FitCLI
from lit_rl.cli.slurm import check_tasks, is_alone, settle_tasks
from lit_rl.cli.stopping import exiting_on_signals
from lit_rl.cli.trust_flags import split_trust_flags
from lit_rl.data.base import run_data
from lit_rl.errors import ConfigError
from lit_rl.evaluation.scores import group_returns
from lit_rl.runs.directory import claim, default_directory, write_config
from lit_rl.runs.layout import CONFIG, FORKED_FROM, SCORE
from lit_rl.runs.locations import check_local
from lit_rl.runs.metrics_file import MetricsFile
from lit_rl.runs.trust import opening_runs, signed_config
from lit_rl.types.protocols import as_agent

# Of Lightning's and torch's launchers, SLURM, LSF and MPI.
RANK_VARIABLES = (
    "RANK",
    "LOCAL_RANK",
    "NODE_RANK",
    "GROUP_RANK",
    "SLURM_PROCID",
    "JSM_NAMESPACE_RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
)


class _NameDevice(RunCallback):
    """Prints the device that the run trains on."""

    def __init__(self, *, passes_mps_by: bool) -> None:
        self._passes_mps_by = passes_mps_by

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        ranks = f", the first of {trainer.world_size} ranks" if trainer.world_size > 1 else ""
        line = f"Device: {describe(trainer.strategy.root_device)}{ranks}."
        if self._passes_mps_by and not ranks and not is_small(as_agent(pl_module, self)):
            line += " A network of this size may train faster with --trainer.accelerator mps."
        if trainer.is_global_zero:
            print(line, file=sys.stderr)


def run(argv: list[str], watchers: Sequence[L.Callback] = ()) -> L.Trainer:
    """Train as the arguments ask. `watchers` join the run without becoming part of its config."""
    _quieten_lightning()
    trusted, argv = split_trust_flags(argv)
    with opening_runs(trusted=trusted), explaining_allocations():
        return _run(argv, watchers)


def config_of(argv: list[str]) -> dict[str, Any]:
    """What a run with these arguments would store, or the error for a key or a type that it would refuse."""
    return parsed(argv).plain_config()


def parsed(argv: list[str]) -> FitCLI:
    """The arguments of one run among many, read and checked. Nothing is built yet."""
    _quieten_lightning()
    trusted, argv = split_trust_flags(argv)
    with opening_runs(trusted=trusted):
        cli = FitCLI(read_request(argv))
    if not is_alone(cli.config.trainer):
        raise ConfigError(
            "Each of many runs has one device. Drop trainer.devices and trainer.strategy, and use --jobs."
        )
    if cli.config.data.seed is not None:
        raise ConfigError("data.seed would give every run the same episodes. Drop it.")
    return cli


def _run(argv: list[str], watchers: Sequence[L.Callback]) -> L.Trainer:
    request = read_request(["--help" if argument == "--help-all" else argument for argument in argv])
    if {"--help", "-h"} & set(argv):
        print(short_help(request.agent, getattr(lit_rl, request.data_class)))
        raise SystemExit(0)
    cli = FitCLI(request)
    if cli.config.trainer.default_root_dir is not None:
        raise ConfigError("Use --run_dir in place of trainer.default_root_dir.")
    run_dir = request.run_dir or default_directory(
        cli.config.data.env or _name_of(cli.config.data.dataset),
        cli.config.model.class_path.rpartition(".")[2],
        request.arguments,
    )
    check_local(run_dir, "run_dir")
    if not request.resumes and requeued_run(run_dir):
        with opening_runs(trusted=None, named=[cli.plain_config()]):  # this node may have no key
            return _run(["--resume", str(run_dir)], watchers)
    settle_tasks(cli.config.trainer)
    drop_repeated_loggers(cli.config)
    name_wandb_runs(cli.config, forked=bool(request.stored_configs) and not request.resumes)
    leads = _leads(cli.config.trainer)
    config = cli.plain_config()
    config_text = _as_stored(config, request.forked_from)
    directory = RunDirectory(config_text)
    with contextlib.ExitStack() as held:
        if leads:
            run_dir = held.enter_context(claim(run_dir, resumes=request.resumes, may_rename=request.run_dir is None))
            directory.use(run_dir, resumes=request.resumes)
        if leads and not request.resumes:
            held.enter_context(_config_in_advance(directory, run_dir, config_text))
        _prepare(cli, run_dir, [directory, *watchers], config, leads=leads)
        _fit(cli)
        if cli.trainer.is_global_zero:
            _report(cli.trainer, run_dir)
    return cli.trainer


def _as_stored(config: dict[str, Any], forked_from: Path | None) -> str:
    if forked_from is not None:
        config = {FORKED_FROM: str(forked_from.absolute()), **config}
    return as_yaml(signed_config(config))


@contextlib.contextmanager
def _config_in_advance(directory: RunDirectory, run_dir: Path, text: str) -> Iterator[None]:
    """Write a new run's config, so that it can be resumed however early it stops. A refused run leaves none."""
    write_config(run_dir, text)
    try:
        yield
    except Exception:
        if not directory.has_begun:
            (run_dir / CONFIG).unlink()
        raise


def _leads(options: Namespace) -> bool:
    """Whether this is the run's first process, which alone touches its directory."""
    if is_alone(options):
        # One of several separate tasks is no rank, whatever its SLURM_PROCID.
        act_as_rank_zero()
        return True
    return all(os.environ.get(name, "0") == "0" for name in RANK_VARIABLES)


def _prepare(cli: FitCLI, run_dir: Path, extras: list[L.Callback], plain: dict[str, Any], *, leads: bool) -> None:
    """Make the agent, the DataModule, and a Trainer with our callbacks and loggers."""
    loop = TrainingLoop()
    loop.config = plain
    config = cli.config.clone()
    if config.data.seed is None and config.seed_everything is not False:
        config.data.seed = config.seed_everything  # explicit, so that a new seed wins on resume
    is_automatic = config.trainer.accelerator == "auto"
    if is_automatic:
        config.trainer.accelerator = automatic_accelerator()
    name_device = _NameDevice(passes_mps_by=is_automatic and config.trainer.accelerator == "cpu")
    place_loggers(config, run_dir, announce=leads)

    def assemble(made: Any) -> dict[str, Any]:
        options = made.trainer
        callbacks = as_list(options.callbacks)
        ours = [
            (Evaluation, made.evaluation),
            (TrainingLoop, loop),
            *((type(extra), extra) for extra in extras),
            (_NameDevice, name_device),
        ]
        if options.enable_progress_bar is not False:
            ours.append((stock.ProgressBar, ProgressBar()))
        if options.enable_checkpointing is not False:
            ours.append((RunCheckpoint, made.checkpoint))
        # Ours come first, so that the replay lies beside last.ckpt whatever other checkpoints are kept.
        added = [callback for kind, callback in ours if not any(isinstance(given, kind) for given in callbacks)]
        return {
            "callbacks": [*added, *callbacks],
            "logger": options.logger is not False and [MetricsFile(run_dir), *as_list(options.logger)],
        }

    cli.instantiate(config, assemble, default_root_dir=str(run_dir))
    if config.init_from and cli.request.checkpoint is None:
        cli.model.init_from(config.init_from, config.init_partial)


def _fit(cli: FitCLI) -> None:
    trainer = cli.trainer
    launcher = trainer.strategy.launcher
    if isinstance(getattr(trainer.strategy, "cluster_environment", None), SLURMEnvironment):
        check_tasks(trainer.num_devices, trainer.num_nodes)
    leave_signals_alone(trainer)
    try:
        with exiting_on_signals(lambda number: launcher and launcher.kill(number)):
            trainer.fit(cli.model, datamodule=cli.datamodule, ckpt_path=cli.request.checkpoint, weights_only=True)
    except MisconfigurationException as error:
        raise ConfigError(str(error)) from error
    finally:
        finish_wandb_runs()
    if dist.is_available() and dist.is_initialized():
        dist.destroy_process_group()


def _report(trainer: L.Trainer, run_dir: Path) -> None:
    metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
    clock = run_data(trainer).clock
    steps = f"{clock.now:,}"
    if not clock.finished:
        steps += f" of {clock.total:,}"
    lines = [f"Trained for {steps} {clock.noun} in {metrics.get('wall_time', 0):,.0f} s."]
    if not trainer.global_step:
        warnings.warn("The run ended within data.warmup_steps, so the agent has learned nothing.", stacklevel=1)
    if SCORE in metrics:
        spread = metrics["eval/return_std"]
        episodes = metrics["eval/episodes"]
        when = "" if metrics[SCORED_AT] == clock.now else f", at step {metrics[SCORED_AT]:,.0f}"
        groups = group_returns(metrics, "eval/")
        lines.append(
            f"Score: {metrics[SCORE]:.2f} ± {spread:.2f} over {episodes:.0f} evaluation episodes{groups}{when}."
        )
    print(*lines, f"Run: {run_dir}", sep="\n")


def _quieten_lightning() -> None:
    warnings.filterwarnings("ignore", "The `srun` command is available")  # as it is on any login node
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)


def _name_of(dataset: str | list[str]) -> str:
    return Path(dataset if isinstance(dataset, str) else next(iter(dataset), "")).stem
