"""Where collected steps go: into a replay's storage, or into one rollout."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lit_rl.backend.arrays import HOST, Array, Arrays, moved
from lit_rl.backend.transfers import download
from lit_rl.data.replay.storage import CHANGES_SIDE, EXTRAS, OBS, STATE, Layout, Storage, layout_of
from lit_rl.envs.base import Step, forgetting
from lit_rl.errors import ConfigError
from lit_rl.spaces import CRITIC, Spaces
from lit_rl.types.batches import STATE_ROWS, Fields, map_fields
from lit_rl.types.needs import Needs
from lit_rl.types.protocols import Decision, Leaves, Observed, PolicyState

MAX_WAITING_ROWS = 64


class ReplayRecorder:
    """Writes each step into a storage, as one row for each player.

    The cost of an array call hardly depends on its size, so small steps wait for `flush` and are stored together.

    Attributes:
        after_step: Is given the id of each player's new row, and the step, if it is set.
        add_extras: Makes room for what the policy emits, when it first does.
    """

    def __init__(self, storage: Storage, rows: int, shown: Spaces | None = None) -> None:
        """`shown` are the environment's spaces, where the storage repeats a state that those share."""
        xp = storage.arrays
        self.storage = storage
        self.after_step: Callable[[Array, Step], None] | None = None
        self.add_extras: Callable[[Layout], None] = storage.add_extras
        self._rows = rows
        self._shown = shown or storage.spaces
        self._newest = xp.zeros(rows, np.int64)  # the id of each player's latest stored row
        self._ages = xp.zeros(rows, np.int64)  # steps since its episode began
        self._first_row = {"opens": 1, "back": xp.zeros(rows, np.int64)}
        self._positions = xp.arange(rows)
        self._everybody = ~xp.zeros(rows, bool)
        self._waiting: list[dict[str, Array]] = []
        self._most_waiting = min(MAX_WAITING_ROWS, storage.capacity // 4) // rows
        self._was_emitting = False
        self._begun: Array | None = None  # rows whose episodes the last step has begun already

    def begin(self, observed: Observed, rows: Array | None = None) -> None:
        if rows is not None and rows is self._begun:
            return
        self.flush()
        storage = self.storage
        if storage.needs.sequences:
            self._ages = self._ages * (0 if rows is None else ~rows)
        columns = {**self._first_row, **self._observation_columns(observed)}
        if rows is None or not storage.spaces.shares_state:
            self._append(columns, rows)
            return
        # A newcomer's state lies in the rows of its whole team. The others' rows lead nowhere.
        players = storage.spaces.team_size
        teams_with_newcomers = rows.reshape(-1, players).sum(1) > 0
        before = self._newest
        self._append(columns, storage.arrays.repeat(teams_with_newcomers, players))
        self._newest = storage.arrays.where(rows, self._newest, before)

    def record(self, observed: Observed, state: PolicyState, decision: Decision, step: Step) -> None:
        columns = self._observation_columns(step.reached)
        columns["action"] = step.executed(decision.actions)
        columns["reward"] = step.reward
        columns["terminated"] = step.terminated
        if step.turns is not None:
            columns[CHANGES_SIDE] = step.turns.sign < 0
        # A row without a predecessor begins an episode: that of a player who joins, or an empty one.
        acted = None if step.replaced is None else observed.alive
        linked = acted
        self._begun = None
        if step.void is not None and step.void is step.begins and acted is None and self.after_step is None:
            self._begun = step.void
            linked = self._make_first_rows(columns, step.void)
        columns["linked"] = self._everybody if linked is None else linked
        if self.storage.needs.sequences:
            self._add_sequence_columns(columns, decision.state, linked)
        extras = decision.extras
        if extras or self._was_emitting:
            self._add_extras_columns(columns, extras)
        self._store(columns, step)
        if acted is not None and step.replaced is not None and step.reached.alive is not None:
            newcomers = acted & step.replaced & step.reached.alive  # who took a place in the step in which it was left
            if self.storage.arrays.may_have_any(newcomers):
                self.begin(step.reached, newcomers)

    def expect(self, extras: Mapping[str, Array]) -> None:
        """Make room for what the policy emits, or check it against what the storage holds."""
        if not self.storage.extras:
            self.add_extras(extras_layout(extras, self._rows))
        check_extras(extras, self.storage.extras, self._rows)

    def flush(self) -> None:
        """Store the steps that wait."""
        steps = self._waiting
        if not steps:
            return
        self._waiting = []
        if len(steps) == 1:
            self._append(steps[0], None)
            return
        xp = self.storage.arrays
        ids = self.storage.written + xp.arange(len(steps) * self._rows)
        predecessors = xp.concatenate([self._newest, ids[: -self._rows]])
        columns = {name: xp.concatenate([step[name] for step in steps]) for name in steps[0]}
        columns["back"] = (ids - predecessors) * columns["linked"]
        self.storage.append(columns)
        self._newest = ids[-self._rows :]

    def state_dict(self) -> dict[str, Any]:
        self.flush()
        return download({"newest": self._newest, "ages": self._ages})

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._newest = moved(np.array(saved["newest"], np.int64), self.storage.arrays)
        self._ages = moved(saved["ages"], self.storage.arrays)

    def _observation_columns(self, observed: Observed) -> dict[str, Any]:
        """Of a stack of frames, only the newest is stored."""
        stacked = self.storage.frame_stack > 1
        leaves = self._shown.all_leaves(observed.obs, repeated=not self.storage.spaces.shares_state)
        columns = {OBS + name: leaf[:, -1] if stacked else leaf for name, leaf in leaves.items()}
        for name, resize in self._shown.resizes.items():
            columns[OBS + name] = resize(columns[OBS + name])
        if observed.mask is not None:
            columns["mask"] = observed.mask
        return columns

    def _make_first_rows(self, columns: dict[str, Array], only_reset: Array) -> Array:
        """Have the rows of a step that only reset their copies begin the new episodes. Returns the other rows."""
        others = ~only_reset
        columns["action"] = self.storage.arrays.zeroed(columns["action"], only_reset)
        columns["reward"] = columns["reward"] * others
        columns["terminated"] = columns["terminated"] & others
        return others

    def _add_sequence_columns(self, columns: dict[str, Array], state: PolicyState, acted: Array | None) -> None:
        memory = {STATE + name: state[name] for name in self.storage.needs.memory_shapes}
        columns.update(forgetting(memory, None if acted is None else ~acted))
        self._ages = (self._ages + 1) * columns["linked"]
        columns["opens"] = self.storage.opens(self._ages)

    def _add_extras_columns(self, columns: dict[str, Array], extras: Mapping[str, Array]) -> None:
        if bool(extras) != self._was_emitting:
            self.flush()  # the steps that wait must all have the same columns
            self._was_emitting = bool(extras)
        if extras:
            self.expect(extras)
            columns.update({EXTRAS + name: array for name, array in extras.items()})
            columns["emitted"] = columns["linked"]

    def _store(self, columns: dict[str, Array], step: Step) -> None:
        if step.void is self._begun and self.after_step is None:
            self._waiting.append(columns)
            if len(self._waiting) >= self._most_waiting:
                self.flush()
            return
        self.flush()
        self._append(columns, None if step.void is None else ~step.void)
        if self.after_step is not None:
            self.after_step(self._newest, step)

    def _append(self, columns: dict[str, Any], keep: Array | None) -> None:
        ids = self.storage.written + (self._positions if keep is None else keep.cumsum(0) - 1)
        if "back" not in columns:
            columns["back"] = (ids - self._newest) * columns["linked"]
        self.storage.append(columns, keep)
        self._newest = ids if keep is None else self.storage.arrays.where(keep, ids, self._newest)


class Recorded(NamedTuple):
    """One step of a rollout, in all the environments that took it."""

    observed: Observed
    state: PolicyState
    choice: Array
    action: Array
    extras: Mapping[str, Array]
    step: Step


class RolloutRecorder:
    """Keeps steps until `take` lays them out as the fields of a `Rollout`."""

    def __init__(self, spaces: Spaces, needs: Needs, arrays: Arrays) -> None:
        self._spaces = spaces
        self._needs = needs
        self._arrays = arrays
        self._makes_tables = spaces.shares_state and needs.state_tables
        self._steps: list[Recorded] = []
        self._context: Fields = {}  # the last steps of the rollouts so far, if the agent asks for them

    def begin(self, observed: Observed, rows: Array | None = None) -> None:
        """Episodes that begin between two rollouts end those of the context. Within one, a restart of all does too."""
        if self._context and not self._steps:
            self._context["ended"][:, -1] |= True if rows is None else rows.reshape(-1, self._spaces.team_size)
        elif self._steps and rows is None and not self._needs.whole_episodes:
            last = self._steps[-1]
            everybody = ~self._arrays.zeros(len(last.action), bool)
            self._steps[-1] = last._replace(step=last.step._replace(ended=everybody))

    def record(self, observed: Observed, state: PolicyState, decision: Decision, step: Step) -> None:
        action = step.executed(decision.actions)
        choice = action if self._needs.action_values else decision.choice
        if choice is None:
            raise ConfigError("While it explores, an on-policy agent's `advance` must return lit_rl.Sampled.")
        stored = {name: state[name] for name in self._needs.stored_state}
        self._steps.append(Recorded(observed, stored, choice, action, decision.extras, step))

    def take(self, active: Sequence[list[int]] | None = None) -> Fields:
        """The steps since the last call, as arrays `[B, T, P, ...]`.

        Args:
            active: The copies that took each step, if not all did. There are zeros after a copy dropped out.
        """
        lay_out = self._stacked if active is None else _scattering(active, self._spaces.team_size)
        fields: Fields = map_fields(lay_out, self._rows_by_step())
        self._steps = []
        context = 0 if self._needs.whole_episodes else self._needs.context
        if context:
            fields = self._with_context(fields)
        if self._makes_tables:
            for name in fields.keys() & {"critic_obs", "next_critic_obs"}:
                fields[name] = self._table(fields[name], fields["reward"].shape)
        # A void step passes nothing back, and the step before it bootstraps from its own next observation.
        void = fields.pop("void")
        fields["ended"] |= void
        fields["ended"][:, :-1] |= void[:, 1:]
        fields["valid"] &= ~void
        is_learned_from = fields["valid"]
        if "intervened" in fields:
            fields["intervened"] &= fields["valid"]
            is_learned_from = fields["valid"] & ~fields["intervened"]
        fields["weight"] = self._arrays.cast(is_learned_from, np.float32)
        if context:
            fields["weight"][:, :context] = 0
        if "extras" in fields:
            fields["emitted"] &= fields["valid"]
            fields["extras"] = {name: self._where(fields["emitted"], array) for name, array in fields["extras"].items()}
        return fields

    def state_dict(self) -> dict[str, Any]:
        """Runs are saved between rollouts, so there is nothing but a context."""
        return download(self._context)

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._context = moved(saved, self._arrays)

    def context_steps(self) -> Iterator[tuple[Observed, PolicyState]]:
        """What the policy was shown at each step of the next rollout's context, and the stored part of its state."""
        if not self._context:
            return
        shown = {name: self._context[name] for name in self._context.keys() & {"obs", "mask", "valid", "state"}}
        for time in range(self._context["valid"].shape[1]):
            step = map_fields(lambda array, time=time: array[:, time].reshape(-1, *array.shape[3:]), shown)
            leaves = step["obs"] if isinstance(step["obs"], dict) else {"": step["obs"]}
            yield Observed(leaves, step.get("mask"), step["valid"]), step.get("state", {})

    def _rows_by_step(self) -> Fields:
        """For each field, a list with the rows of each step."""
        needs = self._needs
        observed, states, choices, actions, extras, steps = zip(*self._steps, strict=True)
        nobody = self._arrays.zeros(len(choices[0]), bool)
        everybody = ~nobody

        def or_false(flags: Sequence[Array | None]) -> list[Array]:
            pairs = zip(flags, choices, strict=True)
            return [nobody[: len(choice)] if flag is None else flag for flag, choice in pairs]

        rows = {
            **self._observations("", [shown.obs for shown in observed]),
            "choice": list(choices),
            "action": list(actions),
            "reward": [step.reward for step in steps],
            "terminated": [step.terminated for step in steps],
            "ended": or_false([step.ended for step in steps]),
            "void": or_false([step.void for step in steps]),
            "running": [everybody[: len(choice)] for choice in choices],
        }
        rows["valid"] = rows["running"] if observed[0].alive is None else [shown.alive for shown in observed]
        if steps[0].turns is not None:
            rows["next_sign"] = [step.turns.sign for step in steps]
        if not needs.whole_episodes:
            rows.update(self._observations("next_", [step.reached.obs for step in steps]))
        if needs.whole_teams:
            rows["next_valid"] = list(map(_next_valid, steps, rows["valid"], rows["ended"]))
        # Action values can be learned for any action, but a policy's gradient only from its own samples.
        if not needs.action_values and any(step.intervention is not None for step in steps):
            rows["intervened"] = or_false([step.intervention and step.intervention.rows for step in steps])
        if observed[0].mask is not None:
            rows["mask"] = [shown.mask for shown in observed]
            if needs.action_values:
                rows["next_mask"] = [step.reached.mask for step in steps]
        if needs.stored_state:
            rows["state"] = {name: [state[name] for state in states] for name in needs.stored_state}
        if any(extras):
            rows["extras"] = self._extras_by_step()
            rows["emitted"] = or_false([everybody[: len(one.choice)] if one.extras else None for one in self._steps])
        return rows

    def _extras_by_step(self) -> dict[str, list[Array]]:
        """A step at which the policy emitted nothing gets zeros."""
        first = next(recorded for recorded in self._steps if recorded.extras)
        layout = extras_layout(first.extras, len(first.choice))
        by_name: dict[str, list[Array]] = {name: [] for name in layout}
        for recorded in self._steps:
            count = len(recorded.choice)
            extras = recorded.extras
            if not extras:
                extras = {name: self._arrays.zeros((count, *shape), dtype) for name, (shape, dtype) in layout.items()}
            check_extras(extras, layout, count)
            for name, arrays in by_name.items():
                arrays.append(extras[name])
        return by_name

    def _observations(self, prefix: str, shown: Sequence[Leaves]) -> Fields:
        spaces = self._spaces
        steps = [spaces.all_leaves(leaves, repeated=not self._makes_tables) for leaves in shown]
        leaves = {name: [step[name] for step in steps] for name in spaces.leaves}
        fields = {f"{prefix}obs": spaces.observations.pack({name: leaves[name] for name in spaces.observations.leaves})}
        if spaces.critic is not None:
            fields[f"{prefix}critic_obs"] = spaces.critic_part(leaves)
        return fields

    def _stacked(self, steps: Sequence[Array]) -> Array:
        """`[B, T, P, ...]` from the rows `[B × P, ...]` of each step."""
        players = self._spaces.team_size
        by_row = self._arrays.stack(steps, 1)
        return self._arrays.contiguous(by_row.reshape(-1, players, *by_row.shape[1:]).swapaxes(1, 2))

    def _with_context(self, fields: Fields) -> Fields:
        """Put the steps before a rollout in front of it, and keep its last ones for the next."""
        xp = self._arrays
        count = self._needs.context
        # Where there are no earlier steps, the first one stands in for them, as padding.
        context = map_fields(lambda array: xp.concatenate([array[:, :1]] * count, 1), fields)
        for name in context.keys() & {"valid", "reward", "intervened", "emitted"}:
            context[name][:] = 0
        context["ended"][:] = True
        if self._context and self._context["reward"].shape[1] == count:
            context.update({name: self._context[name] for name in context.keys() & self._context.keys()})
        joined: Fields = map_fields(lambda later, earlier: xp.concatenate([earlier, later], 1), fields, context)
        self._context = map_fields(lambda array: xp.copy(array[:, -count:]), joined)
        return joined

    def _where(self, flags: Array, array: Array) -> Array:
        """`array [B, T, P, ...]`, with zeros where `flags [B, T, P]` are False."""
        return self._arrays.zeroed(array.reshape(-1, *array.shape[3:]), ~flags.ravel()).reshape(array.shape)

    def _table(self, shares: Array | dict[str, Array], size: tuple[int, ...]) -> dict[str, Array]:
        """A table of states, from the players' `shares [B, T, P, ...]` of them."""
        leaves = shares if isinstance(shares, dict) else {"": shares}
        states = {name: self._spaces.states_of(CRITIC + name, leaf) for name, leaf in leaves.items()}
        envs, steps, players = size
        rows = self._arrays.repeat(self._arrays.arange(envs * steps), players)
        return {STATE_ROWS: rows.reshape(size), **states}


def extras_layout(extras: Mapping[str, Array], rows: int) -> Layout:
    """The layout of what a policy emitted for so many rows."""
    for name, array in extras.items():
        if array.shape[:1] != (rows,):
            raise ConfigError(
                f"The policy's extras[{name!r}] must have one entry for each of {rows} rows; got {list(array.shape)}."
            )
    return layout_of(extras)


def check_extras(extras: Mapping[str, Array], layout: Layout, rows: int) -> None:
    """Refuse other names or shapes than the policy has emitted before."""
    found = {name: list(array.shape) for name, array in extras.items()}
    expected = {name: [rows, *shape] for name, (shape, _) in layout.items()}
    if found != expected:
        raise ConfigError(
            f"The policy emitted the extras {found}, but earlier in the run {expected}. Their names and shapes must "
            "stay the same."
        )


def _next_valid(step: Step, valid: Array, ended: Array) -> Array:
    """Whether a row reached a player's observation. One who was cut short is no longer alive, but has a last one."""
    if step.reached.alive is None:
        return valid
    has_observation: Array = step.reached.alive | (valid & ended & ~step.terminated)
    return has_observation


def _scattering(active: Sequence[list[int]], players: int) -> Callable[[Sequence[np.ndarray]], np.ndarray]:
    """Gives a function that makes `[B, T, P, ...]` of the rows of each step, which only its `active` copies took."""
    copies = np.concatenate(active)
    times = np.arange(len(active)).repeat([len(took_step) for took_step in active])

    def lay_out(steps: Sequence[np.ndarray]) -> np.ndarray:
        rows = np.concatenate(steps)
        table = HOST.zeros((len(active[0]), len(active), players, *rows.shape[1:]), rows.dtype)
        table[copies, times] = rows.reshape(-1, players, *rows.shape[1:])
        return table

    return lay_out
