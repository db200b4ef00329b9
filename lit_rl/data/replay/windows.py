"""From sampled rows to a batch of n-step transitions or of sequences, where the storage is."""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np
from torch import Tensor

from lit_rl.backend.arrays import HOST, Array
from lit_rl.backend.transfers import download
from lit_rl.data.replay.hindsight import GoalTask, Relabelled, Relabeller
from lit_rl.data.replay.samplers import RowSampler
from lit_rl.data.replay.storage import STATE, Storage
from lit_rl.errors import ConfigError
from lit_rl.spaces import CRITIC
from lit_rl.types.batches import STATE_ROWS, Sequences, Transition, from_fields
from lit_rl.types.needs import DataNeeds
from lit_rl.types.protocols import Update


class Windows:
    """A window ends after n steps, with its episode, or at the newest row, whichever comes first."""

    batch_class: type[Transition | Sequences] = Transition

    def __init__(self, storage: Storage, needs: DataNeeds, goal_task: GoalTask | None = None) -> None:
        self.relabeller = None if goal_task is None else Relabeller(goal_task, storage)
        self.storage, self.needs, self._arrays, self._tensor = storage, needs, storage.arrays, storage.arrays.to_tensor
        self._makes_tables = storage.spaces.shares_state and needs.whole_teams
        self._powers = storage.arrays.constant((needs.gamma ** np.arange(needs.n_step + 1)).astype(np.float32))

    def batch(
        self, slots: Array, weight: Array | None = None, rng: np.random.Generator | None = None
    ) -> Transition | Sequences:
        """The windows that start at `slots [B]`. With whole teams, each is joined by those of its team.

        A player who has left has a weight of 0.

        With hindsight, `rng` draws the goals.
        """
        ids = None if weight is None else self.storage.ids_of(slots)
        if self.needs.whole_teams:
            team = self.storage.spaces.team_size
            slots = ((slots - slots % team)[:, None] + self._arrays.arange(team)).ravel()
            weight, ids = (None if array is None else self._arrays.repeat(array, team) for array in (weight, ids))
        fields = self.fields(slots, self.relabeller.draw(slots, rng) if self.relabeller and rng else None)
        if weight is not None and ids is not None:
            fields.update(weight=self._tensor(weight), row_ids=self._tensor(ids))
        if self.needs.whole_teams and self.batch_class is Transition:  # a sequence has its length for this
            present = self._tensor(self.storage.successor.take(slots) != slots).float()
            fields.update({name: fields.get(name, 1) * present for name in ("weight", "reward", "discount")})
        return from_fields(self.batch_class, fields)

    def feed_back(self, row_sampler: RowSampler, update: Update) -> None:
        """Give an update's errors to the rows that its batch came from, if they were drawn by priority."""
        if update.errors is None or (ids := cast(Transition, update.batch).row_ids) is None:
            return
        ids = ids[:: self.storage.spaces.team_size] if self.needs.whole_teams else ids
        if update.errors.shape != ids.shape:
            raise ConfigError(
                f"Loss.errors must have one entry for each of {len(ids)} rows; got {list(update.errors.shape)}."
            )
        feedback: tuple[Any, Any] = ids, update.errors.float()
        row_sampler.feed_back(*(download(feedback) if self._arrays is HOST else feedback))

    def fields(self, slots: Array, goals: Relabelled | None = None) -> dict[str, Any]:
        columns, tensor, needs = self.storage.columns, self._tensor, self.needs
        chain = self._follow(slots, max(needs.n_step, needs.action_sequence or 1))
        last, reward, discount, terminated = self._sum_rewards(chain[: needs.n_step + 1], goals)
        # Past the end of a chain the last action repeats.
        acted = chain[1 : needs.action_sequence + 1].T if needs.action_sequence else chain[1]
        fields = {
            "obs": self._observations(slots, goals),
            "action": self._actions(acted),
            "reward": tensor(reward),
            "discount": tensor(discount * ~terminated),
            "next_obs": self._observations(last, goals),
            "terminated": tensor(terminated),
        }
        if self._makes_tables:
            taken = ((chain == last).cumsum(0) == 0).sum(0)
            fields["critic_obs"] = self._table(chain[:1], taken * 0)
            fields["next_critic_obs"] = self._table(chain, taken)
        elif self.storage.spaces.critic is not None:
            fields["critic_obs"], fields["next_critic_obs"] = map(self._critic_observations, (slots, last))
        if "mask" in columns:
            fields["mask"], fields["next_mask"] = (tensor(self._rows("mask", rows)) for rows in (slots, last))
        return fields

    def _follow(self, slots: Array, steps: int) -> Array:
        """The slots `[steps + 1, B]` from `slots` on. At the end of a chain the last one repeats."""
        chain = self._arrays.zeros((steps + 1, len(slots)), np.int64)
        chain[0] = slots
        for step in range(steps):
            chain[step + 1] = self.storage.successor.take(chain[step])
        return chain

    def _outcomes(self, slots: Array, goals: Relabelled | None) -> tuple[Array, Array]:
        """The rewards and termination flags of the steps into `slots [T, B]`."""
        reward, terminated = self.storage.columns["reward"].take(slots), self.storage.columns["terminated"].take(slots)
        if goals is not None:
            goals.change_outcomes(slots, reward, terminated)
        return reward, terminated

    def _sum_rewards(self, chain: Array, goals: Relabelled | None) -> tuple[Array, Array, Any, Array]:
        """Each window's last slot, its discounted reward, γ to its length, and whether it terminated."""
        rewards, terminated = self._outcomes(chain[1:], goals)
        if self.needs.n_step == 1:
            return chain[1], rewards[0], self._powers[1], terminated[0]
        length, reward = self._count_and_sum(chain, rewards, terminated)
        windows = self._arrays.arange(len(length))
        return chain[length, windows], reward, self._powers.take(length), terminated[length - 1, windows]

    def _count_and_sum(self, chain: Array, rewards: Array, terminated: Array) -> tuple[Array, Array]:
        """From `chain [n + 1, B]`, and the outcomes `[n, B]` of its steps."""
        inside = chain[1:] != chain[:-1]
        # A chain can go on after a termination, as when Atari loses a life or a goal is new.
        inside[1:] &= terminated[:-1].cumsum(0) == 0
        return inside.sum(0), self._arrays.weighted_sum(self._powers[:-1], rewards * inside)

    def _rows(self, column: str, slots: Array) -> Array:
        return self._arrays.take(self.storage.columns[column], slots)

    def _actions(self, slots: Array) -> Tensor:
        return self._tensor(self._arrays.cast(self._rows("action", slots), self.storage.spaces.actions.dtype))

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
        spaces, xp, states = self.storage.spaces, self._arrays, {}
        teams = (slots - slots % spaces.team_size)[..., None] + xp.arange(spaces.team_size)
        for name, shares in self._leaves(spaces.shared_leaves, teams).items():
            shape = (*slots.shape, *spaces.leaves[name].shape)
            states[name] = xp.contiguous(spaces.states_of(name, shares).reshape(shape))
        return states

    def _table(self, chain: Array, taken: Array) -> dict[str, Tensor]:
        """The states along `chain [K, R]` of whole teams, each once, for rows that have `taken [R, ...]` steps.

        Teammates step together, so the player who stays longest has met all states.
        """
        xp, players = self._arrays, self.storage.spaces.team_size
        teams = chain.shape[1] // players
        longest = (chain[1:] != chain[:-1]).sum(0).reshape(teams, players).argmax(1)
        states = self._shared_states(chain[:, xp.arange(teams) * players + longest].ravel())
        team = xp.repeat(xp.arange(teams), players).reshape(-1, *[1] * (taken.ndim - 1))
        table = {name.removeprefix(CRITIC): self._tensor(leaf) for name, leaf in states.items()}
        return {STATE_ROWS: self._tensor(taken * teams + team), **table}

    def _leaves(self, names: Iterable[str], slots: Array) -> dict[str, Array]:
        storage = self.storage
        if storage.frame_stack > 1:
            slots = storage.frames(slots.ravel()).reshape(*slots.shape, -1)
        return {name: self._arrays.take(storage.leaves[name], slots) for name in names}


