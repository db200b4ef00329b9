"""The replay buffer as a DataModule."""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lit_rl.backend.arrays import HOST, Array, Arrays, arrays_for, moved
from lit_rl.data.collection.demonstrations import Demonstrations, DemonstrationStore
from lit_rl.data.collection.recorders import ReplayRecorder
from lit_rl.data.collection.seats import SeatReplayRecorder
from lit_rl.data.datasets.loading import Dataset
from lit_rl.data.loader import Loader, UpdateRun
from lit_rl.data.online import OnlineData
from lit_rl.data.option_types import CropOption, EnvSource
from lit_rl.data.replay.batches import Batches
from lit_rl.data.replay.features import FrameEncoders, StoredFeatures
from lit_rl.data.replay.hindsight import GoalTask, Hindsight
from lit_rl.data.replay.pace import Pace
from lit_rl.data.replay.ram_check import check_memory, home_for
from lit_rl.data.replay.samplers import TREE_BYTES_PER_ROW, Sampler
from lit_rl.data.replay.shards import Shard, saved_ids
from lit_rl.data.replay.storage import Layout, Storage, bytes_of, row_bytes
from lit_rl.data.replay.windows import make_windows
from lit_rl.data.return_sizes import size_of_relabelled
from lit_rl.envs.base import Envs, Step
from lit_rl.envs.games.saved_opponents import LIVE
from lit_rl.errors import ConfigError, check_count, check_number
from lit_rl.runs.generators import keeping_global_generators
from lit_rl.runs.layout import DATA_KEY
from lit_rl.runs.options.recipes import optional_part
from lit_rl.runs.replay_files import ReplayFiles, ReplayFolder
from lit_rl.spaces.images import Framing, is_image
from lit_rl.types.batches import Batch, Drawn
from lit_rl.types.clock import Workload
from lit_rl.types.needs import Needs
from lit_rl.types.protocols import Exploring, Update

BATCH_SIZE = 128
SMALL_BATCH_SIZE = 32


