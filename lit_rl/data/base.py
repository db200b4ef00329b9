"""What all DataModules share, and all that callbacks use of them."""

import contextlib
import operator
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import lightning as L
import numpy as np
import torch

from lit_rl.core.batches import Batch, fields_of, from_fields
from lit_rl.core.clock import Clock
from lit_rl.core.contracts import Update, as_agent
from lit_rl.core.devices import in_float32
from lit_rl.core.distributed import Stream, gather
from lit_rl.core.errors import CheckpointError, ConfigError, check_count
from lit_rl.core.lightning_internals import datamodule_of
from lit_rl.core.needs import DataNeeds, RolloutNeeds
from lit_rl.core.recipes import records_arguments
from lit_rl.core.transfers import upload
from lit_rl.data.loader import Loader, UpdateRun
from lit_rl.envs.factory import EnvFactory
from lit_rl.envs.games.opponents import OpponentSource
from lit_rl.runs.checkpoints import DATA_KEY, saved_envs
from lit_rl.runs.generators import keeping_global_generators
from lit_rl.spaces import Spaces

if TYPE_CHECKING:
    EnvSource = str | Callable[..., Any]
    OpponentOption = OpponentSource
    DatasetSource = str | os.PathLike[str] | Mapping[str, object] | Sequence[Mapping[str, object]]
else:
    EnvSource = DatasetSource = str  # in a config these are always strings
    OpponentOption = dict[str, str] | str

N = TypeVar("N", DataNeeds, RolloutNeeds)


