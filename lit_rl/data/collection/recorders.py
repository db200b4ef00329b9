"""Where collected steps go: into a replay's storage, or into one rollout."""

import operator
from typing import Any

import numpy as np

from lit_rl.core.batches import map_fields
from lit_rl.core.contracts import Decision, Observed, PolicyState
from lit_rl.core.errors import ConfigError, EnvError
from lit_rl.core.needs import RolloutNeeds
from lit_rl.data.collection.collector import Collector
from lit_rl.data.replay.storage import OBS, STATE, Storage
from lit_rl.envs.base import Envs, Episode, StepBatch

MAX_WAITING_ROWS = 64


class ReplayRecorder:
    """Rows may wait for the next `flush`: NumPy's cost is per call, so several steps are stored at once."""

    def __init__(self, storage: Storage, envs: Envs) -> None:
        self.storage, self._name = storage, envs.name
        self.finished: list[tuple[int, Episode]] | None = None  # if a list: each ended episode's last row
        self._newest = [0] * (envs.count * envs.spaces.team_size)  # the id of each player's latest row
        self._ages = np.zeros(len(self._newest), np.int64)  # steps since its episode began
        self._stored_state = [name.removeprefix(STATE) for name in storage.columns if name.startswith(STATE)]
        self._waiting: list[tuple[Any, ...]] = []
        self._back: list[int] = []

    def begin(self, rows: list[int], observed: Observed) -> None:
        obs, mask, alive = observed
        if alive is not None and not alive.all():
            raise self._changing_team()
        columns, zeros = self.storage.columns, (0,) * len(rows)
        blank = {name: np.zeros_like(columns[name][: len(rows)]) for name in columns if name.startswith(STATE)}
        if self.storage.sequences is not None:
            self._ages[rows], blank["opens"] = 0, np.ones(len(rows), bool)
        self._waiting.append((obs, mask, np.zeros_like(columns["action"][: len(rows)]), zeros, zeros, blank))
        for row in rows:
            self._newest[row] = self.storage.written + len(self._back)
            self._back.append(0)

    def record(self, collector: Collector, decision: Decision, steps: StepBatch) -> None:
        if steps.left is not None and steps.left.sum() > sum(map(bool, steps.episodes)) * self.storage.spaces.team_size:
            raise self._changing_team()
        more = {}
        if self.storage.sequences is not None:
            more = {STATE + name: decision.state[name].astype(np.float16) for name in self._stored_state}
            self._ages += 1
            more["opens"] = self.storage.opens(self._ages)
        self._waiting.append(
            (*steps.observed[:2], decision.actions, tuple(steps.reward), tuple(steps.terminated), more)
        )
        first = self.storage.written + len(self._back)
        ids = list(range(first, first + len(self._newest)))
        self._back += map(operator.sub, ids, self._newest)
        self._newest = ids
        if self.finished is not None:
            self.finished += [(row, episode) for row, episode in zip(ids, steps.episodes, strict=True) if episode]
        if len(self._back) >= min(MAX_WAITING_ROWS, self.storage.capacity // 4):
            self.flush()

    def flush(self) -> None:
        if not self._waiting:
            return
        obs, masks, actions, rewards, terminated, more = zip(*self._waiting, strict=True)
        join: Any = np.concatenate if len(obs) > 1 else operator.itemgetter(0)
        rows = {"action": join(actions), "reward": sum(rewards, ()), "terminated": sum(terminated, ())}
        for name in self.storage.leaves:
            rows[OBS + name] = join([step[name][:, -1] if self.storage.frame_stack > 1 else step[name] for step in obs])
        for name in more[0]:
            rows[name] = join([step[name] for step in more])
        self.storage.append({**rows, "back": self._back, "mask": None if masks[0] is None else join(masks)})
        self._waiting, self._back = [], []

    def state_dict(self) -> dict[str, Any]:
        self.flush()
        return {"newest": self._newest, "ages": self._ages}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._newest, self._ages = saved["newest"], saved["ages"]

    def _changing_team(self) -> EnvError:
        return EnvError(f"Players of {self._name} join or leave within an episode. That needs PPO or IC3Net.")


class RolloutRecorder:
    """Keeps steps until `take` lays them out as the fields of a `Rollout`."""

    def __init__(self, envs: Envs, needs: RolloutNeeds) -> None:
        self._envs, self._needs = envs, needs
        self._steps: list[tuple[list[int], Observed, np.ndarray, StepBatch, PolicyState]] = []

    def __len__(self) -> int:
        return len(self._steps)

    def begin(self, rows: list[int], observed: Observed) -> None:
        pass

    def record(self, collector: Collector, decision: Decision, steps: StepBatch) -> None:
        choice = decision.actions.copy() if self._needs.action_values else decision.choice
        if choice is None:
            raise ConfigError("While it explores, an on-policy agent's `advance` must return lit_rl.Sampled.")
        state = {name: collector.policy_state[name].copy() for name in self._needs.stored_state}
        self._steps.append((collector.active, collector.observed, choice, steps, state))

    def take(self) -> dict[str, Any]:
        """Arrays `[B, T, P, ...]`, with zeros after an environment dropped out."""
        active, observed, choices, steps, states = zip(*self._steps, strict=True)
        obs, masks, alive = zip(*observed, strict=True)
        layout, players = self._envs.spaces.observations, self._envs.spaces.team_size
        parts = {
            "obs": layout.pack({name: [step[name] for step in obs] for name in layout.leaves}),
            "choice": choices,
            "reward": [np.asarray(step.reward, np.float32) for step in steps],
            "terminated": [np.asarray(step.terminated, bool) for step in steps],
            "ended": [[bool(e) for e in step.episodes] if step.left is None else step.left for step in steps],
            "running": [np.ones(len(choice), bool) for choice in choices],
        }
        if not self._needs.whole_episodes:
            parts["next_obs"] = layout.pack(
                {name: [step.observed.obs[name] for step in steps] for name in layout.leaves}
            )
        if masks[0] is not None:
            parts["mask"] = masks
            if self._needs.action_values:
                parts["next_mask"] = [step.observed.mask for step in steps]
        if self._needs.stored_state:
            parts["state"] = {name: [state[name] for state in states] for name in self._needs.stored_state}
        parts["weight"] = parts["running"] if alive[0] is None else alive
        where = np.concatenate(active), np.arange(len(steps)).repeat([len(indices) for indices in active])

        def lay_out(arrays: list[np.ndarray]) -> np.ndarray:
            rows = np.concatenate(arrays)
            table = np.zeros((self._envs.count, len(steps), players, *rows.shape[1:]), rows.dtype)
            table[where] = rows.reshape(-1, players, *rows.shape[1:])
            return table

        fields = map_fields(lay_out, parts)
        self._steps = []
        return {**fields, "weight": fields["weight"].astype(np.float32)}

    def state_dict(self) -> dict[str, Any]:
        return {}  # runs are saved between rollouts

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        pass
