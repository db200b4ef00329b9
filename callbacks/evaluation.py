"""Episodes that only measure the agent: at the end of each epoch, and for `trainer.validate` and `trainer.test`."""

import functools
import math
import sys
import warnings
from pathlib import Path
from typing import Any, cast

import lightning as L
import torch
from lightning.pytorch.loggers import WandbLogger
from lit_rl.callbacks.loop import publish

from lit_rl.backend.devices import widest_float
from lit_rl.backend.distributed import Stream, derive_seed, gather
from lit_rl.backend.lightning_internals import callbacks_of, run_validation
from lit_rl.data.base import NEW_RUN_FIX, EnvSource, OpponentOption, announce_copies, run_data
from lit_rl.data.online import OnlineData
from lit_rl.envs.base import Envs
from lit_rl.envs.factory import EnvFactory, varied
from lit_rl.envs.games.opponents import OpponentSource, opponent_names
from lit_rl.envs.games.saved_opponents import SELF_PLAY, as_before, changed_runs, check_readable, copied
from lit_rl.errors import CheckpointError, ConfigError, LitRLError, check_count, check_number
from lit_rl.evaluation.description import differences
from lit_rl.evaluation.episodes import DEFAULT_STEP_CAP, SeededEpisodes, drawing_from
from lit_rl.evaluation.scores import Scores, prefixed
from lit_rl.evaluation.task import HasTask, Task, saved_task
from lit_rl.evaluation.value_gap import ValueGap, gap_metrics
from lit_rl.evaluation.video import check_can_film, film_episode
from lit_rl.runs.generators import keeping_global_generators
from lit_rl.runs.layout import SCORE
from lit_rl.runs.options.recipes import Keywords, Recipe
from lit_rl.types.protocols import Learns, as_agent

DEFAULT_EPISODES = 10
TRACKED_VIDEO_PERIOD = 10


