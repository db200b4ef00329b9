"""Where collected steps go: into a replay's storage, or into one rollout."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lit_rl.backend.arrays import HOST, Array, Arrays, moved
from lit_rl.backend.transfers import download
from lit_rl.data.replay.storage import OBS, STATE, Storage
from lit_rl.envs.base import forgetting
from lit_rl.envs.sources import Step
from lit_rl.errors import ConfigError
from lit_rl.spaces import CRITIC, Spaces
from lit_rl.types.batches import STATE_ROWS, map_fields
from lit_rl.types.needs import RolloutNeeds
from lit_rl.types.protocols import Decision, Leaves, Observed, PolicyState

MAX_WAITING_ROWS = 64


class ReplayRecorder:
    """The cost of an array call hardly depends on its size, so small steps wait for `flush` and are stored together."""

    def __init__(self, storage: Storage, rows: int, shown: Spaces | None = None) -> None:
        """`shown` are the source's spaces, where the storage repeats a state that those share."""
        self.storage, self._rows, xp = storage, rows, storage.arrays
        self._shown = shown or storage.spaces
        self._newest = xp.zeros(rows, np.int64)  # the id of each player's latest stored row
        self._ages = xp.zeros(rows, np.int64)  # steps since its episode began
        self._stored_state = [name.removeprefix(STATE) for name in storage.columns if name.startswith(STATE)]
        self._first_row = dict.fromkeys(storage.columns, 0) | {"opens": 1, "back": xp.zeros(rows, np.int64)}
        self._positions, self._most_waiting = xp.arange(rows), min(MAX_WAITING_ROWS, storage.capacity // 4) // rows
        self._waiting: list[dict[str, Array]] = []
        self._everybody = ~xp.zeros(rows, bool)
        self.after_step: Callable[[Array], None] | None = None  # is given the id of each player's new row

    def begin(self, observed: Observed, rows: Array | None = None) -> None:
        self.flush()
        if self.storage.sequences is not None:
            self._ages = self._ages * (0 if rows is None else ~rows)
        columns = {**self._first_row, **self._columns(observed)}
        if rows is None or not self.storage.spaces.shares_state:
            self._append(columns, rows)
            return
        # A newcomer's state lies in the rows of its whole team. The others' rows lead nowhere.
        xp, players, before = self.storage.arrays, self.storage.spaces.team_size, self._newest
        self._append(columns, xp.repeat(rows.reshape(-1, players).sum(1) > 0, players))
        self._newest = xp.where(rows, self._newest, before)

    def record(self, observed: Observed, state: PolicyState, decision: Decision, step: Step) -> None:
        columns = self._columns(step.reached)
        columns.update(action=step.executed(decision.actions), reward=step.reward, terminated=step.terminated)
        # A row without a predecessor begins an episode: that of a player who joins, or an empty one.
        acted = None if step.replaced is None else observed.alive
        columns["linked"] = self._everybody if acted is None else acted
        if self.storage.sequences is not None:
            memory = forgetting(
                {name: decision.state[name] for name in self._stored_state}, None if acted is None else ~acted
            )
            columns.update({STATE + name: array for name, array in memory.items()})
            self._ages = (self._ages + 1) * columns["linked"]
            columns["opens"] = self.storage.opens(self._ages)
        self._store(columns, step)
        if acted is not None and step.replaced is not None and step.reached.alive is not None:
            newcomers = acted & step.replaced & step.reached.alive  # who took a place in the step in which it was left
            if self.storage.arrays.may_have_any(newcomers):
                self.begin(step.reached, newcomers)

    def _store(self, columns: dict[str, Array], step: Step) -> None:
        if step.void is None and self.after_step is None:
            self._waiting.append(columns)
            if len(self._waiting) >= self._most_waiting:
                self.flush()
            return
        self.flush()
        self._append(columns, None if step.void is None else ~step.void)
        if self.after_step is not None:
            self.after_step(self._newest)

    def flush(self) -> None:
        if not (steps := self._waiting):
            return
        self._waiting, xp = [], self.storage.arrays
        if len(steps) == 1:
            return self._append(steps[0], None)
        ids = self.storage.written + xp.arange(len(steps) * self._rows)
        columns = {name: xp.concatenate([step[name] for step in steps]) for name in steps[0]}
        columns["back"] = (ids - xp.concatenate([self._newest, ids[: -self._rows]])) * columns["linked"]
        self.storage.append(columns)
        self._newest = ids[-self._rows :]

    def state_dict(self) -> dict[str, Any]:
        self.flush()
        return download({"newest": self._newest, "ages": self._ages})

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._newest, self._ages = moved((np.array(saved["newest"], np.int64), saved["ages"]), self.storage.arrays)

    def _columns(self, observed: Observed) -> dict[str, Any]:
        stacked = self.storage.frame_stack > 1
        leaves = self._shown.all_leaves(observed.obs, repeated=not self.storage.spaces.shares_state)
        columns = {OBS + name: leaf[:, -1] if stacked else leaf for name, leaf in leaves.items()}
        return columns if observed.mask is None else {**columns, "mask": observed.mask}

    def _append(self, columns: dict[str, Any], keep: Array | None) -> None:
        ids = self.storage.written + (self._positions if keep is None else keep.cumsum(0) - 1)
        self.storage.append(
            columns if "back" in columns else {**columns, "back": (ids - self._newest) * columns["linked"]}, keep
        )
        self._newest = ids if keep is None else self.storage.arrays.where(keep, ids, self._newest)


class RolloutRecorder:
    """Keeps steps until `take` lays them out as the fields of a `Rollout`."""

    def __init__(self, spaces: Spaces, needs: RolloutNeeds, arrays: Arrays) -> None:
        self._spaces, self._needs, self._arrays = spaces, needs, arrays
        self._makes_tables = spaces.shares_state and needs.state_tables
        self._steps: list[tuple[Observed, Array, Step, PolicyState, Array]] = []

    def begin(self, observed: Observed, rows: Array | None = None) -> None:
        pass

    def record(self, observed: Observed, state: PolicyState, decision: Decision, step: Step) -> None:
        executed = step.executed(decision.actions)
        choice = executed if self._needs.action_values else decision.choice
        if choice is None:
            raise ConfigError("While it explores, an on-policy agent's `advance` must return lit_rl.Sampled.")
        stored = {name: state[name] for name in self._needs.stored_state}
        self._steps.append((observed, choice, step, stored, executed))

    def take(self, active: Sequence[list[int]] | None = None) -> dict[str, Any]:
        """Arrays `[B, T, P, ...]`.

        Args:
            active: The copies that took each step, if not all did. There are zeros after a copy dropped out.
        """
        xp, parts, players = self._arrays, self._parts(), self._spaces.team_size
        self._steps = []

        def stacked(arrays: list[Array]) -> Array:
            return xp.stack([array.reshape(-1, players, *array.shape[1:]) for array in arrays], 1)

        fields = map_fields(stacked if active is None else _scattering(active, players), parts)
        if self._makes_tables:
            for name in fields.keys() & {"critic_obs", "next_critic_obs"}:
                fields[name] = self._table(fields[name], fields["reward"].shape)
        # A void step passes nothing back, and the step before it bootstraps from its own next observation.
        void, ended = fields.pop("void"), fields["ended"]
        ended |= void
        ended[:, :-1] |= void[:, 1:]
        counts = fields["weight"] & ~void
        if "intervened" in fields:
            fields["intervened"] &= counts
            counts &= ~fields["intervened"]
        return {**fields, "weight": xp.cast(counts, np.float32)}

    def state_dict(self) -> dict[str, Any]:
        return {}  # runs are saved between rollouts

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        pass

    def _parts(self) -> dict[str, Any]:
        """For each field, a list with the rows of each step."""
        observed, choices, steps, states, executed = zip(*self._steps, strict=True)
        obs, masks, alive = zip(*observed, strict=True)
        nobody = self._arrays.zeros(len(choices[0]), bool)
        everybody = ~nobody
        parts = {
            **self._observations("", obs),
            "choice": choices,
            "reward": [step.reward for step in steps],
            "terminated": [step.terminated for step in steps],
            "ended": [nobody[: len(step.reward)] if step.ended is None else step.ended for step in steps],
            "void": [nobody[: len(step.reward)] if step.void is None else step.void for step in steps],
            "running": [everybody[: len(choice)] for choice in choices],
        }
        if not self._needs.whole_episodes:
            parts.update(self._observations("next_", [step.reached.obs for step in steps]))
        # Action values can be learned for any action, but a policy's gradient only from its own samples.
        if not self._needs.action_values and any(step.intervention is not None for step in steps):
            parts["action"] = executed
            parts["intervened"] = [
                nobody[: len(step.reward)] if step.intervention is None else step.intervention.rows for step in steps
            ]
        if masks[0] is not None:
            parts["mask"] = masks
            if self._needs.action_values:
                parts["next_mask"] = [step.reached.mask for step in steps]
        if self._needs.stored_state:
            parts["state"] = {name: [state[name] for state in states] for name in self._needs.stored_state}
        return {**parts, "weight": parts["running"] if alive[0] is None else alive}

    def _table(self, shares: Array | dict[str, Array], size: tuple[int, ...]) -> dict[str, Array]:
        """From the players' `shares [B, T, P, ...]`."""
        xp, leaves = self._arrays, shares if isinstance(shares, dict) else {"": shares}
        states = {name: self._spaces.states_of(CRITIC + name, leaf) for name, leaf in leaves.items()}
        return {STATE_ROWS: xp.repeat(xp.arange(size[0] * size[1]), size[2]).reshape(size), **states}

    def _observations(self, prefix: str, shown: Sequence[Leaves]) -> dict[str, Any]:
        spaces = self._spaces
        steps = [spaces.all_leaves(leaves, repeated=not self._makes_tables) for leaves in shown]
        leaves = {name: [step[name] for step in steps] for name in spaces.leaves}
        own = {f"{prefix}obs": spaces.observations.pack({name: leaves[name] for name in spaces.observations.leaves})}
        return own if spaces.critic is None else {**own, f"{prefix}critic_obs": spaces.critic_part(leaves)}


def _scattering(active: Sequence[list[int]], players: int) -> Callable[[list[np.ndarray]], np.ndarray]:
    where = np.concatenate(active), np.arange(len(active)).repeat([len(copies) for copies in active])

    def lay_out(arrays: list[np.ndarray]) -> np.ndarray:
        rows = np.concatenate(arrays)
        table = HOST.zeros((len(active[0]), len(active), players, *rows.shape[1:]), rows.dtype)
        table[where] = rows.reshape(-1, players, *rows.shape[1:])
        return table

    return lay_out
