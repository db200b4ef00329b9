"""From sampled rows to a batch of n-step transitions or to a trajectory, where the storage is."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from torch import Tensor

from lit_rl.backend.arrays import HOST, Array
from lit_rl.data.replay.hindsight import GoalTask, Relabelled, Relabeller
from lit_rl.data.replay.storage import CHANGES_SIDE, EXTRAS, STATE, Storage
from lit_rl.errors import ConfigError
from lit_rl.spaces import CRITIC
from lit_rl.types.batches import STATE_ROWS, Batch, Fields, Trajectory, Transition, from_fields
from lit_rl.types.needs import Needs
from lit_rl.types.protocols import LAST_ACTION, LAST_REWARD, STARTED

FIRST_EPISODE_LENGTH = 32  # whole episodes are followed this far at first, and then twice as far each time


class Windows:
    """Makes a `Transition` of the windows that start at some rows.

    A window ends after n steps, with its episode, or at the newest row, whichever comes first. Its rows are found as a
    chain: the slots `[steps + 1, R]` along the storage's links, in which the last one repeats once the links end.
    """

    kind: type[Batch] = Transition

    def __init__(self, storage: Storage, needs: Needs, goal_task: GoalTask | None = None) -> None:
        self.storage = storage
        self.needs = needs
        self.relabeller = None if goal_task is None else Relabeller(goal_task, storage)
        self._arrays = storage.arrays
        self._tensor = storage.arrays.to_tensor
        self._players = storage.spaces.team_size if needs.whole_teams else 1
        self._makes_tables = storage.spaces.shares_state and needs.whole_teams
        powers_of_gamma = needs.gamma ** np.arange(needs.n_step + 1)
        self._discounts = storage.arrays.constant(powers_of_gamma.astype(np.float32))

    def batch(self, slots: Array, weight: Array | None = None, rng: np.random.Generator | None = None) -> Batch:
        """The batch of these `fields`."""
        return from_fields(self.kind, self.fields(slots, weight, rng))

    def fields(self, slots: Array, weight: Array | None = None, rng: np.random.Generator | None = None) -> Fields:
        """The windows that start at `slots [B]`. With whole teams, each is joined by those of its team.

        Args:
            slots: Where the windows start.
            weight: `[B]`, their importance weights, if they were drawn by priority.
            rng: Draws the goals, with hindsight.
        """
        xp = self._arrays
        priorities: dict[str, Array] = {}
        if weight is not None:
            priorities = {"weight": weight, "row_ids": self.storage.ids_of(slots)}
        if self.needs.whole_teams:
            slots = self._teams_of(slots).ravel()
            priorities = {name: xp.repeat(array, self._players) for name, array in priorities.items()}
        goals = self.relabeller.draw(slots, rng) if self.relabeller and rng else None
        return self._assemble(slots, goals, priorities)

    def transition_fields(self, slots: Array, goals: Relabelled | None = None) -> Fields:
        """The fields of the `Transition` whose windows start at `slots [R]`."""
        storage = self.storage
        needs = self.needs
        tensor = self._tensor
        chain = self._follow(slots, max(needs.n_step, needs.action_sequence or 1))
        last, reward, discount, terminated = self._sum_rewards(chain[: needs.n_step + 1], goals)
        # A step's action lies in the row that it led to. Past the end of a chain the last action repeats.
        action_slots = chain[1 : needs.action_sequence + 1].T if needs.action_sequence else chain[1]
        fields = {
            "obs": self._observations(slots, goals),
            "action": self._actions(action_slots),
            "reward": tensor(reward),
            "discount": tensor(discount * ~terminated),
            "next_obs": self._observations(last, goals),
            "terminated": tensor(terminated),
        }
        if needs.action_sequence:
            is_step = chain[1 : needs.action_sequence + 1] != chain[: needs.action_sequence]
            fields["action_valid"] = tensor(self._arrays.contiguous(is_step.T))
        if self._makes_tables:
            steps_taken = ((chain == last).cumsum(0) == 0).sum(0)
            fields["critic_obs"] = self._table(chain[:1], steps_taken * 0)
            fields["next_critic_obs"] = self._table(chain, steps_taken)
        elif storage.spaces.critic is not None:
            fields["critic_obs"] = self._critic_observations(slots)
            fields["next_critic_obs"] = self._critic_observations(last)
        if "mask" in storage.columns:
            fields["mask"] = tensor(self._rows("mask", slots))
            fields["next_mask"] = tensor(self._rows("mask", last))
        if storage.extras:
            fields.update(self._extras(chain[1], is_step=chain[1] != slots))
        return fields

    def _assemble(self, slots: Array, goals: Relabelled | None, priorities: dict[str, Array]) -> Fields:
        fields = self.transition_fields(slots, goals)
        for name, array in priorities.items():
            fields[name] = self._tensor(array)
        if self.needs.whole_teams:  # a player who has left counts for nothing
            present = self._tensor(self.storage.successor.take(slots) != slots).float()
            for name in ("weight", "reward", "discount"):
                fields[name] = fields.get(name, 1) * present
        return fields

    def _teams_of(self, slots: Array) -> Array:
        """The slots `[..., players]` of each row's whole team."""
        players = self.storage.spaces.team_size
        return (slots - slots % players)[..., None] + self._arrays.arange(players)

    def _follow(self, slots: Array, steps: int) -> Array:
        """The chain `[steps + 1, R]` from `slots` on."""
        chain = self._arrays.zeros((steps + 1, len(slots)), np.int64)
        chain[0] = slots
        for step in range(steps):
            chain[step + 1] = self.storage.successor.take(chain[step])
        return chain

    def _outcomes(self, slots: Array, goals: Relabelled | None) -> tuple[Array, Array]:
        """The rewards and termination flags of the steps into `slots [T, R]`."""
        columns = self.storage.columns
        reward = columns["reward"].take(slots)
        terminated = columns["terminated"].take(slots)
        if goals is not None:
            goals.change_outcomes(slots, reward, terminated)
        return reward, terminated

    def _sum_rewards(self, chain: Array, goals: Relabelled | None) -> tuple[Array, Array, Any, Array]:
        """Each window's last slot, its discounted reward, γ to its length, and whether it terminated."""
        rewards, terminated = self._outcomes(chain[1:], goals)
        if CHANGES_SIDE in self.storage.columns:
            return self._sum_over_sides(chain, rewards, terminated)
        if self.needs.n_step == 1:
            return chain[1], rewards[0], self._discounts[1], terminated[0]
        length, reward = self._count_and_sum(chain, rewards, terminated)
        windows = self._arrays.arange(len(length))
        return chain[length, windows], reward, self._discounts.take(length), terminated[length - 1, windows]

    def _sum_over_sides(self, chain: Array, rewards: Array, terminated: Array) -> tuple[Array, Array, Any, Array]:
        """The same in a live game, where all that the other side gets counts against the window's first mover."""
        changes = self.storage.columns[CHANGES_SIDE].take(chain[1:])
        signs = np.where(changes, np.float32(-1), np.float32(1)).cumprod(0)  # [n, R], of the view after each step
        rewards[1:] *= signs[:-1]
        length, reward = self._count_and_sum(chain, rewards, terminated)
        windows = np.arange(len(length))
        discount = self._discounts.take(length) * signs[length - 1, windows]
        return chain[length, windows], reward, discount, terminated[length - 1, windows]

    def _count_and_sum(self, chain: Array, rewards: Array, terminated: Array) -> tuple[Array, Array]:
        """Each window's steps and discounted reward, from `chain [n + 1, R]` and the outcomes `[n, R]` of its steps."""
        inside = chain[1:] != chain[:-1]
        # A chain can go on after a termination, as when Atari loses a life or a goal is new.
        inside[1:] &= terminated[:-1].cumsum(0) == 0
        return inside.sum(0), self._arrays.weighted_sum(self._discounts[:-1], rewards * inside)

    def _rows(self, column: str, slots: Array) -> Array:
        return self._arrays.take(self.storage.columns[column], slots)

    def _actions(self, slots: Array) -> Tensor:
        return self._tensor(self._arrays.cast(self._rows("action", slots), self.storage.spaces.actions.dtype))

    def _extras(self, slots: Array, *, is_step: Array) -> Fields:
        """The fields for what the policy emitted in the steps into `slots`."""
        emitted = self._rows("emitted", slots) & is_step
        extras = {}
        for name, (shape, _) in self.storage.extras.items():
            values = self._arrays.zeroed(self._rows(EXTRAS + name, slots.ravel()), ~emitted.ravel())
            extras[name] = self._tensor(values.reshape(*slots.shape, *shape))
        return {"extras": extras, "emitted": self._tensor(emitted)}

    def _observations(self, slots: Array, goals: Relabelled | None) -> Any:
        layout = self.storage.spaces.observations
        leaves = self._leaves(layout.leaves, slots)
        if goals is not None:
            goals.change_goals(leaves)
        return layout.pack({name: self._tensor(leaf) for name, leaf in leaves.items()})

    def _critic_observations(self, slots: Array) -> Any:
        spaces = self.storage.spaces
        if spaces.shares_state:
            leaves = self._shared_states(slots)
        else:
            leaves = self._leaves([name for name in spaces.leaves if name not in spaces.observations.leaves], slots)
        return spaces.critic_part({name: self._tensor(leaf) for name, leaf in leaves.items()})

    def _shared_states(self, slots: Array) -> dict[str, Array]:
        """The state at each of `slots`, put together from the rows of its team."""
        spaces = self.storage.spaces
        states = {}
        for name, shares in self._leaves(spaces.shared_leaves, self._teams_of(slots)).items():
            shape = (*slots.shape, *spaces.leaves[name].shape)
            states[name] = self._arrays.contiguous(spaces.states_of(name, shares).reshape(shape))
        return states

    def _table(self, chain: Array, steps_taken: Array) -> dict[str, Tensor]:
        """The states along `chain [K, R]` of whole teams, each once, for rows that are so many steps along.

        `steps_taken` is `[R]` or `[B, T, P]`. Teammates step together, so whoever stays longest has met all states.
        """
        xp = self._arrays
        players = self._players
        teams = chain.shape[1] // players
        longest = (chain[1:] != chain[:-1]).sum(0).reshape(teams, players).argmax(1)
        states = self._shared_states(chain[:, xp.arange(teams) * players + longest].ravel())
        team = xp.repeat(xp.arange(teams), players) if steps_taken.ndim == 1 else xp.arange(teams)[:, None, None]
        rows = steps_taken * teams + team
        table = {name.removeprefix(CRITIC): self._tensor(leaf) for name, leaf in states.items()}
        return {STATE_ROWS: self._tensor(rows), **table}

    def _leaves(self, names: Iterable[str], slots: Array) -> dict[str, Array]:
        storage = self.storage
        if storage.frame_stack > 1:
            slots = storage.frames(slots.ravel()).reshape(*slots.shape, -1)
        return {name: self._arrays.take(storage.leaves[name], slots) for name in names}


