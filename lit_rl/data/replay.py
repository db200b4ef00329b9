"""The replay buffer as a DataModule."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import lightning as L
import numpy as np
import torch
from torch import Tensor

from lit_rl.data.batches import Batches
from lit_rl.data.collector import Collector
from lit_rl.data.memory import check_memory
from lit_rl.data.pace import Pace
from lit_rl.data.samplers import PrioritizedSampler, Sampler, UniformSampler
from lit_rl.data.shards import Shard
from lit_rl.data.storage import MAX_ENVS, Storage, row_bytes
from lit_rl.data.transition import Transition
from lit_rl.data.windows import Windows
from lit_rl.distributed import Stream, gather
from lit_rl.envs.episodes import EPISODE_QUANTITIES, describe_episodes, quantities
from lit_rl.envs.factory import EnvFactory
from lit_rl.envs.vector import HOSTS, VectorEnv
from lit_rl.errors import CheckpointError, ConfigError, check_choice, check_count, check_number
from lit_rl.protocols import DataNeeds, Exploring, Policy
from lit_rl.recipes import Recipe, records_arguments, to_part
from lit_rl.runs.files import from_storable, to_storable
from lit_rl.runs.replay_files import ReplayFolder
from lit_rl.spaces import Spaces
from lit_rl.tally import Tally

if TYPE_CHECKING:
    EnvSource = str | Callable[..., gym.Env]
else:
    EnvSource = str  # in a config an environment is always an id

STATE_KEY = "replay_data"


class ReplayDataModule(L.LightningDataModule):
    """Collects experience with the agent's policy, and yields one batch of transitions for each update."""

    spaces: Spaces

    @records_arguments
    def __init__(
        self,
        env: EnvSource,
        total_steps: int = 100_000,
        steps_per_epoch: int = 5_000,
        num_envs: int = 8,
        capacity: int = 100_000,
        batch_size: int = 128,
        warmup_steps: int = 1_000,
        updates_per_step: float = 0.25,
        collect_steps: int = 1,
        n_step: int | None = None,
        sampler: Sampler | None = None,
        env_kwargs: dict[str, Any] | None = None,
        wrappers: list[Recipe] | None = None,
        frame_stack: int = 1,
        vectorization: str = "sync",
        save_replay: bool = True,
        seed: int | None = None,
    ) -> None:
        """Steps are environment steps, summed over all environments and ranks.

        Args:
            env: A Gymnasium id, or `module:Id`. In Python also a function that returns an environment.
            total_steps: The length of the run, in steps.
            steps_per_epoch: Steps between evaluations and checkpoints.
            num_envs: Environments on each rank.
            capacity: Observations that the replay holds, over all ranks.
            batch_size: Transitions for each update, on each rank.
            warmup_steps: Steps with random actions before the first update.
            updates_per_step: Updates for each step: 0.25 is one every four steps.
            collect_steps: Collect this many steps in a row, then make all the updates that are due.
            n_step: Steps in a return. By default the agent's.
            sampler: UniformSampler or PrioritizedSampler. By default what the agent asks for.
            env_kwargs: Keyword arguments for the environment.
            wrappers: Wrapper classes, innermost first: names, or `class_path` with `init_args`.
            frame_stack: Observations in a stack. Each is still stored once.
            vectorization: `sync` steps environments in this process, `async` each in its own.
            save_replay: Save the replay with checkpoints. Without it a resumed run has to refill.
            seed: Seeds episodes, exploration and sampling. By default torch's seed.
        """
        super().__init__()
        self.make_env = EnvFactory(env, env_kwargs or {}, wrappers or (), check_count("frame_stack", frame_stack))
        self.total_steps = check_count("total_steps", total_steps)
        self.num_envs = check_count("num_envs", num_envs)
        check_number("num_envs", num_envs, f"[1, {MAX_ENVS}]")
        self.capacity, self.batch_size = (
            check_count("capacity", capacity),
            check_count("batch_size", batch_size),
        )
        self.n_step = None if n_step is None else check_count("n_step", n_step)
        self.sampler = None if sampler is None else to_part(sampler, Sampler, "sampler")
        self.vectorization, self.save_replay = (
            check_choice("vectorization", vectorization, HOSTS),
            save_replay,
        )
        self._given_seed = None if seed is None else check_count("seed", seed, minimum=0)
        self.seed = 0
        self.pace = Pace(
            self.total_steps,
            check_count("steps_per_epoch", steps_per_epoch),
            check_count("warmup_steps", warmup_steps, minimum=0),
            check_number("updates_per_step", updates_per_step, "(0, inf)"),
            check_count("collect_steps", collect_steps),
        )
        self._running = False

    @property
    def env_steps(self) -> int:
        return self.pace.env_steps

    @property
    def epoch_end(self) -> int:
        return self.pace.epoch_end

    @property
    def at_boundary(self) -> bool:
        return self.pace.at_boundary

    @property
    def finished(self) -> bool:
        return self.pace.finished

    def setup(self, stage: str) -> None:
        assert self.trainer is not None
        agent: Any = self.trainer.lightning_module
        if not isinstance(agent, Policy) or not hasattr(agent, "data_needs"):
            raise ConfigError(f"ReplayDataModule needs a lit_rl agent, not a {type(agent).__name__}.")
        self.close()
        needs: DataNeeds = agent.data_needs()
        self._agent, self._needs = agent, dataclasses.replace(needs, n_step=self.n_step or needs.n_step)
        self._sampler = self.sampler or (PrioritizedSampler() if needs.prioritized else UniformSampler())
        self._rank, self._ranks = self.trainer.global_rank, self.trainer.world_size
        self.seed = gather(torch.initial_seed() if self._given_seed is None else self._given_seed)[0]
        self.pace = dataclasses.replace(self.pace, env_steps=0, updates=0, last_boundary=0, at_boundary=False)
        self._tally, self._folder = Tally(EPISODE_QUANTITIES), ReplayFolder()
        self._envs = VectorEnv(self.make_env, self.num_envs, self.make_env.name, self.vectorization)
        self._running = True
        try:
            self.collector = Collector(self._envs, self._generator(Stream.EPISODES))
            self.spaces = self._envs.spaces
            self._check_capacity()
        except BaseException:
            self.close()
            raise
        self._exploration_rng, self._sampling_rng = map(self._generator, (Stream.EXPLORATION, Stream.SAMPLING))
        self._allocate()
        self.collector.attach(self.storage)

    def teardown(self, stage: str) -> None:
        if self._running:
            self.collector.finish()
        self.close()

    def close(self) -> None:
        """Close the environments."""
        if self._running:
            self._running = False
            self._envs.close()

    def train_dataloader(self) -> Batches:
        assert self.trainer is not None
        self._windows = Windows(self.storage, self._needs, self.trainer.strategy.root_device)
        return Batches(self._next_batch, self.pace.most_updates_per_epoch(self.num_envs * self._ranks) + 1)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # it was gathered there

    def feed_back(self, errors: Tensor) -> None:
        self.shard.picker.feed_back(errors.cpu().numpy())

    def take_metrics(self) -> dict[str, float]:
        self._count_episodes()
        return describe_episodes("train", self._tally.take())

    @contextlib.contextmanager
    def without_replay(self) -> Iterator[None]:
        wanted, self.save_replay = self.save_replay, False
        try:
            yield
        finally:
            self.save_replay = wanted

    def state_dict(self) -> dict[str, Any]:
        """Write this rank's new rows, and gather all else that a resumed run needs. All ranks must call this."""
        assert self.trainer is not None
        self._count_episodes()
        own = {
            "collector": self.collector.state_dict(),
            "generators": [rng.bit_generator.state for rng in (self._exploration_rng, self._sampling_rng)],
        }
        return {
            STATE_KEY: {
                "env": self.make_env.to_plain(),
                "spaces": self.spaces.to_plain(),
                "seed": self.seed,
                "pace": self.pace.state_dict(),
                "episodes": self._tally.pending(),
                "ranks": to_storable(gather(own)),
            },
            "replay_files": self._folder.save(self.trainer, self.shard.save) if self.save_replay else None,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        saved = state_dict[STATE_KEY]
        if not self.spaces.matches(theirs := Spaces.from_plain(saved["spaces"])):
            raise CheckpointError(f"The checkpoint is for {theirs}, but {self._envs.name} has {self.spaces}.")
        self.pace.load_state_dict(saved["pace"])
        self.seed = saved["seed"] if self._given_seed is None else self.seed
        self._tally = Tally.resumed(saved["episodes"], self._rank)
        ranks = from_storable(saved["ranks"])
        before, now = (len(ranks), len(ranks[0]["collector"]["slots"])), (self._ranks, self.num_envs)
        self._allocate()
        files = self._folder.open(state_dict["replay_files"])
        if files is None:
            self._warn("The checkpoint's replay is missing or was not saved, so it is refilled before updates go on.")
            self.pace.refill()
        else:
            self.shard.load(files, self._rank, self._ranks)
        if before == now and self.seed == saved["seed"]:
            own = ranks[self._rank]
            self._exploration_rng.bit_generator.state, self._sampling_rng.bit_generator.state = own["generators"]
            self.collector.load_state_dict(own["collector"], rows_are_back=files is not None)
            return
        self._warn(
            f"The run had {before[0]} rank(s) of {before[1]} environment(s) and seed {saved['seed']}, and now has "
            f"{now[0]} of {now[1]} and seed {self.seed}. It continues with new episodes, so the resume is not exact."
        )
        self._exploration_rng, self._sampling_rng = map(self._generator, (Stream.EXPLORATION, Stream.SAMPLING))
        self.collector.seeds = self._generator(Stream.EPISODES)
        self.collector.restart_all()

    def _next_batch(self) -> Transition:
        pace = self.pace
        pace.at_boundary = False
        while not pace.update_is_due():
            if pace.env_steps >= pace.epoch_end:
                pace.end_epoch()
                self.collector.flush()
                raise StopIteration
            warming_up = pace.env_steps < pace.warmup_steps
            self.collector.step(self._agent, Exploring(pace.env_steps, self._exploration_rng, warming_up))
            pace.env_steps += self.num_envs * self._ranks
        pace.updates += 1
        self.collector.flush()
        return self._windows.batch(*self.shard.picker.pick(self._sampling_rng, self.batch_size, pace.env_steps))

    def _generator(self, stream: Stream) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream, self._rank, self.pace.env_steps])

    def _allocate(self) -> None:
        self.storage = Storage(self.spaces, self.capacity // self._ranks, self._envs.frame_stack, self.num_envs)
        self.shard = Shard(self.storage, self._sampler.bind(self.storage))
        self.collector.storage = self.storage

    def _check_capacity(self) -> None:
        assert self.trainer is not None
        least = 2 * self.num_envs * (self._envs.frame_stack + 2) * self._ranks
        if self.capacity < least:
            raise ConfigError(f"capacity={self.capacity} is too small for num_envs={self.num_envs}; use {least}+.")
        each, nodes = (
            row_bytes(self.spaces, self._envs.frame_stack) + self._sampler.bytes_per_row,
            self.trainer.num_nodes,
        )
        check_memory(self.capacity // nodes, 2 * self.total_steps // nodes, self.batch_size, each)
        check_number("capacity for each rank", self.capacity // self._ranks, f"[1, {2**31})")

    def _count_episodes(self) -> None:
        self._tally.update(quantities(self.collector.episodes))
        self.collector.episodes.clear()

    def _warn(self, message: str) -> None:
        if self._rank == 0:
            warnings.warn(message, stacklevel=1)


def saved_env(checkpoint: dict[str, Any]) -> dict[str, Any] | None:
    """The arguments of the `EnvFactory` that a checkpoint was trained with, if they could be stored."""
    states = (state[STATE_KEY] for state in checkpoint.values() if isinstance(state, dict) and STATE_KEY in state)
    return next((state["env"] for state in states), None)
