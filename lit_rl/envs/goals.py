"""What a goal-conditioned environment says of goals that it did not set."""

import contextlib
import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from lit_rl.core.errors import ConfigError, first_line

Rule = Callable[[np.ndarray, np.ndarray, Any], Any]
SIGNATURE = "compute_reward(achieved_goal, desired_goal, info)"


class Verdict(NamedTuple):
    reward: np.ndarray  # [N]
    terminated: np.ndarray | None  # [N]; None if the environment has no `compute_terminated`, or was not asked


Judge = Callable[[np.ndarray, np.ndarray, bool], Verdict]  # as `GoalRules.judge`


class GoalRules:
    """An environment's `compute_reward` and `compute_terminated`, for batches. Both are tried out at once."""

    def __init__(self, layers: Sequence[object], goal_space: gym.Space) -> None:
        """`layers` are the wrappers from the outside in, then the environment."""
        reward, self._terminated = (_outermost(layers, name) for name in ("compute_reward", "compute_terminated"))
        if reward is None:
            raise ConfigError(f"hindsight needs the environment's method {SIGNATURE}, but it has none.")
        self._reward, (achieved, goals) = reward, _examples(goal_space)
        self._check_reward(achieved, goals)
        self._ends_in_batches = False
        if self._terminated is not None:
            self._try_terminated(self._terminated, achieved, goals)

    def judge(self, achieved: np.ndarray, goals: np.ndarray, with_ends: bool) -> Verdict:
        """For steps that arrive at `achieved [N, ...]` on their way to `goals [N, ...]`."""
        reward = _batched(self._reward, achieved, goals).astype(np.float32)
        if self._terminated is None or not with_ends:
            return Verdict(reward, None)
        ask = _batched if self._ends_in_batches else _row_by_row
        return Verdict(reward, ask(self._terminated, achieved, goals).astype(bool))

    def _check_reward(self, achieved: np.ndarray, goals: np.ndarray) -> None:
        fix = (
            f"hindsight calls {SIGNATURE} with a batch of goals and a list of empty infos, and needs one reward for "
            "each row. Reduce over the last axis alone, as in np.linalg.norm(achieved_goal - desired_goal, axis=-1)."
        )
        try:
            together = _batched(self._reward, achieved, goals)
            apart = [_batched(self._reward, one[None], goal[None]) for one, goal in zip(achieved, goals, strict=True)]
        except Exception as error:  # the user's code can fail in any way
            raise ConfigError(f"compute_reward fails on a batch ({error!r:.200}). {fix}") from error
        if not np.allclose(together, np.ravel(apart), rtol=1e-4, atol=1e-6, equal_nan=True):
            raise ConfigError(f"compute_reward gives a row another reward within a batch than alone. {fix}")

    def _try_terminated(self, rule: Rule, achieved: np.ndarray, goals: np.ndarray) -> None:
        """Many give one answer for a whole batch, as Gymnasium-Robotics' do."""
        try:
            apart = _row_by_row(rule, achieved, goals)
        except NotImplementedError:
            self._terminated = None
            return
        except Exception as error:
            raise ConfigError(
                f"compute_terminated fails on one pair of goals and an empty info: {first_line(error)}"
            ) from error
        with contextlib.suppress(Exception):
            self._ends_in_batches = np.array_equal(_batched(rule, achieved, goals), apart)


def _outermost(layers: Sequence[object], name: str) -> Rule | None:
    return next((getattr(layer, name) for layer in layers if hasattr(layer, name)), None)


def _examples(space: gym.Space) -> tuple[np.ndarray, np.ndarray]:
    """Goals that are met and missed in turn. Their number is no size of an axis, which could hide a mistake."""
    (space := copy.deepcopy(space)).seed(0)
    count = max([4, *(space.shape or ())]) + 1
    achieved, goals = (np.array([space.sample() for _ in range(count)]) for _ in range(2))
    goals[::2] = achieved[::2]
    return achieved, goals


def _batched(rule: Rule, achieved: np.ndarray, goals: np.ndarray) -> np.ndarray:
    answers = np.asarray(rule(achieved, goals, [{}] * len(goals)))
    if answers.size != len(goals):
        raise ValueError(f"it gave {answers.size} value(s) for {len(goals)} rows")
    return answers.ravel()


def _row_by_row(rule: Rule, achieved: np.ndarray, goals: np.ndarray) -> np.ndarray:
    return np.array([bool(rule(one, goal, {})) for one, goal in zip(achieved, goals, strict=True)])
