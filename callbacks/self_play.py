"""Opponents made of the agent's own past."""

from typing import Any

import lightning as L
from torch import Tensor

from lit_rl.data.base import run_data
from lit_rl.data.online import OnlineData
from lit_rl.envs.games.opponents import AgentOpponent, Pool
from lit_rl.envs.gym.batching import PythonEnvs
from lit_rl.errors import ConfigError, check_count, check_number
from lit_rl.types.protocols import Learns, Update, as_agent


class SelfPlay(L.Callback):
    """Keeps a pool of snapshots, one of which is drawn for each game. `opponent: self` adds this with its defaults."""

    def __init__(
        self, every_steps: int = 10_000, pool_size: int = 10, share: float = 0.8, epsilon: float = 0.05
    ) -> None:
        """Until the first snapshot, all games are against the DataModule's opponent.

        Args:
            every_steps: Environment steps between snapshots.
            pool_size: How many are kept. A new one replaces the oldest.
            share: Of the games. The rest are against the DataModule's opponent, by default a random one.
            epsilon: The share of a snapshot's moves that are random, so that games vary.
        """
        self.every_steps, self.pool_size = check_count("every_steps", every_steps), check_count("pool_size", pool_size)
        self.share, self.epsilon = check_number("share", share, "[0, 1]"), check_number("epsilon", epsilon, "[0, 1]")
        self.pool: list[Learns] = []
        self._saved: list[dict[str, Tensor]] = []
        self._taken = self._taken_at = 0

    def on_fit_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        data = run_data(trainer)
        if not (isinstance(data, OnlineData) and isinstance(data.envs, PythonEnvs) and data.envs.seats > 1):
            raise ConfigError("SelfPlay needs a turn-based PettingZoo game that is not cooperative.")
        self._agent, self._clock, self._envs = as_agent(pl_module, self), data.clock, data.envs
        self.pool = [self._agent.snapshot(weights) for weights in self._saved[: self.pool_size]]
        self._saved = []
        self._hand_out()

    def on_train_start(self, *_: object) -> None:
        self._agent.after_each_update(self._add_snapshot_if_due)

    def _add_snapshot_if_due(self, _: Update) -> None:
        if self._clock.env_steps // self.every_steps > self._taken_at // self.every_steps:
            position = self._taken % self.pool_size if len(self.pool) == self.pool_size else len(self.pool)
            self.pool[position : position + 1] = [self._agent.snapshot()]
            self._taken, self._taken_at = self._taken + 1, self._clock.env_steps
            self._hand_out()

    def state_dict(self) -> dict[str, Any]:
        return {"pool": [agent.state_dict() for agent in self.pool], "taken": self._taken, "taken_at": self._taken_at}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._saved, self._taken, self._taken_at = (state_dict[name] for name in ("pool", "taken", "taken_at"))

    def _hand_out(self) -> None:
        members = [AgentOpponent(agent.acting, "snapshot", self.epsilon) for agent in self.pool]
        self._envs.call_all("set_pool", Pool(members, self.share))
