"""Tasks that get harder as training goes on."""

import functools
import math

import lightning as L
from lit_rl.callbacks.base import RunCallback

from lit_rl.data.base import run_data
from lit_rl.data.online import OnlineData
from lit_rl.envs import TrafficJunction
from lit_rl.envs.base import Envs
from lit_rl.envs.tasks.arrays import ArrayEnvs
from lit_rl.errors import ConfigError, check_count, check_number
from lit_rl.policies.exploration import linear, steps_of
from lit_rl.types.protocols import as_agent


class AddRateCurriculum(RunCallback):
    """Raises Traffic Junction's add rate, in hundredths, up to the task's own. Evaluation always uses that."""

    def __init__(
        self,
        start: float,
        hold_steps: int | None = None,
        ramp_steps: int | None = None,
        hold_share: float = 0.0625,
        ramp_share: float = 0.3125,
    ) -> None:
        """The rate is logged as `train/add_rate`.

        Args:
            start: The chance of a new car at each entry in each step, at first.
            hold_steps: In place of `hold_share`: so many environment steps.
            ramp_steps: In place of `ramp_share`: so many environment steps.
            hold_share: The share of the run for which it stays so.
            ramp_share: The share of the run over which it then rises linearly.
        """
        self.start = check_number("start", start, "[0, 1]")
        self.hold_steps = None if hold_steps is None else check_count("hold_steps", hold_steps, minimum=0)
        self.ramp_steps = None if ramp_steps is None else check_count("ramp_steps", ramp_steps)
        self.hold_share = check_number("hold_share", hold_share, "[0, 1]")
        self.ramp_share = check_number("ramp_share", ramp_share, "(0, 1]")

    def on_fit_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        data = run_data(trainer)
        end = data.collector.ask_envs(_add_rate_of) if isinstance(data, OnlineData) else None
        if not isinstance(data, OnlineData) or end is None:
            raise ConfigError("AddRateCurriculum needs the environment lit_rl/TrafficJunction-v0.")
        self._clock = data.clock
        self._hold = steps_of(self.hold_steps, self.hold_share, data.clock.total)
        self._ramp = steps_of(self.ramp_steps, self.ramp_share, data.clock.total)
        self._collector = data.collector
        self._end = end
        self._set_rate()

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        as_agent(pl_module, self).after_each_update(self._set_rate, changes_agent=False)

    def _set_rate(self, *_: object) -> None:
        progress = max(self._clock.env_steps - self._hold, 0) / self._ramp
        rate = linear(self.start, self._end, progress)
        if 0 < progress < 1:
            rate = math.floor(100 * rate + 1e-9) / 100
        self._rate = rate
        self._collector.change_envs("add_rate", functools.partial(_set_add_rate, rate))

    def take_metrics(self) -> dict[str, float]:
        return {"train/add_rate": self._rate}


def _add_rate_of(envs: Envs) -> float | None:
    if isinstance(envs, ArrayEnvs) and isinstance(envs.task, TrafficJunction):
        return envs.task.add_rate
    return None


def _set_add_rate(rate: float, envs: Envs) -> None:
    assert isinstance(envs, ArrayEnvs) and isinstance(envs.task, TrafficJunction)
    envs.task.add_rate = rate


class PenaltyCurriculum(RunCallback):
    """Phases negative rewards in, where a fear of them stops an agent from trying. Scores are always the true ones.

    The agent learns from max(r, 0) + w · min(r, 0). A replay keeps each reward with the w that it had.
    """

    def __init__(self, hold_share: float = 0.5, ramp_share: float = 0.33) -> None:
        """w is logged as `train/penalty_weight`.

        Args:
            hold_share: The share of the run for which w is 0.
            ramp_share: The share of the run over which it then rises to 1.
        """
        self.hold_share = check_number("hold_share", hold_share, "[0, 1]")
        self.ramp_share = check_number("ramp_share", ramp_share, "(0, 1]")

    def on_fit_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        data = run_data(trainer)
        if not isinstance(data, OnlineData):
            raise ConfigError("PenaltyCurriculum needs a ReplayDataModule or a RolloutDataModule.")
        self._clock = data.clock
        data.collector.penalty_weight = self._weight

    def take_metrics(self) -> dict[str, float]:
        return {"train/penalty_weight": self._weight()}

    def _weight(self) -> float:
        past_hold = max(self._clock.env_steps / self._clock.total - self.hold_share, 0)
        return min(past_hold / self.ramp_share, 1.0)
