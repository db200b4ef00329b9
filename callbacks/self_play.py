"""Opponents made of the agent's own past."""

import functools
from typing import Any

import lightning as L
from lit_rl.callbacks.base import RunCallback
from torch import Tensor

from lit_rl.data.base import run_data
from lit_rl.data.online import OnlineData
from lit_rl.envs.base import Envs
from lit_rl.envs.games.opponents import AgentOpponent, Pool
from lit_rl.envs.gym.batching import PythonEnvs
from lit_rl.errors import ConfigError, check_count, check_number
from lit_rl.types.protocols import Snapshot, Update, as_agent


class SelfPlay(RunCallback):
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
        self.every_steps = check_count("every_steps", every_steps)
        self.pool_size = check_count("pool_size", pool_size)
        self.share = check_number("share", share, "[0, 1]")
        self.epsilon = check_number("epsilon", epsilon, "[0, 1]")
        self.pool: list[Snapshot] = []
        self._saved: list[dict[str, Tensor]] = []
        self._taken = 0  # snapshots so far
        self._taken_at = 0  # the environment step of the last

    def on_fit_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        data = run_data(trainer)
        if not (isinstance(data, OnlineData) and data.envs.seats > 1):
            raise ConfigError("SelfPlay needs a turn-based PettingZoo game that is not cooperative.")
        self._agent = as_agent(pl_module, self)
        self._clock = data.clock
        self._collector = data.collector
        self.pool = []
        for weights in self._saved[: self.pool_size]:
            policy = self._agent.snapshot()
            policy.load_agent_weights(weights)
            self.pool.append(policy)
        self._saved = []
        self._hand_out()

    def on_train_start(self, *_: object) -> None:
        self._agent.after_each_update(self._add_snapshot_if_due, changes_agent=False)

    def _add_snapshot_if_due(self, _: Update) -> None:
        if self._clock.env_steps // self.every_steps <= self._taken_at // self.every_steps:
            return
        if len(self.pool) < self.pool_size:
            self.pool.append(self._agent.snapshot())
        else:
            self.pool[self._taken % self.pool_size] = self._agent.snapshot()
        self._taken += 1
        self._taken_at = self._clock.env_steps
        self._hand_out()

    def state_dict(self) -> dict[str, Any]:
        pool = [policy.agent_weights() for policy in self.pool]
        return {"pool": pool, "taken": self._taken, "taken_at": self._taken_at}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._saved = state_dict["pool"]
        self._taken = state_dict["taken"]
        self._taken_at = state_dict["taken_at"]

    def _hand_out(self) -> None:
        members = [AgentOpponent(policy.acting, "snapshot", self.epsilon) for policy in self.pool]
        self._collector.change_envs("pool", functools.partial(_set_pool, Pool(members, self.share)))


def _set_pool(pool: Pool, envs: Envs) -> None:
    assert isinstance(envs, PythonEnvs)
    envs.call_all("set_pool", pool)
