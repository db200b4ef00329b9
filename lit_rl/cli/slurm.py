"""SLURM's layout of tasks, as Lightning wants it."""

import math
import os
import re

from jsonargparse import Namespace
from lightning.pytorch.plugins.environments import SLURMEnvironment

from lit_rl.errors import ConfigError


def is_alone(trainer: Namespace) -> bool:
    """Whether the Trainer's options ask for a single process."""
    return trainer.strategy == "auto" and trainer.devices == 1 and trainer.num_nodes == 1


def settle_tasks(trainer: Namespace) -> None:
    """Work `--ntasks-per-node` out from `--ntasks`, as Lightning knows only the first."""
    if not SLURMEnvironment.detect() or "TORCHELASTIC_RUN_ID" in os.environ:
        return
    if "SLURM_NTASKS_PER_NODE" in os.environ:
        return
    tasks = int(os.environ["SLURM_NTASKS"])
    nodes = int(os.environ.get("SLURM_NNODES", trainer.num_nodes))
    layout = os.environ.get("SLURM_STEP_TASKS_PER_NODE") or os.environ.get("SLURM_TASKS_PER_NODE", "")
    counts = set(re.findall(r"(?<![x\d])\d+", layout))  # of a layout such as 2(x3),1
    if not is_alone(trainer) and (tasks % nodes or len(counts) > 1):
        raise ConfigError(f"SLURM spread {tasks} tasks unevenly over {nodes} nodes. Ask for --ntasks-per-node.")
    os.environ["SLURM_NTASKS_PER_NODE"] = str(math.ceil(tasks / nodes))


def check_tasks(devices: int, nodes: int) -> None:
    """Refuse a job whose tasks are not the run's ranks."""
    tasks = int(os.environ["SLURM_NTASKS"])
    given_nodes = int(os.environ.get("SLURM_NNODES", nodes))
    each = int(os.environ.get("SLURM_NTASKS_PER_NODE", devices))
    if (devices, nodes, devices * nodes) != (each, given_nodes, tasks):
        raise ConfigError(
            f"SLURM started {tasks} task(s), {each} on each of {given_nodes} node(s), but the run has "
            f"trainer.devices={devices} and trainer.num_nodes={nodes}. Each rank is one task: set "
            f"--trainer.devices {each} --trainer.num_nodes {given_nodes}, or ask for --ntasks-per-node={devices}."
        )
