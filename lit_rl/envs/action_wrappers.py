"""Carries `info["intervene_action"]` out through the wrappers that change actions, into the policy's units."""

import contextlib
import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from lit_rl.envs.interventions import ENTRY, INTERVENTION_FIX, INTERVENTION_KEY, ROUNDING, on_host
from lit_rl.spaces.values import MisfitError

SAME_UNITS = {"ClipAction", "StickyAction"}  # what was executed beneath these is an action of theirs too
REPEATING = {"RepeatAction", "MaxAndSkipObservation"}  # these keep only the last of several infos
TRANSLATION_FIX = "Report it from outside that wrapper, or have the wrapper's `step` convert the entry"


def changes_actions(layer: object) -> bool:
    """Whether an action beneath this layer may mean something else than the same action above it."""
    if not isinstance(layer, gym.Wrapper | gym.vector.VectorWrapper) or _gymnasium_names(layer) & SAME_UNITS:
        return False
    # An action wrapper with a `step` of its own is the usual way to write the filter itself.
    only_maps = type(layer).step in (gym.ActionWrapper.step, gym.vector.VectorActionWrapper.step)
    return only_maps or _action_space(layer) != _action_space(layer.env)


def translate_interventions(layers: Sequence[object]) -> contextlib.ExitStack:
    """Hook into those `layers` that need it, until the result is closed."""
    undo = contextlib.ExitStack()
    for layer in layers:
        if changes_actions(layer) or _gymnasium_names(layer) & REPEATING:
            Translation(layer, undo)
    return undo


class Translation:
    """Watches both sides of one wrapper's `step`, as only that tells on which side an action was replaced."""

    def __init__(self, wrapper: Any, undo: contextlib.ExitStack) -> None:
        self._wrapper = wrapper
        self._outer_step = _hook(wrapper, self._step_outside, undo)
        self._inner_step = _hook(wrapper.env, self._step_inside, undo)
        self._repeats = not changes_actions(wrapper)
        self._sent: object = None
        self._reports: tuple[object, object] = (None, None)  # from beneath: in the info, and in its final_info

    def _step_inside(self, action: object) -> Any:
        result = self._inner_step(action)
        self._sent = action
        if isinstance(info := result[-1], Mapping) and (INTERVENTION_KEY in info or "final_info" in info):
            reports = (info.get(INTERVENTION_KEY), _final_info(info).get(INTERVENTION_KEY))
            if reports[0] is not None or reports[1] is not None:
                self._reports = copy.deepcopy(reports)  # the wrapper may convert them in place
        return result

    def _step_outside(self, action: object) -> Any:
        self._reports = (None, None)
        given = action.copy() if isinstance(action, np.ndarray) else action  # some wrappers change it in place
        result = self._outer_step(action)
        report, final_report = self._reports
        if report is None and final_report is None:
            return result
        info = self._translated(result[-1], report, given)
        if final_report is not None:
            info["final_info"] = self._translated(_final_info(info), final_report, given)
        return (*result[:-1], info)

    def _translated(self, info: Mapping[str, Any], report: object, given: object) -> dict[str, Any]:
        if self._repeats:
            return {**info, INTERVENTION_KEY: report}
        if report is None or not _agree(info.get(INTERVENTION_KEY), report, tolerance=0):
            return dict(info)  # the wrapper has seen to it
        return {**info, INTERVENTION_KEY: self._in_outer_units(report, given)}

    def _in_outer_units(self, report: object, given: object) -> object:
        """The spaces suggest a map, which must also explain what the wrapper made of the action that it was `given`."""
        outer = _action_space(self._wrapper)
        inner = _action_space(self._wrapper.env)
        if outer == inner:
            if _agree(given, self._sent, ROUNDING):
                return report
        elif isinstance(outer, gym.spaces.Box) and isinstance(inner, gym.spaces.Box) and outer.shape == inner.shape:
            is_linear = "RescaleAction" in _gymnasium_names(self._wrapper)
            if is_linear or _agree(given, _rescaled(self._sent, inner, outer), ROUNDING):
                return _rescaled(report, inner, outer)
        name = type(self._wrapper).__name__
        raise MisfitError(f"{ENTRY} from beneath {name}, whose change of actions cannot be undone", TRANSLATION_FIX)


def _hook(env: Any, step: Callable[[Any], Any], undo: contextlib.ExitStack) -> Callable[[Any], Any]:
    """Put `step` in the place of an environment's own, and return that."""
    original: Callable[[Any], Any] = env.step
    if "step" in vars(env):
        undo.callback(setattr, env, "step", original)
    else:
        undo.callback(delattr, env, "step")
    env.step = step
    return original


def _gymnasium_names(layer: object) -> set[str]:
    return {cls.__name__ for cls in type(layer).__mro__ if cls.__module__.startswith("gymnasium.wrappers")}


def _action_space(env: Any) -> gym.Space | None:
    """Of one copy."""
    if isinstance(env, gym.Env):
        return getattr(env, "action_space", None)
    return getattr(env, "single_action_space", None)


def _final_info(info: Mapping[str, Any]) -> Mapping[str, Any]:
    final = info.get("final_info")
    return final if isinstance(final, Mapping) else {}


def _rescaled(actions: Any, inner: gym.spaces.Box, outer: gym.spaces.Box) -> Any:
    """Linearly from the bounds of `inner` to those of `outer`. A dimension without bounds stays as it is."""
    if isinstance(actions, np.ndarray) and actions.dtype == object:  # a batch, with None for copies that gave none
        each = (None if action is None else _rescaled(action, inner, outer) for action in actions)
        return np.fromiter(each, object, len(actions))
    bounds = np.array([inner.low, inner.high, outer.low, outer.high], np.float64)
    usable = np.isfinite(bounds).all(0) & (inner.low < inner.high)
    inner_low, outer_low = np.where(usable, bounds[::2], 0.0)
    inner_high, outer_high = np.where(usable, bounds[1::2], 1.0)
    slope = (outer_high - outer_low) / (inner_high - inner_low)
    offset = outer_low - slope * inner_low
    if not isinstance(actions, Tensor):
        actions = on_host(actions)
    if slope.size > 1 and tuple(actions.shape[-len(inner.shape) :]) != inner.shape:
        raise MisfitError(f"{ENTRY} of shape {tuple(actions.shape)}; expected {inner.shape}", INTERVENTION_FIX)
    if isinstance(actions, Tensor):
        return actions * torch.as_tensor(slope, device=actions.device) + torch.as_tensor(offset, device=actions.device)
    return actions * slope + offset


def _agree(first: Any, second: Any, tolerance: float) -> bool:
    """Whether two nests of arrays hold the same numbers, within a `tolerance` that is relative to the largest."""
    if first is None or second is None:
        return first is second
    if isinstance(second, Mapping):
        if not isinstance(first, Mapping) or first.keys() != second.keys():
            return False
        return all(_agree(first[key], second[key], tolerance) for key in second)
    if isinstance(second, tuple) or (isinstance(second, np.ndarray) and second.dtype == object):
        if not isinstance(first, tuple | list | np.ndarray) or len(first) != len(second):
            return False
        return all(_agree(*pair, tolerance) for pair in zip(first, second, strict=True))
    if isinstance(first, Mapping | tuple):
        return False
    first = on_host(first).astype(np.float64)
    second = on_host(second).astype(np.float64)
    margin = tolerance * np.nanmax(abs(second), initial=1.0)
    return first.shape == second.shape and np.allclose(first, second, rtol=0, atol=margin, equal_nan=True)