class Evaluation(L.Callback):
    """Scores the agent on separate environments, with the same seeds each time. Training is not affected."""

    def __init__(
        self,
        episodes: int = DEFAULT_EPISODES,
        num_envs: int = 10,
        max_episode_steps: int = DEFAULT_STEP_CAP,
        stop_at_return: float | None = None,
        video_every_epochs: int | None = None,
        sampled: bool = False,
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
            sampled: Draw actions as in training. By default they are greedy.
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
        self.stop_at_return = None if stop_at_return is None else check_number("stop_at_return", stop_at_return)
        if self.stop_at_return is not None and not self.episodes:
            raise ConfigError("stop_at_return needs evaluation.episodes above 0.")
        self.video_every_epochs = video_every_epochs
        self._video_period = check_count("evaluation.video_every_epochs", video_every_epochs or 0, minimum=0)
        self.latest_video: Path | None = None
        self.run_dir: Path | None = None  # where videos go; `RunDirectory` tells it
        self.sampled, self.opponents = sampled, list(opponents or ())
        if SELF_PLAY in self.opponents:
            raise ConfigError("evaluation.opponents must be fixed ones; to play a past self, give its checkpoint.")
        self.env, self.env_kwargs, self.wrappers = env, env_kwargs, wrappers
        if share_env and (self._has_own_env or self.opponents):
            raise ConfigError("share_env plays in the training environments, so it takes no env or opponents.")
        self.share_env = share_env
        self._envs: dict[str, Envs] = {}
        self._metrics: dict[str, float] = {}
        self._evaluations, self._warned = 0, False
        self._own_rivals: list[OpponentSource] = []  # `opponents`, with a copy of each that is a run
        self._task: Task | None = None
        self._scored_task: Task | None = None  # that of a resumed run's earlier scores

    def setup(self, trainer: L.Trainer, pl_module: L.LightningModule, stage: str) -> None:
        self._settle_envs(trainer)
        if stage == "fit":
            self._own_rivals = copied(self.opponents)
            self._task = self._scored_task = None
            self._settle_opponents()  # this takes fingerprints, before a resume runs the environment's code

    def on_load_checkpoint(self, trainer: L.Trainer, pl_module: L.LightningModule, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn != "fit" or (saved := saved_task(checkpoint)) is None:
            return
        found, self._own_rivals = self._own_rivals, as_before(self._own_rivals, saved.opponents)
        announce_copies(changed_runs(found, self._own_rivals))
        if saved.is_known and checkpoint["callbacks"].get(self.state_key, {}).get("evaluations") != 0:
            self._scored_task = saved

    def on_fit_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self._data.check_opponents()
        check_readable(self._own_rivals)
        self._settle_opponents()  # a resume may have brought back earlier copies
        self._settle_task(trainer)
        if not self._count or self._make_env is None:
            return
        if self._shares and isinstance(self._data, OnlineData) and self._data.envs.seats > 1:
            raise ConfigError("share_env does not apply to a game against opponents.")
        with keeping_global_generators(pl_module.device):
            if not self._shares:  # so that what cannot work is refused before training
                self._open_beside_training(trainer, self._make_env)
            self._settle_videos(trainer, self._make_env)

    def describe_task(self) -> dict[str, object] | None:
        """All that decides the score, as JSON data without defaults. It is there from `on_fit_start` on."""
        return None if self._task is None else self._task.describe()

    def count_copies(self, trainer: L.Trainer) -> int:
        """How many environments it plays in on each rank."""
        episodes = self.episodes if trainer.state.fn == "fit" else self.episodes or DEFAULT_EPISODES
        return min(self.num_envs, math.ceil(episodes / trainer.world_size))

    def open_copies(self, trainer: L.Trainer) -> Envs | None:
        """Its environments, for a DataModule that has none of its own to read the spaces from."""
        self._settle_envs(trainer)
        if not self._count or self._make_env is None or self._shares or self._has_own_env or self.opponents:
            return None
        return next(iter(self._open(trainer, self._make_env).values()))

    def on_train_epoch_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        leader = next((callback for callback in callbacks_of(trainer, Evaluation) if callback._count), None)
        if leader is self and self._data.clock.at_boundary:
            run_validation(trainer)

    def on_validation_batch_start(
        self,
        trainer: L.Trainer,
        pl_module: L.LightningModule,
        batch: dict[str, float],
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if not self._count or self._make_env is None:
            return
        # Lightning turns gradients off, which an environment may need.
        with keeping_global_generators(pl_module.device), torch.inference_mode(False):
            numbered = self._numbered(trainer)
            if self._shares and isinstance(self._data, OnlineData):
                with self._data.lending_envs() as envs:
                    scores = self._evaluate(trainer, {"": envs}, numbered)
            else:
                scores = self._evaluate(trainer, self._open_checked(trainer, self._make_env, numbered), numbered)
            if trainer.state.fn == "fit":
                self._note(trainer, scores, self._make_env, numbered)
        batch.update(scores)
        if trainer.state.fn != "fit":  # what is logged is what `validate` and `test` return
            values = torch.tensor(list(scores.values()), dtype=widest_float(pl_module.device), device=pl_module.device)
            pl_module.log_dict(dict(zip(scores, values, strict=True)), reduce_fx="max", sync_dist=True)

    on_test_batch_start = on_validation_batch_start

    def take_metrics(self) -> dict[str, float]:
        metrics, self._metrics = self._metrics, {}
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
    def _has_own_env(self) -> bool:
        return (self.env, self.env_kwargs, self.wrappers) != (None, None, None)

    @property
    def _rivals(self) -> list[OpponentSource | None]:
        if self.opponents:
            return list(self._own_rivals or self.opponents)
        return [None if self._data.opponent == SELF_PLAY else self._data.opponent]

    def _settle_envs(self, trainer: L.Trainer) -> None:
        self._data, is_fit = run_data(trainer), trainer.state.fn == "fit"
        self._make_env = varied(self._data.make_env, self.env, self.env_kwargs, self.wrappers)
        self._count = self.episodes if is_fit else self.episodes or DEFAULT_EPISODES
        if self._make_env is None:
            if not is_fit or self.stop_at_return is not None or self.video_every_epochs or self._has_own_env:
                raise ConfigError("Scores and videos need an environment. Set data.env or evaluation.env.")
            self._count = 0
        is_only_instance = self._make_env is not None and self._make_env.is_instance
        self._is_hardware = self._make_env is not None and self._make_env.hardware and self.env is None
        is_only_instance |= self._is_hardware and isinstance(self._data, OnlineData)
        self._shares = is_fit and (self.share_env or (is_only_instance and self.env is None))
        if self._shares and self._count and (self._has_own_env or not isinstance(self._data, OnlineData)):
            raise ConfigError("Only a training environment can be shared, and only as it is.")

    def _settle_opponents(self) -> None:
        if self._make_env is not None:
            trained_in = self._data.make_env
            self._make_env = self._make_env.with_scripted({} if trained_in is None else trained_in.scripted)
            self._task = Task(self._make_env, self._rivals, self.sampled, self.max_episode_steps)

    def _settle_task(self, trainer: L.Trainer) -> None:
        """Tell the agent what it is scored on. A run that has a score keeps its task."""
        evaluations = callbacks_of(trainer, Evaluation)
        if self is not next((callback for callback in evaluations if callback._count), evaluations[0]):
            return
        if self._scored_task is not None:
            changes = gather(differences(self._scored_task.describe(), self.describe_task() or {}))[0]
            if changes:
                raise CheckpointError(
                    f"The run's curve and best score would mix two tasks: in its evaluation {'; '.join(changes)}. "
                    f"{NEW_RUN_FIX} To score it on another task, use `evaluate`."
                )
        agent = cast(HasTask, trainer.lightning_module)
        agent.scored_on = None if self._task is None else self._task.with_opponents(_frozen)

    def _settle_videos(self, trainer: L.Trainer, make_env: EnvFactory) -> None:
        if self.video_every_epochs is None and any(isinstance(logger, WandbLogger) for logger in trainer.loggers):
            self._video_period = TRACKED_VIDEO_PERIOD
        if not (self._video_period and trainer.is_global_zero):
            return
        try:
            if self._shares or self._is_hardware:
                raise ConfigError("A video needs an environment of its own, but evaluation shares the training one.")
            check_can_film(make_env, self._rivals[0], trainer.strategy.root_device)
        except LitRLError as error:
            if self.video_every_epochs:
                raise
            self._video_period = 0
            print(f"W&B gets no videos. {error}", file=sys.stderr)

    def _numbered(self, trainer: L.Trainer) -> SeededEpisodes:
        policy = as_agent(trainer.lightning_module, self).acting
        return SeededEpisodes(policy, self._data.seed, _stream(trainer), self.max_episode_steps, self.sampled)

    def _note(
        self, trainer: L.Trainer, scores: dict[str, float], make_env: EnvFactory, numbered: SeededEpisodes
    ) -> None:
        """What follows from an evaluation during `fit`."""
        self._metrics, self._evaluations, clock = scores, self._evaluations + 1, self._data.clock
        # The validation hooks come before the row is logged.
        publish(trainer, scores)
        reached = self.stop_at_return is not None and scores[SCORE] >= self.stop_at_return
        trainer.should_stop |= reached
        period = self._video_period
        if period and trainer.is_global_zero and (self._evaluations % period == 0 or clock.finished or reached):
            self.latest_video = Path(self.run_dir or trainer.default_root_dir) / "videos" / f"step-{clock.now}.gif"
            play = functools.partial(numbered.play, [0])
            film_episode(play, make_env, self.latest_video, self._rivals[0], trainer.strategy.root_device)

    def _open_beside_training(self, trainer: L.Trainer, make_env: EnvFactory) -> None:
        try:
            self._open_checked(trainer, make_env, self._numbered(trainer))
        except LitRLError as error:
            if self.opponents or self._has_own_env or "share_env" in str(error):
                raise
            raise type(error)(
                f"Evaluation needs environments of its own, but {error}. If there can be only one instance, set "
                "evaluation.share_env: true, or evaluation.episodes: 0."
            ) from error

    def _open(self, trainer: L.Trainer, make_env: EnvFactory) -> dict[str, Envs]:
        """By the name of each opponent."""
        if self._envs:
            return self._envs
        count, device = self.count_copies(trainer), trainer.strategy.root_device
        vectorization = "async" if self._data.vectorization == "async" else "sync"  # `make_env` knows if it is native
        seed = derive_seed(self._data.seed, _stream(trainer))
        with drawing_from(seed, device):
            for name, rival in zip(opponent_names(self._rivals), self._rivals, strict=True):
                self._envs[name] = make_env.open(count, vectorization, rival, device=device, seed=seed)
        return self._envs

    def _open_checked(self, trainer: L.Trainer, make_env: EnvFactory, numbered: SeededEpisodes) -> dict[str, Envs]:
        is_new_to_policy = trainer.state.fn != "fit" or (self._has_own_env and not self._envs)
        by_rival = self._open(trainer, make_env)
        if is_new_to_policy:
            for envs in by_rival.values():
                numbered.check(envs)
        return by_rival

    def _evaluate(self, trainer: L.Trainer, by_rival: dict[str, Envs], numbered: SeededEpisodes) -> dict[str, float]:
        metrics: dict[str, float] = {}
        stage, agent = "test" if trainer.testing else "eval", as_agent(trainer.lightning_module, self)
        for name, envs in by_rival.items():
            gap, numbers = (
                ValueGap(agent, numbered.max_steps),
                range(trainer.global_rank, self._count, trainer.world_size),
            )
            episodes, capped = numbered._replace(policy=gap).play(numbers, envs, gap.watch)
            if (capped := sum(gather(capped))) and not self._warned and trainer.is_global_zero:
                self._warned = True
                warnings.warn(
                    f"{capped} evaluation episode(s) were cut at the cap of {self.max_episode_steps:,} steps "
                    "(evaluation.max_episode_steps).",
                    stacklevel=1,
                )
            scores = Scores.of([episode for own in gather(episodes) for episode in own]).metrics()
            scores |= gap_metrics([pair for own in gather(gap.pairs) for pair in own])
            for prefix in [stage] * (not metrics) + [f"{stage}/{name}"] * (envs.seats > 1 or bool(self.opponents)):
                metrics.update(prefixed(prefix, scores))
        return metrics

    def _close(self) -> None:
        while self._envs:
            self._envs.popitem()[1].close()


def _frozen(opponent: object) -> object:
    """An agent in memory may train on, and `lit_rl.evaluate` is to play it as it is now."""
    return opponent.snapshot() if isinstance(opponent, Learns) else opponent


def _stream(trainer: L.Trainer) -> Stream:
    return Stream.TEST if trainer.testing else Stream.EVALUATION
