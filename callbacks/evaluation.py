"""Episodes that only measure the agent: at the end of each epoch, and for `trainer.validate` and `trainer.test`."""

import math
import sys
import warnings
from pathlib import Path
from typing import Any, cast

import lightning as L
import torch
from lightning.pytorch.loggers import WandbLogger
from lit_rl.callbacks.base import RunCallback
from lit_rl.callbacks.loop import log_result, publish

from lit_rl.backend.distributed import Stream, derive_seed, gather
from lit_rl.backend.lightning_internals import callbacks_of, run_validation
from lit_rl.data.base import run_data
from lit_rl.data.online import OnlineData
from lit_rl.data.option_types import EnvSource, OpponentOption
from lit_rl.data.resuming import NEW_RUN_FIX, announce_copies
from lit_rl.envs.base import Envs
from lit_rl.envs.factory import EnvFactory, varied
from lit_rl.envs.games.opponents import OpponentSource, opponent_names
from lit_rl.envs.games.saved_opponents import LIVE, SELF_PLAY, as_before, changed_runs, check_readable, copied
from lit_rl.errors import ActorError, CheckpointError, ConfigError, LitRLError, check_count, check_number
from lit_rl.evaluation.description import differences
from lit_rl.evaluation.episodes import DEFAULT_STEP_CAP, Played, SeededEpisodes, drawing_from
from lit_rl.evaluation.scores import Scores, prefixed
from lit_rl.evaluation.task import Task, Trained, saved_task
from lit_rl.evaluation.value_gap import ValueGap, gap_metrics
from lit_rl.evaluation.video import check_can_film, film_episode
from lit_rl.runs.generators import keeping_global_generators
from lit_rl.runs.layout import SCORE
from lit_rl.runs.options.recipes import Keywords, Recipe
from lit_rl.spaces import Spaces
from lit_rl.types.protocols import Learns, as_agent

DEFAULT_EPISODES = 10
TRACKED_VIDEO_PERIOD = 10


