"""Environments that are stepped one by one, and checked as their arrays are put together."""

import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from lit_rl.envs.base import Envs, Episode, StepBatch
from lit_rl.envs.goals import Judge
from lit_rl.envs.gym.adapter import EnvAdapter, Outcome
from lit_rl.envs.gym.hosts import LocalHost, WorkerHost
from lit_rl.envs.interventions import FORBIDDEN, Intervention, is_legal
from lit_rl.errors import EnvError
from lit_rl.spaces.values import FLOAT32_MAX, SPACE_FIX, MisfitError, is_usable, to_dtype, to_leaf
from lit_rl.types.protocols import Observed

HOSTS: dict[str, type[LocalHost | WorkerHost]] = {"sync": LocalHost, "async": WorkerHost}
ALWAYS_A_MASK = "Give one from every reset and step"
_executed_in = operator.attrgetter("executed")


class PythonEnvs(Envs):
    def __init__(self, make: Callable[[], EnvAdapter], count: int, name: str, vectorization: str = "sync") -> None:
        self._host = HOSTS[vectorization](make, count, name)
        super().__init__(count, name, self._host.call("describe", [(0, None)])[0])
        self._masks_known = False
        self._bootstraps_success = False
        self._shown: dict[int, Any] = {}  # with masks: each copy's latest outcome

    def use_for_training(self) -> None:
        self.call_all("use_for_training")

    def bootstrap_success(self, wanted: bool | None) -> None:
        if self.spaces.players or self.seats > 1:
            super().bootstrap_success(wanted)
        elif wanted is None:
            self._bootstraps_success = self._host.call("pays_for_staying_solved", [(0, None)])[0]
        else:
            self._bootstraps_success = wanted

    def reset(self, indices: Sequence[int], seeds: Sequence[int]) -> StepBatch:
        outcomes = self._host.call("reset", zip(indices, seeds, strict=True))
        if not self._masks_known:
            first = outcomes[0].players[0] if self.spaces.players else outcomes[0]
            self.spaces, self._masks_known = dataclasses.replace(self.spaces, masked=first.mask is not None), True
        return self._stack(indices, outcomes)

    def step(self, indices: Sequence[int], actions: np.ndarray) -> StepBatch:
        by_copy = actions.reshape(len(indices), self.spaces.team_size, -1) if self.spaces.players else actions
        outcomes = self._host.call("step", zip(indices, by_copy.tolist(), strict=True))
        if not any(map(_executed_in, self._rows_of(outcomes))):
            return self._stack(indices, outcomes)
        intervention = self._intervention(indices, actions, outcomes)  # before `_stack` replaces the masks
        return self._stack(indices, outcomes)._replace(intervention=intervention)

    def call_all(self, method: str, argument: Any = None) -> list[Any]:
        """Call a method of every adapter."""
        return self._host.call(method, ((index, argument) for index in range(self.count)))

    def goal_judge(self, goal_space: gym.Space) -> Judge:
        self._host.call("find_goal_rules", [(0, goal_space)])
        return lambda *question: self._host.call("judge_goals", [(0, question)])[0]

    def unfinished_episode(self, index: int) -> Episode:
        return self._host.call("unfinished_episode", [(index, None)])[0]

    def render(self, talking: np.ndarray | None = None) -> Any:
        return self._host.call("render", [(0, None)])[0]

    def state_dict(self) -> list[dict[str, Any]]:
        return self._kept(self.call_all("state_dict"))

    def restore(self, saved: list[dict[str, Any]]) -> list[StepBatch | None]:
        outcomes = self._host.call("restore", enumerate(self._kept(saved)))
        return [outcome and self._stack([index], [outcome]) for index, outcome in enumerate(outcomes)]

    def close(self) -> None:
        self._host.close()

    def _kept(self, states: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [{**state, "actions": None} for state in states] if self.is_hardware else states

    def _rows_of(self, outcomes: list[Any]) -> list[Outcome]:
        return [row for team in outcomes for row in team.players] if self.spaces.players else outcomes

    def _intervention(self, indices: Sequence[int], chosen: np.ndarray, outcomes: list[Any]) -> Intervention:
        rows = np.zeros(len(chosen), bool)
        actions = chosen.copy()
        group_actions = np.zeros_like(chosen)
        for row, outcome in enumerate(self._rows_of(outcomes)):
            if (executed := outcome.executed) is not None:
                rows[row] = True
                actions[row, executed.dims] = executed.action
                group_actions[row, : len(executed.action)] = executed.action
        if self.spaces.masked:
            shown = self._rows_of([self._shown[index] for index in indices])
            for row in np.flatnonzero(rows).tolist():
                mask = shown[row].mask
                if mask is not None and not is_legal(self.spaces.actions, actions[row][None], mask[None])[0]:
                    raise self._error(indices[row // self.spaces.team_size], FORBIDDEN, "Allow what can be executed")
        return Intervention(rows, actions, group_actions if self.spaces.groups else None)

    def _stack(self, indices: Sequence[int], outcomes: list[Any]) -> StepBatch:
        if self.spaces.masked:
            self._shown.update(zip(indices, outcomes, strict=True))
        if not self.spaces.players:
            return self._stack_rows(indices, outcomes)
        players, alive, left, stayed, episodes = zip(*outcomes, strict=True)
        rows = [row for team in players for row in team]
        steps = self._stack_rows(np.repeat(indices, self.spaces.team_size).tolist(), rows)
        for position, (name, space) in enumerate(self.spaces.shared_leaves.items(), len(self.spaces.whole_leaves)):
            states = self._stack_one_by_one(indices, name, space, [team[0].leaves[position] for team in players])
            steps.observed.obs[name] = self.spaces.shares_of(name, states)
        observed = steps.observed._replace(alive=np.ravel(alive))
        return steps._replace(observed=observed, episodes=episodes, left=np.ravel(left), stayed=np.ravel(stayed))

    def _stack_rows(self, indices: Sequence[int], outcomes: list[Outcome]) -> StepBatch:
        leaves, masks, rewards, terminated, episodes, _ = zip(*outcomes, strict=True)
        if self._bootstraps_success and any(episodes):
            terminated = tuple(row.terminated and not (row.episode and row.episode.success) for row in outcomes)
        obs = {}
        for position, (name, space) in enumerate(self.spaces.whole_leaves.items()):
            values = [row[position] for row in leaves]
            try:
                array = np.array(values)
                array = array if array.dtype == space.dtype else to_dtype(array, space.dtype, name)
                fits = array.shape[1:] == space.shape and is_usable(array, space)
            except (ValueError, TypeError, RuntimeError):
                fits = False
            obs[name] = array if fits else self._stack_one_by_one(indices, name, space, values)
        if not sum(map(abs, rewards)) <= FLOAT32_MAX:
            row = int(np.abs(rewards).argmax())
            raise self._error(indices[row], f"the reward {rewards[row]}", "Give a finite number that float32 holds")
        mask = self._stack_masks(indices, masks, terminated, episodes) if self.spaces.masked else None
        if mask is None and masks[0] is not None:
            raise self._error(indices[0], "an action mask, though its first reset gave none", ALWAYS_A_MASK)
        return StepBatch(Observed(obs, mask), rewards, terminated, episodes)

    def _stack_masks(
        self,
        indices: Sequence[int],
        masks: Sequence[Any],
        terminated: Sequence[bool],
        episodes: Sequence[Any],
    ) -> np.ndarray:
        actions = self.spaces.actions
        stacked = np.zeros((len(masks), actions.mask_size), dtype=bool)
        for row, mask in enumerate(masks):
            if mask is None and episodes[row] is None:
                raise self._error(indices[row], "no action mask, though its first reset gave one", ALWAYS_A_MASK)
            stacked[row] = True if mask is None else mask
        for row in np.flatnonzero(~actions.has_legal_action(stacked)).tolist():
            if episodes[row] is None:
                raise self._error(
                    indices[row], "a mask with no legal action, though the episode goes on", "End it there"
                )
            if not terminated[row]:
                stacked[row] = True  # a time limit's last state is still bootstrapped from
        return stacked

    def _stack_one_by_one(self, indices: Sequence[int], name: str, space: Any, values: list[Any]) -> np.ndarray:
        """Slower, but it tells which copy is at fault."""
        rows = []
        for index, value in zip(indices, values, strict=True):
            try:
                rows.append(row := to_leaf(value, space, name))
            except MisfitError as error:
                raise self._error(index, error.found, error.fix) from error
            if row.shape != space.shape:
                what = f"an observation {name}".strip()
                raise self._error(index, f"{what} of shape {row.shape}; expected {space.shape}", SPACE_FIX)
        return np.stack(rows)

    def _error(self, index: int, what: str, fix: str) -> EnvError:
        step = self.unfinished_episode(index).length
        return EnvError(f"{self.name} (copy {index}) returned {what}, at step {step} of an episode. {fix}.")
