"""What all DataModules share, and all that callbacks use of them."""

import contextlib
import dataclasses
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, Protocol, runtime_checkable

import lightning as L
import numpy as np
import torch

from lit_rl.backend.cuda_graphs import CudaGraphs
from lit_rl.backend.devices import in_float32
from lit_rl.backend.distributed import Stream, gather, largest_
from lit_rl.backend.lightning_internals import callback_list, datamodule_of
from lit_rl.backend.transfers import download, upload
from lit_rl.data.datasets.loading import Dataset
from lit_rl.data.loader import Loader, UpdateRun
from lit_rl.data.option_types import UpdatesPerBatch
from lit_rl.data.replay.features import FrameEncoders
from lit_rl.data.replay.samplers import PrioritizedSampler, Sampler, UniformSampler
from lit_rl.data.resuming import announce_copies, check_same_spaces, check_same_task, state_to_resume
from lit_rl.data.return_sizes import size_of_recorded
from lit_rl.envs.base import Envs
from lit_rl.envs.factory import EnvFactory
from lit_rl.envs.games.opponents import OpponentSource
from lit_rl.envs.games.saved_opponents import (
    LIVE,
    SELF_PLAY,
    as_before,
    changed_runs,
    check_readable,
    copied,
    opponent_from_plain,
    opponent_to_plain,
)
from lit_rl.errors import ConfigError, check_count
from lit_rl.evaluation.task import unsaved_options
from lit_rl.runs.generators import keeping_global_generators
from lit_rl.runs.layout import DATA_KEY, FORMAT_VERSION
from lit_rl.runs.options.earlier_defaults import with_defaults
from lit_rl.runs.options.recipes import records_arguments
from lit_rl.spaces import Spaces
from lit_rl.spaces.images import UNCHANGED
from lit_rl.types.batches import Batch, Drawn
from lit_rl.types.clock import Clock, Workload
from lit_rl.types.needs import Needs
from lit_rl.types.protocols import LearnsFromRollouts, Update, as_agent

USUAL_UPDATES_PER_BATCH = 64


@runtime_checkable
class OpensCopies(Protocol):
    """The callback that evaluates, as a DataModule sees it."""

    def count_copies(self, trainer: L.Trainer) -> int:
        """How many environments it plays in on this rank."""

    def open_copies(self, trainer: L.Trainer) -> Envs | None:
        """Its environments, if they are made as the DataModule's are. They stay open."""


