"""Lightning's checkpoint plugin, made atomic and aware of replay files."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import lightning as L
from lightning.pytorch.plugins.io import TorchCheckpointIO

from lit_rl.core.contracts import Learns
from lit_rl.core.errors import CheckpointError
from lit_rl.core.logbook import SavedEntries
from lit_rl.core.recipes import import_class
from lit_rl.core.summaries import Pending
from lit_rl.core.typed_values import from_typed
from lit_rl.runs.files import UnloadableError, read_file, write_file
from lit_rl.runs.foreign_state import drop_unloadable, with_numpy, without_numpy
from lit_rl.runs.layout import LAST_CHECKPOINT
from lit_rl.runs.replay_files import ReplayFiles, Sweeper, located, portable_path, replay_entries
from lit_rl.runs.trust import is_distrusted, refuse_foreign

AGENT_KEY = "lit_rl_agent"
DATA_KEY = "lit_rl_data"
RECIPES = ("encoder", "optimizer", "lr_scheduler")  # among the arguments of an agent
NEEDED = ("state_dict", "optimizer_states", "lr_schedulers", "hyper_parameters", AGENT_KEY)


class SavedRun(TypedDict):
    """The entries under `AGENT_KEY` that only a resumed run needs."""

    optimization: dict[str, Any]
    statistics: Pending | None
    generators: list[dict[str, Any]]  # of each rank
    logbook: NotRequired[list[list[SavedEntries]]]
    stale: NotRequired[str | None]  # why the run has left the fast path


class SafeCheckpointIO(TorchCheckpointIO):
    """The path to the replay is stored relative to the checkpoint, so that a run can be moved."""

    def __init__(self) -> None:
        super().__init__()
        self._sweeper = Sweeper()

    @classmethod
    def install(cls, trainer: L.Trainer) -> None:
        """Take the place of the stock plugin, but not of a user's own."""
        if type(trainer.strategy.checkpoint_io) is TorchCheckpointIO:
            trainer.strategy.checkpoint_io = cls()

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "://" in str(path):
            return super().save_checkpoint(checkpoint, path, storage_options)
        path, replays = Path(path).resolve(), []
        for entry in replay_entries(checkpoint):
            replays.append(ReplayFiles(Path(entry["folder"]), entry["shards"]))
            self._sweeper.register(replays[-1].folder, path)
            entry["folder"] = portable_path(Path(entry["folder"]), path.parent)
        _write_checkpoint(path, without_numpy(checkpoint))
        for files in replays:
            self._sweeper.sweep(files, path)

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: Any = None) -> dict[str, Any]:
        if "://" in str(path):
            return super().load_checkpoint(path, weights_only=True)
        return read_checkpoint(path)


def _write_checkpoint(path: Path, checkpoint: dict[str, Any]) -> None:
    try:
        write_file(path, checkpoint)
    except UnloadableError:
        drop_unloadable(checkpoint.get("callbacks", {}), "the state of")
        needed = {key: checkpoint.pop(key) for key in NEEDED if key in checkpoint}
        drop_unloadable(checkpoint, "the entry")
        write_file(path, {**needed, **checkpoint})


def agent_arguments(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """`hyper_parameters`, and with their own types those that plain data would change."""
    typed = checkpoint[AGENT_KEY].get("arguments", {})
    restored = {name: value if name in RECIPES else from_typed(value) for name, value in typed.items()}
    return {**checkpoint["hyper_parameters"], **restored}


def load_agent(run_or_checkpoint: str | os.PathLike[str]) -> Learns:
    """For the layers below the agents, which know one only by its contract."""
    checkpoint = read_checkpoint(run_or_checkpoint)
    cls = import_class(checkpoint[AGENT_KEY]["class_path"], L.LightningModule, "The checkpoint's agent")
    if not issubclass(cls, Learns):  # type: ignore[misc]  # at run time the contract has only methods
        raise CheckpointError(f"{run_or_checkpoint} names {cls.__name__}, which is not a subclass of Agent.")
    return cls.from_checkpoint(checkpoint)


def read_checkpoint(run_or_checkpoint: str | os.PathLike[str], replaced: Collection[str] = ()) -> dict[str, Any]:
    """Load a checkpoint safely. A run directory means its `last.ckpt`. The `replaced` arguments will not be used."""
    path, checkpoint = _read_looking_over(run_or_checkpoint, replaced)
    if is_distrusted():  # evaluation will open the runs that move its scripted groups
        for opponent in (own for env in saved_envs(checkpoint) for own in env.get("scripted", {}).values()):
            if opponent is not None and Path(opponent).expanduser().exists():
                _read_looking_over(opponent, ())
    for entry in replay_entries(checkpoint):
        entry["folder"] = str(located(entry["folder"], path.resolve().parent))
    return checkpoint


def _read_looking_over(source: str | os.PathLike[str], replaced: Collection[str]) -> tuple[Path, dict[str, Any]]:
    path = Path(source).expanduser()
    if path.is_dir():
        path = path / LAST_CHECKPOINT
    checkpoint = with_numpy(read_file(path, "checkpoint"))
    if AGENT_KEY not in checkpoint:
        raise CheckpointError(f"{path} is not a lit_rl checkpoint: it holds no agent.")
    if is_distrusted():
        refuse_foreign(path, _what_is_built(checkpoint, replaced))
    return path, checkpoint


def saved_envs(checkpoint: dict[str, Any]) -> list[dict[str, Any]]:
    """The arguments of the environment's factory, if it could be stored. Lightning files them by the data's class."""
    states = (state[DATA_KEY] for state in checkpoint.values() if isinstance(state, dict) and DATA_KEY in state)
    return [state["env"] for state in states if state["env"]]


def _what_is_built(checkpoint: dict[str, Any], replaced: Collection[str]) -> Iterator[dict[str, Any]]:
    """In the form of configs."""
    agent = checkpoint[AGENT_KEY]
    yield {"model": {"class_path": agent["class_path"]}}
    for arguments in (checkpoint["hyper_parameters"], agent.get("arguments", {})):
        yield {"model": {name: value for name, value in arguments.items() if name not in replaced}}
    for env in saved_envs(checkpoint):
        yield {"data": {"env_kwargs" if name == "kwargs" else name: value for name, value in env.items()}}
