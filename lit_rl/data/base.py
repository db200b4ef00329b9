"""What all DataModules share, and all that callbacks use of them."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import lightning as L
import numpy as np
import torch
from torch import Tensor

from lit_rl.core.contracts import DataNeeds, RolloutNeeds
from lit_rl.core.distributed import Stream, gather
from lit_rl.core.errors import CheckpointError, ConfigError, check_count
from lit_rl.core.recipes import records_arguments
from lit_rl.data.replay.pace import Clock
from lit_rl.envs.factory import EnvFactory
from lit_rl.spaces import Spaces

if TYPE_CHECKING:
    EnvSource = str | Callable[..., Any]
    ObjectOrName = Any
else:
    EnvSource = ObjectOrName = str  # in a config these are always strings

STATE_KEY = "lit_rl_data"


class RunData(L.LightningDataModule):
    """Yields one batch for each update, and keeps the run's clock."""

    spaces: Spaces
    arguments: dict[str, Any]
    needs_kind: type[DataNeeds | RolloutNeeds] = DataNeeds
    vectorization = "sync"
    opponent: Any = None
    save_replay = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls):
            cls.__init__ = records_arguments(cls.__init__)  # type: ignore[method-assign]

    def __init__(self, clock: Clock, make_env: EnvFactory | None, seed: int | None) -> None:
        super().__init__()
        self.clock, self.make_env, self.seed = clock, make_env, 0
        self._given_seed = None if seed is None else check_count("seed", seed, minimum=0)

    @property
    def env_steps(self) -> int:
        """Summed over all environments and ranks."""
        return self.clock.now if self.clock.unit == "env_steps" else 0

    def setup(self, stage: str) -> None:
        assert self.trainer is not None
        trainer: Any = self.trainer
        self._agent = trainer.lightning_module
        kind, name = type(self).__name__, type(self._agent).__name__
        if not hasattr(self._agent, "data_needs"):
            raise ConfigError(f"{kind} needs a lit_rl agent, not a {name}.")
        self._needs: Any = self._agent.data_needs()
        if not isinstance(self._needs, self.needs_kind):
            suited = "RolloutDataModule" if isinstance(self._needs, RolloutNeeds) else "ReplayDataModule"
            raise ConfigError(f"{name} cannot learn from {kind}. Use {suited}.")
        self.close()
        self._rank, self._ranks = self.trainer.global_rank, self.trainer.world_size
        self._device = self.trainer.strategy.root_device
        self.seed = gather(torch.initial_seed() if self._given_seed is None else self._given_seed)[0]
        self.clock = dataclasses.replace(self.clock, now=0, last_boundary=0, at_boundary=False)

    def close(self) -> None:
        """Close the environments."""

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # it was gathered there

    def feed_back(self, errors: Tensor) -> None:
        """Take the errors `[B]` of the last batch."""

    @contextlib.contextmanager
    def without_replay(self) -> Iterator[None]:
        """Checkpoints saved within this context hold no replay."""
        wanted, self.save_replay = self.save_replay, False
        try:
            yield
        finally:
            self.save_replay = wanted

    def state_dict(self) -> dict[str, Any]:
        """All that a resumed run needs. All ranks must call this."""
        env = self.make_env and self.make_env.to_plain()
        common = {"env": env, "spaces": self.spaces.to_plain(), "seed": self.seed, "clock": self.clock.state_dict()}
        return {STATE_KEY: common}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        saved = state_dict[STATE_KEY]
        if not self.spaces.matches(theirs := Spaces.from_plain(saved["spaces"])):
            raise CheckpointError(f"The checkpoint is for {theirs}, but this run has {self.spaces}.")
        self.clock.load_state_dict(saved["clock"])
        self.seed = saved["seed"] if self._given_seed is None else self.seed

    def _generator(self, stream: Stream) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream, self._rank, self.clock.now])

    def _warn(self, message: str) -> None:
        if self._rank == 0:
            warnings.warn(message, stacklevel=1)


def saved_env(checkpoint: dict[str, Any]) -> dict[str, Any] | None:
    """The arguments of the `EnvFactory` that a checkpoint was trained with, if they could be stored."""
    states = (state[STATE_KEY] for state in checkpoint.values() if isinstance(state, dict) and STATE_KEY in state)
    return next((state["env"] for state in states), None)