class RunData(L.LightningDataModule):
    """Yields the batches of all updates, and keeps the run's clock."""

    spaces: Spaces
    arguments: dict[str, object]
    vectorization = "sync"
    opponent: OpponentSource | None = None
    action_range: Sequence[float] | None = None
    critic_state: bool | None = None
    save_replay = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls):
            cls.__init__ = records_arguments(cls.__init__)  # type: ignore[method-assign]

    def __init__(self, clock: Clock, make_env: EnvFactory | None, seed: int | None, updates_per_batch: int) -> None:
        super().__init__()
        self.clock, self.make_env, self.seed = clock, make_env, 0
        self._given_seed = None if seed is None else check_count("seed", seed, minimum=0)
        self.updates_per_batch = check_count("updates_per_batch", updates_per_batch)
        self._has_run, self._on_cpu = False, True
        self._run_enders: Sequence[Callable[[], bool]] | None = None

    @property
    def env_steps(self) -> int:
        """Summed over all environments and ranks."""
        return self.clock.env_steps

    @property
    def starts_trained(self) -> bool:
        """Whether the policy is to act from the first step as one that has learned before."""
        return False

    def size_of_returns(self) -> float:
        """About how large the discounted returns of the recorded episodes are. All ranks must call this."""
        raise NotImplementedError

    def setup(self, stage: str) -> None:
        """Only `fit` prepares for training. `validate` and `test` leave all as it is."""
        assert self.trainer is not None
        if stage == "fit" or not self._has_run:
            self.seed = gather(torch.initial_seed() if self._given_seed is None else self._given_seed)[0]
        if stage != "fit":
            return
        self.close()
        self._run_enders = None
        self._agent = as_agent(self.trainer.lightning_module, self)
        self._rank, self._ranks = self.trainer.global_rank, self.trainer.world_size
        self._device, self.clock = self.trainer.strategy.root_device, self.clock.restarted()
        self._on_cpu = self._device.type == "cpu"
        self.prepare_run()
        self._has_run = True

    def prepare_run(self) -> None:
        """Settle `spaces`, and make all that batches come from."""
        raise NotImplementedError

    def next_batch(self) -> Batch:
        """For the next update. At the end of an epoch it raises StopIteration."""
        raise NotImplementedError

    def further_batch(self) -> Batch | None:
        """The same within a run of updates. None ends the run, and leaves the end of an epoch to `next_batch`."""
        raise NotImplementedError

    def allow_runs(self, enders: Sequence[Callable[[], bool]]) -> None:
        """From now on yield runs of updates. One ends early after an update at which any of `enders` is True."""
        self._run_enders = enders

    def find_spaces(self) -> Spaces:
        """The run's spaces, or before any run those of the environment."""
        if self._has_run:
            return self.spaces
        if self.make_env is None:
            raise ConfigError("An agent that has neither been trained nor loaded needs data.env, for its spaces.")
        device, with_state = self.trainer.strategy.root_device if self.trainer else None, self._wants_state()
        with (
            keeping_global_generators(),
            contextlib.closing(
                self.make_env.open(1, opponent=self.opponent, device=device, with_state=with_state)
            ) as envs,
        ):
            envs.reset([0], [0])
            return self._spaces_of(envs.spaces, with_state=with_state)

    def _wants_state(self) -> bool:
        """Whether a team's state is recorded for a critic."""
        if self.critic_state is not None or self.trainer is None or (self.make_env and self.make_env.critic_keys):
            return bool(self.critic_state)
        return as_agent(self.trainer.lightning_module, self).data_needs().team_state

    def _spaces_of(self, shown: Spaces, *, with_state: bool) -> Spaces:
        joins = with_state and shown.critic is None and shown.players
        return (shown.with_joined_observations() if joins else shown).within(self.action_range)

    def val_dataloader(self) -> Loader[dict[str, float]]:
        """One empty batch, for `Evaluation` to put its scores in."""
        return Loader(dict, 1)

    test_dataloader = val_dataloader

    def close(self) -> None:
        """Close the environments."""

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        """A batch that was gathered on the host crosses in one copy."""
        if self._on_cpu or not isinstance(batch, Batch) or not batch.reward.is_cpu:  # type: ignore[attr-defined]
            return batch
        return from_fields(type(batch), upload(fields_of(batch), device))

    def feed_back(self, update: Update) -> None:
        """Take what an update found out about its batch."""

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
        return self.save_run() if self._has_run else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.trainer is not None and self.trainer.state.fn == "fit":
            self.resume_run(state_dict)
        elif self._given_seed is None and not self._has_run:  # so that a checkpoint gets the score that it had
            self.seed = state_dict[DATA_KEY]["seed"]

    def save_run(self) -> dict[str, Any]:
        env = self.make_env and self.make_env.to_plain()
        common = {"env": env, "spaces": self.spaces.to_plain(), "seed": self.seed, "clock": self.clock.state_dict()}
        return {DATA_KEY: common}

    def resume_run(self, state_dict: dict[str, Any]) -> None:
        saved = state_dict[DATA_KEY]
        if not self.spaces.matches(theirs := Spaces.from_plain(saved["spaces"])):
            raise CheckpointError(f"The checkpoint is for {theirs}, but this run has {self.spaces}.")
        if saved["env"] and self.make_env and (change := self.make_env.change_from(saved["env"])):
            self._warn(f"The environment differs from the checkpoint's: {change}.")
        self.clock.load_state_dict(saved["clock"])
        self.seed = saved["seed"] if self._given_seed is None else self.seed

    def _loader(self, most_updates: int) -> Loader[Batch | UpdateRun]:
        return Loader(self._next_for_lightning, most_updates)

    def _next_for_lightning(self) -> Batch | UpdateRun:
        first = self.next_batch()
        return first if self._run_enders is None else UpdateRun(self._run_from(first, self._run_enders))

    def _run_from(self, first: Batch, enders: Sequence[Callable[[], bool]]) -> Iterator[Batch]:
        yield self.transfer_batch_to_device(first, self._device, 0)
        # This runs within `training_step`, but acting is to be as it is between Lightning's batches.
        outside_step = in_float32(self._device)
        for _ in range(self.updates_per_batch - 1):
            if any(map(operator.call, enders)):
                return
            with outside_step:
                batch = self.further_batch()
            if batch is None:
                return
            yield self.transfer_batch_to_device(batch, self._device, 0)

    def _needs_of_agent(self, wanted: type[N]) -> N:
        if not isinstance(needs := self._agent.data_needs(), wanted):
            suited = "RolloutDataModule" if isinstance(needs, RolloutNeeds) else "ReplayDataModule"
            raise ConfigError(f"{type(self._agent).__name__} cannot learn from {type(self).__name__}. Use {suited}.")
        return needs

    def _generator(self, stream: Stream) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream, self._rank, self.clock.now])

    def _warn(self, message: str) -> None:
        if self._rank == 0:
            warnings.warn(message, stacklevel=1)


def run_data(trainer: L.Trainer) -> RunData:
    if not isinstance(data := datamodule_of(trainer), RunData):
        raise ConfigError("An agent needs one of our DataModules, as in trainer.fit(agent, ReplayDataModule(...)).")
    return data


def saved_env(checkpoint: dict[str, Any]) -> EnvFactory | None:
    """The environment that a checkpoint was trained with, if it could be stored."""
    return next((EnvFactory(**env) for env in saved_envs(checkpoint)), None)
