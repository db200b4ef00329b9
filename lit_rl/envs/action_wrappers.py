"""Carries `info["intervene_action"]` out through the wrappers that change actions, into the policy's units."""

import contextlib
import copy
import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box
from pettingzoo.utils import BaseParallelWrapper
from torch import Tensor

from lit_rl.envs.interventions import ENTRY, INTERVENTION_FIX, INTERVENTION_KEY, ROUNDING, on_host
from lit_rl.spaces.values import MisfitError

SAME_UNITS = {"ClipAction", "StickyAction"}  # what was executed beneath these is an action of theirs too
REPEATING = {"RepeatAction", "MaxAndSkipObservation"}  # these keep only the last of several infos
TRANSLATION_FIX = "Report it from outside that wrapper, or have the wrapper's `step` convert the entry"


class Side(NamedTuple):
    """One side of a wrapper, in one step."""

    space: gym.Space | None
    action: object


def changes_actions(layer: object) -> bool:
    """Whether an action beneath this layer may mean something else than the same action above it."""
    if not isinstance(layer, gym.Wrapper | gym.vector.VectorWrapper) or _gymnasium_names(layer) & SAME_UNITS:
        return False
    # An action wrapper with a `step` of its own is the usual way to write the filter itself.
    only_maps = type(layer).step in (gym.ActionWrapper.step, gym.vector.VectorActionWrapper.step)
    return only_maps or _action_space(layer) != _action_space(layer.env)


def translate_interventions(layers: Sequence[object]) -> contextlib.ExitStack:
    """Hook into the wrappers that change actions, until the result is closed. `layers` go from the outside in."""
    undo = contextlib.ExitStack()
    for layer in reversed(layers):
        if isinstance(layer, BaseParallelWrapper):
            if any(layer.action_space(name) != layer.env.action_space(name) for name in layer.possible_agents):
                TeamTranslation(layer, undo)
        elif changes_actions(layer) or _gymnasium_names(layer) & REPEATING:
            Translation(layer, undo)
    return undo


class Translation:
    """Converts reported actions through one wrapper.

    It watches both sides of the wrapper's `step`, as only that tells on which side an action was replaced.
    """

    def __init__(self, wrapper: Any, undo: contextlib.ExitStack) -> None:
        self._wrapper = wrapper
        self._outer_step = _hook(wrapper, self._step_outside, undo)
        self._inner_step = _hook(wrapper.env, self._step_inside, undo)
        self._names = _gymnasium_names(wrapper)
        self._sent: Any = None
        self._reports: dict[Hashable, object] = {}  # from beneath, by the part of the info that holds each

    def parts_of(self, info: Mapping[Any, Any]) -> Iterable[Hashable]:
        """The keys of the dictionaries in an info that may hold a report. None stands for the info itself."""
        if "final_info" in info:
            return None, "final_info"
        return (None,)

    def sides(self, part: Hashable, given: Any) -> tuple[Side, Side]:
        """The side above the wrapper, which was `given` an action, and the side beneath it."""
        return Side(_action_space(self._wrapper), given), Side(_action_space(self._wrapper.env), self._sent)

    def _step_inside(self, action: object) -> Any:
        result = self._inner_step(action)
        self._sent = action
        info = result[-1]
        if isinstance(info, dict) and info:
            for part in self.parts_of(info):
                entries = info if part is None else info[part]
                if isinstance(entries, dict) and entries.get(INTERVENTION_KEY) is not None:
                    # The wrapper may convert it in place.
                    self._reports[part] = copy.deepcopy(entries[INTERVENTION_KEY])
        return result

    def _step_outside(self, action: object) -> Any:
        self._reports = {}
        given = action.copy() if isinstance(action, np.ndarray | dict) else action  # a wrapper may change it in place
        result = self._outer_step(action)
        if not self._reports:
            return result
        info = dict(result[-1])
        for part, report in self._reports.items():
            entries = info
            if part is not None:
                entries = dict(info.get(part, {}))
                info[part] = entries
            if self._names & REPEATING:
                entries[INTERVENTION_KEY] = report
            elif _agree(entries.get(INTERVENTION_KEY), report, tolerance=0):  # or else the wrapper has seen to it
                entries[INTERVENTION_KEY] = self._in_outer_units(report, *self.sides(part, given))
        return (*result[:-1], info)

    def _in_outer_units(self, report: object, outer: Side, inner: Side) -> object:
        """Convert a report by the map that the spaces suggest, if that also explains this step's own action."""
        if outer.space == inner.space:
            if _agree(outer.action, inner.action, ROUNDING):
                return report
        elif isinstance(outer.space, Box) and isinstance(inner.space, Box) and outer.space.shape == inner.space.shape:
            rescaled = functools.partial(_rescaled, inner=inner.space, outer=outer.space)
            if "RescaleAction" in self._names or _agree(outer.action, rescaled(inner.action), ROUNDING):
                return rescaled(report)
        name = type(self._wrapper).__name__
        raise MisfitError(f"{ENTRY} from beneath {name}, whose change of actions cannot be undone", TRANSLATION_FIX)


class TeamTranslation(Translation):
    """The translation for a PettingZoo Parallel wrapper, whose info has a part for each player."""

    def parts_of(self, info: Mapping[Any, Any]) -> Iterable[Hashable]:
        return info.keys() & self._sent.keys()

    def sides(self, part: Hashable, given: Any) -> tuple[Side, Side]:
        outer = Side(self._wrapper.action_space(part), given.get(part))
        inner = Side(self._wrapper.env.action_space(part), self._sent[part])
        return outer, inner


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
    """The action space of one copy."""
    if isinstance(env, gym.Env):
        return getattr(env, "action_space", None)
    return getattr(env, "single_action_space", None)


def _rescaled(actions: Any, inner: Box, outer: Box) -> Any:
    """Map actions linearly from the bounds of `inner` to those of `outer`. A dimension without bounds stays."""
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