class ReplayDataModule(OnlineData):
    """Collects experience with the agent's policy, and yields one batch of it for each update.

    Read it from `next_batch`: the collector steps until the `Pace` has an update due, its recorder writes the steps
    into the storage, and `Batches` draws from that.
    """

    takes_update_runs = True

    def __init__(
        self,
        env: EnvSource,
        total_steps: int = 100_000,
        *,
        capacity: int = 100_000,
        batch_size: int | None = None,
        warmup_steps: int = 1_000,
        updates_per_step: float | None = None,
        collect_steps: int = 1,
        n_step: int | None = None,
        sampler: Sampler | None = None,
        demonstrations: Demonstrations | None = None,
        save_replay: bool = True,
        hindsight: Hindsight | None = None,
        image_size: Sequence[int] | None = None,
        image_crop: CropOption | None = None,
        **kwargs: Any,
    ) -> None:
        """Steps are environment steps, summed over all environments and ranks.

        Args:
            env: A Gymnasium or PettingZoo id, `openspiel/<game>`, or `module:name` for an id, class or function
                of your own. In Python also a function that returns an environment or a vector environment, or the one
                instance of a vector environment.
            total_steps: The length of the run, in environment steps.
            capacity: Observations that the replay holds, over all ranks and players. Stacked frames count once.
                A shorter run takes only the memory that it can fill.
            batch_size: Transitions or sequences for each update, on each rank. Of whole teams under VDN, under
                QMIX and with groups. By default 128, or 32 of sequences or with images.
            warmup_steps: Environment steps with random actions before the first update.
            updates_per_step: Updates for each environment step: 0.25 is one every four steps. By default 1 for
                SAC and TD3, 0.125 for Q agents, and 0.25 for coarse-to-fine ones and any others; a quarter of that
                with a memory, or else half with images.
            collect_steps: Collect this many environment steps in a row, then make all the updates that are due.
            n_step: Environment steps in a return. By default the agent's.
            sampler: UniformSampler or PrioritizedSampler. By default what the agent asks for.
            demonstrations: Recorded episodes to mix into each batch.
            save_replay: Save the replay with checkpoints. Without it a resumed run has to refill.
            hindsight: Relabel goals as batches are sampled, in demonstrations too.
            image_size: `[height, width]`, at which the agent sees every camera, and frames are stored.
            image_crop: `[top, left, height, width]`, the part of the frames that it sees. Or one for each camera.
            **kwargs: The options for environments that all online DataModules have.
        """
        super().__init__(env, total_steps, **kwargs)
        self.capacity = check_count("capacity", capacity)
        self._given_batch_size = None if batch_size is None else check_count("batch_size", batch_size)
        self._given_updates_per_step = updates_per_step
        if updates_per_step is not None:
            self._given_updates_per_step = check_number("updates_per_step", updates_per_step, "(0, inf)")
        self.n_step = None if n_step is None else check_count("n_step", n_step)
        self.save_replay = save_replay
        self.sampler = optional_part(sampler, Sampler, "sampler")
        self.demonstrations = optional_part(demonstrations, Demonstrations, "demonstrations")
        self.hindsight = optional_part(hindsight, Hindsight, "hindsight")
        self.framing = Framing.checked(image_size, image_crop)
        self.store: DemonstrationStore | None = None
        self._opened = contextlib.ExitStack()
        self._features: StoredFeatures | None = None
        self.pace = Pace(
            warmup_steps=check_count("warmup_steps", warmup_steps, minimum=0),
            updates_per_step=self._given_updates_per_step or Needs.updates_per_step,
            collect_steps=check_count("collect_steps", collect_steps),
            pretrain_updates=int(self.demonstrations.pretrain_updates) if self.demonstrations else 0,
        )

    @property
    def starts_trained(self) -> bool:
        return self.make_env.hardware and self.pace.pretrain_updates > 0

    @property
    def recorded(self) -> Dataset | None:
        return None if self.store is None else self.store.dataset

    def prepare_run(self) -> None:
        needs = self._needs_of_agent(on_policy=False)
        self._needs = dataclasses.replace(needs, n_step=self.n_step or needs.n_step)
        super().prepare_run()

    def prepare_recording(self) -> None:
        if self.spaces.groups:
            self._needs = dataclasses.replace(self._needs, whole_teams=True)
        needs = self._needs
        if self.spaces.critic is not None and (self.demonstrations is not None or self.hindsight is not None):
            raise ConfigError("demonstrations and hindsight know only what the policy sees, so drop critic_keys.")
        if self.opponent == LIVE and (self.demonstrations is not None or self.hindsight is not None):
            raise ConfigError("demonstrations and hindsight are for one player, so they do not go with opponent: live.")
        self._seats = self._seats_with_own_values()
        batch_size, updates_per_step = self._usual_sizes()
        self.batch_size = self._given_batch_size or batch_size
        # A new one, without the anchor of an earlier run.
        self.pace = dataclasses.replace(self.pace, updates_per_step=self._given_updates_per_step or updates_per_step)
        if self._seats:  # no move is stored before its seat's next turn
            self.pace = dataclasses.replace(
                self.pace, warmup_steps=max(self.pace.warmup_steps, 2 * self._seats * self.num_envs * self._ranks)
            )
        self.store = None
        self._sampler = self._sampler_for(self.sampler, needs)
        self._folder = ReplayFolder()
        self._goal_task = None
        if self.hindsight is not None:
            self._goal_task = GoalTask(self.hindsight, self._envs_to_judge_goals(), needs, self.spaces)
        self._arrays = self._choose_home()
        if self.demonstrations is not None:
            stack = self.envs.frame_stack
            if self.spaces.has_tasks:
                self.spaces = dataclasses.replace(self.spaces, tasks=self._agent.known_tasks)
            self.store = DemonstrationStore(self.demonstrations, self.spaces, stack, needs, self.batch_size)
            self.spaces = self.store.spaces
            if self._arrays is not HOST and self.store.dataset is not None:
                self._arrays = self._choose_home(self.store.dataset.size_bytes)
        elif needs.demonstrations:
            raise ConfigError("imitation needs demonstrations, as BC does. Set data.demonstrations, or train offline.")
        self._allocate()
        shown_bytes = sum(leaf.nbytes for leaf in self.collector.observed.obs.values())
        self._attach(self._recorder, self._arrays, self.pace.block_length(self.num_envs * self._ranks, shown_bytes))
        self.collector.behaviour.warmup_steps = 0 if self.pace.pretrain_updates else self.pace.warmup_steps

    def train_dataloader(self) -> Loader[Batch | UpdateRun]:
        most_steps = self.clock.per_epoch + self.num_envs * self._ranks
        return self._loader(self.pace.most_updates_in(most_steps) + 1)

    def workload(self) -> Workload:
        steps = max(self.clock.total - self.pace.warmup_steps, 0)
        return self._workload(self.pace.most_updates_in(steps), self.batch_size, steps // (self.num_envs * self._ranks))

    def next_batch(self) -> Drawn | None:
        clock = self.clock
        due = self._keep_up() if self.collector.runs_freely else self._collect()
        if not due:
            return None
        if not self._knows_extras:
            self._ask_for_extras()
        if self._features is not None:
            self._features.catch_up()
        rng = self._sampling_rng
        if self.store is None:
            drawn = self._batches.draw(rng, self.batch_size, clock.env_steps, due)
        elif self.pace.is_pretraining(clock):
            drawn = Drawn.of(self.store.mix(None, self.batch_size, self._arrays.generator(rng)))
        else:
            rows = self.store.rows_in_batch(self.storage, rng)
            mix = functools.partial(self.store.mix, rows=rows, rng=self._arrays.generator(rng))
            drawn = self._batches.draw_and_mix(rng, self.batch_size - rows, clock.env_steps, mix)
        if self.hindsight is not None and self._agent.follows_returns:
            self._tell_return_sizes(size_of_relabelled(drawn.batch))
        clock.updates += 1
        return drawn

    def feed_back(self, update: Update) -> None:
        self._batches.feed_back(update)

    def take_metrics(self) -> dict[str, float]:
        self.shard.row_sampler.check()
        return {**super().take_metrics(), **(self.store.metrics() if self.store else {})}

    def save_run(self) -> dict[str, Any]:
        """Write this rank's new rows, and gather all else that a resumed run needs. All ranks must call this."""
        assert self.trainer is not None
        state = super().save_run()
        state[DATA_KEY]["pace"] = self.pace.state_dict(self.clock)
        state[DATA_KEY]["shares_state"] = self.storage.spaces.shares_state
        state["replay_files"] = self._folder.save(self.trainer, self._save_rows) if self.save_replay else None
        return state

    def resume_run(self, state_dict: dict[str, Any]) -> None:
        super().resume_run(state_dict)
        saved = state_dict[DATA_KEY]
        self.pace.load_state_dict(saved["pace"], self.clock)
        files = self._folder.open(state_dict["replay_files"], required=self.save_replay)
        # There may be no room for two replays.
        del self.storage, self.shard, self._batches, self._recorder, self.collector.recorder
        if files is None:
            self._allocate()
            self.pace.refill(self.clock)
            self._warn_of_refill(was_saved=state_dict["replay_files"] is not None)
        else:
            self._load(files, shares_state=saved["shares_state"])
        self._resume_episodes(saved, with_recorder=files is not None)

    def store_features(self, encoders: FrameEncoders) -> None:
        self._features = StoredFeatures(self.storage, encoders, self._device, grows=True)
        if self.store is not None:
            self.store.store_features(encoders, self._device, self._features)

    def close(self) -> None:
        super().close()
        self._opened.close()

    def _envs_to_judge_goals(self) -> Envs:
        """Those of actors are busy in other processes, so one more copy is opened here."""
        if not self.actors:
            return self.envs
        if self.make_env.hardware:
            raise ConfigError("With actors, hindsight needs an instance of its own, and hardware has only one.")
        with keeping_global_generators():
            return self._envs_to_look_at(self.make_env, self._opened, borrow=False)

    def _usual_sizes(self) -> tuple[int, float]:
        """The batch size and the updates for each step. A sequence holds many steps, and an image costs much."""
        if self._needs.sequences:
            return SMALL_BATCH_SIZE, self._needs.updates_per_step / 4
        if any(map(is_image, self.spaces.observations.leaves.values())):
            return SMALL_BATCH_SIZE, self._needs.updates_per_step / 2
        return BATCH_SIZE, self._needs.updates_per_step

    def _collect(self, at_least: int = 0) -> int:
        """Step so many times, and on until updates are due. Returns how many are: 0 if the epoch has ended first."""
        clock = self.clock
        collector = self.collector
        steps_per_turn = self.num_envs * self._ranks
        epoch_end = clock.epoch_end
        until = clock.env_steps + at_least * steps_per_turn
        due = self.pace.updates_due(clock)
        if due and not at_least:
            return due
        while (not due or clock.env_steps < until) and clock.env_steps < epoch_end:
            collector.step()
            if clock.env_steps >= collector.behaviour.warmup_steps:
                self._knows_extras = True
            self._follow_returns()
            clock.env_steps += steps_per_turn
            due = self.pace.updates_due(clock)
        self._recorder.flush()
        return due

    def _keep_up(self) -> int:
        """Take in what a real machine has done meanwhile. Returns 1 if an update is to follow, and 0 at an epoch's end.

        The machine sets the pace, so the updates that a slow learner still owes at that end are dropped.
        """
        clock = self.clock
        if self.pace.is_pretraining(clock):
            return 1
        self._collect(at_least=self.collector.count_ready())
        if clock.env_steps < clock.epoch_end:
            return 1
        self.pace.drop_due(clock)
        return 0

    def _ask_for_extras(self) -> None:
        """Find out what a policy emits that has yet to act, so that even the first batch has those extras.

        The decision is thrown away, and no generator moves.
        """
        policy = self._agent.acting
        observed = self.collector.observed
        state = moved(policy.initial_state(observed.rows), self._arrays)
        exploring = Exploring(self._arrays.generator(np.random.default_rng(0)))
        with keeping_global_generators(self._device):
            extras = policy.decide(observed, state, exploring).extras
        if extras:
            self._recorder.expect(extras)
        self._knows_extras = True

    def _add_extras(self, extras: Layout) -> None:
        if self._arrays is HOST:
            self._check_memory(self.storage.capacity, bytes_of(extras))
        self.storage.add_extras(extras)
        if self.store is not None:
            self.store.add_extras(extras)

    def _add_demonstrations(self, newest: Array, step: Step) -> None:
        assert self.store is not None
        if self._takes_interventions:
            self.store.follow_takeovers(self.storage, newest, step)
        if self._relabels:
            ended = self.collector.just_ended()
            self.store.relabel(self.storage, [(int(newest[copy]), episode) for copy, episode in ended.items()])

    def _save_rows(self, folder: Path) -> dict[str, Any]:
        manifest = self.shard.save(folder)
        if self.store is not None:
            manifest.update(self.store.save(folder))
        return manifest

    def _load(self, files: ReplayFiles, *, shares_state: bool) -> None:
        ids = saved_ids(files, self._rank, self._ranks)
        self._allocate(ids.stop, repeats_state=not shares_state)
        self.shard.load(files, self._rank, self._ranks)
        if self.store is not None:
            self.store.load(files, self._rank, self._ranks)
            if self.storage.extras:
                self.store.add_extras(self.storage.extras)

    def _warn_of_refill(self, *, was_saved: bool) -> None:
        if was_saved:
            self._warn(
                "Files of the checkpoint's replay are missing, so it is refilled before updates go on. The new one is "
                "not saved until a resume sets data.save_replay to true."
            )
        else:
            self._warn("The checkpoint was saved without its replay, so it is refilled before updates go on.")

    def _most_rows_to_come(self) -> int:
        """A bound on the rows that the rest of the run writes on this rank.

        Each step may end an episode, and in a team also bring a newcomer. Each epoch may restart all.
        """
        steps = max(self.clock.total - self.clock.now, 0)
        turns = steps // (self.num_envs * self._ranks) + 1
        rows_per_turn = 3 if self.spaces.players else 2
        restarts = min(steps // self.clock.per_epoch, turns) + 4
        return (turns * rows_per_turn + restarts) * self.num_envs * self.spaces.team_size

    def _allocate(self, next_id: int = 0, *, repeats_state: bool = False) -> None:
        """Make an empty replay, whose new rows will have ids from `next_id` on.

        A ring that is never filled holds each row in the slot of its id, whatever its size. So a run that is too short
        to fill `capacity` gets a smaller one, and draws the same batches. `repeats_state` gives each row the whole of
        a team's state, as saved rows may have it.
        """
        most_rows = max(next_id + self._most_rows_to_come(), 2 * self._least_capacity())
        capacity = min(self.capacity // self._ranks, most_rows)
        if self._arrays is HOST:
            relabelled_rows = min(self.store.relabel_capacity, most_rows) if self.store and self._adds_rows else 0
            self._check_memory(capacity + relabelled_rows, self._row_bytes() + self._sampler.bytes_per_row)
        check_number("capacity for each rank", capacity, f"[1, {2**31 - 1})")
        if self.store is not None:
            self.store.allocate(self._arrays, self._goal_task, most_rows)
        spaces = dataclasses.replace(self.spaces, shares_state=False) if repeats_state else self.spaces
        self.storage = Storage(spaces, capacity, self.envs.frame_stack, self.num_envs, self._needs, self._arrays)
        if self.opponent == LIVE and not self._seats:
            self.storage.add_sides()
        self.shard = Shard(self.storage, self._sampler.bind(self.storage))
        windows = make_windows(self.storage, self._needs, self._goal_task)
        self._batches = Batches(self.shard.row_sampler, windows, self.cuda_graphs)
        self._recorder = self._make_recorder()
        self._recorder.add_extras = self._add_extras
        if self._relabels or self._takes_interventions:
            self._recorder.after_step = self._add_demonstrations
        self._features = None
        self.collector.recorder = self._recorder
        self._knows_extras = False

    def _make_recorder(self) -> ReplayRecorder:
        if self._seats:
            return SeatReplayRecorder(self.storage, self.num_envs, self._seats, self.capacity // self._ranks)
        return ReplayRecorder(self.storage, self.num_envs * self.spaces.team_size, shown=self.spaces)

    @property
    def _relabels(self) -> bool:
        return self.demonstrations is not None and self.demonstrations.relabel

    @property
    def _takes_interventions(self) -> bool:
        """No operator is expected in a simulator whose steps stay on a device, unless the options say so."""
        if self.demonstrations is None or not self.demonstrations.takes_interventions:
            return False
        return self._arrays is HOST

    @property
    def _adds_rows(self) -> bool:
        """Whether steps of the run are sure to join the demonstrations."""
        options = self.demonstrations
        return options is not None and bool(options.relabel or options.interventions or options.dataset is None)

    def _least_capacity(self) -> int:
        """The smallest ring on one rank that holds a stack of frames and a step of every player."""
        rows = self.num_envs * (2 * self._seats or self.spaces.team_size)
        return 2 * rows * (self.envs.frame_stack + 2)

    def _row_bytes(self) -> int:
        return row_bytes(self.spaces, self.envs.frame_stack, self._needs)

    def _check_memory(self, rows: int, bytes_per_row: int) -> None:
        assert self.trainer is not None
        options = "capacity plus relabel_capacity" if self._adds_rows else "capacity"
        check_memory(
            bytes_per_row,
            reserved=rows,
            filled=rows * self._ranks // self.trainer.num_nodes,
            advice=f"Keep {options} below {{rows}}.",
            batch_size=self.batch_size,
        )

    def _choose_home(self, other_bytes: int = 0) -> Arrays:
        """Where the replay is to be. Copying steps, relabelling goals, and following seats, is work for the host.

        The whole of `capacity` decides, so that a run stays where it is when it is extended.
        """
        least = self._least_capacity() * self._ranks
        if self.capacity < least:
            raise ConfigError(f"capacity={self.capacity} is too small for num_envs={self.num_envs}; use {least}+.")
        if self._adds_rows or self.hindsight is not None or self.opponent == LIVE:
            return HOST
        if self.demonstrations is not None and self.demonstrations.takes_interventions and self.envs.arrays is HOST:
            return HOST
        size = self.capacity // self._ranks * (self._row_bytes() + TREE_BYTES_PER_ROW) + other_bytes
        arrays = home_for(size, self._device)
        if arrays is not arrays_for(self._device):
            self._warn(f"The replay's {size / 1e9:,.1f} GB do not fit on {self._device}, so it stays on the host.")
        return arrays
