"""A fixed data set as a DataModule."""

import contextlib
import dataclasses
from typing import Any

from lit_rl.backend.arrays import HOST
from lit_rl.backend.distributed import Stream, gather
from lit_rl.data.base import DatasetSource, EnvSource, Loader, RunData, UpdateRun
from lit_rl.data.datasets.loading import Dataset, announce, load_dataset
from lit_rl.data.datasets.reading import ReadOptions
from lit_rl.data.replay.batches import Batches
from lit_rl.data.replay.hindsight import GoalTask, Hindsight
from lit_rl.data.replay.ram_check import home_for
from lit_rl.data.replay.samplers import Sampler
from lit_rl.data.replay.windows import make_windows
from lit_rl.data.return_sizes import size_of_relabelled
from lit_rl.envs.factory import EnvFactory
from lit_rl.errors import ConfigError, check_count
from lit_rl.runs.files import from_storable, to_storable
from lit_rl.runs.layout import DATA_KEY
from lit_rl.runs.options.recipes import Keywords, Recipe, optional_part
from lit_rl.spaces import Spaces
from lit_rl.types.batches import Batch
from lit_rl.types.clock import Clock
from lit_rl.types.needs import Needs
from lit_rl.types.protocols import Update


class OfflineDataModule(RunData):
    """Yields batches of recorded episodes, and counts the run in updates. Ranks share the episodes out.

    No policy acts here, so batches have no `extras`.
    """

    takes_update_runs = True

    def __init__(
        self,
        dataset: DatasetSource,
        total_updates: int = 20_000,
        *,
        updates_per_epoch: int = 2_000,
        batch_size: int = 128,
        n_step: int | None = None,
        sampler: Sampler | None = None,
        env: EnvSource | None = None,
        env_kwargs: Keywords | None = None,
        wrappers: list[Recipe] | None = None,
        frame_stack: int = 1,
        seed: int | None = None,
        updates_per_batch: int = 1,
        observation_keys: list[str] | None = None,
        success_key: str | None = None,
        dataset_keys: dict[str, str | list[str]] | None = None,
        dataset_split: str | None = None,
        clip_actions: bool = False,
        hindsight: Hindsight | None = None,
        hardware: bool = False,
        dataset_ends: str | None = None,
    ) -> None:
        """No step is taken for training.

        Args:
            dataset: A Minari id, a Minari or LeRobot folder, or an `.npz` or HDF5 file. In Python also a dictionary
                of arrays, or a list with one for each episode.
            total_updates: The length of the run, in updates.
            updates_per_epoch: Updates between evaluations and checkpoints.
            batch_size: Transitions or sequences for each update, on each rank.
            n_step: Environment steps in a return. By default the agent's.
            sampler: UniformSampler or PrioritizedSampler, whose `anneal_steps` count updates here. By default what
                the agent asks for.
            env: Where to evaluate. It also settles the spaces, which otherwise come from the data.
            env_kwargs: Keyword arguments for the environment.
            wrappers: Wrapper classes, innermost first: names, or `class_path` with `init_args`.
            frame_stack: Observations in a stack. The data may hold single ones.
            seed: Seeds sampling and evaluation. By default torch's seed.
            updates_per_batch: Make up to this many updates in one of Lightning's batches, which saves its overhead
                and changes no result.
            observation_keys: The entries of a Dict observation that the agent sees. By default all.
            success_key: The entry of `info` that tells success in evaluation. By default `is_success` or `success`.
            dataset_keys: Which of the file's columns fill which of ours, as in `{observations/arm: joints}`. A list of
                columns is joined into one vector.
            dataset_split: Read only this split of a robomimic or LeRobot data set, such as `train`.
            clip_actions: Clip recorded actions to the Box, and say how many. By default one outside is an error.
            hindsight: Relabel goals as batches are sampled. It needs `env`, for its `compute_reward`.
            hardware: `env` is a real machine, of which only one instance is ever open.
            dataset_ends: `terminated` or `cut`: how all episodes end, in data that only says where they do.
        """
        total_updates = check_count("total_updates", total_updates)
        updates_per_epoch = check_count("updates_per_epoch", updates_per_epoch)
        stack = check_count("frame_stack", frame_stack)
        if env is None and (env_kwargs or wrappers or stack > 1 or hindsight is not None):
            raise ConfigError("env_kwargs, wrappers, frame_stack and hindsight need an env.")
        if hardware and hindsight is not None:
            raise ConfigError("Offline, hindsight keeps an instance of its own open, so it cannot use hardware.")
        make_env = None
        if env is not None:
            make_env = EnvFactory(
                env,
                env_kwargs or {},
                wrappers=wrappers or (),
                frame_stack=stack,
                observation_keys=observation_keys,
                success_key=success_key,
                hardware=hardware,
            )
        super().__init__(Clock(total_updates, updates_per_epoch, "updates"), make_env, seed, updates_per_batch)
        self.dataset = dataset
        self.batch_size = check_count("batch_size", batch_size)
        self.n_step = None if n_step is None else check_count("n_step", n_step)
        self.observation_keys = observation_keys
        self.sampler = optional_part(sampler, Sampler, "sampler")
        self.hindsight = optional_part(hindsight, Hindsight, "hindsight")
        self._reading = ReadOptions(dataset_keys, dataset_split, clip_actions, dataset_ends)
        self._open_envs = contextlib.ExitStack()

    @property
    def recorded(self) -> Dataset:
        return self._loaded

    def prepare_run(self) -> None:
        needs = self._needs_of_agent(on_policy=False)
        needs = dataclasses.replace(needs, n_step=self.n_step or needs.n_step)
        spaces, frame_stack, goal_task = self._look_at_env(needs)
        loaded = load_dataset(
            self.dataset,
            spaces,
            frame_stack,
            needs,
            share=(self._rank, self._ranks),
            observation_keys=self.observation_keys,
            reading=self._reading.suited_to(needs),
        )
        announce(loaded, "Data set")
        home = HOST if goal_task else home_for(loaded.size_bytes, self._device)
        self.storage = loaded.storage.moved_to(home)
        self.spaces = self.storage.spaces
        self._loaded = loaded._replace(storage=self.storage)
        self._row_sampler = self._sampler_for(self.sampler, needs).bind(self.storage)
        self._batches = Batches(self._row_sampler, make_windows(self.storage, needs, goal_task))
        self._rng = self._generator(Stream.SAMPLING)

    def train_dataloader(self) -> Loader[Batch | UpdateRun]:
        return self._loader(self.clock.per_epoch + 1)

    def next_batch(self) -> Batch | None:
        due = self.clock.epoch_end - self.clock.updates
        if due <= 0:
            return None
        self.clock.updates += 1
        batch = self._batches.draw(self._rng, self.batch_size, self.clock.updates, due)
        if self.hindsight is not None and self._agent.follows_returns:
            self._tell_return_sizes(size_of_relabelled(batch))
        return batch

    def teardown(self, stage: str) -> None:
        self.close()

    def close(self) -> None:
        self._open_envs.close()

    def feed_back(self, update: Update) -> None:
        self._batches.feed_back(update)

    def take_metrics(self) -> dict[str, float]:
        self._row_sampler.check()
        return {"data/return_mean": self._loaded.mean_return}

    def save_run(self) -> dict[str, Any]:
        of_rank = {
            "rng": self._rng.bit_generator.state,
            "priorities": self._row_sampler.priorities() if self.save_replay else None,
        }
        state = super().save_run()
        state[DATA_KEY]["ranks"] = to_storable(gather(of_rank))
        return state

    def resume_run(self, state_dict: dict[str, Any]) -> None:
        super().resume_run(state_dict)
        saved = state_dict[DATA_KEY]
        if (len(saved["ranks"]), saved["seed"]) != (self._ranks, self.seed):
            self._warn("The number of ranks or the seed has changed, so the resume is not exact.")
            self._rng = self._generator(Stream.SAMPLING)
            return
        of_rank = from_storable(saved["ranks"][self._rank])
        self._rng.bit_generator.state = of_rank["rng"]
        if of_rank["priorities"] is not None and self._loaded.has_rows_of(int(saved["data"], 16)):
            self._row_sampler.restore(of_rank["priorities"])

    def _look_at_env(self, needs: Needs) -> tuple[Spaces | None, int, GoalTask | None]:
        """Its spaces and frame stack, and for hindsight its goals. Only for those does an instance stay open."""
        if self.make_env is None:
            return None, 1, None
        self.make_env.check_ranks(self._ranks)
        with contextlib.ExitStack() as opened:
            envs = self._envs_to_look_at(self.make_env, opened, borrow=self.hindsight is None)
            goal_task = None
            if self.hindsight is not None:
                goal_task = GoalTask(self.hindsight, envs, needs)
                self._open_envs = opened.pop_all()
            return envs.spaces, envs.frame_stack, goal_task
