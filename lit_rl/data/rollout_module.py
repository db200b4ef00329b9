"""On-policy experience as a DataModule."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_rl.backend.arrays import HOST, arrays_for
from lit_rl.backend.distributed import average_, gather
from lit_rl.backend.promises import promises
from lit_rl.backend.transfers import upload
from lit_rl.backend.trees import map_tree, tree_leaves
from lit_rl.data.collection.local import LocalCollector
from lit_rl.data.collection.recorders import RolloutRecorder
from lit_rl.data.collection.seats import SeatRolloutRecorder
from lit_rl.data.loader import Loader, UpdateRun
from lit_rl.data.online import OnlineData
from lit_rl.data.option_types import EnvSource
from lit_rl.data.replay.batches import MAX_GATHERED_BYTES
from lit_rl.data.return_sizes import size_of_rollout
from lit_rl.envs.games.saved_opponents import LIVE
from lit_rl.errors import ConfigError, EnvError, check_count
from lit_rl.evaluation.episodes import DEFAULT_STEP_CAP
from lit_rl.runs.layout import DATA_KEY
from lit_rl.types.batches import Batch, Drawn, Fields, Rollout, fields_of, from_fields, map_fields, split_fields
from lit_rl.types.clock import Workload
from lit_rl.types.protocols import LAST_REWARD, LearnsFromRollouts, Update

DEFAULT_ROLLOUT_LENGTH = 128
DEFAULT_BATCHES = 4  # of a pass


class RolloutDataModule(OnlineData):
    """Collects a rollout with the present policy, has the agent prepare it, and yields it in shuffled batches."""

    takes_update_runs = True

    _prepared: Fields  # the rollout that is being learned from, or nothing
    _waiting: Tensor  # [N, size], the rows of the batches that are yet to come from it
    _gathered: Iterator[Drawn]  # the first few of those
    _batches_at_a_time: int

    def __init__(
        self,
        env: EnvSource,
        total_steps: int = 100_000,
        *,
        rollout_length: int | None = None,
        batch_size: int | None = None,
        stagger: bool = True,
        **kwargs: Any,
    ) -> None:
        """An epoch, and the run, end with the first rollout that reaches their number of steps.

        Args:
            env: A Gymnasium or PettingZoo id, `openspiel/<game>`, or `module:name` for an id, class or function
                of your own. In Python also a function that returns an environment or a vector environment, or the one
                instance of a vector environment.
            total_steps: The length of the run, in environment steps.
            rollout_length: Steps of each environment in a rollout; 128 by default. IC3Net takes one whole episode
                from each instead.
            batch_size: Steps of single players for each update, on each rank; by default a quarter of a rollout.
                For IC3Net it counts episodes, and is by default all of them. A recurrent agent rounds it down
                to whole sequences, and one with `communication` to whole teams.
            stagger: Where episodes are longer than a rollout and equally long, cut one of each copy short, so that
                a rollout shows all their stages. Those episodes are not scored.
            **kwargs: The options for environments that all online DataModules have.
        """
        super().__init__(env, total_steps, **kwargs)
        self.rollout_length = None if rollout_length is None else check_count("rollout_length", rollout_length)
        self.batch_size = None if batch_size is None else check_count("batch_size", batch_size)
        self.stagger = stagger

    def prepare_run(self) -> None:
        self._needs = self._needs_of_agent(on_policy=True)
        if not isinstance(self._agent, LearnsFromRollouts):
            raise ConfigError(f"To learn from rollouts, {type(self._agent).__name__} must be an OnPolicyAgent.")
        if self.actors and (self._needs.whole_episodes or not promises(type(self._agent), "takes_lag")):
            raise ConfigError(
                f"Actors play with older weights, which {type(self._agent).__name__} does not allow for. Drop them, or "
                "use PPO or PQN. A class of your own that does says `takes_lag = True`."
            )
        self._on_policy = self._agent
        super().prepare_run()

    def prepare_recording(self) -> None:
        whole_episodes = self._needs.whole_episodes
        if whole_episodes and self.rollout_length is not None:
            raise ConfigError(f"{type(self._agent).__name__} learns from whole episodes, so drop rollout_length.")
        self._length = self.rollout_length or DEFAULT_ROLLOUT_LENGTH
        # So many neighbouring rows stay together. With groups, each row holds a whole team already.
        self._together = self.spaces.team_size if self._needs.whole_teams and not self.spaces.groups else 1
        self._rows, self._size = self._rows_and_batch_size()
        self._batches = self._rows // self._size
        self._prepared = {}
        self._wait_with(torch.empty((0, self._size), dtype=torch.int64))
        # Only the host can stop stepping once all episodes have ended.
        is_live = self.opponent == LIVE
        self._arrays = HOST if whole_episodes or is_live else arrays_for(self._device)
        kind = SeatRolloutRecorder if self._seats_with_own_values() else RolloutRecorder
        self._recorder = kind(self.spaces, self._needs, self._arrays)
        self._attach(self._recorder, self._arrays, self._length)
        if self.stagger and not (whole_episodes or is_live):
            self.collector.stagger_beyond(self._length)

    def train_dataloader(self) -> Loader[Batch | UpdateRun]:
        most_rollouts = self.clock.per_epoch // (self.num_envs * self._ranks) + 2
        return self._loader(most_rollouts * self._batches * self._needs.passes + len(self._waiting) + 1)

    def workload(self) -> Workload:
        policy_calls = self.clock.total // (self.num_envs * self._ranks)
        length = self._length
        if self._needs.whole_episodes:
            length = self.envs.time_limit() or length
        return self._workload(policy_calls // length * self._batches * self._needs.passes, self._size, policy_calls)

    def next_batch(self) -> Drawn | None:
        if len(self._waiting):
            return self._draw()
        if self._prepared:
            self._on_policy.all_networks().finish_rollout(from_fields(Rollout, self._prepared))
            self._prepared = {}
        if self.clock.now >= self.clock.epoch_end:
            return None
        self.clock.rollout_start = self.clock.env_steps
        self._prepared = self._prepare(self._collect())
        self._wait_with(self._shuffled_batches())
        return self._draw()

    def further_batch(self) -> Drawn | None:
        """A run of updates ends with its rollout."""
        return self._draw() if len(self._waiting) else None

    def feed_back(self, update: Update) -> None:
        if self._needs.max_kl is None:
            return
        if "kl" not in update.stats:
            raise ConfigError("max_kl needs a loss that reports the statistic `kl`.")
        kl = update.stats["kl"].detach().mean()
        average_([kl])  # so that all ranks stop together
        if kl > self._needs.max_kl:
            self._wait_with(self._waiting[:0])

    def save_run(self) -> dict[str, Any]:
        state = super().save_run()
        prepared = map_tree(Tensor.cpu, self._prepared)
        state[DATA_KEY]["rollouts"] = gather({"prepared": prepared, "waiting": self._waiting.tolist()})
        return state

    def resume_run(self, state_dict: dict[str, Any]) -> None:
        super().resume_run(state_dict)
        saved = state_dict[DATA_KEY]
        if self._resume_episodes(saved, with_recorder=True):
            rollout = saved["rollouts"][self._rank]
            self._prepared = map_tree(lambda tensor: tensor.to(self._device), rollout["prepared"])
            self._wait_with(torch.tensor(rollout["waiting"], dtype=torch.int64, device=self._device))

    def _rows_and_batch_size(self) -> tuple[int, int]:
        """The rows of a prepared rollout, and of each batch. A row is an episode, a step or a sequence."""
        players = self.spaces.team_size
        if self._needs.whole_episodes:
            rows = self.num_envs
            size = self.batch_size or rows
        else:
            rows = self.num_envs * self._length * players
            size = self.batch_size or max(rows // DEFAULT_BATCHES, 1)
        if size > rows:
            raise ConfigError(f"batch_size={size:,} is more than the {rows:,} that a rollout has. Lower it.")
        steps = self._needs.steps_per_row(self._length)
        if steps > 1:
            rows = self.num_envs * players * math.ceil(self._length / steps)
            size = max(self.batch_size // steps if self.batch_size else rows // DEFAULT_BATCHES, 1)
        if self.spaces.groups and not self._needs.whole_episodes:  # a row then holds one of each player's
            rows //= players
            size = max(size // players, 1)
        return rows, max(size // self._together, 1) * self._together

    def _collect(self) -> Fields:
        """The fields of a new rollout, as tensors on the agent's device."""
        if self._needs.whole_episodes:
            fields = self._collect_episodes()
        else:
            fields = self._collect_steps()
            while self.collector.count_ready() >= self._length:  # a real machine has a newer rollout already
                self.clock.rollout_start = self.clock.env_steps
                fields = self._collect_steps()
        return upload(fields, self._device) if self._arrays is HOST else fields

    def _collect_steps(self) -> Fields:
        if self._needs.cached_state:
            self.collector.renew_cache(self._needs.cached_state, self._recorder.context_steps())
        for _ in range(self._length):
            self.collector.step()
            self.clock.env_steps += self.num_envs * self._ranks
            if LAST_REWARD in self._needs.stored_state:  # the policy reads it at the next step
                self._follow_returns()
        self._follow_returns()
        return self._recorder.take()

    def _collect_episodes(self) -> Fields:
        assert isinstance(self.collector, LocalCollector)
        *active, unfinished = self.collector.play_whole_episodes(DEFAULT_STEP_CAP)
        steps = sum(map(len, active))
        steps_by_rank, endless_by_rank = zip(*gather((steps, bool(unfinished))), strict=True)
        if any(endless_by_rank):
            raise EnvError(f"An episode of {self.envs.name} passed {DEFAULT_STEP_CAP:,} steps. Give it a time limit.")
        self.clock.env_steps += sum(steps_by_rank)
        self.collector.restart_all()
        fields = self._recorder.take(active)
        if self._agent.follows_returns:
            self._tell_return_sizes(torch.from_numpy(size_of_rollout(fields, self._agent.gamma)))
        return fields

    def _prepare(self, fields: Fields) -> Fields:
        rollout = from_fields(Rollout, fields, fields["reward"].shape)
        rollout = self._agent.with_frozen_features(rollout)
        prepared = fields_of(self._on_policy.all_networks().prepare_rollout(rollout))
        rows = len(prepared["reward"])
        if rows != self._rows:
            raise ConfigError(
                f"prepare_rollout gave {rows:,} rows, but the agent's needs imply {self._rows:,}. "
                "For single steps, return rollout.reshape(-1)."
            )
        detached: Fields = map_tree(Tensor.detach, prepared)
        return detached

    def _shuffled_batches(self) -> Tensor:
        """The rows `[batches, size]` of all passes. Rows that do not fill a batch sit out that pass."""
        passes = self._needs.passes
        count = self._rows // self._together
        if self._arrays is HOST:
            drawn: Any = np.array([self._sampling_rng.permutation(count) for _ in range(passes)])
            orders: Tensor = upload(drawn, self._device)
        else:
            orders = torch.rand((passes, count), device=self._device).argsort(1)
        if self._together > 1:
            neighbours = torch.arange(self._together, device=self._device)
            orders = (orders.unsqueeze(-1) * self._together + neighbours).flatten(1)
        return orders[:, : self._batches * self._size].reshape(-1, self._size)

    def _wait_with(self, batches: Tensor) -> None:
        """Set the rows `[N, size]` of the batches to come. Small ones are gathered several at a time."""
        self._waiting = batches
        self._gathered = iter(())
        size_bytes = sum(tensor.nbytes for tensor in tree_leaves(self._prepared))
        self._batches_at_a_time = max(MAX_GATHERED_BYTES * self._batches // max(size_bytes, 1), 1)

    def _draw(self) -> Drawn:
        self.clock.updates += 1
        batch = next(self._gathered, None)
        if batch is None:
            rows = self._waiting[: self._batches_at_a_time]  # a resumed rollout keeps the batch size that it had
            fields = map_fields(functools.partial(_take, rows.flatten()), self._prepared)
            self._gathered = split_fields(Rollout, fields, rows.shape[1])
            batch = next(self._gathered)
        self._waiting = self._waiting[1:]
        return batch


def _take(rows: Tensor, tensor: Tensor) -> Tensor:
    if tensor.is_cpu and tensor.dtype is not torch.bfloat16:  # NumPy is several times faster at narrow rows
        return torch.from_numpy(tensor.numpy().take(rows.numpy(), 0))
    return tensor.index_select(0, rows)
