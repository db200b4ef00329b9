"""What a goal-conditioned environment says of goals that it did not set."""

import contextlib
import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch

from lit_rl.errors import ConfigError, first_line

Rule = Callable[[Any, Any, Any], Any]  # the user's, on arrays or on tensors
SIGNATURE = "compute_reward(achieved_goal, desired_goal, info)"


class Verdict(NamedTuple):
    """What N steps would have led to under other goals."""

    reward: np.ndarray  # [N]
    terminated: np.ndarray | None  # [N]; None if the environment has no `compute_terminated`, or was not asked


Judge = Callable[[np.ndarray, np.ndarray, bool], Verdict]  # as `GoalRules.judge`


class GoalRules:
    """An environment's `compute_reward` and `compute_terminated`, for batches. Both are tried out at once."""

    def __init__(self, layers: Sequence[object], goal_space: gym.Space, device: torch.device | None = None) -> None:
        """Find the rules, and whether they take arrays or tensors.

        Args:
            layers: The wrappers from the outside in, then the environment.
            goal_space: That of one goal.
            device: Where the environment's tensors are, if it deals in tensors.
        """
        reward = _outermost(layers, "compute_reward")
        if reward is None:
            raise ConfigError(f"hindsight needs the environment's method {SIGNATURE}, but it has none.")
        achieved, goals = _examples(goal_space)
        self._reward = _checked_reward(_variants(reward, device), achieved, goals)
        self._terminated: Rule | None = None
        self._ends_in_batches = False
        terminated = _outermost(layers, "compute_terminated")
        if terminated is not None:
            self._try_terminated(_variants(terminated, device), achieved, goals)

    def judge(self, achieved: np.ndarray, goals: np.ndarray, with_ends: bool) -> Verdict:
        """Judge steps that arrive at `achieved [N, ...]` on their way to `goals [N, ...]`."""
        reward = _batched(self._reward, achieved, goals).astype(np.float32)
        if self._terminated is None or not with_ends:
            return Verdict(reward, None)
        ask = _batched if self._ends_in_batches else _row_by_row
        return Verdict(reward, ask(self._terminated, achieved, goals).astype(bool))

    def _try_terminated(self, variants: list[Rule], achieved: np.ndarray, goals: np.ndarray) -> None:
        """Find out how to call `compute_terminated`. Many give one answer for a whole batch."""
        try:
            rule = _first_that_works(variants, lambda variant: _row_by_row(variant, achieved, goals))
        except NotImplementedError:
            return
        except Exception as error:
            raise ConfigError(
                f"compute_terminated fails on one pair of goals and an empty info: {first_line(error)}"
            ) from error
        self._terminated = rule
        with contextlib.suppress(Exception):
            self._ends_in_batches = np.array_equal(_batched(rule, achieved, goals), _row_by_row(rule, achieved, goals))


def _checked_reward(variants: list[Rule], achieved: np.ndarray, goals: np.ndarray) -> Rule:
    fix = (
        f"hindsight calls {SIGNATURE} with a batch of goals and a list of empty infos, and needs one reward for "
        "each row. Reduce over the last axis alone, as in np.linalg.norm(achieved_goal - desired_goal, axis=-1)."
    )
    try:
        rule = _first_that_works(variants, lambda variant: _batched(variant, achieved, goals))
        together = _batched(rule, achieved, goals)
        apart = [_batched(rule, one[None], goal[None]) for one, goal in zip(achieved, goals, strict=True)]
    except Exception as error:  # the user's code can fail in any way
        raise ConfigError(f"compute_reward fails on a batch ({error!r:.200}). {fix}") from error
    if not np.allclose(together, np.ravel(apart), rtol=1e-4, atol=1e-6, equal_nan=True):
        raise ConfigError(f"compute_reward gives a row another reward within a batch than alone. {fix}")
    return rule


def _variants(rule: Rule, device: torch.device | None) -> list[Rule]:
    """The rule as it is given arrays and as it is given tensors, the likelier first. Both answer on the host."""

    def on_arrays(achieved: np.ndarray, goals: np.ndarray, info: object) -> object:
        return _on_host(rule(achieved, goals, info))

    def on_tensors(achieved: np.ndarray, goals: np.ndarray, info: object) -> object:
        return _on_host(rule(torch.as_tensor(achieved, device=device), torch.as_tensor(goals, device=device), info))

    if device is None:
        return [on_arrays, on_tensors]
    return [on_tensors, on_arrays]


def _on_host(answer: object) -> object:
    if isinstance(answer, torch.Tensor):
        return answer.float().numpy(force=True)
    return answer


def _first_that_works(variants: list[Rule], attempt: Callable[[Rule], object]) -> Rule:
    """The first variant that passes. Else raise the error that is least likely to be about the kind of array."""
    errors = []
    for variant in variants:
        try:
            attempt(variant)
        except Exception as error:
            errors.append(error)
        else:
            return variant
    raise min(errors, key=lambda error: isinstance(error, TypeError | AttributeError))


def _outermost(layers: Sequence[object], name: str) -> Rule | None:
    return next((getattr(layer, name) for layer in layers if hasattr(layer, name)), None)


def _examples(space: gym.Space) -> tuple[np.ndarray, np.ndarray]:
    """Goals that are met and missed in turn. Their number is no size of an axis, which could hide a mistake."""
    space = copy.deepcopy(space)
    space.seed(0)
    count = max([4, *(space.shape or ())]) + 1
    achieved = np.array([space.sample() for _ in range(count)])
    goals = np.array([space.sample() for _ in range(count)])
    goals[::2] = achieved[::2]
    return achieved, goals


def _batched(rule: Rule, achieved: np.ndarray, goals: np.ndarray) -> np.ndarray:
    answers = np.asarray(rule(achieved, goals, [{}] * len(goals)))
    if answers.size != len(goals):
        raise ValueError(f"it gave {answers.size} value(s) for {len(goals)} rows")
    return answers.ravel()


def _row_by_row(rule: Rule, achieved: np.ndarray, goals: np.ndarray) -> np.ndarray:
    return np.array([bool(rule(one, goal, {})) for one, goal in zip(achieved, goals, strict=True)])
