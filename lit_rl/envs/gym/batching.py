"""Environments that are stepped one by one, and checked as their arrays are put together."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from lit_rl.envs.base import Envs, Episode, Step, Talk
from lit_rl.envs.goals import Judge
from lit_rl.envs.gym.adapter import EnvAdapter, PlayerStep
from lit_rl.envs.gym.hosts import LocalHost, WorkerHost
from lit_rl.envs.interventions import FORBIDDEN, Intervention, is_legal
from lit_rl.errors import EnvError
from lit_rl.spaces.values import FLOAT32_MAX, SPACE_FIX, MisfitError, is_usable, to_dtype, to_leaf
from lit_rl.types.games import Position
from lit_rl.types.protocols import Observed

HOSTS: dict[str, type[LocalHost | WorkerHost]] = {"sync": LocalHost, "async": WorkerHost}
ALWAYS_A_MASK = "Give one from every reset and step"


class PythonEnvs(Envs):
    """Gymnasium or PettingZoo environments, each in an adapter."""

    def __init__(self, make: Callable[[], EnvAdapter], count: int, name: str, vectorization: str = "sync") -> None:
        self._host = HOSTS[vectorization](make, count, name)
        spaces, metadata, self.frame_stack, self.seats, self.moves_several_seats, self.title = self._call("describe")
        super().__init__(count, name, spaces, metadata)
        self._masks_known = False
        self._bootstraps_success = False
        self._shown: dict[int, list[PlayerStep]] = {}  # with masks: what each copy showed last

    def reset(self, copies: Sequence[int], seeds: Sequence[int]) -> Step:
        by_copy = self._host.call("reset", zip(copies, seeds, strict=True))
        if not self._masks_known:
            self.spaces = dataclasses.replace(self.spaces, masked=by_copy[0][0].mask is not None)
            self._masks_known = True
        return self._stack(copies, by_copy)

    def step(self, actions: np.ndarray, copies: Sequence[int] | None = None) -> Step:
        if copies is None:
            copies = range(self.count)
        sent = actions.reshape(len(copies), self.spaces.team_size, -1) if self.spaces.players else actions
        by_copy = self._host.call("step", zip(copies, sent.tolist(), strict=True))
        return self._stack(copies, by_copy, actions)

    def unfinished_episode(self, copy: int) -> Episode:
        return self._call("unfinished_episode", copy=copy)

    def close(self) -> None:
        self._host.close()

    def use_for_training(self) -> None:
        self.call_all("use_for_training")

    def bootstrap_success(self, wanted: bool | None) -> None:
        if self.spaces.players or self.seats > 1:
            super().bootstrap_success(wanted)
        elif wanted is None:
            self._bootstraps_success = self._call("pays_for_staying_solved")
        else:
            self._bootstraps_success = wanted

    def time_limit(self) -> int | None:
        return self._call("time_limit")

    def state_dict(self) -> list[dict[str, Any]]:
        return self._without_hardware_actions(self.call_all("state_dict"))

    def restore(self, saved: list[dict[str, Any]]) -> list[Observed | None]:
        by_copy = self._host.call("restore", enumerate(self._without_hardware_actions(saved)))
        return [rows and self._stack([copy], [rows]).reached for copy, rows in enumerate(by_copy)]

    def goal_judge(self, goal_space: gym.Space) -> Judge:
        self._call("find_goal_rules", goal_space)
        return lambda *question: self._call("judge_goals", question)

    def positions(self, copies: Sequence[int]) -> list[Position[Any] | None]:
        return self._host.call("position", ((copy, None) for copy in copies))

    def render(self, talk: Talk | None = None) -> Any:
        return self._call("render")

    def call_all(self, method: str, argument: Any = None) -> list[Any]:
        """Call a method of every adapter."""
        return self._host.call(method, ((copy, argument) for copy in range(self.count)))

    def _call(self, method: str, argument: Any = None, copy: int = 0) -> Any:
        return self._host.call(method, [(copy, argument)])[0]

    def _without_hardware_actions(self, states: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if not self.is_hardware:
            return states
        return [{**state, "actions": None} for state in states]

    def _stack(self, copies: Sequence[int], by_copy: list[list[PlayerStep]], chosen: np.ndarray | None = None) -> Step:
        """Put the players' rows together. `chosen [R, D]` are the actions that were sent, if this is no reset."""
        spaces = self.spaces
        rows = list(itertools.chain.from_iterable(by_copy))
        leaves, masks, rewards, terminated, episodes, executed, alive, left, stayed, _ = zip(*rows, strict=True)
        row_copies = np.repeat(copies, spaces.team_size).tolist() if spaces.players else copies

        intervention = None
        if chosen is not None and any(executed):
            intervention = self._intervention(copies, chosen, rows)
        has_ends = any(episodes)
        if has_ends and self._bootstraps_success:
            terminated = tuple(row.terminated and not (row.episode and row.episode.success) for row in rows)

        obs = self._stack_leaves(row_copies, leaves)
        if not sum(map(abs, rewards)) <= FLOAT32_MAX:
            worst = int(np.abs(rewards).argmax())
            fix = "Give a finite number that float32 holds"
            raise self._error(row_copies[worst], f"the reward {rewards[worst]}", fix)
        mask = None
        if spaces.masked:
            self._shown.update(zip(copies, by_copy, strict=True))
            mask = self._stack_masks(row_copies, masks, terminated, episodes)
        elif masks[0] is not None:
            raise self._error(copies[0], "an action mask, though its first reset gave none", ALWAYS_A_MASK)

        ended = replaced = None
        if spaces.players:
            obs.update(self._shared_state(copies, leaves[:: spaces.team_size]))
            observed = Observed(obs, mask, np.array(alive))
            episodes = episodes[:: spaces.team_size]
            ended = np.array(left)
            if not all(stayed):
                replaced = ~np.array(stayed)
        else:
            observed = Observed(obs, mask)
            if has_ends:
                ended = np.array([episode is not None for episode in episodes])
        return Step(
            reached=observed,
            reward=np.array(rewards, np.float32),
            terminated=np.array(terminated, bool),
            following=observed,
            ended=ended,
            replaced=replaced,
            intervention=intervention,
            episodes=episodes,
        )

    def _stack_leaves(self, row_copies: Sequence[int], leaves: Sequence[list[Any]]) -> dict[str, np.ndarray]:
        obs = {}
        for position, (name, space) in enumerate(self.spaces.whole_leaves.items()):
            values = [row[position] for row in leaves]
            try:
                array = np.array(values)
                if array.dtype != space.dtype:
                    array = to_dtype(array, space.dtype, name)
                fits = array.shape[1:] == space.shape and is_usable(array, space)
            except (ValueError, TypeError, RuntimeError):
                fits = False
            obs[name] = array if fits else self._stack_one_by_one(row_copies, name, space, values)
        return obs

    def _shared_state(self, copies: Sequence[int], leaves: Sequence[list[Any]]) -> dict[str, np.ndarray]:
        """A large team's state, shared out over its rows. `leaves` are those of one player of each copy."""
        obs = {}
        for position, (name, space) in enumerate(self.spaces.shared_leaves.items(), len(self.spaces.whole_leaves)):
            states = self._stack_one_by_one(copies, name, space, [row[position] for row in leaves])
            obs[name] = self.spaces.shares_of(name, states)
        return obs

    def _stack_one_by_one(self, copies: Sequence[int], name: str, space: Any, values: list[Any]) -> np.ndarray:
        """Stack a leaf slowly, so that an error tells which copy is at fault."""
        rows = []
        for copy, value in zip(copies, values, strict=True):
            try:
                row = to_leaf(value, space, name)
            except MisfitError as error:
                raise self._error(copy, error.found, error.fix) from error
            if row.shape != space.shape:
                what = f"an observation {name}".strip()
                raise self._error(copy, f"{what} of shape {row.shape}; expected {space.shape}", SPACE_FIX)
            rows.append(row)
        return np.stack(rows)

    def _stack_masks(
        self, row_copies: Sequence[int], masks: Sequence[Any], terminated: Sequence[bool], episodes: Sequence[Any]
    ) -> np.ndarray:
        actions = self.spaces.actions
        stacked = np.zeros((len(masks), actions.mask_size), dtype=bool)
        for row, mask in enumerate(masks):
            if mask is None and episodes[row] is None:
                raise self._error(row_copies[row], "no action mask, though its first reset gave one", ALWAYS_A_MASK)
            stacked[row] = True if mask is None else mask
        for row in np.flatnonzero(~actions.has_legal_action(stacked)).tolist():
            if episodes[row] is None:
                what = "a mask with no legal action, though the episode goes on"
                raise self._error(row_copies[row], what, "End it there")
            if not terminated[row]:
                stacked[row] = True  # a time limit's last state is still bootstrapped from
        return stacked

    def _intervention(self, copies: Sequence[int], chosen: np.ndarray, rows: list[PlayerStep]) -> Intervention:
        """What was executed in place of `chosen [R, D]`. The masks that were shown before must allow it."""
        intervened = np.zeros(len(chosen), bool)
        actions = chosen.copy()
        group_actions = np.zeros_like(chosen)
        for row, player_step in enumerate(rows):
            executed = player_step.executed
            if executed is None:
                continue
            intervened[row] = True
            actions[row, executed.dims] = executed.action
            group_actions[row, : len(executed.action)] = executed.action
            position, player = divmod(row, self.spaces.team_size)
            mask = self._shown[copies[position]][player].mask if self.spaces.masked else None
            if mask is not None and not is_legal(self.spaces.actions, actions[row][None], mask[None])[0]:
                raise self._error(copies[position], FORBIDDEN, "Allow what can be executed")
        return Intervention(intervened, actions, group_actions if self.spaces.groups else None)

    def _error(self, copy: int, what: str, fix: str) -> EnvError:
        step = self.unfinished_episode(copy).length
        return EnvError(f"{self.name} (copy {copy}) returned {what}, at step {step} of an episode. {fix}.")
