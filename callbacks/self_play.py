"""Opponents made of the agent's own past."""

from typing import Any

import lightning as L

from lit_rl.core.errors import ConfigError, check_count, check_number
from lit_rl.envs.games.opponents import AgentOpponent, Pool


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
        self.pool: list[Any] = []
        self._saved: list[dict[str, Any]] = []
        self._taken = self._taken_at = 0

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        self._data = trainer.datamodule
        if getattr(getattr(self._data, "envs", None), "seats", 1) == 1:
            raise ConfigError("SelfPlay needs a turn-based PettingZoo game that is not cooperative.")
        self.pool = [pl_module.snapshot(weights) for weights in self._saved[: self.pool_size]]
        self._saved = []
        self._hand_out()

    def on_train_batch_end(self, trainer: L.Trainer, pl_module: Any, *_: Any) -> None:
        if self._data.env_steps // self.every_steps > self._taken_at // self.every_steps:
            place = self._taken % self.pool_size if len(self.pool) == self.pool_size else len(self.pool)
            self.pool[place : place + 1] = [pl_module.snapshot()]
            self._taken, self._taken_at = self._taken + 1, self._data.env_steps
            self._hand_out()

    def state_dict(self) -> dict[str, Any]:
        return {"pool": [agent.state_dict() for agent in self.pool], "taken": self._taken, "taken_at": self._taken_at}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._saved, self._taken, self._taken_at = (state_dict[name] for name in ("pool", "taken", "taken_at"))

    def _hand_out(self) -> None:
        members = [AgentOpponent(agent, "snapshot", self.epsilon) for agent in self.pool]
        self._data.envs.call_all("set_pool", Pool(members, self.share))