class SequenceWindows(Windows):
    """A batch is as long as its longest sequence, unless shapes must stay fixed or only a device knows it."""

    batch_class = Sequences

    def fields(self, slots: Array, goals: Relabelled | None = None) -> dict[str, Any]:
        columns, needs, xp = self.storage.columns, self.needs, self._arrays
        chain, (burn_in, burn_in_steps) = self._sequence(slots), self._burn_in(slots)
        steps, real = xp.arange(len(chain) - 1), (chain[1:] != chain[:-1]).T
        seen, acted = xp.concatenate([burn_in, chain.T], 1), chain.T[:, 1:]
        last_reward, terminated = self._outcomes(xp.contiguous(seen.T), goals)
        rewards, terminated = last_reward[-len(chain) :], terminated[-len(chain) :]
        spans = xp.minimum(xp.arange(needs.n_step + 1)[:, None] + steps, len(steps))  # [n + 1, T]
        windows = chain[spans], rewards[spans[1:]], terminated[spans[1:]]
        sums = self._count_and_sum(*(array.reshape(len(array), -1) for array in windows))
        count, reward = (array.reshape(len(steps), -1).T for array in sums)
        chain, terminated, ahead = chain.T, terminated.T, steps + count
        bootstrap = real & ~xp.take_along(terminated, ahead, 1)
        if needs.action_sequence:
            acted = self._follow(acted.ravel(), needs.action_sequence - 1).T.reshape(*acted.shape, -1)
        arrays = {
            "last_reward": last_reward.T,
            "started": columns["back"].take(seen) > 0,
            "reward": reward,
            "discount": self._powers.take(count) * bootstrap,
            "ahead": ahead,
            "terminated": terminated[:, 1:] | ~real,
            "bootstrap": bootstrap,
            "length": real.sum(1),
            "burn_in": burn_in_steps,
        }
        if "mask" in columns:
            arrays["mask"] = self._rows("mask", chain)
        fields: dict[str, Any] = {name: self._tensor(xp.contiguous(array)) for name, array in arrays.items()}
        fields.update(obs=self._observations(seen, goals), last_action=self._actions(seen), action=self._actions(acted))
        if self._makes_tables:
            fields["critic_obs"] = self._table(chain.T, xp.minimum(xp.arange(len(steps) + 1), real.sum(1)[:, None]))
        elif self.storage.spaces.critic is not None:
            fields["critic_obs"] = self._critic_observations(xp.contiguous(chain))
        assert needs.sequences is not None
        if needs.sequences.stored_state:
            fields["state"] = {
                name: self._tensor(self._stored(name, shape, seen[:, 0]))
                for name, shape in needs.sequences.stored_state.items()
            }
        return fields

    def _stored(self, name: str, shape: tuple[int, ...], slots: Array) -> Array:
        if STATE + name not in self.storage.columns:  # recorded data has none
            return self._arrays.zeros((len(slots), *shape), np.float32)
        return self._arrays.cast(self._rows(STATE + name, slots), np.float32)

    def _sequence(self, slots: Array) -> Array:
        """The slots `[T + 1, B]`."""
        assert self.needs.sequences is not None
        length = self.needs.sequences.length
        chain = self._follow(slots, length or 32)
        while length is None and (chain[-1] != chain[-2]).any():
            chain = self._arrays.concatenate([chain, self._follow(chain[-1], len(chain))[1:]])
        if length and (self.needs.fixed_shapes or self._arrays is not HOST):
            return chain
        return chain[: 1 + int((chain[1:] != chain[:-1]).any(1).sum())]

    def _burn_in(self, slots: Array) -> tuple[Array, Array]:
        """The slots `[B, U]` before `slots`, and how many `[B]` are real. The first real one stands in for the rest."""
        assert self.needs.sequences is not None
        storage, steps, xp = self.storage, self.needs.sequences.burn_in, self._arrays
        ids = storage.ids_of(slots)
        earlier, count = xp.zeros((len(slots), steps), np.int64), xp.zeros(len(slots), np.int64)
        for step in reversed(range(steps)):
            back = storage.columns["back"].take(ids % storage.capacity)
            earlier[:, step] = ids = ids - back
            count += back > 0
        held = ids >= storage.oldest_usable
        return xp.where(held[:, None], earlier % storage.capacity, slots[:, None]), count * held


def make_windows(storage: Storage, needs: DataNeeds, goal_task: GoalTask | None = None) -> Windows:
    return (Windows if needs.sequences is None else SequenceWindows)(storage, needs, goal_task)
