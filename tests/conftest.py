import collections
import gc
import importlib.util
import logging
import os
import sys
from pathlib import Path

import pytest

# Set before torch and wandb load. Subprocesses inherit them.
os.environ.update(
    OMP_NUM_THREADS="1",
    PYTHONPATH=os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])),
    MASTER_ADDR="127.0.0.1",
    SDL_VIDEODRIVER="dummy",
    WANDB_MODE="offline",
    WANDB_SILENT="true",
    WANDB_ERROR_REPORTING="false",
    WANDB__DISABLE_STATS="true",
    WANDB__DISABLE_META="true",
    WANDB__DISABLE_MACHINE_INFO="true",
)
# The key that signs runs, and the compiled graphs, stay out of the user's own folders.
os.environ["XDG_CONFIG_HOME"] = str(Path(__file__).parents[1] / "build" / "test-home" / "config")
os.environ["XDG_CACHE_HOME"] = str(Path(__file__).parents[1] / "build" / "test-home" / "cache")
if sys.platform == "linux":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    os.environ.setdefault("MUJOCO_GL", "osmesa")

# A run in this process may set these. With a launcher's, a later command would wait for ranks that nobody starts.
LEFT_BY_RUNS = ("PL_GLOBAL_SEED", "SLURM_NTASKS_PER_NODE", "LOCAL_RANK", "NODE_RANK", "WORLD_SIZE", "MASTER_PORT")

_CASES_SEEN = collections.Counter()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    import torch

    monkeypatch.chdir(tmp_path)
    for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "wandb-home"))
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    torch.manual_seed(0)


def pytest_runtest_setup(item):
    import torch

    # Not in `isolated`, since a module's fixtures come before it and may copy the environment.
    for name in LEFT_BY_RUNS:
        os.environ.pop(name, None)
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


def pytest_itemcollected(item):
    if (marker := item.get_closest_marker("quick_cases")) is not None:
        _CASES_SEEN[item.function] += 1
        if _CASES_SEEN[item.function] - 1 not in marker.args:
            item.add_marker(pytest.mark.exhaustive)


def pytest_collection_finish():
    """Otherwise each collection walks all of torch's and Lightning's objects, many times in every run."""
    gc.collect()
    gc.freeze()


def pytest_configure():
    if importlib.util.find_spec("hypothesis") is None:  # `make test-gpu` does without it
        return
    from hypothesis import HealthCheck, settings

    quick = {"max_examples": 60, "deadline": None, "suppress_health_check": list(HealthCheck)}
    settings.register_profile("seeded", derandomize=True, database=None, **quick)
    settings.load_profile("seeded")


@pytest.fixture
def uncompiled(monkeypatch):
    """The fast path runs its traced graphs as they are, which spares the compiler's seconds."""
    from helpers import run_as_traced

    monkeypatch.setattr("lit_rl.training.compile.tracing.compile_graph", run_as_traced)
