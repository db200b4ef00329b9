"""Episodes at the end of each epoch that only measure the agent."""

import functools
import sys
import warnings
from pathlib import Path
from typing import Any

import lightning as L
import torch
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities.seed import isolate_rng

from lit_rl.core.distributed import Stream, gather
from lit_rl.core.errors import ConfigError, LitRLError, check_count, check_number
from lit_rl.data.base import ObjectOrName
from lit_rl.envs.base import Envs
from lit_rl.envs.games.opponents import SELF_PLAY, make_opponent
from lit_rl.evaluation.episodes import DEFAULT_STEP_CAP, SeededEpisodes, score_episodes
from lit_rl.evaluation.video import check_can_film, film_episode

SCORE = "eval/return_mean"
TRACKED_VIDEO_PERIOD = 10


class Evaluation(L.Callback):
    """Scores the agent on separate environments, with the same seeds each time. Training is not affected."""

    def __init__(
        self,
        episodes: int = 10,
        num_envs: int = 10,
        max_episode_steps: int = DEFAULT_STEP_CAP,
        stop_at_return: float | None = None,
        video_every_epochs: int | None = None,
        sampled: bool = False,
        opponents: list[ObjectOrName] | None = None,
    ) -> None:
        """Episodes are split over the ranks.

        Args:
            episodes: Episodes in each evaluation. 0 turns evaluation off.
            num_envs: At most this many environments on each rank play them.
            max_episode_steps: Cut an episode after this many steps, with a warning.
            stop_at_return: End the run once the mean return reaches this.
            video_every_epochs: Film one episode this often, and at the end, into `videos/`. 0 is never.
                By default 10 if W&B is on and the environment can be filmed.
            sampled: Draw actions as in training. By default they are greedy.
            opponents: Whom to play in a turn-based game, each for `episodes` games. The first gives the score.
                By default the training opponent, or `random` under self-play.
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
        self.sampled, self.opponents = sampled, list(opponents or ())
        if SELF_PLAY in self.opponents:
            raise ConfigError("evaluation.opponents must be fixed ones; to play a past self, give its checkpoint.")
        self._envs: dict[str, Envs] = {}
        self._metrics: dict[str, float] = {}
        self._evaluations, self._warned = 0, False

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        data = trainer.datamodule
        if data.make_env is None:
            if self.stop_at_return is not None or self.video_every_epochs:
                raise ConfigError("stop_at_return and videos need an environment. Set data.env.")
            return
        self._rivals = self.opponents or [data.opponent]
        if self.episodes and self.opponents:
            with isolate_rng(include_cuda=False):
                self._open(trainer)  # so that a wrong opponent is refused before training
        tracked = any(isinstance(logger, WandbLogger) for logger in trainer.loggers)
        if self.video_every_epochs is None and tracked:
            self._video_period = TRACKED_VIDEO_PERIOD
        if not (self._video_period and self.episodes and trainer.is_global_zero):
            return
        try:
            with isolate_rng(include_cuda=False):
                check_can_film(trainer.datamodule.make_env)
        except LitRLError as error:
            if self.video_every_epochs:
                raise
            self._video_period = 0
            print(f"W&B gets no videos. {error}", file=sys.stderr)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        data, clock = trainer.datamodule, trainer.datamodule.clock
        if not (self.episodes and clock.at_boundary and data.make_env):
            return
        self._evaluations += 1
        trial = SeededEpisodes(pl_module, data.seed, Stream.EVALUATION, self.max_episode_steps, self.sampled)
        with isolate_rng(include_cuda=False):
            self._metrics = self._evaluate(trainer, trial)
            reached = self.stop_at_return is not None and self._metrics[SCORE] >= self.stop_at_return
            period = self._video_period
            if period and trainer.is_global_zero and (self._evaluations % period == 0 or clock.finished or reached):
                self.latest_video = Path(trainer.default_root_dir) / "videos" / f"step-{clock.now}.gif"
                film_episode(functools.partial(trial.play, [0]), data.make_env, self.latest_video, self._rivals[0])
        # Callbacks that monitor the score may run before the row is logged.
        trainer.callback_metrics.update({k: torch.tensor(v, dtype=torch.float64) for k, v in self._metrics.items()})
        trainer.should_stop |= reached

    def take_metrics(self) -> dict[str, float]:
        metrics, self._metrics = self._metrics, {}
        return metrics

    def on_train_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        self._close()

    def on_exception(self, trainer: L.Trainer, pl_module: Any, exception: BaseException) -> None:
        self._close()

    def state_dict(self) -> dict[str, Any]:
        return {"evaluations": self._evaluations}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._evaluations = state_dict["evaluations"]

    def _open(self, trainer: Any) -> dict[str, Envs]:
        data, count = trainer.datamodule, min(self.num_envs, -(-self.episodes // trainer.world_size))
        for rival in () if self._envs else self._rivals:
            name = make_opponent(rival).name
            name += f"-{len(self._envs)}" * (name in self._envs)
            self._envs[name] = data.make_env.open(count, data.vectorization, rival)
        return self._envs

    def _evaluate(self, trainer: L.Trainer, trial: SeededEpisodes) -> dict[str, float]:
        metrics: dict[str, float] = {}
        for name, envs in self._open(trainer).items():
            episodes, capped = trial.play(range(trainer.global_rank, self.episodes, trainer.world_size), envs)
            if (capped := sum(gather(capped))) and not self._warned and trainer.is_global_zero:
                self._warned = True
                warnings.warn(
                    f"{capped} evaluation episode(s) were cut at the cap of {self.max_episode_steps:,} steps "
                    "(evaluation.max_episode_steps).",
                    stacklevel=1,
                )
            scores = score_episodes(episodes)
            for prefix in ["eval"] * (not metrics) + [f"eval/{name}"] * (envs.seats > 1):
                metrics.update({f"{prefix}/{key}": value for key, value in scores.items()})
        return metrics

    def _close(self) -> None:
        while self._envs:
            self._envs.popitem()[1].close()