class RunData(L.LightningDataModule):
    """Yields the batches of all updates, and keeps the run's clock.

    Lightning's `setup` calls `prepare_run`. Its loader then asks `next_batch` for one batch at a time, and `feed_back`
    gets what the update found out. Checkpoints go through `save_run`, `check_resume` and `resume_run`.
    """

    spaces: Spaces
    arguments: dict[str, object]
    given_arguments: dict[str, object]
    defaults_format = FORMAT_VERSION  # a run from an earlier release keeps the defaults that it had
    vectorization = "sync"
    opponent: OpponentSource | None = None
    action_range: Sequence[float] | None = None
    critic_state: bool | None = None
    framing = UNCHANGED
    actors = 0
    save_replay = True
    takes_update_runs = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls):
            cls.__init__ = records_arguments(cls.__init__)  # type: ignore[method-assign]

    def __init__(
        self, clock: Clock, make_env: EnvFactory | None, seed: int | None, updates_per_batch: UpdatesPerBatch
    ) -> None:
        super().__init__()
        self.clock = clock
        self.make_env = make_env
        self.seed = 0
        self._given_seed = None if seed is None else check_count("seed", seed, minimum=0)
        self.updates_per_batch = updates_per_batch
        self._run_length = USUAL_UPDATES_PER_BATCH
        if updates_per_batch != "auto":
            self._run_length = check_count("updates_per_batch", updates_per_batch)
        self.cuda_graphs = CudaGraphs()  # the fast path starts them, and adds its own
        self._has_run = False
        self._on_cpu = True
        self._run_enders: Sequence[Callable[[], bool]] | None = None

    @classmethod
    def load_from_checkpoint(cls, *args: object, **kwargs: object) -> NoReturn:
        """Refuse, as Lightning's method would make environments from whatever arguments the file holds."""
        raise ConfigError(f"Make the {cls.__name__} as before, and give the checkpoint to trainer.fit as ckpt_path.")

    @property
    def env_steps(self) -> int:
        """The steps so far, summed over all environments and ranks."""
        return self.clock.env_steps

    @property
    def starts_trained(self) -> bool:
        """Whether the policy is to act from the first step as one that has learned before."""
        return False

    @property
    def recorded(self) -> Dataset | None:
        """Its data set or demonstrations, once `setup` has read them."""
        return None

    @property
    def data_fingerprint(self) -> str | None:
        """A checksum of the recorded episodes, wherever they were read from."""
        return None if self.recorded is None else f"{self.recorded.fingerprint:08x}"

    def typical_return(self) -> float:
        """The mean size of a recorded reward times the horizon, which is at most an episode. All ranks must call it."""
        if self.recorded is None:
            return 0.0
        storage = self.recorded.storage
        reward, back = download(tuple(storage.columns[name][: int(storage.written)] for name in ("reward", "back")))
        of_rank = np.abs(reward).sum(dtype=np.float64), np.count_nonzero(back), np.count_nonzero(back == 0)
        total, steps, episodes = np.sum(gather(of_rank), 0)
        return float(total / max(steps * (1 - self._agent.data_needs().gamma), episodes))

    def setup(self, stage: str) -> None:
        """Prepare for training, in `fit`. `validate` and `test` leave all as it is."""
        assert self.trainer is not None
        if stage == "fit" or not self._has_run:
            self.seed = gather(torch.initial_seed() if self._given_seed is None else self._given_seed)[0]
        if stage != "fit":
            return
        self.close()
        self._run_enders = None
        self._has_told_of_data = False
        self._agent = as_agent(self.trainer.lightning_module, self)
        self._rank = self.trainer.global_rank
        self._ranks = self.trainer.world_size
        self.clock = self.clock.restarted()
        self._device = self.trainer.strategy.root_device
        self._on_cpu = self._device.type == "cpu"
        self.opponent = copied(self.opponent)
        if self.make_env is not None:
            missing = unsaved_options(self.make_env, self.opponent)
            if missing:
                again = "; ".join(f"data.{option}" for option in missing)
                raise ConfigError(f"These options come from a run that had code, which no file can hold. Set {again}.")
            self.make_env = dataclasses.replace(self.make_env, scripted=copied(self.make_env.scripted))
        self._plain_task = self._task_to_plain()  # before any of the environment's code has run
        self.prepare_run()
        self._has_run = True

    def prepare_run(self) -> None:
        """Settle `spaces`, and make all that batches come from."""
        raise NotImplementedError

    def workload(self) -> Workload:
        """What the whole run asks of this rank. It is known once the run is prepared."""
        raise NotImplementedError

    def next_batch(self) -> Drawn | None:
        """Collect what is due, and give the batch of the next update. None if the epoch is over."""
        raise NotImplementedError

    def further_batch(self) -> Drawn | None:
        """The same within a run of updates, which None ends."""
        return self.next_batch()

    def feed_back(self, update: Update) -> None:
        """Take what an update found out about its batch."""

    def store_features(self, encoders: FrameEncoders) -> None:
        """From now on, have batches hold a frozen encoder's features of stored frames."""

    @property
    def has_held_out_data(self) -> bool:
        """Whether the Trainer's present stage has episodes to validate on."""
        return False

    def held_out_batches(self) -> Iterator[tuple[Batch, int | None]]:
        """This rank's part of those, each batch with its task if the observation has one."""
        return iter(())

    def halt(self) -> None:
        """The run is about to end, so a real machine is to stop running ahead. A signal's handler may call this."""

    def close(self) -> None:
        """Close the environments."""

    def allow_runs(self, enders: Sequence[Callable[[], bool]]) -> None:
        """From now on yield runs of updates. One ends early after an update at which any of `enders` is True."""
        self._run_enders = enders

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        """Move a batch that was gathered on the host, in one copy."""
        if self._on_cpu or not isinstance(batch, Batch):
            return batch
        return self._on_device(Drawn.of(batch)).batch

    def val_dataloader(self) -> Loader[dict[str, float]]:
        """One empty batch, for `Evaluation` to put its scores in."""
        return Loader(dict, 1)

    test_dataloader = val_dataloader

    def state_dict(self) -> dict[str, Any]:
        """All that a resumed run needs. All ranks must call this."""
        return self.save_run() if self._has_run else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.trainer is not None and self.trainer.state.fn == "fit":
            self.resume_run(state_dict)
        elif self._given_seed is None and not self._has_run:  # so that a checkpoint gets the score that it had
            self.seed = state_dict[DATA_KEY]["seed"]

    @contextlib.contextmanager
    def without_replay(self) -> Iterator[None]:
        """Checkpoints saved within this context hold no replay."""
        wanted = self.save_replay
        self.save_replay = False
        try:
            yield
        finally:
            self.save_replay = wanted

    def save_run(self) -> dict[str, Any]:
        """What a checkpoint holds of this run. A subclass adds to it."""
        common = {"spaces": self.spaces.to_plain(), "seed": self.seed, "clock": self.clock.state_dict()}
        common["defaults_format"] = self.defaults_format
        return {DATA_KEY: {**self._plain_task, "data": self.data_fingerprint, **common}}

    def check_resume(self, checkpoint: Mapping[str, Any]) -> None:
        """Refuse a checkpoint of another task. Opponents that are runs become the copies that it holds."""
        saved = state_to_resume(checkpoint, type(self).__qualname__)
        if saved is None:
            return
        changed_opponents = self._take_back_opponents(saved)
        check_same_task(saved, self._plain_task, self.recorded)
        if changed_opponents:
            announce_copies(changed_opponents)
            self.close()
            self.prepare_run()

    def resume_run(self, state_dict: dict[str, Any]) -> None:
        """Take back what `save_run` gave."""
        saved = state_dict[DATA_KEY]
        check_same_spaces(saved, self.spaces)
        if self.recorded is not None and not self.recorded.has_rows_of(int(saved["data"], 16)):
            self._warn(
                "The run passed over the step counters or the marks of failure in its data. It goes on with the "
                "episodes that these show, so the resume is not exact."
            )
        self.clock.load_state_dict(saved["clock"])
        if self._given_seed is None:
            self.seed = saved["seed"]

    def usual_opponent(self) -> OpponentSource | None:
        """Whom an evaluation plays by default: the training opponent, unless that is the agent itself."""
        if self.opponent == LIVE and self.make_env is not None and self.make_env.is_team_game:
            return LIVE
        return None if self.opponent in (SELF_PLAY, LIVE) else self.opponent

    def check_opponents(self) -> None:
        """Raise what kept an opponent's run from being read, once no checkpoint is left to bring its copy."""
        check_readable(self._opponents)

    def find_spaces(self) -> Spaces:
        """The run's spaces, or before any run those of the environment."""
        if self._has_run:
            return self.spaces
        if self.make_env is None:
            raise ConfigError("An agent that has neither been trained nor loaded needs data.env, for its spaces.")
        with_state = self._wants_state()
        with keeping_global_generators(), contextlib.ExitStack() as opened:
            envs = self._envs_to_look_at(self.make_env, opened, with_state=with_state)
            return self._spaces_of(envs, with_state=with_state)

    def _loader(self, most_updates: int) -> Loader[Batch | UpdateRun]:
        return Loader(self._next_for_lightning, most_updates)

    def _next_for_lightning(self) -> Batch | UpdateRun:
        self.clock.at_boundary = False
        if not self._has_told_of_data:
            self._tell_of_data()
        first = self.next_batch()
        if first is None:
            self.clock.end_epoch()
            raise StopIteration
        if self._run_enders is None:
            return first.batch
        return UpdateRun(self._run_from(first, self._run_enders))

    def _run_from(self, first: Drawn, enders: Sequence[Callable[[], bool]]) -> Iterator[Drawn]:
        """The batches of one run of updates."""
        yield self._on_device(first)
        # This runs within `training_step`, but acting is to be as it is between Lightning's batches.
        outside_step = in_float32(self._device)
        for _ in range(self._run_length - 1):
            if any(map(operator.call, enders)):
                return
            with outside_step:
                drawn = self.further_batch()
            if drawn is None:
                return
            yield self._on_device(drawn)

    def _on_device(self, drawn: Drawn) -> Drawn:
        if self._on_cpu or not drawn.fields["reward"].is_cpu:
            return drawn
        return Drawn(drawn.kind, upload(drawn.fields, self._device))

    def _tell_of_data(self) -> None:
        """Before the first batch, when any saved weights are in place."""
        self._has_told_of_data = True
        encoders = self._agent.frame_encoders()
        if encoders:
            self.store_features(encoders)
        if self.recorded is not None and self._agent.follows_returns:
            self._tell_return_sizes(torch.from_numpy(size_of_recorded(self.recorded.storage, self._agent.gamma)))

    def _tell_return_sizes(self, sizes: torch.Tensor) -> None:
        """Have the agent's reward scale make room for the `sizes [2, P]` of all ranks, which must all call this."""
        sizes = upload(sizes.float(), self._device) if sizes.is_cpu else sizes.float()
        largest_(sizes)
        self._agent.all_networks().follow_returns(sizes)

    def _needs_of_agent(self, *, on_policy: bool) -> Needs:
        """What the agent asks of its data, unless it is of the other kind."""
        needs = self._agent.data_needs()
        name = type(self._agent).__name__
        if needs.rules:
            raise ConfigError(f"{name} cannot learn from {type(self).__name__}. Use SelfPlayDataModule.")
        if isinstance(self._agent, LearnsFromRollouts) and on_policy and not needs.on_policy:
            raise ConfigError(f"{name} learns from rollouts, so its data_needs must return Needs(on_policy=True).")
        if needs.on_policy != on_policy:
            suited = "RolloutDataModule" if needs.on_policy else "ReplayDataModule"
            raise ConfigError(f"{name} cannot learn from {type(self).__name__}. Use {suited}.")
        return needs

    def _sampler_for(self, given: Sampler | None, needs: Needs) -> Sampler:
        """The DataModule's own sampler, or else what the agent asks for, fitted to the run's length."""
        if given is None and not needs.prioritized:
            return UniformSampler()
        sampler = given or with_defaults(PrioritizedSampler(), self.defaults_format)
        if isinstance(sampler, PrioritizedSampler) and sampler.anneal_steps is None:
            return dataclasses.replace(sampler, anneal_steps=self.clock.total)
        return sampler

    def _generator(self, stream: Stream) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream, self._rank, self.clock.now])

    def _warn(self, message: str) -> None:
        if self._rank == 0:
            warnings.warn(message, stacklevel=1)

    def _envs_to_look_at(
        self, make_env: EnvFactory, opened: contextlib.ExitStack, *, with_state: bool = False, borrow: bool = True
    ) -> Envs:
        """Environments that have been reset. With `borrow`, they are the evaluation's if possible.

        Any others are made as the evaluation makes them, since a simulator may keep to the backend of its first
        instance. `opened` closes those.
        """
        envs = None
        device = None
        count = 1
        if self.trainer is not None:
            device = self.trainer.strategy.root_device
            evaluation = next((one for one in callback_list(self.trainer) if isinstance(one, OpensCopies)), None)
            if evaluation is not None and borrow and not with_state:
                envs = evaluation.open_copies(self.trainer)
            if evaluation is not None and make_env.is_batched:
                count = max(evaluation.count_copies(self.trainer), 1)
        if envs is None:
            envs = make_env.open(count, opponent=self.opponent, device=device, with_state=with_state)
            opened.callback(envs.close)
        envs.reset([0], [0])
        return envs

    def _wants_state(self) -> bool:
        """Whether a team's state is recorded for a critic."""
        if self.critic_state is not None or self.trainer is None or (self.make_env and self.make_env.critic_keys):
            return bool(self.critic_state)
        return as_agent(self.trainer.lightning_module, self).data_needs().team_state

    def _spaces_of(self, envs: Envs, *, with_state: bool = False) -> Spaces:
        """The agent's spaces, from those that the environments have shown."""
        shown = dataclasses.replace(envs.spaces, framing=self.framing, frame_stack=envs.frame_stack)
        if shown.resizes and (shown.players or self.opponent == LIVE):
            raise ConfigError(
                "image_size and image_crop are for one player. Resize a team's frames in its environment."
            )
        if with_state and shown.critic is None and shown.players:
            shown = shown.with_joined_observations()
        return shown.within(self.action_range)

    @property
    def _opponents(self) -> list[object]:
        return [self.opponent, {} if self.make_env is None else self.make_env.scripted]

    def _task_to_plain(self) -> dict[str, Any]:
        env = None if self.make_env is None else self.make_env.plain
        return {"env": env, "opponent": opponent_to_plain(self.opponent)}

    def _take_back_opponents(self, saved: Mapping[str, Any]) -> list[str]:
        """Play the checkpoint's copies of opponents. Returns the paths of the runs that have changed or gone since."""
        if self.make_env is None or saved["env"] is None:
            return []
        found = self._opponents
        earlier = [opponent_from_plain(saved["opponent"]), opponent_from_plain(saved["env"]["scripted"])]
        self.opponent, scripted = as_before(found, earlier)
        self.make_env = self.make_env.with_scripted(scripted)
        self._plain_task = self._task_to_plain()
        return changed_runs(found, self._opponents)


def run_data(trainer: L.Trainer) -> RunData:
    """The trainer's DataModule, which must be one of ours."""
    data = datamodule_of(trainer)
    if not isinstance(data, RunData):
        raise ConfigError("An agent needs one of our DataModules, as in trainer.fit(agent, ReplayDataModule(...)).")
    return data
