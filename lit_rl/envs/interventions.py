"""Steps in which a person or a safety filter executed another action than the policy's, as `info` reports them."""

import math
from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from lit_rl.backend.arrays import Array, arrays_of
from lit_rl.policies.chunks import PLAN_STATE
from lit_rl.spaces import ActionLayout
from lit_rl.spaces.description import follow, walk
from lit_rl.spaces.values import MisfitError, to_numbers
from lit_rl.types.protocols import LAST_ACTION, PolicyState

INTERVENTION_KEY = "intervene_action"
ENTRY = f'info["{INTERVENTION_KEY}"]'
INTERVENTION_FIX = (
    "Give the executed action as a value of the action space, and leave the entry out where none was replaced"
)
FORBIDDEN = f"{ENTRY} with an action that the mask forbids"
ROUNDING = 1e-5  # of an action's bounds; a wrapper's rescaling, there and back, stays below it


class Intervention(NamedTuple):
    """The actions that were executed in one step of R rows."""

    rows: Array  # [R], True where it was not the policy's
    actions: Array  # [R, D], flat; the policy's own in the other rows
    group_actions: Array | None = None  # [R, D], in a team with groups: each row's own dimensions first

    def take(self, rows: np.ndarray) -> "Intervention":
        group_actions = None if self.group_actions is None else self.group_actions[rows]
        return Intervention(self.rows[rows], self.actions[rows], group_actions)

    def carry(self, state: PolicyState) -> PolicyState:
        """A policy's state in which a memory has the executed action, and an interrupted plan is dropped."""
        xp = arrays_of(self.rows)
        state = dict(state)
        if LAST_ACTION in state:
            chosen = state[LAST_ACTION]
            executed = self.actions if self.group_actions is None else self.group_actions
            executed = executed[:, : chosen.shape[1]]
            if isinstance(chosen, np.ndarray):
                executed = executed.astype(chosen.dtype)  # a scripted group may make the team's actions floats
            state[LAST_ACTION] = xp.merged(self.rows, executed, chosen)
        for name in PLAN_STATE:
            if name in state:
                state[name] = xp.zeroed(state[name], self.rows)
        return state


def on_host(leaf: object) -> np.ndarray:
    """A reported part of an action as a NumPy array."""
    return to_numbers(leaf, ENTRY, INTERVENTION_FIX)


class ReportedActions:
    """Reads and judges what an environment reports as executed. Flat actions `[..., D]` are float64 here."""

    def __init__(self, layout: ActionLayout) -> None:
        self._layout = layout
        if layout.discrete:
            low = np.zeros(layout.dims)
            high = layout.counts - 1.0
        else:
            low = layout.low.astype(np.float64)
            high = layout.high.astype(np.float64)
        size = np.maximum(abs(low), abs(high))
        self._rounding = np.where(np.isfinite(size), size, 1.0) * ROUNDING * ~layout.is_choice
        self._low = low
        self._high = high

    def flat(self, value: object, leading: tuple[int, ...] = (), convert: Callable[[object], Array] = on_host) -> Array:
        """Flat actions from a value of the space, or from a batch with these `leading` axes."""
        columns = []
        for path, space in walk(self._layout.space):
            try:
                leaf = convert(follow(value, path))
            except (LookupError, TypeError) as error:
                raise MisfitError(f"{ENTRY} that lacks a part of {self._layout.space}", INTERVENTION_FIX) from error
            if "bool" in str(leaf.dtype) and space.dtype not in (np.bool_, np.int8):
                raise MisfitError(f"{ENTRY} that is a flag, not an action", INTERVENTION_FIX)
            shape = tuple(leaf.shape)
            expected = (*leading, *space.shape)
            if shape[: len(leading)] != leading or _squeezed(shape) != _squeezed(expected):
                raise MisfitError(f"{ENTRY} of shape {shape}; expected {expected}", INTERVENTION_FIX)
            xp = arrays_of(leaf)
            start = np.ravel(getattr(space, "start", 0)).astype(np.float64)
            columns.append(xp.cast(leaf, np.float64).reshape(*leading, math.prod(space.shape)) - xp.constant(start))
        return xp.concatenate(columns, -1)

    def outside(self, reported: Array) -> Array:
        """`[...]`: whether each is no action of the space."""
        xp = arrays_of(reported)
        inside = xp.isfinite(reported)
        inside &= reported >= xp.constant(self._low - self._rounding)
        inside &= reported <= xp.constant(self._high + self._rounding)
        inside &= (reported == xp.floor(reported)) | xp.constant(~self._layout.is_choice)
        return cast(Array, ~inside.all(-1))

    def differs(self, reported: Array, chosen: Array) -> Array:
        """`[...]`: whether each is another action than the environment was sent for the policy's flat `chosen`."""
        xp = arrays_of(reported)
        sent = self.flat(self._layout.to_env(chosen), tuple(chosen.shape[:-1]), lambda leaf: cast(Array, leaf))
        return cast(Array, (abs(reported - sent) > xp.constant(self._rounding)).any(-1))

    def executed(self, reported: Array) -> Array:
        """Flat actions as a policy gives them."""
        xp = arrays_of(reported)
        return xp.cast(reported.clip(xp.constant(self._low), xp.constant(self._high)), self._layout.dtype)


def is_legal(layout: ActionLayout, actions: Array, mask: Array) -> Array:
    """`[B]`: whether `mask [B, mask_size]` allows the flat `actions [B, D]`."""
    xp = arrays_of(mask)
    return cast(Array, xp.take_along(mask, actions + xp.constant(layout.offsets), 1).all(1))


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