class Evaluation(RunCallback):
    """Scores the agent on separate environments, with the same seeds each time. Training is not affected."""

    def __init__(
        self,
        episodes: int = DEFAULT_EPISODES,
        num_envs: int = 10,
        max_episode_steps: int = DEFAULT_STEP_CAP,
        stop_at_return: float | None = None,
        video_every_epochs: int | None = None,
        sampled: bool | None = None,
        opponents: list[OpponentOption] | None = None,
        env: EnvSource | None = None,
        env_kwargs: Keywords | None = None,
        wrappers: list[Recipe] | None = None,
        share_env: bool = False,
    ) -> None:
        """Episodes are split over the ranks.

        Args:
            episodes: Episodes in each evaluation. 0 turns it off during `fit`.
            num_envs: At most this many environments on each rank play them.
            max_episode_steps: Cut an episode after this many steps, with a warning.
            stop_at_return: End the run once the mean return reaches this.
            video_every_epochs: Film one episode this often, and at the end, into `videos/`. 0 is never.
                By default 10 if W&B is on and the environment can be filmed.
            sampled: Draw actions as in training. By default they are greedy, unless the agent learns against itself
                in a game that hides information.
            opponents: Whom to play, in the form of `data.opponent`, each for `episodes` games. The first gives the
                score. By default the training opponent, or `random` under self-play.
            env: An environment in place of the DataModule's.
            env_kwargs: These add to the DataModule's, or replace them if `env` is given too.
            wrappers: In place of the DataModule's. An empty list means none.
            share_env: Play in the training environments, for a simulator that allows one instance only. Their
                running episodes are then cut short. An `env` that is an instance is always shared.
        """
        self.episodes = check_count("evaluation.episodes", episodes, minimum=0)
        self.num_envs = check_count("evaluation.num_envs", num_envs)
        self.max_episode_steps = check_count("evaluation.max_episode_steps", max_episode_steps)
        self.stop_at_return = stop_at_return
        if stop_at_return is not None:
            self.stop_at_return = check_number("stop_at_return", stop_at_return)
            if not self.episodes:
                raise ConfigError("stop_at_return needs evaluation.episodes above 0.")
        self.video_every_epochs = video_every_epochs
        self._video_period = check_count("evaluation.video_every_epochs", video_every_epochs or 0, minimum=0)
        self.latest_video: Path | None = None
        self.run_dir: Path | None = None  # where videos go; `RunDirectory` tells it
        self.sampled = sampled
        self.opponents = list(opponents or ())
        if SELF_PLAY in self.opponents:
            raise ConfigError("evaluation.opponents must be fixed ones; to play a past self, give its checkpoint.")
        self.env = env
        self.env_kwargs = env_kwargs
        self.wrappers = wrappers
        if share_env and (self._changes_env or self.opponents):
            raise ConfigError("share_env plays in the training environments, so it takes no env or opponents.")
        self.share_env = share_env
        self._envs: dict[str, Envs] = {}
        self._metrics: dict[str, float] = {}
        self._evaluations = 0
        self._failure: ActorError | None = None
        self._has_warned_of_cap = False
        self._copied_opponents: list[OpponentSource] = []  # `opponents`, with a copy of each that is a run
        self._task: Task | None = None
        self._scored_task: Task | None = None  # that of a resumed run's earlier scores

    def setup(self, trainer: L.Trainer, pl_module: L.LightningModule, stage: str) -> None:
        self._settle_envs(trainer)
        if stage == "fit":
            self._copied_opponents = copied(self.opponents)
            self._task = None
            self._scored_task = None
            self._settle_opponents()  # this takes fingerprints, before a resume runs the environment's code

    def on_load_checkpoint(self, trainer: L.Trainer, pl_module: L.LightningModule, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn != "fit":
            return
        saved = saved_task(checkpoint)
        if saved is None:
            return
        on_disk = self._copied_opponents
        self._copied_opponents = as_before(on_disk, saved.opponents)
        announce_copies(changed_runs(on_disk, self._copied_opponents))
        if saved.is_known and checkpoint["callbacks"].get(self.state_key, {}).get("evaluations") != 0:
            self._scored_task = saved

    def on_fit_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self._data.check_opponents()
        check_readable(self._copied_opponents)
        self._settle_opponents()  # a resume may have brought back earlier copies
        self._settle_task(trainer)
        if not self._episodes_to_play or self._make_env is None:
            return
        if self._shares_envs and isinstance(self._data, OnlineData) and self._plays_opponents(self._data):
            raise ConfigError("share_env does not apply to a game against opponents.")
        with keeping_global_generators(pl_module.device):
            if not self._shares_envs:  # so that what cannot work is refused before training
                self._open_beside_training(trainer, self._make_env)
            self._settle_videos(trainer, self._make_env)

    @property
    def plays(self) -> bool:
        """Whether it plays any episodes in the Trainer's present stage."""
        return bool(self._episodes_to_play)

    def describe_task(self) -> dict[str, object] | None:
        """All that decides the score, as JSON data without defaults. It is there from `on_fit_start` on."""
        return None if self._task is None else self._task.describe()

    def count_copies(self, trainer: L.Trainer) -> int:
        """How many environments it plays in on each rank."""
        return min(self.num_envs, math.ceil(self._episodes_in_stage(trainer) / trainer.world_size))

    def open_copies(self, trainer: L.Trainer) -> Envs | None:
        """Its environments, for a DataModule that has none of its own to read the spaces from."""
        self._settle_envs(trainer)
        if (
            not self._episodes_to_play
            or self._make_env is None
            or self._shares_envs
            or self._changes_env
            or self.opponents
        ):
            return None
        return next(iter(self._open(trainer, self._make_env).values()))

    def on_train_epoch_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        if self._episodes_to_play and self._leads(trainer) and self._data.clock.at_boundary:
            run_validation(trainer)
        failure = self._failure
        if failure is not None:
            self._failure = None
            self._data.clock.reopen_epoch()
            raise failure

    def on_validation_batch_start(
        self,
        trainer: L.Trainer,
        pl_module: L.LightningModule,
        batch: dict[str, float],
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if not self._episodes_to_play or self._make_env is None:
            return
        # Lightning turns gradients off, which an environment may need.
        with keeping_global_generators(pl_module.device), torch.inference_mode(False):
            seeded = self._seeded_episodes(trainer)
            if self._shares_envs and isinstance(self._data, OnlineData):
                try:
                    with self._data.lending_envs() as envs:
                        scores = self._evaluate(trainer, {"": envs}, seeded)
                except ActorError as failure:
                    if not failure.allows_saving(trainer.world_size):
                        raise
                    self._failure = failure  # for after the validation loop, within which averaged weights are in place
                    return
            else:
                scores = self._evaluate(trainer, self._open_checked(trainer, self._make_env, seeded), seeded)
            if trainer.state.fn == "fit":
                self._after_evaluation(trainer, scores, self._make_env, seeded)
        batch.update(scores)
        if trainer.state.fn != "fit":
            log_result(pl_module, scores)

    on_test_batch_start = on_validation_batch_start

    def take_metrics(self) -> dict[str, float]:
        metrics = self._metrics
        self._metrics = {}
        return metrics

    def teardown(self, trainer: L.Trainer, pl_module: L.LightningModule, stage: str) -> None:
        self._close()

    def on_exception(self, trainer: L.Trainer, pl_module: L.LightningModule, exception: BaseException) -> None:
        self._close()

    def state_dict(self) -> dict[str, Any]:
        return {"evaluations": self._evaluations}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._evaluations = state_dict["evaluations"]

    @property
    def _changes_env(self) -> bool:
        return (self.env, self.env_kwargs, self.wrappers) != (None, None, None)

    @property
    def _opponents(self) -> list[OpponentSource | None]:
        """Whom it plays. None is the default opponent, or nobody outside a game."""
        if self.opponents:
            return list(self._copied_opponents or self.opponents)
        return [self._data.usual_opponent()]

    def _samples(self, spaces: Spaces) -> bool:
        return spaces.samples if self.sampled is None else self.sampled

    @staticmethod
    def _plays_opponents(data: OnlineData) -> bool:
        return data.envs.seats > 1 or (data.opponent == LIVE and data.usual_opponent() != LIVE)

    def _episodes_in_stage(self, trainer: L.Trainer) -> int:
        """`episodes`, of which 0 turns it off only during `fit`."""
        if trainer.state.fn == "fit":
            return self.episodes
        return self.episodes or DEFAULT_EPISODES

    def _leads(self, trainer: L.Trainer) -> bool:
        """Whether it gives the run's score: it is the first that plays episodes, or else the first of all."""
        evaluations = callbacks_of(trainer, Evaluation)
        playing = [callback for callback in evaluations if callback._episodes_to_play]
        return self is (playing or evaluations)[0]

    def _settle_envs(self, trainer: L.Trainer) -> None:
        """Decide what it plays in, and whether those are the training environments."""
        is_fit = trainer.state.fn == "fit"
        self._data = run_data(trainer)
        self._make_env = varied(self._data.make_env, self.env, self.env_kwargs, self.wrappers)
        self._episodes_to_play = self._episodes_in_stage(trainer)
        self._is_hardware = False
        has_one_instance = False
        if self._make_env is None:
            has_no_score = not is_fit and not self._data.has_held_out_data
            if has_no_score or self.stop_at_return is not None or self.video_every_epochs or self._changes_env:
                raise ConfigError(
                    "Scores and videos need an environment. Set data.env or evaluation.env. To validate on recorded "
                    "episodes, set data.validation_share, or give a new OfflineDataModule."
                )
            self._episodes_to_play = 0
        elif self.env is None:
            self._is_hardware = self._make_env.hardware
            has_one_instance = self._make_env.is_instance or (self._is_hardware and isinstance(self._data, OnlineData))
        self._shares_envs = is_fit and (self.share_env or has_one_instance)
        can_share = isinstance(self._data, OnlineData) and not self._changes_env
        if self._shares_envs and self._episodes_to_play and not can_share:
            raise ConfigError("Only a training environment can be shared, and only as it is.")
        if self._shares_envs and self._episodes_to_play and self._data.actors > 1:
            raise ConfigError("share_env plays in the environments of one process. Drop it, or set data.actors: 1.")

    def _settle_opponents(self) -> None:
        """Make the task, with the opponents as they are now."""
        if self._make_env is None:
            return
        scripted = {} if self._data.make_env is None else self._data.make_env.scripted
        self._make_env = self._make_env.with_scripted(scripted)
        self._task = Task(self._make_env, self._opponents, self._samples(self._data.spaces), self.max_episode_steps)

    def _settle_task(self, trainer: L.Trainer) -> None:
        """Tell the agent what it is scored on. A run that has a score keeps its task."""
        if not self._leads(trainer):
            return
        if self._scored_task is not None:
            changes = gather(differences(self._scored_task.describe(), self.describe_task() or {}))[0]
            if changes:
                raise CheckpointError(
                    f"The run's curve and best score would mix two tasks: in its evaluation {'; '.join(changes)}. "
                    f"{NEW_RUN_FIX} To score it on another task, use `evaluate`."
                )
        agent = cast(Trained, trainer.lightning_module)
        agent.scored_on = None if self._task is None else self._task.with_opponents(_frozen)

    def _settle_videos(self, trainer: L.Trainer, make_env: EnvFactory) -> None:
        """Decide how often to film. Where that cannot work it is an error, unless only W&B would have had videos."""
        if self.video_every_epochs is None and any(isinstance(logger, WandbLogger) for logger in trainer.loggers):
            self._video_period = TRACKED_VIDEO_PERIOD
        if not (self._video_period and trainer.is_global_zero):
            return
        try:
            if self._shares_envs or self._is_hardware:
                raise ConfigError("A video needs an environment of its own, but evaluation shares the training one.")
            check_can_film(make_env, self._opponents[0], trainer.strategy.root_device)
        except LitRLError as error:
            if self.video_every_epochs:
                raise
            self._video_period = 0
            print(f"W&B gets no videos. {error}", file=sys.stderr)

    def _seeded_episodes(self, trainer: L.Trainer) -> SeededEpisodes:
        policy = as_agent(trainer.lightning_module, self).acting
        sampled = self._samples(self._data.spaces if trainer.state.fn == "fit" else policy.spaces)
        return SeededEpisodes(policy, self._data.seed, _stream(trainer), self.max_episode_steps, sampled)

    def _after_evaluation(
        self, trainer: L.Trainer, scores: dict[str, float], make_env: EnvFactory, seeded: SeededEpisodes
    ) -> None:
        """During `fit`: hand on the scores, end a run that is good enough, and film if that is due."""
        self._metrics = scores
        self._evaluations += 1
        publish(trainer, scores)  # the validation hooks come before the row is logged
        is_good_enough = self.stop_at_return is not None and scores[SCORE] >= self.stop_at_return
        trainer.should_stop |= is_good_enough
        if not (self._video_period and trainer.is_global_zero):
            return
        clock = self._data.clock
        if self._evaluations % self._video_period == 0 or clock.finished or is_good_enough:
            self.latest_video = Path(self.run_dir or trainer.default_root_dir) / "videos" / f"step-{clock.now}.gif"
            film_episode(seeded, make_env, self.latest_video, self._opponents[0], trainer.strategy.root_device)

    def _open_beside_training(self, trainer: L.Trainer, make_env: EnvFactory) -> None:
        try:
            self._open_checked(trainer, make_env, self._seeded_episodes(trainer))
        except LitRLError as error:
            gives_advice_already = "evaluation.share_env" in str(error)
            if self.opponents or self._changes_env or gives_advice_already:
                raise
            raise type(error)(
                f"Evaluation needs environments of its own, but {error}. If there can be only one instance, set "
                "evaluation.share_env: true, or evaluation.episodes: 0."
            ) from error

    def _open(self, trainer: L.Trainer, make_env: EnvFactory) -> dict[str, Envs]:
        """Its environments by the name of their opponent. They are made on the first call, and stay open."""
        if self._envs:
            return self._envs
        count = self.count_copies(trainer)
        device = trainer.strategy.root_device
        vectorization = "async" if self._data.vectorization == "async" else "sync"  # `make_env` knows if it is native
        seed = derive_seed(self._data.seed, _stream(trainer))
        with drawing_from(seed, device):
            for name, opponent in zip(opponent_names(self._opponents), self._opponents, strict=True):
                self._envs[name] = make_env.open(count, vectorization, opponent, device=device, seed=seed)
        return self._envs

    def _open_checked(self, trainer: L.Trainer, make_env: EnvFactory, seeded: SeededEpisodes) -> dict[str, Envs]:
        is_new_to_policy = trainer.state.fn != "fit" or (self._changes_env and not self._envs)
        by_opponent = self._open(trainer, make_env)
        if is_new_to_policy:
            for envs in by_opponent.values():
                seeded.check(envs)
        return by_opponent

    def _evaluate(self, trainer: L.Trainer, by_opponent: dict[str, Envs], seeded: SeededEpisodes) -> dict[str, float]:
        """The metrics to log. The first opponent gives the score, and in a game each also has metrics by its name."""
        stage = "test" if trainer.testing else "eval"
        metrics: dict[str, float] = {}
        for name, envs in by_opponent.items():
            scores = self._play(trainer, envs, seeded)
            if not metrics:
                metrics |= prefixed(stage, scores)
            if envs.seats > 1 or self.opponents:
                metrics |= prefixed(f"{stage}/{name}", scores)
        return metrics

    def _play(self, trainer: L.Trainer, envs: Envs, seeded: SeededEpisodes) -> dict[str, float]:
        """Play this rank's share of the episodes, and return the scores of all ranks."""
        gap = ValueGap(as_agent(trainer.lightning_module, self), self.max_episode_steps)
        numbers = range(trainer.global_rank, self._episodes_to_play, trainer.world_size)
        played = Played.joined(gather(seeded._replace(policy=gap).play(numbers, envs, gap.watch)))
        if played.capped and not self._has_warned_of_cap and trainer.is_global_zero:
            self._has_warned_of_cap = True
            warnings.warn(
                f"{played.capped} evaluation episode(s) were cut at the cap of {self.max_episode_steps:,} steps "
                "(evaluation.max_episode_steps).",
                stacklevel=1,
            )
        pairs = [pair for of_rank in gather(gap.pairs) for pair in of_rank]
        return Scores.of(played.episodes).metrics() | gap_metrics(pairs)

    def _close(self) -> None:
        while self._envs:
            self._envs.popitem()[1].close()


def _frozen(opponent: object) -> object:
    """A snapshot in place of an agent in memory, which may train on before `lit_rl.evaluate` plays it."""
    if isinstance(opponent, Learns):
        return opponent.snapshot()
    return opponent


def _stream(trainer: L.Trainer) -> Stream:
    return Stream.TEST if trainer.testing else Stream.EVALUATION