class SequenceWindows(Windows):
    """Makes a `Trajectory` of the sequences that start at some rows.

    It is as long as its longest sequence, unless only a device knows that length. The work is done time first,
    on `[T, R]` with one column for each player, and then laid out as `[B, T, P]`.
    """

    kind = Trajectory

    def __init__(self, storage: Storage, needs: Needs, goal_task: GoalTask | None = None) -> None:
        unknown = set(needs.stored_state) - {LAST_ACTION, LAST_REWARD, STARTED}
        if unknown:
            raise ConfigError(
                f"A replay cannot give the state's {min(unknown)!r} for every step. Emit it among the policy's extras."
            )
        super().__init__(storage, needs, goal_task)

    def _assemble(self, slots: Array, goals: Relabelled | None, priorities: dict[str, Array]) -> Fields:
        xp = self._arrays
        context = self.needs.context
        chain = self._sequence(slots)
        entries = xp.concatenate([self._context(slots), chain])
        # A step's action and outcome lie in the row that it led to.
        following = xp.concatenate([entries[1:], entries[-1:]])
        valid = following != entries
        last_reward, last_terminated = self._outcomes(entries, goals)
        terminated = xp.concatenate([last_terminated[1:], last_terminated[-1:]]) & valid
        terminated[context:] |= ~valid[context:]
        weight = xp.cast(valid, np.float32)
        weight[:context] = 0
        arrays = {
            "reward": xp.concatenate([last_reward[1:], last_reward[-1:]]) * valid,
            "terminated": terminated,
            "valid": valid,
            "weight": weight * priorities["weight"] if priorities else weight,
            **self._n_step_view(chain, last_reward[context:], last_terminated[context:]),
        }
        if priorities:
            arrays["row_ids"] = priorities["row_ids"][None]
        fields: Fields = {name: self._tensor(self._by_team(array)) for name, array in arrays.items()}
        fields.update(self._stored_fields(self._by_team(entries), self._by_team(following), goals))
        state = self._state(entries, last_reward)
        if state:
            fields["state"] = state
        if self._makes_tables:  # the context gets the first step's state
            times = xp.maximum(xp.arange(len(entries)) - context, 0)
            steps_taken = xp.minimum(times[:, None], valid[context:].sum(0))
            fields["critic_obs"] = self._table(chain, self._by_team(steps_taken))
        return fields

    def _by_team(self, array: Array) -> Array:
        """`[B, T, P]` from `[T, R]`."""
        return self._arrays.contiguous(array.reshape(len(array), -1, self._players).swapaxes(0, 1))

    def _sequence(self, slots: Array) -> Array:
        """The chain of the steps to learn from."""
        length = self.needs.sequence_length
        chain = self._follow(slots, length or FIRST_EPISODE_LENGTH)
        while length is None and (chain[-1] != chain[-2]).any():
            chain = self._arrays.concatenate([chain, self._follow(chain[-1], len(chain))[1:]])
        if length and self._arrays is not HOST:
            return chain
        longest = int((chain[1:] != chain[:-1]).any(1).sum())
        return chain[: longest + 1]

    def _context(self, slots: Array) -> Array:
        """The slots `[context, R]` before `slots`. The first real one stands in for those before an episode's start.

        A sequence whose context has partly been overwritten gets none.
        """
        storage = self.storage
        ids = storage.ids_of(slots)
        earlier = self._arrays.zeros((self.needs.context, len(slots)), np.int64)
        for step in reversed(range(self.needs.context)):
            ids = ids - storage.columns["back"].take(ids % storage.capacity)
            earlier[step] = ids
        return self._arrays.where(ids >= storage.oldest_usable, earlier % storage.capacity, slots)

    def _n_step_view(self, chain: Array, rewards: Array, terminated: Array) -> dict[str, Array]:
        """The n-step fields `[T, R]`, from the outcomes of the steps into each slot of `chain`."""
        xp = self._arrays
        steps = len(chain) - 1
        times = xp.arange(steps)
        windows = xp.minimum(xp.arange(self.needs.n_step + 1)[:, None] + times, steps)  # [n + 1, steps]
        along_windows = chain[windows], rewards[windows[1:]], terminated[windows[1:]]
        count, reward = self._count_and_sum(*(array.reshape(len(array), -1) for array in along_windows))
        count = count.reshape(steps, -1)
        ahead = times[:, None] + count
        bootstrap = (chain[1:] != chain[:-1]) & ~xp.take_along(terminated, ahead, 0)

        def among_all_entries(values: Array, dtype: type) -> Array:
            entries = xp.zeros((self.needs.context + len(chain), chain.shape[1]), dtype)
            entries[self.needs.context : -1] = values
            return entries

        return {
            "n_step_reward": among_all_entries(reward.reshape(steps, -1), np.float32),
            "discount": among_all_entries(self._discounts.take(count) * bootstrap, np.float32),
            "bootstrap": among_all_entries(bootstrap, bool),
            "ahead": among_all_entries(ahead, np.int64),
        }

    def _stored_fields(self, entries: Array, following: Array, goals: Relabelled | None) -> Fields:
        """The fields that are read from the slots `[B, T, P]` of the entries, and of the rows that these led to."""
        storage = self.storage
        fields = {"obs": self._observations(entries, goals)}
        if self.needs.action_sequence:
            chain = self._follow(following.ravel(), self.needs.action_sequence - 1)
            is_step = chain != self._arrays.concatenate([entries.reshape(1, -1), chain[:-1]])
            is_step = is_step & is_step[0]
            fields["action"] = self._actions(chain.T.reshape(*following.shape, -1))
            fields["action_valid"] = self._tensor(self._arrays.contiguous(is_step.T).reshape(*following.shape, -1))
        else:
            fields["action"] = self._actions(following)
        if "mask" in storage.columns:
            fields["mask"] = self._tensor(self._rows("mask", entries))
        if storage.spaces.critic is not None and not self._makes_tables:
            fields["critic_obs"] = self._critic_observations(entries)
        if storage.extras:
            fields.update(self._extras(following, is_step=following != entries))
        return fields

    def _state(self, entries: Array, last_reward: Array) -> dict[str, Tensor]:
        """What led to each of the `entries [T, R]`, and the memory with which the policy met the first."""
        xp = self._arrays
        slots = self._by_team(entries)
        state = {}
        if LAST_ACTION in self.needs.stored_state:
            state[LAST_ACTION] = self._actions(slots)
        if LAST_REWARD in self.needs.stored_state:
            state[LAST_REWARD] = self._tensor(self._by_team(last_reward)[..., None])
        if STARTED in self.needs.stored_state:
            state[STARTED] = self._tensor(xp.cast(self._rows("back", slots) > 0, np.float32)[..., None])
        first = slots[:, :1]
        for name, shape in self.needs.memory_shapes.items():
            if STATE + name in self.storage.columns:
                state[name] = self._tensor(xp.cast(self._rows(STATE + name, first), np.float32))
            else:  # recorded data has none
                state[name] = self._tensor(xp.zeros((*first.shape, *shape), np.float32))
        return state


def make_windows(storage: Storage, needs: Needs, goal_task: GoalTask | None = None) -> Windows:
    kind = SequenceWindows if needs.sequences else Windows
    return kind(storage, needs, goal_task)
