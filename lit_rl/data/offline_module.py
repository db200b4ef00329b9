"""A fixed data set as a DataModule."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lit_rl.backend.arrays import HOST, moved
from lit_rl.backend.distributed import Stream, gather
from lit_rl.backend.transfers import download
from lit_rl.data.base import RunData
from lit_rl.data.datasets.loading import Dataset, announce, load_dataset
from lit_rl.data.datasets.reading import ReadOptions
from lit_rl.data.loader import Loader, UpdateRun
from lit_rl.data.option_types import CropOption, DatasetSource, EnvSource, EpisodeNumbers, UpdatesPerBatch
from lit_rl.data.replay.batches import Batches
from lit_rl.data.replay.features import FrameEncoders, StoredFeatures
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
from lit_rl.spaces import TASK, Spaces
from lit_rl.spaces.images import Framing
from lit_rl.types.batches import Batch, Drawn
from lit_rl.types.clock import Clock, Workload
from lit_rl.types.needs import Needs
from lit_rl.types.protocols import Update, as_agent

MOST_HELD_OUT_WINDOWS = 20_000  # on a rank; of more, so many are taken at even distances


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
        updates_per_batch: UpdatesPerBatch = "auto",
        observation_keys: list[str] | None = None,
        success_key: str | None = None,
        dataset_keys: dict[str, str | list[str]] | None = None,
        dataset_split: str | None = None,
        clip_actions: bool = False,
        hindsight: Hindsight | None = None,
        hardware: bool = False,
        dataset_ends: str | None = None,
        dataset_weights: list[float] | None = None,
        dataset_episodes: EpisodeNumbers | None = None,
        dataset_tasks: bool = True,
        image_size: Sequence[int] | None = None,
        image_crop: CropOption | None = None,
        validation_share: float = 0.0,
        pauses: str | None = None,
        cache: bool | None = None,
        cache_dir: str | None = None,
    ) -> None:
        """No step is taken for training.

        Args:
            dataset: A Minari id, a Minari, LeRobot or ALOHA folder, a Zarr store, or an `.npz` or HDF5 file. Or a list
                of those. In Python also a dictionary of arrays, or a list with one for each episode.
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
                and changes no result. `auto` is 64, or 1 if a hook must see each batch.
            observation_keys: The entries of a Dict observation that the agent sees. By default all.
            success_key: The entry of `info` that tells success in evaluation. By default `is_success` or `success`.
            dataset_keys: Which of the file's columns fill which of ours, as in `{observations/arm: joints}`. A list of
                columns is joined into one vector.
            dataset_split: Read only this split of a robomimic or LeRobot data set, such as `train`.
            clip_actions: Clip recorded actions to the Box, and say how many. By default one outside is an error.
            hindsight: Relabel goals as batches are sampled. It needs `env`, for its `compute_reward`.
            hardware: `env` is a real machine, of which only one instance is ever open.
            dataset_ends: `terminated` or `cut`: how all episodes end, in data that only says where they do.
            dataset_weights: For a list of data sets, each one's share of a batch. By default by their sizes.
            dataset_episodes: Read only the episodes with these numbers. For several data sets, a list or None for each.
            dataset_tasks: Where LeRobot data has several tasks, the observation gets a discrete entry `task`.
            image_size: `[height, width]`, at which the agent sees every camera, and frames are stored.
            image_crop: `[top, left, height, width]`, the part of the frames that it sees. Or one for each camera.
            validation_share: Hold this share of the episodes out, and log the loss and the action error on them.
            pauses: `drop` or `keep` the steps in which a demonstrator pauses. By default an agent that imitates, and
                has no memory, drops them.
            cache: Keep decoded frames in a file on disk. By default if they take over 1 GB, or half of the free memory.
            cache_dir: The folder for such files. By default `lit_rl/frames` in the user's cache.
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
        self.framing = Framing.checked(image_size, image_crop)
        self._reading = ReadOptions(
            keys=dataset_keys,
            split=dataset_split,
            clip_actions=clip_actions,
            ends=dataset_ends,
            episodes=dataset_episodes,
            weights=dataset_weights,
            tasks=dataset_tasks,
            framing=self.framing,
            validation_share=validation_share,
            pauses=pauses,
            cache=cache,
            cache_dir=cache_dir,
        )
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
            reading=dataclasses.replace(self._reading.suited_to(needs), known_tasks=self._agent.known_tasks),
        )
        announce(loaded, "Data set")
        home = HOST if goal_task else home_for(loaded.size_bytes, self._device)
        self.storage = loaded.storage.moved_to(home)
        self.spaces = self.storage.spaces
        self._loaded = loaded._replace(storage=self.storage)
        self._row_sampler = self._sampler_for(self.sampler, needs).bind(self.storage)
        self._batches = Batches(self._row_sampler, make_windows(self.storage, needs, goal_task), self.cuda_graphs)
        self._rng = self._generator(Stream.SAMPLING)

    def train_dataloader(self) -> Loader[Batch | UpdateRun]:
        return self._loader(self.clock.per_epoch + 1)

    def workload(self) -> Workload:
        return Workload(self.clock.total, self.batch_size)

    def next_batch(self) -> Drawn | None:
        due = self.clock.epoch_end - self.clock.updates
        if due <= 0:
            return None
        self.clock.updates += 1
        drawn = self._batches.draw(self._rng, self.batch_size, self.clock.updates, due)
        if self.hindsight is not None and self._agent.follows_returns:
            self._tell_return_sizes(size_of_relabelled(drawn.batch))
        return drawn

    def store_features(self, encoders: FrameEncoders) -> None:
        StoredFeatures(self.storage, encoders, self._device, grows=False).catch_up()

    @property
    def has_held_out_data(self) -> bool:
        """Outside `fit`, a data set that has no `env` and has never been trained on is held out as a whole."""
        if self._reading.validation_share:
            return True
        is_fit = self.trainer is None or self.trainer.state.fn == "fit"
        return not (is_fit or self._has_run) and self.make_env is None

    def held_out_batches(self) -> Iterator[tuple[Batch, int | None]]:
        assert self.trainer is not None
        agent = as_agent(self.trainer.lightning_module, self)
        needs = agent.data_needs()
        needs = dataclasses.replace(needs, n_step=self.n_step or needs.n_step)
        if self.trainer.state.fn == "fit":
            loaded = self._loaded
        else:
            loaded = self.read_for(agent.acting.spaces, needs, (self.trainer.global_rank, self.trainer.world_size))
        storage = loaded.storage
        slots = loaded.held_out
        if slots is None:
            slots = np.flatnonzero(storage.can_start(np.arange(storage.written)))
        slots = slots[:: max(-(-len(slots) // MOST_HELD_OUT_WINDOWS), 1)]
        by_task: dict[int | None, np.ndarray] = {None: slots}
        if storage.spaces.has_tasks:
            tasks = download(storage.leaves[TASK])[slots]
            by_task = {int(task): slots[tasks == task] for task in np.unique(tasks)}
        windows = make_windows(storage, needs)
        for task, own in by_task.items():
            for first in range(0, len(own), self.batch_size):
                yield windows.batch(moved(own[first : first + self.batch_size], storage.arrays)), task

    def read_for(self, spaces: Spaces, needs: Needs, share: tuple[int, int] = (0, 1)) -> Dataset:
        """Its episodes as a trained agent sees them. Actions beyond that agent's bounds are clipped."""
        reading = dataclasses.replace(self._reading.suited_to(needs), clip_actions=True)
        stack = spaces.frame_stack if self.make_env is None else max(self.make_env.frame_stack, spaces.frame_stack)
        loaded = load_dataset(self.dataset, spaces, stack, needs, share, reading=reading)
        announce(loaded, "Data set")
        return loaded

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
            return self._spaces_of(envs), envs.frame_stack, goal_task
